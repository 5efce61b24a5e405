package kube

import (
	"errors"
	"io"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cairn.dev/cairn/agent/retry"
)

func TestClassifyErrorSeparatesTransientFromPermanentErrors(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	for _, testCase := range []struct {
		err         error
		isTransient bool
	}{
		{io.ErrUnexpectedEOF, true},
		{apierrors.NewInternalError(errors.New("failed calling webhook")), true},
		{apierrors.NewUnauthorized("the token has expired"), true},
		{apierrors.NewNotFound(pods, "shop"), true},
		{apierrors.NewForbidden(pods, "shop", errors.New("error looking up service account")), true},
		{apierrors.NewForbidden(pods, "shop", errors.New("exceeded quota")), false},
		{apierrors.NewBadRequest("unknown field"), false},
		{apierrors.NewInternalError(errors.New(`admission webhook "policy" denied the request`)), false},
		{apierrors.NewInternalError(errors.New("failed to create typed patch object")), false},
		{apierrors.NewInternalError(errors.New("failed to convert new object " +
			"(shop/web; apps/v1, Kind=Deployment) to proper version: " +
			"unable to convert unstructured object to apps/v1, Kind=Deployment: unable to parse quantity's suffix")), false},
		{apierrors.NewInternalError(errors.New("failed to convert new object " +
			"(shop/w; example.test/v2, Kind=Widget) to proper version: " +
			"conversion webhook for example.test/v2, Kind=Widget failed")), true},
		{apierrors.NewInternalError(errors.New("etcdserver: request is too large")), false},
		{apierrors.NewInternalError(errors.New("etcdserver: request timed out")), true},
		{nil, false},
	} {
		actual := ClassifyError(testCase.err)
		if retry.IsTransient(actual) != testCase.isTransient || !errors.Is(actual, testCase.err) {
			t.Errorf("%v: error is %v and IsTransient is %t, expected the wrapped error and %t",
				testCase.err, actual, retry.IsTransient(actual), testCase.isTransient)
		}
	}
}

func TestClassifyErrorPreservesRetryAfter(t *testing.T) {
	err := ClassifyError(apierrors.NewTooManyRequests("busy", 7))
	if actual := retry.ComputeBackoff(err, 1, time.Millisecond, time.Second); actual != 7*time.Second {
		t.Errorf("the backoff delay is %s, expected 7s", actual)
	}
}

func TestImmutableFieldErrorIsDistinguishedFromInvalidValue(t *testing.T) {
	for detail, expected := range map[string]bool{
		"field is immutable": true, "may not change once set": true, "must be positive": false,
	} {
		err := apierrors.NewInvalid(Services.GroupKind(), "shop",
			field.ErrorList{field.Invalid(field.NewPath("spec"), 1, detail)})
		if actual := IsImmutableFieldError(ClassifyError(err)); actual != expected {
			t.Errorf("%s: actual %t, expected %t", detail, actual, expected)
		}
	}
}
