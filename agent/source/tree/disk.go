package tree

import (
	"io/fs"
	"os"
	"path/filepath"
)

// FromDir returns the tree of a working directory, which must not change while the process uses it.
func FromDir(dir string) *Tree { return New(DiskStore{}, dir) }

// DiskStore is a Store whose IDs are file paths.
type DiskStore struct{}

// List returns the entries of a directory, except those that git cannot track.
func (DiskStore) List(id string) ([]Entry, error) {
	dirEntries, err := os.ReadDir(id)
	if err != nil {
		return nil, err
	}
	entries := make([]Entry, 0, len(dirEntries))
	for _, dirEntry := range dirEntries {
		entry := Entry{Name: dirEntry.Name(), ID: filepath.Join(id, dirEntry.Name())}
		switch {
		case dirEntry.Name() == ".git":
			continue
		case dirEntry.IsDir():
			entry.Kind = Dir
		case dirEntry.Type()&fs.ModeSymlink != 0:
			entry.Kind = Symlink
		case !dirEntry.Type().IsRegular():
			continue // git does not track sockets, pipes or devices
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

// Read returns a file's content or a symlink's target. For a file over MaxFileSize it returns ErrTooLarge without
// opening the file.
func (DiskStore) Read(id string) ([]byte, error) {
	info, err := os.Lstat(id)
	if err != nil {
		return nil, err
	}
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err := os.Readlink(id)
		return []byte(filepath.ToSlash(target)), err
	}
	if info.Size() > MaxFileSize {
		return nil, ErrTooLarge
	}
	return os.ReadFile(id)
}
