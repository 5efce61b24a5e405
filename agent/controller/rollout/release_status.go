package rollout

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout/state"
)

// buildStatus returns the status of the release. If the status has not changed, it returns the previous pointer.
func (r *trackedRelease) buildStatus(progress state.Progress, tierName string) *v1alpha1.ReleaseStatus {
	snapshot := &r.snapshot
	phase, message := r.describeProgress(progress)
	if phase == v1alpha1.Failed && snapshot.IsPaused() {
		message += "; " + describePause(snapshot, "")
	}
	status := v1alpha1.ReleaseStatus{
		Phase:          phase,
		Message:        message,
		Tier:           tierName,
		Namespace:      r.id.Namespace,
		ReleaseName:    r.id.Name,
		Checkpoint:     r.checkpoint,
		AwaitsApproval: r.failure != nil && r.failure.NeedsApproval,
		PausedInSpec:   snapshot.Policy.Paused,
		InvalidSpec:    snapshot.ValidationError != "",
	}
	if phase != v1alpha1.Ready {
		status.PendingChange = r.pendingChange
	}
	if deployed := snapshot.History.FindLastSuccessful(); deployed != nil {
		status.Revision = int64(deployed.Version)
		if metadata := deployed.Metadata; metadata != nil {
			status.Chart = metadata.Chart
			status.Commit = metadata.Commit
			status.Warnings = slices.Concat(metadata.ListWarnings(), r.crdWarnings)
		}
	}
	if pausedUntil := snapshot.Policy.PausedUntil; pausedUntil != 0 {
		status.PausedUntil = new(metav1.Unix(pausedUntil, 0))
	}
	if r.publishedStatus == nil || !reflect.DeepEqual(*r.publishedStatus, status) {
		r.publishedStatus = new(status)
	}
	return r.publishedStatus
}

// describeProgress returns the phase and the message for progress. No decision depends on either.
func (r *trackedRelease) describeProgress(progress state.Progress) (v1alpha1.Phase, string) {
	snapshot := &r.snapshot
	last := snapshot.History.Last()
	switch progress {
	case state.ProgressReady:
		return v1alpha1.Ready, r.describeReady()

	case state.ProgressRunning:
		return v1alpha1.Progressing, cmp.Or(r.task.WaitCause, r.describeTask())
	case state.ProgressRollingBack:
		return v1alpha1.Progressing, r.describeRollback()
	case state.ProgressLocked:
		return v1alpha1.Progressing, "another Helm client has an operation in progress on this release; Cairn takes over at " +
			state.GetLockExpiry(snapshot).UTC().Format(time.RFC3339)
	case state.ProgressAwaitingVariables:
		return v1alpha1.Progressing, snapshot.VariableError

	case state.ProgressQueued, state.ProgressBlocked:
		return v1alpha1.Waiting, r.gate.message
	case state.ProgressPaused:
		return v1alpha1.Waiting, describePause(snapshot, ", with a change pending")
	case state.ProgressAwaitingCommit:
		return v1alpha1.Waiting, "waiting for a commit"
	case state.ProgressAwaitingApproval:
		return v1alpha1.Waiting, fmt.Sprintf(
			"%s; restore the Secret, delete the claim, or run `cairn approve %s` to accept a new value",
			r.failure.Cause, r.name)

	case state.ProgressInvalidSpec:
		return v1alpha1.Failed, snapshot.ValidationError
	case state.ProgressOverdue:
		return v1alpha1.Failed, r.task.WaitCause + "; still retrying"
	case state.ProgressActionFailed:
		return v1alpha1.Failed, r.failure.Cause
	case state.ProgressRevisionFailed:
		return v1alpha1.Failed, last.Metadata.Failure
	case state.ProgressVariablesTimedOut:
		return v1alpha1.Failed, snapshot.VariableError
	case state.ProgressRolledBack:
		return v1alpha1.Failed, fmt.Sprintf("rolled back: %s; commit a fix, or run `cairn retry %s`",
			last.Metadata.RolledBackUpgrade.Cause, snapshot.Policy.Name)
	case state.ProgressUnmanageable:
		if r.decision.Observed == state.NewerFormat {
			return v1alpha1.Failed, "a later version of Cairn wrote its Helm record; upgrade the agent"
		}
		return v1alpha1.Failed, fmt.Sprintf(
			"the agent in the namespace %s manages this Helm release; remove it from one of the two repositories",
			snapshot.History.GetAgentNamespace())
	}
	return v1alpha1.Progressing, "preparing"
}

func (r *trackedRelease) describeReady() string {
	snapshot := &r.snapshot
	switch {
	case snapshot.IsPaused():
		return describePause(snapshot, "")
	case r.decision.Observed == state.ModificationAllowed:
		return fmt.Sprintf("revision %d was created outside Cairn; it is not reverted, because drift.mode is %s",
			snapshot.History.Last().Version, snapshot.Policy.Drift.Mode)
	case snapshot.Prune.ObjectCount > 0:
		return fmt.Sprintf(
			"not pruned yet: %s (%d in total); pruning starts when the tier's window is open and every release can be rendered",
			snapshot.Prune.FirstObject, snapshot.Prune.ObjectCount)
	}
	return ""
}

// describePause returns a message with the source of the pause, then detail, and then how to resume the release.
func describePause(snapshot *state.Snapshot, detail string) string {
	if snapshot.Policy.Paused {
		return "paused in release.yaml" + detail + "; commit `paused: false` to resume"
	}
	return fmt.Sprintf("paused until %s%s; run `cairn resume %s` to resume earlier",
		snapshot.PausedUntil.UTC().Format(time.RFC3339), detail, snapshot.Policy.Name)
}

func (r *trackedRelease) describeTask() string {
	switch action := r.task.Action; {
	case action == state.ActionUninstall:
		return "uninstalling"
	case action == state.ActionRestore:
		return "reverting a change made with the helm CLI"
	case action == state.ActionWaitForReady:
		return "waiting for its objects to be ready"
	case !action.ModifiesObjects():
		return "preparing"
	case r.snapshot.History.FindLastSuccessful() == nil:
		return "installing"
	}
	return "upgrading"
}

func (r *trackedRelease) describeRollback() string {
	var cause string
	if metadata := r.findLatestMetadata(r.snapshot.History); metadata != nil {
		cause = metadata.Failure
		if metadata.RolledBackUpgrade != nil {
			cause = metadata.RolledBackUpgrade.Cause
		}
	}
	if cause == "" {
		return "rolling back"
	}
	return "rolling back: " + cause
}
