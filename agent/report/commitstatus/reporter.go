package commitstatus

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"cairn.dev/cairn/agent/retry"
)

const (
	initialRetryDelay = time.Second
	maxRetryDelay     = time.Minute
	// unreportedFailureCount is how many consecutive transient errors are not passed to onChange.
	unreportedFailureCount = 2

	maxFlushAttempts = 3
	// maxFlushDelay is the longest delay that Flush accepts before a retry.
	maxFlushDelay = 15 * time.Second
)

// ListAncestorsFunc returns up to `limit` commits between `commit` and its ancestor `until`, newest first. The list is
// empty if `until` is not reached. If `until` is empty, the list holds the nearest ancestors.
type ListAncestorsFunc func(ctx context.Context, commit, until string, limit int) ([]string, error)

// Reporter keeps the commit statuses on a forge (a git hosting service) in sync with the agent's state. A result is a
// Success or Failure status.
type Reporter struct {
	forge         *Forge
	listAncestors ListAncestorsFunc
	onChange      func(Checkpoint, error)

	// mu guards queue.
	mu           sync.Mutex
	queue        []Status // the arguments of Set; consecutive calls for one commit share an entry
	queueChanged chan struct{}

	// reconcileLock is a semaphore that Run or Flush holds. It guards all the fields below.
	reconcileLock    chan struct{}
	checkpoint       Checkpoint
	headProgress     *Status                 // Head's latest Pending status
	hasResultFromSet map[string]bool         // commits whose result came from Set, not from the checkpoint
	remoteStatuses   map[string]remoteStatus // the cached statuses on the forge, by commit
	postLimiter      *rate.Limiter
	lastHeadPostTime time.Time // initially the Reporter's creation time

	lastErr          error
	failureCount     int
	retryAt          time.Time
	rateLimitedUntil time.Time // from the forge's Retry-After or rate limit headers
	scanRetryAt      time.Time

	// notifiedCheckpoint and notifiedError are the arguments of the last call of onChange.
	notifiedCheckpoint Checkpoint
	notifiedError      string
}

// NewReporter returns a Reporter that calls onChange serially, whenever its checkpoint or its error has changed since
// the previous call. A commit is in the checkpoint before any status is posted on it.
func NewReporter(forge *Forge, listAncestors ListAncestorsFunc, onChange func(Checkpoint, error)) *Reporter {
	return &Reporter{
		forge:            forge,
		listAncestors:    listAncestors,
		onChange:         onChange,
		queueChanged:     make(chan struct{}, 1),
		reconcileLock:    make(chan struct{}, 1),
		hasResultFromSet: map[string]bool{},
		remoteStatuses:   map[string]remoteStatus{},
		postLimiter:      rate.NewLimiter(rate.Every(postRefillInterval), postBurst),
		lastHeadPostTime: time.Now(),
	}
}

