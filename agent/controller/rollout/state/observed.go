package state

import (
	"time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/spec"
)

// Observed is the state of a release according to its Helm records.
type Observed string

// States in which the agent does not modify the release.
const (
	// OutOfScope is a release that is neither in the plan nor one that this agent may uninstall.
	OutOfScope Observed = "OutOfScope"
	// OwnedByOtherAgent is a release that an agent in another namespace manages.
	OwnedByOtherAgent Observed = "OwnedByOtherAgent"
	// NewerFormat is a release whose metadata only a later version of Cairn can read.
	NewerFormat Observed = "NewerFormat"
)

// States in which the newest revision must be prepared before any other action.
const (
	// Unverified is a release whose record ActionVerify must check. Either no revision has a valid and current
	// signature (storage.History.NeedsVerification), or the comparison with git is pending and now possible.
	Unverified Observed = "Unverified"
	// NotLoaded is a deployed release whose manifest is not in memory.
	NotLoaded Observed = "NotLoaded"
	// MetadataStale is a release whose stored metadata differs from ComputeMetadata.
	MetadataStale Observed = "MetadataStale"
)

// States in which the newest revision is missing, or was written by another Helm client.
const (
	// Absent is a release with no revision.
	Absent Observed = "Absent"
	// LockedExternally is a release on which another Helm client has an operation in progress.
	LockedExternally Observed = "LockedExternally"
	// Unmanaged is a release that no agent has adopted. It is also a release for which this agent has no deployed
	// revision to restore.
	Unmanaged Observed = "Unmanaged"
	// ModifiedExternally is a managed release that the helm CLI has upgraded or rolled back.
	ModifiedExternally Observed = "ModifiedExternally"
	// ModificationAllowed is ModifiedExternally where drift.mode disables correction and git has not changed.
	ModificationAllowed Observed = "ModificationAllowed"
)

// States in which the newest revision is deployed.
const (
	// Deployed is a release with no outstanding work.
	Deployed Observed = "Deployed"
	// PruneDue is a release with objects whose deletion was deferred, and may now proceed.
	PruneDue Observed = "PruneDue"
	// CRDsDrifted is a release with a deleted or modified CRD from its chart's crds/ directory.
	CRDsDrifted Observed = "CRDsDrifted"
	// NotReady is a release whose rollback ended before its objects were ready.
	NotReady Observed = "NotReady"
	// RolledBack is a release whose last upgrade failed and was rolled back.
	RolledBack Observed = "RolledBack"
)

// States in which the newest revision is this agent's, and is not deployed.
const (
	// Interrupted is an install or upgrade that stopped without failing, for example when the agent was killed.
	Interrupted Observed = "Interrupted"
	// HooksUnverified is a pending or failed revision with storage.Verification.GitPending set. It cannot be resumed,
	// because its hooks have not been compared with git.
	HooksUnverified Observed = "HooksUnverified"
	// UpgradeFailed is a failed upgrade that can be rolled back.
	UpgradeFailed Observed = "UpgradeFailed"
	// RolloutFailed is a failed install, or a failed upgrade that cannot be rolled back.
	RolloutFailed Observed = "RolloutFailed"
	// RollingBack is a rollback that was interrupted or failed.
	RollingBack Observed = "RollingBack"
	// Uninstalling is a release whose uninstall has begun, or whose deployed revision is missing.
	Uninstalling Observed = "Uninstalling"
)

// ClassifyRelease returns the observed state of the release in s.
func ClassifyRelease(s *Snapshot) Observed {
	last := s.History.Last()
	owner := s.History.GetAgentNamespace()
	switch {
	case !s.IsPlanned && (!s.IsManaged || s.IsAgentRelease):
		return OutOfScope
	case owner != "" && owner != s.AgentNamespace:
		return OwnedByOtherAgent
	case last == nil:
		return Absent
	case last.IsUnsupported:
		return NewerFormat
	case needsVerification(s, last):
		return Unverified
	case last.Metadata == nil:
		return classifyExternalRevision(s, last)
	case last.State == storage.Deployed && s.LoadedVersion != last.Version:
		return NotLoaded
	case isMetadataStale(s):
		return MetadataStale
	case last.State == storage.Deployed:
		return classifyDeployedRevision(s, last.Metadata)
	case isIncomplete(last):
		return classifyIncompleteRevision(s, last)
	}
	return Uninstalling
}

func needsVerification(s *Snapshot, last *storage.Revision) bool {
	if s.History.NeedsVerification() {
		return true
	}
	isGitPending := last.Metadata != nil && last.Metadata.Verification.GitPending
	return isGitPending && s.HasDesiredState() && last.Metadata.Desired.Inputs == s.Desired.Inputs && !s.IsVerifiedForPlan
}

func classifyExternalRevision(s *Snapshot, last *storage.Revision) Observed {
	isInProgress := last.State == storage.Pending || last.State == storage.Uninstalling
	isGitUnchanged := !s.HasDesiredState() || last.InputsDigest == s.Desired.Inputs.ComputeDigest()
	correctsDrift := s.Policy.Drift.Mode == spec.DriftCorrect || s.Policy.Drift.Mode == ""
	switch {
	case isInProgress && s.Now.Before(GetLockExpiry(s)):
		return LockedExternally
	case s.History.GetAgentNamespace() == "" || s.History.FindLastSuccessful() == nil:
		return Unmanaged
	case isGitUnchanged && !correctsDrift:
		return ModificationAllowed
	case s.LastDeployed == nil:
		return Unmanaged
	}
	return ModifiedExternally
}

// GetLockExpiry returns the time at which another client's pending revision is considered abandoned.
func GetLockExpiry(s *Snapshot) time.Time {
	return s.History.Last().Modified.Add(s.Desired.Options.Timeout)
}

func classifyDeployedRevision(s *Snapshot, metadata *storage.RevisionMetadata) Observed {
	switch {
	case s.Prune.CanPrune && !s.IsPaused():
		return PruneDue
	case metadata.RolledBackUpgrade != nil:
		return RolledBack
	case s.NeedsCRDRepair && s.HasDesiredState():
		return CRDsDrifted
	case metadata.Unready && !s.IsPaused():
		return NotReady
	}
	return Deployed
}

func classifyIncompleteRevision(s *Snapshot, last *storage.Revision) Observed {
	switch {
	case last.Metadata.Action == storage.Rollback:
		return RollingBack
	case hasFailed(last) && s.canRollBack(last.Metadata):
		return UpgradeFailed
	case last.Metadata.Verification.GitPending:
		return HooksUnverified
	case hasFailed(last):
		return RolloutFailed
	}
	return Interrupted
}
