package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// Apply creates or updates the object to match desired. It sends no write for an object that satisfies canSkipWrite. If
// an immutable field has changed and allowReplacement is set, it deletes and recreates the object, unless its kind is
// protected from deletion (see object.IsProtectedKind).
func (w *Writer) Apply(ctx context.Context, resource kube.Resource, desired DesiredObject, allowReplacement bool) error {
	desired = w.pinSchemaState(desired)
	desired.isRollout = true
	err := w.applyObject(ctx, resource, desired)
	if (kube.IsImmutableFieldError(err) || errors.Is(err, errNeedsReplacement)) && !object.IsProtectedKind(desired.Key) {
		if allowReplacement {
			err = w.replaceObject(ctx, resource, desired)
		} else {
			err = fmt.Errorf("an immutable field changed; set `recreate: true` to replace the object: %w", err)
		}
	}
	if err == nil && resource == kube.StatefulSets {
		err = w.syncClaims(ctx, desired)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", desired.Key, err)
	}
	return nil
}

// applyObject writes desired without reading the live object first, if the watch cache shows that this is safe.
func (w *Writer) applyObject(ctx context.Context, resource kube.Resource, desired DesiredObject) error {
	cache := w.cluster.GetObjectCache(resource)
	if err := cache.WaitForSync(ctx); err != nil {
		return err
	}
	summary, exists := cache.Get(desired.Key)
	switch {
	case w.canSkipWrite(desired, summary, exists):
		return nil
	case !exists:
		if err := w.createOwnedObject(ctx, resource, desired); !errors.Is(err, errAlreadyExists) {
			return err
		}
	case w.canSkipRead(desired, summary) && !w.isPreviousVersionRemoved(resource, desired):
		live, err := w.client.Apply(ctx, resource, w.buildRequestBody(resource, desired, nil))
		if err == nil {
			return w.acceptWrite(resource, desired, live)
		}
		if !needsFallback(err) && !isManagerVersionError(err) {
			return err
		}
	}
	return retryOnConflict(func() error { return w.readAndWrite(ctx, resource, desired) })
}

// canSkipWrite reports whether the object is cached as in sync and has no warning about an unapplied change. If desired
// is unchanged since the deployed revision, it also accepts an object that is exempt from drift detection, and a Job
// that was deleted after it finished. exists is false if the object is not in the watch cache; summary is then zero.
func (w *Writer) canSkipWrite(desired DesiredObject, summary informer.ObjectSummary, exists bool) bool {
	if !exists || summary.IsTerminating {
		return desired.isUnchanged() && w.isFinishedJob(desired.Key)
	}
	isInSync := w.IsKnownInSync(desired, summary) && !desired.wasUnapplied(anyPathPrefix)
	return isInSync || desired.IsIgnored() && desired.isUnchanged()
}

// canSkipRead reports whether the request body for desired is independent of the live object with the given summary.
func (w *Writer) canSkipRead(desired DesiredObject, summary informer.ObjectSummary) bool {
	isScaled := w.isAutoscaled(desired) || w.cluster.GetKEDAEvent(desired.Key) == managedfields.KEDAAutoscalerDeleted
	isSoleOwner := summary.Owner == desired.Owner && !summary.HasOtherManagers
	return isSoleOwner && !summary.IsTerminating && len(desired.IgnoredPaths) == 0 && !isScaled
}

// acceptWrite records live, the response to a write, in the caches. During a rollout, it instead returns the error of
// checkWriteResponse if the object must be replaced.
func (w *Writer) acceptWrite(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) error {
	if desired.isRollout {
		if err := w.checkWriteResponse(resource, desired, live); err != nil {
			return err
		}
	}
	w.recordWrite(resource, desired, live)
	return nil
}

// createOwnedObject creates the object of a release and records the response, or returns errAlreadyExists.
func (w *Writer) createOwnedObject(ctx context.Context, resource kube.Resource, desired DesiredObject) error {
	live, err := w.createObject(ctx, resource, w.buildRequestBody(resource, desired, nil))
	if err != nil {
		return err
	}
	return w.acceptWrite(resource, desired, live)
}

// readAndWrite makes one attempt to read the live object, check its owner, and create or update it.
func (w *Writer) readAndWrite(ctx context.Context, resource kube.Resource, desired DesiredObject) error {
	live, err := w.client.Get(ctx, resource, desired.Namespace, desired.Name)
	if apierrors.IsNotFound(err) {
		return w.createOwnedObject(ctx, resource, desired)
	}
	if err != nil {
		return err
	}
	if err := w.checkWritable(desired, live); err != nil {
		return err
	}
	result, err := w.updateObject(ctx, newUpdateRequest(resource, desired, live))
	if apierrors.IsInvalid(err) {
		return w.classifyRejection(resource, desired, live, err)
	}
	if err != nil {
		return err
	}
	return w.acceptWrite(resource, desired, result)
}

// replaceObject deletes and recreates the object, after a dry run has shown that the new one is valid. The pods of
// a StatefulSet are orphaned, so that the new StatefulSet adopts them.
func (w *Writer) replaceObject(ctx context.Context, resource kube.Resource, desired DesiredObject) error {
	_, err := w.getClient(dryRunWrite).Create(ctx, resource, w.buildRequestBody(resource, desired, nil))
	// The existing object still holds its name and, if it is a Service, its cluster IP and node ports.
	if err != nil && !apierrors.IsAlreadyExists(err) && !strings.Contains(err.Error(), "already allocated") {
		return err
	}
	live, err := w.client.MetadataOnly().Get(ctx, resource, desired.Namespace, desired.Name)
	if err != nil {
		return err
	}
	if owner := kube.GetOwnerRelease(live); owner != desired.Owner {
		return newOwnershipError(owner)
	}
	propagation := metav1.DeletePropagationOrphan
	if resource != kube.StatefulSets {
		if object.HasKeepPolicy(live) {
			return errors.New("an immutable field changed, but the object has the annotation " +
				"helm.sh/resource-policy: keep; remove the annotation, or rename the object")
		}
		if err := w.ProtectClaims(ctx, []kube.Key{desired.Key}); err != nil {
			return err
		}
		propagation = metav1.DeletePropagationBackground
	}
	isTerminating, err := w.deleteObject(ctx, resource, live, propagation)
	if err != nil {
		return err
	}
	if isTerminating {
		return retry.MarkTransient(errors.New("it is being deleted, and will be recreated afterwards"))
	}
	return retryOnConflict(func() error { return w.createOwnedObject(ctx, resource, desired) })
}
