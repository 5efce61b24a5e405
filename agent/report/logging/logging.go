// Package logging is the report.Sink that writes log lines about commits, releases, drift and errors.
package logging

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
)

// Sink writes log records on a goroutine of its own.
type Sink struct {
	handler slog.Handler
	records report.Queue[*slog.Record]
}

// NewSink returns a Sink that writes to handler.
func NewSink(handler slog.Handler) *Sink {
	return &Sink{handler: handler, records: report.NewQueue[*slog.Record]()}
}

// Handle implements report.Sink.
func (s *Sink) Handle(event report.Event) {
	switch event := event.(type) {
	case report.CommitObserved:
		s.queueRecord(slog.LevelInfo, "new commit", "commit", event.Commit)
	case report.CommitFinished:
		status := event.Status
		level := slog.LevelInfo
		if status.Phase == v1alpha1.Failed {
			level = slog.LevelWarn
		}
		s.queueRecord(level, "sync finished",
			"commit", status.Commit, "phase", string(status.Phase), "message", status.Message)
	case report.ReleaseReady:
		s.queueRecord(slog.LevelInfo, "release ready", "release", event.Release, "revision", event.Revision, "chart", event.Chart)
	case report.ReleaseFailed:
		s.queueRecord(slog.LevelWarn, "release failed", "release", event.Release, "cause", event.Message)
	case report.ReleaseUninstalled:
		s.queueRecord(slog.LevelInfo, "release removed", "release", event.Release)
	case report.RetainedObjectListed:
		s.queueRecord(slog.LevelInfo, "object retained", "object", event.Description)
	case report.CRDDowngradeSkipped:
		s.queueRecord(slog.LevelInfo, "CRD downgrade skipped", "release", event.Release, "crd", event.CRD)
	case report.DriftDetected:
		finding := event.Finding
		level := slog.LevelWarn
		if finding.Action == v1alpha1.DriftActionCorrected {
			level = slog.LevelInfo
		}
		fieldManager := cmp.Or(finding.FieldManager, "an unknown field manager")
		s.queueRecord(level, "drift", "action", string(finding.Action), "release", event.Release,
			"object", finding.Object, "what", finding.Detail, "writer", fieldManager)
	case report.SourceErrorChanged:
		s.queueErrorChange(event.Error, "git poll failed", "git poll recovered")
	case report.ForgeErrorChanged:
		s.queueErrorChange(event.Error, "commit status reporting failed", "commit status reporting recovered")
	}
}

func (s *Sink) queueErrorChange(cause, failureMessage, recoveryMessage string) {
	if cause == "" {
		s.queueRecord(slog.LevelInfo, recoveryMessage)
		return
	}
	s.queueRecord(slog.LevelWarn, failureMessage, "cause", cause)
}

func (s *Sink) queueRecord(level slog.Level, message string, keysAndValues ...any) {
	if !s.handler.Enabled(context.Background(), level) {
		return
	}
	record := slog.NewRecord(time.Now(), level, message, 0 /* pc */)
	record.Add(keysAndValues...)
	s.records.Add(&record)
}

// Run writes records until ctx is cancelled and the queue is empty.
func (s *Sink) Run(ctx context.Context) {
	for ctx.Err() == nil || len(s.records) > 0 {
		select {
		case <-ctx.Done():
		case record := <-s.records:
			_ = s.handler.Handle(ctx, *record) // There is nowhere to report a failure to log.
		}
	}
}
