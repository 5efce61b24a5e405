package drift

import (
	"testing"
	"time"
)

func TestBackoffDoublesUpToTheMaximumAndThenResets(t *testing.T) {
	var backoff conflictBackoff
	now := time.Unix(1e9, 0)
	for i, seconds := range []int{0, 0, 0, 0, 1, 2, 4, 8, 16, 32, 64, 128, 250, 250, 250} {
		backoff = backoff.addCorrection(now)
		minDelay := time.Duration(seconds) * time.Second
		maxDelay := minDelay + minDelay/5 // The jitter adds up to 20%.
		if actual := backoff.getNextCorrectionTime().Sub(now); actual < minDelay || actual > maxDelay {
			t.Fatalf("correction %d: delay is %s, expected %s to %s", i+1, actual, minDelay, maxDelay)
		}
		if actual := backoff.isActive(now); actual != (seconds > 0) {
			t.Fatalf("correction %d: isActive is %t, expected %t", i+1, actual, seconds > 0)
		}
		now = backoff.getNextCorrectionTime()
	}
	now = now.Add(5 * time.Minute)
	if backoff.isActive(now) || backoff.addCorrection(now).delay != 0 {
		t.Error("the backoff did not reset after twice its delay")
	}
}

func TestInfrequentCorrectionsCauseNoBackoff(t *testing.T) {
	var backoff conflictBackoff
	for i := range 100 {
		backoff = backoff.addCorrection(time.Unix(1e9, 0).Add(time.Duration(i) * minResetInterval))
		if backoff.delay != 0 {
			t.Fatalf("correction %d: delay is %s, expected 0", i+1, backoff.delay)
		}
	}
}
