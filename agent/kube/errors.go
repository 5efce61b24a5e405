package kube

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cairn.dev/cairn/agent/retry"
)

// ClassifyError marks an API error as transient, unless the same request would always be rejected. NotFound is transient,
// because for a write it means that a namespace or a kind does not exist yet.
func ClassifyError(err error) error {
	var apiStatus apierrors.APIStatus
	if !errors.As(err, &apiStatus) {
		return retry.MarkTransient(err)
	}
	status := apiStatus.Status()
	switch code := status.Code; {
	case IsApplyUnsupported(err), containsAny(status.Message, permanentErrorMessages):
		return err
	case code >= http.StatusInternalServerError, code == http.StatusTooManyRequests, code == http.StatusUnauthorized,
		code == http.StatusConflict, code == http.StatusNotFound, code == http.StatusGone,
		apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause), containsAny(status.Message, transientAdmissionMessages):
		seconds, _ := apierrors.SuggestsClientDelay(err)
		return retry.MarkTransientAfter(err, time.Duration(seconds)*time.Second)
	}
	return err
}

// webhookDenialMessage is in the message of every request that an admission webhook rejects.
const webhookDenialMessage = "denied the request"

// permanentErrorMessages identify permanent errors. The API server can return them with status 500, which is otherwise
// transient.
var permanentErrorMessages = []string{
	webhookDenialMessage,                       // the webhook chooses the status code
	"unable to convert unstructured object to", // an applied value does not fit its Go type: memory: 512MB, containerPort: 80.5
	"failed to convert to unversioned (",       // an applied value fails the conversion to the internal type
	"etcdserver: request is too large",         // the object exceeds etcd's --max-request-bytes
	"trying to send message larger than max",   // the object exceeds the limit of the API server's etcd client
}

// transientAdmissionMessages are messages of admission errors that end once a controller has reconciled.
var transientAdmissionMessages = []string{
	"not yet ready to handle request",
	"status unknown for quota",
	missingServiceAccountMessage,
	"custom resource definition is terminating",
}

const missingServiceAccountMessage = "error looking up service account"

// IsPermanentAfterTimeout reports whether a transient error means that the object refers to a namespace or a
// service account that does not exist. Another release or a controller may be about to create it, but if
// the release's timeout expires first, the reference is wrong.
func IsPermanentAfterTimeout(err error) bool {
	return IsNamespaceNotFound(err) || apierrors.IsForbidden(err) && strings.Contains(err.Error(), missingServiceAccountMessage)
}

// IsApplyUnsupported reports whether the server rejected an object only because server-side apply cannot represent it,
// as with a duplicate env name: https://github.com/kubernetes/kubernetes/issues/113482
func IsApplyUnsupported(err error) bool {
	return err != nil && containsAny(err.Error(), []string{
		"failed to create typed patch object", "failed to create typed live object", "failed to merge config",
	})
}

// IsImmutableFieldError reports whether a write was rejected because it changes an immutable field.
func IsImmutableFieldError(err error) bool {
	return apierrors.IsInvalid(err) && containsAny(err.Error(), []string{
		"immutable", "updates to statefulset spec", "may not change", "cannot change", "may not be changed",
		"are forbidden", "is forbidden to",
	})
}

// IsNamespaceNotFound reports whether a write failed because its namespace does not exist.
func IsNamespaceNotFound(err error) bool {
	var apiStatus apierrors.APIStatus
	return apierrors.IsNotFound(err) && errors.As(err, &apiStatus) &&
		apiStatus.Status().Details != nil && apiStatus.Status().Details.Kind == Namespaces.Plural
}

// IgnoreNotFound returns nil if err is a NotFound error, and otherwise err.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func containsAny(message string, substrings []string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(message, substring) })
}
