package plan

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestOrderRemovalsReversesTiersAndNeeds(t *testing.T) {
	for name, test := range map[string]struct {
		candidates []RemovalCandidate
		// expected lists the steps, each as "release" or "release>predecessor".
		expected string
	}{
		"independent releases have no predecessor": {
			[]RemovalCandidate{{Name: "a"}, {Name: "b"}}, "a b"},
		"a later tier is removed first": {
			[]RemovalCandidate{{Name: "a"}, {Name: "b", Tier: 1}}, "b a>b"},
		"a release is removed before its needs": {
			[]RemovalCandidate{{Name: "a"}, {Name: "b", Needs: []string{"a"}}}, "b a>b"},
		"a tier's name takes precedence over its stored index": {
			[]RemovalCandidate{{Name: "a", Tier: 5, TierName: "platform"}, {Name: "b", Tier: 0, TierName: "apps"}}, "b a>b"},
		"stored indexes are used for all releases if a tier was deleted": {
			[]RemovalCandidate{{Name: "a", Tier: 2, TierName: "deleted"}, {Name: "b", Tier: 3, TierName: "apps"}}, "b a>b"},
		"needs take precedence over stored tier indexes": {
			[]RemovalCandidate{{Name: "a", Tier: 3}, {Name: "b", Tier: 2, Needs: []string{"a"}}}, "b a>b"},
		"a cycle of needs is broken": {
			[]RemovalCandidate{{Name: "a", Needs: []string{"b"}}, {Name: "b", Needs: []string{"a"}}}, "b a>b"},
	} {
		var descriptions []string
		for _, step := range OrderRemovals(test.candidates, []string{"platform", "apps"}) {
			description := test.candidates[step.Index].Name
			if step.PredecessorIndex >= 0 {
				description += ">" + test.candidates[step.PredecessorIndex].Name
			}
			descriptions = append(descriptions, description)
		}
		if actual := strings.Join(descriptions, " "); actual != test.expected {
			t.Errorf("%s: the order is %q, expected %q", name, actual, test.expected)
		}
	}
}

func TestRemovalOrderHasNoCycleForContradictoryRecords(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		candidates := make([]RemovalCandidate, 1+random.IntN(10))
		getRandomName := func() string { return fmt.Sprint(random.IntN(len(candidates))) }
		for i := range candidates {
			candidates[i] = RemovalCandidate{
				Name:  getRandomName(),
				Tier:  random.IntN(3),
				Needs: []string{getRandomName(), getRandomName()}[:random.IntN(3)],
			}
		}
		isRemoved := map[int]bool{}
		for _, step := range OrderRemovals(candidates, nil) {
			if step.PredecessorIndex >= 0 && !isRemoved[step.PredecessorIndex] {
				t.Fatalf("seed %d: step %+v precedes its predecessor in %+v", seed, step, candidates)
			}
			isRemoved[step.Index] = true
		}
		if len(isRemoved) != len(candidates) {
			t.Fatalf("seed %d: %d candidates have a step, expected %d", seed, len(isRemoved), len(candidates))
		}
	}
}
