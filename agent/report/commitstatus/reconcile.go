package commitstatus

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"
)

// historyRetryDelay is the delay after a failure to list a commit's ancestors.
const historyRetryDelay = 30 * time.Second

// reconcile posts the statuses that are due, the head commit's first. It returns the delay until the next one is due,
// or 0 if there is none. isFlush is true for a call from Flush. The terms result and superseded are defined at Checkpoint.
func (r *Reporter) reconcile(ctx context.Context, isFlush bool) (time.Duration, error) {
	checkpoint := &r.checkpoint
	if checkpoint.Head.Commit == "" {
		return 0, nil
	}
	headDelay, err := r.reconcileHead(ctx, isFlush)
	if err != nil {
		return 0, err
	}
	var scanDelay time.Duration
	if isFlush || !time.Now().Before(r.scanRetryAt) {
		if err := r.scanHistory(ctx); err != nil {
			return 0, err
		}
	}
	if checkpoint.LastScannedCommit != checkpoint.Head.Commit && !isFlush {
		scanDelay = max(time.Until(r.scanRetryAt), initialRetryDelay)
	}
	earlierDelay, err := r.reconcileEarlierCommits(ctx)
	return getShortestDelay(headDelay, scanDelay, earlierDelay), err
}

// getShortestDelay returns the shortest nonzero delay, or 0 if there is none.
func getShortestDelay(delays ...time.Duration) time.Duration {
	delays = slices.DeleteFunc(delays, func(delay time.Duration) bool { return delay == 0 })
	if len(delays) == 0 {
		return 0
	}
	return slices.Min(delays)
}

// reconcileHead posts the head commit's status if it differs from the forge's. If throttling postpones the post, it
// returns the remaining delay.
func (r *Reporter) reconcileHead(ctx context.Context, isFlush bool) (time.Duration, error) {
	checkpoint := &r.checkpoint
	desired := checkpoint.Head
	if desired.State == Pending {
		if r.headProgress == nil {
			return 0, nil
		}
		desired = *r.headProgress
	}
	remote, err := r.getRemoteStatus(ctx, desired.Commit)
	if err != nil {
		return 0, err
	}
	if remote.hasOwnResult() && !r.hasResultFromSet[desired.Commit] {
		checkpoint.Head.State = remote.state
		checkpoint.Head.Description = remote.description
	}
	isProgressUpdate := remote.exists && remote.state == Pending && desired.State == Pending
	isUnsupportedUpdate := isProgressUpdate && r.forge.location.kind.isPendingImmutable
	if !shouldPost(desired, remote, r.hasResultFromSet[desired.Commit]) || isUnsupportedUpdate {
		return 0, nil
	}

	var interval time.Duration
	switch {
	case isProgressUpdate:
		interval = getProgressInterval(r.lastHeadPostTime.Sub(time.Unix(checkpoint.HeadStartTime, 0)))
	case remote.hasOwnResult() && !isFlush:
		interval = getRepostInterval(checkpoint.RepostCount, desired.State != remote.state)
	}
	if delay := max(interval-time.Since(r.lastHeadPostTime), r.getRateLimitDelay(desired.State)); delay > 0 {
		if isFlush && desired.State == Pending {
			return 0, nil
		}
		return delay, nil
	}
	if err := r.postStatus(ctx, desired); err != nil {
		return 0, err
	}
	r.lastHeadPostTime = time.Now()
	if remote.hasOwnResult() {
		checkpoint.RepostCount++
	}
	return 0, nil
}

// reconcileEarlierCommits posts the statuses of the commits before Head. A superseded commit is done once it has a
// Success status, so it gets a second result only when Head recovers from a failure.
func (r *Reporter) reconcileEarlierCommits(ctx context.Context) (time.Duration, error) {
	checkpoint := &r.checkpoint
	desiredStatuses := slices.Clone(checkpoint.UnconfirmedStatuses)
	// Superseded commits get Head's result only after it was posted on Head, so Head's throttling also applies to them.
	head := r.remoteStatuses[checkpoint.Head.Commit]
	if checkpoint.Head.State != Pending && head.state == checkpoint.Head.State {
		for _, commit := range checkpoint.SupersededCommits {
			desiredStatuses = append(desiredStatuses, checkpoint.getInheritedStatus(commit))
		}
	}
	var delay time.Duration
	for _, desired := range desiredStatuses {
		desired.Description = r.forge.sanitizeDescription(desired.Description)
		remote, err := r.getRemoteStatus(ctx, desired.Commit)
		if err != nil {
			return 0, err
		}
		isDone := desired.State == Success || !slices.Contains(checkpoint.SupersededCommits, desired.Commit)
		if shouldPost(desired, remote, r.hasResultFromSet[desired.Commit]) {
			if rateLimitDelay := r.getRateLimitDelay(desired.State); rateLimitDelay > 0 {
				delay = rateLimitDelay
				continue
			}
			if err := r.postStatus(ctx, desired); err != nil {
				isDone = r.isCommitDeleted(ctx, remote, err)
				if !isDone {
					return 0, err
				}
			}
		}
		if isDone {
			checkpoint.removeCommit(desired.Commit)
		}
	}
	return delay, nil
}

