package storage

import (
	"reflect"
	"testing"

	"cairn.dev/cairn/agent/spec"
)

// visitLeaves calls visit for each string, integer and boolean in value. It gives each slice one element.
func visitLeaves(path string, value reflect.Value, visit func(path string, leaf reflect.Value)) {
	switch value.Kind() {
	case reflect.Struct:
		for i := range value.NumField() {
			visitLeaves(path+"."+value.Type().Field(i).Name, value.Field(i), visit)
		}
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		visitLeaves(path+"[0]", value.Index(0), visit)
	default:
		visit(path, value)
	}
}

// buildPolicy returns a Policy in which only the field at fieldPath is not zero.
func buildPolicy(fieldPath string) (policy Policy) {
	visitLeaves("Policy", reflect.ValueOf(&policy).Elem(), func(path string, leaf reflect.Value) {
		if path != fieldPath {
			return
		}
		switch leaf.Kind() {
		case reflect.String:
			leaf.SetString("value")
		case reflect.Bool:
			leaf.SetBool(true)
		default:
			leaf.SetInt(1)
		}
	})
	return policy
}

// This test fails if a field is added to spec.Drift but not to storedDrift.
func TestEveryPolicyFieldIsStoredAndCompared(t *testing.T) {
	visitLeaves("Policy", reflect.ValueOf(&Policy{}).Elem(), func(path string, _ reflect.Value) {
		policy := buildPolicy(path)
		if policy.Equal(buildPolicy("")) || !policy.Equal(buildPolicy(path)) {
			t.Errorf("Equal does not compare %s", path)
		}
		decoded := decodeMetadata(encodeMetadata(RevisionMetadata{Policy: policy}))
		if !reflect.DeepEqual(decoded.Policy, policy) {
			t.Errorf("%s is not stored: decoded %+v, expected %+v", path, decoded.Policy, policy)
		}
	})
}

func TestPolicyWithEmptyListsEqualsOneWithNilLists(t *testing.T) {
	policy := Policy{Needs: []string{}, Drift: spec.Drift{Ignore: []spec.IgnoreRule{}}}
	if !policy.Equal(Policy{}) {
		t.Errorf("%+v differs from the zero Policy, expected them to be equal", policy)
	}
}
