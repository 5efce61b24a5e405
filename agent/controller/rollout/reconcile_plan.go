package rollout

import (
	"fmt"
	"slices"
	"time"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/plan"
)

const (
	// planThrottleFactor limits reconcilePlan, which visits every release, to 1/planThrottleFactor of the worker's time.
	planThrottleFactor = 20
	// maxPlanThrottle bounds the delay between two runs. It also bounds the idle time that is credited to later runs,
	// which can then start without a delay.
	maxPlanThrottle = 250 * time.Millisecond
)

// reconcilePlanThrottled calls reconcilePlan, or returns the delay after which it may be called.
func (c *Controller) reconcilePlanThrottled() time.Duration {
	start := time.Now()
	if start.Before(c.nextPlanReconcileAt) {
		return c.nextPlanReconcileAt.Sub(start)
	}
	c.reconcilePlan()
	if earliest := start.Add(-maxPlanThrottle); c.nextPlanReconcileAt.Before(earliest) {
		c.nextPlanReconcileAt = earliest
	}
	c.nextPlanReconcileAt = c.nextPlanReconcileAt.Add(min(planThrottleFactor*time.Since(start), maxPlanThrottle))
	return 0
}

// reconcilePlan computes the gate of every release, starts the ordered actions whose gate is open, and publishes
// the outcome. A gate (state.Gate) specifies whether an action may start. An ordered action is one that must wait for
// tiers, `needs` and deployment windows.
func (c *Controller) reconcilePlan() {
	if c.plan == nil {
		c.options.Reporter.PublishOutcome(Outcome{Sync: c.buildInvalidCommitStatus()})
		return
	}
	now := time.Now()
	windowGates := c.computeWindowGates(now)
	c.startDeferredCRDCreation(windowGates)
	c.updatePruning()
	c.applyRolloutGates(windowGates, now)
	removedReleases := c.applyRemovalGates(windowGates)
	c.publishOutcome(removedReleases)
}

// startDeferredCRDCreation renders again each release that could not create its CRDs because of a pause or a
// closed deployment window.
func (c *Controller) startDeferredCRDCreation(windowGates []gate) {
	for _, release := range c.plannedReleases {
		isDeferred := release.isCRDCreationDeferred && release.rendered != nil && release.task == nil
		if isDeferred && windowGates[release.planned.Tier].value == state.GateOpen && !release.snapshot.IsPaused() {
			release.rendered = nil
			c.reconcileRelease(release)
		}
	}
}

// applyRolloutGates computes and applies the gate of each planned release.
func (c *Controller) applyRolloutGates(windowGates []gate, now time.Time) {
	orderingStates := make([]plan.OrderingState, len(c.plannedReleases))
	for i, release := range c.plannedReleases {
		orderingStates[i] = release.buildOrderingState(windowGates[release.planned.Tier].value, now)
	}
	// No change starts until every change has been rendered once, and so has created its CRDs.
	isRendering := slices.ContainsFunc(c.plannedReleases, (*trackedRelease).delaysAllRollouts)

	for i, blocker := range plan.ComputeBlockers(orderingStates) {
		release := c.plannedReleases[i]
		releaseGate := windowGates[release.planned.Tier]
		canStart := releaseGate.value == state.GateOpen && release.isAwaitingOrder(orderingStates[i])
		c.updateOrderWait(release, canStart, blocker, now)
		switch {
		case releaseGate.value == state.GateOpen && blocker.Name != "":
			releaseGate = c.buildBlockerGate(blocker)
		case releaseGate.value == state.GateOpen && release.decision.Action == state.ActionWaitForVariables:
			c.startVariablesWait(release, now)
		case releaseGate.value == state.GateOpen && isRendering:
			releaseGate.value = state.GateRendering
		}
		c.applyGate(release, releaseGate)
	}
}

// applyGate passes a new gate to the state machine.
func (c *Controller) applyGate(release *trackedRelease, newGate gate) {
	release.gate = newGate
	switch {
	case release.task != nil:
		release.cancelObsoleteTask()
	case !release.decision.IsOrdered || release.decision.Gate == newGate.value:
		return
	case slices.Equal(c.records.GetHistory(release.id), release.snapshot.History):
		c.selectAndStartAction(release, newGate.value)
	default:
		// The snapshot is out of date, so no action may be based on it.
		c.enqueueRelease(release.id)
	}
}

func (r *trackedRelease) buildOrderingState(windowGate state.Gate, now time.Time) plan.OrderingState {
	progress := r.classifyProgress(windowGate)
	orderingState := plan.OrderingState{
		Name:       r.name,
		Tier:       r.planned.Tier,
		Needs:      r.planned.Needs,
		Timeout:    r.snapshot.Desired.Options.Timeout,
		Commits:    r.pendingChange.Commits,
		IsChanging: progress != state.ProgressReady,
		IsStalled:  progress.IsStalled(),
		IsStarted:  r.task != nil && r.task.Action.ModifiesObjects(),
		IsDeployed: r.snapshot.History.FindLastSuccessful() != nil,
	}
	if !r.orderWaitStart.IsZero() {
		orderingState.WaitDuration = now.Sub(r.orderWaitStart)
	}
	return orderingState
}

// delaysAllRollouts reports whether the release has a task that modifies no object or is cancelled. The release may
// create CRDs or declare objects next, so no rollout starts until that task has ended or has called OnWait.
func (r *trackedRelease) delaysAllRollouts() bool {
	return r.task != nil && !r.task.hasWaited && (!r.task.Action.ModifiesObjects() || r.task.isCancelled)
}

// isAwaitingOrder reports whether the release has a change that has not started, and that only the rollout
// order can delay. That includes a failed change whose retry is due.
func (r *trackedRelease) isAwaitingOrder(orderingState plan.OrderingState) bool {
	return orderingState.IsChanging && !orderingState.IsStarted && (!orderingState.IsStalled || r.decision.IsOrdered)
}

// updateOrderWait measures how long a release has waited for the changes of other commits, and schedules the end
// of that wait. canStart is true if nothing but blocker delays the release.
func (c *Controller) updateOrderWait(release *trackedRelease, canStart bool, blocker plan.Blocker, now time.Time) {
	switch {
	case !canStart:
		release.orderWaitStart = time.Time{}
	case blocker.MaxWait > 0:
		if release.orderWaitStart.IsZero() {
			release.orderWaitStart = now
		}
		c.loop.AddAfter(planKey, release.orderWaitStart.Add(blocker.MaxWait).Sub(now))
	case blocker.Name != "":
		release.orderWaitStart = time.Time{}
	}
}

// startVariablesWait starts the timeout of a release that could be deployed if its live variables had values. A live
// variable is read from a cluster object.
func (c *Controller) startVariablesWait(release *trackedRelease, now time.Time) {
	if release.variablesWaitStart.IsZero() {
		release.variablesWaitStart = now
	}
	if remaining := release.variablesWaitStart.Add(release.snapshot.Desired.Options.Timeout).Sub(now); remaining > 0 {
		c.loop.AddAfter(planKey, remaining)
	}
}

func (c *Controller) buildBlockerGate(blocker plan.Blocker) gate {
	switch {
	case blocker.IsStalled:
		return gate{state.GateStalled, fmt.Sprintf("waiting for %s, which is stalled", blocker.Name)}
	case blocker.IsNeed:
		return gate{state.GateWaiting, "waiting for " + blocker.Name}
	}
	return gate{state.GateWaiting, "waiting for the tier " + c.plan.Tiers[blocker.Tier]}
}
