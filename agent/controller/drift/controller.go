// Package drift keeps the objects of each release in the state that its deployed revision declares. A watch event
// triggers a drift check, and package apply detects and corrects the drift. No access to git, a registry or a chart
// is needed.
//
// A finding is one report about an object's drift, a v1alpha1.Drift. A finding is open until it is resolved.
package drift

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/reconcileloop"
	"cairn.dev/cairn/agent/spec"
)

// workerCount is the maximum number of objects that are reconciled concurrently.
const workerCount = 48

// Controller detects and corrects drift in the objects of the releases that it tracks.
type Controller struct {
	cluster *informer.Cluster
	// writer uses the agent's own client. Requests for an object go through trackedObject.writer.
	writer   *apply.Writer
	reporter Reporter
	// statusStore is reporter if that implements StatusStore, and otherwise nil.
	statusStore StatusStore
	loop        *reconcileloop.Loop[kube.Key]

	mu       sync.Mutex
	releases map[kube.Release]*trackedRelease
	// objects has more than one item for a key while the object moves between releases.
	objects map[kube.Key][]*trackedObject
	// watchedObjects holds the live objects from watch events until a worker takes them.
	watchedObjects map[kube.Key]*unstructured.Unstructured
}

// trackedRelease is the state of one release. Controller.mu guards all fields but reconcileLock.
type trackedRelease struct {
	name        string
	mode        spec.DriftMode
	isSuspended bool
	objects     []*trackedObject
	// reconcileLock is read-locked by each running reconcile of one of objects.
	reconcileLock sync.RWMutex
}

// isActive reports whether drift detection is enabled and not suspended.
func (r *trackedRelease) isActive() bool { return !r.isSuspended && r.mode != spec.DriftOff }

// trackedObject is the desired state of one object in one release, and the state of its drift correction.
type trackedObject struct {
	apply.DesiredObject
	release *trackedRelease
	// writer sends requests with the release's client.
	writer *apply.Writer

	// wasChecked is set once the first drift check of the object has finished.
	wasChecked atomic.Bool
	// hasOpenFinding is set while a reported finding has not been resolved.
	hasOpenFinding atomic.Bool
	// checkedFingerprint is the managedfields.ComputeFingerprint hash of a live state that was checked and
	// deliberately not corrected, because it was in sync or the mode is spec.DriftWarn. Otherwise it is noFingerprint.
	checkedFingerprint atomic.Uint64
	// needsRecheck makes the next reconcile clear checkedFingerprint. RecheckObject does not clear that field itself,
	// because a running reconcile could set it again.
	needsRecheck atomic.Bool

	// Only the worker that reconciles the object's key accesses the following fields.

	backoff      conflictBackoff
	failureCount int
	// reportedRetainedKeys lists the manually added Secret keys that were last reported.
	reportedRetainedKeys string
	// reportedAdditions is nil until the first report.
	reportedAdditions []v1alpha1.Addition
}

// NewController returns a Controller that processes no object until Run is called. If reporter implements StatusStore,
// NewController sets writer.GetManualEditCutoff.
func NewController(cluster *informer.Cluster, writer *apply.Writer, reporter Reporter) *Controller {
	statusStore, hasStatusStore := reporter.(StatusStore)
	if hasStatusStore {
		writer.GetManualEditCutoff = statusStore.GetManualEditCutoff
	}
	return &Controller{
		cluster:        cluster,
		writer:         writer,
		reporter:       reporter,
		statusStore:    statusStore,
		loop:           reconcileloop.New[kube.Key]("drift"),
		releases:       map[kube.Release]*trackedRelease{},
		objects:        map[kube.Key][]*trackedObject{},
		watchedObjects: map[kube.Key]*unstructured.Unstructured{},
	}
}

// Run detects and corrects drift until ctx is canceled.
func (c *Controller) Run(ctx context.Context) error {
	return c.loop.Start(ctx, workerCount, c.reconcileObject)
}

// SetDesiredObjects sets the desired objects of the release with the given id, and enqueues a drift check of each. name
// identifies the release to the Reporter. If objects is empty, the release is no longer tracked.
func (c *Controller) SetDesiredObjects(id kube.Release, name string, objects []object.Rendered, policy spec.Drift) {
	c.SetDesiredObjectsWithClient(id, name, objects, policy, nil)
}

