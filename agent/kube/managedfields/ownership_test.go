package managedfields

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

func TestRoleDependsOnManagerOperationAndSubresource(t *testing.T) {
	for _, testCase := range []struct {
		manager, operation, subresource string
		expected                        managerRole
	}{
		{"cairn", "Apply", "", roleAgent},
		{"cairn", "Update", "", roleInstaller},
		{"helm", "Apply", "", roleInstaller},
		{"cairn-hook", "Update", "", roleHook},
		{"kubectl-edit", "Update", "", roleManual},
		{"Mozilla", "Update", "", roleManual},
		{"oc", "Update", "", roleManual},
		{"ocean-controller", "Update", "", roleController},
		{"kubectl", "Update", "scale", roleController},
		{"kubectl", "Update", "status", roleStatus},
	} {
		actual := determineRole(map[string]any{
			"manager": testCase.manager, "operation": testCase.operation, "subresource": testCase.subresource,
		})
		if actual != testCase.expected {
			t.Errorf("%+v: role is %d, expected %d", testCase, actual, testCase.expected)
		}
	}
}

func TestScriptedWritesDuringAHookAreAssignedToTheHookManager(t *testing.T) {
	overlappingSpan := TimeSpan{entryTime.Add(500 * time.Millisecond), entryTime.Add(time.Minute)}
	earlierSpan := TimeSpan{entryTime.Add(-time.Hour), entryTime.Add(-time.Second)}
	for _, testCase := range []struct {
		manager    string
		span       TimeSpan
		isAssigned bool
	}{
		{"kubectl-patch", overlappingSpan, true},
		{"kubectl-patch", earlierSpan, false},
		{"kubectl-edit", overlappingSpan, false},
		{kube.FieldManager, overlappingSpan, false},
	} {
		live := buildPod(t, "a: 1", formatSpecEntry(testCase.manager, fieldA))
		entries := TransferFieldOwnershipToHooks(live, []TimeSpan{testCase.span})
		isAssigned := slices.ContainsFunc(entries, func(raw map[string]any) bool { return raw["manager"] == hookManager })
		if isAssigned != testCase.isAssigned {
			t.Errorf("%+v: entries are %v, expected an entry of the hook manager: %t", testCase, entries, testCase.isAssigned)
		}
	}
}

func TestTakeOwnershipSkipsControllerFieldsAndIgnoredFields(t *testing.T) {
	live := buildPod(t, "a: 1, b: 1, c: 1",
		formatSpecEntry("kubectl", fieldA, fieldB), formatSpecEntry("operator", `"f:c": {}`))
	manualFields := ListManualFields(live, Rules{IgnoredPaths: []string{"/spec/b"}})
	var actual []string
	for _, raw := range TakeOwnership(live, manualFields, fieldpath.NewSet()) {
		ownedFields, _ := json.Marshal(raw["fieldsV1"])
		actual = append(actual, fmt.Sprintf("%s %s", raw["manager"], ownedFields))
	}
	expected := []string{`kubectl {"f:spec":{"f:b":{}}}`, `operator {"f:spec":{"f:c":{}}}`, `cairn {"f:spec":{"f:a":{}}}`}
	if !slices.Equal(actual, expected) {
		t.Errorf("entries are %q, expected %q", actual, expected)
	}
}
