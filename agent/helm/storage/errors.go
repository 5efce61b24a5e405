package storage

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
)

// ErrHistoryChanged matches the error of an action during which another client created, modified or deleted a
// revision of the release. It is not a failure of the release: the caller should read the history again.
var ErrHistoryChanged = errors.New("the Helm history changed concurrently")

// Change is what another client did to a release Secret.
type Change string

// The values of Change are used in error messages.
const (
	SecretCreated  Change = "created"
	SecretModified Change = "modified"
	SecretDeleted  Change = "deleted"
)

// NewHistoryChangedError returns an error that wraps ErrHistoryChanged and names the Secret of the revision.
func NewHistoryChangedError(id kube.Release, version int, change Change) error {
	return fmt.Errorf("%s was %s by another client, so %w; "+
		"if this repeats, stop the helm command or the controller that also manages this release",
		getSecretKey(id, version), change, ErrHistoryChanged)
}

// wrapRequestError adds the key of a revision's Secret to the error of a request for that Secret. The result wraps
// ErrHistoryChanged if the Secret no longer exists or has another resource version.
func wrapRequestError(id kube.Release, version int, err error) error {
	switch {
	case apierrors.IsNotFound(err):
		return NewHistoryChangedError(id, version, SecretDeleted)
	case apierrors.IsConflict(err):
		return NewHistoryChangedError(id, version, SecretModified)
	}
	return fmt.Errorf("%s: %w", getSecretKey(id, version), err)
}

// wrapCreateError is wrapRequestError for a create request that did not fail with AlreadyExists.
func wrapCreateError(key kube.Key, err error) error {
	if apierrors.IsConflict(err) {
		// The Secret does not exist, so the conflict concerns another object, such as a ResourceQuota's status.
		err = retry.MarkTransient(err)
	}
	return fmt.Errorf("%s: %w", key, err)
}
