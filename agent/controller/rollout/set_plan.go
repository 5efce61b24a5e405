package rollout

import (
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
)

// setPlan makes newPlan the current plan, and reconciles every release with it.
func (c *Controller) setPlan(newPlan *plan.Plan, commitHash string) {
	c.plan = newPlan
	c.planCommitHash = commitHash
	c.planGeneration++
	c.transfers.suspendPruning()
	c.assignPlannedReleases()
	c.holdMassRemoval()

	for _, release := range c.plannedReleases {
		// For the first plan after a start, the pending change is restored from the status of the Release object.
		if c.planGeneration == 1 {
			release.pendingChange = c.records.GetPendingChange(release.id)
		}
		c.reconcileRelease(release)
		release.recordCommit(commitHash)
	}
	c.trimPendingCommits()
	for _, release := range c.releases {
		if release.planned == nil {
			release.pendingChange = v1alpha1.PendingChange{}
			c.reconcileRelease(release)
		}
	}
}

// assignPlannedReleases pairs each release of c.plan with a trackedRelease.
func (c *Controller) assignPlannedReleases() {
	for _, id := range c.records.ListManaged() {
		c.trackRelease(id)
	}
	releasesByName := map[string]*trackedRelease{}
	for _, release := range c.releases {
		name := release.resolveName(c.records.GetHistory(release.id))
		if releasesByName[name] == nil || release.planned != nil {
			releasesByName[name] = release
		}
		release.planned = nil
	}

	c.plannedReleases = make([]*trackedRelease, len(c.plan.Releases))
	for i, planned := range c.plan.Releases {
		if len(planned.ValidationErrors) == 0 {
			c.plannedReleases[i] = c.trackRelease(planned.ID())
			c.plannedReleases[i].planned = planned
		}
	}
	// The namespace and Helm name in an invalid spec may be wrong, so such a release is matched by its name in git.
	for i, planned := range c.plan.Releases {
		if len(planned.ValidationErrors) > 0 {
			release := releasesByName[planned.Name]
			if release == nil || release.planned != nil {
				release = c.trackRelease(kube.Release{Name: planned.Name})
			}
			release.planned = planned
			c.plannedReleases[i] = release
		}
	}
}
