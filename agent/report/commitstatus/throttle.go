package commitstatus

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

// GitHub allows 80 posts per minute, 500 per hour, and 1,000 for one commit and context.
const (
	// With these values, the token bucket (Reporter.postLimiter) allows at most 65 posts in a minute and 360 in an
	// hour.
	postBurst          = 60
	postRefillInterval = 12 * time.Second
	// reservedPostCount tokens are reserved for results (Success or Failure statuses), which is enough for one commit
	// and for the skipped commits before it, which get a copy of its result.
	reservedPostCount = 1 + maxSkippedCommits

	minPostInterval = 10 * time.Second
	// unthrottledRepostCount is how often a commit's result may change state before it is throttled as flapping.
	unthrottledRepostCount = 10

	// progressIntervalDivisor is the ratio of a commit's age to the interval between its progress updates.
	progressIntervalDivisor = 20
	repostIntervalGrowth    = 1.05
	// maxRepostExponent prevents the repost interval from overflowing a time.Duration.
	maxRepostExponent = 400
)

// getProgressInterval returns the minimum interval between progress updates on a commit of the given age. The interval
// is 5% of age, so ten years allow about 310 updates.
func getProgressInterval(age time.Duration) time.Duration {
	return max(minPostInterval, age/progressIntervalDivisor)
}

// getRepostInterval returns the minimum interval before a commit's result may be replaced. repostCount is the number of
// earlier replacements. The interval grows by 5% each time, so ten years allow about 290 reposts.
func getRepostInterval(repostCount int, isStateChange bool) time.Duration {
	if isStateChange && repostCount < unthrottledRepostCount {
		return 0
	}
	exponent := float64(min(repostCount, maxRepostExponent))
	return time.Duration(float64(minPostInterval) * math.Pow(repostIntervalGrowth, exponent))
}

// computeTokenDelay returns how long a post with the given state must wait until limiter has enough tokens.
func computeTokenDelay(limiter *rate.Limiter, state State) time.Duration {
	requiredTokens := 1.0
	if state == Pending {
		requiredTokens += reservedPostCount
	}
	return time.Duration(math.Ceil(max(0, requiredTokens-limiter.Tokens()) * float64(postRefillInterval)))
}
