package agent

import (
	"context"
	"fmt"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/retry"
)

// With Config.Once, the agent waits up to driftCheckTimeout for the first drift check of every object.
const (
	driftCheckTimeout      = 30 * time.Second
	driftCheckPollInterval = 20 * time.Millisecond
)

// resultWaiter is a report.Sink that determines the agent's exit status if Config.Once is set.
type resultWaiter struct {
	// firstResult receives the first quiescent Sync status (one with no rollout in progress) that this process stores.
	firstResult chan v1alpha1.SyncStatus
}

func newResultWaiter() *resultWaiter {
	return &resultWaiter{firstResult: make(chan v1alpha1.SyncStatus, 1)}
}

// Handle implements report.Sink.
func (w *resultWaiter) Handle(event report.Event) {
	if stored, ok := event.(report.SyncStored); ok && stored.Status.Quiescent {
		select {
		case w.firstResult <- stored.Status:
		default:
		}
	}
}

// waitForResult waits until the Sync is quiescent and isDriftChecked returns true. It returns an error unless the
// commit is Ready.
func (w *resultWaiter) waitForResult(ctx context.Context, isDriftChecked func() bool) error {
	var status v1alpha1.SyncStatus
	select {
	case <-ctx.Done():
		return ctx.Err()
	case status = <-w.firstResult:
	}
	deadline := time.Now().Add(driftCheckTimeout)
	for !isDriftChecked() && time.Now().Before(deadline) {
		if err := retry.Sleep(ctx, driftCheckPollInterval); err != nil {
			return err
		}
	}
	if status.Phase != v1alpha1.Ready {
		return fmt.Errorf("commit %.7s is %s: %s", status.Commit, status.Phase, status.Message)
	}
	return nil
}
