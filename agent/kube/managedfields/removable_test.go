package managedfields

import (
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestListManualFieldsOmitsOtherRolesAndExemptPaths(t *testing.T) {
	manualSpecEntry := formatSpecEntry("kubectl", fieldA)
	manualDataEntry := formatEntry("kubectl", "data", fieldA)
	for name, testCase := range map[string]struct {
		live         *unstructured.Unstructured
		ignoredPaths []string
		expected     string
	}{
		"manual field": {live: buildPod(t, "a: 1", manualSpecEntry), expected: ".spec.a"},
		"manual list item": {
			live:     buildPod(t, "env: [{name: X}]", formatSpecEntry("k9s", itemX)),
			expected: `.spec.env[name="X"] .spec.env[name="X"].name`,
		},
		"ignored field": {
			live:         buildPod(t, "a: 1, b: 1", formatSpecEntry("kubectl", fieldA, fieldB)),
			ignoredPaths: []string{"/spec/a"},
			expected:     ".spec.b",
		},
		"controller field":    {live: buildPod(t, "a: 1", formatSpecEntry("injector", fieldA))},
		"hook field":          {live: buildPod(t, "a: 1", formatSpecEntry(hookManager, fieldA))},
		"undeclared replicas": {live: buildPod(t, "replicas: 3", formatSpecEntry("kubectl", `"f:replicas": {}`))},
		"Secret key":          {live: buildObject(t, "Secret", "data: {a: eA==}", manualDataEntry)},
		"ConfigMap key":       {live: buildObject(t, "ConfigMap", "data: {a: x}", manualDataEntry), expected: ".data.a"},
		"PVC spec":            {live: buildObject(t, "PersistentVolumeClaim", "spec: {a: 1}", manualSpecEntry)},
		"missing field":       {live: buildPod(t, "", manualSpecEntry)},
	} {
		actual := formatFields(ListManualFields(testCase.live, Rules{IgnoredPaths: testCase.ignoredPaths}))
		if actual != testCase.expected {
			t.Errorf("%s: fields are %q, expected %q", name, actual, testCase.expected)
		}
	}
}

func TestExcludeForcedFieldsExcludesOnlyScalarsWithADifferentDesiredValue(t *testing.T) {
	live := buildPod(t, "a: 1, b: {x: 1}", formatSpecEntry("kubectl", fieldA, fieldB))
	for desiredSpec, expected := range map[string]string{
		"a: 2":            ".spec.b",
		"a: 1":            ".spec.a .spec.b",
		"c: 2":            ".spec.a .spec.b",
		"a: 0, b: {x: 2}": ".spec.b",
	} {
		actual := formatFields(ExcludeForcedFields(ListManualFields(live, Rules{}), live, buildPod(t, desiredSpec)))
		if actual != expected {
			t.Errorf("%s: fields are %q, expected %q", desiredSpec, actual, expected)
		}
	}
}

func TestAFieldIsObsoleteIfRemovedFromGitOrIncompatibleWithADesiredField(t *testing.T) {
	for name, testCase := range map[string]struct{ earlier, live, owned, desired, expected string }{
		"removed field": {"a: 1", "a: 1, b: 1", fieldA + "," + fieldB, "", ".spec.a"},
		"defaults in a removed field": {
			"a: {p: 1}", "a: {p: 1, q: 1}", `"f:a": {".": {}, "f:p": {}, "f:q": {}}`, "", ".spec.a .spec.a.p .spec.a.q",
		},
		"addition in a removed field": {"a: {p: 1}", "a: {p: 1, q: 1}", `"f:a": {"f:q": {}}`, "", ""},
		"filled placeholder":          {"a: ''", "a: filled", fieldA, "", ""},
		"default volume source": {
			"", "volumes: [{name: v, emptyDir: {}}]", fieldA, "volumes: [{name: v, secret: {}}]",
			`.spec.volumes[name="v"].emptyDir`,
		},
		"source for a placeholder": {"", "env: [{name: V, valueFrom: {p: 1}}]", fieldA, "env: [{name: V, value: ''}]", ""},
	} {
		live := buildPod(t, testCase.live, formatSpecEntry("operator", testCase.owned))
		rules := Rules{Earlier: buildHistory(t, testCase.earlier)}
		if actual := formatFields(FindObsolete(buildPod(t, testCase.desired), live, rules)); actual != testCase.expected {
			t.Errorf("%s: fields are %q, expected %q", name, actual, testCase.expected)
		}
	}
}

func TestTheManagerDeterminesWhetherAnAdditionIsRemovedOrListed(t *testing.T) {
	for _, testCase := range []struct {
		manager             string
		cutoff              time.Time
		isRemoved, isListed bool
	}{
		{"Terraform", entryTime, true, false},
		{"Terraform", entryTime.Add(time.Second), false, true},
		{"kubectl-patch", entryTime.Add(time.Second), true, false},
		{"terraform-provider-helm_v2", entryTime, false, false},
		{"ansible-operator", entryTime, false, true},
		{"agent-injector", entryTime, false, true},
		{"argocd-controller", entryTime, false, true},
		{"kube-controller-manager", entryTime, false, false},
	} {
		live := buildPod(t, "a: 1", formatSpecEntry(testCase.manager, fieldA))
		rules := Rules{ManualEditCutoff: testCase.cutoff}
		isRemoved := !ListManualFields(live, rules).Empty()
		isListed := len(FindForeignFields(buildPod(t, ""), live, rules)) > 0
		if isRemoved != testCase.isRemoved || isListed != testCase.isListed {
			t.Errorf("%+v: isRemoved is %t, isListed is %t, expected %t and %t",
				testCase, isRemoved, isListed, testCase.isRemoved, testCase.isListed)
		}
	}
}
