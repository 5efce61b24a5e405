package rollout

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/spec"
)

const (
	agentNamespace = "cairn-system"
	renderDuration = 100 * time.Millisecond
	applyDuration  = 2 * time.Second
)

// defect is the fault that the inputs of a simulated release cause.
type defect string

const (
	noDefect defect = ""
	// slowStart makes the release ready shortly before its timeout.
	slowStart   defect = "slowStart"
	neverReady  defect = "neverReady"
	renderFails defect = "renderFails"
	// recordsRejected makes the API server reject every new revision, as a full ResourceQuota does.
	recordsRejected defect = "recordsRejected"
	// recordNameConflict makes every new revision conflict with a Secret that the watch does not deliver.
	recordNameConflict defect = "recordNameConflict"
)

// fakeCluster implements the controller's dependencies and its Reporter in memory. Its state outlives a controller.
type fakeCluster struct {
	// onAction is called with mutex held at the start of each action that modifies objects.
	onAction func(name string, request action.Request)
	// onDeployed is called with mutex held when a revision becomes deployed.
	onDeployed func(id kube.Release, inputs storage.Inputs)

	mutex           sync.Mutex
	onHistoryChange func(kube.Release)
	histories       map[kube.Release]storage.History
	defectsByDigest map[string]defect
	// hasClaims marks the releases whose uninstall needs approval.
	hasClaims map[kube.Release]bool
	outcome   Outcome
}

func (f *fakeCluster) GetHistory(id kube.Release) storage.History {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.histories[id]
}

func (f *fakeCluster) ListManaged() []kube.Release {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Collect(maps.Keys(f.histories))
}

func (f *fakeCluster) GetPendingChange(id kube.Release) v1alpha1.PendingChange {
	if status := f.getOutcome().Releases[id.Name]; status != nil {
		return status.PendingChange
	}
	return v1alpha1.PendingChange{}
}

func (f *fakeCluster) getOutcome() Outcome {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.outcome
}

func (f *fakeCluster) PublishOutcome(outcome Outcome) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if outcome.Releases != nil {
		f.outcome = outcome
	}
}

func (f *fakeCluster) IsManaged(id kube.Release) bool { return len(f.GetHistory(id)) > 0 }

// storeRevision appends revision to the history if revision.Version is 0, and otherwise replaces the newest revision.
func (f *fakeCluster) storeRevision(id kube.Release, revision storage.Revision) storage.Revision {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	history := slices.Clone(f.histories[id])
	if revision.Version == 0 {
		revision.Version = len(history) + 1
		history = append(history, revision)
	}
	if revision.State == storage.Deployed {
		for i := range history {
			if history[i].State == storage.Deployed {
				history[i].State = storage.Superseded
			}
		}
		f.onDeployed(id, revision.Metadata.Desired.Inputs)
	}
	history[len(history)-1] = revision
	f.histories[id] = history
	f.onHistoryChange(id)
	return revision
}

func (f *fakeCluster) getDefect(inputs storage.Inputs) defect {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.defectsByDigest[inputs.Values]
}

func (f *fakeCluster) recordAction(name string, request action.Request) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.onAction(name, request)
}

func (f *fakeCluster) createRevision(
	ctx context.Context, request action.Request, metadata storage.RevisionMetadata,
) (action.Result, error) {
	// The delay simulates the API request. Without it, a busy loop would keep the fake clock from advancing.
	time.Sleep(time.Millisecond)
	switch f.getDefect(request.Desired.Inputs) {
	case recordsRejected:
		return action.Result{}, errors.New("exceeded quota: count/secrets")
	case recordNameConflict:
		return action.Result{}, storage.ErrHistoryChanged
	default:
		return f.runRevision(ctx, request, storage.Revision{AgentNamespace: agentNamespace}, metadata)
	}
}

// runRevision stores revision as pending, and then as deployed, failed or interrupted.
func (f *fakeCluster) runRevision(ctx context.Context, request action.Request, revision storage.Revision,
	metadata storage.RevisionMetadata) (result action.Result, err error) {
	metadata.Policy = request.Policy
	metadata.Desired.Options = request.Desired.Options
	revision.State, revision.Metadata = storage.Pending, new(metadata)
	revision = f.storeRevision(request.ID, revision)

	inputsDefect := f.getDefect(metadata.Desired.Inputs)
	timeout := request.Desired.Options.Timeout
	durations := map[defect]time.Duration{noDefect: applyDuration, slowStart: timeout - time.Second, neverReady: timeout}
	revision.State = storage.Failed
	switch err = retry.Sleep(ctx, durations[inputsDefect]); {
	case err != nil:
		metadata.Failure = ""
	case inputsDefect == neverReady:
		metadata.Failure = "not ready"
		err = errors.New(metadata.Failure)
	default:
		metadata.Failure = ""
		revision.State = storage.Deployed
		result.Version = revision.Version
	}
	revision.Metadata = &metadata
	f.storeRevision(request.ID, revision)
	return result, err
}

