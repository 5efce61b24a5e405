// Package forge is the sink that posts the Sync's phase as a commit status on the forge (the git hosting service). It
// connects package commitstatus to the agent's events. It also stores that package's checkpoint in a ConfigMap. The
// checkpoint lists the statuses that remain to be posted.
package forge

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/report/commitstatus"
)

const (
	// ConfigMapName is the name of the ConfigMap, in the agent's namespace, that holds the checkpoint.
	ConfigMapName = "cairn-forge"
	// checkpointKey is the checkpoint's key in that ConfigMap. Existing clusters store it, so it must not change.
	checkpointKey = "memory"
	// checkpointTimeout bounds one write of the checkpoint.
	checkpointTimeout = 5 * time.Second
)

// Options configure a Sink.
type Options struct {
	Client    *kube.Client
	Namespace string
	Forge     *commitstatus.Forge
	// ListAncestors finds the commits that a new head has superseded.
	ListAncestors commitstatus.ListAncestorsFunc
	// GetRef returns the git ref that the agent follows.
	GetRef func() string
	// FlushTimeout is how long Run may spend on pending statuses after its context is cancelled.
	FlushTimeout time.Duration
}

// Sink posts a commit status for each stored Sync status.
type Sink struct {
	options    Options
	reporter   *commitstatus.Reporter
	checkpoint commitstatus.Checkpoint
	// onChange is set by Run. The reporter calls it only on Run's goroutine.
	onChange func(commitstatus.Checkpoint, error)
}

// NewSink returns a Sink that queues statuses until Run is called.
func NewSink(options Options) *Sink {
	sink := &Sink{options: options}
	onChange := func(checkpoint commitstatus.Checkpoint, err error) { sink.onChange(checkpoint, err) }
	sink.reporter = commitstatus.NewReporter(options.Forge, options.ListAncestors, onChange)
	return sink
}

// Handle implements report.Sink.
func (s *Sink) Handle(event report.Event) {
	stored, ok := event.(report.SyncStored)
	if !ok || stored.Status.Commit == "" {
		return
	}
	s.reporter.Set(commitstatus.Status{
		Commit:      stored.Status.Commit,
		Ref:         s.options.GetRef(),
		State:       convertPhase(stored.Status.Phase),
		Description: stored.Status.Message,
	})
}

func convertPhase(phase v1alpha1.Phase) commitstatus.State {
	switch phase {
	case v1alpha1.Ready:
		return commitstatus.Success
	case v1alpha1.Failed:
		return commitstatus.Failure
	default:
		return commitstatus.Pending
	}
}

// LoadCheckpoint reads the checkpoint from which Run resumes. A missing or malformed checkpoint is not an error,
// because the reporter then reads the statuses from the forge.
func (s *Sink) LoadCheckpoint(ctx context.Context) error {
	configMap, err := s.options.Client.Get(ctx, kube.ConfigMaps, s.options.Namespace, ConfigMapName)
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	_ = json.Unmarshal([]byte(kube.NestedString(configMap.Object, "data", checkpointKey)), &s.checkpoint)
	return nil
}

// Run posts statuses until ctx is cancelled, and then flushes the pending ones. It calls onResult with the current
// error, or nil, whenever that error or the checkpoint changes.
func (s *Sink) Run(ctx context.Context, onResult func(error)) {
	// The flush must outlive ctx, but must keep its values. They include the check that rejects writes after the Lease
	// is lost (see kube.WithWriteFence).
	uncancelledCtx := context.WithoutCancel(ctx)
	s.onChange = func(checkpoint commitstatus.Checkpoint, postErr error) {
		onResult(postErr)
		if err := s.storeCheckpoint(uncancelledCtx, checkpoint); err != nil {
			slog.Warn("cannot store the pending commit statuses in ConfigMap "+ConfigMapName, "cause", err)
		}
	}
	s.reporter.Run(ctx, s.checkpoint)

	flushCtx, cancel := context.WithTimeout(uncancelledCtx, s.options.FlushTimeout)
	defer cancel()
	if err := s.reporter.Flush(flushCtx); err != nil {
		slog.Warn("cannot post the pending commit statuses before exiting", "cause", err)
	}
}

func (s *Sink) storeCheckpoint(ctx context.Context, checkpoint commitstatus.Checkpoint) error {
	encoded, err := json.Marshal(checkpoint)
	if err != nil {
		return err
	}
	configMap := kube.ConfigMaps.NewObject(s.options.Namespace, ConfigMapName)
	configMap.Object["data"] = map[string]string{checkpointKey: string(encoded)}
	ctx, cancel := context.WithTimeout(ctx, checkpointTimeout)
	defer cancel()
	_, err = s.options.Client.Apply(ctx, kube.ConfigMaps, configMap)
	return err
}
