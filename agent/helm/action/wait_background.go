package action

import (
	"context"
	"errors"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/informer"
)

// backgroundWaits holds the waits for objects that must be watched before waitForTargetsInOrder reaches them:
// a Job or Pod may fail, and an earlier object may depend on the replacement of a stalled pod. A stalled pod is
// unready, has an earlier template, and will not be replaced by its controller. Each value is a function that cancels
// one wait, and returns once it has ended.
type backgroundWaits map[kube.Key]func()

// startBackgroundWaits starts a wait for each Job, Pod, StatefulSet and DaemonSet that is not ready. It calls onFailure
// with the error of an object that has failed permanently.
func (r *revisionRunner) startBackgroundWaits(ctx context.Context, onFailure func(error)) backgroundWaits {
	waits := backgroundWaits{}
	for _, target := range r.targets {
		key := target.desired.Key
		if !isJobOrPod(key) && !informer.CanHaveStalledPods(key) {
			continue
		}
		if summary, exists := r.getSummary(target); exists && summary.Health.State == health.Ready {
			continue
		}
		waitCtx, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		waits[key] = func() {
			cancel()
			<-done
		}
		go func() {
			defer close(done)
			err := r.op.cluster.WaitForReadyWithOptions(waitCtx, target.resource, key, r.getWaitOptions(target))
			if errors.As(err, new(informer.NotReadyError)) && waitCtx.Err() == nil && !r.options.continueAfterUnhealthy {
				onFailure(r.redactError(target.desired.Rendered, err))
			}
		}()
	}
	return waits
}

// stop ends the wait for one object, if there is one.
func (w backgroundWaits) stop(key kube.Key) {
	if stopWait := w[key]; stopWait != nil {
		stopWait()
	}
}

func (w backgroundWaits) stopAll() {
	for _, stopWait := range w {
		stopWait()
	}
}
