package status

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// maxFindingCount bounds the size of ReleaseStatus.Drift.
const maxFindingCount = 10

// isOpenFinding reports whether finding describes an ongoing condition rather than a completed action. A finding is one
// result of drift detection.
func isOpenFinding(finding v1alpha1.Drift) bool {
	return finding.Action != v1alpha1.DriftActionCorrected && finding.Action != v1alpha1.DriftActionRetained
}

// addDriftFinding adds finding to the release's desired status. If there are more than report.BackgroundWriteRate
// corrections per second, it reduces the rate of status and event writes for busyPeriod.
func (w *Writer) addDriftFinding(releaseName string, finding v1alpha1.Drift) {
	if finding.Action == v1alpha1.DriftActionCorrected && !w.correctionLimiter.Allow() {
		w.options.Throttle.SetBusyDeadline(time.Now().Add(busyPeriod))
	}
	release := w.trackRelease(releaseName)
	release.desired.Drift = insertFinding(release.desired.Drift, finding)
	w.throttledQueue.AddAfter(releaseName, debounceInterval)
}

// insertFinding returns a copy of findings that starts with newFinding. Every correction is listed, but any other finding
// replaces an earlier one with the same object and action.
func insertFinding(findings []v1alpha1.Drift, newFinding v1alpha1.Drift) []v1alpha1.Drift {
	findings = slices.DeleteFunc(slices.Clone(findings), func(finding v1alpha1.Drift) bool {
		return finding.Action != v1alpha1.DriftActionCorrected &&
			finding.Object == newFinding.Object && finding.Action == newFinding.Action
	})
	findings = slices.Insert(findings, 0, newFinding)
	// Completed actions are evicted first, so that repeated corrections do not evict the finding that explains them.
	for i := len(findings) - 1; i > 0 && len(findings) > maxFindingCount; i-- {
		if !isOpenFinding(findings[i]) {
			findings = slices.Delete(findings, i, i+1)
		}
	}
	return findings[:min(len(findings), maxFindingCount)]
}

func (w *Writer) removeOpenFindings(releaseName, object string) {
	release := w.trackRelease(releaseName)
	release.desired.Drift = slices.DeleteFunc(slices.Clone(release.desired.Drift), func(finding v1alpha1.Drift) bool {
		return isOpenFinding(finding) && finding.Object == object
	})
	w.throttledQueue.AddAfter(releaseName, debounceInterval)
}
