// Package retry distinguishes transient errors from permanent ones, and computes the delay before a retry.
package retry

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// jitterFactor is the largest fraction by which ComputeBackoff lengthens a delay, so that operations which
// failed in the same outage are not all retried at the same instant.
const jitterFactor = 0.2

// maxStepCount limits how often the delay is doubled. It is enough for any initial delay to reach maxDelay.
const maxStepCount = 32

type transientError struct {
	error
	retryAfter time.Duration
}

func (e transientError) Unwrap() error { return e.error }

// MarkTransient marks err as an error that a retry may resolve, such as a refused connection.
func MarkTransient(err error) error { return MarkTransientAfter(err, 0) }

// MarkTransientAfter is MarkTransient for a response that states a minimum delay, as Retry-After does.
func MarkTransientAfter(err error, retryAfter time.Duration) error {
	if err == nil {
		return nil
	}
	return transientError{err, retryAfter}
}

// IsTransient reports whether err, or an error that it wraps, was marked as transient.
func IsTransient(err error) bool { return errors.As(err, &transientError{}) }

// ComputeBackoff returns the delay before the next attempt, after failureCount consecutive failures. The delay
// doubles from initialDelay up to maxDelay, and is never shorter than the minimum delay that err states.
func ComputeBackoff(err error, failureCount int, initialDelay, maxDelay time.Duration) time.Duration {
	// The cap leaves room for the jitter, so that delays at the cap still differ and stay within maxDelay.
	maxBeforeJitter := time.Duration(float64(maxDelay) / (1 + jitterFactor))
	backoff := wait.Backoff{
		Duration: min(initialDelay, maxBeforeJitter),
		Factor:   2,
		Jitter:   jitterFactor,
		Steps:    failureCount,
		Cap:      maxBeforeJitter,
	}
	delay := backoff.Step()
	for step := 1; step < min(failureCount, maxStepCount); step++ {
		delay = backoff.Step()
	}
	return max(GetRetryAfter(err), delay)
}

// GetRetryAfter returns the minimum delay that err states, or 0.
func GetRetryAfter(err error) time.Duration {
	transient, _ := errors.AsType[transientError](err)
	return transient.retryAfter
}

// Sleep blocks for duration. If ctx is cancelled first, it returns the cause of the cancellation.
func Sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
