package health

import (
	"time"

	"cairn.dev/cairn/agent/kube"
)

// minRunningDuration is how long an unready pod must have run before CountAcceptedUnreadyPods accepts it. Most
// containers that crash at startup do so sooner.
const minRunningDuration = 10 * time.Second

// CountAcceptedUnreadyPods returns the number of unready pods of an OnDelete StatefulSet, if all of them run without
// an error, and otherwise 0. Such pods may wait for a manual step, as Vault's do until it is unsealed.
//
// pods must be the pods that the workload owns. isLastCheck is set for the last check before the rollout's timeout, and
// disables minRunningDuration, which may exceed that timeout.
func (w *Workload) CountAcceptedUnreadyPods(pods []Pod, isLastCheck bool, now time.Time) (unreadyCount int) {
	if !w.Key.Is(kube.StatefulSets) || !w.OnDelete || !w.Observed {
		return 0
	}
	// With OrderedReady, an unready pod is itself the reason why the later ones are missing.
	if w.IsParallel && w.FindMissingPod(pods) != "" {
		return 0
	}
	for _, pod := range pods {
		switch {
		case pod.Terminating:
			return 0
		case pod.Ready:
			continue
		case isRunningStably(pod, isLastCheck, now):
			unreadyCount++
		default:
			return 0
		}
	}
	return unreadyCount
}

func isRunningStably(pod Pod, isLastCheck bool, now time.Time) bool {
	switch {
	case pod.Cause != "", pod.RunningSince.IsZero():
		return false
	case pod.HasRestarted: // a container in a crash loop runs between its crashes
		return now.Sub(pod.RunningSince) >= startupGracePeriod
	}
	return isLastCheck || now.Sub(pod.RunningSince) >= minRunningDuration
}
