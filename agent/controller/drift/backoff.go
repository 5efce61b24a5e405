package drift

import (
	"time"

	"cairn.dev/cairn/agent/retry"
)

const (
	// backoffThreshold is the number of consecutive corrections at which the backoff starts. A lower count may result
	// from a series of manual edits.
	backoffThreshold = 5
	// minResetInterval is the minimum time without a correction after which the backoff resets.
	minResetInterval = 15 * time.Second

	initialCorrectionDelay = time.Second
	maxCorrectionDelay     = 5 * time.Minute
)

// conflictBackoff limits the rate of corrections of an object that another field manager repeatedly changes. From
// backoffThreshold corrections on, the delay before the next one doubles, starting at initialCorrectionDelay. The
// backoff resets when there has been no correction for twice the delay, and for at least minResetInterval.
type conflictBackoff struct {
	correctionCount    int
	lastCorrectionTime time.Time
	delay              time.Duration
}

// getNextCorrectionTime returns the earliest time for another correction.
func (b conflictBackoff) getNextCorrectionTime() time.Time { return b.lastCorrectionTime.Add(b.delay) }

// getResetTime returns the time at which the backoff resets, unless there is a correction before then.
func (b conflictBackoff) getResetTime() time.Time {
	return b.lastCorrectionTime.Add(max(minResetInterval, 2*b.delay))
}

// isActive reports whether the backoff has started and, at the time now, has not reset.
func (b conflictBackoff) isActive(now time.Time) bool {
	return b.delay > 0 && now.Before(b.getResetTime())
}

// addCorrection returns the state of the backoff after one more correction at the time now.
func (b conflictBackoff) addCorrection(now time.Time) conflictBackoff {
	updated := conflictBackoff{correctionCount: 1, lastCorrectionTime: now}
	if now.Before(b.getResetTime()) {
		updated.correctionCount += b.correctionCount
	}
	if step := updated.correctionCount - backoffThreshold + 1; step > 0 {
		updated.delay = retry.ComputeBackoff(nil, step, initialCorrectionDelay, maxCorrectionDelay)
	}
	return updated
}
