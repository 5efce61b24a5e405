package action

import (
	"context"
	"errors"
	"fmt"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// applyTarget is an object to apply, with the API resource that serves it.
type applyTarget struct {
	desired  apply.DesiredObject
	resource kube.Resource
}

// applyError is the failure to apply the object that key identifies.
type applyError struct {
	key   kube.Key
	cause error
}

func (e applyError) Error() string { return e.cause.Error() }
func (e applyError) Unwrap() error { return e.cause }

// resolveTargets sets r.targets. It returns an error if a kind is not served, or if an object belongs to another
// release. CRDs are not targets, because they are written before the revision's phases run (see crds.go).
func (r *revisionRunner) resolveTargets(ctx context.Context) error {
	r.targets = nil
	mapKind := r.op.cluster.Mapper.MapExactVersion
	if r.options.allowRemovedAPIVersions {
		mapKind = r.op.cluster.Mapper.MapAnyVersion
	}
	var targets []applyTarget
	for i, desired := range apply.BuildDesiredObjects(r.op.request.ID, r.objects, r.op.request.Policy.Drift) {
		resource, err := mapKind(desired.GroupKind(), desired.Version)
		if desired.Is(kube.CRDs) || r.options.allowRemovedAPIVersions && errors.Is(err, kube.ErrNotServed) {
			continue
		}
		if err != nil {
			return fmt.Errorf("%s: %w", desired.Key, err)
		}
		desired.Previous = r.inventory.deployedBodies[desired.Key]
		desired.Attempted = r.inventory.attemptedBodies[desired.Key]
		desired.Key = resource.NewKey(desired.Namespace, desired.Name)
		r.objects[i] = desired.Rendered
		r.declaredKeys[desired.Key] = true
		targets = append(targets, applyTarget{desired: desired, resource: resource})
		r.op.cluster.GetObjectCache(resource) // This starts the watch, so that all caches sync in parallel.
	}
	for _, target := range targets {
		if err := r.checkOwnership(ctx, target); err != nil {
			return err
		}
	}
	r.targets = targets
	return nil
}

// getSummary returns the cached summary of the target's live object.
func (r *revisionRunner) getSummary(target applyTarget) (summary informer.ObjectSummary, exists bool) {
	return r.op.cluster.GetObjectCache(target.resource).Get(target.desired.Key)
}

// applyObjects applies the objects in Helm's install order. Adjacent objects of one kind are applied in parallel.
func (r *revisionRunner) applyObjects(ctx context.Context) error {
	if err := r.validateAfterHooks(ctx); err != nil {
		return err
	}
	return r.op.retryTransient(ctx, func() error {
		if r.targets == nil {
			if err := r.resolveTargets(ctx); err != nil {
				return err
			}
		}
		for _, batch := range groupAdjacent(r.targets, func(a, b applyTarget) bool { return a.resource == b.resource }) {
			err := forEachParallel(batch, func(target applyTarget) error {
				if err := r.applyObject(ctx, target); err != nil {
					return applyError{key: target.desired.Key, cause: err}
				}
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// applyObject applies one object. It is safe for concurrent use.
func (r *revisionRunner) applyObject(ctx context.Context, target applyTarget) error {
	desired := target.desired
	// A failed Job runs again only if it is recreated.
	if jobHealth, isKnown := r.op.cluster.GetLastJobStatus(desired.Key); isKnown && jobHealth.State == health.Failed {
		if _, err := r.op.writer.Delete(ctx, desired.Key, r.op.request.ID, false /* waitForPods */); err != nil {
			return err
		}
		r.op.writer.ForgetObject(desired.Key)
		desired.Previous = nil
	}
	desired.Warn = r.addWarning
	if deployed := r.inventory.getDeployedMetadata(); deployed != nil && r.inventory.deployed != r.record {
		desired.PreviousWarnings = deployed.Warnings
	}
	err := r.op.writer.Apply(ctx, target.resource, desired, r.op.request.Desired.Options.Recreate)
	isIgnored := r.options.ignoreProtectedKindErrors && object.IsProtectedKind(desired.Key) ||
		r.options.ignoreOwnerConflicts && errors.Is(err, apply.ErrNotOwned)
	if isIgnored && !retry.IsTransient(err) {
		return nil
	}
	return r.redactError(desired.Rendered, err)
}
