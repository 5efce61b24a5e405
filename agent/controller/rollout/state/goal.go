package state

import (
	"cairn.dev/cairn/agent/helm/storage"
)

// Goal is the state that git declares for a release, relative to the newest revision.
type Goal string

const (
	// GoalUnknown means that no commit has been compiled, or that the release's spec has a validation error.
	GoalUnknown Goal = "Unknown"
	// GoalUnresolved means that a live variable, which is read from a cluster object, has no value.
	GoalUnresolved Goal = "Unresolved"
	// GoalSame means that the newest revision was created for the desired inputs.
	GoalSame Goal = "Same"
	// GoalChanged means that the desired inputs need a new revision.
	GoalChanged Goal = "Changed"
	// GoalRemoved means that the release was deleted from git.
	GoalRemoved Goal = "Removed"
)

// ClassifyGoal returns the goal of the release in s.
func ClassifyGoal(s *Snapshot) Goal {
	switch {
	case s.IsRemoved():
		return GoalRemoved
	case !s.IsPlanned || s.ValidationError != "":
		return GoalUnknown
	case s.VariableError != "":
		return GoalUnresolved
	case needsNewRevision(s):
		return GoalChanged
	}
	return GoalSame
}

func needsNewRevision(s *Snapshot) bool {
	last := s.History.Last()
	switch {
	// A revision has no Metadata if another client wrote it or it is a replay. See storage.Revision.Metadata.
	case last == nil || last.Metadata == nil:
		return !isLastDeployedStillDesired(s)
	case last.Metadata.RolledBackUpgrade != nil:
		return !s.isStillDesired(last.Metadata.RolledBackUpgrade)
	case !s.matchesDesired(last.Metadata):
		return true
	case hasFailed(last) && !last.Metadata.Desired.Satisfies(s.Desired):
		// `cairn retry` was run or the rollout options changed, so the release is rendered again. The exception is an
		// install that uses no `lookup` and needs no CRD repair. It is resumed, because a new render would only
		// regenerate its random values.
		return last.Metadata.Action != storage.Install || last.Metadata.UsesLookup || s.NeedsCRDRepair
	}
	return false
}

// isLastDeployedStillDesired reports whether git still declares the inputs that led to s.LastDeployed.
func isLastDeployedStillDesired(s *Snapshot) bool {
	if s.LastDeployed == nil {
		return false
	}
	metadata := s.LastDeployed.Metadata
	return metadata.Desired.Inputs == s.Desired.Inputs ||
		metadata.RolledBackUpgrade != nil && s.isStillDesired(metadata.RolledBackUpgrade)
}

// revertsExternalChange reports whether deploying the desired inputs only undoes a helm CLI command.
func revertsExternalChange(s *Snapshot) bool {
	last := s.History.Last()
	if last != nil && last.Metadata != nil {
		return false
	}
	return s.LastDeployed != nil && s.LastDeployed.Metadata.Desired.Inputs == s.Desired.Inputs ||
		last != nil && last.InputsDigest == s.Desired.Inputs.ComputeDigest()
}
