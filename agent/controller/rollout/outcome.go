package rollout

import (
	"fmt"
	"slices"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/drift"
	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/kube"
)

// Outcome is the status of the commit and of every release at one instant. Its messages are not redacted.
type Outcome struct {
	Sync v1alpha1.SyncStatus
	// Releases is nil until there is a plan. A status that has not changed keeps its pointer.
	Releases map[string]*v1alpha1.ReleaseStatus
}

// Reporter receives outcomes and events. Only ReportRetainedObject may block; the release's action waits for it.
type Reporter interface {
	drift.Reporter
	// PublishOutcome replaces the previous outcome.
	PublishOutcome(Outcome)
	// ReportRetainedObject reports an object that release no longer declares, and that was retained instead of deleted.
	ReportRetainedObject(release string, key kube.Key)
	// ReportSkippedCRDDowngrade reports a CRD that release did not update, because the live one is newer.
	ReportSkippedCRDDowngrade(release string, crd kube.Key)
	// ReportUninstall reports that release was uninstalled.
	ReportUninstall(release string)
}

// maxStatusErrorCount bounds the validation errors in the Sync status. `cairn check` lists them all.
const maxStatusErrorCount = 10

// removedTier is the tier index in the releaseSummary of a release that was deleted from git.
const removedTier = -1

// releaseSummary is one release's contribution to the status of the commit.
type releaseSummary struct {
	name     string
	tier     int
	progress state.Progress
	status   *v1alpha1.ReleaseStatus
}

func (r *trackedRelease) summarize(tier int, tierName string) releaseSummary {
	progress := r.classifyProgress(r.gate.value)
	return releaseSummary{name: r.name, tier: tier, progress: progress, status: r.buildStatus(progress, tierName)}
}

// publishOutcome reports the status of the commit, of the planned releases and of removedReleases.
func (c *Controller) publishOutcome(removedReleases []*trackedRelease) {
	statuses := make(map[string]*v1alpha1.ReleaseStatus, len(c.releases))
	summaries := make([]releaseSummary, 0, len(c.releases))
	for _, release := range c.plannedReleases {
		summary := release.summarize(release.planned.Tier, c.plan.Tiers[release.planned.Tier])
		summaries = append(summaries, summary)
		statuses[release.name] = summary.status
	}
	for _, release := range removedReleases {
		summary := release.summarize(removedTier, release.snapshot.Policy.TierName)
		summaries = append(summaries, summary)
		name := release.name
		if statuses[name] != nil {
			// The release's namespace or Helm name changed, so the new Helm release has the same name in git.
			name = fmt.Sprintf("%s.%s.%s", name, release.id.Namespace, release.id.Name)
		}
		statuses[name] = summary.status
	}
	c.options.Reporter.PublishOutcome(Outcome{Sync: c.buildSyncStatus(summaries), Releases: statuses})
}

func (c *Controller) buildSyncStatus(summaries []releaseSummary) v1alpha1.SyncStatus {
	tiers := countReleasesByTier(c.plan.Tiers, summaries)
	if c.commit.Plan == nil {
		status := c.buildInvalidCommitStatus()
		status.Tiers = tiers
		return status
	}
	status := v1alpha1.SyncStatus{Commit: c.commit.Hash, Subject: c.commit.Subject, Tiers: tiers}
	status.Phase, status.Message = describeCommit(summaries, tiers)
	status.Quiescent = status.Phase != v1alpha1.Progressing
	for _, validationError := range c.plan.ValidationErrors[:min(maxStatusErrorCount, len(c.plan.ValidationErrors))] {
		status.ValidationErrors = append(status.ValidationErrors, validationError.Error())
	}
	if len(status.ValidationErrors) > 0 && status.Quiescent && status.Phase != v1alpha1.Failed {
		status.Phase = v1alpha1.Failed
		status.Message = status.ValidationErrors[0]
	}
	return status
}

// buildInvalidCommitStatus returns the status of a commit that has no plan. Before the first commit it is zero.
func (c *Controller) buildInvalidCommitStatus() v1alpha1.SyncStatus {
	causes := c.commit.FatalErrors
	if len(causes) == 0 {
		return v1alpha1.SyncStatus{}
	}
	return v1alpha1.SyncStatus{
		Phase:            v1alpha1.Failed,
		Message:          "refused: " + causes[0],
		Commit:           c.commit.Hash,
		Subject:          c.commit.Subject,
		Quiescent:        true,
		ValidationErrors: causes[:min(maxStatusErrorCount, len(causes))],
	}
}

func countReleasesByTier(tierNames []string, summaries []releaseSummary) []v1alpha1.TierStatus {
	tiers := make([]v1alpha1.TierStatus, len(tierNames))
	for i, name := range tierNames {
		tiers[i].Name = name
	}
	for _, summary := range summaries {
		if summary.tier == removedTier {
			continue
		}
		tiers[summary.tier].Total++
		if summary.progress == state.ProgressReady {
			tiers[summary.tier].Ready++
		}
	}
	return tiers
}

// describeCommit returns the phase of the commit, with a message about the first release that determines it.
func describeCommit(summaries []releaseSummary, tiers []v1alpha1.TierStatus) (v1alpha1.Phase, string) {
	findPhase := func(phase v1alpha1.Phase) int {
		return slices.IndexFunc(summaries, func(summary releaseSummary) bool { return summary.status.Phase == phase })
	}
	activeIndex := findPhase(v1alpha1.Progressing)
	if activeIndex < 0 {
		isQueued := func(summary releaseSummary) bool { return summary.progress == state.ProgressQueued }
		activeIndex = slices.IndexFunc(summaries, isQueued)
	}
	if activeIndex >= 0 {
		active := summaries[activeIndex]
		if active.tier == removedTier {
			return v1alpha1.Progressing, "removing " + active.name
		}
		tier := tiers[active.tier]
		return v1alpha1.Progressing, fmt.Sprintf("%s %d/%d: waiting for %s", tier.Name, tier.Ready, tier.Total, active.name)
	}
	if failedIndex := findPhase(v1alpha1.Failed); failedIndex >= 0 {
		return v1alpha1.Failed, describeFailures(summaries[failedIndex:])
	}
	if waitingIndex := findPhase(v1alpha1.Waiting); waitingIndex >= 0 {
		return v1alpha1.Waiting, summaries[waitingIndex].name + ": " + summaries[waitingIndex].status.Message
	}
	if len(summaries) == 1 {
		return v1alpha1.Ready, "1 release ready"
	}
	return v1alpha1.Ready, fmt.Sprintf("%d releases ready", len(summaries))
}

// describeFailures names the cause of summaries[0], which has failed, and counts all the failures in summaries.
func describeFailures(summaries []releaseSummary) string {
	first := summaries[0]
	message := first.name + " failed: " + first.status.Message
	if first.progress == state.ProgressRolledBack {
		message = first.name + " " + first.status.Message
	}
	failureCount := 0
	for _, summary := range summaries {
		if summary.status.Phase == v1alpha1.Failed {
			failureCount++
		}
	}
	if failureCount > 1 {
		return fmt.Sprintf("%d releases failed; %s", failureCount, message)
	}
	return message
}
