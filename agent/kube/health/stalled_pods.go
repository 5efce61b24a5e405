package health

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"cairn.dev/cairn/agent/kube"
)

// startupGracePeriod is how long a pod may be unready without an error before it counts as stalled, because it may only
// be restarting. It applies to pods of a StatefulSet's CurrentRevision, the last one that rolled out completely.
// isRunningStably also uses it, as the minimum running time after a restart.
const startupGracePeriod = time.Minute

// FindStalledPods returns the pods that must be deleted for the workload's template to take effect. They are
// unready and have an earlier template, and their controller will not replace them: the StatefulSet controller waits for
// them to become ready (https://github.com/kubernetes/kubernetes/issues/67250), and OnDelete replaces nothing.
//
// pods must be the pods that the workload owns. afterFailure is set if the release's previous rollout failed.
func (w *Workload) FindStalledPods(pods []Pod, afterFailure bool, now time.Time) []Pod {
	if !w.Observed || w.UpdateRevision == "" {
		return nil
	}
	// An unready pod with the new template means that the template is not known to work yet.
	isUpdating := slices.ContainsFunc(pods, func(pod Pod) bool { return !pod.Ready && pod.Revision == w.UpdateRevision })
	// The callback returns true for a pod that is not stalled.
	stalledPods := slices.DeleteFunc(slices.Clone(pods), func(pod Pod) bool {
		switch {
		case !w.IsOutdatedAndUnready(pod):
			return true
		case w.Key.Is(kube.DaemonSets):
			// With RollingUpdate, the DaemonSet controller replaces an unready pod itself.
			return !w.OnDelete || pod.Cause == ""
		case w.OnDelete:
			return isUpdating || pod.Cause == ""
		case pod.Revision != w.CurrentRevision: // the rollout of its revision never completed
			return false
		}
		return isUpdating || pod.Cause == "" && !afterFailure && now.Sub(pod.UnreadySince) < startupGracePeriod
	})
	if w.Key.Is(kube.DaemonSets) || len(stalledPods) == 0 {
		return stalledPods
	}
	// A StatefulSet's pods are deleted one at a time, starting at the lowest ordinal, because the controller creates no
	// pod while a pod with a lower ordinal is unready.
	if slices.ContainsFunc(pods, func(pod Pod) bool { return pod.Terminating }) {
		return nil
	}
	return []Pod{slices.MinFunc(stalledPods, func(a, b Pod) int { return cmp.Compare(getOrdinal(a), getOrdinal(b)) })}
}

// IsOutdatedAndUnready reports whether a pod is unready, and its replacement would have another template.
func (w *Workload) IsOutdatedAndUnready(pod Pod) bool {
	replacementRevision := w.UpdateRevision
	if w.Key.Is(kube.StatefulSets) && getOrdinal(pod) < w.StartOrdinal+w.Partition {
		replacementRevision = w.CurrentRevision
	}
	isOutdated := replacementRevision != "" && pod.Revision != replacementRevision
	return !pod.Ready && !pod.Terminating && isOutdated && !w.IsPinnedByImplicitPartition(pod)
}

// IsPinnedByImplicitPartition reports whether a pod has the current revision, and would be recreated with it although
// there is a newer one. With no rollingUpdate field, newVersionedStatefulSetPod in the StatefulSet controller uses
// status.currentReplicas as the partition. That count no longer includes the pod once it is terminating.
func (w *Workload) IsPinnedByImplicitPartition(pod Pod) bool {
	hasEarlierRevision := pod.Revision == w.CurrentRevision && pod.Revision != w.UpdateRevision
	return w.HasImplicitPartition && hasEarlierRevision && getOrdinal(pod) < w.StartOrdinal+w.CurrentCount-1
}

// FindMissingPod returns the name of a StatefulSet's first pod that is not among pods, or "".
func (w *Workload) FindMissingPod(pods []Pod) string {
	for ordinal := w.StartOrdinal; ordinal < w.StartOrdinal+w.DesiredCount; ordinal++ {
		if !slices.ContainsFunc(pods, func(pod Pod) bool { return getOrdinal(pod) == ordinal }) {
			return fmt.Sprintf("%s-%d", w.Key.Name, ordinal)
		}
	}
	return ""
}

// getOrdinal reads the number that ends the name of a StatefulSet's pod.
func getOrdinal(pod Pod) int64 {
	ordinal, _ := strconv.ParseInt(pod.Name[strings.LastIndex(pod.Name, "-")+1:], 10, 64)
	return ordinal
}
