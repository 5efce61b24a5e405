package lease

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"cairn.dev/cairn/agent/kube"
)

// The write fence is a check that kube.Client runs before each write. These errors are its reasons to reject one.
var (
	errRenewalOverdue  = errors.New("write rejected: the agent's Lease was not renewed in time")
	errRenewalFailed   = errors.New("write rejected: the last renewal of the agent's Lease failed")
	errClusterRestored = errors.New("the agent's Lease is missing or outdated, which indicates an etcd restore")
)

// fencingLock observes the elector's requests to decide whether this process may still write. The elector alone is not
// enough: after a suspended process resumes, the elector needs up to renewDeadline to detect that the Lease is lost.
//
// It also detects that etcd was restored from a backup, without a request of its own. After a restore, the next renewal
// fails with a conflict, and the elector then reads a Lease that is older than the last successful renewal.
type fencingLock struct {
	resourcelock.Interface

	mutex sync.Mutex
	// renewalStartTime is when the last successful write of the Lease began, and storedRenewTime is the renewTime that it
	// stored.
	renewalStartTime, storedRenewTime time.Time
	// isOwnershipUnconfirmed is true from a failed write of the Lease until the next successful one. etcd may have been
	// restored meanwhile.
	isOwnershipUnconfirmed bool
	// cancelWork cancels the context of the function that runFenced is running.
	cancelWork context.CancelCauseFunc
}

// Create implements resourcelock.Interface.
func (l *fencingLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	startTime := time.Now()
	err := l.Interface.Create(ctx, record)
	l.recordWrite(startTime, record, err)
	return err
}

// Update implements resourcelock.Interface.
func (l *fencingLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	startTime := time.Now()
	err := l.Interface.Update(ctx, record)
	l.recordWrite(startTime, record, err)
	return err
}

func (l *fencingLock) recordWrite(startTime time.Time, record resourcelock.LeaderElectionRecord, err error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.isOwnershipUnconfirmed = err != nil
	if err == nil {
		l.renewalStartTime = startTime
		l.storedRenewTime = record.RenewTime.Truncate(time.Microsecond) // The API server stores microseconds.
	}
}

// Get implements resourcelock.Interface. It cancels the running work if the result shows an etcd restore.
func (l *fencingLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, rawRecord, err := l.Interface.Get(ctx)
	l.mutex.Lock()
	defer l.mutex.Unlock()
	isRestored := apierrors.IsNotFound(err) || err == nil && record.RenewTime.Time.Before(l.storedRenewTime)
	if isRestored && l.cancelWork != nil {
		l.cancelWork(errClusterRestored)
		l.cancelWork = nil
		l.isOwnershipUnconfirmed = true
	}
	return record, rawRecord, err
}

// checkLeaseValid returns an error if another agent may hold the Lease, or may be about to acquire it.
func (l *fencingLock) checkLeaseValid() error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	monotonicAge := time.Since(l.renewalStartTime)
	// The monotonic clock stops while the machine is suspended. Round(0) selects the wall clock, which does not.
	wallClockAge := time.Since(l.renewalStartTime.Round(0))
	if max(monotonicAge, wallClockAge) > renewDeadline {
		return errRenewalOverdue
	}
	if l.isOwnershipUnconfirmed {
		return errRenewalFailed
	}
	return nil
}

// runFenced calls `work` with a context that permits writes only while the Lease is valid. An etcd restore invalidates
// everything that `work` has read, so `work` is then cancelled, denied further writes, and called again.
func (l *fencingLock) runFenced(ctx context.Context, work func(context.Context) error) error {
	for {
		workCtx, cancel := context.WithCancelCause(ctx)
		l.mutex.Lock()
		l.cancelWork = cancel
		l.mutex.Unlock()
		isRestored := func() bool { return errors.Is(context.Cause(workCtx), errClusterRestored) }
		err := work(kube.WithWriteFence(workCtx, func() error {
			if isRestored() {
				return errClusterRestored
			}
			return l.checkLeaseValid()
		}))
		cancel(nil)
		if !isRestored() || ctx.Err() != nil {
			return err
		}
		slog.Warn("restarting the controllers to reload the cluster state", "cause", errClusterRestored)
	}
}
