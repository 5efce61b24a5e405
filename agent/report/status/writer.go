// Package status is the report.Sink that writes the Sync and Release objects.
//
// Events update the desired statuses in memory (release.go, sync.go, drift.go, additions.go), and two work queues
// write each status that differs from the stored one (reconcile.go).
package status

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/reconcileloop"
	"cairn.dev/cairn/agent/report"
)

const (
	// syncKey is the queue key of the Sync. The other keys are release names, which are never empty.
	syncKey = ""
	// debounceInterval delays the write of an intermediate status, which a later status usually replaces in that time.
	debounceInterval = 300 * time.Millisecond
	// busyPeriod is how long report.Throttle reduces its rate after the write of a final (Ready or Failed) status, or
	// after a burst of drift corrections.
	busyPeriod = 300 * time.Millisecond

	priorityWorkerCount  = 8
	throttledWorkerCount = 2
	throttledWriteBurst  = 8
)

// Options configure a Writer.
type Options struct {
	Client *kube.Client
	// Cache holds the stored objects of Namespace.
	Cache     *apiclient.Cache
	Namespace string
	// Cluster and Repository are copied into the Sync's status.
	Cluster, Repository string
	Throttle            *report.Throttle
	// Transitions receives the events that the Writer derives, such as report.ReleaseFailed. It must not call the Writer.
	Transitions report.Sink
}

// Writer keeps the Sync and Release objects equal to the latest reported state.
//
// A final status (Ready or Failed) is written immediately. An intermediate status is debounced and throttled, so a
// fast rollout costs one write for each release.
type Writer struct {
	options Options
	// priorityQueue writes the Sync and final Release statuses. throttledQueue writes all other Release statuses.
	priorityQueue, throttledQueue *reconcileloop.Loop[string]
	// correctionLimiter detects when drift is corrected faster than the corrections can be reported.
	correctionLimiter *rate.Limiter

	// mutex guards the fields below, and the fields of each trackedRelease.
	mutex    sync.Mutex
	releases map[string]*trackedRelease
	// hasAllReleases is true once an event has listed every release. Only then are other Release objects deleted.
	hasAllReleases bool
	// pendingWrites holds the releases whose latest rollout status is not stored yet. A quiescent Sync (one with no
	// rollout in progress) is written only when the map is empty, so that a client that reads such a Sync finds the
	// matching Releases.
	pendingWrites map[string]bool
	syncStatus    v1alpha1.SyncStatus
	// commitStartTime is the start time in syncStatus at full precision. It is zero if an earlier process
	// observed the commit first.
	commitStartTime time.Time
	// isSyncFromRollout is true once syncStatus comes from this process's rollout, and not from the stored Sync.
	isSyncFromRollout bool
}

// NewWriter returns a Writer that starts from the cached statuses. It writes nothing before Run is called.
func NewWriter(options Options) *Writer {
	stored, _ := options.Cache.Syncs.Get(v1alpha1.SyncName)
	writer := &Writer{
		options:           options,
		priorityQueue:     reconcileloop.New[string]("status"),
		throttledQueue:    reconcileloop.New[string]("progress"),
		correctionLimiter: rate.NewLimiter(report.BackgroundWriteRate, report.BackgroundWriteRate),
		releases:          map[string]*trackedRelease{},
		pendingWrites:     map[string]bool{},
		syncStatus:        buildInitialSyncStatus(stored.Status, options),
	}
	// An object that another client edits or deletes is written again.
	options.Cache.Releases.AddHandler(func(name string, _ apiclient.Summary[v1alpha1.ReleaseStatus], _ bool) {
		writer.throttledQueue.AddAfter(name, debounceInterval)
	})
	options.Cache.Syncs.AddHandler(func(string, apiclient.Summary[v1alpha1.SyncStatus], bool) {
		writer.priorityQueue.AddAfter(syncKey, debounceInterval)
	})
	return writer
}

// Run writes statuses until ctx is cancelled.
func (w *Writer) Run(ctx context.Context) error {
	markBusy := func(context.Context) error {
		w.options.Throttle.SetBusyDeadline(time.Now().Add(busyPeriod))
		return nil
	}
	waitForToken := w.options.Throttle.NewLimiter(throttledWriteBurst)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return w.priorityQueue.Start(ctx, priorityWorkerCount, w.newReconciler(w.priorityQueue, markBusy))
	})
	group.Go(func() error {
		return w.throttledQueue.Start(ctx, throttledWorkerCount, w.newReconciler(w.throttledQueue, waitForToken))
	})
	return group.Wait()
}

// Handle implements report.Sink. It holds w.mutex on behalf of the methods that it calls.
func (w *Writer) Handle(event report.Event) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	switch event := event.(type) {
	case report.RolloutUpdated:
		w.updateReleases(event.Releases, event.Sync.Quiescent)
		w.updateSync(event.Sync)
	case report.PollFinished:
		w.recordPoll(event)
	case report.CommitStatusAttempted:
		w.recordCommitStatusAttempt(event)
	case report.ObjectRetained:
		w.addRetainedObject(event.Description)
	case report.DriftDetected:
		w.addDriftFinding(event.Release, event.Finding)
	case report.DriftResolved:
		w.removeOpenFindings(event.Release, event.Object)
	case report.AdditionsUpdated:
		w.setAdditions(event.Release, event.Object, event.Additions)
	case report.WatchedObjectsUpdated:
		w.retainAdditions(event.Release, event.Objects)
	}
}

// getCurrentTime returns the time in whole seconds, which is the precision that the API server stores.
func getCurrentTime() metav1.Time { return metav1.Now().Rfc3339Copy() }
