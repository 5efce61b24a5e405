package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The field comments in this file are published as CRD descriptions, so each starts with the field's JSON name.

// Release reports the status of one release. The agent writes it from the repository and the Helm history. Deleting
// it uninstalls nothing.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cairn
// +kubebuilder:printcolumn:name=Tier,type=string,JSONPath=".status.tier"
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=".status.phase"
// +kubebuilder:printcolumn:name=Chart,type=string,JSONPath=".status.chart"
// +kubebuilder:printcolumn:name=Revision,type=integer,JSONPath=".status.revision"
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=".status.message"
// +kubebuilder:printcolumn:name=Target,type=string,JSONPath=".status.namespace",priority=1
// +kubebuilder:printcolumn:name=Commit,type=string,JSONPath=".status.commit",priority=1
type Release struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status is the observed state of the release.
	Status ReleaseStatus `json:"status,omitzero"`
}

// ReleaseList is a list of Release objects.
// +kubebuilder:object:root=true
type ReleaseList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Release `json:"items"`
}

// ReleaseStatus is the observed state of one release.
type ReleaseStatus struct {
	Outcome `json:",inline"`
	// tier is the name of the release's tier in cairn.yaml.
	Tier string `json:"tier,omitempty"`
	// namespace is the namespace of the Helm release.
	Namespace string `json:"namespace,omitempty"`
	// releaseName is the name of the Helm release.
	ReleaseName string `json:"releaseName,omitempty"`
	// chart is the name and version of the deployed chart.
	Chart string `json:"chart,omitempty"`
	// revision is the number of the deployed Helm revision.
	Revision int64 `json:"revision,omitempty"`
	// warnings describe differences between git and the cluster that did not fail the rollout.
	Warnings []string `json:"warnings,omitempty"`
	// pausedUntil is the time at which a `cairn pause` ends.
	PausedUntil *metav1.Time `json:"pausedUntil,omitempty"`
	// pausedInSpec is true if release.yaml has `paused: true`.
	PausedInSpec bool `json:"pausedInSpec,omitempty"`
	// invalidSpec is true if the release's files have a validation error, which only a commit can correct.
	InvalidSpec bool `json:"invalidSpec,omitempty"`
	// awaitsApproval is true if the rollout would replace lost generated values, and waits for `cairn approve`.
	AwaitsApproval bool `json:"awaitsApproval,omitempty"`
	// checkpoint identifies the newest Helm revision that the agent signed as deployed. The agent rejects older ones.
	Checkpoint Checkpoint `json:"checkpoint,omitzero"`
	// drift lists the latest drift findings, newest first.
	Drift []Drift `json:"drift,omitempty"`
	// additions list fields that git does not declare. They are kept, because their field manager may be a controller.
	Additions []Addition `json:"additions,omitempty"`
	// pendingChange identifies the change in git that has not been rolled out yet. A restarted agent reads it to
	// determine which changes belong to the same commit.
	// +optional
	PendingChange PendingChange `json:"pendingChange,omitzero"`
}

// PendingChange is a change of a release that has not been rolled out yet.
type PendingChange struct {
	// id is a digest of the inputs and rollout options that git declares.
	// +optional
	ID string `json:"id,omitempty"`
	// commits holds the hashes of commits that have changed the release since it was last ready, oldest first.
	// +optional
	Commits []string `json:"commits,omitempty"`
}

// Addition lists the paths that one field manager has added to one object. It never holds a field's value.
type Addition struct {
	// object is the kind, namespace and name of the object.
	Object string `json:"object"`
	// what lists the added field paths.
	Paths string `json:"what"`
	// writer is the field manager that added the fields.
	FieldManager string `json:"writer"`
}

// Checkpoint identifies one signed Helm revision.
// +structType=atomic
type Checkpoint struct {
	// keyID identifies the key that signed the revision.
	KeyID string `json:"keyID"`
	// serial is the serial number of the revision. Later revisions have higher numbers.
	Serial int64 `json:"serial"`
	// inputs is the digest of the revision's chart and values.
	Inputs string `json:"inputs,omitempty"`
}

// DriftAction is the agent's response to drift.
type DriftAction string

const (
	// DriftActionCorrected means that the drift was corrected.
	DriftActionCorrected DriftAction = "Healed"
	// DriftActionDetected means that the drift was reported and not corrected.
	DriftActionDetected DriftAction = "Found"
	// DriftActionRetained means that keys which were added to a Secret were not removed.
	DriftActionRetained DriftAction = "Kept"
	// DriftActionBackoff means that corrections are delayed, because another field manager repeatedly changes the object.
	DriftActionBackoff DriftAction = "Fighting"
	// DriftActionFailed means that the correction failed, or that drift cannot be detected.
	DriftActionFailed DriftAction = "Stuck"
)

// Drift is one finding of drift detection. It never holds a field's value.
type Drift struct {
	// time is when the drift was detected.
	Time metav1.Time `json:"time"`
	// action is the agent's response. Healed: the drift was corrected. Found: it was only reported. Kept: keys that
	// were added to a Secret were not removed. Fighting: corrections are delayed, because another field manager
	// repeatedly changes the object. Stuck: the correction failed, or drift cannot be detected.
	Action DriftAction `json:"action"`
	// object is the kind, namespace and name of the object.
	Object string `json:"object"`
	// what lists the field paths that differed, or states that the object was deleted.
	Detail string `json:"what"`
	// writer is the field manager that changed the object, if it is known.
	FieldManager string `json:"writer,omitempty"`
}
