package action

import (
	"context"
)

// WaitForDeployed waits for the objects of a rollback that ended before they were ready, and then clears
// RevisionMetadata.Unready. It creates no revision.
func (e *Engine) WaitForDeployed(ctx context.Context, request Request) error {
	return e.runOperation(ctx, request, func(op *operation) error {
		inventory, err := op.loadInventory(ctx)
		if err != nil {
			return err
		}
		record := inventory.latest
		if !record.HasAuthenticMetadata() {
			return op.newModifiedError(record.Version)
		}
		runner := op.newRunner(record, request.Deployed.Objects, inventory)
		if err := op.retryTransient(ctx, func() error { return runner.resolveTargets(ctx) }); err != nil {
			return err
		}
		if err := runner.waitForReady(ctx); err != nil {
			return err
		}
		record.Metadata.Unready = false
		return op.updateLastMetadata(ctx, record.Metadata)
	})
}
