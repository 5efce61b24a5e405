package status

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// computeConditions derives the conditions from outcome's phase. A condition that has the same status in
// previous keeps its transition time. Conditions of other types are removed.
func computeConditions(previous []metav1.Condition, outcome v1alpha1.Outcome) []metav1.Condition {
	// notReadyType is the kstatus condition that explains why Ready is false.
	var notReadyType string
	switch outcome.Phase {
	case v1alpha1.Progressing, v1alpha1.Waiting:
		notReadyType = v1alpha1.ConditionReconciling
	case v1alpha1.Failed:
		notReadyType = v1alpha1.ConditionStalled
	}
	conditions := slices.DeleteFunc(slices.Clone(previous), func(condition metav1.Condition) bool {
		return condition.Type != v1alpha1.ConditionReady && condition.Type != notReadyType
	})
	setCondition := func(conditionType string, status metav1.ConditionStatus) {
		meta.SetStatusCondition(&conditions, metav1.Condition{
			Type:               conditionType,
			Status:             status,
			Reason:             string(outcome.Phase),
			Message:            outcome.Message,
			LastTransitionTime: getCurrentTime(),
		})
	}
	if notReadyType == "" {
		setCondition(v1alpha1.ConditionReady, metav1.ConditionTrue)
	} else {
		setCondition(v1alpha1.ConditionReady, metav1.ConditionFalse)
		setCondition(notReadyType, metav1.ConditionTrue)
	}
	return conditions
}
