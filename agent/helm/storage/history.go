package storage

import (
	"cmp"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/kube"
)

// State is a revision's Helm status, reduced to the cases that the controller distinguishes.
type State int

// Pending covers pending-install, pending-upgrade and pending-rollback. Failed also covers every unknown status.
const (
	Failed State = iota
	Pending
	Deployed
	Superseded
	Uninstalling
	Uninstalled
)

func parseState(status release.Status) State {
	switch status {
	case release.StatusPendingInstall, release.StatusPendingUpgrade, release.StatusPendingRollback:
		return Pending
	case release.StatusDeployed:
		return Deployed
	case release.StatusSuperseded:
		return Superseded
	case release.StatusUninstalling:
		return Uninstalling
	case release.StatusUninstalled:
		return Uninstalled
	default:
		return Failed
	}
}

// Revision summarises a release Secret from its labels and annotations.
type Revision struct {
	Release  kube.Release
	Version  int
	State    State
	Modified time.Time
	// Metadata is nil unless the record is authentic: signed by this agent, and not older than the release's
	// checkpoint (see Trust). Callers must not modify it.
	Metadata *RevisionMetadata
	// UnverifiedMetadata is the stored metadata of an unauthentic record. It is nil once the current key has signed a
	// deployed revision of the release. For a record without a valid signature, only Policy.HoldReason is set (see
	// Store.parseRevision).
	UnverifiedMetadata *RevisionMetadata
	// AgentNamespace is the namespace of the agent that manages the release. It comes from a label, which the helm CLI
	// copies to the revisions that it creates.
	AgentNamespace string
	// InputsDigest is the digest of the revision's Inputs. Like AgentNamespace, it comes from a label.
	InputsDigest string
	// IsUnsupported is true if only a later version of Cairn can act on the revision's metadata. See
	// RevisionMetadata.isUnsupported.
	IsUnsupported bool

	resourceVersion string
	// storedMetadata is the decoded annotation, whether or not the record is authentic.
	storedMetadata *RevisionMetadata
	// isSigned is true if the signature is valid and the content is not known to differ from its digest.
	isSigned bool
	// statusLabelValue and deployedLabelValue are needed to sign updated metadata, since the signature covers them.
	statusLabelValue, deployedLabelValue string
}

// History lists the revisions of a release, oldest first.
type History []Revision

// Last returns the newest revision, or nil.
func (h History) Last() *Revision {
	if len(h) == 0 {
		return nil
	}
	return &h[len(h)-1]
}

// FindLastSuccessful returns the newest deployed or superseded revision. It returns nil if there is none, or if an
// uninstall has started since.
func (h History) FindLastSuccessful() *Revision {
	revision := h.findLast(func(revision Revision) bool { return revision.State != Failed && revision.State != Pending })
	if revision == nil || revision.State == Uninstalling || revision.State == Uninstalled {
		return nil
	}
	return revision
}

// FindCurrentDeployed returns the newest revision if it is deployed and authentic, or else nil.
func (h History) FindCurrentDeployed() *Revision {
	if last := h.Last(); last != nil && last.Metadata != nil && last.State == Deployed {
		return last
	}
	return nil
}

// FindAuthentic returns the newest authentic revision, or nil.
func (h History) FindAuthentic() *Revision {
	return h.findLast(func(revision Revision) bool { return revision.Metadata != nil })
}

// FindSignedMetadata returns the newest metadata that this agent signed, even if it is older than the checkpoint, or
// nil.
func (h History) FindSignedMetadata() *RevisionMetadata {
	if signed := h.findLast(func(revision Revision) bool { return revision.isSigned }); signed != nil {
		return signed.storedMetadata
	}
	return nil
}

// FindRollbackTarget returns the newest authentic revision that is deployed or superseded. It returns nil if there is
// none, or if an uninstall has started since.
func (h History) FindRollbackTarget() *Revision {
	if h.FindLastSuccessful() == nil {
		return nil
	}
	return h.findLast(func(revision Revision) bool {
		return revision.Metadata != nil && (revision.State == Deployed || revision.State == Superseded)
	})
}

// GetNextVersion returns the number of the next revision.
func (h History) GetNextVersion() int {
	if last := h.Last(); last != nil {
		return last.Version + 1
	}
	return 1
}

// NeedsVerification reports whether the newest revision is labelled as this agent's, but no revision is authentic.
func (h History) NeedsVerification() bool {
	return len(h) > 0 && h.Last().UnverifiedMetadata != nil && h.FindAuthentic() == nil
}

// IsUninstalling reports whether this agent has started to uninstall the release.
func (h History) IsUninstalling() bool {
	last := h.Last()
	return last != nil && last.Metadata != nil && last.State == Uninstalling && last.Metadata.Action == Uninstall
}

// GetAgentNamespace returns the namespace of the agent that manages the release, or "". The label of an authentic
// revision takes precedence over the labels of newer revisions.
func (h History) GetAgentNamespace() string {
	labelled := h.findLast(func(revision Revision) bool { return revision.AgentNamespace != "" })
	if revision := cmp.Or(h.FindAuthentic(), labelled); revision != nil {
		return revision.AgentNamespace
	}
	return ""
}

// HasMultipleDeployed reports whether the newest revision and an older one are both deployed, as after a crash.
func (h History) HasMultipleDeployed() bool {
	isDeployed := func(revision Revision) bool { return revision.State == Deployed }
	return len(h) > 1 && isDeployed(*h.Last()) && slices.ContainsFunc(h[:len(h)-1], isDeployed)
}

// findLast returns a pointer to the newest element of h that matches, or nil.
func (h History) findLast(matches func(Revision) bool) *Revision {
	for i, revision := range slices.Backward(h) {
		if matches(revision) {
			return &h[i]
		}
	}
	return nil
}
