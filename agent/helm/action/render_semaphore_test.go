package action

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestRenderSemaphoreGrantsPermitAfterReleaseOrExpiry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		semaphore := make(renderSemaphore, 1)
		acquireAfter := func(expectedDelay time.Duration) func() {
			t.Helper()
			startTime := time.Now()
			releasePermit, err := semaphore.acquire(t.Context())
			if delay := time.Since(startTime); err != nil || delay != expectedDelay {
				t.Fatalf("waited %s with error %v, expected %s", delay, err, expectedDelay)
			}
			return releasePermit
		}
		acquireAfter(0)()
		releaseExpired := acquireAfter(0)
		acquireAfter(maxHoldDuration)
		releaseExpired() // This call must not release the permit that was acquired after the expiry.
		acquireAfter(maxHoldDuration)

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := semaphore.acquire(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("acquire returned %v, expected context.Canceled", err)
		}
	})
}
