package source

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/agent/spec"
)

var (
	firstHash    = strings.Repeat("1", 40)
	secondHash   = strings.Repeat("2", 40)
	ancestorHash = strings.Repeat("a", 40)
	errTransient = retry.MarkTransient(errors.New("connection reset"))
)

// fakeSource implements Repository and CommitCompiler. Each call of GetHead sleeps for getHeadLatency.
type fakeSource struct {
	// mutex guards headHash and headErr, which tests change while Run is active.
	mutex    sync.Mutex
	headHash string
	headErr  error

	getHeadLatency       time.Duration
	fetchErr, compileErr error
	compiled             plan.Plan
	credentialState      string
	fetchCount           int
}

func (s *fakeSource) setHead(hash string, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.headHash = hash
	s.headErr = err
}

func (s *fakeSource) GetHead(context.Context) (git.Head, error) {
	defer time.Sleep(s.getHeadLatency)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return git.Head{Hash: s.headHash}, s.headErr
}

func (s *fakeSource) Fetch(_ context.Context, head git.Head) (*git.Commit, error) {
	s.fetchCount++
	return &git.Commit{Hash: head.Hash}, s.fetchErr
}

func (*fakeSource) ListAncestors(context.Context, *git.Commit, string, int) ([]string, error) {
	return []string{ancestorHash}, nil
}

func (s *fakeSource) Compile(context.Context, *git.Commit) (*plan.Plan, error) {
	return new(s.compiled), s.compileErr
}

func (s *fakeSource) ReadCredentialState() string { return s.credentialState }

type hourlySchedule struct{}

func (hourlySchedule) Next(now time.Time) time.Time { return now.Add(time.Hour) }

func newTestPoller() (*Poller, *fakeSource) {
	fake := &fakeSource{headHash: firstHash, credentialState: "old keys"}
	return NewPoller(fake, fake, hourlySchedule{}), fake
}

// startPoller calls Run with lastErr, and returns the channel to which it delivers results.
func startPoller(t *testing.T, poller *Poller, lastErr error) <-chan Result {
	results := make(chan Result, 1000)
	go func() {
		_ = poller.Run(t.Context(), lastErr, func(_ context.Context, result Result) error {
			results <- result
			return nil
		})
	}()
	return results
}

// assertCommit checks that result has no error and delivers expectedHash, or no commit if expectedHash is empty.
func assertCommit(t *testing.T, result Result, expectedHash string) {
	t.Helper()
	var actualHash string
	if result.Commit != nil {
		actualHash = result.Commit.Hash
	}
	if result.Err != nil || actualHash != expectedHash {
		t.Fatalf("the poll delivered commit %q and error %v, expected commit %q", actualHash, result.Err, expectedHash)
	}
}

func TestCommitIsDeliveredOnceUntilReset(t *testing.T) {
	poller, fake := newTestPoller()
	assertCommit(t, poller.Poll(t.Context()), firstHash)
	fake.credentialState = "new keys"
	assertCommit(t, poller.Poll(t.Context()), "")
	if fake.fetchCount != 1 {
		t.Errorf("%d fetches, expected 1", fake.fetchCount)
	}
	poller.Reset()
	assertCommit(t, poller.Poll(t.Context()), firstHash)
	fake.setHead(secondHash, nil)
	assertCommit(t, poller.Poll(t.Context()), secondHash)
}

func TestInvalidCommitIsDeliveredAgainOnlyAfterTheCredentialsChange(t *testing.T) {
	validationErrors := []spec.ValidationError{{File: "cairn.yaml", Message: "cannot decrypt"}}
	unsignedErr := &git.UnsignedError{Hash: firstHash, Commit: &git.Commit{Hash: firstHash}}
	for _, testCase := range []struct {
		name        string
		compiled    plan.Plan
		fetchErr    error
		expectsPlan bool
	}{
		{name: "validation error in a release", compiled: plan.Plan{ValidationErrors: validationErrors}, expectsPlan: true},
		{name: "fatal validation error", compiled: plan.Plan{FatalErrors: validationErrors}},
		{name: "unsigned commit", fetchErr: unsignedErr},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			poller, fake := newTestPoller()
			fake.compiled = testCase.compiled
			fake.fetchErr = testCase.fetchErr
			result := poller.Poll(t.Context())
			assertCommit(t, result, firstHash)
			hasPlan := result.Commit.Plan != nil
			isRejected := result.Commit.FatalErrors != nil
			if hasPlan != testCase.expectsPlan || isRejected == hasPlan {
				t.Errorf("the commit is %+v, expected a plan: %t, and fatal errors only without a plan",
					result.Commit, testCase.expectsPlan)
			}
			assertCommit(t, poller.Poll(t.Context()), "")
			fake.credentialState = "new keys"
			assertCommit(t, poller.Poll(t.Context()), firstHash)
			assertCommit(t, poller.Poll(t.Context()), "")
		})
	}
}

