package informer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/retry"
)

// An inspection watches the pods and events of a workload to find out why it is not ready. A wait starts inspecting
// after inspectDelay, so most waits end without one. If many waits are slow at once, the cluster is under load, so
// Cluster.inspectionLimiter lets only inspectionsPerSecond of them start.
const (
	inspectDelay         = time.Second
	inspectionsPerSecond = 5
	inspectionBurst      = 2 * inspectionsPerSecond
	// inspectJitterFactor is the maxFactor of wait.Jitter for the delay after a rate-limited inspection.
	inspectJitterFactor = 2
)

// inspectInterval is how often a wait evaluates its pods again although none has changed.
const inspectInterval = 5 * time.Second

// finalInspectionTimeout applies if a wait times out before its first inspection. It bounds the one inspection that
// then runs to find the cause.
const finalInspectionTimeout = 5 * time.Second

// ErrMissing is wrapped by the error of a wait whose object was deleted.
var ErrMissing = errors.New("it is missing")

// WaitOptions configure a wait for readiness. With the zero value, the wait reports nothing and deletes no pod.
type WaitOptions struct {
	// Client reads pods and events, and deletes stalled pods: unready pods with an earlier template that their
	// controller will not replace. If it is nil, the Cluster's client is used.
	Client *kube.Client
	// Report receives each cause of delay.
	Report func(cause string)
	// Warn receives a message if an object is accepted as ready although some of its pods are not.
	Warn func(message string)
	// ReplacePodsOf allows the deletion of stalled pods, if the workload belongs to this release.
	ReplacePodsOf kube.Release
	// AfterFailure is true if the release's previous rollout failed.
	AfterFailure bool
	// RequireResume keeps a paused Deployment pending until its template has reached all its pods.
	RequireResume bool
}

func (o WaitOptions) warn(message string) {
	if o.Warn != nil {
		o.Warn(message)
	}
}

// CanHaveStalledPods reports whether the object is of a kind whose pods a wait may have to replace.
func CanHaveStalledPods(key kube.Key) bool {
	return key.Is(kube.StatefulSets) || key.Is(kube.DaemonSets)
}

// WaitForReady blocks until an object of a release is ready, with default options. report receives each cause of delay.
func (c *Cluster) WaitForReady(ctx context.Context, resource kube.Resource, key kube.Key, report func(cause string)) error {
	return c.WaitForReadyWithOptions(ctx, resource, key, WaitOptions{Report: report})
}

// WaitForReadyWithOptions waits until an object of a release is ready. It fails when ctx ends or the object has failed
// permanently; the error is then the last cause.
func (c *Cluster) WaitForReadyWithOptions(ctx context.Context, resource kube.Resource, key kube.Key, options WaitOptions) error {
	objectCache := c.GetObjectCache(resource)
	return c.waitForStatus(ctx, key, options, func() (ObjectSummary, <-chan struct{}) {
		changed := objectCache.SubscribeToNextChange(key)
		object, exists := objectCache.Get(key)
		switch {
		case key.Is(kube.Jobs) && (!exists || object.IsTerminating):
			// A TTL can delete a Job as soon as it finishes, so its last status applies. A Job that this process never
			// observed counts as completed.
			if lastStatus, wasObserved := c.GetLastJobStatus(key); wasObserved {
				return ObjectSummary{Health: lastStatus}, changed
			}
			return ObjectSummary{Health: health.Status{State: health.Ready}}, changed
		case !exists:
			return ObjectSummary{Health: health.Status{State: health.Failed}, isMissing: true}, changed
		case options.RequireResume && !object.IsTerminating && object.Workload.IsStalledByPause():
			object.Health = health.Status{State: health.Pending, Cause: object.Workload.DescribePause()}
		}
		return object, changed
	})
}

