package action

import (
	"context"
)

// LoadObjects reads the objects that a revision declares. The revision must be authentic: signed by this agent, and not
// a replay of an older record (see storage.Trust). The result omits the objects in
// storage.Verification.ExcludedObjects.
func (e *Engine) LoadObjects(ctx context.Context, request Request, version int) (result Result, err error) {
	err = e.runOperation(ctx, request, func(op *operation) error {
		record, objects, err := op.loadRevision(ctx, version)
		if err != nil {
			return err
		}
		if !record.HasAuthenticMetadata() {
			return op.newModifiedError(version)
		}
		trusted, _ := splitByTrust(record, objects)
		result = newResult(record, trusted)
		return nil
	})
	return result, err
}
