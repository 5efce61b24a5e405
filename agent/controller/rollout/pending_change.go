package rollout

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"cairn.dev/cairn/agent/plan"
)

// recordCommit adds commitHash to the release's pending change, if that commit changed the release. A pending change
// is a change in git that the release has not finished rolling out. The rollout order depends on which pending
// changes share a commit. See plan.ComputeBlockers.
func (r *trackedRelease) recordCommit(commitHash string) {
	changeID := computeChangeID(r.planned)
	if changeID != r.pendingChange.ID && !r.decision.IsConverged {
		r.pendingChange.Commits = append(slices.Clip(r.pendingChange.Commits), commitHash)
	}
	r.pendingChange.ID = changeID
}

// computeChangeID returns a digest of what git declares for a release. It depends on no cluster state, so an agent
// that has just started computes the same ID as its predecessor.
func computeChangeID(planned *plan.Release) string {
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(formatDeclaration(planned))))
}

// formatDeclaration returns the text that computeChangeID hashes.
func formatDeclaration(planned *plan.Release) string {
	if len(planned.ValidationErrors) > 0 {
		// A commit can change a release without changing its validation error.
		return planned.DirectoryID + planned.ValidationErrors[0].Error()
	}
	// A live variable is read from a cluster object. Its source is hashed in place of its value.
	variableSources := make(map[string]any, len(planned.LiveVars))
	for _, variable := range planned.LiveVars {
		variableSources[variable.Name] = fmt.Sprint(variable)
	}
	digest, err := planned.ComputeDigest(variableSources)
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(getInputs(planned, digest), getRolloutOptions(planned))
}

// trimPendingCommits bounds the commits of a release that changes repeatedly without becoming ready. The rollout
// order only compares those commits with the latest commit of another pending change, so all others are dropped.
func (c *Controller) trimPendingCommits() {
	isLatestCommit := map[string]bool{}
	for _, release := range c.plannedReleases {
		if commits := release.pendingChange.Commits; len(commits) > 0 {
			isLatestCommit[commits[len(commits)-1]] = true
		}
	}
	for _, release := range c.plannedReleases {
		commits := slices.Clone(release.pendingChange.Commits)
		release.pendingChange.Commits = slices.DeleteFunc(commits, func(hash string) bool { return !isLatestCommit[hash] })
	}
}
