package rollout

import (
	"cmp"
	"fmt"
	"slices"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/plan"
)

// listRemovedReleases returns the managed releases that the plan does not contain, sorted by name.
func (c *Controller) listRemovedReleases() []*trackedRelease {
	if len(c.releases) == len(c.plannedReleases) {
		return nil
	}
	var removed []*trackedRelease
	for _, release := range c.releases {
		if release.planned == nil && release.id != c.options.Self && c.records.IsManaged(release.id) {
			removed = append(removed, release)
		}
	}
	slices.SortFunc(removed, func(a, b *trackedRelease) int {
		return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.id.String(), b.id.String()))
	})
	return removed
}

// holdMassRemoval requires approval for the removals of a plan that deletes too many releases. That requirement,
// the removal hold, is stored in each release's record, so that it survives a restart and the approval of other
// releases. plan.GetMassRemovalHold defines the limits.
func (c *Controller) holdMassRemoval() {
	if len(c.plan.ValidationErrors) > 0 || c.plan.Teardown {
		return
	}
	removed := slices.DeleteFunc(c.listRemovedReleases(), c.isExemptFromMassRemoval)
	totalCount := len(removed)
	for _, release := range c.plannedReleases {
		if release.id != c.options.Self && len(c.records.GetHistory(release.id)) > 0 {
			totalCount++
		}
	}
	if reason := plan.GetMassRemovalHold(len(removed), totalCount); reason != "" {
		for _, release := range removed {
			release.removalApprovalReason = storage.RemovalHold{
				HoldReason:  reason,
				HoldMessage: plan.GetMassRemovalReason(len(removed), totalCount),
			}
		}
	}
}

// isExemptFromMassRemoval reports whether holdMassRemoval ignores release. It does if the release is being uninstalled,
// or if its removal already needs approval because of its PersistentVolumeClaims.
func (c *Controller) isExemptFromMassRemoval(release *trackedRelease) bool {
	history := c.records.GetHistory(release.id)
	metadata := release.findLatestMetadata(history)
	if history.NeedsVerification() {
		metadata = history.Last().UnverifiedMetadata
	}
	return metadata != nil && metadata.Policy.HoldReason == plan.HoldForPVCs || history.IsUninstalling()
}

// applyRemovalGates computes and applies the gate of each removed release, which determines whether its uninstall may
// start. It returns those releases in the order of removal.
func (c *Controller) applyRemovalGates(windowGates []gate) []*trackedRelease {
	removed := c.listRemovedReleases()
	if len(removed) == 0 {
		return nil
	}
	candidates := make([]plan.RemovalCandidate, len(removed))
	for i, release := range removed {
		policy := release.snapshot.Policy
		candidates[i] = plan.RemovalCandidate{Name: release.name, Tier: policy.Tier, TierName: policy.TierName, Needs: policy.Needs}
	}
	rolloutGate := c.computeRolloutCompletionGate()
	ordered := make([]*trackedRelease, 0, len(removed))
	for _, step := range plan.OrderRemovals(candidates, c.plan.Tiers) {
		release := removed[step.Index]
		var predecessor *trackedRelease
		if step.PredecessorIndex >= 0 {
			predecessor = removed[step.PredecessorIndex]
		}
		c.applyGate(release, c.computeRemovalGate(release, predecessor, rolloutGate, windowGates))
		ordered = append(ordered, release)
	}
	return ordered
}

// computeRolloutCompletionGate returns an open gate if every planned release is ready.
func (c *Controller) computeRolloutCompletionGate() gate {
	const message = "will be uninstalled when all other releases of the commit are ready"
	result := gate{value: state.GateOpen}
	for _, release := range c.plannedReleases {
		progress := release.classifyProgress(release.gate.value)
		if progress.IsStalled() {
			result = gate{state.GateStalled, message}
		} else if progress != state.ProgressReady {
			return gate{state.GateWaiting, message}
		}
	}
	return result
}

// computeRemovalGate returns the gate of a removed release. predecessor must be uninstalled first, or is nil.
func (c *Controller) computeRemovalGate(release, predecessor *trackedRelease, rolloutGate gate, windowGates []gate) gate {
	snapshot := &release.snapshot
	switch {
	case c.hasValidationErrors():
		return gate{state.GateStalled, "not uninstalled while the repository has a validation error"}
	case snapshot.NeedsRemovalApproval() && !snapshot.History.IsUninstalling():
		return gate{state.GateNeedsApproval, describeRemovalHold(release)}
	case rolloutGate.value != state.GateOpen:
		return rolloutGate
	case predecessor == nil:
		return c.getRemovalWindowGate(snapshot.Policy.TierName, windowGates)
	}
	message := "will be uninstalled after " + predecessor.name
	if predecessor.classifyProgress(predecessor.gate.value).IsStalled() {
		return gate{state.GateStalled, message}
	}
	return gate{state.GateWaiting, message}
}

// hasValidationErrors reports whether the plan has validation errors, or the current commit is invalid as a whole. The
// commit may then declare releases or objects that the plan lacks.
func (c *Controller) hasValidationErrors() bool {
	return len(c.plan.ValidationErrors) > 0 || c.commit.Plan == nil
}

func describeRemovalHold(release *trackedRelease) string {
	policy := release.snapshot.Policy
	if policy.StaleApproval {
		return fmt.Sprintf("removal needs approval, because %s; `remove` in cairn.yaml already listed %s before it was deleted, "+
			"so delete that entry, and add it again after this message changes", policy.HoldMessage, release.name)
	}
	return fmt.Sprintf("removal needs approval, because %s; to approve it, add `remove: [%s]` to cairn.yaml",
		policy.HoldMessage, release.name)
}
