package rollout

import (
	"time"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
)

// listPrunableObjects returns the objects whose deletion the deployed revision deferred, and that no other release
// is known to declare.
func (c *Controller) listPrunableObjects(release *trackedRelease, history storage.History) []kube.Key {
	current := history.FindCurrentDeployed()
	if current == nil || len(current.Metadata.PendingPrune) == 0 {
		return nil
	}
	return current.Metadata.ListPrunable(release.id, c.transfers.getViewFor(release.id))
}

func (c *Controller) computePruneStatus(release *trackedRelease, history storage.History) state.PruneStatus {
	keys := c.listPrunableObjects(release, history)
	if len(keys) == 0 || release.planned == nil {
		return state.PruneStatus{}
	}
	hasPendingRenders := c.transfers.getViewFor(release.id).HasPendingRenders()
	return state.PruneStatus{
		ObjectCount: len(keys),
		FirstObject: keys[0],
		CanPrune:    !hasPendingRenders && c.plan.Calendars[release.planned.Tier].IsOpen(time.Now()),
	}
}

// updatePruning passes the result of findUnrenderedGeneration to the transferTracker, and reconciles each release whose
// prune status has changed.
func (c *Controller) updatePruning() {
	c.transfers.setUnrenderedGeneration(c.findUnrenderedGeneration())
	for _, release := range c.plannedReleases {
		if release.task == nil && release.snapshot.Prune != c.computePruneStatus(release, release.snapshot.History) {
			c.reconcileRelease(release)
		}
	}
}

// findUnrenderedGeneration returns the highest plan generation with a change whose objects are not known, or -1. A plan
// generation is a value of Controller.planGeneration. See transferTracker.unrenderedGeneration for its effect.
func (c *Controller) findUnrenderedGeneration() int {
	if c.hasValidationErrors() {
		return c.planGeneration
	}
	generation := -1
	for _, release := range c.plannedReleases {
		if !release.snapshot.HasDesiredState() {
			// The release's inputs have no digest, so the latest commit may have changed them.
			return c.planGeneration
		}
		if release.hasUnknownObjects() {
			generation = max(generation, release.changedGeneration)
		}
	}
	return generation
}

// hasUnknownObjects reports whether the objects that the release will declare are not known. That is the case if its
// render has failed, has not finished, or may be its next action.
func (r *trackedRelease) hasUnknownObjects() bool {
	if r.task != nil {
		switch r.task.Action {
		case state.ActionLoad, state.ActionUpdateMetadata, state.ActionVerify:
			return true
		}
		if r.task.isCancelled {
			return true
		}
	}
	if r.rendered != nil {
		return r.rendered.Objects == nil
	}
	return r.decision.Action == state.ActionRender || r.failure != nil && r.failure.LastAction == state.ActionRender
}
