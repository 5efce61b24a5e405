package rollout

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// unknownTier is the tier index of a release whose records have no metadata. The index exceeds that of any real
// tier, so plan.OrderRemovals places the release before all others.
const unknownTier = 1 << 20

// observeRelease replaces release.snapshot with the current state of the Helm records, the plan and the overrides.
func (c *Controller) observeRelease(release *trackedRelease) {
	snapshot := state.Snapshot{
		Now:                 time.Now(),
		AgentNamespace:      c.options.Namespace,
		IsAgentRelease:      release.id == c.options.Self,
		IsVerifiedForPlan:   release.verifiedGeneration == c.planGeneration,
		MatchesCapabilities: c.cluster.matchesCapabilities,
		HasPlan:             c.plan != nil,
		IsPlanned:           release.planned != nil,
	}
	c.observeRecords(release, &snapshot)

	overrides := c.overridesByName[release.name]
	switch {
	case release.planned == nil:
		c.observeUnplannedRelease(release, &snapshot)
		snapshot.Desired.RetryToken = overrides.Retry
	case len(release.planned.ValidationErrors) > 0:
		snapshot.ValidationError = release.planned.ValidationErrors[0].Error()
	default:
		c.observePlannedRelease(release, &snapshot)
		snapshot.Desired.RetryToken = overrides.Retry
	}
	snapshot.PausedUntil = overrides.PausedUntil
	snapshot.Policy.PausedUntil = 0
	if snapshot.Now.Before(snapshot.PausedUntil) {
		snapshot.Policy.PausedUntil = snapshot.PausedUntil.Unix()
	}

	c.invalidateStaleResults(release, &snapshot)
	if release.rendered != nil {
		snapshot.RenderedChartDigest = release.rendered.ChartDigest
	}
	snapshot.Failure = release.failure
	snapshot.Prune = c.computePruneStatus(release, snapshot.History)
	release.snapshot = snapshot
}

// observeRecords sets the fields of snapshot that come from the Helm records. The stored policy and desired
// revision apply if git provides none.
func (c *Controller) observeRecords(release *trackedRelease, snapshot *state.Snapshot) {
	history := c.records.GetHistory(release.id)
	last := history.Last()
	snapshot.History = history
	snapshot.IsManaged = c.records.IsManaged(release.id)
	if last == nil || c.records.IsContentChecked(*last) {
		snapshot.LoadedVersion = release.deployedResult.Version
	}
	release.checkpoint = c.records.GetCheckpoint(release.id)

	if newest := history.FindAuthentic(); newest != nil && (newest == last || release.lastDeployed == nil) {
		release.lastDeployed = nil
		if newest.State == storage.Deployed {
			release.lastDeployed = &state.DeployedRevision{Version: newest.Version, Metadata: newest.Metadata}
		}
	}
	snapshot.LastDeployed = release.lastDeployed
	release.crdWarnings = nil
	if release.lastDeployed != nil {
		release.crdWarnings = c.cluster.findCRDWarnings(release.lastDeployed.Metadata)
	}

	if release.name == "" {
		release.name = c.records.GetReleaseObjectName(release.id)
	}
	release.name = release.resolveName(history)

	metadata := release.findLatestMetadata(history)
	if metadata == nil {
		snapshot.Policy = storage.Policy{Name: release.name, Tier: unknownTier}
		snapshot.Desired.Options = storage.RolloutOptions{Timeout: spec.DefaultTimeout, Wait: true}
		return
	}
	snapshot.Policy = metadata.Policy
	snapshot.Desired = metadata.Desired
	if metadata.RolledBackUpgrade != nil {
		snapshot.Desired = metadata.RolledBackUpgrade.Desired
	}
	snapshot.NeedsCRDRepair = c.cluster.needsCRDRepair(metadata)
}

// observeUnplannedRelease adjusts the stored policy of a release that is not in the plan. Before the first plan, that
// is every release.
func (c *Controller) observeUnplannedRelease(release *trackedRelease, snapshot *state.Snapshot) {
	c.variables.stopWatching(release.id)
	policy := &snapshot.Policy
	if !policy.RequiresApproval() {
		policy.RemovalHold = release.removalApprovalReason
	}
	if c.plan == nil {
		return
	}
	// Deleting release.yaml also ends its `paused: true`. If the plan has validation errors, the file may still exist,
	// so the pause stays.
	policy.Paused = policy.Paused && len(c.plan.ValidationErrors) > 0
	// An entry of `remove` that predates the deletion does not approve it. See storage.Policy.StaleApproval.
	isListed := slices.Contains(c.plan.ApprovedRemovals, release.name)
	policy.StaleApproval = policy.StaleApproval && isListed
	snapshot.IsRemovalApproved = c.plan.Teardown || isListed && !policy.StaleApproval
}

// observePlannedRelease sets the policy and the desired revision of a release with a valid spec.
func (c *Controller) observePlannedRelease(release *trackedRelease, snapshot *state.Snapshot) {
	planned := release.planned
	release.removalApprovalReason = storage.RemovalHold{}
	snapshot.Policy = storage.Policy{
		Name:          planned.Name,
		Tier:          planned.Tier,
		TierName:      c.plan.Tiers[planned.Tier],
		Needs:         planned.Needs,
		Drift:         planned.Drift,
		Paused:        planned.Paused,
		StaleApproval: slices.Contains(c.plan.ApprovedRemovals, planned.Name),
	}
	snapshot.Desired.Options = getRolloutOptions(planned)
	values, err := c.variables.resolveVariables(release.id, planned.LiveVars)
	if err != nil {
		snapshot.VariableError = err.Error()
		return
	}
	digest, err := planned.ComputeDigest(values)
	if err != nil {
		snapshot.ValidationError = err.Error()
		return
	}
	release.variableValues = values
	release.variablesWaitStart = time.Time{}
	snapshot.Desired.Inputs = getInputs(planned, digest)
}

func getRolloutOptions(planned *plan.Release) storage.RolloutOptions {
	return storage.RolloutOptions{
		Timeout:           planned.Timeout,
		Wait:              planned.Wait,
		Rollback:          planned.Rollback,
		Recreate:          planned.Recreate,
		DropUnknownFields: planned.DropUnknownFields,
	}
}

func getInputs(planned *plan.Release, valuesDigest string) storage.Inputs {
	inputs := storage.Inputs{Values: valuesDigest}
	if planned.Source != nil {
		inputs.Chart = planned.Source.Key
	}
	return inputs
}

// invalidateStaleResults discards the gate, the render and the backoff state of release. Each is discarded only if it
// was computed for a desired state that snapshot no longer has.
func (c *Controller) invalidateStaleResults(release *trackedRelease, snapshot *state.Snapshot) {
	previous := &release.snapshot
	isAddedOrRemoved := snapshot.IsPlanned != previous.IsPlanned
	if isAddedOrRemoved {
		release.gate = gate{value: state.GateUnevaluated}
	}
	isSpecChanged := snapshot.Desired.Inputs != previous.Desired.Inputs || snapshot.ValidationError != previous.ValidationError
	if isAddedOrRemoved || isSpecChanged {
		release.rendered = nil
		release.changedGeneration = c.planGeneration
		hasNothingToPrune := release.decision.IsConverged && len(c.listPrunableObjects(release, snapshot.History)) == 0
		c.transfers.recordChange(release.id, c.planGeneration, hasNothingToPrune)
	}
	if release.failure != nil && (isAddedOrRemoved || !release.failure.Desired.Satisfies(snapshot.Desired)) {
		release.resetRenderAndBackoff()
	}
}
