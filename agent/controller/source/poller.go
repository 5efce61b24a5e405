// Package source polls the git repository, and compiles each new commit into a plan for the rollout controller. It
// also records which repository the agent follows, so that a misconfigured agent cannot uninstall every release.
package source

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/source/git"
)

const (
	// maxPollRate bounds the polls per second, and their burst, however many webhooks arrive.
	maxPollRate = 10
	// The bounds of the backoff after a transient error.
	initialRetryDelay = time.Second
	maxRetryDelay     = time.Minute
	// fetchErrorTTL is how long a permanent fetch error, such as an exceeded size limit, is returned without a new fetch.
	fetchErrorTTL = 2 * time.Minute

	// These constants limit the list of ancestors in the response to a poll request.
	maxAncestorCount      = 50
	abbreviatedHashLength = 12
	ancestorsTimeout      = 5 * time.Second
)

// Repository is the part of git.Repo that a Poller uses.
type Repository interface {
	GetHead(ctx context.Context) (git.Head, error)
	Fetch(ctx context.Context, head git.Head) (*git.Commit, error)
	ListAncestors(ctx context.Context, commit *git.Commit, until string, limit int) ([]string, error)
}

// CommitCompiler is the part of Compiler that a Poller uses.
type CommitCompiler interface {
	Compile(ctx context.Context, commit *git.Commit) (*plan.Plan, error)
	ReadCredentialState() string
}

// Schedule determines the times of the regular polls.
type Schedule interface {
	// Next returns the time of the first poll after now.
	Next(now time.Time) time.Time
}

// Result is the result of one poll.
type Result struct {
	// Commit is nil if the poll failed, or if the head has not changed.
	Commit *rollout.Commit
	// Response is the response to the latest poll request.
	Response v1alpha1.PollResponse
	Err      error
}

// Poller detects, fetches and compiles new commits. A commit is delivered when a Result carries it. A poll request is a
// request for an immediate poll, such as from `cairn sync`, and is identified by a token.
//
// Calls of Poll, Run and Reset must not overlap. The other methods are safe for concurrent use.
type Poller struct {
	repository Repository
	compiler   CommitCompiler
	schedule   Schedule

	trigger chan struct{}
	// pendingRequestToken is the token of the latest poll request that has no response yet.
	pendingRequestToken atomic.Pointer[string]
	// currentCommit and previousCommit are the last two fetched commits, whose ancestors can be listed.
	currentCommit, previousCommit atomic.Pointer[git.Commit]

	lastDeliveredHash string
	// invalidCommitCredentials is empty if the last delivered commit is valid. Otherwise it is the result of
	// ReadCredentialState at the time when that commit was checked. A change of keys or signers may resolve the errors,
	// so the commit is then compiled again.
	invalidCommitCredentials string
	lastFetchFailure         fetchFailure
	response                 v1alpha1.PollResponse
}

// fetchFailure caches a permanent error of Repository.Fetch.
type fetchFailure struct {
	hash       string
	err        error
	expiryTime time.Time
}

// NewPoller returns a Poller that has not delivered a commit yet.
func NewPoller(repository Repository, compiler CommitCompiler, schedule Schedule) *Poller {
	return &Poller{repository: repository, compiler: compiler, schedule: schedule, trigger: make(chan struct{}, 1)}
}

// TriggerPoll makes Run poll immediately. All calls during one poll result in a single further poll.
func (p *Poller) TriggerPoll() {
	select {
	case p.trigger <- struct{}{}:
	default:
	}
}

// RequestPoll triggers a poll for the poll request token. The next poll's response carries token.
func (p *Poller) RequestPoll(token string) {
	p.pendingRequestToken.Store(&token)
	p.TriggerPoll()
}

// Reset makes the next poll deliver the head even if it has not changed, as a new rollout controller requires.
func (p *Poller) Reset() { p.lastDeliveredHash = "" }

// Run polls until ctx is cancelled or deliver returns an error. lastErr is the error of the preceding call of Poll.
func (p *Poller) Run(ctx context.Context, lastErr error, deliver func(context.Context, Result) error) error {
	limiter := rate.NewLimiter(maxPollRate, maxPollRate)
	failureCount := 0
	for limiter.Wait(ctx) == nil {
		delay := time.Until(p.schedule.Next(time.Now()))
		if retry.IsTransient(lastErr) {
			// With an hourly schedule, one lost connection must not delay a commit by an hour.
			failureCount++
			delay = min(delay, retry.ComputeBackoff(lastErr, failureCount, initialRetryDelay, maxRetryDelay))
		} else {
			failureCount = 0
		}
		select {
		case <-ctx.Done():
			return nil
		case <-p.trigger:
		case <-time.After(delay):
		}
		result := p.Poll(ctx)
		if ctx.Err() != nil {
			break
		}
		if err := deliver(ctx, result); err != nil {
			return err
		}
		lastErr = result.Err
	}
	return nil //nolint:nilerr // A shutdown is not an error.
}