func TestTransientCompileErrorIsReportedAndTheCommitIsCompiledAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, fake := newTestPoller()
		fake.compileErr = errTransient
		failedResult := poller.Poll(t.Context())
		if failedResult.Commit != nil || !errors.Is(failedResult.Err, errTransient) || failedResult.Response.Head != "" {
			t.Fatalf("the result is %+v, expected the error %q, no commit and no head", failedResult, errTransient)
		}
		fake.compileErr = nil
		startTime := time.Now()
		assertCommit(t, <-startPoller(t, poller, failedResult.Err), firstHash)
		if elapsed := time.Since(startTime); elapsed > 2*initialRetryDelay {
			t.Errorf("the retry delay is %v, expected at most %v", elapsed, 2*initialRetryDelay)
		}
	})
}

func TestPermanentFetchErrorIsCachedForOneCommitUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, fake := newTestPoller()
		fake.fetchErr = errors.New("the commit is too large")
		pollAndCountFetches := func(expected int) {
			t.Helper()
			if err := poller.Poll(t.Context()).Err; !errors.Is(err, fake.fetchErr) || fake.fetchCount != expected {
				t.Fatalf("error %v after %d fetches, expected %d fetches", err, fake.fetchCount, expected)
			}
		}
		pollAndCountFetches(1)
		pollAndCountFetches(1)
		time.Sleep(fetchErrorTTL)
		pollAndCountFetches(2)
		fake.setHead(secondHash, nil)
		pollAndCountFetches(3)
	})
}

func TestTransientErrorsAreRetriedWithBackoffAndSuccessRestoresTheSchedule(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, fake := newTestPoller()
		fake.setHead(firstHash, errTransient)
		results := startPoller(t, poller, errTransient)
		measureDelay := func() time.Duration {
			startTime := time.Now()
			<-results
			return time.Since(startTime)
		}
		var delays []time.Duration
		for range 10 {
			delays = append(delays, measureDelay())
		}
		if delays[0] > 2*initialRetryDelay || delays[9] < maxRetryDelay/2 || slices.Max(delays) > maxRetryDelay {
			t.Errorf("the delays are %v, expected the first to be at most %v, the last at least %v, and none over %v",
				delays, 2*initialRetryDelay, maxRetryDelay/2, maxRetryDelay)
		}
		fake.setHead(firstHash, nil)
		assertCommit(t, <-results, firstHash)
		if delay := measureDelay(); delay != time.Hour {
			t.Errorf("the poll after a success came after %v, expected 1h", delay)
		}
	})
}

func TestRequestsDuringAPollCauseOneFurtherPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, fake := newTestPoller()
		fake.getHeadLatency = time.Second
		results := startPoller(t, poller, nil)
		poller.TriggerPoll()
		synctest.Wait()
		fake.setHead(secondHash, nil)
		poller.RequestPoll("earlier")
		poller.RequestPoll("later")
		time.Sleep(time.Minute)

		if len(results) != 2 {
			t.Fatalf("%d polls, expected 2", len(results))
		}
		if response := (<-results).Response; response.Request != "" {
			t.Errorf("a poll that began before the request responded with %+v, expected no request token", response)
		}
		response := (<-results).Response
		expectedAncestors := []string{ancestorHash[:abbreviatedHashLength]}
		if response.Request != "later" || response.Head != secondHash || !slices.Equal(response.Ancestors, expectedAncestors) {
			t.Errorf(`the response is %+v, expected the request "later", the head %s and the ancestors %v`,
				response, secondHash, expectedAncestors)
		}
	})
}

func TestTriggeredPollsAreRateLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		poller, _ := newTestPoller()
		results := startPoller(t, poller, nil)
		for range 1000 {
			poller.TriggerPoll()
			time.Sleep(time.Millisecond)
		}
		if pollCount := len(results); pollCount < maxPollRate || pollCount > 2*maxPollRate {
			t.Errorf("%d polls in one second, expected %d to %d", pollCount, maxPollRate, 2*maxPollRate)
		}
	})
}
