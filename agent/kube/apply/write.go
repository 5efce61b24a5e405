package apply

import (
	"context"
	"fmt"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/retry"
)

// staleResourceVersion is lower than the resourceVersion of any existing object.
const staleResourceVersion = "1"

// createObject creates body, or returns errAlreadyExists. An apply with staleResourceVersion creates a missing object
// and conflicts with an existing one, so no read is needed first.
func (w *Writer) createObject(
	ctx context.Context, resource kube.Resource, body *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	body.SetResourceVersion(staleResourceVersion)
	live, err := w.client.Apply(ctx, resource, body)
	if apierrors.IsConflict(err) || isManagerVersionError(err) {
		return nil, errAlreadyExists
	}
	err = w.markTransientAfterCRDChange(resource, err)
	if !needsFallback(err) {
		return live, err
	}
	if err := w.checkSchemaPropagation(ctx, resource, body); err != nil {
		return nil, err
	}
	body.SetResourceVersion("")
	live, err = w.client.Create(ctx, resource, body)
	if apierrors.IsAlreadyExists(err) {
		return nil, errAlreadyExists
	}
	return live, err
}

// updateRequest holds the parameters of one update of an existing object.
type updateRequest struct {
	mode     writeMode
	resource kube.Resource
	desired  DesiredObject
	live     *unstructured.Unstructured
	// isFromWatch is set if live came from a watch, which may be stale, instead of from a read.
	isFromWatch bool
	// manualFields are fields that a manual field manager, such as kubectl, has written. The update resets or removes
	// them.
	manualFields *fieldpath.Set
}

// newUpdateRequest returns a persistent update that resets no manual fields, for a live object that was just read.
func newUpdateRequest(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) updateRequest {
	return updateRequest{
		mode:         persistentWrite,
		resource:     resource,
		desired:      desired,
		live:         live,
		manualFields: fieldpath.NewSet(),
	}
}

// updateObject updates an existing object and returns the API server's response. It returns a conflict error if
// request.live is stale and the write depends on it.
func (w *Writer) updateObject(ctx context.Context, request updateRequest) (*unstructured.Unstructured, error) {
	body := w.buildRequestBody(request.resource, request.desired, request.live)
	result, err := w.sendUpdate(ctx, request, body)
	if err != nil || request.mode == dryRunWrite || !managedfields.HasOtherManagers(request.live) {
		return result, err
	}
	original := w.buildRequestBody(request.resource, request.desired, nil)
	owners := managedfields.FindAtomicOwners(original, body, request.live, w.buildRules(request.desired, request.live))
	if len(owners) == 0 {
		return result, nil
	}
	return w.restoreOwners(ctx, request.resource, result, owners)
}

// sendUpdate takes ownership of the fields that must be removed, and then applies body, which already has the live
// values that must be preserved. If server-side apply fails, it falls back to a merge patch.
func (w *Writer) sendUpdate(
	ctx context.Context, request updateRequest, body *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	resource := request.resource
	isPersistent := request.mode == persistentWrite
	rules := w.buildRules(request.desired, request.live)
	removals := fieldRemovals{
		adoptable: managedfields.ListAdoptableFields(request.live, request.manualFields, rules),
		obsolete:  managedfields.FindObsolete(body, request.live, rules),
	}
	// If Cairn's last apply used an API version that no longer exists, the next apply would remove no field. The
	// managed fields are therefore moved to the current version first.
	if isPersistent && w.isVersionRemoved(resource, managedfields.GetAppliedVersion(request.live)) {
		if err := w.relabelVersions(ctx, resource, request.live); err != nil {
			return nil, err
		}
	}

	latest := request.live
	var err error
	// Without managed fields, an apply cannot determine which fields to remove.
	if managedfields.IsUntracked(latest) {
		latest, err = w.mergeObject(ctx, request, body, latest, removals)
		if err != nil || !isPersistent {
			return latest, err
		}
	}
	unforced := managedfields.ExcludeForcedFields(removals.adoptable, latest, body)
	if entries := managedfields.TakeOwnership(latest, unforced, removals.obsolete); entries != nil && isPersistent {
		if latest, err = w.setManagedFields(ctx, resource, latest, entries); err != nil {
			return nil, err
		}
	}
	w.setPrecondition(request, body, latest)
	return w.applyWithFallback(ctx, request, body, latest, removals)
}

// setPrecondition sets the resourceVersion of latest on body, so that the apply conflicts with any later write. For a
// workload whose body does not depend on the live object, it sets only the UID. The workload's controller updates the
// status right after each edit, and a conflict with that update would only delay drift correction.
func (w *Writer) setPrecondition(request updateRequest, body, latest *unstructured.Unstructured) {
	isReadFromServer := !request.isFromWatch || latest != request.live
	isOwnedWorkload := request.resource.Group == kube.Deployments.Group &&
		kube.GetOwnerRelease(request.live) == request.desired.Owner
	if request.mode == persistentWrite && isReadFromServer && isOwnedWorkload &&
		reflect.DeepEqual(body, w.buildRequestBody(request.resource, request.desired, nil)) {
		body.SetUID(request.live.GetUID())
		return
	}
	body.SetResourceVersion(latest.GetResourceVersion())
}

// applyWithFallback applies body, and sends a merge patch against latest if that can succeed where the apply failed.
func (w *Writer) applyWithFallback(
	ctx context.Context, request updateRequest, body, latest *unstructured.Unstructured, removals fieldRemovals,
) (*unstructured.Unstructured, error) {
	result, applyErr := w.getClient(request.mode).Apply(ctx, request.resource, body)
	if isManagerVersionError(applyErr) {
		if request.mode == persistentWrite {
			if err := w.relabelVersions(ctx, request.resource, latest); err != nil {
				return nil, err
			}
		}
		return w.mergeObject(ctx, request, body, latest, removals)
	}
	applyErr = w.markTransientAfterCRDChange(request.resource, applyErr)
	if !needsFallback(applyErr) {
		return result, applyErr
	}
	result, mergeErr := w.mergeObject(ctx, request, body, latest, removals)
	if mergeErr == nil || kube.IsApplyUnsupported(applyErr) || retry.IsTransient(mergeErr) {
		return result, mergeErr
	}
	return nil, applyErr
}

// needsFallback reports whether a create or a merge patch may succeed after server-side apply failed with err.
func needsFallback(err error) bool {
	return !retry.IsTransient(err) && (kube.IsApplyUnsupported(err) || apierrors.IsInvalid(err))
}

// markTransientAfterCRDChange marks err as transient while a new schema of resource propagates to the API servers.
// During that time the fallback (a create or a merge patch) would drop a new field without an error.
func (w *Writer) markTransientAfterCRDChange(resource kube.Resource, err error) error {
	definition, _ := w.cluster.Mapper.GetCRD(resource.GroupKind())
	if needsFallback(err) && time.Since(definition.SpecChangedAt) < informer.SchemaPropagationDelay {
		return retry.MarkTransient(fmt.Errorf("its CRD has just changed: %w", err))
	}
	return err
}
