package rollout

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

var seedCount = flag.Int("seeds", 100, "number of seeds for the random simulation")

// TestRandomCommitsKeepTheControllerProperties checks, for seeded sequences of commits, defects and restarts, that
// the rate of actions is bounded, that the order is never broken, and that no change starves. A final commit without
// defects must then make every release ready, and complete every approved removal.
func TestRandomCommitsKeepTheControllerProperties(t *testing.T) {
	for seed := range uint64(*seedCount) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			runSimulation(t, func(s *simulation) {
				random := rand.New(rand.NewPCG(seed, 0))
				addRandomReleases(s, random)
				s.pushCommit()
				for range 25 {
					delays := []time.Duration{
						50 * time.Millisecond, time.Second, 5 * time.Second, 20 * time.Second, 90 * time.Second,
					}
					s.advanceClock(delays[random.IntN(len(delays))])
					if random.IntN(8) == 0 {
						s.restartController()
					} else {
						pushRandomCommit(s, random)
					}
				}
				assertConvergence(s)
			})
		})
	}
}

func addRandomReleases(s *simulation, random *rand.Rand) {
	for _, tierName := range s.tiers {
		for range 1 + random.IntN(3) {
			var needs []string
			if len(s.releases) > 0 && random.IntN(3) == 0 {
				needs = append(needs, s.releases[random.IntN(len(s.releases))].name)
			}
			release := s.addRelease(fmt.Sprint("release-", len(s.releases)), tierName, needs...)
			s.cluster.hasClaims[release.getID()] = random.IntN(4) == 0
		}
	}
}

// pushRandomCommit picks up to three releases. For each, it usually changes the inputs, and occasionally removes the
// release, toggles its pause or inserts a tier.
func pushRandomCommit(s *simulation, random *rand.Rand) {
	defects := []defect{
		noDefect, noDefect, noDefect, noDefect, slowStart, neverReady, renderFails, recordsRejected, recordNameConflict,
	}
	for _, index := range random.Perm(len(s.releases))[:1+random.IntN(3)] {
		release := s.releases[index]
		switch random.IntN(12) {
		case 0:
			s.removeRelease(release)
		case 1:
			release.isPaused = !release.isPaused
		case 2:
			s.tiers = slices.Insert(slices.Clone(s.tiers), random.IntN(len(s.tiers)), fmt.Sprint("tier-", len(s.tiers)))
		default:
			s.changeRelease(release, defects[random.IntN(len(defects))])
		}
	}
	s.pushCommit()
}

// assertConvergence pushes a commit that has no defects and approves every removal, and checks that it becomes ready.
func assertConvergence(s *simulation) {
	for _, release := range s.releases {
		release.isPaused = false
		if release.isInGit {
			s.changeRelease(release, noDefect)
		} else {
			s.approvedRemovals = append(s.approvedRemovals, release.name)
		}
	}
	s.pushCommit()
	s.advanceClock(2 * time.Minute)
	if status := s.cluster.getOutcome().Sync; status.Phase != v1alpha1.Ready {
		s.t.Errorf("the final commit is %s, expected Ready: %s", status.Phase, status.Message)
	}
	for _, release := range s.releases {
		if len(release.pendingCommits) > 0 || s.cluster.IsManaged(release.getID()) != release.isInGit {
			s.t.Errorf("%s has not converged: %+v", release.name, s.cluster.getOutcome().Releases[release.name])
		}
	}
}

func TestRejectedDeployAndRollbackShareOneBackoff(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		shop := s.addRelease("shop", "apps")
		s.pushCommit()
		s.advanceClock(5 * time.Second)
		s.changeRelease(shop, neverReady)
		s.pushCommit()
		s.advanceClock(5 * time.Second)

		// The upgrade is now incomplete, and neither its successor nor its rollback can be stored.
		s.changeRelease(shop, recordsRejected)
		s.pushCommit()
		for range 300 {
			s.advanceClock(time.Second)
			s.assertPhase("shop", v1alpha1.Failed, "exceeded quota")
		}
		if len(shop.actionTimes) == 0 || time.Since(shop.actionTimes[len(shop.actionTimes)-1]) > time.Minute {
			t.Error("the release had no action in the last minute, expected it to be retried")
		}
	})
}

func TestRepeatedHistoryConflictBecomesAFailure(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		s.changeRelease(s.addRelease("shop", "apps"), recordNameConflict)
		s.pushCommit()
		s.advanceClock(3 * time.Second)
		s.assertPhase("shop", v1alpha1.Progressing, "")
		s.advanceClock(10 * time.Second)
		s.assertPhase("shop", v1alpha1.Failed, "history")
	})
}

func TestRemovalsFinishAfterATierIsInserted(t *testing.T) {
	for name, approveRemoval := range map[string]func(*simulation){
		"approval in cairn.yaml": func(s *simulation) { s.approvedRemovals = []string{"web", "database"} },
		"teardown":               func(s *simulation) { s.isTeardown, s.tiers = true, nil },
	} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, func(s *simulation) {
				database := s.addRelease("database", "apps")
				web := s.addRelease("web", "apps", "database")
				s.cluster.hasClaims[web.getID()] = true
				s.pushCommit()
				s.advanceClock(10 * time.Second)
				s.removeRelease(web)
				s.pushCommit()
				s.assertPhase("web", v1alpha1.Waiting, "removal needs approval")

				// The record of database now gets a higher tier index than the record of web, which needs database.
				s.tiers = append([]string{"inserted"}, s.tiers...)
				s.pushCommit()
				s.removeRelease(database)
				approveRemoval(s)
				s.pushCommit()
				s.advanceClock(10 * time.Second)
				if remaining := s.cluster.ListManaged(); len(remaining) > 0 {
					t.Errorf("%v are still installed, expected none", remaining)
				}
			})
		})
	}
}

