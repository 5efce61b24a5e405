package action

import (
	"golang.org/x/sync/errgroup"

	"cairn.dev/cairn/agent/retry"
)

// maxParallelism limits the concurrent calls of one forEachParallel.
const maxParallelism = 4

// forEachParallel calls process for each item concurrently, and waits for all calls. A permanent error takes
// precedence over a transient one.
func forEachParallel[T any](items []T, process func(T) error) error {
	if len(items) == 1 {
		return process(items[0])
	}
	var group errgroup.Group
	group.SetLimit(maxParallelism)
	errs := make([]error, len(items))
	for i, item := range items {
		group.Go(func() error {
			errs[i] = process(item)
			return errs[i]
		})
	}
	firstErr := group.Wait()
	for _, err := range errs {
		if err != nil && !retry.IsTransient(err) {
			return err
		}
	}
	return firstErr
}

// groupAdjacent splits items between each two adjacent items for which isSameGroup is false.
func groupAdjacent[T any](items []T, isSameGroup func(a, b T) bool) (groups [][]T) {
	start := 0
	for end := 1; end <= len(items); end++ {
		if end == len(items) || !isSameGroup(items[end-1], items[end]) {
			groups = append(groups, items[start:end])
			start = end
		}
	}
	return groups
}
