package action

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// operation holds the state of one call of an action. Its methods must be called from one goroutine, unless they are
// documented as safe for concurrent use.
type operation struct {
	engine  *Engine
	request Request

	// store has the current history, whereas request.History is a snapshot.
	store *storage.Store
	// cluster provides discovery and watches. Requests must use client or writer, and not cluster.Client.
	cluster *informer.Cluster
	// client and writer use Request.Client, or the agent's client if that is nil.
	client *kube.Client
	writer *apply.Writer

	// slotPool is the semaphore from which the operation holds a concurrency slot, or nil. The slots limit how many
	// operations run at once.
	slotPool chan struct{}
	// renderWithoutSecrets is nil unless the operation has a RenderedRelease. See newLazyRenderWithoutSecrets.
	renderWithoutSecrets func() string

	// pendingWarnings holds the warnings that arise before the revision's metadata exists.
	pendingWarnings []string
	// warningsMutex guards pendingWarnings, and the Warnings and PublicImages of the revision's metadata.
	warningsMutex sync.Mutex
}

// These constants control the delay between the attempts of retryTransient.
const (
	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 5 * time.Second
	// maxOverdueRetryDelay replaces maxRetryDelay once the attempts have lasted longer than the release's timeout.
	maxOverdueRetryDelay = 30 * time.Second
)

// attemptsPerDiscovery is the number of attempts of retryTransient between two refreshes of API discovery, while a kind
// is not served.
const attemptsPerDiscovery = 4

// getTimeout returns the release's timeout.
func (o *operation) getTimeout() time.Duration { return o.request.Desired.Options.Timeout }

func (o *operation) acquireSlot(ctx context.Context, pool chan struct{}) error {
	select {
	case pool <- struct{}{}:
		o.slotPool = pool
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (o *operation) releaseSlot() {
	if o.slotPool != nil {
		<-o.slotPool
		o.slotPool = nil
	}
}

// waitWithoutSlot releases the operation's concurrency slot for the duration of wait.
func (o *operation) waitWithoutSlot(ctx context.Context, wait func() error) error {
	o.releaseSlot()
	waitErr := wait()
	if err := o.acquireSlot(ctx, o.engine.reacquireSlots); err != nil {
		return err
	}
	return waitErr
}

// reportWait reports why the operation is delayed. It is safe for concurrent use.
func (o *operation) reportWait(cause string) { o.request.Events.OnWait(cause, false /* isOverdue */) }

// clearWaitCause reports that the operation is no longer delayed.
func (o *operation) clearWaitCause() { o.reportWait("") }

// retryTransient calls attempt, with backoff, until it returns nil or a permanent error, or until ctx ends.
func (o *operation) retryTransient(ctx context.Context, attempt func() error) error {
	startTime := time.Now()
	for attemptCount := 1; ; attemptCount++ {
		err := attempt()
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err == nil && attemptCount > 1 {
			o.clearWaitCause()
		}
		if !retry.IsTransient(err) {
			return err
		}
		if errors.Is(err, kube.ErrNotServed) && attemptCount%attemptsPerDiscovery == 1 {
			o.cluster.RequestDiscovery()
		}
		isOverdue := time.Since(startTime) > o.getTimeout()
		if isOverdue && kube.IsPermanentAfterTimeout(err) {
			// The result does not wrap err, so that it is not transient.
			return fmt.Errorf("%s (still failing after %s)", err.Error(), o.getTimeout())
		}
		maxDelay := maxRetryDelay
		if isOverdue {
			maxDelay = maxOverdueRetryDelay
		}
		o.request.Events.OnWait(err.Error(), isOverdue)
		delay := retry.ComputeBackoff(err, attemptCount, initialRetryDelay, maxDelay)
		if err := o.waitWithoutSlot(ctx, func() error { return retry.Sleep(ctx, delay) }); err != nil {
			return err
		}
	}
}

// getLiveObject returns the live object at the given API version, or nil if it does not exist.
func (o *operation) getLiveObject(ctx context.Context, key kube.Key, version string) (*unstructured.Unstructured, error) {
	var live *unstructured.Unstructured
	err := o.retryTransient(ctx, func() (err error) {
		live, err = o.writer.GetLiveObject(ctx, key, version)
		return err
	})
	return live, err
}

// ownsObject reports whether live exists and its annotations name the release as its owner.
func (o *operation) ownsObject(live *unstructured.Unstructured) bool {
	return live != nil && kube.GetOwnerRelease(live) == o.request.ID
}

// resolveObjectScopes returns objects with the namespace removed from the keys of cluster-scoped kinds.
func (o *operation) resolveObjectScopes(objects []object.Rendered) []object.Rendered {
	scoped, _ := object.ResolveScopes(o.cluster.Mapper, objects)
	return scoped
}

// isCustomResource reports whether a CRD defines the kind of key.
func (o *operation) isCustomResource(key kube.Key) bool {
	_, isCustom := o.cluster.Mapper.GetCRD(key.GroupKind())
	return isCustom
}
