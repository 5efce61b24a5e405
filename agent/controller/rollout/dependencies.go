package rollout

import (
	"context"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/spec"
)

// dependencies holds everything through which the controller reaches the cluster. The simulation in this
// package's tests replaces the interfaces.
type dependencies struct {
	records   recordStore
	engine    actionEngine
	drift     driftCorrector
	cluster   clusterView
	variables *variableResolver
}

// recordStore is the cached view of the Helm records. No method blocks.
type recordStore interface {
	GetHistory(id kube.Release) storage.History
	ListManaged() []kube.Release
	IsManaged(id kube.Release) bool
	IsContentChecked(revision storage.Revision) bool
	GetCheckpoint(id kube.Release) v1alpha1.Checkpoint
	GetPendingChange(id kube.Release) v1alpha1.PendingChange
	GetReleaseObjectName(id kube.Release) string
	RevokeRecords(id kube.Release)
}

// actionEngine performs the actions that the state machine selects.
type actionEngine interface {
	LoadObjects(ctx context.Context, request action.Request, version int) (action.Result, error)
	Verify(ctx context.Context, request action.Request, content *action.Content) error
	UpdateMetadata(ctx context.Context, request action.Request, metadata storage.RevisionMetadata) error
	Render(ctx context.Context, request action.Request, content action.Content, createCRDs bool) (*action.RenderedRelease, error)
	WaitForDeployed(ctx context.Context, request action.Request) error
	PruneObjects(ctx context.Context, request action.Request) error
	Deploy(ctx context.Context, request action.Request, rendered *action.RenderedRelease) (action.Result, error)
	Resume(ctx context.Context, request action.Request) (action.Result, error)
	RollBack(ctx context.Context, request action.Request, version int, metadata *storage.RevisionMetadata,
		failedUpgrade *storage.FailedUpgrade) (action.Result, error)
	Uninstall(ctx context.Context, request action.Request, isApproved bool) error
}

// driftCorrector keeps the objects of deployed releases equal to their manifests.
type driftCorrector interface {
	Run(ctx context.Context) error
	SetDesiredObjects(id kube.Release, name string, objects []object.Rendered, policy spec.Drift)
	SuspendRelease(id kube.Release)
	ResumeRelease(id kube.Release)
	HasCheckedAllObjects() bool
}

// clusterView queries the cached API discovery and CRDs. No method blocks.
type clusterView interface {
	matchesCapabilities(queries map[string]bool) bool
	isRenderOutdated(rendered *action.RenderedRelease) bool
	needsCRDRepair(metadata *storage.RevisionMetadata) bool
	findCRDWarnings(metadata *storage.RevisionMetadata) []string
	// resolveObjectScopes clears the namespace of cluster-scoped objects. isComplete is false if the API server does
	// not serve one of their kinds yet.
	resolveObjectScopes(objects []object.Rendered) (scoped []object.Rendered, isComplete bool)
}

// informerView implements clusterView on the agent's watches.
type informerView struct{ cluster *informer.Cluster }

func (v informerView) matchesCapabilities(queries map[string]bool) bool {
	return v.cluster.Mapper.MatchesCapabilities(queries)
}

func (v informerView) isRenderOutdated(rendered *action.RenderedRelease) bool {
	return rendered.IsOutdated(v.cluster.Mapper)
}

func (v informerView) needsCRDRepair(metadata *storage.RevisionMetadata) bool {
	return metadata.NeedsCRDRepair(v.cluster)
}

func (v informerView) findCRDWarnings(metadata *storage.RevisionMetadata) []string {
	return metadata.FindCRDWarnings(v.cluster)
}

func (v informerView) resolveObjectScopes(objects []object.Rendered) ([]object.Rendered, bool) {
	return object.ResolveScopes(v.cluster.Mapper, objects)
}
