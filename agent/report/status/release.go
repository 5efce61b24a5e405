package status

import (
	"slices"
	"sync"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
)

// trackedRelease is the Writer's state for one Release object.
type trackedRelease struct {
	// rolloutStatus is the status from the latest RolloutUpdated event. It is nil if only drift has been reported.
	rolloutStatus *v1alpha1.ReleaseStatus
	// desired is rolloutStatus combined with the drift findings and the additions (fields that other field managers added).
	desired v1alpha1.ReleaseStatus
	// lastReadyRevision is the latest revision for which ReleaseReady was delivered, by this process or an earlier one.
	lastReadyRevision int64
	// additionsByObject holds all additions. desired lists at most maxAdditionCount of them.
	additionsByObject map[string][]v1alpha1.Addition

	// writeMutex prevents Writer.priorityQueue and Writer.throttledQueue from writing the object concurrently.
	writeMutex sync.Mutex
}

// trackRelease returns the state of a release, which it initializes from the stored object on the first call.
func (w *Writer) trackRelease(name string) *trackedRelease {
	if release := w.releases[name]; release != nil {
		return release
	}
	stored, _ := w.options.Cache.Releases.Get(name)
	release := &trackedRelease{
		desired:           stored.Status,
		lastReadyRevision: stored.Status.Revision,
		additionsByObject: groupAdditionsByObject(stored.Status.Additions),
	}
	// The drift controller reports an open finding (an ongoing condition) again if it still applies.
	release.desired.Drift = slices.DeleteFunc(slices.Clone(stored.Status.Drift), isOpenFinding)
	w.releases[name] = release
	return release
}

// updateReleases applies the statuses of a RolloutUpdated event. isSyncQuiescent is true if no rollout is in progress.
func (w *Writer) updateReleases(statuses map[string]*v1alpha1.ReleaseStatus, isSyncQuiescent bool) {
	if statuses == nil {
		return
	}
	for name, status := range statuses {
		if release := w.trackRelease(name); release.rolloutStatus != status {
			w.updateRelease(name, release, status)
		}
		// The Sync waits for this write, so it must not be throttled.
		if isSyncQuiescent && w.pendingWrites[name] {
			w.priorityQueue.Add(name)
		}
	}
	w.untrackUnlistedReleases(statuses)
}

func (w *Writer) updateRelease(name string, release *trackedRelease, status *v1alpha1.ReleaseStatus) {
	previous := release.desired
	release.rolloutStatus = status
	release.desired = *status
	release.desired.Drift = previous.Drift
	release.desired.Additions = previous.Additions
	w.pendingWrites[name] = true

	wasFailed := previous.Phase == v1alpha1.Failed
	switch status.Phase {
	case v1alpha1.Failed:
		if !wasFailed || previous.Message != status.Message {
			w.options.Transitions.Handle(report.ReleaseFailed{Release: name, Message: status.Message})
		}
		w.priorityQueue.Add(name)
	case v1alpha1.Ready:
		if wasFailed || release.lastReadyRevision != status.Revision {
			release.lastReadyRevision = status.Revision
			w.options.Transitions.Handle(report.ReleaseReady{Release: name, Chart: status.Chart, Revision: status.Revision})
		}
		w.priorityQueue.Add(name)
	default:
		w.throttledQueue.AddAfter(name, debounceInterval)
	}
}

// untrackUnlistedReleases queues the deletion of each Release object that statuses does not list.
func (w *Writer) untrackUnlistedReleases(statuses map[string]*v1alpha1.ReleaseStatus) {
	if !w.hasAllReleases {
		w.hasAllReleases = true
		for _, name := range w.options.Cache.Releases.ListNames() {
			w.trackRelease(name)
		}
	}
	if len(w.releases) == len(statuses) {
		return
	}
	for name := range w.releases {
		if statuses[name] == nil {
			delete(w.releases, name)
			w.pendingWrites[name] = true
			w.priorityQueue.Add(name)
		}
	}
}