func TestLaterCommitIsNotBlockedByAFailedChangeOfAnEarlierCommit(t *testing.T) {
	for name, restartsController := range map[string]bool{"without a restart": false, "with a restart": true} {
		t.Run(name, func(t *testing.T) {
			runSimulation(t, func(s *simulation) {
				operator := s.addRelease("operator", "platform")
				blog := s.addRelease("blog", "apps")
				shop := s.addRelease("shop", "apps")
				s.pushCommit()
				s.advanceClock(10 * time.Second)
				s.changeRelease(operator, neverReady)
				s.changeRelease(shop, noDefect)
				s.pushCommit()
				s.advanceClock(10 * time.Second)
				s.changeRelease(blog, noDefect)
				s.pushCommit()
				s.advanceClock(5 * time.Second)
				s.assertPhase("blog", v1alpha1.Waiting, "waiting for the tier platform")
				if restartsController {
					s.restartController()
				}
				s.advanceClock(releaseTimeout + maxStartDelay)
				s.assertPhase("operator", v1alpha1.Failed, "rolled back")
				s.assertPhase("blog", v1alpha1.Ready, "")
				s.assertPhase("shop", v1alpha1.Waiting, "waiting for operator, which is stalled")
			})
		})
	}
}

func TestContinuouslyChangingReleaseDelaysLaterTiersOnlyForItsTimeout(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		operator, shop := s.addRelease("operator", "platform"), s.addRelease("shop", "apps")
		s.pushCommit()
		s.advanceClock(10 * time.Second)
		changeOperatorFor := func(duration time.Duration) {
			for range duration / (5 * time.Second) {
				s.changeRelease(operator, slowStart)
				s.pushCommit()
				s.advanceClock(5 * time.Second)
			}
		}
		changeOperatorFor(10 * time.Second)
		s.changeRelease(shop, noDefect)
		s.pushCommit()
		changeOperatorFor(releaseTimeout - 5*time.Second)
		s.assertPhase("shop", v1alpha1.Waiting, "waiting for the tier platform")
		changeOperatorFor(10 * time.Second)
		s.assertPhase("shop", v1alpha1.Ready, "")
		if commits := s.cluster.getOutcome().Releases["operator"].PendingChange.Commits; len(commits) != 1 {
			t.Errorf("the status of operator lists the commits %v, expected only the latest", commits)
		}
	})
}

func TestContinuouslyChangingReleaseDoesNotStarveARetry(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		operator, shop := s.addRelease("operator", "platform"), s.addRelease("shop", "apps")
		s.pushCommit()
		s.advanceClock(10 * time.Second)
		s.changeRelease(shop, recordsRejected)
		s.pushCommit()
		s.advanceClock(time.Second / 2)
		s.assertPhase("shop", v1alpha1.Failed, "exceeded quota")

		s.cluster.defectsByDigest[shop.digest] = noDefect
		for range (releaseTimeout + 2*maxStartDelay) / (5 * time.Second) {
			s.changeRelease(operator, slowStart)
			s.pushCommit()
			s.advanceClock(5 * time.Second)
		}
		s.assertPhase("shop", v1alpha1.Ready, "")
	})
}

func TestBlockedRemovalRollsBackAnInterruptedUpgradeInOneAction(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		blog, shop := s.addRelease("blog", "apps"), s.addRelease("shop", "apps")
		s.pushCommit()
		s.advanceClock(5 * time.Second)
		s.changeRelease(blog, renderFails)
		s.changeRelease(shop, slowStart)
		s.pushCommit()
		s.advanceClock(5 * time.Second)

		s.removeRelease(shop)
		s.pushCommit()
		s.advanceClock(10 * time.Second)
		s.assertPhase("shop", v1alpha1.Waiting, "will be uninstalled")
		if current := s.cluster.GetHistory(shop.getID()).FindCurrentDeployed(); current == nil || len(shop.actionTimes) != 1 {
			t.Errorf("the deployed revision is %+v after %d actions, expected one rollback", current, len(shop.actionTimes))
		}
	})
}

func TestPauseIsReportedInEveryPhase(t *testing.T) {
	runSimulation(t, func(s *simulation) {
		s.addRelease("unchanged", "apps")
		failed, pending := s.addRelease("failed", "apps"), s.addRelease("pending", "apps")
		s.pushCommit()
		s.advanceClock(5 * time.Second)
		s.changeRelease(failed, neverReady)
		s.pushCommit()
		s.advanceClock(time.Minute)
		for _, release := range s.releases {
			s.controller.SetOverrides(release.name, Overrides{PausedUntil: time.Now().Add(10 * time.Second)})
		}
		s.changeRelease(pending, noDefect)
		s.pushCommit()
		s.advanceClock(5 * time.Second)
		s.assertPhase("unchanged", v1alpha1.Ready, "cairn resume unchanged")
		s.assertPhase("failed", v1alpha1.Failed, "cairn resume failed")
		s.assertPhase("pending", v1alpha1.Waiting, "cairn resume pending")
		s.advanceClock(10 * time.Second)
		s.assertPhase("pending", v1alpha1.Ready, "")
	})
}
