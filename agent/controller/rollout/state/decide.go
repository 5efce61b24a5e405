package state

import (
	"time"

	"cairn.dev/cairn/agent/helm/storage"
)

// Transition is the inputs and the result of one decision, as they are logged.
type Transition struct {
	Observed Observed
	Goal     Goal
	Gate     Gate
	Action   Action
}

// Decision is the next action of a release, and whether it may start.
type Decision struct {
	Transition
	// IsOrdered is true if the action must wait for tiers, needs and deployment windows, and for nothing else. Gate is
	// then the gate that was passed to Decide.
	IsOrdered bool
	// IsRepair is true if the action reverts a helm CLI command. That is drift correction, so it is not ordered.
	IsRepair bool
	// IsConverged is true if the release is deployed, and has nothing left to do.
	IsConverged bool
	// RequeueAt is the time at which the decision may change with no other event, or zero.
	RequeueAt time.Time
}

// StartsTask reports whether the controller must start the action now.
func (d Decision) StartsTask() bool {
	return d.Gate == GateOpen && propertiesByAction[d.Action].runsTask
}

// Decide selects the next action for the release in s. gate specifies whether the rollout order allows the release
// to start, and applies only to ordered actions. See Decision.IsOrdered.
func Decide(s *Snapshot, gate Gate) Decision {
	observed, goal := ClassifyRelease(s), ClassifyGoal(s)
	next := selectStep(observed, goal)
	isRepair := next == restore
	switch {
	case next == deploy && s.RenderedChartDigest == "":
		next = step{action: ActionRender}
	case next == deploy && revertsExternalChange(s):
		next = step{action: ActionDeploy}
		isRepair = true
	}
	if revert, canRevert := selectRevertStep(s); canRevert && isBlockedIndefinitely(s, next, gate) {
		next = revert
	}

	decision := Decision{Transition: Transition{observed, goal, GateOpen, next.action}, IsRepair: isRepair}
	decision.IsConverged = next == none && s.ValidationError == "" && classifyIdleProgress(observed) == ProgressReady
	switch {
	case s.IsPaused() && propertiesByAction[next.action].stopsOnPause:
		decision.Gate = GatePaused
	case s.Failure.delaysAction(next.action, s.Now):
		decision.Gate = GateBackoff
		decision.RequeueAt = s.Failure.RetryAt
	case next.isOrdered:
		decision.Gate = gate
		decision.IsOrdered = true
	case observed == LockedExternally:
		decision.RequeueAt = GetLockExpiry(s)
	}
	if s.Now.Before(s.PausedUntil) && (decision.RequeueAt.IsZero() || s.PausedUntil.Before(decision.RequeueAt)) {
		decision.RequeueAt = s.PausedUntil
	}
	return decision
}

// selectRevertStep returns the step that takes an incomplete revision back to the last deployed manifest.
//
// A revision is incomplete if this agent started it and it is pending or failed. Drift is not corrected in that state.
// Decide therefore reverts the revision if the next deploy or the uninstall is blocked indefinitely.
func selectRevertStep(s *Snapshot) (_ step, canRevert bool) {
	last := s.History.Last()
	switch {
	case !isIncomplete(last):
		return none, false
	case last.Metadata.Action == storage.Rollback:
		return resume, true
	}
	return rollBack, s.canRollBack(last.Metadata)
}

// isBlockedIndefinitely reports whether next is unlikely to succeed soon. next is the step that would supersede or
// remove the newest revision.
func isBlockedIndefinitely(s *Snapshot, next step, gate Gate) bool {
	switch next.action {
	case ActionUninstall:
		// After a failure (s.Failure), the revert is attempted again only if the removal needs approval. Any other
		// removal proceeds once its gate opens.
		return s.NeedsRemovalApproval() || gate.IsStalled() && !s.IsRemovalApproved && s.Failure == nil
	case ActionRender, ActionDeploy, ActionWaitForVariables, ActionWaitForCommit:
		if s.IsPaused() {
			return false
		}
		if s.Failure == nil {
			return next.isOrdered && gate.IsStalled()
		}
		// A rollback that has already been attempted does not delay the retries of its successor.
		hasSuccessorFailed := s.Failure.LastAction == ActionRender || s.Failure.LastAction == ActionDeploy
		return hasSuccessorFailed && s.History.Last().Metadata.Action == storage.Upgrade
	}
	return false
}
