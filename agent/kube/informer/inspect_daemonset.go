package informer

import (
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
)

// daemonSetRevision is the template hash that a DaemonSet has at one generation.
type daemonSetRevision struct {
	generation int64
	hash       string
}

// findNotReadyNodes returns the sorted names of the NotReady nodes that host any of pods.
func (i *inspector) findNotReadyNodes(ctx context.Context, pods []health.Pod) (notReadyNodes []string) {
	if i.nodes == nil {
		if !slices.ContainsFunc(pods, isUnavailable) {
			return nil
		}
		i.nodes = startSyncedCache(ctx, i, kube.Query{Resource: kube.Nodes}, func(node *unstructured.Unstructured) bool {
			return kube.GetCondition(node, "Ready")["status"] == "True"
		})
	}
	for _, pod := range pods {
		if ready, exists := i.nodes.Get(kube.Nodes.NewKey("", pod.Node)); exists && !ready {
			notReadyNodes = append(notReadyNodes, pod.Node)
		}
	}
	slices.Sort(notReadyNodes)
	return slices.Compact(notReadyNodes)
}

// getDaemonSetRevision returns the template hash of the DaemonSet's newest ControllerRevision, which its status
// does not have. It returns "" if that cannot be read.
func (i *inspector) getDaemonSetRevision(ctx context.Context, workload *health.Workload) string {
	if i.daemonSetRevision.generation == workload.Generation {
		return i.daemonSetRevision.hash
	}
	var newestNumber int64
	var hash string
	query := kube.Query{Resource: kube.ControllerRevisions, Namespace: workload.Key.Namespace, LabelSelector: workload.Selector}
	_, err := i.client.List(ctx, query, func(revision *unstructured.Unstructured) {
		number, _ := revision.Object["revision"].(int64)
		if owner := metav1.GetControllerOf(revision); owner != nil && owner.UID == workload.UID && number > newestNumber {
			newestNumber = number
			hash = revision.GetLabels()[appsv1.DefaultDaemonSetUniqueLabelKey]
		}
	})
	if err != nil {
		return ""
	}
	i.daemonSetRevision = daemonSetRevision{workload.Generation, hash}
	return hash
}

func describeNotReadyNodes(notReadyNodes []string) string {
	if len(notReadyNodes) == 1 {
		return fmt.Sprintf("node %s, which is not ready", notReadyNodes[0])
	}
	return fmt.Sprintf("node %s and %d more, which are not ready", notReadyNodes[0], len(notReadyNodes)-1)
}

// explainNotReadyNodes returns a suffix for the cause of a rolling update that notReadyNodes may have stalled, or "".
func explainNotReadyNodes(workload *health.Workload, notReadyNodes []string) string {
	switch {
	case len(notReadyNodes) == 0:
		return ""
	case workload.OnDelete || workload.UpdatedCount >= workload.DesiredCount:
		return "; it has a pod on " + describeNotReadyNodes(notReadyNodes)
	}
	return fmt.Sprintf("; its pod on %s, counts against maxUnavailable", describeNotReadyNodes(notReadyNodes))
}
