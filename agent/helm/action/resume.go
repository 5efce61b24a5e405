package action

import (
	"context"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube/object"
)

// Resume continues the newest revision from the phase in which it was interrupted or failed. The revision keeps its
// number and its manifest, so a retried install is still an install, and generated passwords do not change.
func (e *Engine) Resume(ctx context.Context, request Request) (result Result, err error) {
	err = e.runOperation(ctx, request, func(op *operation) error {
		result, err = op.resumeRevision(ctx)
		return err
	})
	return result, err
}

func (o *operation) resumeRevision(ctx context.Context) (Result, error) {
	inventory, err := o.loadInventory(ctx)
	if err != nil {
		return Result{}, err
	}
	record := inventory.latest
	if !record.HasAuthenticMetadata() || record.State() != o.request.History.Last().State {
		return Result{}, o.newModifiedError(record.Version)
	}
	objects, err := object.Parse(record.Manifest, record.Namespace)
	if err != nil {
		return Result{}, err
	}
	runner := o.newRunner(record, objects, inventory)
	// A user who cleaned up after the failure may have deleted a CRD.
	if err := runner.recreateMissingCRDs(ctx); err != nil {
		return Result{}, err
	}
	if err := runner.runPreflight(ctx); err != nil {
		return Result{}, err
	}
	// A rollback restores the fields of CRDs instead of dropping them, so it needs no warning.
	if !runner.options.restoreCRDFields {
		runner.warnAboutDeferredFieldDrops()
	}
	o.request.Events.OnFirstWrite()

	metadata := record.Metadata
	desired := o.request.Desired
	if metadata.Action == storage.Install && metadata.Failure != "" && !metadata.Desired.Satisfies(desired) {
		// `cairn retry` was run or the rollout options changed, so the failed install runs all its hooks again.
		metadata.Failure = ""
		metadata.CompletedHookEvents = nil
	}
	metadata.Desired.Options = desired.Options
	metadata.Desired.RetryToken = desired.RetryToken
	metadata.Policy = o.request.Policy
	setPendingStatus(record)
	if err := o.updateRecord(ctx, record); err != nil {
		return Result{}, err
	}
	return runner.runAndStoreOutcome(ctx)
}
