package lease

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"cairn.dev/cairn/agent/kube"
)

const testIdentity = "agent-a"

// fakeLock is an in-memory Lease with optimistic concurrency.
type fakeLock struct {
	mutex  sync.Mutex
	record *resourcelock.LeaderElectionRecord
	// isStale is true from a change by the test until the next Get. An Update then conflicts.
	isStale bool
	// err, if it is not nil, is returned for every request.
	err error
}

func (l *fakeLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.err != nil {
		return nil, nil, l.err
	}
	l.isStale = false
	if l.record == nil {
		return nil, nil, apierrors.NewNotFound(schema.GroupResource{Resource: "leases"}, Name)
	}
	return new(*l.record), fmt.Append(nil, *l.record), nil
}

func (l *fakeLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.Update(ctx, record)
}

func (l *fakeLock) Update(_ context.Context, record resourcelock.LeaderElectionRecord) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.err != nil {
		return l.err
	}
	if l.isStale {
		return apierrors.NewConflict(schema.GroupResource{Resource: "leases"}, Name, errors.New("modified"))
	}
	l.record = &record
	return nil
}

func (*fakeLock) RecordEvent(string) {}
func (*fakeLock) Identity() string   { return testIdentity }
func (*fakeLock) Describe() string   { return Name }

func (l *fakeLock) getRecord() *resourcelock.LeaderElectionRecord {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.record
}

func (l *fakeLock) replaceRecord(record *resourcelock.LeaderElectionRecord) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.record = record
	l.isStale = true
}

func (l *fakeLock) setError(err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.err = err
}

// acceptingTransport responds to every request with an empty object, without using the network.
type acceptingTransport struct{}

func (acceptingTransport) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusOK,
		Header:     http.Header{"Content-Type": {"application/json"}},
		Body:       io.NopCloser(strings.NewReader("{}")),
	}, nil
}

// assertWriteError sends a write with ctx's fence, as the cleanup after a cancellation does, and checks its error.
func assertWriteError(ctx context.Context, t *testing.T, expected error) {
	t.Helper()
	client, err := kube.NewClient(&rest.Config{Host: "http://api.test", Transport: acceptingTransport{}})
	if err != nil {
		t.Fatal(err)
	}
	_, actual := client.Apply(context.WithoutCancel(ctx), kube.ConfigMaps, kube.ConfigMaps.NewObject("cairn", "example"))
	if !errors.Is(actual, expected) {
		t.Errorf("the write returned %v, expected %v", actual, expected)
	}
}

// electionRun is a call of runWithLock whose work blocks until its context is cancelled.
type electionRun struct {
	// workContexts receives the context of each call of work.
	workContexts chan context.Context
	result       chan error
	stop         context.CancelFunc
}

// startElection calls runWithLock on a new goroutine. After its cancellation, the work returns in shutdownDuration.
func startElection(t *testing.T, lock *fakeLock, shutdownDuration time.Duration) electionRun {
	ctx, stop := context.WithCancel(t.Context())
	run := electionRun{workContexts: make(chan context.Context, 2), result: make(chan error, 1), stop: stop}
	go func() {
		run.result <- runWithLock(ctx, lock, func(ctx context.Context) error {
			run.workContexts <- ctx
			<-ctx.Done()
			time.Sleep(shutdownDuration)
			return nil
		})
	}()
	return run
}

func TestLeaseIsRenewedDuringShutdownAndThenReleased(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &fakeLock{}
		run := startElection(t, lock, time.Minute)
		workCtx := <-run.workContexts
		run.stop()
		time.Sleep(2 * leaseDuration)
		assertWriteError(workCtx, t, nil)
		if err := <-run.result; err != nil {
			t.Fatal(err)
		}
		if holder := lock.getRecord().HolderIdentity; holder != "" {
			t.Errorf("the Lease is held by %q, expected no holder", holder)
		}
	})
}

func TestStandbyWaitsUntilTheOtherHoldersLeaseExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &fakeLock{record: &resourcelock.LeaderElectionRecord{HolderIdentity: "agent-b", LeaseDurationSeconds: 15}}
		startTime := time.Now()
		<-startElection(t, lock, 0).workContexts
		if elapsed := time.Since(startTime); elapsed < leaseDuration || elapsed > 20*time.Second {
			t.Errorf("work started after %v, expected 15s to 20s", elapsed)
		}
	})
}

func TestWritesAreRejectedFromAFailedRenewalUntilTheNextSuccessfulOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &fakeLock{}
		workCtx := <-startElection(t, lock, 0).workContexts
		lock.setError(errors.New("connection refused"))
		time.Sleep(2 * retryPeriod)
		assertWriteError(workCtx, t, errRenewalFailed)
		lock.setError(nil)
		time.Sleep(2 * retryPeriod)
		assertWriteError(workCtx, t, nil)
	})
}

func TestLostLeaseIsReportedAndFencedBeforeAStandbyCanAcquireIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &fakeLock{}
		run := startElection(t, lock, 0)
		workCtx := <-run.workContexts
		lock.setError(errors.New("connection refused"))
		if err := <-run.result; !errors.Is(err, errLeaseLost) {
			t.Errorf("Run returned %v, expected %v", err, errLeaseLost)
		}
		if age := time.Since(lock.getRecord().RenewTime.Time); age >= leaseDuration {
			t.Errorf("Run returned %v after the last renewal, expected less than %v", age, leaseDuration)
		}
		time.Sleep(retryPeriod)
		assertWriteError(workCtx, t, errRenewalOverdue)
	})
}

// A suspended process has no failed renewal, because its elector has not run.
func TestWritesAreRejectedWhenNoRenewalWasAttemptedBeforeTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &fencingLock{Interface: &fakeLock{}}
		if err := lock.Create(t.Context(), resourcelock.LeaderElectionRecord{}); err != nil {
			t.Fatal(err)
		}
		_ = lock.runFenced(t.Context(), func(ctx context.Context) error {
			time.Sleep(renewDeadline)
			assertWriteError(ctx, t, nil)
			time.Sleep(time.Millisecond)
			assertWriteError(ctx, t, errRenewalOverdue)
			return nil
		})
	})
}

func TestEtcdRestoreFencesTheRunningWorkAndStartsItAgain(t *testing.T) {
	for name, snapshotHasLease := range map[string]bool{"older Lease": true, "missing Lease": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lock := &fakeLock{}
				run := startElection(t, lock, 0)
				firstCtx := <-run.workContexts
				var snapshot *resourcelock.LeaderElectionRecord
				if snapshotHasLease {
					snapshot = lock.getRecord()
				}
				time.Sleep(time.Minute)
				lock.replaceRecord(snapshot)

				secondCtx := <-run.workContexts
				time.Sleep(2 * retryPeriod)
				assertWriteError(firstCtx, t, errClusterRestored)
				assertWriteError(secondCtx, t, nil)
			})
		})
	}
}

func TestIdentitySurvivesARestartAndDependsOnTheListenAddress(t *testing.T) {
	cacheDirectory := t.TempDir()
	mustLoadIdentity := func(listenAddress string) string {
		identity, err := LoadIdentity(cacheDirectory, listenAddress)
		if err != nil {
			t.Fatal(err)
		}
		return identity
	}
	firstIdentity := mustLoadIdentity(":8080")
	if identityAfterRestart := mustLoadIdentity(":8080"); identityAfterRestart != firstIdentity {
		t.Errorf("the identity after a restart is %q, expected %q", identityAfterRestart, firstIdentity)
	}
	if mustLoadIdentity(":8081") == firstIdentity {
		t.Errorf("two listen addresses share the identity %q, expected different identities", firstIdentity)
	}
}
