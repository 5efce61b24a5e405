// Package health computes whether an object is ready and, if it is not, the cause. It follows the kstatus library,
// except where kstatus would report an unready object as ready, or would never report a ready one.
package health

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/cli-utils/pkg/kstatus/status"

	"cairn.dev/cairn/agent/kube"
)

// State is the readiness of an object.
type State int8

// Pending can still become Ready. Failed is terminal.
const (
	Pending State = iota
	Ready
	Failed
)

// Status is a state, with its cause unless the object is ready.
type Status struct {
	State State
	Cause string
}

const causeGenerationNotObserved = "its controller has not observed the latest generation yet"

// ComputeStatus returns the status of object. requiresReadyCondition is true if its CRD has a printer column for the
// Ready condition.
func ComputeStatus(object *unstructured.Unstructured, requiresReadyCondition bool) Status {
	switch key := kube.GetKey(object); {
	case object.GetDeletionTimestamp() != nil:
		return Status{Pending, "being deleted"}
	case key.Is(kube.Jobs) && kube.NestedField(object.Object, "spec", "suspend") == true:
		// A suspended Job does not finish until it is resumed, so a wait for it would time out.
		return Status{State: Ready}
	case key.Is(kube.Jobs), key.Is(kube.Pods) && kube.NestedString(object.Object, "status", "phase") == "Failed":
		return ComputeCompletionStatus(object)
	case key.Is(kube.PersistentVolumeClaims) && kube.NestedString(object.Object, "status", "phase") != "Lost":
		// An unbound PersistentVolumeClaim counts as ready, because many storage classes bind a volume only once a pod
		// uses it. That pod stays unready until the volume is bound.
		return Status{State: Ready}
	case key.Is(kube.APIServices):
		return computeConditionStatus(object, "Available")
	}
	if availability, matched := computeAvailabilityStatus(object); matched {
		return availability
	}
	object = deduplicateConditions(object)
	result, err := status.Compute(normalizeObservedGeneration(object))
	switch {
	case err != nil:
		return Status{Pending, "its status cannot be read: " + err.Error()}
	case result.Status != status.CurrentStatus:
		return Status{Pending, cmp.Or(rewordPodCount(result.Message), describeUnreadyCondition(object))}
	case requiresReadyCondition:
		return computeConditionStatus(object, "Ready")
	}
	return Status{State: Ready}
}

// describeUnreadyCondition describes the condition for which kstatus reports object as unready. It is used when that
// condition has no message.
func describeUnreadyCondition(object *unstructured.Unstructured) string {
	for _, conditionType := range []string{"Reconciling", "Stalled"} {
		if condition := kube.GetCondition(object, conditionType); condition["status"] == "True" {
			return describeCondition(condition)
		}
	}
	if condition := kube.GetCondition(object, "Ready"); condition != nil {
		return describeCondition(condition)
	}
	return "not ready"
}

func describeCondition(condition map[string]any) string {
	text := "its " + kube.NestedString(condition, "type") + " condition is " + kube.NestedString(condition, "status")
	return strings.TrimSuffix(text+": "+formatReasonAndMessage(condition), ": ")
}

var podCountPattern = regexp.MustCompile(`(?i)^(replicas|current|updated|available|ready|pending termination): ([\d/]+)$`)

// rewordPodCount rewrites a kstatus message such as "Updated: 0/1" as "0/1 pods updated". It returns other messages
// unchanged.
func rewordPodCount(message string) string {
	match := podCountPattern.FindStringSubmatch(message)
	if match == nil {
		return message
	}
	state := strings.ToLower(match[1])
	switch state {
	case "pending termination":
		return "old pods pending termination: " + match[2]
	case "replicas":
		state = "created"
	}
	return match[2] + " pods " + state
}

// normalizeObservedGeneration converts a status.observedGeneration of type string, as Argo Rollouts writes it, to an
// integer, because kstatus returns an error for a string. A non-numeric value is removed. object is not modified.
func normalizeObservedGeneration(object *unstructured.Unstructured) *unstructured.Unstructured {
	text, isText := kube.NestedField(object.Object, "status", "observedGeneration").(string)
	if !isText {
		return object
	}
	object = object.DeepCopy()
	statusFields := object.Object["status"].(map[string]any)
	delete(statusFields, "observedGeneration")
	if generation, err := strconv.ParseInt(text, 10, 64); err == nil {
		statusFields["observedGeneration"] = generation
	}
	return object
}

// ComputeCompletionStatus returns the status of a Job or a Pod that is expected to run to completion.
func ComputeCompletionStatus(object *unstructured.Unstructured) Status {
	phase := kube.NestedString(object.Object, "status", "phase")
	switch failedCondition := kube.GetCondition(object, "Failed"); {
	case phase == "Succeeded", kube.GetCondition(object, "Complete")["status"] == "True":
		return Status{State: Ready}
	case phase == "Failed":
		return Status{Failed, cmp.Or(DescribePodFailure(object), kube.NestedString(object.Object, "status", "reason"), "failed")}
	case failedCondition["status"] == "True":
		return Status{Failed, formatReasonAndMessage(failedCondition)}
	}
	return Status{Pending, "not finished"}
}

// computeConditionStatus returns Ready if the condition of conditionType is True for the object's current generation.
func computeConditionStatus(object *unstructured.Unstructured, conditionType string) Status {
	condition := kube.GetCondition(object, conditionType)
	observedGeneration, hasGeneration := condition["observedGeneration"].(int64)
	switch {
	case condition == nil:
		return Status{Pending, "no " + conditionType + " condition yet"}
	case hasGeneration && observedGeneration < object.GetGeneration():
		return Status{Pending, causeGenerationNotObserved}
	case condition["status"] != "True":
		return Status{Pending, cmp.Or(formatReasonAndMessage(condition), describeCondition(condition))}
	}
	return Status{State: Ready}
}

func formatReasonAndMessage(condition map[string]any) string {
	return strings.Trim(kube.NestedString(condition, "reason")+": "+kube.NestedString(condition, "message"), ": ")
}

var readyConditionPathPattern = regexp.MustCompile(`\.status\.conditions\[\?\(@\.type\s*==\s*\\?["']Ready\\?["']\)\]`)

// IsReadyConditionPath reports whether jsonPath, from a CRD's printer column, selects the Ready condition.
func IsReadyConditionPath(jsonPath string) bool {
	return readyConditionPathPattern.MatchString(jsonPath)
}
