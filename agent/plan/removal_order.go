package plan

import (
	"cmp"
	"slices"
)

// RemovalCandidate is a release that was deleted from git, as its Helm record describes it.
type RemovalCandidate struct {
	Name string
	// Tier is the index that TierName had when the record was last updated.
	Tier     int
	TierName string
	Needs    []string
}

// RemovalStep is one element of the order of removal. Both fields are indexes into the candidates.
type RemovalStep struct {
	Index int
	// PredecessorIndex is a candidate that must be uninstalled first, or -1 if there is none. Its step comes earlier.
	PredecessorIndex int
}

// OrderRemovals returns the order in which candidates are uninstalled: later tiers first, and each release before
// the releases that it needs. tiers holds the names of the current tiers.
//
// Records that different commits wrote can contradict each other. `needs` then takes precedence over tiers, and
// one edge of each `needs` cycle is ignored, so the first step never has a predecessor.
func OrderRemovals(candidates []RemovalCandidate, tiers []string) []RemovalStep {
	indexesByName := map[string][]int{}
	for index, candidate := range candidates {
		indexesByName[candidate.Name] = append(indexesByName[candidate.Name], index)
	}
	isVisited := make([]bool, len(candidates))
	isOrdered := make([]bool, len(candidates))
	// effectiveTiers holds each release's tier index, raised to the highest index among the releases that it needs.
	effectiveTiers := resolveTiers(candidates, tiers)
	dependentIndexes := slices.Repeat([]int{-1}, len(candidates))
	var installOrder []int

	var visitCandidate func(index int)
	visitCandidate = func(index int) {
		if isVisited[index] {
			return
		}
		isVisited[index] = true
		for _, need := range candidates[index].Needs {
			for _, needIndex := range indexesByName[need] {
				visitCandidate(needIndex)
				// A needed release that is visited but not ordered yet closes a cycle.
				if isOrdered[needIndex] {
					effectiveTiers[index] = max(effectiveTiers[index], effectiveTiers[needIndex])
					dependentIndexes[needIndex] = index
				}
			}
		}
		isOrdered[index] = true
		installOrder = append(installOrder, index)
	}
	for index := range slices.Backward(candidates) {
		visitCandidate(index)
	}
	slices.SortStableFunc(installOrder, func(a, b int) int { return cmp.Compare(effectiveTiers[a], effectiveTiers[b]) })

	steps := make([]RemovalStep, 0, len(candidates))
	for _, index := range slices.Backward(installOrder) {
		step := RemovalStep{Index: index, PredecessorIndex: dependentIndexes[index]}
		// steps[0] is in the last tier that has a candidate, and every earlier tier waits for it.
		if len(steps) > 0 && effectiveTiers[steps[0].Index] > effectiveTiers[index] {
			step.PredecessorIndex = steps[0].Index
		}
		steps = append(steps, step)
	}
	return steps
}

// resolveTiers returns the current index of each candidate's tier. If one of those tiers was deleted, it returns
// the stored indexes of all, because a stored index cannot be compared with a current one.
func resolveTiers(candidates []RemovalCandidate, tiers []string) []int {
	hasDeletedTier := slices.ContainsFunc(candidates, func(candidate RemovalCandidate) bool {
		return candidate.TierName != "" && !slices.Contains(tiers, candidate.TierName)
	})
	indexes := make([]int, len(candidates))
	for i, candidate := range candidates {
		indexes[i] = candidate.Tier
		if candidate.TierName != "" && !hasDeletedTier {
			indexes[i] = slices.Index(tiers, candidate.TierName)
		}
	}
	return indexes
}
