package cluster

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// getNodeName returns the node that pod is bound to. For an unbound pod, it returns the node that the DaemonSet
// controller selected, or else the simulated node.
func getNodeName(pod *corev1.Pod) string {
	if pod.Spec.NodeName != "" {
		return pod.Spec.NodeName
	}
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		if required := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
			for _, term := range required.NodeSelectorTerms {
				if len(term.MatchFields) > 0 && term.MatchFields[0].Operator == corev1.NodeSelectorOpIn {
					return term.MatchFields[0].Values[0]
				}
			}
		}
	}
	return simulatedNodeName
}

// isNodeNotReady reports whether the node called name has a Ready condition other than True. The simulated node is
// always Ready, so only a node that a test created can match.
func (s *simulator) isNodeNotReady(ctx context.Context, name string) bool {
	if name == simulatedNodeName {
		return false
	}
	node, err := s.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	return err == nil && slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
		return condition.Type == corev1.NodeReady && condition.Status != corev1.ConditionTrue
	})
}
