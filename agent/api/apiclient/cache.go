package apiclient

import (
	"cmp"
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
)

// Cache holds the Sync and the Releases of one namespace. All its readers share one watch for each kind.
type Cache struct {
	Syncs    *ObjectCache[v1alpha1.SyncStatus]
	Releases *ObjectCache[v1alpha1.ReleaseStatus]
}

// StartCache returns once both kinds have been listed, and watches them until ctx is cancelled.
func StartCache(ctx context.Context, client *kube.Client, namespace string) (*Cache, error) {
	cache := &Cache{
		Syncs:    startObjectCache[v1alpha1.SyncStatus](ctx, client, kube.NewNameQuery(Syncs, namespace, v1alpha1.SyncName)),
		Releases: startObjectCache[v1alpha1.ReleaseStatus](ctx, client, kube.Query{Resource: Releases, Namespace: namespace}),
	}
	if err := cmp.Or(cache.Releases.summaries.WaitForSync(ctx), cache.Syncs.summaries.WaitForSync(ctx)); err != nil {
		return nil, err
	}
	return cache, nil
}

// Status is a type constraint that permits the status type of a Sync or a Release.
type Status interface {
	v1alpha1.SyncStatus | v1alpha1.ReleaseStatus
}

// Summary is the cached part of a Sync or a Release. Callers must not modify its maps or slices.
type Summary[S Status] struct {
	UID         string
	Annotations map[string]string
	Status      S
}

// Handler receives an object's new state. If exists is false, the object was deleted and summary is its last state.
// A Handler must not block, and must not call Put or AddHandler.
type Handler[S Status] func(name string, summary Summary[S], exists bool)

// ObjectCache holds the summaries of one kind.
type ObjectCache[S Status] struct {
	query     kube.Query
	summaries *informer.SummaryCache[Summary[S]]

	// mutex guards handlers, and serializes the calls to them.
	mutex    sync.Mutex
	handlers []Handler[S]
}

func startObjectCache[S Status](ctx context.Context, client *kube.Client, query kube.Query) *ObjectCache[S] {
	cache := &ObjectCache[S]{query: query}
	cache.summaries = informer.StartCache(ctx, client, query, buildSummary[S], cache.notifyHandlers)
	return cache
}

func buildSummary[S Status](object *unstructured.Unstructured) Summary[S] {
	return Summary[S]{
		UID:         string(object.GetUID()),
		Annotations: object.GetAnnotations(),
		Status:      v1alpha1.DecodeStatus[S](object),
	}
}

func (c *ObjectCache[S]) notifyHandlers(change informer.Change[Summary[S]]) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, handler := range c.handlers {
		handler(change.Key.Name, change.Summary, change.Live != nil)
	}
}

// AddHandler calls handler for each cached object before it returns, and afterwards for each change. The calls are
// never concurrent. A change that coincides with AddHandler may be delivered twice.
func (c *ObjectCache[S]) AddHandler(handler Handler[S]) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.handlers = append(c.handlers, handler)
	for key, summary := range c.summaries.GetAll() {
		handler(key.Name, summary, true)
	}
}

// Get returns the summary of the named object, and whether the object exists.
func (c *ObjectCache[S]) Get(name string) (Summary[S], bool) {
	return c.summaries.Get(c.query.Resource.NewKey(c.query.Namespace, name))
}

// ListNames returns the names of all cached objects, in no particular order.
func (c *ObjectCache[S]) ListNames() []string {
	var names []string
	for key := range c.summaries.GetAll() {
		names = append(names, key.Name)
	}
	return names
}

// Put stores the API server's response to a write, so that Get returns it before the watch delivers it.
func (c *ObjectCache[S]) Put(object *unstructured.Unstructured) { c.summaries.Put(object) }
