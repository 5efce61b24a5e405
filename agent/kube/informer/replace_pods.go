package informer

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
)

// maxDeletionCount limits the deletions for each pod name during one wait for readiness. The controller may recreate a
// pod with the earlier template, which would otherwise cause an endless loop.
const maxDeletionCount = 3

// podDeletion is the record of the attempts to delete the pods of one name.
type podDeletion struct {
	count   int
	lastUID types.UID
	err     error
	retryAt time.Time
}

// nameConflict is the cached result of findNameConflict.
type nameConflict struct {
	podName   string
	status    health.Status
	expiresAt time.Time
}

// ReplaceStalledPods deletes the stalled pods of a workload once, for a rollout that does not wait. A stalled pod is
// unready, has an earlier template, and will not be replaced by its controller.
func (c *Cluster) ReplaceStalledPods(ctx context.Context, object ObjectSummary, options WaitOptions) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	newInspector(c.Client, options).inspect(ctx, object, object.Health)
}

// replaceStalledPods deletes the pods that health.Workload.FindStalledPods selects, if owner is
// WaitOptions.ReplacePodsOf. It returns text to append to the cause of delay, or "". That text names a pod that is
// still outdated and unready.
func (i *inspector) replaceStalledPods(
	ctx context.Context, owner kube.Release, workload *health.Workload, pods []health.Pod,
) string {
	if owner.Name != "" && owner == i.options.ReplacePodsOf {
		for _, pod := range workload.FindStalledPods(pods, i.options.AfterFailure, time.Now()) {
			if err := i.deletePod(ctx, workload, pod); err != nil {
				return fmt.Sprintf("; cannot delete pod %s, which has an earlier template: %v", pod.Name, err)
			}
		}
	}
	if index := slices.IndexFunc(pods, workload.IsOutdatedAndUnready); index >= 0 {
		return fmt.Sprintf("; pod %s is unready and keeps an earlier template until it is deleted", pods[index].Name)
	}
	for _, pod := range pods {
		if !pod.Ready && workload.IsPinnedByImplicitPartition(pod) {
			return fmt.Sprintf("; pod %s is unready and would be recreated with its earlier template: "+
				"declare updateStrategy.rollingUpdate.partition: 0 to have it replaced", pod.Name)
		}
	}
	return ""
}

func (i *inspector) deletePod(ctx context.Context, workload *health.Workload, pod health.Pod) error {
	deletion := i.deletions[pod.Name]
	if deletion.lastUID == pod.UID || deletion.count == maxDeletionCount || time.Now().Before(deletion.retryAt) {
		return deletion.err
	}
	// The preconditions prevent the deletion of a pod that has become ready, or changed its owner, since it was read.
	_, err := i.client.Delete(ctx, kube.Pods, workload.Key.Namespace, pod.Name, metav1.DeleteOptions{
		Preconditions: &metav1.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion},
	})
	switch {
	case apierrors.IsConflict(err):
		return nil // The watch delivers the pod's new state.
	case err != nil:
		deletion.retryAt = time.Now().Add(inspectInterval)
	default:
		deletion.count++
		deletion.lastUID = pod.UID
		slog.Info("deleted a pod that was stalled on an earlier template", "pod", pod.Name, "workload", workload.Key.String())
	}
	deletion.err = err
	i.deletions[pod.Name] = deletion
	return err
}

// findNameConflict returns a status with a cause if another pod has the name that a StatefulSet needs next.
func (i *inspector) findNameConflict(ctx context.Context, workload *health.Workload, pods []health.Pod) health.Status {
	if workload.CreatedCount >= workload.DesiredCount || slices.ContainsFunc(pods, isUnavailable) {
		return health.Status{}
	}
	podName := workload.FindMissingPod(pods)
	if podName == "" {
		return health.Status{}
	}
	if i.nameConflict.podName != podName || time.Now().After(i.nameConflict.expiresAt) {
		i.nameConflict = nameConflict{podName: podName, expiresAt: time.Now().Add(inspectInterval)}
		if live, err := i.client.MetadataOnly().Get(ctx, kube.Pods, workload.Key.Namespace, podName); err == nil {
			i.nameConflict.status = computeNameConflictStatus(workload, live)
		}
	}
	return i.nameConflict.status
}

// computeNameConflictStatus returns Failed if the name of a StatefulSet's pod is taken by an orphan that the
// StatefulSet cannot adopt. Recreating a StatefulSet with another selector leaves such pods.
func computeNameConflictStatus(workload *health.Workload, live *unstructured.Unstructured) health.Status {
	pod := health.SummarizePod(live)
	selector, err := labels.Parse(workload.Selector)
	prefix := fmt.Sprintf("%s: pod %s already exists", workload.Key, pod.Name)
	switch {
	case err != nil, pod.Terminating, workload.Owns(pod):
		return health.Status{}
	case pod.Controller != nil: // the garbage collector may be about to delete it
		return health.Status{
			State: health.Pending,
			Cause: fmt.Sprintf("%s: it belongs to the %s %s", prefix, pod.Controller.Kind, pod.Controller.Name),
		}
	case selector.Matches(labels.Set(live.GetLabels())):
		return health.Status{}
	}
	return health.Status{
		State: health.Failed,
		Cause: fmt.Sprintf("%s: it is orphaned and does not match the selector %s; "+
			"label the old pods to match, or delete them", prefix, workload.Selector),
	}
}
