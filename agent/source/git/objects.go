package git

import (
	"fmt"
	"sync/atomic"

	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/source/tree"
)

// objectReader reads git objects. It is safe for concurrent use.
type objectReader interface {
	// readObject returns tree.ErrTooLarge, without reading the object, if it is over tree.MaxFileSize. No error matches
	// fs.ErrNotExist, which would make a missing object look like a deleted file.
	readObject(hash plumbing.Hash) (plumbing.ObjectType, []byte, error)
	// release drops the caller's reference to the underlying storage.
	release()
}

// decodeObject reads the object with hash into target, which is a commit, a tree or a tag.
func decodeObject[T object.Object](objects objectReader, hash plumbing.Hash, target T) (T, error) {
	objectType, data, err := objects.readObject(hash)
	if err != nil {
		return target, err
	}
	if objectType != target.Type() {
		return target, fmt.Errorf("git object %s is a %s, not a %s", hash, objectType, target.Type())
	}
	encoded := &plumbing.MemoryObject{}
	encoded.SetType(objectType)
	if _, err := encoded.Write(data); err != nil {
		return target, err
	}
	if err := target.Decode(encoded); err != nil {
		// The cause is not wrapped, because it may be io.EOF, which callers treat as a normal end of input.
		return target, fmt.Errorf("git object %s is malformed (%s); run git fsck on the repository", hash, err.Error())
	}
	return target, nil
}

// peelTags follows annotated tags, and returns the hash of the commit that they refer to.
func peelTags(objects objectReader, hash plumbing.Hash) (plumbing.Hash, error) {
	for {
		tag, err := decodeObject(objects, hash, &object.Tag{})
		if err != nil {
			// hash is not a readable tag, so it must be a commit. A read error recurs here and is returned.
			_, err := decodeObject(objects, hash, &object.Commit{})
			return hash, err
		}
		hash = tag.Target
	}
}

// errorRecordingReader records the first transient error that a read returns, for Commit.GetReadError.
type errorRecordingReader struct {
	objectReader
	firstTransientError atomic.Pointer[error]
}

func (r *errorRecordingReader) readObject(hash plumbing.Hash) (plumbing.ObjectType, []byte, error) {
	objectType, data, err := r.objectReader.readObject(hash)
	if retry.IsTransient(err) {
		r.firstTransientError.CompareAndSwap(nil, &err)
	}
	return objectType, data, err
}

func newTree(objects objectReader, commit *object.Commit) *tree.Tree {
	return tree.New(treeStore{objects}, commit.TreeHash.String())
}

// treeStore is a tree.Store whose IDs are object hashes. It avoids go-git's tree walker, which reports
// a subtree that it cannot read as the end of the listing.
type treeStore struct{ objects objectReader }

var entryKindsByMode = map[filemode.FileMode]tree.Kind{
	filemode.Dir:       tree.Dir,
	filemode.Symlink:   tree.Symlink,
	filemode.Submodule: tree.Submodule,
}

func (s treeStore) List(id string) ([]tree.Entry, error) {
	directory, err := decodeObject(s.objects, plumbing.NewHash(id), &object.Tree{})
	if err != nil {
		return nil, err
	}
	entries := make([]tree.Entry, len(directory.Entries))
	for i, entry := range directory.Entries {
		entries[i] = tree.Entry{Name: entry.Name, Kind: entryKindsByMode[entry.Mode], ID: entry.Hash.String()}
	}
	return entries, nil
}

func (s treeStore) Read(id string) ([]byte, error) {
	_, data, err := s.objects.readObject(plumbing.NewHash(id))
	return data, err
}
