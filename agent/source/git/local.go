package git

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/object"

	"cairn.dev/cairn/agent/source/tree"
)

// localOrigin is a repository on disk. It is reopened for each operation, because git can modify it in between.
type localOrigin struct{ directory, ref string }

func (l localOrigin) resolveHead(ctx context.Context) (Head, error) {
	objects, head, err := l.fetch(ctx, Head{})
	if err == nil {
		objects.release()
	}
	return head, err
}

func (l localOrigin) fetch(context.Context, Head) (objectReader, Head, error) {
	repository, err := openDiskRepository(l.directory)
	if err != nil {
		return nil, Head{}, err
	}
	head, err := repository.resolveHead(l.ref)
	if err != nil {
		repository.release()
		return nil, Head{}, err
	}
	return repository, head, nil
}

func (l localOrigin) fetchHistory(context.Context, plumbing.Hash, int) (objectReader, error) {
	return openDiskRepository(l.directory)
}

func (localOrigin) close() {}

// OpenRevision returns the root tree of revision, such as main, HEAD~1, origin/main or a hash, in the local repository
// that contains directory.
func OpenRevision(directory, revision string) (*tree.Tree, error) {
	// go-git parses these forms and then ignores them, which would resolve to the wrong commit.
	if revision == "" || strings.Contains(revision, "@{") || strings.Contains(revision, ":") {
		return nil, fmt.Errorf("cannot read the revision %q: name a branch, tag or hash, with ~ or ^ if needed", revision)
	}
	root, err := FindWorkTree(directory)
	if err != nil {
		return nil, err
	}
	repository, err := openDiskRepository(root)
	if err != nil {
		return nil, fmt.Errorf("git repository %s: %w", root, err)
	}
	hash, err := (&git.Repository{Storer: repository.storage}).ResolveRevision(plumbing.Revision(revision))
	if err != nil {
		repository.release()
		return nil, fmt.Errorf("the repository has no revision %q; "+
			"check the name, or git fetch it if the clone is shallow: %w", revision, err)
	}
	commit, err := decodeObject(repository, *hash, &object.Commit{})
	if err != nil {
		repository.release()
		return nil, err
	}
	return newTree(repository, commit), nil
}

// FindWorkTree returns the root of the local repository that contains directory, as an absolute path without symlinks.
func FindWorkTree(directory string) (string, error) {
	root, err := filepath.Abs(directory)
	if err == nil {
		root, err = filepath.EvalSymlinks(root)
	}
	if err != nil {
		return "", err
	}
	for findGitDirectory(root) == "" {
		if root == filepath.Dir(root) {
			return "", fmt.Errorf("%s is not in a git repository; run this in a clone", directory)
		}
		root = filepath.Dir(root)
	}
	return root, nil
}
