package commitstatus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// simulation runs a Reporter against a fakeForge, on a simulated clock.
type simulation struct {
	*fakeForge
	reporter    *Reporter
	tokenFile   string
	commits     []string // the branch's history: c0, c1 and so on
	isGitDown   atomic.Bool
	checkpoints []Checkpoint // every stored checkpoint, oldest first
	err         error        // the error of the latest call of onChange
	stop        func()
}

func runSimulation(t *testing.T, kind string, test func(sim *simulation)) {
	synctest.Test(t, func(t *testing.T) {
		sim := &simulation{
			fakeForge:   newFakeForge(t, kind),
			tokenFile:   writeTempFile(t, testToken),
			checkpoints: []Checkpoint{{}},
			stop:        func() {},
		}
		for i := range 400 {
			sim.commits = append(sim.commits, "c"+strconv.Itoa(i))
		}
		sim.restart(Checkpoint{})
		defer func() { sim.stop() }()
		test(sim)
	})
}

func simulateEachForge(t *testing.T, test func(sim *simulation)) {
	for kind := range apiSpecs {
		t.Run(kind, func(t *testing.T) { runSimulation(t, kind, test) })
	}
}

// restart replaces the Reporter with a new one that starts from the checkpoint restored.
func (sim *simulation) restart(restored Checkpoint) {
	sim.stop()
	forge := mustSucceed(New(Config{
		Kind:      sim.kind,
		Repo:      "https://forge.test" + sim.repoPath,
		Cluster:   "prod",
		TokenFile: sim.tokenFile,
	}))
	forge.client.pool.ConfigureTransport = func(transport *http.Transport) {
		transport.Protocols = new(http.Protocols) // With HTTP/2 enabled, net/http would also register the scheme.
		transport.Protocols.SetHTTP1(true)
		transport.RegisterProtocol("https", sim.fakeForge)
	}
	listAncestors := func(_ context.Context, commit, until string, limit int) ([]string, error) {
		if sim.isGitDown.Load() {
			return nil, errors.New("git is down")
		}
		return listLinearAncestors(sim.commits, commit, until, limit), nil
	}
	sim.checkpoints = append(sim.checkpoints, restored)
	sim.err = nil
	sim.reporter = NewReporter(forge, listAncestors, func(checkpoint Checkpoint, err error) {
		var stored Checkpoint
		assertNoError(sim.t, json.Unmarshal(mustSucceed(json.Marshal(checkpoint)), &stored))
		if !reflect.DeepEqual(checkpoint, stored) {
			sim.t.Errorf("the checkpoint after a JSON round trip is %+v, expected %+v", stored, checkpoint)
		}
		if reflect.DeepEqual(checkpoint, sim.getCheckpoint()) && fmt.Sprint(err) == fmt.Sprint(sim.err) {
			sim.t.Errorf("onChange received %+v and %v again, expected a change", checkpoint, err)
		}
		sim.checkpoints = append(sim.checkpoints, stored)
		sim.err = err
	})
	ctx, cancel := context.WithCancel(context.Background())
	go sim.reporter.Run(ctx, restored)
	synctest.Wait()
	sim.stop = func() {
		cancel()
		synctest.Wait()
	}
}

func (sim *simulation) getCheckpoint() Checkpoint { return sim.checkpoints[len(sim.checkpoints)-1] }

func (sim *simulation) setStatus(commit string, state State, description string) {
	sim.reporter.Set(Status{commit, "refs/heads/main", state, description})
	synctest.Wait()
}

func (sim *simulation) advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

// noForcedResponse is the code with which forceResponse restores normal responses.
const noForcedResponse = 0

// forceResponse makes the forge respond to every request with code and headers, which are name-value pairs.
func (sim *simulation) forceResponse(code int, headers ...string) {
	sim.withLock(func() {
		sim.overrideHandler = nil
		if code == noForcedResponse {
			return
		}
		sim.overrideHandler = func(w http.ResponseWriter, _ *http.Request) {
			for i := 0; i < len(headers); i += 2 {
				w.Header().Set(headers[i], headers[i+1])
			}
			w.WriteHeader(code)
		}
	})
}

