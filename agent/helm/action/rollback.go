package action

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube/object"
)

// ErrNoRollbackSource is returned by RollBack if the target revision is missing or is not authentic. A record is
// authentic if this agent signed it and it is not a replay of an older record (see storage.Trust).
var ErrNoRollbackSource = errors.New("the Helm revision to roll back to is missing or was modified")

// RollBack creates a revision with the content of the revision targetVersion. targetMetadata is the caller's copy of
// that revision's metadata, for a record that has lost it. failedUpgrade is the upgrade that the rollback reverts.
// Both may be nil.
func (e *Engine) RollBack(
	ctx context.Context, request Request, targetVersion int,
	targetMetadata *storage.RevisionMetadata, failedUpgrade *storage.FailedUpgrade,
) (result Result, err error) {
	err = e.runOperation(ctx, request, func(op *operation) error {
		inventory, err := op.loadInventory(ctx)
		if err != nil {
			return err
		}
		target, objects, err := op.loadRollbackTarget(ctx, targetVersion, targetMetadata)
		if err != nil {
			return err
		}
		metadata := op.newRollbackMetadata(cmp.Or(targetMetadata, target.Metadata, &storage.RevisionMetadata{}))
		if latestMetadata := cmp.Or(inventory.latest.Metadata, targetMetadata); latestMetadata != nil {
			metadata.TransferredObjects = slices.Clone(latestMetadata.TransferredObjects)
		}
		if failedUpgrade != nil {
			metadata.RolledBackUpgrade = new(*failedUpgrade)
		}
		result, err = op.runNewRevision(ctx, target.CloneForNewRevision(metadata), objects, inventory)
		return err
	})
	return result, err
}

// loadRollbackTarget returns the record and the objects of a revision, if the record is authentic or its content
// matches the digest in metadata. metadata may be nil.
func (o *operation) loadRollbackTarget(
	ctx context.Context, version int, metadata *storage.RevisionMetadata,
) (*storage.Record, []object.Rendered, error) {
	cached := o.request.Deployed.record
	if cached != nil && metadata != nil && cached.Metadata.Serial == metadata.Serial && cached.Version == version {
		objects, err := object.Parse(cached.Manifest, o.request.ID.Namespace)
		return cached.Clone(), objects, err
	}
	record, objects, err := o.loadRevision(ctx, version)
	switch {
	case errors.Is(err, storage.ErrHistoryChanged):
		return nil, nil, ErrNoRollbackSource
	case err != nil:
		return nil, nil, err
	case !record.IsAuthentic && (metadata == nil || metadata.ContentDigest != record.ComputeContentDigest()):
		return nil, nil, ErrNoRollbackSource
	}
	return record, objects, nil
}

// newRollbackMetadata combines the fields of target that describe its content with the request's options and policy.
func (o *operation) newRollbackMetadata(target *storage.RevisionMetadata) *storage.RevisionMetadata {
	desired := o.request.Desired
	desired.Inputs = target.Desired.Inputs
	return &storage.RevisionMetadata{
		Action:            storage.Rollback,
		Desired:           desired,
		Policy:            o.request.Policy,
		Commit:            target.Commit,
		Chart:             target.Chart,
		ChartDigest:       target.ChartDigest,
		StoredChartDigest: target.StoredChartDigest,
		CapabilityQueries: target.CapabilityQueries,
		CRDInventory:      target.CRDInventory,
		Verification:      target.Verification,
		GeneratedSecrets:  target.GeneratedSecrets,
	}
}

// waitAndRecordReadiness waits for the objects, and records in the metadata whether they became ready. It returns no
// error if they did not, so that the revision is stored as deployed and drift correction resumes from it.
func (r *revisionRunner) waitAndRecordReadiness(ctx context.Context) error {
	err := r.waitForReady(ctx)
	if ctx.Err() != nil {
		return err
	}
	metadata := r.record.Metadata
	metadata.Unready = err != nil
	if err != nil && metadata.RolledBackUpgrade != nil {
		message := r.op.engine.redactor.RedactLine(err.Error(), maxCauseLength)
		metadata.RolledBackUpgrade = metadata.RolledBackUpgrade.WithRollbackError(message)
	}
	return nil
}
