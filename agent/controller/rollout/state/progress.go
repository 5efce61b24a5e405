package state

import (
	"cairn.dev/cairn/agent/helm/storage"
)

// Progress describes how far a release is from its Goal. The rollout order and the published status both derive from
// it.
type Progress string

// Values of Progress. Each has a phase and a message in the rollout package.
const (
	// ProgressReady means that the release has reached its goal.
	ProgressReady Progress = "Ready"

	// ProgressPreparing means that the next action is about to start.
	ProgressPreparing Progress = "Preparing"
	// ProgressRunning means that a task is running.
	ProgressRunning Progress = "Running"
	// ProgressRollingBack means that a task is reverting a failed upgrade.
	ProgressRollingBack Progress = "RollingBack"
	// ProgressLocked means that another Helm client has an operation in progress.
	ProgressLocked Progress = "Locked"
	// ProgressAwaitingVariables means that a live variable, which is read from a cluster object, has no value yet.
	ProgressAwaitingVariables Progress = "AwaitingVariables"
	// ProgressQueued means that the release waits for another that is making progress.
	ProgressQueued Progress = "Queued"

	// ProgressBlocked means that the release's gate is likely to stay closed for a long time. See Gate.IsStalled.
	ProgressBlocked Progress = "Blocked"
	// ProgressPaused means that a pause delays an action.
	ProgressPaused Progress = "Paused"
	// ProgressAwaitingCommit means that the release has no desired state.
	ProgressAwaitingCommit Progress = "AwaitingCommit"
	// ProgressAwaitingApproval means that the rollout needs `cairn approve`.
	ProgressAwaitingApproval Progress = "AwaitingApproval"

	// ProgressInvalidSpec means that the release's spec has a validation error.
	ProgressInvalidSpec Progress = "InvalidSpec"
	// ProgressOverdue means that a transient error has outlasted the release's timeout.
	ProgressOverdue Progress = "Overdue"
	// ProgressActionFailed means that the last action failed, and will be retried.
	ProgressActionFailed Progress = "ActionFailed"
	// ProgressRevisionFailed means that the newest revision is stored as failed, and will be resumed.
	ProgressRevisionFailed Progress = "RevisionFailed"
	// ProgressVariablesTimedOut means that a live variable has had no value for longer than the release's timeout.
	ProgressVariablesTimedOut Progress = "VariablesTimedOut"
	// ProgressRolledBack means that the desired upgrade failed, and will not be retried automatically.
	ProgressRolledBack Progress = "RolledBack"
	// ProgressUnmanageable means that the release is OwnedByOtherAgent, or has a NewerFormat.
	ProgressUnmanageable Progress = "Unmanageable"
)

// IsStalled reports whether the release is not expected to reach its goal soon without intervention.
func (p Progress) IsStalled() bool {
	switch p {
	case ProgressReady, ProgressPreparing, ProgressRunning, ProgressRollingBack, ProgressLocked,
		ProgressAwaitingVariables, ProgressQueued:
		return false
	}
	return true
}

// Activity is what the controller is doing with a release.
type Activity struct {
	// Decision is the latest decision. While Task runs, it is the one that started Task.
	Decision Decision
	// Task is nil unless an action is running.
	Task *Task
	// Gate is the gate for an ordered action.
	Gate Gate
	// HaveVariablesTimedOut is true if ActionWaitForVariables has had an open gate for longer than the timeout.
	HaveVariablesTimedOut bool
}

// ClassifyProgress returns the progress of the release in s.
func ClassifyProgress(s *Snapshot, activity Activity) Progress {
	decision, task := activity.Decision, activity.Task
	switch {
	case s.ValidationError != "":
		return ProgressInvalidSpec
	case task != nil && task.IsOverdue:
		return ProgressOverdue
	case task != nil && isRollingBack(s, task):
		return ProgressRollingBack
	case decision.Gate == GatePaused:
		return ProgressPaused
	case decision.Action == ActionWaitForCommit:
		return ProgressAwaitingCommit
	case s.Failure != nil && s.Failure.NeedsApproval:
		return ProgressAwaitingApproval
	case s.Failure != nil:
		return ProgressActionFailed
	case decision.Action == ActionResume && hasUnretriedFailure(s):
		return ProgressRevisionFailed
	case task != nil:
		return ProgressRunning
	case decision.Action == ActionNone:
		return classifyIdleProgress(decision.Observed)
	}
	return classifyOrderedProgress(activity)
}

func isRollingBack(s *Snapshot, task *Task) bool {
	last := s.History.Last()
	isLastRollback := last != nil && last.Metadata != nil && last.Metadata.RolledBackUpgrade != nil
	return task.Action == ActionRollBack || task.Action == ActionResume && isLastRollback && s.Failure == nil
}

// hasUnretriedFailure reports whether the newest revision stores a failure that no `cairn retry` has reset.
func hasUnretriedFailure(s *Snapshot) bool {
	last := s.History.Last()
	if last == nil || last.Metadata == nil || last.Metadata.Failure == "" {
		return false
	}
	return last.Metadata.Action != storage.Install || last.Metadata.Desired.Satisfies(s.Desired)
}

func classifyIdleProgress(observed Observed) Progress {
	switch observed {
	case OwnedByOtherAgent, NewerFormat:
		return ProgressUnmanageable
	case LockedExternally:
		return ProgressLocked
	case RolledBack:
		return ProgressRolledBack
	}
	return ProgressReady
}

func classifyOrderedProgress(activity Activity) Progress {
	isAwaitingVariables := activity.Decision.Action == ActionWaitForVariables
	switch {
	case activity.Gate == GateWindowClosed:
		return ProgressBlocked
	case isAwaitingVariables && activity.HaveVariablesTimedOut:
		return ProgressVariablesTimedOut
	case activity.Gate.IsStalled():
		return ProgressBlocked
	case activity.Gate == GateWaiting:
		return ProgressQueued
	case isAwaitingVariables:
		return ProgressAwaitingVariables
	}
	return ProgressPreparing
}
