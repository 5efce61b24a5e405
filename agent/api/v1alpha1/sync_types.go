package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// The field comments in this file are published as CRD descriptions, so each starts with the field's JSON name.

// SyncName is the name of the only Sync in an agent's namespace.
const SyncName = "cairn"

// Sync reports the status of the latest commit on this cluster. The agent writes it. Deleting it uninstalls nothing.
// +kubebuilder:object:root=true
// +kubebuilder:resource:categories=cairn
// +kubebuilder:printcolumn:name=Phase,type=string,JSONPath=".status.phase"
// +kubebuilder:printcolumn:name=Commit,type=string,JSONPath=".status.commit"
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=".status.message"
// +kubebuilder:printcolumn:name=Cluster,type=string,JSONPath=".status.cluster",priority=1
// +kubebuilder:printcolumn:name=Repository,type=string,JSONPath=".status.repository",priority=1
// +kubebuilder:printcolumn:name=Started,type=date,JSONPath=".status.started"
type Sync struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// status is the observed state of the latest commit.
	Status SyncStatus `json:"status,omitzero"`
}

// SyncList is a list of Sync objects.
// +kubebuilder:object:root=true
type SyncList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Sync `json:"items"`
}

// SyncStatus is the observed state of the latest commit.
type SyncStatus struct {
	Outcome `json:",inline"`
	// cluster is the cluster name that the agent was given with --cluster.
	Cluster string `json:"cluster,omitempty"`
	// repository is the URL of the git repository, without credentials.
	Repository string `json:"repository,omitempty"`
	// subject is the first line of the commit message.
	Subject string `json:"subject,omitempty"`
	// started is the time at which the agent first observed the commit.
	StartTime *metav1.Time `json:"started,omitempty"`
	// took is the time that the commit needed to become Ready, such as 1.5s.
	Duration string `json:"took,omitempty"`
	// tiers count the releases of each tier, in rollout order.
	Tiers []TierStatus `json:"tiers,omitempty"`
	// settled is true if no rollout is in progress: the phase is Ready or Failed, or the remaining releases wait for
	// a window, the end of a pause or an approval.
	Quiescent bool `json:"settled,omitempty"`
	// mistakes are the first few validation errors in the repository.
	ValidationErrors []string `json:"mistakes,omitempty"`
	// left lists the latest objects that an uninstall or an upgrade retained instead of deleting, newest first.
	RetainedObjects []string `json:"left,omitempty"`
	// sourceError is the error of the latest poll of the repository. It is absent if that poll succeeded.
	SourceError string `json:"sourceError,omitempty"`
	// forgeError is the error of the latest attempt to post a commit status. It is absent if that attempt succeeded.
	ForgeError string `json:"forgeError,omitempty"`
	// poll is the response to the latest poll request, which `cairn sync` sends.
	Poll PollResponse `json:"poll,omitzero"`
	// manualEditCutoff is the time from which drift detection treats a write by Terraform or a similar tool as a manual
	// edit. The agent sets it once, when it starts and the field is empty.
	ManualEditCutoff metav1.Time `json:"manualEditCutoff,omitzero"`
}

// PollResponse is the response to a poll request.
// +structType=atomic
type PollResponse struct {
	// request is the value of the cairn.dev/poll annotation to which this is the response.
	Request string `json:"request,omitempty"`
	// head is the hash of the newest commit that the agent has fetched.
	Head string `json:"head,omitempty"`
	// ancestors are the abbreviated hashes of the nearest ancestors of head, newest first.
	Ancestors []string `json:"ancestors,omitempty"`
}

// TierStatus counts the releases of one tier.
type TierStatus struct {
	// name is the tier's name in cairn.yaml.
	Name string `json:"name"`
	// ready is the number of the tier's releases whose phase is Ready.
	Ready int64 `json:"ready"`
	// total is the number of releases in the tier.
	Total int64 `json:"total"`
}
