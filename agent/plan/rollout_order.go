package plan

import "time"

// OrderingState is one release's input to ComputeBlockers. A change is a difference between git and the release that
// has not finished rolling out.
type OrderingState struct {
	Name  string
	Tier  int
	Needs []string
	// Timeout is the release's rollout timeout.
	Timeout time.Duration

	// IsChanging is true until the release is ready with its desired inputs.
	IsChanging bool
	// IsStarted is true if the change is being applied. Nothing blocks it then.
	IsStarted bool
	// IsDeployed is true if an earlier revision is deployed, so the change is not a first install.
	IsDeployed bool
	// IsStalled is true if the change has failed, is paused or is outside its deployment window.
	IsStalled bool
	// Commits holds the hashes of the commits that have changed the release since it was last ready, oldest first.
	// It is empty for a change that no commit caused, such as a new value of a variable that is read from a cluster
	// object.
	Commits []string
	// WaitDuration is how long the change has waited for a Blocker that has a MaxWait.
	WaitDuration time.Duration
}

// Blocker is the release that prevents a change from starting. The zero value means that the change may start.
type Blocker struct {
	Name string
	Tier int
	// IsStalled is true if the blocker will not finish without intervention. Name is then the root cause.
	IsStalled bool
	// IsNeed is true if the change waits because of `needs`, and false if it waits for an earlier tier.
	IsNeed bool
	// MaxWait, if it is not zero, is the WaitDuration at which the change starts regardless of the blocker.
	MaxWait time.Duration
}

// ComputeBlockers returns one Blocker for each of releases, which must be in the order of Plan.Releases.
//
// A change waits without limit for the releases that it needs, directly or not. It also waits without limit for the
// changes that its own commit made in earlier tiers. A first install waits without limit for all changes in earlier
// tiers. In all other cases, a change waits only for those changes in earlier tiers that are not stalled, and for at
// most the longest Timeout among them. A change that waits for a stalled one is stalled too.
func ComputeBlockers(releases []OrderingState) []Blocker {
	blockers := make([]Blocker, len(releases))
	// blockersByNeed gives the blocker of a change that needs the named release.
	blockersByNeed := map[string]Blocker{}
	earlierTiers := pendingChanges{blockersByCommit: map[string]Blocker{}}
	tierStart := 0
	for i, release := range releases {
		if release.Tier != releases[tierStart].Tier {
			for _, earlier := range releases[tierStart:i] {
				if earlier.IsChanging {
					earlierTiers.addChange(earlier, blockersByNeed[earlier.Name])
				}
			}
			tierStart = i
		}

		var blocker Blocker
		for _, need := range release.Needs {
			if needed, isPending := blockersByNeed[need]; isPending {
				needed.IsNeed = true
				blocker = preferStalled(blocker, needed)
			}
		}
		if !release.IsChanging {
			if blocker.Name != "" {
				blockersByNeed[release.Name] = blocker
			}
			continue
		}
		if !release.IsStarted {
			blockers[i] = preferStalled(blocker, earlierTiers.findBlocker(release))
		}

		blockersByNeed[release.Name] = Blocker{Name: release.Name, Tier: release.Tier, IsStalled: release.IsStalled}
		if !release.IsStalled && blockers[i].IsStalled {
			blockersByNeed[release.Name] = Blocker{Name: blockers[i].Name, Tier: blockers[i].Tier, IsStalled: true}
		}
	}
	return blockers
}

// preferStalled returns first, unless it is zero or only second is stalled.
func preferStalled(first, second Blocker) Blocker {
	if first.Name == "" || second.IsStalled && !first.IsStalled {
		return second
	}
	return first
}

// pendingChanges summarizes the unfinished changes in a range of tiers.
type pendingChanges struct {
	// installBlocker blocks first installs.
	installBlocker Blocker
	// blockersByCommit blocks the changes that the same commit made.
	blockersByCommit map[string]Blocker
	// timedBlocker is the first change that is not stalled. Its MaxWait is the longest timeout of all such changes.
	timedBlocker Blocker
}

func (p *pendingChanges) addChange(release OrderingState, blocker Blocker) {
	p.installBlocker = preferStalled(p.installBlocker, blocker)
	for _, commit := range release.Commits {
		p.blockersByCommit[commit] = preferStalled(p.blockersByCommit[commit], blocker)
	}
	if !blocker.IsStalled {
		p.timedBlocker = preferStalled(p.timedBlocker, blocker)
		p.timedBlocker.MaxWait = max(p.timedBlocker.MaxWait, release.Timeout)
	}
}

func (p *pendingChanges) findBlocker(release OrderingState) Blocker {
	if !release.IsDeployed {
		return p.installBlocker
	}
	if len(release.Commits) > 0 {
		if blocker, exists := p.blockersByCommit[release.Commits[len(release.Commits)-1]]; exists {
			return blocker
		}
	}
	if release.WaitDuration < p.timedBlocker.MaxWait {
		return p.timedBlocker
	}
	return Blocker{}
}
