package managedfields

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

func TestALocalComparisonMatchesOnlyIfItIsConclusive(t *testing.T) {
	agentEntry := formatSpecEntry(kube.FieldManager, fieldA)
	for name, testCase := range map[string]struct {
		desiredSpec string
		live        *unstructured.Unstructured
		expected    bool
	}{
		"additional default": {"a: 1", buildPod(t, "a: 1, b: 2", agentEntry), true},
		"different value":    {"a: 1", buildPod(t, "a: 2", agentEntry), false},
		"missing zero value": {"a: 0", buildPod(t, "", agentEntry), false},
		"no managed fields":  {"a: 1", buildPod(t, "a: 1"), false},
		"undeclared field that the agent owns": {
			"a: 1", buildPod(t, "a: 1, b: 2", formatSpecEntry(kube.FieldManager, fieldA, fieldB)), false,
		},
		"atomic map that another manager owns": {
			"a: 1, b: {x: 1}", buildPod(t, "a: 1, b: {x: 1, z: 2}", agentEntry, formatSpecEntry("operator", fieldB)), false,
		},
	} {
		desired := buildPod(t, testCase.desiredSpec)
		desired.SetManagedFields(nil)
		if actual := MatchesDesired(testCase.live, desired); actual != testCase.expected {
			t.Errorf("%s: result is %t, expected %t", name, actual, testCase.expected)
		}
	}
}

func TestListDifferencesReturnsPathsWithoutValues(t *testing.T) {
	for _, testCase := range []struct{ before, after, expected string }{
		{"spec: {a: 1, b: 1}", "spec: {a: 2, b: 1}", "spec.a"},
		{"spec: {env: [{name: X, value: a}]}", "spec: {env: [{name: X, value: b}]}", "spec.env[X].value"},
		{"spec: {env: [{name: X}]}", "spec: {env: [{name: X}, {name: Z, value: a}]}", "spec.env[Z]"},
		{"spec: {args: [a]}", "spec: {args: [a, b]}", "spec.args"},
		{"spec: {emptyDir: {}}", "spec: {}", "spec"}, // An empty map can select a union member, so it is significant.
		{"status: {a: 1}", "status: {a: 2}", ""},
	} {
		paths := ListDifferences(buildObject(t, "Pod", testCase.before), buildObject(t, "Pod", testCase.after))
		if actual := strings.Join(paths, " "); actual != testCase.expected {
			t.Errorf("%+v: paths are %q, expected %q", testCase, actual, testCase.expected)
		}
	}
}

func TestFingerprintChangesOnlyWithPossibleDrift(t *testing.T) {
	agentEntry := formatSpecEntry(kube.FieldManager, fieldA)
	buildLabeledPod := func(manager string) *unstructured.Unstructured {
		pod := buildPod(t, "a: 1", agentEntry, formatEntry(manager, "metadata", `"f:labels": {"f:team": {}}`))
		pod.SetLabels(map[string]string{"team": "a"})
		return pod
	}
	original := ComputeFingerprint(buildPod(t, "a: 1", agentEntry))
	for name, testCase := range map[string]struct {
		live      *unstructured.Unstructured
		isChanged bool
	}{
		"spec value":       {buildPod(t, "a: 2", agentEntry), true},
		"manual label":     {buildLabeledPod("kubectl"), true},
		"controller label": {buildLabeledPod("operator"), false},
		"status":           {buildObject(t, "Pod", "spec: {a: 1}, status: {a: 1}", agentEntry), false},
	} {
		if isChanged := ComputeFingerprint(testCase.live) != original; isChanged != testCase.isChanged {
			t.Errorf("%s: isChanged is %t, expected %t", name, isChanged, testCase.isChanged)
		}
	}
}

func TestAValueIsUnappliedIfTheServerDiscardedItOrKeptTheEarlierOne(t *testing.T) {
	history := History{
		GetEarlier:   func() []*unstructured.Unstructured { return buildHistory(t, "a: '1'") },
		WasUnapplied: func(string) bool { return false },
	}
	for name, testCase := range map[string]struct {
		desired, live string
		isUnapplied   bool
	}{
		"discarded":               {"a: next", "", true},
		"discarded inside a list": {"a: [{p: 1, q: 1}]", "a: [{p: 1}]", true},
		"earlier value":           {"a: next", "a: '1'", true},
		"rewritten":               {"a: next", "a: mirror/next", false},
		"omitted zero value":      {"a: false", "", false},
		"equivalent quantity":     {"a: 1000m", "a: '1'", false},
	} {
		live := buildPod(t, testCase.live, formatSpecEntry(kube.FieldManager, fieldA))
		changes := FindDiscarded(buildPod(t, testCase.desired), live, history)
		if isUnapplied := strings.Contains(fmt.Sprint(changes), "spec.a"); isUnapplied != testCase.isUnapplied {
			t.Errorf("%s: changes are %v, expected a change at spec.a: %t", name, changes, testCase.isUnapplied)
		}
	}
}
