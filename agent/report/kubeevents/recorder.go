// Package kubeevents is the sink that creates Kubernetes events about the Sync and the Releases.
package kubeevents

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/retry"
)

const (
	// writeBurst is the number of events that are created without delay after an idle period.
	writeBurst = 50
	// An event can precede the first write of its involved object. waitForUID polls the cache for that object at
	// objectCheckInterval. objectTimeout counts from the time at which the event was queued, so the timeouts of queued
	// events do not add up.
	objectCheckInterval = 20 * time.Millisecond
	objectTimeout       = 5 * time.Second
)

// Recorder creates one Kubernetes event for each report.Event of a type that Handle lists. Every drift correction must
// have an event, so it does not use client-go's EventRecorder, which drops all but the first few events about one
// object.
type Recorder struct {
	client    *kube.Client
	cache     *apiclient.Cache
	throttle  *report.Throttle
	namespace string
	// If the queue overflows, the dropped events are still logged and counted by the other sinks.
	queue report.Queue[*pendingEvent]
}

// pendingEvent is a Kubernetes event that has not been created yet.
type pendingEvent struct {
	// release names the involved Release. If it is empty, the involved object is the Sync.
	release                    string
	eventType, reason, message string
	time                       time.Time
}

// NewRecorder returns a Recorder for the objects in namespace, whose UIDs it reads from cache.
func NewRecorder(client *kube.Client, cache *apiclient.Cache, throttle *report.Throttle, namespace string) *Recorder {
	return &Recorder{
		client:    client,
		cache:     cache,
		throttle:  throttle,
		namespace: namespace,
		queue:     report.NewQueue[*pendingEvent](),
	}
}

// Handle implements report.Sink.
func (r *Recorder) Handle(event report.Event) {
	switch event := event.(type) {
	case report.CommitFinished:
		status := event.Status
		eventType := corev1.EventTypeNormal
		if status.Phase == v1alpha1.Failed {
			eventType = corev1.EventTypeWarning
		}
		r.queueSyncEvent(eventType, string(status.Phase), fmt.Sprintf("%.7s: %s", status.Commit, status.Message))
	case report.ReleaseUninstalled:
		r.queueSyncEvent(corev1.EventTypeNormal, "Removed", event.Release+" was uninstalled")
	case report.RetainedObjectListed:
		r.queueSyncEvent(corev1.EventTypeNormal, "Left", "retained instead of deleted: "+event.Description)
	case report.ReleaseFailed:
		r.queueReleaseEvent(event.Release, corev1.EventTypeWarning, "Failed", event.Message)
	case report.CRDDowngradeSkipped:
		message := "CRD " + event.CRD + " was not updated, because the cluster has a newer version than this release"
		r.queueReleaseEvent(event.Release, corev1.EventTypeNormal, "NewerCRDKept", message)
	case report.DriftDetected:
		finding := event.Finding
		eventType := corev1.EventTypeWarning
		if finding.Action == v1alpha1.DriftActionCorrected {
			eventType = corev1.EventTypeNormal
		}
		fieldManager := cmp.Or(finding.FieldManager, "an unknown field manager")
		message := fmt.Sprintf("%s: %s, by %s", finding.Object, finding.Detail, fieldManager)
		r.queueReleaseEvent(event.Release, eventType, "Drift"+string(finding.Action), message)
	}
}

func (r *Recorder) queueSyncEvent(eventType, reason, message string) {
	r.queue.Add(&pendingEvent{eventType: eventType, reason: reason, message: message, time: time.Now()})
}

func (r *Recorder) queueReleaseEvent(release, eventType, reason, message string) {
	r.queue.Add(&pendingEvent{release: release, eventType: eventType, reason: reason, message: message, time: time.Now()})
}

// Run creates the queued events until ctx is cancelled. It does not retry an event that the API server rejects.
func (r *Recorder) Run(ctx context.Context) {
	waitForToken := r.throttle.NewLimiter(writeBurst)
	for waitForToken(ctx) == nil {
		select {
		case <-ctx.Done():
			return
		case pending := <-r.queue:
			if err := r.createEvent(ctx, pending); err != nil {
				slog.Debug("cannot create a Kubernetes event", "error", err)
			}
		}
	}
}

func (r *Recorder) createEvent(ctx context.Context, pending *pendingEvent) error {
	resource, name := apiclient.Releases, pending.release
	if pending.release == "" {
		resource, name = apiclient.Syncs, v1alpha1.SyncName
	}
	timestamp := pending.time.UTC().Format(time.RFC3339)
	event := kube.Events.NewObject(r.namespace, "")
	event.SetGenerateName(name + ".")
	maps.Copy(event.Object, map[string]any{
		"type":           pending.eventType,
		"reason":         pending.reason,
		"message":        pending.message,
		"count":          1,
		"firstTimestamp": timestamp,
		"lastTimestamp":  timestamp,
		"source":         map[string]any{"component": kube.FieldManager},
		"involvedObject": map[string]any{
			"apiVersion": resource.APIVersion(),
			"kind":       resource.Kind,
			"namespace":  r.namespace,
			"name":       name,
			"uid":        r.waitForUID(ctx, pending),
		},
	})
	_, err := r.client.Create(ctx, kube.Events, event)
	return err
}

// waitForUID returns the UID of the involved object, by which `kubectl describe` selects events. It returns an empty
// string if the object does not exist by objectTimeout.
func (r *Recorder) waitForUID(ctx context.Context, pending *pendingEvent) string {
	for {
		uid := r.getUID(pending)
		if uid != "" || time.Since(pending.time) > objectTimeout || retry.Sleep(ctx, objectCheckInterval) != nil {
			return uid
		}
	}
}

func (r *Recorder) getUID(pending *pendingEvent) string {
	if pending.release == "" {
		sync, _ := r.cache.Syncs.Get(v1alpha1.SyncName)
		return sync.UID
	}
	release, _ := r.cache.Releases.Get(pending.release)
	return release.UID
}
