package bootstrap

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/manifests"
)

const (
	credentialsChangedAnnotation = "cairn.dev/credentials-changed"
	podTemplateHashLabel         = "pod-template-hash"

	// podStartupGracePeriod is the pod age below which warning events are ignored, because a successful startup can
	// also produce them.
	podStartupGracePeriod = 15 * time.Second
)

// listAgentPods returns the agent's pods in namespace that are not terminating. It ignores errors.
func listAgentPods(ctx context.Context, client *kube.Client, namespace string) []*unstructured.Unstructured {
	var pods []*unstructured.Unstructured
	query := kube.Query{Resource: kube.Pods, Namespace: namespace, LabelSelector: manifests.PodLabels}
	_, _ = client.List(ctx, query, func(pod *unstructured.Unstructured) {
		if pod.GetDeletionTimestamp() == nil {
			pods = append(pods, pod)
		}
	})
	return pods
}

// refreshSecretVolumes annotates the agent's pods. The update makes the kubelet refresh their Secret volumes
// immediately instead of in one or two minutes.
func refreshSecretVolumes(ctx context.Context, client *kube.Client, namespace string) {
	for _, pod := range listAgentPods(ctx, client, namespace) {
		timestamp := time.Now().UTC().Format(time.RFC3339Nano)
		_ = client.SetAnnotation(ctx, kube.Pods, namespace, pod.GetName(), credentialsChangedAnnotation, timestamp)
	}
}

// DescribePodFailure returns the reason why a pod of the agent in namespace is not running, and how to fix it. It
// returns "" if no reason is known.
func DescribePodFailure(ctx context.Context, client *kube.Client, namespace string) string {
	deployment, err := client.Get(ctx, kube.Deployments, namespace, manifests.Deployment)
	if err != nil {
		return ""
	}
	pods := listAgentPods(ctx, client, namespace)
	// The newest pod is sorted first.
	slices.SortFunc(pods, func(a, b *unstructured.Unstructured) int {
		return b.GetCreationTimestamp().Compare(a.GetCreationTimestamp().Time)
	})
	for _, pod := range pods {
		// A pod with a different template than the newest pod is being replaced, so its failure is irrelevant.
		isOutdated := pod.GetLabels()[podTemplateHashLabel] != pods[0].GetLabels()[podTemplateHashLabel]
		if isOutdated || kube.GetCondition(pod, "Ready")["status"] == "True" {
			continue
		}
		if cause := cmp.Or(describePodStatus(pod), getLatestWarningEvent(ctx, client, pod)); cause != "" {
			return fmt.Sprintf("pod %s: %s", pod.GetName(), cause)
		}
	}
	if condition := kube.GetCondition(deployment, "ReplicaFailure"); condition["status"] == "True" {
		return "the agent's pod cannot be created: " + kube.NestedString(condition, "message") +
			"; use --values to change its resources or scheduling constraints"
	}
	return ""
}

// describePodStatus returns the failure that the status of pod shows, with a fix if one is known.
func describePodStatus(pod *unstructured.Unstructured) string {
	cause := health.DescribePodFailure(pod)
	if kube.GetCondition(pod, "PodScheduled")["status"] == "False" {
		return cause + "; add a node, or set resources, nodeSelector or tolerations with --values"
	}
	for _, container := range kube.NestedMaps(pod.Object, "status", "containerStatuses") {
		// The termination message is the end of the agent's log, which is already redacted.
		logTail := strings.TrimSpace(getTerminationField(container, "message"))
		switch {
		// This matches reasons such as ErrImagePull, ImagePullBackOff and InvalidImageName.
		case strings.Contains(kube.NestedString(container, "state", "waiting", "reason"), "Image"):
			detail := cmp.Or(kube.NestedString(container, "state", "waiting", "message"), kube.NestedString(container, "image"))
			return fmt.Sprintf("%s (%s); check --image, and that the nodes can pull it "+
				"(use `kind load`, or set imagePullSecrets with --values)", cause, detail)
		case getTerminationField(container, "reason") == "OOMKilled":
			return "the container ran out of memory (OOMKilled); raise resources.limits.memory with --values"
		case logTail != "":
			return "the container exited with the message: " + logTail[strings.LastIndex(logTail, "\n")+1:]
		case cause != "":
			return fmt.Sprintf("%s; see `kubectl logs --previous -n %s %s`", cause, pod.GetNamespace(), pod.GetName())
		}
	}
	return cause
}

// getTerminationField returns field from state.terminated in containerStatus or, if it is empty there, from
// lastState.terminated.
func getTerminationField(containerStatus map[string]any, field string) string {
	return cmp.Or(
		kube.NestedString(containerStatus, "state", "terminated", field),
		kube.NestedString(containerStatus, "lastState", "terminated", field),
	)
}

// getLatestWarningEvent returns the message of the last warning event of pod, or "". Some failures, such as a pod
// network that is not ready, appear only in events. It skips FailedScheduling events, because describePodStatus reports
// a pod that is still unscheduled.
func getLatestWarningEvent(ctx context.Context, client *kube.Client, pod *unstructured.Unstructured) string {
	if time.Since(pod.GetCreationTimestamp().Time) < podStartupGracePeriod {
		return ""
	}
	query := kube.Query{
		Resource:      kube.Events,
		Namespace:     pod.GetNamespace(),
		FieldSelector: "type=Warning,reason!=FailedScheduling,involvedObject.uid=" + string(pod.GetUID()),
	}
	var message string
	_, _ = client.List(ctx, query, func(event *unstructured.Unstructured) {
		message = kube.NestedString(event.Object, "message")
	})
	return message
}
