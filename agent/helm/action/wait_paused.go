package action

import (
	"context"
	"reflect"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/informer"
)

// requiresResume reports whether the target is a Deployment whose pause would keep the rollout from completing: git
// does not declare the pause, and the rollout changes the pod template.
func (t applyTarget) requiresResume() bool {
	if !t.desired.Is(kube.Deployments) {
		return false
	}
	desired := t.desired.Decode().Object
	if kube.NestedField(desired, "spec", "paused") == true {
		return false
	}
	if t.desired.Previous == nil {
		return true
	}
	desiredTemplate := kube.NestedField(desired, "spec", "template")
	for _, body := range append([][]byte{t.desired.Previous}, t.desired.Attempted...) {
		if !reflect.DeepEqual(kube.NestedField(decodeBody(body).Object, "spec", "template"), desiredTemplate) {
			return true
		}
	}
	return false
}

// isReady reports whether the rollout need not wait for the target. summary describes its live object.
func (t applyTarget) isReady(summary informer.ObjectSummary) bool {
	return summary.Health.State == health.Ready && (!summary.Workload.IsStalledByPause() || !t.requiresResume())
}

// warnAboutPausedDeployments adds a warning for each Deployment whose pause keeps its template from taking effect.
func (r *revisionRunner) warnAboutPausedDeployments(ctx context.Context) {
	for _, target := range r.targets {
		if summary, _ := r.getSummary(target); summary.Workload == nil || !summary.Workload.Paused {
			continue
		}
		if summary, _ := r.waitForObservedGeneration(ctx, target); summary.Workload.IsStalledByPause() {
			r.addWarning(target.desired.String() + ": " + summary.Workload.DescribePause())
		}
	}
}
