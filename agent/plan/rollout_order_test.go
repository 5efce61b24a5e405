package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

// describeBlockers lists each blocked release as "release>blocker", with "!" after a stalled blocker.
func describeBlockers(releases []OrderingState) string {
	var descriptions []string
	for i, blocker := range ComputeBlockers(releases) {
		if blocker.Name == "" {
			continue
		}
		description := releases[i].Name + ">" + blocker.Name
		if blocker.IsStalled {
			description += "!"
		}
		descriptions = append(descriptions, description)
	}
	return strings.Join(descriptions, " ")
}

func TestComputeBlockersAppliesTiersNeedsAndCommits(t *testing.T) {
	newUpgrade := func(name string, tier int, commits string, needs ...string) OrderingState {
		return OrderingState{
			Name: name, Tier: tier, Needs: needs, Timeout: time.Minute,
			IsChanging: true, IsDeployed: true, Commits: strings.Fields(commits),
		}
	}
	markStalled := func(state OrderingState) OrderingState {
		state.IsStalled = true
		return state
	}
	markInstall := func(state OrderingState) OrderingState {
		state.IsDeployed = false
		return state
	}
	markStarted := func(state OrderingState) OrderingState {
		state.IsStarted = true
		return state
	}
	markTimedOut := func(state OrderingState) OrderingState {
		state.WaitDuration = time.Minute
		return state
	}
	progressing := newUpgrade("a", 0, "1")
	stalled := markStalled(progressing)
	for name, test := range map[string]struct {
		releases []OrderingState
		expected string
	}{
		"releases of one tier run concurrently": {
			[]OrderingState{progressing, newUpgrade("b", 0, "1")}, ""},
		"an earlier tier blocks a later commit's change": {
			[]OrderingState{progressing, newUpgrade("b", 2, "2")}, "b>a"},
		"an earlier tier blocks a later commit's change only for its timeout": {
			[]OrderingState{progressing, markTimedOut(newUpgrade("b", 2, "2"))}, ""},
		"an earlier tier blocks the same commit's change without limit": {
			[]OrderingState{progressing, markTimedOut(newUpgrade("b", 2, "1"))}, "b>a"},
		"an earlier tier blocks a first install without limit": {
			[]OrderingState{progressing, markTimedOut(markInstall(newUpgrade("b", 2, "2")))}, "b>a"},
		"an unchanged release blocks nothing": {
			[]OrderingState{{Name: "a"}, newUpgrade("b", 1, "1", "a")}, ""},
		"needs are transitive through an unchanged release": {
			[]OrderingState{progressing, {Name: "b", Needs: []string{"a"}}, newUpgrade("c", 0, "1", "b")}, "c>a"},
		"a stalled change blocks the same commit's change": {
			[]OrderingState{stalled, newUpgrade("b", 1, "1")}, "b>a!"},
		"a stalled change blocks the changes of every commit that it includes": {
			[]OrderingState{markStalled(newUpgrade("a", 0, "1 3")), newUpgrade("b", 1, "1"), newUpgrade("c", 1, "2")}, "b>a!"},
		"a stalled change does not block a later commit's change": {
			[]OrderingState{stalled, newUpgrade("b", 1, "1 2")}, ""},
		"a change that waits for a stalled one does not block a later commit's change": {
			[]OrderingState{stalled, newUpgrade("b", 1, "1"), newUpgrade("c", 2, "2")}, "b>a!"},
		"a change that starts despite a stalled one blocks its own commit": {
			[]OrderingState{stalled, newUpgrade("b", 1, "2"), newUpgrade("c", 2, "2")}, "c>b"},
		"a stalled change blocks a later first install and its commit": {
			[]OrderingState{stalled, markInstall(newUpgrade("b", 1, "2")), newUpgrade("c", 2, "2")}, "b>a! c>a!"},
		"a stalled change blocks every release that needs it": {
			[]OrderingState{stalled, newUpgrade("b", 0, "9", "a")}, "b>a!"},
		"a started change is not blocked": {
			[]OrderingState{newUpgrade("a", 0, "2"), markStarted(newUpgrade("b", 1, "1"))}, ""},
	} {
		if actual := describeBlockers(test.releases); actual != test.expected {
			t.Errorf("%s: the blockers are %q, expected %q", name, actual, test.expected)
		}
	}
}

func TestRandomChangesAllFinishInOrder(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		releases := make([]OrderingState, 1+random.IntN(20))
		tier := 0
		for i := range releases {
			tier += random.IntN(5) / 4 // One release in five starts a new tier.
			releases[i] = OrderingState{
				Name: fmt.Sprint(i), Tier: tier, Timeout: time.Minute, Commits: []string{fmt.Sprint(random.IntN(3))},
				IsChanging: random.IntN(4) > 0, IsDeployed: random.IntN(2) > 0,
			}
			for range random.IntN(min(i, 2) + 1) {
				releases[i].Needs = append(releases[i].Needs, fmt.Sprint(random.IntN(i)))
			}
		}
		for slices.ContainsFunc(releases, func(state OrderingState) bool { return state.IsChanging }) {
			var unblockedIndexes []int
			for i, blocker := range ComputeBlockers(releases) {
				if releases[i].IsChanging && blocker.Name == "" {
					unblockedIndexes = append(unblockedIndexes, i)
				}
			}
			if len(unblockedIndexes) == 0 {
				t.Fatalf("seed %d: every change is blocked: %s", seed, describeBlockers(releases))
			}
			next := &releases[unblockedIndexes[random.IntN(len(unblockedIndexes))]]
			for _, other := range releases {
				if other.IsChanging && (other.Tier < next.Tier || slices.Contains(next.Needs, other.Name)) {
					t.Fatalf("seed %d: %s may start before %s", seed, next.Name, other.Name)
				}
			}
			next.IsChanging = false
		}
	}
}