func TestOnlyChangesArePostedAndRecoveryPostsSuccess(t *testing.T) {
	simulateEachForge(t, func(sim *simulation) {
		for _, status := range []Status{
			{State: Pending, Description: "0/1"},
			{State: Failure, Description: "down"},
			{State: Success, Description: "up"},
		} {
			for range 100 {
				sim.setStatus("c5", status.State, status.Description)
				sim.advanceClock(15 * time.Second)
			}
		}
		sim.assertPosts("c5", "pending 0/1", "failure down", "success up")
		sim.assertPosts("c4")
	})
}

func TestProgressIsCoalescedAndDoesNotChangeCheckpoint(t *testing.T) {
	runSimulation(t, "github", func(sim *simulation) {
		sim.setStatus("c0", Pending, "0")
		checkpointCount := len(sim.checkpoints)
		for i := range 9 {
			sim.setStatus("c0", Pending, strconv.Itoa(i+1))
		}
		sim.advanceClock(time.Minute)
		if len(sim.checkpoints) != checkpointCount {
			t.Errorf("progress updates stored the checkpoints %+v, expected none", sim.checkpoints[checkpointCount:])
		}
		sim.setStatus("c0", Pending, "10")
		sim.setStatus("c0", Pending, "11")
		sim.setStatus("c0", Success, "up")
		sim.assertPosts("c0", "pending 0", "pending 9", "pending 10", "success up")
	})
}

func TestSupersededAndSkippedCommitsInheritHeadResult(t *testing.T) {
	simulateEachForge(t, func(sim *simulation) {
		sim.setStatus("c0", Failure, "refused")
		sim.setStatus("c0", Pending, "retrying")
		sim.setStatus("c1", Pending, "0/1")
		sim.setStatus("c22", Failure, "down")
		sim.setStatus("c22", Success, "up")
		sim.setStatus("c22", Failure, "down again")
		sim.setStatus("c24", Failure, "still down")
		sim.setStatus("c25", Success, "fixed")
		sim.advanceClock(time.Hour)
		inheritedFailure := "failure superseded by c22: down"
		inheritedSuccess := "success superseded by c22: up"
		sim.assertPosts("c0", "failure refused")
		sim.assertPosts("c1", "pending 0/1", inheritedFailure, inheritedSuccess)
		sim.assertPosts("c2", inheritedFailure, inheritedSuccess)
		sim.assertPosts("c21", inheritedFailure, inheritedSuccess)
		sim.assertPosts("c22", "failure down", "success up", "failure down again")
		sim.assertPosts("c23", "failure superseded by c24: still down")
	})
}

func TestForcePushedCommitsDoNotStayPending(t *testing.T) {
	simulateEachForge(t, func(sim *simulation) {
		sim.setStatus("c0", Success, "up")
		sim.setStatus("dropped", Pending, "0/1")
		sim.setStatus("kept", Pending, "0/1")
		sim.withLock(func() { sim.deletedCommit = "dropped" })
		sim.setStatus("c0", Pending, "0/1")
		sim.setStatus("c0", Success, "up again")
		sim.assertPosts("c0", "success up")
		sim.assertPosts("kept", "pending 0/1", "success superseded by c0: up")
		if sim.err != nil || sim.getCheckpoint().SupersededCommits != nil {
			t.Errorf("final error %v and checkpoint %+v, expected no error and no superseded commits",
				sim.err, sim.getCheckpoint())
		}
	})
}

func TestLostAccessIsDistinguishedFromDeletedCommit(t *testing.T) {
	runSimulation(t, "github", func(sim *simulation) {
		sim.setStatus("c0", Success, "up")
		sim.isGitDown.Store(true)
		sim.setStatus("c2", Success, "up")
		sim.isGitDown.Store(false)
		sim.forceResponse(http.StatusNotFound)
		sim.advanceClock(time.Hour)
		assertErrorContains(t, sim.err, "Commit statuses")
		sim.forceResponse(noForcedResponse)
		sim.advanceClock(time.Hour)
		sim.assertPosts("c1", "success superseded by c2: up")
	})
}

