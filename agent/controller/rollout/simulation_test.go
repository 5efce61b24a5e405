package rollout

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/agent/spec/schedule"
)

const (
	releaseTimeout = 30 * time.Second
	// maxActionsPerMinute bounds the actions for one desired revision. Backoff alone allows 7, and each may follow a
	// rollback. The conflicts that are not yet counted as failures add 5.
	maxActionsPerMinute = 16
	// maxStartDelay is the time that a change may take to start once nothing blocks it.
	maxStartDelay = 5 * time.Second
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// simulatedRelease is a release in the simulated repository, with the state that the property checks track.
type simulatedRelease struct {
	name, tierName string
	needs          []string
	isInGit        bool
	isPaused       bool
	digest         string

	// pendingCommits are the numbers of the commits that changed the release since it last ran its desired inputs.
	pendingCommits []int
	// waitStart is when the controller was given digest. It is zero once a deploy of digest has started.
	waitStart   time.Time
	actionTimes []time.Time
}

func (r *simulatedRelease) getID() kube.Release { return kube.Release{Namespace: r.name, Name: r.name} }

// simulation runs a Controller on a fakeCluster inside a synctest bubble, and checks its properties throughout.
// cluster.mutex guards releases and tiers.
type simulation struct {
	t       *testing.T
	cluster *fakeCluster

	tiers            []string
	releases         []*simulatedRelease
	approvedRemovals []string
	isTeardown       bool
	commitNumber     int
	digestCount      int

	controller     *Controller
	stopController func()
}

// runSimulation calls scenario with a running controller and a repository that has no releases.
func runSimulation(t *testing.T, scenario func(*simulation)) {
	synctest.Test(t, func(t *testing.T) {
		s := &simulation{t: t, tiers: []string{"crds", "platform", "apps"}}
		s.cluster = &fakeCluster{
			onAction:        s.checkAction,
			onDeployed:      s.recordDeployed,
			histories:       map[kube.Release]storage.History{},
			defectsByDigest: map[string]defect{},
			hasClaims:       map[kube.Release]bool{},
		}
		s.startController()
		defer func() { s.stopController() }()
		scenario(s)
	})
}

func (s *simulation) startController() {
	ctx, cancel := context.WithCancel(s.t.Context())
	controller := newController(ctx, Options{Namespace: agentNamespace, Reporter: s.cluster})
	controller.dependencies = dependencies{
		records:   s.cluster,
		engine:    s.cluster,
		drift:     noopDriftCorrector{},
		cluster:   s.cluster,
		variables: newVariableResolver(ctx, nil, nil, controller.enqueueRelease),
	}
	controller.transfers = newTransferTracker(s.cluster, func(kube.Key) {})
	s.cluster.onHistoryChange = controller.enqueueRelease
	s.controller = controller
	if s.commitNumber > 0 {
		controller.SetCommit(s.buildCommit())
	}
	result := make(chan error)
	go func() { result <- controller.Run(ctx) }()
	s.stopController = func() {
		cancel()
		if err := <-result; err != nil {
			s.t.Errorf("Run returned %v, expected nil", err)
		}
	}
	synctest.Wait()
}

// restartController starts a new controller, which has no backoff state and measures its waits from now.
func (s *simulation) restartController() {
	s.stopController()
	for _, release := range s.releases {
		release.actionTimes = nil
		if !release.waitStart.IsZero() {
			release.waitStart = time.Now()
		}
	}
	s.startController()
}

// addRelease must be called in the order of a plan: by tier, and after the releases in needs.
func (s *simulation) addRelease(name, tierName string, needs ...string) *simulatedRelease {
	release := &simulatedRelease{name: name, tierName: tierName, needs: needs}
	s.releases = append(s.releases, release)
	s.changeRelease(release, noDefect)
	return release
}

// changeRelease gives release new inputs in the next commit, and adds it to git if it was removed.
func (s *simulation) changeRelease(release *simulatedRelease, inputsDefect defect) {
	s.cluster.mutex.Lock()
	defer s.cluster.mutex.Unlock()
	s.digestCount++
	release.isInGit = true
	release.digest = strconv.Itoa(s.digestCount)
	release.pendingCommits = append(release.pendingCommits, s.commitNumber+1)
	release.waitStart = time.Now()
	release.actionTimes = nil
	s.cluster.defectsByDigest[release.digest] = inputsDefect
}

func (s *simulation) removeRelease(release *simulatedRelease) {
	release.isInGit = false
	release.pendingCommits = nil
	release.actionTimes = nil
}

func (s *simulation) pushCommit() {
	s.commitNumber++
	s.controller.SetCommit(s.buildCommit())
	synctest.Wait()
}

func (s *simulation) buildCommit() Commit {
	result := &plan.Plan{
		Tiers:            s.tiers,
		Calendars:        make([]schedule.Calendar, len(s.tiers)),
		ApprovedRemovals: s.approvedRemovals,
		Teardown:         s.isTeardown,
	}
	for _, release := range s.releases {
		if release.isInGit {
			parsed := spec.Release{Name: release.name, Tier: slices.Index(s.tiers, release.tierName)}
			parsed.Namespace, parsed.ReleaseName = release.name, release.name
			parsed.Needs, parsed.Paused = release.needs, release.isPaused
			parsed.Timeout, parsed.Rollback = releaseTimeout, true
			result.Releases = append(result.Releases, plan.NewSyntheticRelease(parsed, nil, release.digest, nil))
		}
	}
	return Commit{Hash: fmt.Sprint("commit-", s.commitNumber), Plan: result}
}

// advanceClock lets the controller run for duration, and checks every second that no change is starved.
func (s *simulation) advanceClock(duration time.Duration) {
	for ; duration > 0; duration -= time.Second {
		time.Sleep(min(duration, time.Second))
		synctest.Wait()
		s.checkNoStarvation()
	}
}

func (s *simulation) assertPhase(name string, expected v1alpha1.Phase, expectedText string) {
	s.t.Helper()
	status := s.cluster.getOutcome().Releases[name]
	if status == nil || status.Phase != expected || !strings.Contains(status.Message, expectedText) {
		s.t.Errorf("the status of %s is %+v, expected %s with %q", name, status, expected, expectedText)
	}
}

func (s *simulation) findRelease(name string) *simulatedRelease {
	return s.releases[slices.IndexFunc(s.releases, func(release *simulatedRelease) bool { return release.name == name })]
}

func (s *simulation) recordDeployed(id kube.Release, inputs storage.Inputs) {
	if release := s.findRelease(id.Name); inputs.Values == release.digest {
		release.pendingCommits = nil
	}
}

// checkAction checks the rate of actions, and that a starting action does not violate the rollout order.
func (s *simulation) checkAction(name string, request action.Request) {
	release := s.findRelease(request.ID.Name)
	now := time.Now()
	release.actionTimes = append(release.actionTimes, now)
	release.actionTimes = slices.DeleteFunc(release.actionTimes, func(at time.Time) bool { return now.Sub(at) >= time.Minute })
	if len(release.actionTimes) == maxActionsPerMinute+1 {
		s.t.Errorf("%s started more than %d actions in a minute; the last is %s", release.name, maxActionsPerMinute, name)
	}
	if release.isInGit && release.isPaused && name != "render" {
		s.t.Errorf("%s of %s started while the release is paused", name, release.name)
	}
	switch name {
	case "deploy":
		release.waitStart = time.Time{}
		if blocker := s.findStrictBlocker(release); blocker != nil {
			s.t.Errorf("the deploy of %s started before %s was ready", release.name, blocker.name)
		}
	case "uninstall":
		s.checkUninstallOrder(release)
	}
}

// findStrictBlocker returns a pending release for which release must wait without limit, or nil.
func (s *simulation) findStrictBlocker(release *simulatedRelease) *simulatedRelease {
	isInstall := s.cluster.histories[release.getID()].FindLastSuccessful() == nil
	for _, other := range s.releases {
		if len(other.pendingCommits) == 0 {
			continue
		}
		isSameCommit := len(release.pendingCommits) > 0 &&
			slices.Contains(other.pendingCommits, release.pendingCommits[len(release.pendingCommits)-1])
		if s.isNeededBy(other, release) || s.isInEarlierTier(other, release) && (isInstall || isSameCommit) {
			return other
		}
	}
	return nil
}

func (s *simulation) isNeededBy(candidate, release *simulatedRelease) bool {
	return slices.ContainsFunc(release.needs, func(name string) bool {
		need := s.findRelease(name)
		return need == candidate || need.isInGit && s.isNeededBy(candidate, need)
	})
}

func (s *simulation) isInEarlierTier(first, second *simulatedRelease) bool {
	return slices.Index(s.tiers, first.tierName) < slices.Index(s.tiers, second.tierName)
}

func (s *simulation) checkUninstallOrder(release *simulatedRelease) {
	if release.isInGit {
		s.t.Errorf("%s is being uninstalled while git declares it", release.name)
	}
	for _, other := range s.releases {
		isAwaitingRemoval := !other.isInGit && len(s.cluster.histories[other.getID()]) > 0
		mustBeRemovedFirst := s.isInEarlierTier(release, other) || slices.Contains(other.needs, release.name)
		if len(other.pendingCommits) > 0 || isAwaitingRemoval && mustBeRemovedFirst {
			s.t.Errorf("the uninstall of %s started before %s had finished", release.name, other.name)
		}
	}
}

// checkNoStarvation checks that a change with no strict blocker starts within the timeout of the earlier releases.
func (s *simulation) checkNoStarvation() {
	s.cluster.mutex.Lock()
	defer s.cluster.mutex.Unlock()
	for _, release := range s.releases {
		canStart := release.isInGit && !release.isPaused && s.cluster.defectsByDigest[release.digest] != renderFails
		switch {
		case release.waitStart.IsZero():
			continue
		case !canStart || s.findStrictBlocker(release) != nil:
			release.waitStart = time.Now()
		case time.Since(release.waitStart) > releaseTimeout+maxStartDelay:
			s.t.Fatalf("the change of %s has not started after %s: %+v",
				release.name, time.Since(release.waitStart), s.cluster.outcome.Releases[release.name])
		}
	}
}
