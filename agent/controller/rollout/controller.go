// Package rollout reconciles the cluster with the plan of the current commit.
//
// One worker owns all state, and never blocks. For one release it takes a snapshot (observe.go), lets the pure
// package state select an action, and starts it as a task on another goroutine (reconcile_release.go). For the
// plan as a whole it computes each release's gate, which determines whether the release's action may start
// (reconcile_plan.go, removal.go), and publishes the statuses. Tasks and callers pass work to the worker through
// an inbox, which is a queue of functions.
package rollout

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/reconcileloop"
)

// Commit is the desired state that the controller reconciles the cluster with.
type Commit struct {
	Hash, Subject string
	// Plan is nil if the whole commit is invalid. The previous plan then stays in effect.
	Plan *plan.Plan
	// FatalErrors holds the errors that invalidate the whole commit.
	FatalErrors []string
}

// Overrides holds the requests that users have made for one release through the CLI.
type Overrides struct {
	PausedUntil time.Time
	// Retry is the token of the latest `cairn retry`.
	Retry string
	// ApprovedUntil is the end of the period in which a rollout may replace a lost generated value, such as a password.
	// See action.LostValuesError.
	ApprovedUntil time.Time
}

// Controller rolls out the current commit, and corrects drift from it.
type Controller struct {
	options Options
	dependencies
	transfers *transferTracker
	loop      *reconcileloop.Loop[queueKey]
	tasks     sync.WaitGroup

	inboxMutex sync.Mutex
	inbox      []func()

	// Only the worker accesses the remaining fields.
	ctx    context.Context
	commit Commit
	// plan is the plan of the latest valid commit, whose hash is planCommitHash. planGeneration is incremented for
	// each new plan.
	plan           *plan.Plan
	planCommitHash string
	planGeneration int
	releases       map[kube.Release]*trackedRelease
	// plannedReleases has one element for each element of plan.Releases.
	plannedReleases     []*trackedRelease
	overridesByName     map[string]Overrides
	nextPlanReconcileAt time.Time
}

// queueKey identifies one unit of work for the worker.
type queueKey struct {
	scope scope
	// release is set only for scopeRelease.
	release kube.Release
}

// scope selects what a queueKey reconciles: one release, the plan as a whole, or every release.
type scope int

const (
	scopeRelease scope = iota
	scopePlan
	scopeDiscovery
)

var (
	// planKey reconciles the plan as a whole.
	planKey = queueKey{scope: scopePlan}
	// discoveryKey reconciles every release, because the APIs that the cluster serves have changed.
	discoveryKey = queueKey{scope: scopeDiscovery}
)

// newController returns a Controller whose dependencies the caller must still set.
func newController(ctx context.Context, options Options) *Controller {
	return &Controller{
		options:         options,
		loop:            reconcileloop.New[queueKey]("rollout"),
		ctx:             ctx,
		releases:        map[kube.Release]*trackedRelease{},
		overridesByName: map[string]Overrides{},
	}
}

// Run reconciles until ctx is cancelled. It returns once every running task has unlocked its Helm record.
func (c *Controller) Run(ctx context.Context) error {
	defer c.tasks.Wait()
	c.ctx = ctx
	c.drainInbox()
	for _, id := range c.records.ListManaged() {
		c.reconcileRelease(c.trackRelease(id))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return c.drift.Run(ctx) })
	group.Go(func() error { return c.loop.Start(ctx, 1, c.reconcile) })
	c.loop.Add(planKey)
	return group.Wait()
}

// SetCommit makes commit the current one.
func (c *Controller) SetCommit(commit Commit) {
	c.runOnWorker(planKey, func() {
		c.commit = commit
		if commit.Plan != nil {
			c.setPlan(commit.Plan, commit.Hash)
		}
	})
}

// SetOverrides replaces the overrides of the release with the given name.
func (c *Controller) SetOverrides(name string, overrides Overrides) {
	c.runOnWorker(planKey, func() {
		if c.overridesByName[name] == overrides {
			return
		}
		c.overridesByName[name] = overrides
		if overrides == (Overrides{}) {
			delete(c.overridesByName, name)
		}
		for _, release := range c.releases {
			if release.name != name {
				continue
			}
			if release.failure != nil && release.failure.NeedsApproval {
				release.failure.RetryAt = time.Time{}
			}
			c.enqueueRelease(release.id)
		}
	})
}

// GetRecordStore returns the store of Helm records that the controller reads.
func (c *Controller) GetRecordStore() *storage.Store { return c.records.(*storage.Store) }

// HasCheckedAllObjects reports whether drift correction has checked every object once.
func (c *Controller) HasCheckedAllObjects() bool { return c.drift.HasCheckedAllObjects() }

func (c *Controller) enqueueRelease(id kube.Release) { c.loop.Add(queueKey{release: id}) }

// runOnWorker makes the worker call update, and then reconcile key. It is safe for concurrent use.
func (c *Controller) runOnWorker(key queueKey, update func()) {
	c.inboxMutex.Lock()
	c.inbox = append(c.inbox, update)
	c.inboxMutex.Unlock()
	c.loop.Add(key)
}

func (c *Controller) drainInbox() {
	c.inboxMutex.Lock()
	updates := c.inbox
	c.inbox = nil
	c.inboxMutex.Unlock()
	for _, update := range updates {
		update()
	}
}

func (c *Controller) reconcile(ctx context.Context, key queueKey) (reconcile.Result, error) {
	if ctx.Err() != nil {
		return reconcile.Result{}, nil //nolint:nilerr // A shutdown is not a reconcile error.
	}
	c.drainInbox()
	switch key.scope {
	case scopePlan:
		return reconcile.Result{RequeueAfter: c.reconcilePlanThrottled()}, nil
	case scopeDiscovery:
		c.reconcileAfterDiscovery()
	case scopeRelease:
		if c.releases[key.release] != nil || c.records.IsManaged(key.release) {
			c.reconcileRelease(c.trackRelease(key.release))
		}
	}
	c.loop.Add(planKey)
	return reconcile.Result{}, nil
}
