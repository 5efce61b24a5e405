package git

import (
	"context"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"
)

// ListAncestors returns the hashes between commit and the ancestor with stopHash, newest first and excluding both.
// commit comes from Fetch or from an UnsignedError. First parents are preferred wherever they lead to stopHash. The
// result is empty if stopHash is not reached within limit commits, as after a force push. If stopHash is empty, the
// result is up to limit first parents.
//
// It shares no state with Fetch, and sends no request if stopHash is the first parent.
func (r *Repo) ListAncestors(ctx context.Context, commit *Commit, stopHash string, limit int) ([]string, error) {
	if limit <= 0 || len(commit.parents) == 0 || stopHash == commit.Hash || stopHash == commit.parents[0].String() {
		return nil, nil
	}
	objects, err := r.origin.fetchHistory(ctx, plumbing.NewHash(commit.Hash), limit)
	if err != nil {
		return nil, r.wrapError(ctx, err)
	}
	defer objects.release()
	search := ancestorSearch{objects: objects, stopHash: stopHash, searchedDepths: map[plumbing.Hash]int{}}
	path, _ := search.findPath(commit.parents, limit)
	return path, nil
}

// ancestorSearch is a depth-first search for a path of commits that ends at stopHash.
type ancestorSearch struct {
	objects        objectReader
	stopHash       string
	searchedDepths map[plumbing.Hash]int // the greatest remainingDepth at which each commit was searched
}

func (s ancestorSearch) findPath(parents []plumbing.Hash, remainingDepth int) (path []string, found bool) {
	for _, hash := range parents {
		if hash.String() == s.stopHash {
			return nil, true
		}
		if remainingDepth <= s.searchedDepths[hash] {
			continue
		}
		s.searchedDepths[hash] = remainingDepth
		// A missing commit is the boundary of the shallow history.
		var grandparents []plumbing.Hash
		if commit, err := decodeObject(s.objects, hash, &object.Commit{}); err == nil {
			grandparents = commit.ParentHashes
		}
		if remainingPath, found := s.findPath(grandparents, remainingDepth-1); found {
			return append([]string{hash.String()}, remainingPath...), true
		}
	}
	// Without a stopHash, the first path succeeds where it ends, so the result is the chain of first parents.
	return nil, s.stopHash == ""
}
