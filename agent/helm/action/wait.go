package action

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

const (
	// observedGenerationTimeout limits waitForObservedGeneration.
	observedGenerationTimeout = 3 * time.Second
	// recreateDelay precedes the recreation of an object that was deleted during the wait.
	recreateDelay = 100 * time.Millisecond
	// minTimeoutAfterOutage gives the cluster's controllers time to reconnect after an API server outage.
	minTimeoutAfterOutage = time.Minute
)

// waitForReady waits until every object is ready, or the release's timeout expires. It returns as soon as any object
// has failed permanently. With `wait: false` it only replaces stalled pods. A stalled pod is unready, has an earlier
// template, and will not be replaced by its controller.
func (r *revisionRunner) waitForReady(ctx context.Context) error {
	if !r.op.request.Desired.Options.Wait {
		r.replaceStalledPods(ctx)
		r.warnAboutPausedDeployments(ctx)
		return nil
	}
	waitCtx, cancelWait := context.WithCancelCause(ctx)
	defer cancelWait(nil)
	background := r.startBackgroundWaits(waitCtx, cancelWait)
	defer background.stopAll()
	if err := r.waitForTargetsInOrder(waitCtx, background); err != nil {
		return err
	}
	r.warnAboutOutdatedPods()
	r.warnAboutPausedDeployments(ctx)
	return nil
}

// waitForTargetsInOrder waits for one object at a time, and first stops that object's wait in background.
// All objects share one deadline.
func (r *revisionRunner) waitForTargetsInOrder(ctx context.Context, background backgroundWaits) error {
	timeout := r.op.getTimeout()
	deadline := time.Now().Add(timeout)
	for remaining := r.targets; len(remaining) > 0; {
		target := remaining[0]
		summary, exists := r.waitForObservedGeneration(ctx, target)
		background.stop(target.desired.Key)
		isSkipped := r.options.ignoreOwnerConflicts && summary.Owner != r.op.request.ID
		if exists && (isSkipped || target.isReady(summary)) {
			remaining = remaining[1:]
			continue
		}
		isTimedOut, err := r.waitForTarget(ctx, target, deadline)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err == nil:
			remaining = remaining[1:]
		case isTimedOut && r.isSpuriousTimeout(ctx, target):
			deadline = time.Now().Add(max(timeout, minTimeoutAfterOutage))
		case isTimedOut:
			return fmt.Errorf("%s (not ready in %s)", err.Error(), timeout)
		case errors.Is(err, informer.ErrMissing):
			if err := r.recreateTarget(ctx, target); err != nil {
				return err
			}
		default:
			return err
		}
	}
	return nil
}

// waitForTarget waits, without a concurrency slot, until the target is ready, has failed or is missing, or until
// deadline.
func (r *revisionRunner) waitForTarget(
	ctx context.Context, target applyTarget, deadline time.Time,
) (isTimedOut bool, err error) {
	deadlineCtx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	options := r.getWaitOptions(target)
	options.Report = r.newWaitReporter(target.desired.Rendered)
	err = r.op.waitWithoutSlot(ctx, func() error {
		err := r.op.cluster.WaitForReadyWithOptions(deadlineCtx, target.resource, target.desired.Key, options)
		return r.redactError(target.desired.Rendered, err)
	})
	return deadlineCtx.Err() != nil, err
}

func (r *revisionRunner) recreateTarget(ctx context.Context, target applyTarget) error {
	if err := retry.Sleep(ctx, recreateDelay); err != nil {
		return err
	}
	return r.op.retryTransient(ctx, func() error { return r.applyObject(ctx, target) })
}

func (r *revisionRunner) getWaitOptions(target applyTarget) informer.WaitOptions {
	options := informer.WaitOptions{
		Client:        r.op.request.Client,
		AfterFailure:  r.inventory.latest != r.inventory.deployed,
		RequireResume: target.requiresResume(),
		Warn:          func(message string) { r.addWarning(r.redactMessage(target.desired.Rendered, message)) },
	}
	// An adoption has no pending revision, and must not restart pods.
	if r.record.State() == storage.Pending {
		options.ReplacePodsOf = r.op.request.ID
	}
	return options
}

// newWaitReporter returns a function that reports why obj is not ready. It redacts the cause, because the object's
// controller may quote the object's values.
func (r *revisionRunner) newWaitReporter(obj object.Rendered) func(cause string) {
	return func(cause string) {
		if r.onWaitCause != nil {
			r.onWaitCause(cause)
		}
		r.op.reportWait(r.redactMessage(obj, cause))
	}
}

// replaceStalledPods makes one attempt to replace the stalled pods of the workloads that an earlier revision applied.
// A stalled pod must be deleted for its workload's template to take effect.
func (r *revisionRunner) replaceStalledPods(ctx context.Context) {
	for _, target := range r.targets {
		isNew := target.desired.Previous == nil && target.desired.Attempted == nil
		if isNew || !informer.CanHaveStalledPods(target.desired.Key) {
			continue
		}
		summary, exists := r.waitForObservedGeneration(ctx, target)
		if exists && summary.Workload.AvailableCount < summary.Workload.CreatedCount {
			r.op.cluster.ReplaceStalledPods(ctx, summary, r.getWaitOptions(target))
		}
	}
}

// warnAboutOutdatedPods adds a warning for each workload that is ready although some pods have an earlier template.
func (r *revisionRunner) warnAboutOutdatedPods() {
	for _, target := range r.targets {
		summary, _ := r.getSummary(target)
		workload := summary.Workload
		if workload != nil && workload.OnDelete && workload.UpdatedCount < workload.DesiredCount {
			r.addWarning(fmt.Sprintf(
				"%s: its updateStrategy is OnDelete, so the rollout left %d/%d pods on an earlier template",
				target.desired.Key, workload.DesiredCount-workload.UpdatedCount, workload.DesiredCount))
		}
	}
}

// waitForObservedGeneration waits briefly until the object's controller has observed its latest generation, and returns
// the object's summary. It keeps the concurrency slot to apply backpressure. Without that, an upgrade of many releases
// would outpace the controllers, and hold every release in memory and in mid-rollout, where drift is not corrected.
func (r *revisionRunner) waitForObservedGeneration(
	ctx context.Context, target applyTarget,
) (summary informer.ObjectSummary, exists bool) {
	ctx, cancel := context.WithTimeout(ctx, observedGenerationTimeout)
	defer cancel()
	cache := r.op.cluster.GetObjectCache(target.resource)
	_ = cache.WaitUntil(ctx, target.desired.Key, func(current informer.ObjectSummary, isCached bool) bool {
		summary, exists = current, isCached
		return !current.GenerationNotObserved
	})
	return summary, exists
}

// isSpuriousTimeout reports whether the wait for target timed out only because the API server was unreachable or the
// cache was stale.
func (r *revisionRunner) isSpuriousTimeout(ctx context.Context, target applyTarget) bool {
	attemptCount := 0
	_ = r.op.retryTransient(ctx, func() error {
		attemptCount++
		live, err := r.op.client.Get(ctx, target.resource, target.desired.Namespace, target.desired.Name)
		if err == nil {
			r.op.cluster.GetObjectCache(target.resource).Put(live)
		}
		return kube.IgnoreNotFound(err)
	})
	summary, _ := r.getSummary(target)
	return attemptCount > 1 || target.isReady(summary)
}
