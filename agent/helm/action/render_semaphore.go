package action

import (
	"context"
	"sync"
	"time"
)

// renderSemaphore limits concurrent renders to its capacity, which is the number of CPUs. More renders would not
// finish sooner, and each step of a drift correction would have to wait for a CPU behind all of them.
type renderSemaphore chan struct{}

// maxHoldDuration is the time after which a permit is released automatically. A slow render, or one that waits for a
// lookup, therefore does not delay other renders.
const maxHoldDuration = 100 * time.Millisecond

// acquire waits for a permit, and returns the function that releases it.
func (s renderSemaphore) acquire(ctx context.Context) (releasePermit func(), err error) {
	select {
	case s <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	releaseOnce := sync.OnceFunc(func() { <-s })
	expiryTimer := time.AfterFunc(maxHoldDuration, releaseOnce)
	return func() {
		expiryTimer.Stop()
		releaseOnce()
	}, nil
}
