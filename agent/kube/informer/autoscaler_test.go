package informer

import (
	"slices"
	"testing"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
)

func TestWorkloadIsAutoscaledUntilItsLastAutoscalerIsDetached(t *testing.T) {
	var rechecked []string
	cluster := NewCluster(nil)
	cluster.listener.OnRecheck = func(key kube.Key) { rechecked = append(rechecked, key.Name) }
	for _, step := range []struct {
		autoscaler, target            string
		isDeleted, expectedAutoscaled bool
	}{
		{"a", "web", false, true},
		{"a", "web", false, true},
		{"b", "web", false, true},
		{"a", "web", true, true},
		{"b", "api", false, false},
	} {
		change := Change[kube.Key]{
			Key:     kube.HorizontalPodAutoscalers.NewKey("shop", step.autoscaler),
			Summary: kube.Deployments.NewKey("shop", step.target),
		}
		if !step.isDeleted {
			change.Live = kube.HorizontalPodAutoscalers.NewObject("shop", step.autoscaler)
		}
		cluster.handleAutoscalerChange(change)
		if actual := cluster.IsAutoscaled(kube.Deployments.NewKey("shop", "web")); actual != step.expectedAutoscaled {
			t.Errorf("after %+v: IsAutoscaled is %t, expected %t", step, actual, step.expectedAutoscaled)
		}
	}
	if !slices.Equal(rechecked, []string{"web", "web"}) {
		t.Errorf("rechecked %v, expected web once for each detached autoscaler", rechecked)
	}
}

func TestKEDAAutoscalerDeletionIsAPauseUnlessScaledObjectWasDeletedFirst(t *testing.T) {
	cluster := NewCluster(nil)
	cluster.listener.OnRecheck = func(kube.Key) {}
	workload := kube.Deployments.NewKey("shop", "web")
	for index, step := range []struct {
		resource  kube.Resource
		isDeleted bool
		expected  managedfields.KEDAEvent
	}{
		{scaledObjects, false, managedfields.NoKEDAEvent},
		{kube.HorizontalPodAutoscalers, false, managedfields.NoKEDAEvent},
		{kube.HorizontalPodAutoscalers, true, managedfields.KEDAAutoscalerDeleted},
		{kube.HorizontalPodAutoscalers, false, managedfields.NoKEDAEvent},
		{scaledObjects, true, managedfields.KEDAScaledObjectDeleted},
		{kube.HorizontalPodAutoscalers, true, managedfields.KEDAScaledObjectDeleted},
	} {
		change := Change[kube.Key]{Key: step.resource.NewKey("shop", "keda-hpa-web"), Summary: workload}
		if !step.isDeleted {
			change.Live = step.resource.NewObject("shop", "keda-hpa-web")
		}
		cluster.handleAutoscalerChange(change)
		if actual := cluster.GetKEDAEvent(workload); actual != step.expected {
			t.Errorf("step %d: event is %d, expected %d", index, actual, step.expected)
		}
	}
}
