package apply

import (
	"context"
	"errors"
	"testing"

	"cairn.dev/cairn/agent/retry"
)

func TestRetryOnConflictReturnsTheFirstResultThatIsNotAConflict(t *testing.T) {
	for _, expected := range []error{nil, errors.New("rejected"), context.Canceled} {
		results := []error{errAlreadyExists, errObjectModified, expected}
		actual := retryOnConflict(func() error {
			result := results[0]
			results = results[1:]
			return result
		})
		if !errors.Is(actual, expected) || len(results) > 0 {
			t.Errorf("error is %v with %d attempts remaining, expected %v", actual, len(results), expected)
		}
	}
}

func TestRetryOnConflictReturnsATransientErrorAfterEightAttempts(t *testing.T) {
	attemptCount := 0
	err := retryOnConflict(func() error {
		attemptCount++
		return errObjectModified
	})
	if attemptCount != 8 || !retry.IsTransient(err) || !errors.Is(err, errObjectModified) {
		t.Errorf("error is %v after %d attempts, expected a transient conflict after 8", err, attemptCount)
	}
}
