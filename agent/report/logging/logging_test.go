package logging

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"cairn.dev/cairn/agent/report"
)

func TestBlockedLogDoesNotDelayAnotherSink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unreadPipe, blockedOutput := io.Pipe()
		defer unreadPipe.Close()
		sink := NewSink(slog.NewTextHandler(blockedOutput, nil))
		go sink.Run(t.Context())

		deliveredCount := 0
		sinks := report.Sinks{sink, report.SinkFunc(func(report.Event) { deliveredCount++ })}
		eventCount := 2 * cap(sink.records)
		for range eventCount {
			sinks.Handle(report.ReleaseUninstalled{Release: "shop"})
		}
		if deliveredCount != eventCount {
			t.Errorf("the other sink received %d events, expected %d", deliveredCount, eventCount)
		}
	})
}

func TestQueuedRecordsAreWrittenAtShutdown(t *testing.T) {
	var output bytes.Buffer
	sink := NewSink(slog.NewTextHandler(&output, nil))
	sink.Handle(report.ReleaseReady{Release: "shop", Revision: 2})
	sink.Handle(report.ReleaseFailed{Release: "cache", Message: "timeout"})
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	sink.Run(ctx)
	for _, expected := range []string{
		`level=INFO msg="release ready" release=shop revision=2`,
		`level=WARN msg="release failed" release=cache cause=timeout`,
	} {
		if !strings.Contains(output.String(), expected) {
			t.Errorf("the log lacks %s:\n%s", expected, &output)
		}
	}
}
