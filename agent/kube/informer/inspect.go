package informer

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
)

// inspector examines the pods of a workload that is slow to become ready. It starts each watch on first use. A watch
// ends with the context of the call that started it. It is not safe for concurrent use.
type inspector struct {
	client  *kube.Client
	options WaitOptions
	// changed receives a value when one of the watches delivers a change.
	changed chan struct{}

	workloadUID types.UID
	pods        *SummaryCache[health.Pod]
	events      *SummaryCache[createFailure]
	nodes       *SummaryCache[bool] // the summary is true for a Ready node

	daemonSetRevision daemonSetRevision
	nameConflict      nameConflict
	deletions         map[string]podDeletion // by pod name
}

// createFailure is the summary of a FailedCreate event.
type createFailure struct {
	resourceVersion uint64
	message         string
}

func newInspector(client *kube.Client, options WaitOptions) *inspector {
	client = cmp.Or(options.Client, client)
	return &inspector{client: client, options: options, changed: make(chan struct{}, 1), deletions: map[string]podDeletion{}}
}

// startSyncedCache starts a cache and returns once its first list has ended. If the list failed, the cache's Err
// returns the error.
func startSyncedCache[S any](
	ctx context.Context, podInspector *inspector, query kube.Query, summarize func(*unstructured.Unstructured) S,
) *SummaryCache[S] {
	objectCache := StartCache(ctx, podInspector.client, query, summarize, func(Change[S]) {
		select {
		case podInspector.changed <- struct{}{}:
		default:
		}
	})
	_ = objectCache.WaitForSync(ctx)
	return objectCache
}

// inspect refines the status of an object that is not ready, and deletes its stalled pods (see
// health.Workload.FindStalledPods). The Cause of status and of the result starts with the name of the object or pod
// that it describes. If the pods cannot be read, status is returned unchanged.
func (i *inspector) inspect(ctx context.Context, object ObjectSummary, status health.Status) health.Status {
	if object.Workload == nil || object.IsTerminating {
		return status
	}
	workload := *object.Workload
	pods, isSynced := i.getPods(ctx, &workload)
	if !isSynced {
		return status
	}
	var causeSuffix string
	switch {
	case !workload.Observed:
		// The status is outdated, so no pod is replaced and no exception to readiness applies.
	case workload.Key.Is(kube.StatefulSets):
		if conflict := i.findNameConflict(ctx, &workload, pods); conflict.Cause != "" {
			return conflict
		}
		if unreadyCount := workload.CountAcceptedUnreadyPods(pods, isLastInspection(ctx), time.Now()); unreadyCount > 0 {
			i.options.warn(fmt.Sprintf("%s: its updateStrategy is OnDelete, "+
				"so the rollout did not wait for %d/%d pods that were running and not ready",
				workload.Key, unreadyCount, workload.DesiredCount))
			return health.Status{State: health.Ready}
		}
		causeSuffix = i.replaceStalledPods(ctx, object.Owner, &workload, pods)
	case workload.Key.Is(kube.DaemonSets):
		notReadyNodes := i.findNotReadyNodes(ctx, pods)
		if len(notReadyNodes) > 0 || workload.OnDelete {
			workload.UpdateRevision = i.getDaemonSetRevision(ctx, &workload)
		}
		if len(notReadyNodes) > 0 && workload.IsRolledOutToReadyNodes(pods, notReadyNodes) {
			i.options.warn(fmt.Sprintf("%s: the rollout did not wait for %s", workload.Key, describeNotReadyNodes(notReadyNodes)))
			return health.Status{State: health.Ready}
		}
		pods = slices.DeleteFunc(pods, func(pod health.Pod) bool { return slices.Contains(notReadyNodes, pod.Node) })
		causeSuffix = i.replaceStalledPods(ctx, object.Owner, &workload, pods) + explainNotReadyNodes(&workload, notReadyNodes)
	}
	status.Cause = i.describeCause(ctx, &workload, pods, status) + causeSuffix
	return status
}