// isCommitDeleted reports whether postErr means that the forge deleted the commit after a force push. A token that has
// lost its access can get the same response, so a 404, or Gitea's 500, counts only if Head can still be read.
func (r *Reporter) isCommitDeleted(ctx context.Context, remote remoteStatus, postErr error) bool {
	switch statusCode := getStatusCode(postErr); {
	case statusCode == http.StatusBadRequest, statusCode == http.StatusUnprocessableEntity:
		return true
	case statusCode == http.StatusNotFound,
		statusCode == http.StatusInternalServerError && remote.isNotFound && r.forge.location.kind.name == "gitea":
		head, err := r.forge.readStatus(ctx, r.checkpoint.Head.Commit)
		return err == nil && !head.isNotFound
	}
	return false
}

// scanHistory adds the commits between LastScannedCommit and Head to SupersededCommits. It returns only the forge's
// errors: the agent reports git errors elsewhere, and they must not block posting.
func (r *Reporter) scanHistory(ctx context.Context) error {
	checkpoint := &r.checkpoint
	if checkpoint.LastScannedCommit == checkpoint.Head.Commit {
		return nil
	}
	commits, ok := r.listUnscannedAncestors(ctx)
	if !ok {
		r.scanRetryAt = time.Now().Add(historyRetryDelay)
		return nil
	}
	if checkpoint.LastScannedCommit == "" {
		var err error
		if commits, err = r.findUnfinishedCommits(ctx, commits); err != nil {
			return err
		}
	}
	checkpoint.addSuperseded(commits...)
	checkpoint.LastScannedCommit = checkpoint.Head.Commit
	return nil
}

func (r *Reporter) listUnscannedAncestors(ctx context.Context) (commits []string, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	commits, err := r.listAncestors(ctx, r.checkpoint.Head.Commit, r.checkpoint.LastScannedCommit, maxSkippedCommits)
	return commits, err == nil
}

// findUnfinishedCommits reconstructs SupersededCommits when there is no checkpoint. ancestors is ordered newest first.
// The result has each ancestor with a Pending status. It also has all ancestors from Head back to the oldest observed
// one. An ancestor is observed if it has a status on the forge or is in the checkpoint. The search for that ancestor
// ends at the most recent one with its own result. A first start therefore posts nothing on older commits.
func (r *Reporter) findUnfinishedCommits(ctx context.Context, ancestors []string) (unfinished []string, _ error) {
	observedCount := 0
	isPastResult := false
	for i, commit := range ancestors {
		remote, err := r.getRemoteStatus(ctx, commit)
		if err != nil {
			return nil, err
		}
		if !isPastResult && (remote.exists || r.checkpoint.isTracked(commit)) {
			observedCount = i + 1
		}
		isPastResult = isPastResult || remote.hasOwnResult()
		if remote.exists && remote.state == Pending {
			unfinished = append(unfinished, commit)
		}
	}
	return append(unfinished, ancestors[:observedCount]...), nil
}

// getRemoteStatus returns the status of commit on the forge. It caches the response.
func (r *Reporter) getRemoteStatus(ctx context.Context, commit string) (remoteStatus, error) {
	if remote, ok := r.remoteStatuses[commit]; ok {
		return remote, nil
	}
	remote, err := r.forge.readStatus(ctx, commit)
	if err == nil {
		r.remoteStatuses[commit] = remote
	}
	return remote, err
}

func (r *Reporter) postStatus(ctx context.Context, status Status) error {
	// The cached status is discarded first, because a request whose response is lost may still have taken effect.
	delete(r.remoteStatuses, status.Commit)
	if err := r.forge.postStatus(ctx, status); err != nil {
		return err
	}
	r.postLimiter.Allow() // Consume a token. The caller has already checked getRateLimitDelay.
	r.remoteStatuses[status.Commit] = remoteStatus{exists: true, state: status.State, description: status.Description}
	return nil
}

// getRateLimitDelay returns how long a post with the given state must wait to stay within the forge's hourly limit.
func (r *Reporter) getRateLimitDelay(state State) time.Duration {
	if !r.forge.location.kind.hasHourlyLimit {
		return 0
	}
	return computeTokenDelay(r.postLimiter, state)
}

// pruneCaches removes the cache entries of the commits that the checkpoint no longer tracks.
func (r *Reporter) pruneCaches() {
	maps.DeleteFunc(r.remoteStatuses, func(commit string, _ remoteStatus) bool { return !r.checkpoint.isTracked(commit) })
	maps.DeleteFunc(r.hasResultFromSet, func(commit string, _ bool) bool { return !r.checkpoint.isTracked(commit) })
}
