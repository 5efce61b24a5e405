package state

import (
	"errors"

	"cairn.dev/cairn/agent/helm/storage"
)

// Task is the state of an action that is running.
type Task struct {
	Action  Action
	Desired storage.DesiredRevision
	// HasDesiredState is true if Desired was computed from git.
	HasDesiredState bool
	// WaitCause describes what the action is waiting for, or is "".
	WaitCause string
	// IsOverdue is true if a transient error has persisted for longer than the release's timeout.
	IsOverdue bool
}

// Causes of the cancellation of a task.
var (
	ErrSuperseded = errors.New("superseded by a newer change")
	ErrPaused     = errors.New("the release was paused")
	ErrRemoved    = errors.New("the release was removed from git")
	ErrRedeclared = errors.New("the release was added to git again")
)

// GetCancellationCause returns why task must stop, given the release's current snapshot and gate, or nil.
func GetCancellationCause(task *Task, s *Snapshot, gate Gate) error {
	properties := propertiesByAction[task.Action]
	switch {
	case properties.ignoresGoal || task.Action == ActionVerify && !task.HasDesiredState:
		return nil
	case task.Action == ActionUninstall && s.IsPlanned:
		return ErrRedeclared
	case properties.stopsOnPause && s.IsPaused():
		return ErrPaused
	case task.Action != ActionUninstall && s.IsRemoved() && !mayRunBeforeRemoval(task, s, gate):
		return ErrRemoved
	case s.HasDesiredState() && !task.Desired.Satisfies(s.Desired):
		return ErrSuperseded
	}
	return nil
}

// mayRunBeforeRemoval reports whether task may continue although its release was deleted from git. Only a resume or a
// rollback may, and only while the removal is unapproved and waits for an approval or for its gate.
func mayRunBeforeRemoval(task *Task, s *Snapshot, gate Gate) bool {
	if task.Action != ActionRollBack && task.Action != ActionResume {
		return false
	}
	return s.NeedsRemovalApproval() || !s.IsRemovalApproved && (gate.IsStalled() || gate == GateWaiting)
}
