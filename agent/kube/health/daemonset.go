package health

import "slices"

// IsRolledOutToReadyNodes reports whether a DaemonSet has rolled out to every node other than notReadyNodes.
// pods must be the pods that the DaemonSet owns, and w.UpdateRevision must be set. The counts in its status are not
// sufficient, because they do not identify the nodes of the unready or outdated pods.
func (w *Workload) IsRolledOutToReadyNodes(pods []Pod, notReadyNodes []string) bool {
	nodes := map[string]bool{}
	for _, pod := range pods {
		nodes[pod.Node] = true
		isRolledOut := pod.Ready && !pod.Terminating && (w.OnDelete || pod.Revision == w.UpdateRevision)
		if !isRolledOut && !slices.Contains(notReadyNodes, pod.Node) {
			return false
		}
	}
	everyNodeHasPod := int64(len(nodes))-w.MisscheduledCount >= w.DesiredCount
	hasReadyNode := len(nodes) > len(notReadyNodes)
	requiredCount := max(1, w.DesiredCount-int64(len(notReadyNodes)))
	return w.Observed && everyNodeHasPod && hasReadyNode && w.AvailableCount >= requiredCount
}
