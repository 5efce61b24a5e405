package cluster

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// podState is the state of a pod and of all its containers.
type podState int

const (
	podImagePullFailed podState = iota
	podStarting
	podReady
	podCrashLooping
	podSucceeded
	podFailed
)

// noMessage is the message of a container status that has no error text.
const noMessage = ""

func (s podState) getPhase() corev1.PodPhase {
	switch s {
	case podImagePullFailed:
		return corev1.PodPending
	case podSucceeded:
		return corev1.PodSucceeded
	case podFailed:
		return corev1.PodFailed
	default:
		return corev1.PodRunning
	}
}

// buildPodStatus returns the status that a kubelet would report for state. It has no pod IP, so that no component
// tries to connect to the pod.
func buildPodStatus(pod *corev1.Pod, state podState, message string) corev1.PodStatus {
	now := metav1.Now()
	readiness := corev1.PodCondition{
		Type:               corev1.PodReady,
		Status:             corev1.ConditionFalse,
		Reason:             "ContainersNotReady",
		LastTransitionTime: now,
	}
	switch state {
	case podReady:
		readiness.Status = corev1.ConditionTrue
		readiness.Reason = ""
	case podSucceeded:
		readiness.Reason = "PodCompleted"
	case podFailed:
		readiness.Reason = "PodFailed"
	}
	containersReady := readiness
	containersReady.Type = corev1.ContainersReady
	status := corev1.PodStatus{
		Phase:     state.getPhase(),
		StartTime: &pod.CreationTimestamp,
		Conditions: []corev1.PodCondition{
			{Type: corev1.PodScheduled, Status: corev1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp},
			{Type: corev1.PodInitialized, Status: corev1.ConditionTrue, LastTransitionTime: pod.CreationTimestamp},
			containersReady, readiness,
		},
	}
	for _, container := range pod.Spec.InitContainers {
		initState := podSucceeded
		isSidecar := container.RestartPolicy != nil
		if isSidecar || state == podImagePullFailed {
			initState = state
		}
		status.InitContainerStatuses = append(status.InitContainerStatuses,
			buildContainerStatus(container, initState, noMessage))
	}
	for _, container := range pod.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, buildContainerStatus(container, state, message))
	}
	return status
}

func buildContainerStatus(container corev1.Container, state podState, message string) corev1.ContainerStatus {
	now := metav1.Now()
	status := corev1.ContainerStatus{
		Name:    container.Name,
		Image:   container.Image,
		Ready:   state == podReady,
		Started: new(state == podStarting || state == podReady),
	}
	terminatedWithError := &corev1.ContainerStateTerminated{
		ExitCode:   1,
		Reason:     "Error",
		Message:    message,
		StartedAt:  now,
		FinishedAt: now,
	}
	switch state {
	case podImagePullFailed:
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason:  "ImagePullBackOff",
			Message: fmt.Sprintf("Back-off pulling image %q", container.Image),
		}
	case podStarting, podReady:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: now}
	case podCrashLooping:
		status.State.Waiting = &corev1.ContainerStateWaiting{
			Reason:  "CrashLoopBackOff",
			Message: cmp.Or(message, "back-off restarting failed container"),
		}
		status.LastTerminationState.Terminated = terminatedWithError
		status.RestartCount = 1
	case podSucceeded:
		status.State.Terminated = &corev1.ContainerStateTerminated{Reason: "Completed", StartedAt: now, FinishedAt: now}
	case podFailed:
		status.State.Terminated = terminatedWithError
	}
	return status
}
