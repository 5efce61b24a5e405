// Package informer caches a small summary of each watched object, never its body, and waits for objects to become
// ready, to complete or to be deleted.
package informer

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"cairn.dev/cairn/agent/kube"
)

// Change is the new state of one object. If the object was deleted or no longer matches the query, Live is nil and
// Summary is its last summary.
type Change[S any] struct {
	Key     kube.Key
	Summary S
	Live    *unstructured.Unstructured
}

// SummaryCache holds a summary of each object that a query selects.
type SummaryCache[S any] struct {
	client    *kube.Client
	query     kube.Query
	summarize func(*unstructured.Unstructured) S
	onChange  func(Change[S])

	// writeMutex serializes updates, so that onChange is called in the order of the changes. It is acquired before mu.
	writeMutex sync.Mutex

	mu               sync.Mutex
	entries          map[kube.Key]cacheEntry[S]
	deliveredVersion uint64 // the resource version of the last list or watch event
	waiters          map[kube.Key]chan struct{}
	firstListDone    chan struct{} // closed once the first list has succeeded or failed
	outage           outage
}

type cacheEntry[S any] struct {
	summary         S
	resourceVersion uint64
	isStale         bool // the list in progress has not returned the object yet
}

// StartCache returns a cache that lists and watches query until ctx is cancelled. If onChange is not nil, it is called
// serially for every change. It may read the cache, but must not call Put.
func StartCache[S any](
	ctx context.Context, client *kube.Client, query kube.Query, summarize func(*unstructured.Unstructured) S,
	onChange func(Change[S]),
) *SummaryCache[S] {
	c := newSummaryCache(client, query, summarize, onChange)
	c.startReflector(ctx)
	return c
}

func newSummaryCache[S any](
	client *kube.Client, query kube.Query, summarize func(*unstructured.Unstructured) S, onChange func(Change[S]),
) *SummaryCache[S] {
	return &SummaryCache[S]{
		client:        client,
		query:         query,
		summarize:     summarize,
		onChange:      onChange,
		entries:       map[kube.Key]cacheEntry[S]{},
		waiters:       map[kube.Key]chan struct{}{},
		firstListDone: make(chan struct{}),
		outage:        outage{resource: query.Resource, gracePeriod: outageGracePeriod},
	}
}

func (c *SummaryCache[S]) startReflector(ctx context.Context) {
	adapter := reflectorAdapter[S]{c}
	reflector := cache.NewReflectorWithOptions(adapter, nil, adapter, cache.ReflectorOptions{
		Name:            c.query.Resource.Plural,
		MinWatchTimeout: 15 * time.Minute,
		Backoff: &wait.Backoff{
			Duration: 100 * time.Millisecond,
			Factor:   2,
			Jitter:   0.5,
			Steps:    10,
			Cap:      2 * time.Second,
		},
	})
	go reflector.RunWithContext(klog.NewContext(ctx, logr.FromSlogHandler(slog.DiscardHandler)))
}

// Err returns why the cache has not synced yet or has stopped receiving changes, or nil.
func (c *SummaryCache[S]) Err() error { return c.outage.getError() }

