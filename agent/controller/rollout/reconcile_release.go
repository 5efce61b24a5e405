package rollout

import (
	"log/slog"
	"time"

	"cairn.dev/cairn/agent/controller/rollout/state"
)

// reconcileRelease observes one release and starts its next action, unless that action is ordered. An ordered action
// must wait for tiers, `needs` and deployment windows. reconcilePlan starts the ordered actions.
func (c *Controller) reconcileRelease(release *trackedRelease) {
	c.observeRelease(release)
	if release.task != nil {
		release.cancelObsoleteTask()
		c.registerObjects(release)
		return
	}
	c.selectAndStartAction(release, state.GateUnevaluated)
}

// selectAndStartAction applies the state machine to a release that has no task. No other function starts a task.
func (c *Controller) selectAndStartAction(release *trackedRelease, gate state.Gate) {
	decision := state.Decide(&release.snapshot, gate)
	release.decision = decision
	release.logTransition()
	if decision.Action == state.ActionUntrack {
		c.untrackRelease(release)
		return
	}
	if decision.IsConverged {
		release.resetRenderAndBackoff()
		release.pendingChange.Commits = nil
	}
	c.registerObjects(release)
	// Drift correction resumes before the task starts, because the task may suspend it again.
	c.drift.ResumeRelease(release.id)
	if !decision.RequeueAt.IsZero() {
		c.loop.AddAfter(queueKey{release: release.id}, time.Until(decision.RequeueAt))
	}
	if decision.StartsTask() {
		c.startTask(release)
	}
}

// logTransition logs the release's decision if its gate has been evaluated, and it differs from the last one logged.
func (r *trackedRelease) logTransition() {
	transition := r.decision.Transition
	if transition.Gate == state.GateUnevaluated || transition == r.loggedTransition {
		return
	}
	r.loggedTransition = transition
	slog.Info("state transition", "release", r.name,
		"state", transition.Observed, "goal", transition.Goal, "gate", transition.Gate, "action", transition.Action)
}

// reconcileAfterDiscovery reconciles every release after the cluster's APIs have changed. A failed deploy is retried
// without delay if its render depends on an API that has changed.
func (c *Controller) reconcileAfterDiscovery() {
	for _, release := range c.releases {
		hasDeployFailed := release.failure != nil && release.failure.LastAction == state.ActionDeploy
		if hasDeployFailed && release.rendered != nil && c.cluster.isRenderOutdated(release.rendered) {
			release.failure.RetryAt = time.Time{}
		}
		c.reconcileRelease(release)
	}
}
