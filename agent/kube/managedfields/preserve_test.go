package managedfields

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestALiveValueIsPreservedOnlyIfARuleExemptsIt(t *testing.T) {
	const gitSpec, clusterSpec, placeholderSpec = "a: git", "a: cluster", `a: ""`
	unchanged := Rules{Earlier: buildHistory(t, gitSpec)}
	changed := Rules{Earlier: buildHistory(t, "a: old")}
	ignored := Rules{IgnoredPaths: []string{"/spec/a"}, Earlier: unchanged.Earlier}
	ignoredAndChanged := Rules{IgnoredPaths: []string{"/spec/a"}, Earlier: changed.Earlier}
	for name, testCase := range map[string]struct {
		desired, live, manager string
		rules                  Rules
		expected               string
	}{
		"manual edit":                      {gitSpec, clusterSpec, "kubectl", unchanged, gitSpec},
		"controller edit":                  {gitSpec, clusterSpec, "operator", unchanged, gitSpec},
		"placeholder filled by controller": {placeholderSpec, clusterSpec, "operator", Rules{}, clusterSpec},
		"placeholder filled manually":      {placeholderSpec, clusterSpec, "kubectl", Rules{}, placeholderSpec},
		"hook edit":                        {gitSpec, clusterSpec, hookManager, unchanged, clusterSpec},
		"hook edit and change in git":      {gitSpec, clusterSpec, hookManager, changed, gitSpec},
		"ignored edit":                     {gitSpec, clusterSpec, "kubectl", ignored, clusterSpec},
		"ignored removal":                  {gitSpec, "", "kubectl", ignored, ""},
		"ignored edit and change in git":   {gitSpec, clusterSpec, "kubectl", ignoredAndChanged, gitSpec},
		"replicas with autoscaler":         {"replicas: 1", "replicas: 5", "hpa", Rules{IsAutoscaled: true}, "replicas: 5"},
		"replicas without autoscaler":      {"replicas: 1", "replicas: 5", "hpa", Rules{}, "replicas: 1"},
	} {
		t.Run(name, func(t *testing.T) {
			desired := buildPod(t, testCase.desired)
			live := buildPod(t, testCase.live, formatSpecEntry(testCase.manager, fieldA))
			PreserveExternalFields(desired, live, testCase.rules)
			assertSpec(t, desired, testCase.expected)
		})
	}
}

func TestAPreservedValueDoesNotAliasTheLiveObject(t *testing.T) {
	desired := buildPod(t, "a: git")
	live := buildPod(t, "a: cluster")
	PreserveExternalFields(desired, live, Rules{IgnoredPaths: []string{"/spec"}, Earlier: buildHistory(t, "a: git")})
	desired.Object["spec"].(map[string]any)["a"] = "modified"
	assertSpec(t, live, "a: cluster")
}

func TestAdditionsToAnAtomicValueAreRebasedOnTheDesiredValue(t *testing.T) {
	for name, testCase := range map[string]struct{ manager, earlier, live, desired, expected string }{
		"added key":                   {"operator", "{p: 1}", "{p: 1, x: 1}", "{p: 1}", "{p: 1, x: 1}"},
		"added key and change in git": {"operator", "{p: 1, q: 1}", "{p: 1, q: 1, x: 1}", "{p: 2}", "{p: 2, x: 1}"},
		"added key declared later":    {"operator", "{p: 1}", "{p: 1, x: 1}", "{p: 1, x: 2}", "{p: 1, x: 2}"},
		"leading and trailing items":  {"operator", "[p, q]", "[x, p, q, z]", "[r]", "[x, r, z]"},
		"added item declared later":   {"operator", "[p]", "[p, x]", "[p, x, q]", "[p, x, q]"},
		"field of an unchanged item": {
			"operator", "[{p: 1}, {q: 1}]", "[{p: 1, x: 1}, {q: 1}]", "[{p: 1}]", "[{p: 1, x: 1}]",
		},
		"item of a removed list": {"operator", "{l: [p]}", "{l: [p, x]}", "{q: 1}", "{q: 1, l: [x]}"},
		"value cleared in git":   {"operator", "[p]", "[p]", "[]", "[]"},
		"changed item":           {"operator", "[p]", "[q, x]", "[p]", "[p]"},
		"reordered items":        {"operator", "[p, q]", "[q, p]", "[p, q]", "[p, q]"},
		"newly declared value":   {"operator", "null", "[x]", "[p]", "[p]"},
		"manual edit":            {"kubectl", "{p: 1}", "{p: 1, x: 1}", "{p: 1}", "{p: 1}"},
	} {
		t.Run(name, func(t *testing.T) {
			desired := buildPod(t, "a: "+testCase.desired)
			live := buildPod(t, "a: "+testCase.live, formatSpecEntry(testCase.manager, fieldA))
			rules := Rules{IsCustomResource: true, Earlier: buildHistory(t, "a: "+testCase.earlier)}
			PreserveExternalFields(desired, live, rules)
			assertSpec(t, desired, "a: "+testCase.expected)
		})
	}
}