// WaitForSync blocks until the first list has ended. It then returns the result of Err, or nil if that error satisfies
// IsBriefOutage.
func (c *SummaryCache[S]) WaitForSync(ctx context.Context) error {
	select {
	case <-c.firstListDone:
		if err := c.Err(); !IsBriefOutage(err) {
			return err
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Get returns the summary for key, and whether the object is in the cache.
func (c *SummaryCache[S]) Get(key kube.Key) (S, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entry, ok := c.entries[key]
	return entry.summary, ok
}

// GetAll returns a copy of the cache's contents.
func (c *SummaryCache[S]) GetAll() map[kube.Key]S {
	c.mu.Lock()
	defer c.mu.Unlock()
	summaries := make(map[kube.Key]S, len(c.entries))
	for key, entry := range c.entries {
		summaries[key] = entry.summary
	}
	return summaries
}

// SubscribeToNextChange returns a channel that is closed at the next change of key. Call it before Get, so that no
// change is missed.
func (c *SummaryCache[S]) SubscribeToNextChange(key kube.Key) <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiters[key] == nil {
		c.waiters[key] = make(chan struct{})
	}
	return c.waiters[key]
}

// WaitUntil blocks until isSatisfied returns true for the state of key, or ctx is cancelled.
func (c *SummaryCache[S]) WaitUntil(ctx context.Context, key kube.Key, isSatisfied func(summary S, exists bool) bool) error {
	// The first check precedes the registration, so that no waiter leaks for an object that will never change again.
	for !isSatisfied(c.Get(key)) {
		changed := c.SubscribeToNextChange(key)
		if isSatisfied(c.Get(key)) {
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}

// Put stores the API server's response to a write, so that the writer reads its own write before the watch delivers it.
func (c *SummaryCache[S]) Put(live *unstructured.Unstructured) {
	c.writeMutex.Lock()
	defer c.writeMutex.Unlock()
	if parseResourceVersion(live) > c.deliveredVersion {
		c.storeIfNewer(live, false)
	}
}

// parseResourceVersion returns the resource version of live as a number. It returns 0 on the few servers whose resource
// versions are not numeric, which disables Put.
func parseResourceVersion(live *unstructured.Unstructured) uint64 {
	resourceVersion, _ := strconv.ParseUint(live.GetResourceVersion(), 10, 64)
	return resourceVersion
}

// storeIfNewer applies an update or a deletion, unless the cached entry is more recent. The caller must
// hold c.writeMutex.
func (c *SummaryCache[S]) storeIfNewer(live *unstructured.Unstructured, isDeleted bool) {
	key := c.query.Resource.NewKey(live.GetNamespace(), live.GetName())
	entry := cacheEntry[S]{resourceVersion: parseResourceVersion(live)}
	cachedVersion := c.entries[key].resourceVersion
	isDuplicate := cachedVersion == entry.resourceVersion && cachedVersion != 0 && !isDeleted
	if cachedVersion > entry.resourceVersion || isDuplicate {
		return
	}
	entry.summary = c.summarize(live)
	if isDeleted {
		live = nil
	}
	c.publish(key, entry, live)
}

// publish stores entry, or removes it if live is nil. It then calls onChange and wakes the waiters. The caller must
// hold c.writeMutex.
func (c *SummaryCache[S]) publish(key kube.Key, entry cacheEntry[S], live *unstructured.Unstructured) {
	c.mu.Lock()
	c.entries[key] = entry
	if live == nil {
		delete(c.entries, key)
	}
	c.mu.Unlock()
	if c.onChange != nil {
		c.onChange(Change[S]{key, entry.summary, live})
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if waiter := c.waiters[key]; waiter != nil {
		close(waiter)
		delete(c.waiters, key)
	}
}

// relist lists the query page by page, and removes the entries that the list did not return. It returns the list's
// resource version.
func (c *SummaryCache[S]) relist(ctx context.Context) (string, error) {
	c.writeMutex.Lock()
	c.mu.Lock()
	for key, entry := range c.entries {
		c.entries[key] = cacheEntry[S]{summary: entry.summary, isStale: true}
	}
	c.deliveredVersion = 0
	c.mu.Unlock()
	c.writeMutex.Unlock()

	listVersion, err := c.client.List(ctx, c.query, func(live *unstructured.Unstructured) {
		c.writeMutex.Lock()
		defer c.writeMutex.Unlock()
		c.storeIfNewer(live, false)
	})

	c.writeMutex.Lock()
	defer c.writeMutex.Unlock()
	if err == nil {
		c.deliveredVersion, _ = strconv.ParseUint(listVersion, 10, 64)
		for key, entry := range maps.Clone(c.entries) {
			if entry.isStale {
				c.publish(key, entry, nil)
			}
		}
	}
	c.outage.recordList(ctx, err)
	select {
	case <-c.firstListDone:
	default:
		close(c.firstListDone)
	}
	return listVersion, err
}

// errRelist makes the reflector list again, as does any error that it does not recognise.
var errRelist = errors.New("the API server refused the connection")

// reflectorAdapter is the ListerWatcher and the store of client-go's reflector. Its list method populates the cache
// directly and returns no items, so that at most one page of object bodies is in memory.
type reflectorAdapter[S any] struct{ *SummaryCache[S] }

func (a reflectorAdapter[S]) ListWithContext(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	listVersion, err := a.relist(ctx)
	return &metav1.List{ResourceVersion: listVersion}, err
}

func (a reflectorAdapter[S]) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	stream, err := a.client.Watch(ctx, a.query, options)
	a.outage.recordWatch(ctx, err)
	if utilnet.IsConnectionRefused(err) {
		// The reflector would resume from the same resource version. If etcd is restored while the server
		// is down, that version is ahead of the server's, and the watch is accepted but delivers nothing.
		return nil, errRelist
	}
	return stream, err
}

func (a reflectorAdapter[S]) List(options metav1.ListOptions) (runtime.Object, error) {
	return a.ListWithContext(context.Background(), options)
}

func (a reflectorAdapter[S]) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return a.WatchWithContext(context.Background(), options)
}

func (a reflectorAdapter[S]) IsWatchListSemanticsUnSupported() bool { return true }
func (a reflectorAdapter[S]) Add(object any) error                  { return a.handleEvent(object, false) }
func (a reflectorAdapter[S]) Update(object any) error               { return a.handleEvent(object, false) }
func (a reflectorAdapter[S]) Delete(object any) error               { return a.handleEvent(object, true) }
func (a reflectorAdapter[S]) Replace([]any, string) error           { return nil }
func (a reflectorAdapter[S]) Resync() error                         { return nil }

func (a reflectorAdapter[S]) handleEvent(object any, isDeleted bool) error {
	live := object.(*unstructured.Unstructured)
	a.writeMutex.Lock()
	defer a.writeMutex.Unlock()
	a.deliveredVersion = parseResourceVersion(live)
	a.storeIfNewer(live, isDeleted)
	return nil
}
