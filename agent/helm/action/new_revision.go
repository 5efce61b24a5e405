package action

import (
	"context"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube/object"
)

// runNewRevision validates record, stores it as the next revision with a pending status, and runs its phases.
// objects holds the objects of the record's manifest.
func (o *operation) runNewRevision(
	ctx context.Context, record *storage.Record, objects []object.Rendered, inventory revisionInventory,
) (Result, error) {
	runner := o.newRunner(record, objects, inventory)
	if err := runner.runPreflight(ctx); err != nil {
		return Result{}, err
	}
	runner.initializeRecord()
	// The helm CLI may have changed the release while this operation was queued or rendering.
	if err := o.checkHistoryUnchanged(); err != nil {
		return Result{}, err
	}
	o.request.Events.OnFirstWrite()
	if err := o.markInterrupted(ctx, inventory.latest); err != nil {
		return Result{}, err
	}
	// An adopted revision is signed only now, so that it stays with its previous tool if the rollout cannot start.
	if o.request.History.GetAgentNamespace() == "" && inventory.getDeployedMetadata() != nil {
		if err := o.signVerifiedRecord(ctx, inventory.deployed); err != nil {
			return Result{}, err
		}
	}
	record.Metadata.Serial = o.store.AllocateSerial(o.request.ID)
	record.Metadata.ContentDigest = record.ComputeContentDigest()
	setPendingStatus(record)
	if err := o.createRecord(ctx, record); err != nil {
		return Result{}, err
	}
	return runner.runAndStoreOutcome(ctx)
}

// initializeRecord sets the fields of a new record that depend on the earlier revisions.
func (r *revisionRunner) initializeRecord() {
	metadata := r.record.Metadata
	if !r.options.keepTransferredObjects {
		metadata.TransferredObjects = filterSlice(metadata.TransferredObjects, r.isDeclared)
	}
	metadata.PendingPrune = r.listDroppedKeys()
	// A Secret that the revision no longer declares stays in GeneratedSecrets until it is pruned, which a later
	// revision may do.
	droppedSecrets := r.inventory.filterGeneratedSecrets(metadata.PendingPrune)
	metadata.GeneratedSecrets = slices.Concat(metadata.GeneratedSecrets, droppedSecrets)

	r.record.Version = r.op.request.History.GetNextVersion()
	r.record.InheritLabels(r.inventory.latest)
	info := &r.record.Info
	info.LastDeployed = helmtime.Now()
	info.FirstDeployed = info.LastDeployed
	info.Deleted = helmtime.Time{}
	if r.inventory.latest != nil {
		info.FirstDeployed = r.inventory.latest.Info.FirstDeployed
	}
}

// markInterrupted gives a final status to a record that is still pending or uninstalling, because Helm treats such a
// record as a lock on the release. record may be nil.
func (o *operation) markInterrupted(ctx context.Context, record *storage.Record) error {
	switch {
	case record == nil:
		return nil
	case record.State() == storage.Pending:
		setStatus(record, release.StatusFailed, "Interrupted")
	case record.State() == storage.Uninstalling:
		setStatus(record, release.StatusUninstalled, "Uninstall interrupted")
	default:
		return nil
	}
	return o.updateRecord(ctx, record)
}
