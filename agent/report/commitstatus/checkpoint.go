package commitstatus

import (
	"slices"
	"strings"
	"time"
)

const (
	// maxSkippedCommits limits how many commits get a status if several are pushed between two polls.
	// listUnscannedAncestors enforces it.
	maxSkippedCommits = 20
	// maxQueueLength bounds each list of the checkpoint, and the queue in Reporter.Set, during a long outage.
	maxQueueLength = 100

	shortHashLength = 7

	// supersededPrefix starts the description of an inherited status. It is stored on forges and parsed back from them,
	// so it must not change.
	supersededPrefix = "superseded by "
)

// Checkpoint is the state that a Reporter needs after a restart. It holds the statuses that remain to be posted. Posted
// statuses are read from the forge. The zero value means that no commit is known.
//
// A result is a Success or Failure status. A commit is superseded if a newer commit became the head before it had a
// result. It then gets an inherited status, which is a copy of the head's result.
//
// Its JSON form is stored in clusters, so the keys must not change.
type Checkpoint struct {
	// Head is the current commit with its latest result. Until it has a result, it has no description.
	Head Status `json:"head,omitzero"`
	// HeadStartTime is when Head became current, in Unix seconds.
	HeadStartTime int64 `json:"since,omitempty"`
	// RepostCount is how many times a result of Head was posted over an earlier result.
	RepostCount int `json:"revisions,omitempty"`
	// LastScannedCommit is the commit up to which the history has been scanned for SupersededCommits.
	LastScannedCommit string `json:"traced,omitempty"`
	// SupersededCommits have no result of their own, and inherit Head's result.
	SupersededCommits []string `json:"riders,omitempty"`
	// UnconfirmedStatuses are the final statuses of earlier commits that the forge is not known to have yet.
	UnconfirmedStatuses []Status `json:"owed,omitempty"`
}

func (c Checkpoint) clone() Checkpoint {
	// Empty lists become nil, as they do in a JSON round trip.
	c.SupersededCommits = append([]string(nil), c.SupersededCommits...)
	c.UnconfirmedStatuses = append([]Status(nil), c.UnconfirmedStatuses...)
	return c
}

// setHead makes commit the head. The previous head keeps its result, or is superseded if it has none.
func (c *Checkpoint) setHead(commit string, now time.Time) {
	switch {
	case c.Head.State != Pending:
		c.UnconfirmedStatuses = append(c.UnconfirmedStatuses, c.Head)
		for _, superseded := range c.SupersededCommits {
			c.UnconfirmedStatuses = append(c.UnconfirmedStatuses, c.getInheritedStatus(superseded))
		}
		c.SupersededCommits = nil
	case c.Head.Commit != "":
		c.addSuperseded(c.Head.Commit)
	}
	c.Head = Status{Commit: commit}
	c.HeadStartTime = now.Unix()
	c.RepostCount = 0
	// After a git reset, an earlier commit can become the head again.
	c.removeCommit(commit)
	c.UnconfirmedStatuses = c.UnconfirmedStatuses[max(0, len(c.UnconfirmedStatuses)-maxQueueLength):]
}

// addSuperseded adds commits to SupersededCommits. Beyond maxQueueLength the newest are dropped, because the oldest may
// have a Pending status on the forge.
func (c *Checkpoint) addSuperseded(commits ...string) {
	for _, commit := range commits {
		if len(c.SupersededCommits) < maxQueueLength && !c.isTracked(commit) {
			c.SupersededCommits = append(c.SupersededCommits, commit)
		}
	}
}

// isTracked reports whether commit is in SupersededCommits or UnconfirmedStatuses.
func (c *Checkpoint) isTracked(commit string) bool {
	return slices.Contains(c.SupersededCommits, commit) ||
		slices.ContainsFunc(c.UnconfirmedStatuses, func(status Status) bool { return status.Commit == commit })
}

// removeCommit removes commit from both lists, once no status remains to be posted on it.
func (c *Checkpoint) removeCommit(commit string) {
	c.SupersededCommits = slices.DeleteFunc(c.SupersededCommits, func(other string) bool { return other == commit })
	c.UnconfirmedStatuses = slices.DeleteFunc(c.UnconfirmedStatuses, func(status Status) bool {
		return status.Commit == commit
	})
}

// getInheritedStatus returns Head's result as the status of supersededCommit.
func (c *Checkpoint) getInheritedStatus(supersededCommit string) Status {
	status := c.Head
	status.Commit = supersededCommit
	shortHash := c.Head.Commit[:min(shortHashLength, len(c.Head.Commit))]
	status.Description = supersededPrefix + shortHash + ": " + c.Head.Description
	return status
}

// parseSupersedingHash returns the short hash in the description of an inherited status, or "" for any other
// description.
func parseSupersedingHash(description string) string {
	remainder, ok := strings.CutPrefix(description, supersededPrefix)
	if !ok {
		return ""
	}
	hash, _, _ := strings.Cut(remainder, ":")
	return hash
}

// hasOwnResult reports whether the status is a result that was not inherited from another commit.
func (s remoteStatus) hasOwnResult() bool {
	return s.state != Pending && parseSupersedingHash(s.description) == ""
}

// shouldPost reports whether desired must be posted over remote. isResultFromSet is true if the commit's result came
// from Reporter.Set since the last restart. A result that was only restored from the checkpoint may be older than the
// forge's.
func shouldPost(desired Status, remote remoteStatus, isResultFromSet bool) bool {
	switch supersedingHash := parseSupersedingHash(desired.Description); {
	case !remote.exists:
		return true
	case supersedingHash != "":
		hasRecovered := supersedingHash == parseSupersedingHash(remote.description) && remote.state == Failure &&
			desired.State == Success
		return remote.state == Pending || hasRecovered
	case !remote.hasOwnResult():
		return desired.State != remote.state || desired.Description != remote.description
	case desired.State == Pending || !isResultFromSet:
		return false
	}
	// A change of only the description is posted for a failure, because it may state a new cause, and not for a success.
	return desired.State != remote.state || (desired.State == Failure && desired.Description != remote.description)
}
