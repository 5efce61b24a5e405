package status

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
)

const (
	// firstFinalStatusDelay is the expected time from a new commit until its first release is Ready or Failed.
	// Intermediate statuses and Kubernetes events are throttled during that time (see report.Throttle), because most
	// intermediate statuses would be replaced immediately.
	firstFinalStatusDelay = 500 * time.Millisecond
	// pollResponseDelay lets one write carry both a poll response and the status of the commit that the poll fetched.
	pollResponseDelay = 30 * time.Millisecond

	// maxRetainedObjectCount bounds the size of SyncStatus.RetainedObjects.
	maxRetainedObjectCount = 20
)

func buildInitialSyncStatus(stored v1alpha1.SyncStatus, options Options) v1alpha1.SyncStatus {
	status := stored
	status.Cluster = options.Cluster
	status.Repository = options.Repository
	status.ForgeError = ""
	if status.ManualEditCutoff.IsZero() {
		status.ManualEditCutoff = getCurrentTime()
		// Times in managedFields are whole seconds, and an earlier agent may have been running during the current one.
		if stored.Phase != "" {
			status.ManualEditCutoff.Time = status.ManualEditCutoff.Add(time.Second)
		}
	}
	return status
}

// GetManualEditCutoff returns the time from which a write by a tool such as Terraform counts as a manual edit. It is
// stored in the Sync's status. If the stored Sync had none, it is the time at which the Writer was created.
func (w *Writer) GetManualEditCutoff() time.Time {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	return w.syncStatus.ManualEditCutoff.Time
}

// updateSync applies the Sync status of a RolloutUpdated event.
func (w *Writer) updateSync(reported v1alpha1.SyncStatus) {
	if reported.Phase == "" {
		return
	}
	w.isSyncFromRollout = true
	status := &w.syncStatus
	if reported.Commit != status.Commit || status.StartTime == nil {
		w.recordCommitStart(reported.Commit)
	}
	status.Phase = reported.Phase
	status.Message = reported.Message
	status.Commit = reported.Commit
	status.Subject = reported.Subject
	status.Tiers = reported.Tiers
	status.Quiescent = reported.Quiescent
	status.ValidationErrors = reported.ValidationErrors
	if status.Phase == v1alpha1.Ready {
		if status.Duration == "" {
			// commitStartTime is more precise than StartTime, but is zero after a restart.
			duration := min(time.Since(w.commitStartTime), time.Since(status.StartTime.Time))
			status.Duration = formatDuration(duration)
			w.options.Transitions.Handle(report.CommitReady{Duration: duration})
		}
		status.Message += " in " + status.Duration
	}
	if status.Quiescent { // No rollout is in progress, so no later status is about to replace this one.
		w.priorityQueue.Add(syncKey)
	} else {
		w.priorityQueue.AddAfter(syncKey, debounceInterval)
	}
}

func (w *Writer) recordCommitStart(commit string) {
	w.commitStartTime = time.Now()
	w.syncStatus.StartTime = new(getCurrentTime())
	w.syncStatus.Duration = ""
	firstFinalStatusDeadline := w.commitStartTime.Add(firstFinalStatusDelay)
	w.options.Throttle.SetBusyDeadline(firstFinalStatusDeadline.Add(busyPeriod))
	w.options.Transitions.Handle(report.CommitObserved{Commit: commit})
}

// formatDuration rounds duration to a precision that suits its size. The result is never "0s".
func formatDuration(duration time.Duration) string {
	switch {
	case duration < 100*time.Millisecond:
		return (duration.Truncate(time.Millisecond) + time.Millisecond).String()
	case duration < 10*time.Second:
		return duration.Round(100 * time.Millisecond).String()
	default:
		return duration.Round(time.Second).String()
	}
}

func (w *Writer) recordPoll(event report.PollFinished) {
	response, previous := event.Response, w.syncStatus.Poll
	if response.Request != "" && (response.Request != previous.Request || response.Head != previous.Head) {
		w.syncStatus.Poll = response
		w.priorityQueue.AddAfter(syncKey, pollResponseDelay)
	}
	if !isSameError(event.Error, w.syncStatus.SourceError) {
		w.syncStatus.SourceError = event.Error
		w.options.Transitions.Handle(report.SourceErrorChanged{Error: event.Error})
		w.priorityQueue.Add(syncKey)
	}
}

func (w *Writer) recordCommitStatusAttempt(event report.CommitStatusAttempted) {
	if !isSameError(event.Error, w.syncStatus.ForgeError) {
		w.syncStatus.ForgeError = event.Error
		w.options.Transitions.Handle(report.ForgeErrorChanged{Error: event.Error})
		w.priorityQueue.Add(syncKey)
	}
}

// isSameError compares two error messages without their digits, because the errors of one outage can differ in a port
// number or a request ID.
func isSameError(first, second string) bool {
	isDigit := func(character byte) bool { return '0' <= character && character <= '9' }
	return slices.Equal(slices.DeleteFunc([]byte(first), isDigit), slices.DeleteFunc([]byte(second), isDigit))
}

// addRetainedObject lists an object that an upgrade or an uninstall did not delete. It queues no write, because a
// RolloutUpdated event follows when the operation ends.
func (w *Writer) addRetainedObject(description string) {
	if slices.Contains(w.syncStatus.RetainedObjects, description) {
		return
	}
	retained := append([]string{description}, w.syncStatus.RetainedObjects...)
	w.syncStatus.RetainedObjects = retained[:min(len(retained), maxRetainedObjectCount)]
	w.options.Transitions.Handle(report.RetainedObjectListed{Description: description})
}
