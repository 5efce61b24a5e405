package health

import (
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
)

// Workload is the summary of an object that runs pods.
type Workload struct {
	Key        kube.Key
	UID        types.UID
	Generation int64
	// Selector is the label selector of the workload's pods. It is empty for a Pod.
	Selector string
	// Observed reports whether status.observedGeneration has reached Generation.
	Observed bool
	// OnDelete reports whether the update strategy is OnDelete: a pod is updated only after another client deletes it.
	OnDelete bool
	// Paused reports whether the workload is a Deployment with spec.paused.
	Paused bool

	DesiredCount, CreatedCount, UpdatedCount, AvailableCount int64
	// MisscheduledCount is the number of a DaemonSet's nodes that have a pod and are not in DesiredCount.
	MisscheduledCount int64
	// CreateError is the message of the ReplicaFailure condition, which only some kinds have.
	CreateError string

	// The following fields are set only for a StatefulSet, except that package informer also sets UpdateRevision for a
	// DaemonSet.
	StartOrdinal, Partition         int64
	CurrentRevision, UpdateRevision string
	// CurrentCount is the number of pods with CurrentRevision that are not terminating.
	CurrentCount int64
	// HasImplicitPartition reports whether the strategy is RollingUpdate with no rollingUpdate field.
	HasImplicitPartition bool
	// IsParallel reports whether podManagementPolicy is Parallel.
	IsParallel bool
}

// SummarizeWorkload returns the summary of an object that runs pods, or nil for any other object.
func SummarizeWorkload(object *unstructured.Unstructured) *Workload {
	key := kube.GetKey(object)
	getStatus := func(field string) int64 { return getNestedInt(object, "status", field) }
	workload := &Workload{Key: key}
	switch {
	case key.Is(kube.Pods):
		// A Pod has no replica counts.
	case key.Is(kube.Jobs):
		workload.DesiredCount = 1
		workload.CreatedCount = getStatus("active") + getStatus("succeeded") + getStatus("failed")
	case key.Is(kube.DaemonSets):
		workload.DesiredCount = getStatus("desiredNumberScheduled")
		workload.CreatedCount = getStatus("currentNumberScheduled")
		workload.UpdatedCount = getStatus("updatedNumberScheduled")
		workload.AvailableCount = getStatus("numberAvailable")
		workload.MisscheduledCount = getStatus("numberMisscheduled")
	case key.Is(kube.Deployments), key.Is(kube.StatefulSets), key.Is(kube.ReplicaSets), key.Is(kube.ReplicationControllers):
		workload.DesiredCount = getNestedInt(object, "spec", "replicas")
		workload.CreatedCount = getStatus("replicas")
		workload.UpdatedCount = getStatus("updatedReplicas")
		workload.AvailableCount = getStatus("availableReplicas")
		workload.StartOrdinal = getNestedInt(object, "spec", "ordinals", "start")
		workload.Partition = getNestedInt(object, "spec", "updateStrategy", "rollingUpdate", "partition")
		workload.CurrentRevision = kube.NestedString(object.Object, "status", "currentRevision")
		workload.UpdateRevision = kube.NestedString(object.Object, "status", "updateRevision")
		workload.CurrentCount = getStatus("currentReplicas")
		strategy, _ := kube.NestedField(object.Object, "spec", "updateStrategy").(map[string]any)
		workload.HasImplicitPartition = strategy["type"] == "RollingUpdate" && strategy["rollingUpdate"] == nil
		workload.IsParallel = kube.NestedString(object.Object, "spec", "podManagementPolicy") == "Parallel"
		workload.Paused = kube.NestedField(object.Object, "spec", "paused") == true
	default:
		return nil
	}
	workload.UID = object.GetUID()
	workload.Generation = object.GetGeneration()
	workload.Selector = formatSelector(object)
	workload.Observed = getStatus("observedGeneration") >= workload.Generation
	workload.OnDelete = kube.NestedString(object.Object, "spec", "updateStrategy", "type") == "OnDelete"
	if failure := kube.GetCondition(object, "ReplicaFailure"); failure["status"] == "True" {
		workload.CreateError = kube.NestedString(failure, "message")
	}
	return workload
}

// IsStalledByPause reports whether w, which may be nil, is a paused Deployment whose template has not reached all its pods.
func (w *Workload) IsStalledByPause() bool {
	return w != nil && w.Paused && w.Observed && w.UpdatedCount < max(w.DesiredCount, w.CreatedCount)
}

// DescribePause returns the cause for a workload for which IsStalledByPause is true.
func (w *Workload) DescribePause() string {
	return fmt.Sprintf("it is paused (spec.paused), and %d/%d pods are updated; resume it to update the others",
		w.UpdatedCount, max(w.DesiredCount, w.CreatedCount))
}

func getNestedInt(object *unstructured.Unstructured, path ...string) int64 {
	value, _ := kube.NestedField(object.Object, path...).(int64)
	return value
}

func formatSelector(object *unstructured.Unstructured) string {
	declared, _ := kube.NestedField(object.Object, "spec", "selector").(map[string]any)
	if kube.GetKey(object).Is(kube.ReplicationControllers) {
		declared = map[string]any{"matchLabels": declared}
	}
	var selector metav1.LabelSelector
	if len(declared) == 0 || runtime.DefaultUnstructuredConverter.FromUnstructured(declared, &selector) != nil {
		return ""
	}
	return metav1.FormatLabelSelector(&selector)
}

// availabilityRules lists the workloads for which the kstatus result is wrong. Each is ready once it has at least
// getRequiredCount available pods. Pods with an earlier template count too.
var availabilityRules = []struct {
	resource         kube.Resource
	applies          func(*Workload) bool
	getRequiredCount func(*Workload) int64
}{
	// kstatus reports an OnDelete StatefulSet as ready immediately, even if no pod runs.
	{kube.StatefulSets, isOnDelete, getDesiredCount},
	// kstatus waits for updated pods, which the controller never creates.
	{kube.DaemonSets, isOnDelete, getDesiredCount},
	// kstatus has no rule for the kind, and so reports it as ready immediately.
	{kube.ReplicationControllers, func(*Workload) bool { return true }, getDesiredCount},
	// kstatus waits for a rollout that is not going to continue. A Deployment that was created paused has no pods.
	{kube.Deployments, isPaused, func(w *Workload) int64 { return min(w.DesiredCount, w.CreatedCount) }},
}

func isOnDelete(w *Workload) bool       { return w.OnDelete }
func isPaused(w *Workload) bool         { return w.Paused }
func getDesiredCount(w *Workload) int64 { return w.DesiredCount }

// computeAvailabilityStatus returns the status that the matching row of availabilityRules gives, if a row matches.
func computeAvailabilityStatus(object *unstructured.Unstructured) (status Status, matched bool) {
	workload := SummarizeWorkload(object)
	for _, rule := range availabilityRules {
		if workload == nil || !workload.Key.Is(rule.resource) || !rule.applies(workload) {
			continue
		}
		switch requiredCount := rule.getRequiredCount(workload); {
		case !workload.Observed:
			return Status{Pending, causeGenerationNotObserved}, true
		case workload.CreatedCount < requiredCount:
			return Status{Pending, fmt.Sprintf("%d/%d pods created", workload.CreatedCount, requiredCount)}, true
		case workload.AvailableCount < requiredCount:
			return Status{Pending, fmt.Sprintf("%d/%d pods available", workload.AvailableCount, requiredCount)}, true
		}
		return Status{State: Ready}, true
	}
	return Status{}, false
}
