package action

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// revisionRunner holds the state for rolling out one revision.
type revisionRunner struct {
	op        *operation
	options   runOptions
	record    *storage.Record
	inventory revisionInventory
	// objects holds the trusted objects of the record's manifest: those that this agent rendered, or verified against
	// git or the cluster. See splitByTrust.
	objects []object.Rendered
	// declaredKeys holds the keys of all objects in the manifest, including untrusted ones.
	declaredKeys map[kube.Key]bool
	// targets is nil until resolveTargets has succeeded.
	targets []applyTarget

	// onWaitCause, if it is not nil, is called with each reason why an object is not ready.
	onWaitCause func(cause string)
}

// These constants limit what is stored in a record. The lengths apply to messages after redaction.
const (
	maxWarningCount  = 10
	maxWarningLength = 400
	maxFailureLength = 600
	maxCauseLength   = 200
)

// bestEffortWriteTimeout limits a write to the history whose failure does not affect the action.
const bestEffortWriteTimeout = 5 * time.Second

// newRunner returns a runner with the options of the record's action. objects holds the objects of the
// record's manifest.
func (o *operation) newRunner(
	record *storage.Record, objects []object.Rendered, inventory revisionInventory,
) *revisionRunner {
	runner := &revisionRunner{
		op:           o,
		options:      getRunOptions(record.Metadata),
		record:       record,
		inventory:    inventory,
		declaredKeys: map[kube.Key]bool{},
	}
	objects = o.resolveObjectScopes(objects)
	for _, obj := range objects {
		runner.declaredKeys[obj.Key] = true
	}
	runner.objects, _ = splitByTrust(record, objects)
	return runner
}

func (r *revisionRunner) isDeclared(key kube.Key) bool { return r.declaredKeys[key] }

// runAndStoreOutcome runs the phases of a pending revision, stores the outcome in its record, and cleans up the
// history. It stops if the record is deleted.
func (r *revisionRunner) runAndStoreOutcome(ctx context.Context) (Result, error) {
	runCtx, cancelRun := context.WithCancelCause(ctx)
	defer cancelRun(nil)
	id, version := r.op.request.ID, r.record.Version
	go func() {
		if r.op.store.WaitForDeletion(runCtx, id, version) == nil {
			cancelRun(storage.NewHistoryChangedError(id, version, storage.SecretDeleted))
		}
	}()
	// The newest stored revision is not the deployed one, so an earlier rollout may have been interrupted.
	if r.inventory.latest != r.inventory.deployed {
		r.limitHistory(runCtx)
	}
	runErr := r.runPhases(r.withFieldValidation(runCtx), r.options.phases...)
	switch {
	case runErr == nil:
		r.markDeployed()
	case runCtx.Err() != nil:
		return Result{}, r.recordInterruption(ctx, context.Cause(runCtx))
	case errors.Is(runErr, storage.ErrHistoryChanged):
		return Result{}, runErr
	default:
		r.markFailed(runErr)
	}
	if err := r.op.updateRecord(ctx, r.record); err != nil {
		return Result{}, r.recordInterruption(ctx, err)
	}
	cleanupErr := r.op.cleanUpHistory(ctx, r.inventory.records)
	if runErr != nil {
		return Result{}, runErr
	}
	return newResult(r.record, r.objects), cleanupErr
}

// limitHistory cleans up the history before the phases run. An interrupted revision does not clean up, so a release
// that is superseded repeatedly would otherwise exceed maxHistory. A record that cannot be deleted must not block the
// rollout, so the error is left to the cleanup after the phases.
func (r *revisionRunner) limitHistory(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, bestEffortWriteTimeout)
	defer cancel()
	_ = r.op.cleanUpHistory(ctx, r.inventory.records)
}

func (r *revisionRunner) markDeployed() {
	metadata := r.record.Metadata
	metadata.Failure = ""
	metadata.FailureCount = 0
	metadata.CompletedHookEvents = nil
	if !r.options.keepTransferredObjects {
		metadata.TransferredObjects = nil
	}
	description := formatAction(metadata.Action) + " complete"
	if metadata.Commit != "" {
		description += fmt.Sprintf(" (commit %.7s)", metadata.Commit)
	}
	setStatus(r.record, release.StatusDeployed, description)
}

func (r *revisionRunner) markFailed(err error) {
	metadata := r.record.Metadata
	metadata.Failure = r.op.engine.redactor.RedactLine(err.Error(), maxFailureLength)
	metadata.FailureCount++
	setStatus(r.record, release.StatusFailed, formatAction(metadata.Action)+" failed: "+metadata.Failure)
}

// recordInterruption stores the revision as failed, so that it does not lock the release, and returns cause. If the
// write fails, the record stays pending, as after a crash, and the next action resumes or replaces it.
func (r *revisionRunner) recordInterruption(ctx context.Context, cause error) error {
	if errors.Is(cause, storage.ErrHistoryChanged) {
		return cause
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), bestEffortWriteTimeout)
	defer cancel()
	setStatus(r.record, release.StatusFailed, "Interrupted: "+r.op.engine.redactor.RedactLine(cause.Error(), maxCauseLength))
	_ = r.op.store.UpdateRecord(ctx, r.record)
	return cause
}

// addWarning records a message that the release's status shows while this revision is deployed. It is safe for
// concurrent use.
func (r *revisionRunner) addWarning(message string) {
	message = r.op.engine.redactor.RedactLine(message, maxWarningLength)
	r.op.warningsMutex.Lock()
	defer r.op.warningsMutex.Unlock()
	metadata := r.record.Metadata
	if len(metadata.Warnings) < maxWarningCount && !slices.Contains(metadata.Warnings, message) {
		metadata.Warnings = append(slices.Clip(metadata.Warnings), message)
	}
}

// addPendingWarning keeps a warning until flushPendingWarnings adds it to the revision's metadata. It is safe for
// concurrent use.
func (o *operation) addPendingWarning(message string) {
	o.warningsMutex.Lock()
	defer o.warningsMutex.Unlock()
	o.pendingWarnings = append(o.pendingWarnings, message)
}

func (r *revisionRunner) flushPendingWarnings() {
	for _, warning := range r.op.pendingWarnings {
		r.addWarning(warning)
	}
	r.op.pendingWarnings = nil
}
