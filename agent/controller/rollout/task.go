package rollout

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/retry"
)

// After storage.ErrHistoryChanged, a task waits for the watch to deliver the change, and the action is selected again.
// The error counts as a failure once it has occurred maxConflictCount times for one change, which takes about six
// seconds.
const (
	initialConflictDelay = 200 * time.Millisecond
	maxConflictDelay     = 5 * time.Second
	maxConflictCount     = 5
)

var errCRDNotRestored = errors.New("a CRD from the chart's crds/ directory was deleted or changed, and could not be restored")

// task is an action that runs on a goroutine of its own. It implements action.Events.
type task struct {
	controller *Controller
	id         kube.Release
	name       string
	cancel     context.CancelCauseFunc
	// revertedChange describes the helm CLI command that the task reverts, or is "".
	revertedChange string

	// Only the worker accesses the remaining fields.
	state.Task
	isCancelled bool
	// hasWaited is true once the action has reported a delay. Other releases then stop waiting for its CRDs. See
	// trackedRelease.delaysAllRollouts.
	hasWaited bool
}

// OnFirstWrite suspends drift correction for the release, before the action's first write.
func (t *task) OnFirstWrite() { t.controller.drift.SuspendRelease(t.id) }

// OnWait records what the action is waiting for.
func (t *task) OnWait(cause string, isOverdue bool) {
	t.controller.runOnWorker(planKey, func() {
		// A task stays overdue through further attempts, until it reports an empty cause.
		t.IsOverdue = isOverdue || t.IsOverdue && cause != ""
		t.WaitCause = cause
		t.hasWaited = true
	})
}

// OnObjectRetained reports an object that was retained instead of deleted.
func (t *task) OnObjectRetained(key kube.Key) {
	t.controller.options.Reporter.ReportRetainedObject(t.name, key)
}

// OnCRDDowngradeSkipped reports a CRD that was not updated, because the live one is newer.
func (t *task) OnCRDDowngradeSkipped(key kube.Key) {
	t.controller.options.Reporter.ReportSkippedCRDDowngrade(t.name, key)
}

// startTask runs the action of release.decision, and then reconciles the release again.
func (c *Controller) startTask(release *trackedRelease) {
	snapshot := &release.snapshot
	ctx, cancel := context.WithCancelCause(c.ctx)
	startedTask := &task{
		controller: c,
		id:         release.id,
		name:       release.name,
		cancel:     cancel,
		Task: state.Task{
			Action:          release.decision.Action,
			Desired:         snapshot.Desired,
			HasDesiredState: snapshot.HasDesiredState(),
		},
	}
	if release.decision.IsRepair {
		startedTask.revertedChange = describeExternalChange(snapshot.History)
	}
	release.task = startedTask
	runAction := c.bindAction(release)
	conflictCount := release.conflictCount

	c.tasks.Go(func() {
		defer cancel(nil)
		result, err := runAction(ctx)
		isInterrupted := err != nil && ctx.Err() != nil
		if errors.Is(err, storage.ErrHistoryChanged) && conflictCount < maxConflictCount {
			_ = retry.Sleep(ctx, retry.ComputeBackoff(nil, conflictCount+1, initialConflictDelay, maxConflictDelay))
		}
		c.runOnWorker(queueKey{release: startedTask.id}, func() {
			release.task = nil
			if result.deployed.Version != 0 {
				release.deployedResult = result.deployed
				release.driftRegistration = driftRegistration{}
			}
			if !isInterrupted {
				c.recordTaskResult(release, startedTask, result, err)
			}
			c.reconcileRelease(release)
		})
	})
}

func describeExternalChange(history storage.History) string {
	if history.FindLastSuccessful() == nil {
		return "uninstalled"
	}
	return fmt.Sprintf("revision %d created outside Cairn", history.Last().Version)
}

// cancelObsoleteTask cancels the release's task if the current snapshot and gate no longer require it.
func (r *trackedRelease) cancelObsoleteTask() {
	if cause := state.GetCancellationCause(&r.task.Task, &r.snapshot, r.gate.value); cause != nil {
		r.task.cancel(cause)
		r.task.isCancelled = true
	}
}

// recordTaskResult updates release after finishedTask has ended without being cancelled.
func (c *Controller) recordTaskResult(release *trackedRelease, finishedTask *task, result actionResult, err error) {
	if err == nil && finishedTask.Action == state.ActionRecreateCRDs {
		metadata := release.findLatestMetadata(c.records.GetHistory(release.id))
		if metadata != nil && c.cluster.needsCRDRepair(metadata) {
			err = cmp.Or(result.rendered.Err(), errCRDNotRestored)
		}
	}
	if errors.Is(err, storage.ErrHistoryChanged) {
		release.conflictCount++
		if release.conflictCount <= maxConflictCount {
			return
		}
	} else if err != nil {
		release.conflictCount = 0
	}

	approvalError, needsApproval := errors.AsType[action.ApprovalRequiredError](err)
	switch {
	case err == nil:
		c.recordTaskSuccess(release, finishedTask, result)
	case needsApproval:
		release.removalApprovalReason = storage.RemovalHold{HoldReason: plan.HoldForPVCs, HoldMessage: approvalError.Error()}
	case finishedTask.Action == state.ActionRestore && errors.Is(err, action.ErrNoRollbackSource):
		// With no revision to restore, the release is rendered from git instead.
		release.lastDeployed = nil
	default:
		release.failure = state.NewFailure(&finishedTask.Task, err, release.failure, time.Now())
	}
}

func (c *Controller) recordTaskSuccess(release *trackedRelease, finishedTask *task, result actionResult) {
	if release.failure != nil && release.failure.LastAction == finishedTask.Action {
		release.failure = nil
	}
	switch {
	case finishedTask.Action == state.ActionVerify:
		// Verification may exclude objects from being applied (storage.Verification), so the manifest must be loaded
		// again.
		release.deployedResult = action.Result{}
		if finishedTask.HasDesiredState {
			release.verifiedGeneration = c.planGeneration
		}
	case finishedTask.Action == state.ActionRender && finishedTask.Desired.Inputs == release.snapshot.Desired.Inputs:
		release.rendered = result.rendered
	case finishedTask.Action == state.ActionUninstall:
		c.options.Reporter.ReportUninstall(release.name)
	case finishedTask.Action.ModifiesObjects():
		release.resetRenderAndBackoff()
	}
	if finishedTask.revertedChange != "" {
		c.options.Reporter.ReportDrift(release.name, v1alpha1.Drift{
			Time:   metav1.Now(),
			Action: v1alpha1.DriftActionCorrected,
			Object: "helm release " + release.id.String(),
			Detail: finishedTask.revertedChange,
		})
	}
}
