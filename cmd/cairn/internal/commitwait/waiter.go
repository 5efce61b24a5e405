// Package commitwait requests a poll from the agent, and waits until a commit is Ready or Failed. It implements the
// waits of `cairn sync` and `cairn bootstrap`. A poll is one check of the git repository for a new commit.
package commitwait

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/request"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/statusview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

// Options selects the agent and the commit to wait for.
type Options struct {
	Client *kube.Client
	// Namespace is the agent's namespace.
	Namespace string
	// Screen shows the progress.
	Screen *terminal.Screen
	// Commit is a full or abbreviated hash in lower case. If it is empty, the commit is the head of the agent's branch.
	Commit string
}

// Waiter waits for the result of one commit. It requests a poll by writing a random token to the Sync object. The
// agent acknowledges the request by copying the token to status.poll.request.
type Waiter struct {
	options Options

	// requestTokens holds the tokens of this Waiter's requests. The acknowledgement of another client's token does not
	// count, because that poll may have started before the commit was pushed.
	requestTokens []string
	// acknowledged is true once the agent has acknowledged one of requestTokens.
	acknowledged bool
	// tokenAtLastRequest and headAtLastRequest are status.poll.request and status.poll.head at the last request.
	tokenAtLastRequest string
	headAtLastRequest  string
	// restoreCount is the RestoreCount of the last snapshot.
	restoreCount int
	// progress describes the last snapshot, for the error that Wait returns after a timeout or an interrupt.
	progress string
}

// WithTimeout is like context.WithTimeout, but the context's cause is an error that includes the value of timeout. Wait
// reports that cause.
func WithTimeout(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %s waiting for the sync result", timeout))
}

// Start requests a poll, and returns a Waiter for the result. It fails if the agent has no Sync object.
func Start(ctx context.Context, options Options) (*Waiter, error) {
	syncStatus, err := agentstatus.ReadSyncStatus(ctx, options.Client, options.Namespace)
	if err != nil {
		return nil, err
	}
	waiter := &Waiter{options: options, tokenAtLastRequest: syncStatus.Poll.Request}
	if err := waiter.requestPoll(ctx); err != nil {
		return nil, agentstatus.ExplainAPIError(err, options.Namespace)
	}
	return waiter, nil
}

// Wait shows the commit's progress. It returns nil once the commit is Ready and the agent has acknowledged a request.
// Without the acknowledgement, a Ready status may be stale, from an agent that has lost its connection to the cluster.
func (w *Waiter) Wait(ctx context.Context) error {
	w.progress = "run `cairn status` to see the current state"
	err := agentstatus.WatchUntil(ctx, w.options.Client, w.options.Namespace, func(snapshot agentstatus.Snapshot) (bool, error) {
		return w.handleSnapshot(ctx, snapshot)
	})
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("%w; %s", context.Cause(ctx), w.progress)
	}
	return err
}

// handleSnapshot shows the progress in snapshot, and reports whether the wait is finished.
func (w *Waiter) handleSnapshot(ctx context.Context, snapshot agentstatus.Snapshot) (done bool, err error) {
	status := snapshot.Sync
	if snapshot.RestoreCount != w.restoreCount {
		// etcd was restored from a backup, which invalidates earlier acknowledgements.
		*w = Waiter{options: w.options, restoreCount: snapshot.RestoreCount, tokenAtLastRequest: status.Poll.Request}
		w.progress = w.describeWaitReason(snapshot)
		return false, w.requestPollWithRetry(ctx)
	}
	if slices.Contains(w.requestTokens, status.Poll.Request) {
		w.acknowledged = true
	}
	// After a failed poll, the head of the branch is unknown. A wait for a specific commit continues, because the agent
	// may have fetched that commit already, or may fetch it in a later poll.
	if w.options.Commit == "" && w.acknowledged && status.SourceError != "" {
		return true, errors.New("the agent cannot read the repository: " + status.SourceError)
	}
	screen := w.options.Screen
	if !w.matchesCommit(status) || (status.Phase == v1alpha1.Ready && !w.acknowledged) {
		w.progress = w.describeWaitReason(snapshot)
		screen.Show([]string{screen.Escape(w.progress)})
		return false, w.repeatRequestIfNeeded(ctx, status.Poll)
	}
	screen.Show(statusview.FormatOverview(screen, snapshot))
	if status.Phase == v1alpha1.Failed {
		return true, fmt.Errorf("commit %.7s: %s", status.Commit, status.Message)
	}
	w.progress = fmt.Sprintf("commit %.7s is still %s: %s", status.Commit, status.Phase, status.Message)
	return status.Phase == v1alpha1.Ready, nil
}

func (w *Waiter) requestPoll(ctx context.Context) error {
	token, err := request.SendPoll(ctx, w.options.Client, w.options.Namespace)
	w.requestTokens = append(w.requestTokens, token)
	return err
}

// requestPollWithRetry retries transient errors, so that a wait in progress survives a restart of the API server.
func (w *Waiter) requestPollWithRetry(ctx context.Context) error {
	for {
		if err := w.requestPoll(ctx); !retry.IsTransient(err) {
			return err
		}
		if err := retry.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// repeatRequestIfNeeded requests another poll in two cases:
//   - No request is acknowledged yet, and the agent has acknowledged a new token of another client. That token may
//     have overwritten this Waiter's token.
//   - A request is acknowledged, and the branch has a new head without status.poll.ancestors. The agent lists the
//     ancestors of a head only on request.
func (w *Waiter) repeatRequestIfNeeded(ctx context.Context, poll v1alpha1.PollResponse) error {
	if w.acknowledged {
		if poll.Ancestors != nil || poll.Head == w.headAtLastRequest {
			return nil
		}
		w.headAtLastRequest = poll.Head
	} else if poll.Request == w.tokenAtLastRequest {
		return nil
	}
	w.tokenAtLastRequest = poll.Request
	return w.requestPollWithRetry(ctx)
}

// describeWaitReason returns the reason why snapshot does not give the status of the awaited commit yet.
func (w *Waiter) describeWaitReason(snapshot agentstatus.Snapshot) string {
	status := snapshot.Sync
	switch {
	case snapshot.AgentDown:
		return statusview.FormatAgentDown("the repository is not polled")
	case status.SourceError != "":
		return "waiting for the agent to read the repository: " + status.SourceError
	case w.options.Commit != "" && w.acknowledged && status.Commit == status.Poll.Head:
		return fmt.Sprintf("waiting for %.7s to be pushed to the agent's branch, which is at %.7s",
			w.options.Commit, status.Commit)
	default:
		return "waiting for the agent to poll"
	}
}

// matchesCommit reports whether status describes the awaited commit or one of its descendants.
func (w *Waiter) matchesCommit(status v1alpha1.SyncStatus) bool {
	commit := w.options.Commit
	isAtHead := status.Commit == status.Poll.Head
	if commit == "" {
		return w.acknowledged && isAtHead
	}
	if strings.HasPrefix(status.Commit, commit) {
		return true
	}
	// Both hashes may be abbreviated, to different lengths.
	return isAtHead && slices.ContainsFunc(status.Poll.Ancestors, func(ancestor string) bool {
		return strings.HasPrefix(ancestor, commit) || strings.HasPrefix(commit, ancestor)
	})
}