func TestRestartRepostsNothingAndLeavesNothingPending(t *testing.T) {
	for name, selectCheckpoint := range map[string]func(*simulation) Checkpoint{
		"current checkpoint": (*simulation).getCheckpoint,
		"stale checkpoint":   func(sim *simulation) Checkpoint { return sim.checkpoints[len(sim.checkpoints)-3] },
		"lost checkpoint":    func(*simulation) Checkpoint { return Checkpoint{} },
	} {
		t.Run(name, func(t *testing.T) {
			simulateEachForge(t, func(sim *simulation) {
				sim.setStatus("c1", Failure, "refused")
				sim.setStatus("c2", Pending, "0/1")
				sim.restart(selectCheckpoint(sim))
				sim.setStatus("c2", Pending, "0/1")
				sim.restart(selectCheckpoint(sim))
				sim.setStatus("c4", Failure, "down")
				sim.setStatus("c4", Success, "up in 41s")
				sim.restart(selectCheckpoint(sim))
				sim.setStatus("c4", Pending, "starting")
				sim.setStatus("c4", Success, "up in 0s")
				sim.advanceClock(time.Hour)
				inheritedFailure := "failure superseded by c4: down"
				inheritedSuccess := "success superseded by c4: up in 41s"
				sim.assertPosts("c0")
				sim.assertPosts("c1", "failure refused")
				sim.assertPosts("c2", "pending 0/1", inheritedFailure, inheritedSuccess)
				sim.assertPosts("c3", inheritedFailure, inheritedSuccess)
				sim.assertPosts("c4", "failure down", "success up in 41s")
			})
		})
	}
}

func TestOutageBacksOffAndLosesNoResult(t *testing.T) {
	for _, code := range []int{http.StatusServiceUnavailable, http.StatusConflict} {
		runSimulation(t, "gitlab", func(sim *simulation) {
			sim.setStatus("c0", Pending, "0/1")
			sim.forceResponse(code)
			sim.setStatus("c0", Failure, "down")
			if sim.err != nil {
				t.Errorf("the reported error after one transient failure is %v, expected nil", sim.err)
			}
			for range 600 {
				sim.setStatus("c2", Success, "up")
				sim.advanceClock(time.Second)
			}
			assertErrorContains(t, sim.err, "unavailable or overloaded")
			if sim.requestCount > 20 {
				t.Errorf("%d requests in a ten-minute outage, expected at most 20", sim.requestCount)
			}
			sim.restart(sim.getCheckpoint())
			sim.forceResponse(noForcedResponse)
			sim.advanceClock(maxRetryDelay)
			assertNoError(t, sim.err)
			sim.assertPosts("c0", "pending 0/1", "failure down")
			sim.assertPosts("c1", "success superseded by c2: up")
			sim.assertPosts("c2", "success up")
		})
	}
}

func TestSetDoesNotBlockOnPostInProgress(t *testing.T) {
	runSimulation(t, "github", func(sim *simulation) {
		sim.reporter.reconcileLock <- struct{}{}
		sim.setStatus("c0", Failure, "down")
		sim.setStatus("c0", Pending, "retrying")
		sim.setStatus("c1", Success, "up")
		<-sim.reporter.reconcileLock
		sim.advanceClock(time.Second)
		sim.assertPosts("c0", "failure down")
		sim.assertPosts("c1", "success up")
	})
}

