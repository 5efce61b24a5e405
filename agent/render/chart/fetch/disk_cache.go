package fetch

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"

	"cairn.dev/cairn/agent/render/internal/cache"
)

const (
	// archivesDirectory stores each archive under its digest.
	archivesDirectory = "archives"
	// digestsDirectory stores the digest of each archive under the hash of its Address.Key.
	digestsDirectory = "sources"

	maxUnusedAge  = 30 * 24 * time.Hour
	pruneInterval = time.Hour
)

// diskCache stores archives in directory. If directory is "", it stores nothing. Write errors are ignored, and a
// corrupt entry is a cache miss.
type diskCache struct {
	directory string

	mutex         sync.Mutex
	lastPruneTime time.Time
}

func (c *diskCache) getArchive(key string) ([]byte, bool) {
	if c.directory == "" {
		return nil, false
	}
	digest := c.readFile(digestsDirectory, cache.ComputeSHA256([]byte(key)))
	if len(digest) != hex.EncodedLen(sha256.Size) {
		return nil, false
	}
	archive := c.readFile(archivesDirectory, filepath.Base(string(digest)))
	return archive, cache.ComputeSHA256(archive) == string(digest)
}

// readFile returns nil if the file is missing. It updates the modification time, which pruneUnusedFiles reads.
func (c *diskCache) readFile(subdirectory, name string) []byte {
	file := filepath.Join(c.directory, subdirectory, name)
	_ = os.Chtimes(file, time.Time{}, time.Now())
	data, _ := os.ReadFile(file)
	return data
}

func (c *diskCache) putArchive(key string, archive []byte) {
	if c.directory == "" {
		return
	}
	digest := cache.ComputeSHA256(archive)
	if c.writeFile(archivesDirectory, digest, archive) == nil {
		_ = c.writeFile(digestsDirectory, cache.ComputeSHA256([]byte(key)), []byte(digest))
	}
	c.pruneUnusedFiles()
}

// writeFile replaces the file atomically. Only the current user can read it.
func (c *diskCache) writeFile(subdirectory, name string, data []byte) error {
	directory := filepath.Join(c.directory, subdirectory)
	if err := os.MkdirAll(directory, 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(directory, "partial-")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return os.Rename(file.Name(), filepath.Join(directory, name))
}

// pruneUnusedFiles deletes the files that were not read for maxUnusedAge. It runs at most once per pruneInterval.
func (c *diskCache) pruneUnusedFiles() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if time.Since(c.lastPruneTime) < pruneInterval {
		return
	}
	c.lastPruneTime = time.Now()
	for _, subdirectory := range []string{digestsDirectory, archivesDirectory} {
		entries, _ := os.ReadDir(filepath.Join(c.directory, subdirectory))
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > maxUnusedAge {
				_ = os.Remove(filepath.Join(c.directory, subdirectory, entry.Name()))
			}
		}
	}
}
