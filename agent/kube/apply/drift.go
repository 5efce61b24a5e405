package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// Drift describes how a live object differed from its desired state. It holds no field values.
type Drift struct {
	// IsDeleted is set if the object did not exist.
	IsDeleted bool
	// Paths are the paths of the fields that differed.
	Paths []string
	// RetainedKeys are the paths of the keys that were manually added to a Secret. They are never removed.
	RetainedKeys []string
	// FieldManager names the field managers that made the change, or is "" if the API server recorded none.
	FieldManager string
}

// VerifyInSync reports whether a local comparison shows that live needs no drift correction, and caches a match. It
// sends no request. A result of false does not prove drift, because the API server may have normalized a value.
// CorrectDrift decides that case.
func (w *Writer) VerifyInSync(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) bool {
	if w.isAdoptedByOtherRelease(desired, live) {
		return true // The result is not cached, because that release may stop declaring the object.
	}
	w.RecordForeignFields(resource, desired, live)
	if !isDriftExempt(resource, desired, live) {
		body := w.buildRequestBody(resource, desired, live)
		rules := w.buildRules(desired, live)
		retainedKeys, _ := managedfields.ListManualSecretKeys(body, live, rules)
		hasManualFields := len(retainedKeys) > 0 || !managedfields.ListManualFields(live, rules).Empty()
		if hasManualFields || !managedfields.MatchesDesired(live, body) {
			return false
		}
	}
	w.markInSync(desired, live)
	return true
}

// isAdoptedByOtherRelease reports whether a release other than desired.Owner has adopted live and still declares it.
func (w *Writer) isAdoptedByOtherRelease(desired DesiredObject, live *unstructured.Unstructured) bool {
	owner := kube.GetOwnerRelease(live)
	hasOtherOwner := owner != desired.Owner && owner.Name != "" && owner.Namespace != ""
	return hasOtherOwner && !managedfields.IsOwnerEdited(live) && !w.IsRelinquished(desired.Key, owner)
}

// isDriftExempt reports whether live is exempt from drift correction regardless of its other fields: it is
// terminating, is a finished Job or Pod, or is a CRD that satisfies isCRDDriftExempt.
func isDriftExempt(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) bool {
	if resource == kube.CRDs && isCRDDriftExempt(desired, live) {
		return true
	}
	canFinish := resource == kube.Jobs || resource == kube.Pods
	return live.GetDeletionTimestamp() != nil || canFinish && health.ComputeCompletionStatus(live).State != health.Pending
}

// isFinishedJob reports whether key, which refers to a missing object, is a Job that had finished when it was last
// observed. A Job that this process never observed counts as finished, because its TTL may have deleted it before the
// process started.
func (w *Writer) isFinishedJob(key kube.Key) bool {
	lastStatus, wasObserved := w.cluster.GetLastJobStatus(key)
	return key.Is(kube.Jobs) && (!wasObserved || lastStatus.State != health.Pending)
}

// CorrectDrift returns how the live object differs from desired and, unless isDryRun is set, corrects it. It never
// deletes an object. watched, if not nil, is the live object from the latest watch event, and saves the first read.
func (w *Writer) CorrectDrift(
	ctx context.Context, resource kube.Resource, desired DesiredObject, watched *unstructured.Unstructured, isDryRun bool,
) (Drift, error) {
	desired = w.pinSchemaState(desired)
	if _, isCached := w.cluster.GetObjectCache(resource).Get(desired.Key); !isCached {
		watched = nil
		// A CRD that another tool installed is never cached, because it lacks the label that the watch selects.
		if !isDryRun && resource != kube.CRDs && !w.isFinishedJob(desired.Key) {
			if err := w.recreateMissingObject(ctx, resource, desired); !errors.Is(err, errAlreadyExists) {
				return Drift{IsDeleted: true}, err
			}
		}
	}
	var drift Drift
	err := retryOnConflict(func() (err error) {
		request := newUpdateRequest(resource, desired, watched)
		request.isFromWatch = watched != nil
		watched = nil // A retry reads the object.
		if !request.isFromWatch {
			request.live, err = w.client.Get(ctx, resource, desired.Namespace, desired.Name)
		}
		switch {
		case apierrors.IsNotFound(err):
			drift = Drift{IsDeleted: !w.isFinishedJob(desired.Key)}
			if drift.IsDeleted && !isDryRun {
				return w.recreateMissingObject(ctx, resource, desired)
			}
			return nil
		case err != nil:
			return err
		case w.VerifyInSync(resource, desired, request.live):
			drift = Drift{} // Another writer has reverted any drift that an earlier attempt detected.
			return nil
		}
		// An attempt that conflicted may already have taken ownership of the fields that identify the manager.
		earlierManager := drift.FieldManager
		drift, err = w.correctFields(ctx, request, isDryRun)
		drift.FieldManager = cmp.Or(drift.FieldManager, earlierManager)
		return err
	})
	return drift, err
}

// recreateMissingObject creates a deleted object, and its namespace if that was deleted too.
func (w *Writer) recreateMissingObject(ctx context.Context, resource kube.Resource, desired DesiredObject) error {
	err := w.createOwnedObject(ctx, resource, desired)
	if !kube.IsNamespaceNotFound(err) {
		return err
	}
	if err := w.client.EnsureNamespace(ctx, desired.Namespace); err != nil {
		return err
	}
	return w.createOwnedObject(ctx, resource, desired)
}

// correctFields returns the drift of request.live and, unless isDryRun is set, corrects it. It sets request.mode and
// request.manualFields (the fields written by tools such as kubectl) itself.
func (w *Writer) correctFields(ctx context.Context, request updateRequest, isDryRun bool) (Drift, error) {
	live := request.live
	rules := w.buildRules(request.desired, live)
	request.manualFields = managedfields.ListManualFields(live, rules)
	var drift Drift
	original := w.buildRequestBody(request.resource, request.desired, nil)
	drift.RetainedKeys, drift.FieldManager = managedfields.ListManualSecretKeys(original, live, rules)

	if isDryRun || !w.canSkipDryRun(request) {
		request.mode = dryRunWrite
		result, err := w.updateObject(ctx, request)
		if err != nil {
			return drift, fmt.Errorf("comparing with a server-side dry run: %w", err)
		}
		drift.recordDiff(live, managedfields.RemoveManualFields(result, request.manualFields))
		if len(drift.Paths) == 0 {
			w.markInSync(request.desired, live)
			return drift, nil
		}
		if isDryRun {
			return drift, nil
		}
	}

	request.mode = persistentWrite
	result, err := w.updateObject(ctx, request)
	if err != nil {
		drift.recordDiff(live, managedfields.RemoveManualFields(live.DeepCopy(), request.manualFields))
		return drift, err
	}
	drift.recordDiff(live, result)
	w.recordWrite(request.resource, request.desired, result)
	return drift, nil
}

// canSkipDryRun reports whether the managed fields of request.live show that a write is needed. If they do not, only a
// server-side dry run can distinguish drift from a value that the API server has normalized.
func (w *Writer) canSkipDryRun(request updateRequest) bool {
	return !request.manualFields.Empty() || managedfields.IsUntracked(request.live) ||
		managedfields.IsOverwritten(request.live, w.buildRequestBody(request.resource, request.desired, request.live))
}

// recordDiff sets d.Paths to the differences between live and corrected, and d.FieldManager if there are any.
func (d *Drift) recordDiff(live, corrected *unstructured.Unstructured) {
	d.Paths = managedfields.ListDifferences(live, corrected)
	if len(d.Paths) > 0 {
		d.FieldManager = managedfields.FindModifyingManagers(live, corrected)
	}
}
