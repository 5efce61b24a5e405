package rollout

import (
	"cmp"
	"slices"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/plan"
)

// trackedRelease is the controller's in-memory state for one release. A restarted agent rebuilds it from the cluster.
type trackedRelease struct {
	id kube.Release
	// name is the release's name in git, which may differ from its Helm name.
	name string
	// planned is nil if the current plan does not contain the release.
	planned *plan.Release

	// These fields are written by observeRelease.
	snapshot       state.Snapshot
	variableValues map[string]any
	lastDeployed   *state.DeployedRevision
	checkpoint     v1alpha1.Checkpoint
	crdWarnings    []string

	// These fields are written when an action is selected and started.
	decision         state.Decision
	loggedTransition state.Transition
	task             *task

	// These fields hold the results of tasks.
	// deployedResult holds the version and the objects of the deployed revision, once they are in memory.
	deployedResult action.Result
	rendered       *action.RenderedRelease
	failure        *state.Failure
	// conflictCount is the number of tasks that have ended with storage.ErrHistoryChanged since the last other error.
	conflictCount int
	// isCRDCreationDeferred is true if rendered was produced during a pause or outside the deployment window.
	isCRDCreationDeferred bool
	// verifiedGeneration is the last Controller.planGeneration whose inputs state.ActionVerify compared with the
	// record.
	verifiedGeneration int
	// removalApprovalReason is why the uninstall needs approval, until the Helm record stores that.
	removalApprovalReason storage.RemovalHold

	// These fields determine and record the release's position in the rollout order.
	gate gate
	// changedGeneration is the plan generation in which the release's inputs last changed.
	changedGeneration int
	pendingChange     v1alpha1.PendingChange
	// orderWaitStart is when a change that another commit made in an earlier tier began to block the release, or zero.
	orderWaitStart time.Time
	// variablesWaitStart is when the gate opened while a live variable (a value that is read from a cluster
	// object) had no value, or zero.
	variablesWaitStart time.Time

	// lastDeployedObjects caches the objects of the last deployed revision, so that they are still known after the
	// release's Helm records are deleted.
	lastDeployedObjects []object.Rendered
	driftRegistration   driftRegistration
	publishedStatus     *v1alpha1.ReleaseStatus
}

// gate is a state.Gate with the status message that explains it.
type gate struct {
	value   state.Gate
	message string
}

// trackRelease returns the state of the release with this id, and creates it if necessary.
func (c *Controller) trackRelease(id kube.Release) *trackedRelease {
	if c.releases[id] == nil {
		c.releases[id] = &trackedRelease{id: id}
	}
	return c.releases[id]
}

func (c *Controller) untrackRelease(release *trackedRelease) {
	c.unregisterObjects(release)
	c.variables.stopWatching(release.id)
	if c.plan != nil {
		c.records.RevokeRecords(release.id)
	}
	delete(c.releases, release.id)
}

// findLatestMetadata returns the newest metadata that this agent wrote for the release, or nil.
func (r *trackedRelease) findLatestMetadata(history storage.History) *storage.RevisionMetadata {
	for _, revision := range slices.Backward(history) {
		if revision.Metadata != nil {
			return revision.Metadata
		}
	}
	if r.lastDeployed != nil {
		return r.lastDeployed.Metadata
	}
	return nil
}

// resolveName returns the release's name from the plan or, if the plan does not contain it, from its records.
func (r *trackedRelease) resolveName(history storage.History) string {
	if r.planned != nil {
		return r.planned.Name
	}
	if metadata := r.findLatestMetadata(history); metadata != nil {
		return metadata.Policy.Name
	}
	return cmp.Or(r.name, r.id.Name)
}

// resetRenderAndBackoff discards the render and the backoff state, which belong to one desired revision.
func (r *trackedRelease) resetRenderAndBackoff() {
	r.rendered = nil
	r.conflictCount = 0
	r.failure = nil
	r.snapshot.Failure = nil
}

// classifyProgress returns the release's progress if its gate has the given value.
func (r *trackedRelease) classifyProgress(gate state.Gate) state.Progress {
	timeout := r.snapshot.Desired.Options.Timeout
	activity := state.Activity{
		Decision:              r.decision,
		Gate:                  gate,
		HaveVariablesTimedOut: !r.variablesWaitStart.IsZero() && time.Since(r.variablesWaitStart) >= timeout,
	}
	if r.task != nil {
		activity.Task = &r.task.Task
	}
	return state.ClassifyProgress(&r.snapshot, activity)
}
