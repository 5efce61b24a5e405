package drift

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
)

// cacheSyncTimeout is how long a worker waits for the initial list of a kind before it requeues the object.
const cacheSyncTimeout = 20 * time.Millisecond

// HandleChange handles a watch event and enqueues its key. It compares the live object at once, because the watch cache
// keeps only a summary. For most events the worker then needs no request.
func (c *Controller) HandleChange(change informer.Change[informer.ObjectSummary]) {
	c.takeWatchedObject(change.Key) // Any object from an earlier event is now stale.
	target, ok := c.findTarget(change.Key, change.Summary.Owner)
	if !ok {
		return
	}
	if change.Live != nil {
		c.inspectChange(target.DesiredObject, change)
	}
	c.loop.Add(change.Key)
}

// inspectChange compares change.Live with desired, and stores it for a worker if it may have drifted.
func (c *Controller) inspectChange(desired apply.DesiredObject, change informer.Change[informer.ObjectSummary]) {
	resource, err := c.cluster.Mapper.MapAnyVersion(desired.GroupKind(), desired.Version)
	if err != nil || resource.APIVersion() != change.Live.GetAPIVersion() {
		return
	}
	if c.writer.IsKnownInSync(desired, change.Summary) {
		// Foreign fields are those that other controllers added. They may still have changed, because the fingerprint
		// that IsKnownInSync compares omits the labels of controllers.
		c.writer.RecordForeignFields(resource, desired, change.Live)
		return
	}
	// While the queue is long, stored objects would become stale and accumulate in memory.
	if !c.writer.VerifyInSync(resource, desired, change.Live) && c.loop.Len() < workerCount {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.watchedObjects[change.Key] = change.Live
	}
}

// takeWatchedObject removes and returns the live object that inspectChange stored for key, or nil.
func (c *Controller) takeWatchedObject(key kube.Key) *unstructured.Unstructured {
	c.mu.Lock()
	defer c.mu.Unlock()
	live := c.watchedObjects[key]
	delete(c.watchedObjects, key)
	return live
}

// ensureWatch starts the watch of the kind of tracked if necessary, and returns its resource and its cache. It
// returns an error if the kind is not served or the cache is not in sync.
func (c *Controller) ensureWatch(
	ctx context.Context, tracked *trackedObject,
) (kube.Resource, *informer.SummaryCache[informer.ObjectSummary], error) {
	resource, err := c.cluster.Mapper.MapAnyVersion(tracked.GroupKind(), tracked.Version)
	if err != nil {
		return resource, nil, err
	}
	cache := c.cluster.GetObjectCache(resource)
	if cache.Err() != nil && tracked.failureCount == 0 {
		ctx, cancel := context.WithTimeout(ctx, cacheSyncTimeout)
		defer cancel()
		_ = cache.WaitForSync(ctx) // cache.Err reports any failure.
	}
	return resource, cache, cache.Err()
}
