package drift

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/spec"
)

// A fingerprint is the managedfields.ComputeFingerprint hash of a live object. These two values are reserved.
const (
	// noFingerprint is the value of trackedObject.checkedFingerprint if no checked state is recorded.
	noFingerprint = 0
	// missingFingerprint is the fingerprint of an object that does not exist.
	missingFingerprint = 1
)

// These constants bound the exponential backoff after a failure.
const (
	initialRetryDelay      = 100 * time.Millisecond
	maxWatchRetryDelay     = 2 * time.Second
	maxTransientRetryDelay = 10 * time.Second
	maxPermanentRetryDelay = 5 * time.Minute
)

// reconcileObject checks the object with the given key for drift, corrects it if its release's mode allows that, and
// reports the result. It never returns an error, because it computes its own retry delays.
func (c *Controller) reconcileObject(ctx context.Context, key kube.Key) (reconcile.Result, error) {
	watched := c.takeWatchedObject(key)
	tracked := c.findObjectInActiveRelease(key)
	if tracked == nil {
		return reconcile.Result{}, nil
	}
	resource, cache, err := c.ensureWatch(ctx, tracked)
	if err != nil {
		// The worker does not wait for the watch, so that objects of other kinds are not delayed.
		tracked.failureCount++
		c.reportWatchFailure(tracked, err)
		delay := retry.ComputeBackoff(nil, tracked.failureCount, initialRetryDelay, maxWatchRetryDelay)
		return reconcile.Result{RequeueAfter: delay}, nil
	}
	summary, exists := cache.Get(key)
	target, ok := c.findTarget(key, summary.Owner)
	if !ok {
		return reconcile.Result{}, nil
	}
	target.release.reconcileLock.RLock()
	defer target.release.reconcileLock.RUnlock()
	// The release may have been suspended or replaced before the lock was acquired.
	if current, _ := c.findTarget(key, summary.Owner); current.trackedObject != target.trackedObject {
		return reconcile.Result{}, nil
	}
	if target.needsRecheck.Swap(false) {
		target.checkedFingerprint.Store(noFingerprint)
	}
	defer target.wasChecked.Store(true)
	defer c.reportAdditions(target)

	if exists && (summary.IsTerminating || c.writer.IsKnownInSync(target.DesiredObject, summary)) {
		target.checkedFingerprint.Store(noFingerprint)
		return c.resolveFinding(target, time.Now()), nil
	}
	if !exists {
		summary.Fingerprint = missingFingerprint
	}
	return c.checkDrift(ctx, target, resource, summary.Fingerprint, watched), nil
}

// checkDrift detects, corrects and reports the drift of a live state that has the given fingerprint. It does nothing if
// that state was checked before, and only requeues the object while its conflictBackoff delays corrections. watched is
// nil or the object from the latest watch event.
func (c *Controller) checkDrift(
	ctx context.Context, target reconcileTarget, resource kube.Resource, fingerprint uint64, watched *unstructured.Unstructured,
) reconcile.Result {
	if fingerprint == target.checkedFingerprint.Load() {
		return reconcile.Result{}
	}
	if delay := time.Until(target.backoff.getNextCorrectionTime()); delay > 0 {
		return reconcile.Result{RequeueAfter: delay}
	}
	isDryRun := target.mode == spec.DriftWarn
	drift, err := target.writer.CorrectDrift(ctx, resource, target.DesiredObject, watched, isDryRun)
	if ctx.Err() != nil {
		return reconcile.Result{}
	}
	return c.reportResult(target, fingerprint, drift, target.RedactError(err))
}