// Poll checks the repository once.
func (p *Poller) Poll(ctx context.Context) Result {
	// The token is read before the fetch, because a request that arrives during the poll may concern a later push.
	token := p.pendingRequestToken.Swap(nil)
	commit, err := p.fetchNewCommit(ctx)
	if p.response.Head != p.lastDeliveredHash {
		p.response.Head = p.lastDeliveredHash
		p.response.Ancestors = nil
	}
	if token != nil {
		p.response.Request = *token
		if p.response.Ancestors == nil && err == nil {
			p.response.Ancestors = p.listAbbreviatedAncestors(ctx, p.lastDeliveredHash)
		}
	}
	return Result{Commit: commit, Response: p.response, Err: err}
}

// fetchNewCommit fetches and compiles the head. It returns nil if the head needs no new delivery.
func (p *Poller) fetchNewCommit(ctx context.Context) (*rollout.Commit, error) {
	head, err := p.repository.GetHead(ctx)
	if err != nil {
		return nil, err
	}
	if head.Hash == p.lastDeliveredHash && !p.haveCredentialsChanged() {
		return nil, nil
	}
	if failure := p.lastFetchFailure; failure.hash == head.Hash && time.Now().Before(failure.expiryTime) {
		return nil, failure.err
	}

	credentialState := p.compiler.ReadCredentialState()
	fetched, err := p.repository.Fetch(ctx, head)
	if unsignedErr, ok := errors.AsType[*git.UnsignedError](err); ok {
		p.recordDelivery(unsignedErr.Commit, credentialState)
		// The status already names the commit, so the message omits it.
		return &rollout.Commit{Hash: unsignedErr.Hash, FatalErrors: []string{unsignedErr.DescribeCause()}}, nil
	}
	if err != nil {
		if !retry.IsTransient(err) {
			p.lastFetchFailure = fetchFailure{hash: head.Hash, err: err, expiryTime: time.Now().Add(fetchErrorTTL)}
		}
		return nil, err
	}

	compiled, err := p.compiler.Compile(ctx, fetched)
	if err != nil {
		return nil, err // The commit is not recorded as delivered, so the next poll fetches and compiles it again.
	}
	if len(compiled.FatalErrors) == 0 && len(compiled.ValidationErrors) == 0 {
		credentialState = ""
	}
	p.recordDelivery(fetched, credentialState)
	return newRolloutCommit(fetched, compiled), nil
}

// haveCredentialsChanged reports whether the last delivered commit is invalid and was checked with other credentials.
func (p *Poller) haveCredentialsChanged() bool {
	return p.invalidCommitCredentials != "" && p.invalidCommitCredentials != p.compiler.ReadCredentialState()
}

func (p *Poller) recordDelivery(commit *git.Commit, invalidCommitCredentials string) {
	p.lastDeliveredHash = commit.Hash
	p.invalidCommitCredentials = invalidCommitCredentials
	if previous := p.currentCommit.Swap(commit); previous != nil && previous.Hash != commit.Hash {
		p.previousCommit.Store(previous)
	}
}

// newRolloutCommit omits a plan that has fatal validation errors, so that the previous plan stays in effect.
func newRolloutCommit(fetched *git.Commit, compiled *plan.Plan) *rollout.Commit {
	commit := &rollout.Commit{Hash: fetched.Hash, Subject: fetched.Subject}
	if len(compiled.FatalErrors) == 0 {
		commit.Plan = compiled
	}
	for _, fatalError := range compiled.FatalErrors {
		commit.FatalErrors = append(commit.FatalErrors, fatalError.Error())
	}
	return commit
}

// GetCurrentRef returns the full name of the ref of the last fetched commit, or "" before the first fetch.
func (p *Poller) GetCurrentRef() string {
	if commit := p.currentCommit.Load(); commit != nil {
		return commit.Ref
	}
	return ""
}

// ListAncestors returns up to `limit` ancestors of the commit `hash` that are newer than the commit `until`, newest
// first. `hash` must be one of the last two fetched commits.
func (p *Poller) ListAncestors(ctx context.Context, hash, until string, limit int) ([]string, error) {
	for _, commit := range []*git.Commit{p.currentCommit.Load(), p.previousCommit.Load()} {
		if commit != nil && commit.Hash == hash {
			return p.repository.ListAncestors(ctx, commit, until, limit)
		}
	}
	return nil, fmt.Errorf("cannot list the ancestors of commit %.7s: it is not one of the last two fetched commits", hash)
}

// listAbbreviatedAncestors ignores errors. Without ancestors, the requester can still compare its commit with the head.
func (p *Poller) listAbbreviatedAncestors(ctx context.Context, hash string) []string {
	ctx, cancel := context.WithTimeout(ctx, ancestorsTimeout)
	defer cancel()
	ancestors, _ := p.ListAncestors(ctx, hash, "" /* until */, maxAncestorCount)
	var abbreviated []string
	for _, ancestor := range ancestors {
		abbreviated = append(abbreviated, ancestor[:abbreviatedHashLength])
	}
	return abbreviated
}
