// Package tree reads a repository's files without a checkout. It follows symlinks that stay inside the repository. It
// returns an error for anything that it cannot read completely and safely: symlinks and paths that leave the
// repository, submodules, Git LFS pointers and oversized files.
package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"sync"
)

const (
	// MaxFileSize is the size in bytes of the largest file that a Tree reads. Each Store enforces it in Read.
	MaxFileSize     = 16 << 20
	maxSymlinkCount = 40
)

// ErrTooLarge is returned by a Store for a file over MaxFileSize.
var ErrTooLarge = fmt.Errorf("the file is larger than the limit of %d MiB", MaxFileSize>>20)

// Kind is the type of an Entry.
type Kind int

// The values of Kind are the entry types of a git tree.
const (
	File Kind = iota
	Dir
	Symlink
	Submodule
)

// Entry is a directory entry.
type Entry struct {
	Name string
	Kind Kind
	// ID identifies the content in the Store. Within one process, equal IDs imply equal content, so an ID is usable as
	// a cache key. A directory's ID does not cover the targets of its symlinks.
	ID string
}

// Store holds directories and files by ID. It must be safe for concurrent use.
type Store interface {
	// List returns all entries of a directory, or an error. It never returns a partial result.
	List(id string) ([]Entry, error)
	// Read returns a file's content or a link's target.
	Read(id string) ([]byte, error)
}

// Tree is a read-only view of one version of a repository, safe for concurrent use. Paths are slash-separated and
// relative to the repository's root, which is ".". Errors are of type *fs.PathError.
type Tree struct {
	store  Store
	rootID string

	mu          sync.Mutex
	entriesByID map[string][]Entry
}

// New returns the tree whose root directory has rootID in store.
func New(store Store, rootID string) *Tree {
	return &Tree{store: store, rootID: rootID, entriesByID: map[string][]Entry{}}
}

// Stat resolves every symlink in name. It returns the resulting entry and its resolved path.
func (t *Tree) Stat(name string) (Entry, string, error) {
	entry, resolvedPath, err := t.resolvePath(name)
	if err != nil {
		return Entry{}, "", &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return entry, resolvedPath, nil
}

// ReadDir returns a directory's entries, sorted by name. Symlinks and submodules among them are not resolved. The
// caller must not change the result.
func (t *Tree) ReadDir(name string) ([]Entry, error) {
	entry, _, err := t.Stat(name)
	if err != nil {
		return nil, err
	}
	if entry.Kind != Dir {
		return nil, &fs.PathError{Op: "read", Path: name, Err: errors.New("it is a file, not a directory")}
	}
	entries, err := t.listEntries(entry.ID)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return entries, nil
}

// ReadFile returns a file's content.
func (t *Tree) ReadFile(name string) ([]byte, error) {
	entry, _, err := t.Stat(name)
	if err != nil {
		return nil, err
	}
	data, err := t.readEntry(entry)
	if err != nil {
		return nil, &fs.PathError{Op: "read", Path: name, Err: err}
	}
	return data, nil
}

func (t *Tree) readEntry(entry Entry) ([]byte, error) {
	if entry.Kind != File {
		return nil, errors.New("it is a directory, not a file")
	}
	data, err := t.store.Read(entry.ID)
	if bytes.HasPrefix(data, []byte("version https://git-lfs.github.com/spec/")) {
		return nil, errors.New("it is a Git LFS pointer, and Cairn does not fetch LFS content; commit the file itself")
	}
	return data, err
}

func (t *Tree) listEntries(id string) ([]Entry, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entries, ok := t.entriesByID[id]; ok {
		return entries, nil
	}
	entries, err := t.store.List(id)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(entries, func(a, b Entry) int { return strings.Compare(a.Name, b.Name) })
	t.entriesByID[id] = entries
	return entries, nil
}

// resolvePath resolves name one segment at a time, so that ".." after a symlink refers to the parent of the symlink's
// target.
func (t *Tree) resolvePath(name string) (Entry, string, error) {
	ancestors := []Entry{{Name: ".", Kind: Dir, ID: t.rootID}}
	segments := strings.Split(name, "/")
	symlinkCount := 0
	for len(segments) > 0 {
		segment := segments[0]
		current := ancestors[len(ancestors)-1]
		segments = segments[1:]
		switch {
		case segment == "" || segment == ".":
			continue
		case current.Kind != Dir:
			return Entry{}, "", fs.ErrNotExist
		case segment == "..":
			if len(ancestors) == 1 {
				return Entry{}, "", errors.New("it leads outside the repository")
			}
			ancestors = ancestors[:len(ancestors)-1]
			continue
		}
		entry, err := t.findChild(current, segment)
		if err != nil {
			return Entry{}, "", err
		}
		if entry.Kind != Symlink {
			ancestors = append(ancestors, entry)
			continue
		}
		symlinkCount++
		if symlinkCount > maxSymlinkCount {
			return Entry{}, "", errors.New("its symlinks form a loop")
		}
		target, err := t.store.Read(entry.ID)
		if err != nil {
			return Entry{}, "", err
		}
		if path.IsAbs(string(target)) {
			return Entry{}, "", fmt.Errorf("the link %s leads outside the repository", segment)
		}
		segments = append(strings.Split(string(target), "/"), segments...)
	}
	names := make([]string, len(ancestors))
	for i, entry := range ancestors {
		names[i] = entry.Name
	}
	return ancestors[len(ancestors)-1], path.Join(names...), nil
}

func (t *Tree) findChild(dir Entry, name string) (Entry, error) {
	entries, err := t.listEntries(dir.ID)
	if err != nil {
		return Entry{}, err
	}
	entry, found := FindEntry(entries, name)
	if !found {
		return Entry{}, fs.ErrNotExist
	}
	if entry.Kind == Submodule {
		return Entry{}, fmt.Errorf("%s is a git submodule, which Cairn does not fetch; commit its files instead", name)
	}
	return entry, nil
}

// FindEntry returns the entry called name. entries must be sorted by name, as ReadDir returns them.
func FindEntry(entries []Entry, name string) (Entry, bool) {
	i, found := slices.BinarySearchFunc(entries, name, func(entry Entry, name string) int {
		return strings.Compare(entry.Name, name)
	})
	if !found {
		return Entry{}, false
	}
	return entries[i], true
}
