package health

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// deduplicateConditions returns the object with only the latest condition of each type. Some controllers
// append a condition instead of replacing it, and kstatus reads the first.
func deduplicateConditions(object *unstructured.Unstructured) *unstructured.Unstructured {
	conditions := kube.NestedMaps(object.Object, "status", "conditions")
	var latest []map[string]any
	for _, condition := range conditions {
		index := slices.IndexFunc(latest, func(other map[string]any) bool {
			return kube.NestedString(other, "type") == kube.NestedString(condition, "type")
		})
		if index < 0 {
			latest = append(latest, condition)
		} else if !isOlderCondition(condition, latest[index]) {
			latest[index] = condition
		}
	}
	if len(latest) == len(conditions) {
		return object
	}
	list := make([]any, len(latest))
	for i, condition := range latest {
		list[i] = condition
	}
	object = object.DeepCopy()
	object.Object["status"].(map[string]any)["conditions"] = list
	return object
}

// isOlderCondition reports whether condition precedes other, by observedGeneration and then by lastTransitionTime. If
// both are equal, a condition with the status Unknown is the older one, because that is the initial status.
func isOlderCondition(condition, other map[string]any) bool {
	generation, _ := condition["observedGeneration"].(int64)
	otherGeneration, _ := other["observedGeneration"].(int64)
	if order := cmp.Or(cmp.Compare(generation, otherGeneration),
		getTransitionTime(condition).Compare(getTransitionTime(other))); order != 0 {
		return order < 0
	}
	return condition["status"] == "Unknown"
}

// getTransitionTime returns the zero time for a condition without a valid lastTransitionTime.
func getTransitionTime(condition map[string]any) time.Time {
	transition, _ := time.Parse(time.RFC3339, kube.NestedString(condition, "lastTransitionTime"))
	return transition
}