// RunAndWaitForCompletion calls create, which creates a Job or a Pod, and blocks until that object completes, fails, or
// ctx ends. report receives each cause of delay. The returned time is that of the object's last write, by the API
// server's clock.
func (c *Cluster) RunAndWaitForCompletion(
	ctx context.Context, resource kube.Resource, key kube.Key, report func(cause string), create func() (types.UID, error),
) (time.Time, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	type runSummary struct {
		uid           types.UID
		status        health.Status
		lastWriteTime time.Time
		workload      *health.Workload
	}
	// The watch starts before create is called, because a TTL can delete the object as soon as it finishes.
	var summariesByUID sync.Map
	summarize := func(live *unstructured.Unstructured) runSummary {
		summary := runSummary{
			uid:           live.GetUID(),
			status:        health.ComputeCompletionStatus(live),
			lastWriteTime: live.GetCreationTimestamp().Time,
			workload:      health.SummarizeWorkload(live),
		}
		for _, entry := range live.GetManagedFields() {
			if entry.Time != nil && entry.Time.After(summary.lastWriteTime) {
				summary.lastWriteTime = entry.Time.Time
			}
		}
		return summary
	}
	recordSummary := func(change Change[runSummary]) {
		if change.Live == nil && change.Summary.status.State == health.Pending {
			change.Summary.status = health.Status{State: health.Failed, Cause: "it was deleted before it finished"}
		}
		summariesByUID.Store(change.Summary.uid, change.Summary)
	}
	objectCache := StartCache(ctx, c.Client, kube.NewNameQuery(resource, key.Namespace, key.Name), summarize, recordSummary)
	if err := objectCache.WaitForSync(ctx); err != nil {
		return time.Time{}, err
	}
	uid, err := create()
	if err != nil {
		return time.Time{}, err
	}
	lastSummary := runSummary{status: health.Status{Cause: "not started"}}
	err = c.waitForStatus(ctx, key, WaitOptions{Report: report}, func() (ObjectSummary, <-chan struct{}) {
		changed := objectCache.SubscribeToNextChange(key)
		if stored, wasObserved := summariesByUID.Load(uid); wasObserved {
			lastSummary = stored.(runSummary)
		}
		return ObjectSummary{Health: lastSummary.status, Workload: lastSummary.workload}, changed
	})
	return lastSummary.lastWriteTime, err
}

// waitForStatus blocks until the object is Ready or Failed, or ctx ends. readObject returns the object's summary and a
// channel that is closed at its next change.
func (c *Cluster) waitForStatus(
	ctx context.Context, key kube.Key, options WaitOptions, readObject func() (ObjectSummary, <-chan struct{}),
) error {
	object, changed := readObject()
	if object.Health.State == health.Ready {
		return nil
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	inspector := newInspector(c.Client, options)
	isInspecting := false
	var inspectTimer <-chan time.Time
	if options.Report != nil || CanHaveStalledPods(key) {
		inspectTimer = time.After(inspectDelay)
	}
	for ; object.Health.State != health.Ready; object, changed = readObject() {
		if object.isMissing {
			return retry.MarkTransient(fmt.Errorf("%s: %w", key, ErrMissing))
		}
		status := health.Status{State: object.Health.State, Cause: fmt.Sprintf("%s: %s", key, object.Health.Cause)}
		if isInspecting || status.State == health.Failed {
			status = inspector.inspect(ctx, object, status)
		}
		if status.State != health.Pending {
			return toWaitError(status)
		}
		if options.Report != nil {
			options.Report(status.Cause)
		}
		select {
		case <-changed:
		case <-inspector.changed:
		case <-inspectTimer:
			isInspecting = isInspecting || c.inspectionLimiter.Allow()
			inspectTimer = time.After(inspectInterval)
			if !isInspecting {
				inspectTimer = time.After(wait.Jitter(inspectDelay, inspectJitterFactor))
			}
		case <-ctx.Done():
			if !isInspecting && errors.Is(ctx.Err(), context.DeadlineExceeded) {
				finalCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalInspectionTimeout)
				defer cancel()
				status = inspector.inspect(finalCtx, object, status)
			}
			return toWaitError(status)
		}
	}
	return nil
}

func toWaitError(status health.Status) error {
	if status.State == health.Ready {
		return nil
	}
	return NotReadyError{status.Cause}
}

// NotReadyError is the error of a wait that ended without its object being ready.
type NotReadyError struct{ Cause string }

func (e NotReadyError) Error() string { return e.Cause }

// WaitForDeletion blocks until the object with uid no longer exists. report receives the cause of delay, such as a
// finalizer.
func (c *Cluster) WaitForDeletion(
	ctx context.Context, resource kube.Resource, key kube.Key, uid types.UID, report func(cause string),
) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	keepMetadata := func(live *unstructured.Unstructured) *unstructured.Unstructured { return live }
	query := kube.NewNameQuery(resource, key.Namespace, key.Name)
	objectCache := StartCache(ctx, c.Client.MetadataOnly(), query, keepMetadata, nil)
	if err := objectCache.WaitForSync(ctx); err != nil {
		return kube.IgnoreNotFound(err)
	}
	cause := key.String() + " is being deleted"
	err := objectCache.WaitUntil(ctx, key, func(live *unstructured.Unstructured, exists bool) bool {
		if !exists || live.GetUID() != uid {
			return true
		}
		switch finalizers := live.GetFinalizers(); {
		case slices.Equal(finalizers, []string{metav1.FinalizerDeleteDependents}):
			cause = key.String() + " is waiting for its pods to be deleted"
		case len(finalizers) > 0:
			cause = fmt.Sprintf("%s is blocked by the finalizer %s", key, strings.Join(finalizers, ", "))
		}
		report(cause)
		return false
	})
	if err != nil {
		return retry.MarkTransient(NotReadyError{cause})
	}
	return nil
}