// Set queues the current status of the current commit. It never blocks on the forge. A commit that has a result keeps
// it until the next result: it does not return to Pending.
func (r *Reporter) Set(status Status) {
	if status.Commit == "" {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch lastIndex := len(r.queue) - 1; {
	case lastIndex < 0 || r.queue[lastIndex].Commit != status.Commit:
		r.queue = append(r.queue[max(0, len(r.queue)-maxQueueLength):], status)
	case status.State != Pending || r.queue[lastIndex].State == Pending:
		r.queue[lastIndex] = status
	}
	select {
	case r.queueChanged <- struct{}{}:
	default:
	}
}

// Run posts statuses until ctx is cancelled. restored is the checkpoint that onChange last received before a restart.
func (r *Reporter) Run(ctx context.Context, restored Checkpoint) {
	r.reconcileLock <- struct{}{}
	// If Flush ran first, it has already rebuilt the checkpoint from the statuses on the forge.
	if r.checkpoint.Head.Commit == "" {
		r.checkpoint = restored.clone()
		r.notifiedCheckpoint = restored.clone()
	}
	<-r.reconcileLock
	for ctx.Err() == nil {
		var timer <-chan time.Time
		if delay, _ := r.processQueue(ctx, false /* isFlush */); delay > 0 {
			timer = time.After(delay)
		}
		select {
		case <-ctx.Done():
		case <-r.queueChanged:
		case <-timer:
		}
	}
}

// Flush posts every result that is due, during Run or after it. It makes up to maxFlushAttempts attempts after
// transient errors, and fails if a rate limit requires a delay longer than maxFlushDelay.
func (r *Reporter) Flush(ctx context.Context) error {
	for attempt := 1; ; {
		delay, err := r.processQueue(ctx, true /* isFlush */)
		switch {
		case err != nil && (!retry.IsTransient(err) || attempt == maxFlushAttempts || delay > maxFlushDelay):
			return err
		case err != nil:
			attempt++
		case delay == 0:
			return nil
		}
		if sleepErr := retry.Sleep(ctx, delay); sleepErr != nil {
			return errors.Join(err, sleepErr)
		}
	}
}

// processQueue drains the queue and reconciles, unless a backoff or a rate limit is in effect. It returns the delay until it
// must run again, or 0.
func (r *Reporter) processQueue(ctx context.Context, isFlush bool) (time.Duration, error) {
	select {
	case r.reconcileLock <- struct{}{}:
		defer func() { <-r.reconcileLock }()
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
	r.drainQueue(ctx)
	r.notifyChange()
	defer r.notifyChange()
	if delay := time.Until(r.rateLimitedUntil); delay > 0 {
		return delay, r.lastErr
	}
	if delay := time.Until(r.retryAt); delay > 0 && !isFlush {
		return delay, r.lastErr
	}

	delay, err := r.reconcile(ctx, isFlush)
	switch {
	case err == nil:
		r.lastErr = nil
		r.failureCount = 0
		r.retryAt = time.Time{}
		return delay, nil
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	}
	r.lastErr = fmt.Errorf("commit status on %s: %w", r.forge.location.host, err)
	r.failureCount++
	delay = retry.ComputeBackoff(err, r.failureCount, initialRetryDelay, maxRetryDelay)
	retryAfter := retry.GetRetryAfter(err)
	r.retryAt = time.Now().Add(delay)
	r.rateLimitedUntil = time.Now().Add(retryAfter)
	if isFlush {
		delay = max(retryAfter, initialRetryDelay)
	}
	return delay, r.lastErr
}

// drainQueue applies the statuses that Set queued to the checkpoint.
func (r *Reporter) drainQueue(ctx context.Context) {
	r.mu.Lock()
	queued := r.queue
	r.queue = nil
	r.mu.Unlock()

	checkpoint := &r.checkpoint
	for _, status := range queued {
		if status.Commit != checkpoint.Head.Commit {
			if checkpoint.LastScannedCommit != "" {
				// This sends no request to the forge. If git fails, the next head supersedes the commits in between.
				_ = r.scanHistory(ctx)
			}
			checkpoint.setHead(status.Commit, time.Now())
			r.headProgress = nil
			r.scanRetryAt = time.Time{}
			delete(r.hasResultFromSet, status.Commit)
			r.pruneCaches()
		}
		status.Description = r.forge.sanitizeDescription(status.Description)
		checkpoint.Head.Ref = status.Ref
		if status.State == Pending {
			r.headProgress = &status
		} else {
			checkpoint.Head = status
			r.hasResultFromSet[status.Commit] = true
		}
	}
}

// notifyChange calls onChange if the checkpoint or the error has changed. It passes a transient error only after more
// than unreportedFailureCount consecutive failures, during a rate limit longer than maxFlushDelay, or if its previous
// call also passed an error.
func (r *Reporter) notifyChange() {
	err := r.lastErr
	errorText := ""
	isBriefFailure := r.failureCount <= unreportedFailureCount && time.Until(r.rateLimitedUntil) <= maxFlushDelay
	if retry.IsTransient(err) && isBriefFailure && r.notifiedError == "" {
		err = nil
	}
	if err != nil {
		errorText = err.Error()
	}
	checkpoint := r.checkpoint.clone()
	if errorText != r.notifiedError || !reflect.DeepEqual(checkpoint, r.notifiedCheckpoint) {
		r.notifiedCheckpoint = checkpoint
		r.notifiedError = errorText
		r.onChange(checkpoint.clone(), err)
	}
}
