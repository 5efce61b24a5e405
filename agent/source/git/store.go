package git

import (
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/go-git/go-git/v5/plumbing"

	"cairn.dev/cairn/agent/source/tree"
)

// objectStore appends fetched objects to one file, uncompressed, so that a read is one system call and needs no cache.
// go-git's storage cannot accept thin packs, whose deltas refer to objects from an earlier fetch. An incremental
// shallow fetch needs them. One goroutine may add objects while others read.
type objectStore struct {
	file           *os.File
	endOffset      int64
	referenceCount atomic.Int32
	// isDamaged is set once a read has failed, so that remoteOrigin.fetch next does a full fetch into a new store.
	isDamaged atomic.Bool

	mu    sync.RWMutex
	index map[plumbing.Hash]extent
}

// extent is the location of an object in the store's file.
type extent struct {
	offset, size int64
	objectType   plumbing.ObjectType
}

func newObjectStore(directory string) (*objectStore, error) {
	if directory != "" {
		if err := os.MkdirAll(directory, 0o700); err != nil {
			return nil, fmt.Errorf("cannot create the file for fetched git objects: %w", err)
		}
	}
	file, err := os.CreateTemp(directory, "git-objects-")
	if err != nil {
		return nil, fmt.Errorf("cannot create the file for fetched git objects: %w", err)
	}
	// An unlinked file cannot outlive a killed process. On Windows this fails, and release removes the file instead.
	_ = os.Remove(file.Name())
	store := &objectStore{file: file, index: map[plumbing.Hash]extent{}}
	return store.retain(), nil
}

// retain adds a reference, which the caller must release.
func (s *objectStore) retain() *objectStore {
	s.referenceCount.Add(1)
	return s
}

func (s *objectStore) release() {
	if s.referenceCount.Add(-1) == 0 {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
}

func (s *objectStore) findExtent(hash plumbing.Hash) (extent, bool) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	location, ok := s.index[hash]
	return location, ok
}

func (s *objectStore) readObject(hash plumbing.Hash) (plumbing.ObjectType, []byte, error) {
	location, ok := s.findExtent(hash)
	if !ok {
		s.isDamaged.Store(true)
		return 0, nil, newTransientError("the server did not send git object %s", hash)
	}
	if location.size > tree.MaxFileSize {
		return 0, nil, tree.ErrTooLarge
	}
	data, err := s.readExtent(location)
	return location.objectType, data, err
}

func (s *objectStore) readExtent(location extent) ([]byte, error) {
	data := make([]byte, location.size)
	if _, err := s.file.ReadAt(data, location.offset); err != nil {
		s.isDamaged.Store(true)
		return nil, newTransientError("reading fetched objects: %s", err.Error())
	}
	return data, nil
}

// addObject stores the object that writeContent writes, unless the store already contains it.
func (s *objectStore) addObject(
	objectType plumbing.ObjectType, size int64, writeContent func(io.Writer) error,
) (extent, error) {
	hasher := plumbing.NewHasher(objectType, size)
	if err := writeContent(io.MultiWriter(hasher, io.NewOffsetWriter(s.file, s.endOffset))); err != nil {
		return extent{}, err
	}
	hash := hasher.Sum()
	s.mu.Lock()
	defer s.mu.Unlock()
	location, ok := s.index[hash]
	if !ok {
		location = extent{offset: s.endOffset, size: size, objectType: objectType}
		s.index[hash] = location
		s.endOffset += size
	}
	return location, nil
}

// estimateSize returns the sum of disk and memory use in bytes.
func (s *objectStore) estimateSize() int64 {
	const bytesPerIndexEntry = 128
	return s.endOffset + bytesPerIndexEntry*int64(len(s.index))
}
