package rollout

import (
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/spec"
)

// driftRegistration holds the arguments with which a release was last passed to drift correction.
type driftRegistration struct {
	version int
	// policy has only its Name and Drift fields set.
	policy storage.Policy
	// isComplete is false if the release was never registered, or if the cluster did not serve one of its kinds.
	isComplete bool
}

// registerObjects passes the objects that the release declares to drift correction and to the transferTracker.
func (c *Controller) registerObjects(release *trackedRelease) {
	if len(release.snapshot.History) == 0 && release.task == nil {
		release.deployedResult = action.Result{}
	}
	c.registerForDriftCorrection(release)
	c.registerForTransfer(release)
}

func (c *Controller) unregisterObjects(release *trackedRelease) {
	c.drift.SetDesiredObjects(release.id, release.name, nil, spec.Drift{})
	c.drift.ResumeRelease(release.id)
	c.transfers.deleteRelease(release.id)
}

func (c *Controller) registerForDriftCorrection(release *trackedRelease) {
	snapshot, loaded := &release.snapshot, &release.deployedResult
	policy := storage.Policy{Name: release.name, Drift: snapshot.Policy.Drift}
	current := snapshot.History.FindCurrentDeployed()
	// Drift is corrected only if loaded is the newest revision, that revision is deployed, and there is no pause.
	if current == nil || current.Version != loaded.Version || snapshot.IsPaused() {
		policy.Drift.Mode = spec.DriftOff
	}
	previous := release.driftRegistration
	if previous.isComplete && previous.version == loaded.Version && previous.policy.Equal(policy) {
		return
	}
	objects, isComplete := c.cluster.resolveObjectScopes(loaded.Objects)
	loaded.Objects = objects
	if loaded.Version != 0 {
		release.lastDeployedObjects = objects
	}
	release.driftRegistration = driftRegistration{version: loaded.Version, policy: policy, isComplete: isComplete}
	c.drift.SetDesiredObjects(release.id, release.name, objects, policy.Drift)
}

// registerForTransfer records which objects the release declares, and which it is taking over from other releases.
func (c *Controller) registerForTransfer(release *trackedRelease) {
	var incomingKeys []kube.Key
	if last := release.snapshot.History.Last(); last != nil && last.Metadata != nil {
		incomingKeys = last.Metadata.TransferredObjects
	}
	switch {
	// With validation errors, git may still declare a release that the plan lacks, so the release keeps its objects.
	case release.snapshot.IsRemoved() && len(c.plan.ValidationErrors) == 0:
		c.transfers.setDeclaredObjects(release.id, nil)
		incomingKeys = nil
	case release.rendered != nil && release.rendered.Objects != nil:
		c.transfers.setDeclaredObjects(release.id, release.rendered.Objects)
	case release.deployedResult.Version != 0:
		c.transfers.setDeclaredObjects(release.id, release.deployedResult.Objects)
	default:
		c.transfers.setObjectsUnknown(release.id)
	}
	c.transfers.setIncomingObjects(release.id, incomingKeys)
}