// SetDesiredObjectsWithClient sets the desired objects of a release that are read and corrected with client. If client
// is nil, the agent's own client is used. The watches always use the agent's own client. See
// [Controller.SetDesiredObjects].
func (c *Controller) SetDesiredObjectsWithClient(
	id kube.Release, name string, objects []object.Rendered, policy spec.Drift, client *kube.Client,
) {
	writer := c.writer.WithClient(client)
	c.mu.Lock()
	defer c.mu.Unlock()
	release := c.getOrCreateRelease(id)
	previousObjects := release.objects
	release.name = name
	release.mode = policy.Mode
	release.objects = nil
	for _, desired := range apply.BuildDesiredObjects(id, objects, policy) {
		if desired.IsIgnored() {
			continue
		}
		tracked := &trackedObject{DesiredObject: desired, release: release, writer: writer}
		release.objects = append(release.objects, tracked)
		c.objects[tracked.Key] = append(c.objects[tracked.Key], tracked)
		c.loop.Add(tracked.Key)
	}
	// The previous objects are removed last, so that the cache entries of keys that remain are kept.
	for _, tracked := range previousObjects {
		c.untrackObject(tracked)
	}
	c.retainAdditions(release)
	if len(objects) == 0 && !release.isSuspended {
		delete(c.releases, id)
	}
}

// getOrCreateRelease returns the state of the release with the given id, which it creates if necessary. The caller must
// hold c.mu.
func (c *Controller) getOrCreateRelease(id kube.Release) *trackedRelease {
	if c.releases[id] == nil {
		c.releases[id] = &trackedRelease{}
	}
	return c.releases[id]
}

// untrackObject resolves any open finding of tracked and removes it from c.objects. The caller must hold c.mu.
func (c *Controller) untrackObject(tracked *trackedObject) {
	if tracked.hasOpenFinding.Load() {
		c.reporter.ResolveDrift(tracked.release.name, tracked.String())
	}
	key := tracked.Key
	c.objects[key] = slices.DeleteFunc(c.objects[key], func(other *trackedObject) bool { return other == tracked })
	if len(c.objects[key]) == 0 {
		delete(c.objects, key)
		c.writer.ForgetObject(key)
	}
}

// SuspendRelease suspends drift correction for the release with the given id, for the duration of a rollout. It returns
// once no correction of the release is in progress.
func (c *Controller) SuspendRelease(id kube.Release) {
	c.mu.Lock()
	release := c.getOrCreateRelease(id)
	release.isSuspended = true
	c.mu.Unlock()
	// Acquiring the write lock waits for the running reconciles.
	release.reconcileLock.Lock()
	defer release.reconcileLock.Unlock()
}

// ResumeRelease ends the suspension of the release with the given id, if any, and enqueues a drift check of its
// objects.
func (c *Controller) ResumeRelease(id kube.Release) {
	c.mu.Lock()
	defer c.mu.Unlock()
	release := c.releases[id]
	if release == nil || !release.isSuspended {
		return
	}
	release.isSuspended = false
	if len(release.objects) == 0 {
		delete(c.releases, id)
	}
	for _, tracked := range release.objects {
		c.loop.Add(tracked.Key)
	}
}

// HasCheckedAllObjects reports whether every object that has drift detection enabled has been checked at least once.
func (c *Controller) HasCheckedAllObjects() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	isUnchecked := func(tracked *trackedObject) bool { return !tracked.wasChecked.Load() }
	for _, release := range c.releases {
		if release.mode != spec.DriftOff && slices.ContainsFunc(release.objects, isUnchecked) {
			return false
		}
	}
	return true
}

// RecheckObject enqueues a drift check of the object with the given key, even if its current state was checked before.
func (c *Controller) RecheckObject(key kube.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tracked := range c.objects[key] {
		tracked.needsRecheck.Store(true)
	}
	c.loop.Add(key)
}

// reconcileTarget is a trackedObject with a copy of the fields of its release that Controller.mu guards.
type reconcileTarget struct {
	*trackedObject
	releaseName string
	mode        spec.DriftMode
}

// findTarget returns the desired state that applies to the object with the given key. If several releases declare
// the object, it prefers liveOwner, the release that the live object's annotations name, and then the first release. ok
// is false if no release declares the object, or if the selected release is not active.
func (c *Controller) findTarget(key kube.Key, liveOwner kube.Release) (_ reconcileTarget, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	candidates := c.objects[key]
	if len(candidates) == 0 {
		return reconcileTarget{}, false
	}
	ownerIndex := slices.IndexFunc(candidates, func(tracked *trackedObject) bool { return tracked.Owner == liveOwner })
	tracked := candidates[max(0, ownerIndex)]
	if !tracked.release.isActive() {
		return reconcileTarget{}, false
	}
	return reconcileTarget{trackedObject: tracked, releaseName: tracked.release.name, mode: tracked.release.mode}, true
}

// findObjectInActiveRelease returns the state of the object with the given key in any active release, or nil. It
// provides the object's API version before the live owner is known.
func (c *Controller) findObjectInActiveRelease(key kube.Key) *trackedObject {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, tracked := range c.objects[key] {
		if tracked.release.isActive() {
			return tracked
		}
	}
	return nil
}
