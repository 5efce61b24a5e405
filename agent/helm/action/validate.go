package action

import (
	"context"
	"errors"

	"cairn.dev/cairn/agent/kube"
)

// runPreflight calls resolveTargets and validates the objects of a new revision, before the revision is stored.
// If the revision has pre hooks, a kind that the API server does not serve is resolved later, because a hook may define
// it.
func (r *revisionRunner) runPreflight(ctx context.Context) error {
	isResumed := r.record == r.inventory.latest && r.record != r.inventory.deployed
	if r.options.restoreCRDFields && !isResumed {
		if err := r.restoreDroppedCRDFields(ctx); err != nil {
			r.addWarning(err.Error()) // The error must not block the rollback.
		}
	}
	r.flushPendingWarnings()
	err := r.op.retryTransient(ctx, func() error {
		err := r.resolveTargets(ctx)
		if errors.Is(err, kube.ErrNotServed) && len(r.listPreHooks()) > 0 {
			return nil
		}
		return err
	})
	// A resumed revision is already stored. A validation error here would leave it pending, whereas an error from a
	// write marks it as failed, so that it is rolled back.
	if err != nil || isResumed {
		return err
	}
	if err := r.validateFields(ctx); err != nil || r.isRedeploy() {
		return err
	}
	return r.op.validateNamespacesBeforeHooks(ctx, r.objects, r.listPreHooks())
}

// validateAfterHooks validates what runPreflight could not validate before the pre hooks had run: the objects of kinds
// that the hooks define, and the namespaces that the hooks may have created.
func (r *revisionRunner) validateAfterHooks(ctx context.Context) error {
	if len(r.listPreHooks()) == 0 || r.isRedeploy() {
		return nil
	}
	// r.targets is nil if runPreflight found a kind that was not served, and so skipped its objects.
	if r.targets == nil {
		if err := r.newFieldValidator().validateObjects(ctx, r.objects, false /* isHook */); err != nil {
			return err
		}
	}
	return r.op.validateNamespaces(ctx, r.objects)
}

func (r *revisionRunner) validateFields(ctx context.Context) error {
	hookObjects, err := parseHooks(r.record.Hooks, r.op.request.ID.Namespace)
	if err != nil && !r.isRedeploy() {
		return err
	}
	validator := r.newFieldValidator()
	if err := validator.validateObjects(ctx, r.objects, false /* isHook */); err != nil {
		return err
	}
	return validator.validateObjects(ctx, hookObjects, true /* isHook */)
}

// withFieldValidation returns the context for the revision's writes. See fieldValidator.withUnknownFieldHandler.
func (r *revisionRunner) withFieldValidation(ctx context.Context) context.Context {
	isHook := func(key kube.Key) bool { return !r.isDeclared(key) }
	return r.newFieldValidator().withUnknownFieldHandler(ctx, isHook)
}

// isRedeploy reports whether the revision's content has been deployed before, so that validation must not block it.
func (r *revisionRunner) isRedeploy() bool {
	return r.op.request.IsRepair || r.options.relaxValidation || r.record == r.inventory.deployed
}
