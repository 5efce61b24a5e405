package tree

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestDiskStoreEnforcesMaxFileSize(t *testing.T) {
	dir := t.TempDir()
	for size, expected := range map[int]error{MaxFileSize: nil, MaxFileSize + 1: ErrTooLarge} {
		if err := os.WriteFile(filepath.Join(dir, "file"), make([]byte, size), 0o600); err != nil {
			t.Fatal(err)
		}
		if data, err := FromDir(dir).ReadFile("file"); !errors.Is(err, expected) || expected == nil && len(data) != size {
			t.Errorf("file of %d bytes: read %d bytes, error %v; expected the error %v", size, len(data), err, expected)
		}
	}
}
