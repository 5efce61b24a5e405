package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

// Phase is the rollout state of a release or a commit.
// +kubebuilder:validation:Enum=Ready;Progressing;Waiting;Failed
type Phase string

const (
	// Ready means that the rollout has succeeded.
	Ready Phase = "Ready"
	// Progressing means that the rollout is in progress.
	Progressing Phase = "Progressing"
	// Waiting means that another release, a closed window, a pause or a missing approval blocks the rollout.
	Waiting Phase = "Waiting"
	// Failed means that the rollout has failed, or that the commit is invalid.
	Failed Phase = "Failed"
)

// The condition types. Reconciling and Stalled follow the kstatus conventions, and are absent unless they are true.
const (
	ConditionReady       = "Ready"
	ConditionReconciling = "Reconciling"
	ConditionStalled     = "Stalled"
)

// Outcome holds the status fields that Sync and Release share.
type Outcome struct {
	// phase is the state of the rollout. Waiting means that another release, a closed window, a pause or a missing
	// approval blocks it.
	Phase Phase `json:"phase"`
	// message is one line that states what the rollout waits for, or why it failed and how to fix it.
	Message string `json:"message,omitempty"`
	// commit is a full commit hash. On the Sync, it is the commit that the phase describes. On a Release, it is the
	// commit that last changed the release.
	Commit string `json:"commit,omitempty"`
	// conditions are derived from the phase. Ready is always present. Reconciling is present while the phase is
	// Progressing or Waiting, and Stalled while it is Failed.
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// DecodeStatus decodes the status of a Release or Sync. Fields that cannot be decoded keep their zero value.
func DecodeStatus[S ReleaseStatus | SyncStatus](object *unstructured.Unstructured) S {
	var status S
	content, _ := object.Object["status"].(map[string]any)
	_ = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &status)
	return status
}
