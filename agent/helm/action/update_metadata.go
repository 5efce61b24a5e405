package action

import (
	"context"

	"cairn.dev/cairn/agent/helm/storage"
)

// UpdateMetadata replaces the metadata of the newest revision, and cleans up the history. It creates no revision.
func (e *Engine) UpdateMetadata(ctx context.Context, request Request, metadata storage.RevisionMetadata) error {
	return e.runOperation(ctx, request, func(op *operation) error {
		if err := op.updateLastMetadata(ctx, &metadata); err != nil {
			return err
		}
		return op.cleanUpHistory(ctx, nil)
	})
}