func (f *fakeCluster) Render(
	ctx context.Context, request action.Request, _ action.Content, _ bool,
) (*action.RenderedRelease, error) {
	if err := retry.Sleep(ctx, renderDuration); err != nil {
		return nil, err
	}
	if f.getDefect(request.Desired.Inputs) == renderFails {
		f.recordAction("render", request)
		return nil, errors.New("chart not found")
	}
	return &action.RenderedRelease{ChartDigest: "chart", Objects: []object.Rendered{}}, nil
}

func (f *fakeCluster) Deploy(ctx context.Context, request action.Request, _ *action.RenderedRelease) (action.Result, error) {
	f.recordAction("deploy", request)
	metadata := storage.RevisionMetadata{Action: storage.Upgrade, Desired: request.Desired}
	if request.History.FindLastSuccessful() == nil {
		metadata.Action = storage.Install
	}
	return f.createRevision(ctx, request, metadata)
}

func (f *fakeCluster) Resume(ctx context.Context, request action.Request) (action.Result, error) {
	f.recordAction("resume", request)
	last := request.History.Last()
	return f.runRevision(ctx, request, *last, *last.Metadata)
}

func (f *fakeCluster) RollBack(ctx context.Context, request action.Request, version int, _ *storage.RevisionMetadata,
	failedUpgrade *storage.FailedUpgrade) (action.Result, error) {
	f.recordAction("rollback", request)
	target := request.History[version-1].Metadata
	return f.createRevision(ctx, request,
		storage.RevisionMetadata{Action: storage.Rollback, Desired: target.Desired, RolledBackUpgrade: failedUpgrade})
}

func (f *fakeCluster) Uninstall(ctx context.Context, request action.Request, isApproved bool) error {
	if f.hasClaims[request.ID] && !isApproved {
		return action.ApprovalRequiredError{Claims: []kube.Key{kube.PersistentVolumeClaims.NewKey(request.ID.Namespace, "data")}}
	}
	f.recordAction("uninstall", request)
	if err := retry.Sleep(ctx, applyDuration); err != nil {
		return err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	delete(f.histories, request.ID)
	return nil
}

func (f *fakeCluster) UpdateMetadata(_ context.Context, request action.Request, metadata storage.RevisionMetadata) error {
	revision := *request.History.Last()
	revision.Metadata = &metadata
	f.storeRevision(request.ID, revision)
	return nil
}

func (f *fakeCluster) LoadObjects(_ context.Context, _ action.Request, version int) (action.Result, error) {
	return action.Result{Version: version}, nil
}

// The simulation has no unauthenticated records, CRDs or objects, so the remaining methods have nothing to do.

func (*fakeCluster) Verify(context.Context, action.Request, *action.Content) error { return nil }
func (*fakeCluster) WaitForDeployed(context.Context, action.Request) error         { return nil }
func (*fakeCluster) PruneObjects(context.Context, action.Request) error            { return nil }
func (*fakeCluster) IsContentChecked(storage.Revision) bool                        { return true }
func (*fakeCluster) GetCheckpoint(kube.Release) v1alpha1.Checkpoint                { return v1alpha1.Checkpoint{} }
func (*fakeCluster) GetReleaseObjectName(id kube.Release) string                   { return id.Name }
func (*fakeCluster) RevokeRecords(kube.Release)                                    {}
func (*fakeCluster) matchesCapabilities(map[string]bool) bool                      { return true }
func (*fakeCluster) isRenderOutdated(*action.RenderedRelease) bool                 { return false }
func (*fakeCluster) needsCRDRepair(*storage.RevisionMetadata) bool                 { return false }
func (*fakeCluster) findCRDWarnings(*storage.RevisionMetadata) []string            { return nil }
func (*fakeCluster) resolveObjectScopes([]object.Rendered) ([]object.Rendered, bool) {
	return nil, true
}
func (*fakeCluster) ReportDrift(string, v1alpha1.Drift)         {}
func (*fakeCluster) ResolveDrift(string, string)                {}
func (*fakeCluster) ReportRetainedObject(string, kube.Key)      {}
func (*fakeCluster) ReportSkippedCRDDowngrade(string, kube.Key) {}
func (*fakeCluster) ReportUninstall(string)                     {}

// noopDriftCorrector implements driftCorrector for a cluster without objects.
type noopDriftCorrector struct{}

func (noopDriftCorrector) Run(context.Context) error                                             { return nil }
func (noopDriftCorrector) SetDesiredObjects(kube.Release, string, []object.Rendered, spec.Drift) {}
func (noopDriftCorrector) SuspendRelease(kube.Release)                                           {}
func (noopDriftCorrector) ResumeRelease(kube.Release)                                            {}
func (noopDriftCorrector) HasCheckedAllObjects() bool                                            { return true }
