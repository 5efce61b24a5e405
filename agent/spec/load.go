package spec

import (
	"cmp"
	"context"
	"path"
	"sync"

	"cairn.dev/cairn/agent/source/tree"
)

// DecryptFunc returns the plaintext YAML of a SOPS file. Its errors must not contain a secret value. An
// error marked with retry.MarkTransient aborts the load; any other becomes a validation error of the file.
type DecryptFunc func(ctx context.Context, data []byte) ([]byte, error)

// Loader reads successive versions of a repository. It caches the valid files of the latest version by their content
// IDs (tree.Entry.ID), so an unchanged file is neither parsed nor decrypted again. It is safe for concurrent use.
type Loader struct {
	// Decrypt is called only for the SOPS files that the cluster uses. If it is nil, every such
	// file is a validation error.
	Decrypt DecryptFunc

	mutex sync.Mutex
	cache map[cacheKey]cacheEntry
	// outsideTiersScan caches the result of checkOutsideTiers, which searches for releases that are in no tier. A tier
	// is a top-level directory that may contain releases.
	outsideTiersScan *directoryScan
}

// cacheKey identifies a parse result. The parser is part of it, because the same content can be parsed in
// several ways, for example as values and as manifests.
type cacheKey struct{ parserName, contentID string }

type cacheEntry struct {
	value   any
	isValid bool
}

// loadState is the state of one load.
type loadState struct {
	loader        *Loader
	tree          *tree.Tree
	root, cluster string
	// decrypt is the loader's DecryptFunc, bound to the context of the call. It is nil if there is none.
	decrypt func(data []byte) ([]byte, error)
	// abortErr is the transient error that aborted the load.
	abortErr error
	// nextCache holds the entries that this load used. It replaces the loader's cache when the load completes.
	nextCache map[cacheKey]cacheEntry

	repo Repo
	// fatalErrors and repositoryErrors become Repo.FatalErrors and Repo.RepositoryErrors, which define them.
	fatalErrors      errorList
	repositoryErrors errorList
	// orphanedFileErrors report files that belong to no release. Each becomes a repository error unless a release
	// references its file (see isReferenced).
	orphanedFileErrors errorList

	// clusterNames is sorted. It is nil if there is no clusters directory.
	clusterNames []string
	// variables holds the variables of cairn.yaml, overridden by the variables of the cluster file.
	variables          map[string]Var
	releaseDirectories []*releaseDirectory
	// unreadFiles holds the files that declare Kubernetes objects at a path where Cairn reads none. The key is the
	// directory of the release that contains the files, or noRelease for files outside every release.
	unreadFiles map[string][]unreadFile
	// referencedFiles and linkTargets are sets of paths that isReferenced and isLinkedContent compute lazily.
	referencedFiles, linkTargets map[string]bool

	// visitedDirectoryCount counts the directories and symbolic links entered. enterDirectory limits it to
	// maxVisitedDirectoryCount.
	visitedDirectoryCount int
	// suggestionCount counts the searches for a spelling suggestion, which maxSuggestionCount limits.
	suggestionCount int
}

// Load reads the repository at rootDirectory in fileTree, for the named cluster. The result holds no reference to
// fileTree.
//
// Validation errors are part of the result. An error is returned only if decryption fails with a transient
// error, which it wraps, or if ctx is cancelled. The cache is then left as it was before the call.
func (l *Loader) Load(ctx context.Context, fileTree *tree.Tree, rootDirectory, cluster string) (*Repo, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	state := &loadState{
		loader:      l,
		tree:        fileTree,
		root:        path.Join(".", rootDirectory),
		cluster:     cluster,
		decrypt:     l.bindDecryptFunc(ctx),
		nextCache:   make(map[cacheKey]cacheEntry, len(l.cache)),
		unreadFiles: map[string][]unreadFile{},
	}
	previousScan := l.outsideTiersScan
	repo := state.readRepository()
	if err := cmp.Or(context.Cause(ctx), state.abortErr); err != nil {
		l.outsideTiersScan = previousScan
		return nil, err
	}
	l.cache = state.nextCache
	return repo, nil
}

// bindDecryptFunc returns l.Decrypt with ctx as its first argument, or nil if l.Decrypt is nil.
func (l *Loader) bindDecryptFunc(ctx context.Context) func(data []byte) ([]byte, error) {
	decrypt := l.Decrypt
	if decrypt == nil {
		return nil
	}
	return func(data []byte) ([]byte, error) {
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
		return decrypt(ctx, data)
	}
}

func (s *loadState) readRepository() *Repo {
	if s.readRootFile() {
		s.readClusterFile()
	}
	if len(s.fatalErrors) == 0 {
		s.discoverReleases()
	}
	if len(s.fatalErrors) > 0 {
		return &Repo{FatalErrors: s.fatalErrors.sortAndCompact()}
	}
	s.readReleases()
	s.checkOutsideTiers()
	for _, orphanedFileError := range s.orphanedFileErrors {
		if !s.isReferenced(orphanedFileError.File) {
			s.repositoryErrors = append(s.repositoryErrors, orphanedFileError)
		}
	}
	s.reportUnreadFiles(noRelease, &s.repositoryErrors)
	// The result is a copy, so that it does not keep s and its tree reachable.
	repo := s.repo
	repo.RepositoryErrors = s.repositoryErrors.sortAndCompact()
	return &repo
}

// parseCached returns the result of parse for the content with the given ID, from the cache if possible.
// An invalid result is reused within this load only, so the next load parses the content again.
func parseCached[T any](s *loadState, parserName, contentID string, parse func() (value T, isValid bool)) T {
	key := cacheKey{parserName, contentID}
	entry, ok := s.nextCache[key]
	if !ok {
		entry = s.loader.cache[key]
		if !entry.isValid {
			entry.value, entry.isValid = parse()
		}
		s.nextCache[key] = entry
	}
	value, _ := entry.value.(T)
	return value
}

// resolvePath resolves a path that is written in release.yaml. An absolute name is relative to the
// repository root, and any other to directory. It returns the entry and its path without symbolic links.
// name is not cleaned first, because ".." after a symbolic link means the parent of the link's target.
func (s *loadState) resolvePath(directory, name string) (tree.Entry, string, error) {
	if path.IsAbs(name) {
		directory = s.root
	}
	return s.tree.Stat(directory + "/" + name)
}