// isLastInspection reports whether ctx expires before the next periodic inspection has had time to finish.
func isLastInspection(ctx context.Context) bool {
	deadline, hasDeadline := ctx.Deadline()
	return hasDeadline && time.Until(deadline) < inspectInterval+time.Second
}

// getPods returns the pods that the workload owns, sorted by name, and whether they could be read.
func (i *inspector) getPods(ctx context.Context, workload *health.Workload) (pods []health.Pod, isSynced bool) {
	key := workload.Key
	if i.pods == nil || i.workloadUID != workload.UID {
		query := kube.Query{Resource: kube.Pods, Namespace: key.Namespace, LabelSelector: workload.Selector}
		if key.Is(kube.Pods) {
			query = kube.NewNameQuery(kube.Pods, key.Namespace, key.Name)
		}
		i.workloadUID = workload.UID
		i.events = nil
		i.pods = startSyncedCache(ctx, i, query, health.SummarizePod)
	}
	for _, pod := range i.pods.GetAll() {
		if workload.Owns(pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b health.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return pods, i.pods.Err() == nil
}

// describeCause returns the most specific cause of delay: a pod's failure, the reason why pod creation is rejected, or
// status.Cause.
func (i *inspector) describeCause(
	ctx context.Context, workload *health.Workload, pods []health.Pod, status health.Status,
) string {
	cause := status.Cause
	createError := i.getCreateError(ctx, workload, pods)
	if createError != "" {
		cause += ": " + createError
	}
	index := slices.IndexFunc(pods, func(pod health.Pod) bool { return pod.Cause != "" && !pod.Terminating })
	if index < 0 {
		// A container in a crash loop runs for a moment after each restart.
		index = slices.IndexFunc(pods, func(pod health.Pod) bool { return pod.LastExit != "" && !pod.Terminating })
	}
	if index < 0 {
		return cause
	}
	podCause := "pod " + pods[index].Name + ": " + cmp.Or(pods[index].Cause, pods[index].LastExit)
	if createError != "" || workload.Paused || status.State == health.Failed && !workload.Key.Is(kube.Pods) {
		return podCause + "; " + cause
	}
	return podCause
}

// getCreateError returns why the API server rejects the workload's pods, or "". The controllers of StatefulSets,
// DaemonSets and Jobs report that only in events.
func (i *inspector) getCreateError(ctx context.Context, workload *health.Workload, pods []health.Pod) string {
	key := workload.Key
	if !key.Is(kube.StatefulSets) && !key.Is(kube.DaemonSets) && !key.Is(kube.Jobs) {
		return workload.CreateError
	}
	// An event outlives its cause, so it counts only while a pod is missing or a DaemonSet's rolling update is
	// incomplete. It is ignored while a pod is unavailable, because the controller may be waiting for that pod.
	isSurging := key.Is(kube.DaemonSets) && !workload.OnDelete && workload.UpdatedCount < workload.DesiredCount
	if workload.CreatedCount >= workload.DesiredCount && !isSurging || slices.ContainsFunc(pods, isUnavailable) {
		return ""
	}
	if i.events == nil {
		selector := fields.SelectorFromSet(fields.Set{"involvedObject.uid": string(workload.UID), "reason": "FailedCreate"})
		query := kube.Query{Resource: kube.Events, Namespace: key.Namespace, FieldSelector: selector.String()}
		i.events = startSyncedCache(ctx, i, query, func(event *unstructured.Unstructured) createFailure {
			return createFailure{parseResourceVersion(event), kube.NestedString(event.Object, "message")}
		})
	}
	failures := slices.Collect(maps.Values(i.events.GetAll()))
	if len(failures) == 0 {
		return ""
	}
	latest := slices.MaxFunc(failures, func(a, b createFailure) int {
		return cmp.Compare(a.resourceVersion, b.resourceVersion)
	})
	return latest.message
}

func isUnavailable(pod health.Pod) bool { return !pod.Ready || pod.Terminating }
