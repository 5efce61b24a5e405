package drift

import (
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/spec"
)

// Reporter receives the findings of the Controller: one v1alpha1.Drift for each detection, correction or failure.
// Its methods must not block.
type Reporter interface {
	// ReportDrift records a finding about an object of the release with the given name.
	ReportDrift(releaseName string, finding v1alpha1.Drift)
	// ResolveDrift closes the open finding about an object: a backoff, or drift that was not corrected.
	ResolveDrift(releaseName, objectName string)
}

const (
	// transientFailureThreshold is the number of consecutive transient failures after which an object is reported.
	transientFailureThreshold = 8
	// watchFailureThreshold is the number of consecutive failures, about 5 s in total, after which an object
	// that cannot be watched is reported.
	watchFailureThreshold = 6
	// maxListedPaths is the maximum number of paths in one finding.
	maxListedPaths = 6
)

// reportResult reports drift and err, the results of apply.Writer.CorrectDrift. fingerprint identifies the live state
// that was checked. reportResult returns when to reconcile the object again.
func (c *Controller) reportResult(target reconcileTarget, fingerprint uint64, drift apply.Drift, err error) reconcile.Result {
	if err != nil {
		return c.reportFailure(target, drift, err)
	}
	target.failureCount = 0
	if keys := formatPaths(drift.RetainedKeys); keys != "" && keys != target.reportedRetainedKeys {
		target.reportedRetainedKeys = keys
		c.reportFinding(target, v1alpha1.DriftActionRetained, keys, drift.FieldManager)
	}
	now := time.Now()
	detail := describeDrift(drift)
	switch {
	case detail == "":
		// Only a Job may remain missing, after it has finished.
		if fingerprint != missingFingerprint || target.Is(kube.Jobs) {
			target.checkedFingerprint.Store(fingerprint)
		}
		return c.resolveFinding(target, now)
	case target.mode == spec.DriftWarn:
		target.checkedFingerprint.Store(fingerprint)
		target.hasOpenFinding.Store(true)
		c.reportFinding(target, v1alpha1.DriftActionDetected, detail, drift.FieldManager)
		return reconcile.Result{}
	}
	c.reportFinding(target, v1alpha1.DriftActionCorrected, detail, drift.FieldManager)
	target.backoff = target.backoff.addCorrection(now)
	if target.backoff.isActive(now) {
		target.hasOpenFinding.Store(true)
		message := fmt.Sprintf("%s is changed repeatedly by another field manager; the next correction is delayed by %s",
			detail, target.backoff.delay.Round(time.Second))
		c.reportFinding(target, v1alpha1.DriftActionBackoff, message, drift.FieldManager)
	}
	return c.resolveFinding(target, now)
}

// reportFailure opens a finding for a failed correction, unless one is open. A transient err is reported only once the
// failure count exceeds transientFailureThreshold. The result holds the retry delay.
func (c *Controller) reportFailure(target reconcileTarget, drift apply.Drift, err error) reconcile.Result {
	target.failureCount++
	isTransient := retry.IsTransient(err)
	isPersistent := !isTransient || target.failureCount > transientFailureThreshold
	if isPersistent && !target.hasOpenFinding.Swap(true) {
		message := strings.TrimPrefix(describeDrift(drift)+": "+err.Error(), ": ")
		c.reportFinding(target, v1alpha1.DriftActionFailed, message, drift.FieldManager)
	}
	maxDelay := maxPermanentRetryDelay
	if isTransient {
		maxDelay = maxTransientRetryDelay
	}
	return reconcile.Result{RequeueAfter: retry.ComputeBackoff(err, target.failureCount, initialRetryDelay, maxDelay)}
}

// reportWatchFailure opens a finding for an object whose kind cannot be listed, and so cannot be corrected.
// A release gets one finding for each kind, on its first object of that kind.
func (c *Controller) reportWatchFailure(tracked *trackedObject, err error) {
	if tracked.failureCount <= watchFailureThreshold || informer.IsBriefOutage(err) {
		return
	}
	c.mu.Lock()
	releaseName := tracked.release.name
	objects := tracked.release.objects
	c.mu.Unlock()
	firstIndex := slices.IndexFunc(objects, func(other *trackedObject) bool {
		return other.GroupKind() == tracked.GroupKind()
	})
	if firstIndex < 0 || objects[firstIndex] != tracked || tracked.hasOpenFinding.Swap(true) {
		return
	}
	message := "drift cannot be detected: " + err.Error()
	c.reportFinding(reconcileTarget{trackedObject: tracked, releaseName: releaseName}, v1alpha1.DriftActionFailed, message, "")
}

func (c *Controller) reportFinding(target reconcileTarget, action v1alpha1.DriftAction, detail, fieldManager string) {
	c.reporter.ReportDrift(target.releaseName, v1alpha1.Drift{
		Time:         metav1.Now(),
		Action:       action,
		Object:       target.String(),
		Detail:       detail,
		FieldManager: fieldManager,
	})
}

// resolveFinding resolves any open finding about an object that is in sync. If the object's backoff is active, it
// requeues the object for the time at which the backoff resets instead.
func (c *Controller) resolveFinding(target reconcileTarget, now time.Time) reconcile.Result {
	if target.backoff.isActive(now) {
		return reconcile.Result{RequeueAfter: target.backoff.getResetTime().Sub(now)}
	}
	target.failureCount = 0
	if target.hasOpenFinding.Swap(false) {
		c.reporter.ResolveDrift(target.releaseName, target.String())
	}
	return reconcile.Result{}
}

// describeDrift returns the detail of a finding about drift, or "" if the object was in sync.
func describeDrift(drift apply.Drift) string {
	if drift.IsDeleted {
		return "deleted"
	}
	return formatPaths(drift.Paths)
}

// formatPaths joins the first maxListedPaths of paths, and appends the number of omitted paths.
func formatPaths(paths []string) string {
	if len(paths) > maxListedPaths {
		return fmt.Sprintf("%s and %d more", strings.Join(paths[:maxListedPaths], ", "), len(paths)-maxListedPaths)
	}
	return strings.Join(paths, ", ")
}
