package drift

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/spec"
)

// recordingReporter records the action of each finding, and "Resolved" for each resolution.
type recordingReporter struct{ actions []string }

func (r *recordingReporter) ReportDrift(_ string, finding v1alpha1.Drift) {
	r.actions = append(r.actions, string(finding.Action))
}

func (r *recordingReporter) ResolveDrift(string, string) { r.actions = append(r.actions, "Resolved") }

// The expected actions are the published values of v1alpha1.DriftAction: Healed (corrected), Fighting (in backoff),
// Found (detected), Kept (retained) and Stuck (failed).
func TestEachFindingIsReportedOnce(t *testing.T) {
	type result struct {
		drift apply.Drift
		err   error
	}
	inSync := result{}
	drifted := result{drift: apply.Drift{Paths: []string{"spec.replicas"}}}
	retained := result{drift: apply.Drift{RetainedKeys: []string{"data.extra"}}}
	rejected := result{drifted.drift, errors.New("rejected")}
	unavailable := result{drifted.drift, retry.MarkTransient(errors.New("unavailable"))}
	for name, testCase := range map[string]struct {
		mode            spec.DriftMode
		results         []result
		expectedActions string
		// isRequeued is whether the last result causes a requeue.
		isRequeued bool
	}{
		"no drift":             {spec.DriftCorrect, []result{inSync}, "", false},
		"separate corrections": {spec.DriftCorrect, []result{drifted, inSync, drifted}, "Healed Healed", false},
		"backoff": {
			spec.DriftCorrect, slices.Repeat([]result{drifted}, 5), "Healed Healed Healed Healed Healed Fighting", true,
		},
		"warning and resolution": {spec.DriftWarn, []result{drifted, inSync, inSync}, "Found Resolved", false},
		"retained Secret key":    {spec.DriftCorrect, []result{retained, retained}, "Kept", false},
		"permanent error":        {spec.DriftCorrect, []result{rejected, rejected}, "Stuck", true},
		"success after an error": {spec.DriftCorrect, []result{rejected, drifted}, "Stuck Healed Resolved", false},
		"brief transient error":  {spec.DriftCorrect, []result{unavailable, unavailable}, "", true},
	} {
		t.Run(name, func(t *testing.T) {
			const fingerprint = 2
			reporter := &recordingReporter{}
			controller := &Controller{reporter: reporter}
			target := reconcileTarget{trackedObject: &trackedObject{}, releaseName: "shop", mode: testCase.mode}
			isRequeued := false
			for _, result := range testCase.results {
				isRequeued = controller.reportResult(target, fingerprint, result.drift, result.err).RequeueAfter > 0
			}
			if actual := strings.Join(reporter.actions, " "); actual != testCase.expectedActions {
				t.Errorf("actions are %q, expected %q", actual, testCase.expectedActions)
			}
			if isRequeued != testCase.isRequeued {
				t.Errorf("isRequeued is %t, expected %t", isRequeued, testCase.isRequeued)
			}
		})
	}
}
