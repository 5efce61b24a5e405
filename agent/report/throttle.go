package report

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// BackgroundWriteRate limits the writes per second of Kubernetes events, and separately of intermediate statuses.
	BackgroundWriteRate = 25
	// busyWriteCost is the number of tokens that one write consumes while the agent is busy, instead of one.
	busyWriteCost = 8
)

// Throttle limits the rate of background API writes, on which no rollout depends. While the agent is busy with rollouts
// or drift corrections, which such writes would slow down, it reduces the rate further. The zero value is ready to use.
type Throttle struct {
	busyDeadline atomic.Pointer[time.Time]
}

// SetBusyDeadline reduces the rate until deadline. It replaces the previous deadline, even a later one.
func (t *Throttle) SetBusyDeadline(deadline time.Time) { t.busyDeadline.Store(&deadline) }

// NewLimiter returns a function that blocks until the next write is allowed. Each limiter has a token bucket of its
// own, of the size burst, which must be at least busyWriteCost.
func (t *Throttle) NewLimiter(burst int) func(context.Context) error {
	limiter := rate.NewLimiter(BackgroundWriteRate, burst)
	return func(ctx context.Context) error {
		if deadline := t.busyDeadline.Load(); deadline != nil && time.Now().Before(*deadline) {
			return limiter.WaitN(ctx, busyWriteCost)
		}
		return limiter.Wait(ctx)
	}
}