func TestAnAdditionToABuiltInKindIsPreservedAndListedOnlyInAnExtensibleField(t *testing.T) {
	for _, testCase := range []struct {
		kind, field string
		expected    bool
	}{
		{"Service", "selector", true},
		{"Pod", "tolerations", true},
		{"ServiceAccount", "imagePullSecrets", true},
		{"ValidatingWebhookConfiguration", "namespaceSelector", true},
		{"ValidatingWebhookConfiguration", "rules", false},
		{"NetworkPolicy", "namespaceSelector", false},
		{"RoleBinding", "subjects", false},
		{"Pod", "envFrom", false},
		{"CustomResourceDefinition", "versions", false},
	} {
		original := buildObject(t, testCase.kind, "spec: {"+testCase.field+": [p]}")
		controllerEntry := formatSpecEntry("Go-http-client", `"f:`+testCase.field+`": {}`)
		live := buildObject(t, testCase.kind, "spec: {"+testCase.field+": [p, x]}", controllerEntry)
		rules := Rules{Earlier: []*unstructured.Unstructured{original}}
		desired := original.DeepCopy()
		PreserveExternalFields(desired, live, rules)
		isPreserved := !isEqual(desired, original)
		isListed := len(FindForeignFields(original, live, rules)) > 0
		if isPreserved != testCase.expected || isListed != testCase.expected {
			t.Errorf("%+v: isPreserved is %t, isListed is %t, expected both to be %t",
				testCase, isPreserved, isListed, testCase.expected)
		}
	}
}

func TestAValueOfAnyEarlierAttemptIsNotAnAddition(t *testing.T) {
	rules := Rules{Earlier: buildHistory(t,
		"tolerations: [{p: 1}]", "tolerations: [{p: 1, failed: 1}, {q: 1}]", "tolerations: [{p: 1}, {r: 1}]")}
	desired := buildPod(t, "tolerations: [{p: 1}]")
	controllerEntry := formatSpecEntry("operator", `"f:tolerations": {}`)
	live := buildPod(t, "tolerations: [{p: 1, failed: 1, x: 1}, {q: 1}, {z: 1}]", controllerEntry)
	PreserveExternalFields(desired, live, rules)
	assertSpec(t, desired, "tolerations: [{p: 1, x: 1}, {z: 1}]")
}

func TestAnIgnoredPathInsideAnAtomicValueIsPreserved(t *testing.T) {
	for name, testCase := range map[string]struct{ ignoredPath, live, desired, expected string }{
		"map key":     {"/spec/a/x", "{p: 2, x: 1, z: 1}", "{p: 1}", "{p: 1, x: 1}"},
		"nested key":  {"/spec/a/labels/x", "{p: 1, labels: {x: 1, z: 1}}", "{p: 1}", "{p: 1, labels: {x: 1}}"},
		"list item":   {"/spec/a/1", "[p, x, z]", "[p]", "[p, x]"},
		"missing key": {"/spec/a/x", "{p: 1}", "{p: 1}", "{p: 1}"},
	} {
		t.Run(name, func(t *testing.T) {
			desired := buildPod(t, "a: "+testCase.desired)
			live := buildPod(t, "a: "+testCase.live, formatSpecEntry("kubectl", fieldA))
			rules := Rules{IgnoredPaths: []string{testCase.ignoredPath}, Earlier: buildHistory(t, "a: "+testCase.desired)}
			PreserveExternalFields(desired, live, rules)
			assertSpec(t, desired, "a: "+testCase.expected)
		})
	}
}
