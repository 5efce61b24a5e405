// Package state is the rollout state machine of one release. It performs no I/O and reads no clock.
//
// ClassifyRelease derives the Observed state from the Helm records, and ClassifyGoal derives the Goal from git.
// The table in table.go maps that pair to an Action. Decide then applies the Gate, which determines whether the
// action may start now. ClassifyProgress summarizes the result, for the rollout order and for the status.
package state

import (
	"time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
)

// Snapshot is the observed and desired state of one release at one instant.
type Snapshot struct {
	Now time.Time
	// AgentNamespace identifies this agent in the labels of Helm records.
	AgentNamespace string

	History storage.History
	// IsManaged is true if this agent installed or adopted the release.
	IsManaged bool
	// IsAgentRelease is true for the agent's own Helm release, which is never uninstalled.
	IsAgentRelease bool
	// IsVerifiedForPlan is true if ActionVerify has run with the inputs of the current plan. If it could not
	// fetch the chart, it runs again for the next plan.
	IsVerifiedForPlan bool
	// LoadedVersion is the revision whose objects are in memory, or 0.
	LoadedVersion int
	// LastDeployed is the last revision that this process saw deployed, or nil. It stays in memory when the helm
	// CLI adds or deletes revisions.
	LastDeployed *DeployedRevision
	// NeedsCRDRepair is true if a CRD from the chart's crds/ directory was deleted or modified.
	NeedsCRDRepair bool
	Prune          PruneStatus
	// MatchesCapabilities reports whether API discovery still gives the recorded results of
	// .Capabilities.APIVersions.Has.
	MatchesCapabilities func(queries map[string]bool) bool

	// HasPlan is false until the first commit has been compiled.
	HasPlan bool
	// IsPlanned is true if the current plan contains the release.
	IsPlanned bool
	// IsRemovalApproved is true if `remove` in cairn.yaml lists the release and that entry is not stale
	// (storage.Policy.StaleApproval). It is also true if plan.Plan.Teardown is set.
	IsRemovalApproved bool
	// ValidationError is the first validation error of the release's spec, or "".
	ValidationError string
	// VariableError is the reason why a live variable, which is read from a cluster object, has no value, or "".
	VariableError string
	// Desired comes from git if HasDesiredState is true, and otherwise from the newest revision.
	Desired storage.DesiredRevision
	// Policy holds the settings that can change without a new revision.
	Policy storage.Policy
	// PausedUntil is the end of a `cairn pause`.
	PausedUntil time.Time
	// RenderedChartDigest is the chart's digest once Desired.Inputs have been rendered, and otherwise "".
	RenderedChartDigest string

	// Failure is nil unless an action has failed for Desired.
	Failure *Failure
}

// DeployedRevision is a revision that this agent signed as deployed.
type DeployedRevision struct {
	Version  int
	Metadata *storage.RevisionMetadata
}

// PruneStatus summarizes the objects that the deployed revision no longer declares, and has not deleted yet.
type PruneStatus struct {
	ObjectCount int
	FirstObject kube.Key
	// CanPrune is true if the tier's window is open and no other release may be about to declare the objects.
	CanPrune bool
}

// HasDesiredState reports whether Desired was computed from git.
func (s *Snapshot) HasDesiredState() bool {
	return s.IsPlanned && s.ValidationError == "" && s.VariableError == ""
}

// IsRemoved reports whether the release was deleted from git.
func (s *Snapshot) IsRemoved() bool { return s.HasPlan && !s.IsPlanned }

// NeedsRemovalApproval reports whether the removal is known to need an approval that has not been given.
func (s *Snapshot) NeedsRemovalApproval() bool {
	return s.Policy.RequiresApproval() && !s.IsRemovalApproved
}

// IsPaused reports whether release.yaml or `cairn pause` has paused the release.
func (s *Snapshot) IsPaused() bool { return s.Policy.Paused || s.Now.Before(s.PausedUntil) }

// matchesDesired reports whether the revision with this metadata was rendered from the desired inputs.
func (s *Snapshot) matchesDesired(metadata *storage.RevisionMetadata) bool {
	return metadata.Desired.Inputs == s.Desired.Inputs && s.MatchesCapabilities(metadata.CapabilityQueries)
}

// isStillDesired reports whether git still declares an upgrade that was rolled back, with no new retry request.
func (s *Snapshot) isStillDesired(upgrade *storage.FailedUpgrade) bool {
	return upgrade.Desired.Satisfies(s.Desired) && s.MatchesCapabilities(upgrade.CapabilityQueries)
}

// canRollBack reports whether the revision with this metadata is an upgrade with `onFailure: rollback`, and an
// earlier revision exists to return to.
func (s *Snapshot) canRollBack(metadata *storage.RevisionMetadata) bool {
	return metadata.Action == storage.Upgrade && metadata.Desired.Options.Rollback && s.History.FindRollbackTarget() != nil
}

// isIncomplete reports whether this agent started revision and did not bring it to the deployed state.
func isIncomplete(revision *storage.Revision) bool {
	return revision != nil && revision.Metadata != nil && (revision.State == storage.Pending || revision.State == storage.Failed)
}

// hasFailed reports whether an incomplete revision failed, as opposed to being interrupted.
func hasFailed(revision *storage.Revision) bool {
	return revision.State == storage.Failed && revision.Metadata.Failure != ""
}
