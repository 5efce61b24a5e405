package state

import (
	"errors"
	"slices"
	"time"

	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/retry"
)

// Failure is the backoff state of a release: the consecutive failed actions for one desired revision.
// There is one count and one retry time, whichever actions failed.
type Failure struct {
	Desired storage.DesiredRevision
	// LastAction and Cause describe the most recent failure.
	LastAction Action
	Cause      string
	Count      int
	RetryAt    time.Time
	// NeedsApproval is true if LastAction needs `cairn approve` to replace a lost generated value, such as a password.
	// See action.LostValuesError.
	NeedsApproval bool

	// delayedActions lists the actions that must wait for RetryAt. Any other action gets one immediate attempt,
	// so that a rollback follows a failed upgrade without delay.
	delayedActions []Action
}

// NewFailure records that task failed with err at now. previous is the release's earlier failure, or nil.
func NewFailure(task *Task, err error, previous *Failure, now time.Time) *Failure {
	failure := &Failure{Desired: task.Desired, LastAction: task.Action, Cause: err.Error(), Count: 1}
	_, failure.NeedsApproval = errors.AsType[action.LostValuesError](err)

	failure.delayedActions = []Action{task.Action}
	if task.Action == ActionDeploy {
		// Resuming the failed revision would repeat the same operation.
		failure.delayedActions = append(failure.delayedActions, ActionResume)
	}
	if previous != nil {
		failure.Count += previous.Count
		failure.delayedActions = append(failure.delayedActions, previous.delayedActions...)
		slices.Sort(failure.delayedActions)
		failure.delayedActions = slices.Compact(failure.delayedActions)
	}
	failure.RetryAt = now.Add(computeRetryDelay(err, failure.Count))
	return failure
}

// These constants bound the retry delay after a failed hook, and after any other failure.
const (
	initialHookRetryDelay = 5 * time.Second
	maxHookRetryDelay     = 15 * time.Minute
	initialRetryDelay     = time.Second
	maxRetryDelay         = time.Minute
)

func computeRetryDelay(err error, failureCount int) time.Duration {
	if _, isHookError := errors.AsType[action.HookError](err); isHookError {
		// Each retry runs the hook's Job again, so each failure counts twice and the delay grows fourfold.
		return retry.ComputeBackoff(nil, 2*failureCount-1, initialHookRetryDelay, maxHookRetryDelay)
	}
	return retry.ComputeBackoff(nil, failureCount, initialRetryDelay, maxRetryDelay)
}

// delaysAction reports whether action must not start at now. f may be nil.
func (f *Failure) delaysAction(action Action, now time.Time) bool {
	return f != nil && now.Before(f.RetryAt) && slices.Contains(f.delayedActions, action)
}
