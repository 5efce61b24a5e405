package apply

import (
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	clientretry "k8s.io/client-go/util/retry"

	"cairn.dev/cairn/agent/retry"
)

// These errors are conflicts that the Writer detects itself.
var (
	errAlreadyExists  = errors.New("the object already exists")
	errObjectModified = errors.New("the object was modified concurrently")
)

// conflictBackoff allows 8 attempts. The first retry follows after 0.5 to 1 ms, because the first attempt of drift
// correction uses the object from a watch event, which is often stale. All delays together take at most 127 ms.
var conflictBackoff = wait.Backoff{Steps: 8, Duration: 500 * time.Microsecond, Factor: 2, Jitter: 1}

// isConflict reports whether a write failed because the object was created or modified after it was read.
func isConflict(err error) bool {
	return apierrors.IsConflict(err) || errors.Is(err, errAlreadyExists) || errors.Is(err, errObjectModified)
}

// retryOnConflict repeats readModifyWrite while it conflicts with another writer. If every attempt conflicts, the
// error is transient.
func retryOnConflict(readModifyWrite func() error) error {
	var err error
	// The result of OnError is unused because it replaces a context error with the preceding conflict.
	_ = clientretry.OnError(conflictBackoff, isConflict, func() error {
		err = readModifyWrite()
		return err
	})
	if isConflict(err) {
		return retry.MarkTransient(fmt.Errorf("%w (%d attempts)", err, conflictBackoff.Steps))
	}
	return err
}
