package apply

import (
	"reflect"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
)

// assertDrift calls CorrectDrift for a ConfigMap without a watched object, and checks the result.
func (e *testEnv) assertDrift(desired DesiredObject, isDryRun bool, expected Drift) {
	e.t.Helper()
	actual, err := e.writer.CorrectDrift(e.t.Context(), kube.ConfigMaps, desired, nil, isDryRun)
	e.requireNoError(err)
	if !reflect.DeepEqual(actual, expected) {
		e.t.Errorf("drift is %+v, expected %+v", actual, expected)
	}
}

func TestCorrectDriftRevertsManualEditsAndPreservesControllerFields(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
	env.patchLiveObject(kube.ConfigMaps, "operator", `{"data": {"injected": "x"}}`)
	env.patchLiveObject(kube.ConfigMaps, "kubectl-edit", `{"data": {"a": "edited", "added": "x"}}`)
	env.assertDrift(deployed, false, Drift{Paths: []string{"data.a", "data.added"}, FieldManager: "kubectl-edit"})
	env.assertData(`{"a":"one","injected":"x"}`)

	env.log.takeRequests()
	env.assertDrift(deployed, false, Drift{})
	assertRequests(t, env.log, "GET")
}

func TestCorrectDriftRecreatesADeletedObjectUnlessItIsADryRun(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
	env.requireNoError(env.getAdminClient(kube.ConfigMaps).Delete(t.Context(), "app", metav1.DeleteOptions{}))
	env.assertDrift(deployed, true, Drift{IsDeleted: true})
	assertRequests(t, env.log, "GET")
	env.assertDrift(deployed, false, Drift{IsDeleted: true})
	env.assertData(`{"a":"one"}`)
}

func TestADryRunReportsDriftAndMakesNoChange(t *testing.T) {
	for name, testCase := range map[string]struct {
		patch    string
		expected Drift
	}{
		"server-side apply": {
			`{"data": {"a": "edited", "added": "x"}}`,
			Drift{Paths: []string{"data.a", "data.added"}, FieldManager: "kubectl-edit"},
		},
		"merge patch for an object without managed fields": {
			`{"metadata": {"managedFields": [{}]}, "data": {"a": "edited"}}`,
			Drift{Paths: []string{"data.a"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
			edited := env.patchLiveObject(kube.ConfigMaps, "kubectl-edit", testCase.patch)
			env.assertDrift(deployed, true, testCase.expected)
			assertRequests(t, env.log, "GET", "PATCH dry-run")
			if actual := env.getLiveObject(kube.ConfigMaps); !reflect.DeepEqual(actual, edited) {
				t.Errorf("the object is %v, expected %v", actual, edited)
			}
		})
	}
}

func TestCorrectDriftRetriesIfTheWatchedObjectIsStale(t *testing.T) {
	env := newTestEnv(t)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
	stale := env.patchLiveObject(kube.ConfigMaps, "kubectl-edit", `{"data": {"a": "edited"}}`)
	env.patchLiveObject(kube.ConfigMaps, "kubectl-edit", `{"data": {"added": "x"}}`)
	_, err := env.writer.CorrectDrift(t.Context(), kube.ConfigMaps, deployed, stale, false)
	env.requireNoError(err)
	env.assertData(`{"a":"one"}`)
}