func TestRateLimitHeadersDelayPosts(t *testing.T) {
	for name, applyRateLimit := range map[string]func(sim *simulation, resetTime time.Time){
		"seconds": func(sim *simulation, _ time.Time) { sim.forceResponse(403, "Retry-After", "600") },
		"date": func(sim *simulation, resetTime time.Time) {
			sim.forceResponse(429, "Retry-After", resetTime.UTC().Format(http.TimeFormat))
		},
		"reset": func(sim *simulation, resetTime time.Time) {
			sim.forceResponse(403, "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", fmt.Sprint(resetTime.Unix()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, "github", func(sim *simulation) {
				applyRateLimit(sim, time.Now().Add(10*time.Minute))
				sim.setStatus("c0", Pending, "0/1")
				sim.forceResponse(noForcedResponse)
				sim.advanceClock(9 * time.Minute)
				sim.setStatus("c0", Success, "up")
				assertErrorContains(t, sim.reporter.Flush(context.Background()), "rate limit")
				assertErrorContains(t, sim.err, "rate limit")
				sim.assertPosts("c0")
				sim.advanceClock(time.Minute)
				sim.assertPosts("c0", "success up")
			})
		})
	}
}

func TestInvalidTokenErrorIsReportedUntilRotation(t *testing.T) {
	simulateEachForge(t, func(sim *simulation) {
		assertNoError(t, os.WriteFile(sim.tokenFile, []byte(testToken+"-old"), 0o600))
		sim.setStatus("c0", Success, "up")
		assertErrorContains(t, sim.err, "--forge-token-file")
		sim.advanceClock(time.Hour)
		assertNoError(t, os.WriteFile(sim.tokenFile, []byte(byteOrderMark+testToken+"\r\n"), 0o600))
		sim.advanceClock(maxRetryDelay)
		assertNoError(t, sim.err)
		sim.assertPosts("c0", "success up")
	})
}

func TestFlushPostsAfterRunHasEndedAndFailsDuringOutage(t *testing.T) {
	runSimulation(t, "github", func(sim *simulation) {
		sim.setStatus("c0", Pending, "0/1")
		sim.stop()
		sim.setStatus("c1", Success, "up")
		sim.forceResponse(http.StatusBadGateway)
		assertErrorContains(t, sim.reporter.Flush(context.Background()), "HTTP 502")
		sim.forceResponse(noForcedResponse)
		assertNoError(t, sim.reporter.Flush(context.Background()))
		sim.assertPosts("c0", "pending 0/1", "success superseded by c1: up")
	})
}

// fakeForge enforces GitHub's limits per minute, per hour and per commit.
func TestPostsStayWithinGitHubRateLimits(t *testing.T) {
	runSimulation(t, "github", func(sim *simulation) {
		// One commit gets 3,000 progress updates and then 3,000 results, each at growing intervals.
		for i := range 6000 {
			state := Pending
			if i >= 3000 {
				state = []State{Success, Failure, Failure}[i%3]
			}
			sim.setStatus("c0", state, strconv.Itoa(i))
			sim.advanceClock(time.Duration(i%3000+1) * time.Second)
			if i%100 == 0 {
				sim.restart(sim.getCheckpoint())
			}
		}
		if len(sim.posts) < 100 {
			t.Errorf("%d posts, expected at least 100", len(sim.posts))
		}
	})
	runSimulation(t, "github", func(sim *simulation) {
		for _, commit := range sim.commits {
			sim.setStatus(commit, Pending, "0/1")
			sim.setStatus(commit, Failure, "down")
			sim.setStatus(commit, Success, "up")
			sim.advanceClock(10 * time.Second)
		}
		sim.advanceClock(time.Hour)
		for _, commit := range sim.commits {
			if posts := sim.findPosts(commit, "cairn/prod"); len(posts) == 0 || posts[len(posts)-1].State != Success {
				t.Errorf("%s has the statuses %+v, expected the last to be Success", commit, posts)
			}
		}
	})
}

