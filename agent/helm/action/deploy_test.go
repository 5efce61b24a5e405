package action

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
)

func TestInstallCreatesNamespaceObjectsAndSignedRecord(t *testing.T) {
	shop := newTestRelease(t)
	result := shop.mustDeploy(formatConfigMap("settings", "{{ .Release.IsInstall }}"))

	shop.assertHistory("1 deployed")
	shop.assertConfigMaps(map[string]string{"settings": "true"})
	if owner := kube.GetOwnerRelease(shop.getObject(kube.ConfigMaps, "settings")); owner != shop.id {
		t.Errorf("the ConfigMap's owner is %s, expected %s", owner, shop.id)
	}
	metadata := shop.getHistory().FindCurrentDeployed().Metadata
	if metadata.Action != storage.Install || metadata.Desired != shop.desired || metadata.Chart != "app-1.0.0" {
		t.Errorf("the metadata is %+v, expected an install of app-1.0.0 as %+v", metadata, shop.desired)
	}
	loaded, err := testEngine.LoadObjects(t.Context(), shop.newRequest(), 1)
	if err != nil || result.Version != 1 || len(result.Objects) != 1 || len(loaded.Objects) != 1 {
		t.Errorf("deployed %+v and loaded %+v with error %v, expected revision 1 with one object", result, loaded, err)
	}
}

func TestUpgradeUpdatesAddsAndPrunesObjects(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("changed", "old"), formatConfigMap("dropped", "old"))
	shop.mustDeploy(formatConfigMap("changed", "new"), formatConfigMap("added", "{{ .Release.Revision }}"))

	shop.assertHistory("1 superseded", "2 deployed")
	shop.assertConfigMaps(map[string]string{"changed": "new", "added": "2", "dropped": ""})
	if metadata := shop.getHistory().Last().Metadata; metadata.Action != storage.Upgrade || len(metadata.PendingPrune) > 0 {
		t.Errorf("the metadata is %+v, expected an upgrade with nothing to prune", metadata)
	}
}

func TestFailedPreUpgradeHookIsRecordedAndChangesNoObject(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "old"))
	_, err := shop.deploy(formatConfigMap("settings", "new"), formatHookPod("migrate", "pre-upgrade", "crash"))

	if _, isHookError := errors.AsType[HookError](err); !isHookError {
		t.Fatalf("the error is %v, expected a HookError", err)
	}
	shop.assertHistory("1 deployed", "2 failed")
	shop.assertConfigMaps(map[string]string{"settings": "old"})
	metadata := shop.getHistory().Last().Metadata
	if !strings.HasPrefix(metadata.Failure, "pre-upgrade hook: ") || metadata.FailureCount != 1 {
		t.Errorf("the metadata is %+v, expected one failure of the pre-upgrade hook", metadata)
	}
}

func TestUnknownFieldFailsBeforeARevisionIsStored(t *testing.T) {
	shop := newTestRelease(t)
	_, err := shop.deploy(formatConfigMap("settings", "new") + "\nmisspelled: true")

	shop.assertErrorContains(err, "unknown field", "misspelled")
	shop.assertHistory()
}

func TestHistoryKeepsOnlyTheNewestRevisions(t *testing.T) {
	shop := newTestRelease(t)
	const revisionCount = maxHistory + 2
	var expected []string
	for version := 1; version <= revisionCount; version++ {
		shop.mustDeploy(formatConfigMap("settings", "{{ .Release.Revision }}"))
		expected = append(expected, fmt.Sprint(version, " superseded"))
	}
	expected[revisionCount-1] = fmt.Sprint(revisionCount, " deployed")
	shop.assertHistory(expected[revisionCount-maxHistory:]...)
}

func TestHistoryLimitNeverDeletesTheDeployedRevision(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "old"))
	expected := []string{"1 deployed"}
	for version := 2; version <= maxHistory+1; version++ {
		_, err := shop.deploy(formatConfigMap("INVALID_NAME", "new"))
		shop.assertErrorContains(err, "INVALID_NAME")
		if version > 2 {
			expected = append(expected, fmt.Sprint(version, " failed"))
		}
	}
	shop.assertHistory(expected...)
}

func TestReleaseClientSendsEveryRequestExceptRecordStorageAndWatches(t *testing.T) {
	shop := newTestRelease(t)
	var releaseRequests requestLog
	var err error
	shop.client, err = newLoggedClient(&releaseRequests)
	shop.requireNoError(err)
	group := shop.id.Namespace + ".example.com"
	files := newChartFiles(
		formatConfigMap("settings", `{{ len (lookup "v1" "ConfigMap" .Release.Namespace "absent") }}`),
		formatHookPod("migrate", "pre-install,pre-delete", "app"),
	)
	files["crds/widget.yaml"] = fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.%[1]s}
spec:
  group: %[1]s
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]`, group)

	rendered := shop.renderChart(files)
	_, err = testEngine.Deploy(t.Context(), shop.newRequest(), rendered)
	shop.requireNoError(err)
	shop.requireNoError(testEngine.Uninstall(t.Context(), shop.newRequest(), false /* isApproved */))

	prefix := "/api/v1/namespaces/" + shop.id.Namespace
	requests := releaseRequests.listRequests()
	for _, expected := range []string{
		"POST /api/v1/namespaces",
		"PATCH /apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets." + group,
		"GET " + prefix + "/configmaps/absent",
		"PATCH " + prefix + "/configmaps/settings",
		"DELETE " + prefix + "/configmaps/settings",
		"GET " + prefix + "/pods/migrate",
		"DELETE " + prefix + "/pods/migrate",
	} {
		if !slices.Contains(requests, expected) {
			t.Errorf("the release's client sent %q, expected it to include %q", requests, expected)
		}
	}
	isRecordRequest := func(request string) bool { return strings.Contains(request, prefix+"/secrets") }
	if slices.ContainsFunc(requests, isRecordRequest) {
		t.Errorf("the release's client sent %q, expected no request for a record", requests)
	}
	for _, request := range agentRequests.listRequests() {
		isWatchOrDiscovery := request == "GET "+prefix+"/pods" || strings.HasPrefix(request, "GET /apis/"+group)
		if strings.Contains(request, shop.id.Namespace) && !isRecordRequest(request) && !isWatchOrDiscovery {
			t.Errorf("the agent's client sent %q, expected only record storage, watches and discovery", request)
		}
	}
}
