package selfupgrade

import (
	"context"
	"reflect"
	"testing"
	"time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/manifests"
)

const recordedChartKey = "recorded-chart"

// fakeStore holds the history of the agent's release.
type fakeStore struct{ history storage.History }

func (s fakeStore) GetHistory(kube.Release) storage.History { return s.history }

func (fakeStore) LoadValues(context.Context, kube.Release) (map[string]any, error) {
	return map[string]any{"image": "cairn:1", "replicas": 1.0, "priorityClassName": "high"}, nil
}

// newHistory returns a history of one revision. commit is empty for a revision that bootstrap wrote.
func newHistory(state storage.State, commit string) storage.History {
	metadata := &storage.RevisionMetadata{Commit: commit}
	metadata.Desired.Inputs.Chart = recordedChartKey
	return storage.History{{Version: 1, State: state, Metadata: metadata}}
}

// addAgentRelease returns the release that a Planner adds to a plan with one other release, or nil.
func addAgentRelease(t *testing.T, history storage.History, agentBlock *spec.Agent, otherReleaseName string) *plan.Release {
	t.Helper()
	otherRelease := &plan.Release{Release: spec.Release{Name: otherReleaseName}}
	commitPlan := &plan.Plan{Tiers: []string{"apps"}, Releases: []*plan.Release{otherRelease}, Agent: agentBlock}
	NewPlanner("cairn-system", fakeStore{history}, chart.NewStore(chart.Options{})).AddRelease(t.Context(), commitPlan)
	if commitPlan.Releases[0] == otherRelease {
		return nil
	}
	return commitPlan.Releases[0]
}

func TestAgentReleaseIsAddedOnlyWhenThePodMustManageIt(t *testing.T) {
	agentBlock := &spec.Agent{Image: "cairn:2"}
	deployed := newHistory(storage.Deployed, "abc")
	for _, testCase := range []struct {
		name, runningImage string
		history            storage.History
		agentBlock         *spec.Agent
		otherReleaseName   string
		expectsRelease     bool
	}{
		{"agent block", "cairn:1", deployed, agentBlock, "shop", true},
		{"no agent block", "cairn:1", deployed, nil, "shop", false},
		{"process outside a pod", "", deployed, agentBlock, "shop", false},
		{"pod without a Helm release", "cairn:1", nil, agentBlock, "shop", false},
		{"block removed during its upgrade", "cairn:1", newHistory(storage.Pending, "abc"), nil, "shop", true},
		{"block removed and name reused", "cairn:1", newHistory(storage.Pending, "abc"), nil, ReleaseName, false},
		{"incomplete upgrade by bootstrap", "cairn:1", newHistory(storage.Pending, ""), nil, "shop", false},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			t.Setenv(manifests.ImageVariable, testCase.runningImage)
			release := addAgentRelease(t, testCase.history, testCase.agentBlock, testCase.otherReleaseName)
			if (release != nil) != testCase.expectsRelease {
				t.Errorf("the added release is %+v, expected a release: %t", release, testCase.expectsRelease)
			}
		})
	}
}

func TestAgentReleaseOverridesInstalledValuesAndRollsBackWithoutDriftCorrection(t *testing.T) {
	t.Setenv(manifests.ImageVariable, "cairn:1")
	t.Setenv(manifests.UpgradeTimeoutVariable, "90s")
	release := addAgentRelease(t, newHistory(storage.Deployed, ""), &spec.Agent{Image: "cairn:2"}, "shop")
	if release.ID() != GetReleaseID("cairn-system") || release.Timeout != 90*time.Second {
		t.Errorf("the ID is %v and the timeout is %v, expected %v and 1m30s",
			release.ID(), release.Timeout, GetReleaseID("cairn-system"))
	}
	if !release.Wait || !release.Rollback || release.Drift.Mode != spec.DriftOff {
		t.Errorf("the release is %+v, expected Wait, Rollback and the drift mode off", release.Release)
	}
	request, err := release.BuildRenderRequest(nil)
	expectedValues := map[string]any{"image": "cairn:2", "replicas": 1.0, "priorityClassName": "high"}
	if err != nil || !reflect.DeepEqual(request.Values, expectedValues) {
		t.Errorf("values %v and error %v, expected %v", request.Values, err, expectedValues)
	}
	// Helm records store this digest, so a change of its format would upgrade every agent.
	const expectedDigest = "image=cairn:2 replicas=0"
	if digest, _ := release.ComputeDigest(nil); digest != expectedDigest {
		t.Errorf("the values digest is %q, expected %q", digest, expectedDigest)
	}
}

func TestOnlyAPodOfTheDesiredImageUsesItsEmbeddedChart(t *testing.T) {
	embeddedChart, err := GetChartSource(chart.NewStore(chart.Options{}))
	if err != nil {
		t.Fatal(err)
	}
	for runningImage, expectedKey := range map[string]string{"cairn:1": recordedChartKey, "cairn:2": embeddedChart.Key} {
		t.Setenv(manifests.ImageVariable, runningImage)
		release := addAgentRelease(t, newHistory(storage.Deployed, ""), &spec.Agent{Image: "cairn:2"}, "shop")
		if release.Source.Key != expectedKey {
			t.Errorf("a pod of %s uses the chart %q, expected %q", runningImage, release.Source.Key, expectedKey)
		}
	}
}

// If the inputs differed, the old pod would treat the rolled-back upgrade as a new change, and repeat it.
func TestInputsAfterARollbackEqualTheFailedUpgradesInputs(t *testing.T) {
	history := newHistory(storage.Deployed, "abc")
	failedUpgrade := &storage.FailedUpgrade{}
	failedUpgrade.Desired.Inputs.Chart = "failed-chart"
	history[0].Metadata.RolledBackUpgrade = failedUpgrade
	if inputs := ComputeInputs(spec.Agent{}, history, &chart.Source{Key: "embedded"}); inputs.Chart != "failed-chart" {
		t.Errorf("the chart digest is %q, expected %q", inputs.Chart, "failed-chart")
	}
}