func TestRandomRunsConvergeWithoutDuplicatePosts(t *testing.T) {
	kindNames := []string{"github", "gitlab", "gitea", "bitbucket", "bitbucket-server", "azure"}
	for seed := range 180 {
		t.Run(strconv.Itoa(seed), func(t *testing.T) {
			runSimulation(t, kindNames[seed%len(kindNames)], func(sim *simulation) {
				// Half of the runs also lose their checkpoint, and with it any results that were not posted yet.
				losesCheckpoints := seed/len(kindNames)%2 == 1
				headIndex, hasOnlyFailures := sim.runRandomSteps(rand.New(rand.NewPCG(uint64(seed), 0)), losesCheckpoints)
				sim.forceResponse(noForcedResponse)
				sim.withLock(func() { sim.dropsPostResponses = false })
				sim.setStatus(sim.commits[headIndex], Success, "up")
				sim.advanceClock(24 * time.Hour)
				assertNoError(sim.t, sim.err)
				for _, commit := range sim.commits[:headIndex+1] {
					isHead := commit == sim.commits[headIndex]
					sim.assertFinalStatus(commit, hasOnlyFailures[commit] && !isHead, losesCheckpoints)
				}
				checkpoint := sim.getCheckpoint()
				if checkpoint.SupersededCommits != nil || checkpoint.UnconfirmedStatuses != nil {
					sim.t.Errorf("the checkpoint is %+v, expected no superseded commits and no unconfirmed statuses", checkpoint)
				}
			})
		})
	}
}

// runRandomSteps applies random statuses, forge failures and restarts. It returns the last commit's index, and the
// commits whose only results were failures.
func (sim *simulation) runRandomSteps(
	random *rand.Rand, losesCheckpoints bool,
) (headIndex int, hasOnlyFailures map[string]bool) {
	hasOnlyFailures = map[string]bool{}
	hasSucceeded := map[string]bool{}
	sim.setStatus("c0", Pending, "first")
	for range 60 {
		// Of 20 steps, on average 11 set a status (3 of them on a new commit), 3 change the forge's response code,
		// 1 toggles the loss of responses, 2 restart the reporter, and 3 advance the clock.
		switch stepKind := random.IntN(20); {
		case stepKind < 11:
			// headIndex never exceeds maxSkippedCommits, so every commit gets a status.
			if stepKind < 3 && headIndex < 18 {
				headIndex += 1 + random.IntN(3)
			}
			commit := sim.commits[headIndex]
			state := []State{Pending, Pending, Success, Failure}[random.IntN(4)]
			sim.setStatus(commit, state, fmt.Sprint("text ", random.IntN(3)))
			hasSucceeded[commit] = hasSucceeded[commit] || state == Success
			hasOnlyFailures[commit] = (hasOnlyFailures[commit] || state == Failure) && !hasSucceeded[commit]
		case stepKind < 14:
			codes := []int{noForcedResponse, noForcedResponse, noForcedResponse, 401, 409, 429, 503}
			sim.forceResponse(codes[random.IntN(len(codes))])
		case stepKind < 15:
			sim.withLock(func() { sim.dropsPostResponses = !sim.dropsPostResponses })
		case stepKind < 17 && losesCheckpoints:
			sim.restart([]Checkpoint{{}, sim.checkpoints[len(sim.checkpoints)-2]}[random.IntN(2)])
		case stepKind < 17:
			sim.restart(sim.getCheckpoint())
		default:
			sim.advanceClock(time.Duration(random.IntN(120)) * time.Second)
		}
	}
	return headIndex, hasOnlyFailures
}

func (sim *simulation) assertFinalStatus(commit string, hasOnlyFailures, losesCheckpoints bool) {
	posts := sim.findPosts(commit, "cairn/prod")
	if len(posts) == 0 {
		if !losesCheckpoints {
			sim.t.Errorf("%s has no status, expected at least one", commit)
		}
		return
	}
	last := posts[len(posts)-1]
	isInherited := strings.HasPrefix(last.Description, "superseded")
	if last.State == Pending || (hasOnlyFailures && !losesCheckpoints && (last.State != Failure || isInherited)) {
		sim.t.Errorf("the last status of %s is %+v, expected a result (its own Failure: %t)",
			commit, last.Status, hasOnlyFailures && !losesCheckpoints)
	}
	for i, post := range posts[1:] {
		if post.Status == posts[i].Status {
			sim.t.Errorf("%+v was posted twice, expected once", post.Status)
		}
	}
}
