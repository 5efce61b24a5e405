package kube

import (
	"slices"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestParseUnknownFieldsAcceptsOnlyAPIServerStrictDecodingErrors(t *testing.T) {
	const details = `strict decoding error: unknown field "spec.a", unknown field "spec.b[0].c"`
	const patchedObject = `strict decoding error: unknown field "quoted"`
	patchError := apierrors.NewInvalid(Pods.GroupKind(), "",
		field.ErrorList{field.Invalid(field.NewPath("patch"), patchedObject, details)})
	for name, testCase := range map[string]struct {
		err      error
		expected []string
	}{
		"create":   {apierrors.NewBadRequest("cannot be handled as a Pod: " + details), []string{"spec.a", "spec.b[0].c"}},
		"patch":    {patchError, []string{"spec.a", "spec.b[0].c"}},
		"webhook":  {apierrors.NewBadRequest(`admission webhook "policy" denied the request: ` + details), nil},
		"no error": {nil, nil},
	} {
		if actual := parseUnknownFields(testCase.err); !slices.Equal(actual, testCase.expected) {
			t.Errorf("%s: actual %v, expected %v", name, actual, testCase.expected)
		}
	}
}
