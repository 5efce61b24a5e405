package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
)

// Pod is the summary of a pod.
type Pod struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	// Controller is nil for a pod that has none.
	Controller *metav1.OwnerReference
	// Revision identifies the template of a StatefulSet's or DaemonSet's pod.
	Revision string
	// Node is the node that the pod runs on or, for an unscheduled DaemonSet pod, the node that it is assigned to.
	Node               string
	Ready, Terminating bool
	// UnreadySince is meaningful only if Ready is false.
	UnreadySince time.Time
	// RunningSince is when the pod's last container started. It is zero unless all containers are running.
	RunningSince time.Time
	// HasRestarted reports whether any of the pod's containers has restarted.
	HasRestarted bool
	// Cause is why the pod cannot run, from DescribePodFailure. It is empty if the pod shows no error.
	Cause string
	// LastExit describes how a running, unready container last failed. It is only for messages, since a container
	// keeps its last state for as long as it runs.
	LastExit string
}

// SummarizePod returns the summary of a pod.
func SummarizePod(live *unstructured.Unstructured) Pod {
	readiness := kube.GetCondition(live, "Ready")
	pod := Pod{
		Name:            live.GetName(),
		UID:             live.GetUID(),
		ResourceVersion: live.GetResourceVersion(),
		Controller:      metav1.GetControllerOf(live),
		Revision:        kube.NestedString(live.Object, "metadata", "labels", appsv1.ControllerRevisionHashLabelKey),
		Node:            getNodeName(live),
		Ready:           readiness["status"] == "True",
		Terminating:     live.GetDeletionTimestamp() != nil,
		UnreadySince:    live.GetCreationTimestamp().Time,
		Cause:           DescribePodFailure(live),
	}
	if transition := getTransitionTime(readiness); !transition.IsZero() {
		pod.UnreadySince = transition
	}
	containers := kube.NestedMaps(live.Object, "status", "containerStatuses")
	pod.RunningSince = getRunningSince(containers)
	for _, status := range slices.Concat(kube.NestedMaps(live.Object, "status", "initContainerStatuses"), containers) {
		code, _ := kube.NestedField(status, "lastState", "terminated", "exitCode").(int64)
		if code != 0 && status["ready"] != true {
			pod.LastExit = "container " + kube.NestedString(status, "name") + describeExit(status, "lastState")
		}
	}
	pod.HasRestarted = slices.ContainsFunc(containers, func(status map[string]any) bool {
		restartCount, _ := status["restartCount"].(int64)
		return restartCount > 0
	})
	return pod
}

// getRunningSince returns the latest start among containerStatuses, or the zero time if one of them is not running.
func getRunningSince(containerStatuses []map[string]any) (latest time.Time) {
	for _, status := range containerStatuses {
		startedAt, err := time.Parse(time.RFC3339, kube.NestedString(status, "state", "running", "startedAt"))
		if err != nil {
			return time.Time{}
		}
		if startedAt.After(latest) {
			latest = startedAt
		}
	}
	return latest
}

// getNodeName returns spec.nodeName or, for an unscheduled pod, the node in the affinity that the DaemonSet controller
// sets.
func getNodeName(pod *unstructured.Unstructured) string {
	if name := kube.NestedString(pod.Object, "spec", "nodeName"); name != "" {
		return name
	}
	terms := kube.NestedMaps(pod.Object,
		"spec", "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution", "nodeSelectorTerms")
	for _, term := range terms {
		for _, field := range kube.NestedMaps(term, "matchFields") {
			if values, _ := field["values"].([]any); field["operator"] == "In" && len(values) == 1 {
				return fmt.Sprint(values[0])
			}
		}
	}
	return ""
}

// Owns reports whether pod, which matches the workload's selector, is controlled by the workload.
func (w *Workload) Owns(pod Pod) bool {
	switch {
	case w.Key.Is(kube.Pods):
		return pod.UID == w.UID
	case pod.Controller == nil:
		return false
	case w.Key.Is(kube.Deployments):
		return pod.Controller.Kind == kube.ReplicaSets.Kind
	}
	return pod.Controller.UID == w.UID
}

// DescribePodFailure returns why pod cannot run, or "" if it is only starting. The result omits container output, which may
// contain secrets.
func DescribePodFailure(pod *unstructured.Unstructured) string {
	if scheduled := kube.GetCondition(pod, "PodScheduled"); scheduled["status"] == "False" {
		return formatReasonAndMessage(scheduled)
	}
	initContainers := kube.NestedMaps(pod.Object, "status", "initContainerStatuses")
	containers := kube.NestedMaps(pod.Object, "status", "containerStatuses")
	for _, container := range slices.Concat(initContainers, containers) {
		if cause := getContainerCause(container); cause != "" {
			return cause
		}
	}
	return ""
}

func getContainerCause(status map[string]any) string {
	container := "container " + kube.NestedString(status, "name")
	switch reason := kube.NestedString(status, "state", "waiting", "reason"); {
	case reason == "", reason == "ContainerCreating", reason == "PodInitializing":
		if code, _ := kube.NestedField(status, "state", "terminated", "exitCode").(int64); code != 0 {
			return container + describeExit(status, "state")
		}
		return ""
	case reason == "CreateContainerConfigError":
		return reason + ": " + kube.NestedString(status, "state", "waiting", "message")
	case strings.Contains(reason, "Image"):
		return reason + ": " + container + imageSeparator + kube.NestedString(status, "image")
	default:
		return reason + ": " + container + describeExit(status, "lastState")
	}
}

// describeExit returns " exited with code N" if stateField ("state" or "lastState") of a container's status is
// terminated, or "".
func describeExit(status map[string]any, stateField string) string {
	code, terminated := kube.NestedField(status, stateField, "terminated", "exitCode").(int64)
	if !terminated {
		return ""
	}
	text := fmt.Sprintf(" exited with code %d", code)
	if reason := cmp.Or(kube.NestedString(status, stateField, "terminated", "reason"), "Error"); reason != "Error" {
		text += " (" + reason + ")"
	}
	return text
}

// imageSeparator precedes the image in the reason why a container's image cannot be pulled.
const imageSeparator = ", image "

// FindImageInReason returns the image name in message, or "" if there is none. message is expected to contain a result
// of DescribePodFailure. The image name may derive from a secret, which the caller must check.
func FindImageInReason(message string) string {
	_, remainder, _ := strings.Cut(message, imageSeparator)
	image, _, _ := strings.Cut(remainder, " ")
	return image
}
