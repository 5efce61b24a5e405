package retry

import (
	"errors"
	"fmt"
	"testing"
	"time"
)

func TestBackoffDoublesWithJitterUpToItsMaximum(t *testing.T) {
	for failureCount, minSeconds := range map[int]int{0: 1, 1: 1, 2: 2, 3: 4, 6: 32, 7: 50, 1_000_000: 50} {
		minDelay := time.Duration(minSeconds) * time.Second
		delays := map[time.Duration]bool{}
		for range 20 {
			delay := ComputeBackoff(nil, failureCount, time.Second, time.Minute)
			if delay < minDelay || delay > minDelay*6/5 {
				t.Errorf("after %d failures the delay is %s, expected %s plus at most 20%%", failureCount, delay, minDelay)
			}
			delays[delay] = true
		}
		if len(delays) == 1 {
			t.Errorf("after %d failures all delays are equal, expected jitter", failureCount)
		}
	}
}

func TestRetryAfterOfAWrappedErrorOverridesTheMaximumDelay(t *testing.T) {
	err := fmt.Errorf("fetching: %w", MarkTransientAfter(errors.New("too many requests"), time.Hour))
	if delay := ComputeBackoff(err, 1, time.Second, time.Minute); !IsTransient(err) || delay != time.Hour {
		t.Errorf("IsTransient is %t and the delay is %s, expected true and 1h", IsTransient(err), delay)
	}
}
