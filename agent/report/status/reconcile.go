package status

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/reconcileloop"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/retry"
)

// transientRetryDelay is the delay before a write that failed with a transient error is retried.
const transientRetryDelay = time.Second

// writeHook is called before a Release is written. It may block to limit the write rate.
type writeHook func(context.Context) error

// newReconciler returns the function that writes the object for one key of queue.
func (w *Writer) newReconciler(queue *reconcileloop.Loop[string], beforeWrite writeHook) reconcile.TypedFunc[string] {
	return func(ctx context.Context, key string) (reconcile.Result, error) {
		var err error
		kind, name := apiclient.Releases.Kind, key
		if key == syncKey {
			kind, name = apiclient.Syncs.Kind, v1alpha1.SyncName
			err = w.writeSync(ctx)
		} else {
			err = w.writeRelease(ctx, key, beforeWrite)
		}
		// An apply creates a missing object, so NotFound means that the namespace or the CRD was deleted.
		if apierrors.IsNotFound(err) && !kube.IsNamespaceNotFound(err) {
			err = errors.Join(err, apiclient.InstallCRDs(ctx, w.options.Client))
		}
		if err == nil || ctx.Err() != nil {
			return reconcile.Result{}, nil //nolint:nilerr // A write that shutdown interrupts is not an error.
		}
		if !retry.IsTransient(err) {
			return reconcile.Result{}, fmt.Errorf("cannot write the status of %s %s: %w", kind, name, err)
		}
		queue.AddAfter(key, transientRetryDelay)
		return reconcile.Result{}, nil
	}
}

// writeRelease creates, updates or deletes the named Release, unless it is up to date.
func (w *Writer) writeRelease(ctx context.Context, name string, beforeWrite writeHook) error {
	w.mutex.Lock()
	release := w.releases[name]
	hasAllReleases := w.hasAllReleases
	w.mutex.Unlock()
	if release == nil {
		if _, exists := w.options.Cache.Releases.Get(name); exists && hasAllReleases {
			_, err := w.options.Client.Delete(ctx, apiclient.Releases, w.options.Namespace, name, metav1.DeleteOptions{})
			if err != nil {
				return err
			}
		}
		w.clearPendingWrite(name, nil /* release */, nil /* writtenStatus */)
		return nil
	}

	if w.takeSnapshot(name, release).needsWrite {
		if err := beforeWrite(ctx); err != nil {
			return err
		}
	}
	release.writeMutex.Lock()
	defer release.writeMutex.Unlock()
	// The desired or the stored status may have changed while this goroutine was blocked.
	snapshot := w.takeSnapshot(name, release)
	if snapshot.needsWrite {
		if err := w.restorePauseAnnotation(ctx, name, snapshot.desired.PausedUntil); err != nil {
			return err
		}
		applied, err := w.applyStatus(ctx, apiclient.Releases, name, &snapshot.desired)
		if err != nil {
			return err
		}
		w.options.Cache.Releases.Put(applied)
	}
	w.clearPendingWrite(name, release, snapshot.rolloutStatus)
	return nil
}

// releaseSnapshot is a copy of a trackedRelease's statuses that can be used without Writer.mutex.
type releaseSnapshot struct {
	desired       v1alpha1.ReleaseStatus
	rolloutStatus *v1alpha1.ReleaseStatus
	needsWrite    bool
}

func (w *Writer) takeSnapshot(name string, release *trackedRelease) releaseSnapshot {
	stored, _ := w.options.Cache.Releases.Get(name)
	w.mutex.Lock()
	snapshot := releaseSnapshot{desired: release.desired, rolloutStatus: release.rolloutStatus}
	w.mutex.Unlock()
	snapshot.desired.Conditions = computeConditions(stored.Status.Conditions, snapshot.desired.Outcome)
	snapshot.needsWrite = snapshot.desired.Phase != "" && !equality.Semantic.DeepEqual(snapshot.desired, stored.Status)
	return snapshot
}

// restorePauseAnnotation creates a missing Release with its pause annotation, if pausedUntil is not nil. The annotation
// is not part of the status apply, because the next apply would then remove it.
func (w *Writer) restorePauseAnnotation(ctx context.Context, name string, pausedUntil *metav1.Time) error {
	if _, exists := w.options.Cache.Releases.Get(name); exists || pausedUntil == nil {
		return nil
	}
	object := apiclient.Releases.NewObject(w.options.Namespace, name)
	object.SetAnnotations(map[string]string{v1alpha1.PausedUntilAnnotation: pausedUntil.UTC().Format(time.RFC3339)})
	if _, err := w.options.Client.Create(ctx, apiclient.Releases, object); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// clearPendingWrite records that the stored Release matches writtenStatus, unless a later event has replaced that status.
// release and writtenStatus are nil after a deletion.
func (w *Writer) clearPendingWrite(name string, release *trackedRelease, writtenStatus *v1alpha1.ReleaseStatus) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	isSuperseded := w.releases[name] != release || release != nil && release.rolloutStatus != writtenStatus
	if !w.pendingWrites[name] || isSuperseded {
		return
	}
	delete(w.pendingWrites, name)
	if len(w.pendingWrites) == 0 && w.syncStatus.Quiescent {
		w.priorityQueue.Add(syncKey)
	}
}

// writeSync creates or updates the Sync, unless it is up to date. A quiescent status (one with no rollout in progress) is
// written only after all pending Release writes.
func (w *Writer) writeSync(ctx context.Context) error {
	w.mutex.Lock()
	desired := w.syncStatus
	hasPendingWrites := len(w.pendingWrites) > 0
	isSyncFromRollout := w.isSyncFromRollout
	w.mutex.Unlock()
	if desired.Quiescent && hasPendingWrites {
		return nil
	}
	if desired.Commit == "" && desired.SourceError != "" {
		desired.Phase = v1alpha1.Failed
		desired.Message = "cannot read the repository: " + desired.SourceError
	}
	if desired.Phase == "" {
		return nil
	}

	stored, _ := w.options.Cache.Syncs.Get(v1alpha1.SyncName)
	desired.Conditions = computeConditions(stored.Status.Conditions, desired.Outcome)
	if !equality.Semantic.DeepEqual(desired, stored.Status) {
		applied, err := w.applyStatus(ctx, apiclient.Syncs, v1alpha1.SyncName, &desired)
		if err != nil {
			return err
		}
		w.options.Cache.Syncs.Put(applied)
		if desired.Quiescent && (stored.Status.Commit != desired.Commit || stored.Status.Message != desired.Message) {
			w.options.Transitions.Handle(report.CommitFinished{Status: desired})
		}
	}
	if isSyncFromRollout {
		w.options.Transitions.Handle(report.SyncStored{Status: desired})
	}
	return nil
}

// applyStatus writes the named object with server-side apply. status is a pointer to the resource's status type.
func (w *Writer) applyStatus(
	ctx context.Context, resource kube.Resource, name string, status any,
) (*unstructured.Unstructured, error) {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(status)
	if err != nil {
		return nil, err
	}
	object := resource.NewObject(w.options.Namespace, name)
	object.Object["status"] = content
	return w.options.Client.Apply(ctx, resource, object)
}
