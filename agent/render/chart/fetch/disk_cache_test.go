package fetch

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"cairn.dev/cairn/agent/render/internal/charttest"
)

func TestUnusedFilesArePrunedFromTheDiskCache(t *testing.T) {
	disk := &diskCache{directory: charttest.Files{"archives/old": "x", "archives/recent": "x"}.WriteTempDir(t)}
	lastUseTime := time.Now().Add(-maxUnusedAge - time.Hour)
	charttest.RequireNoError(t, os.Chtimes(filepath.Join(disk.directory, "archives/old"), time.Time{}, lastUseTime))
	disk.putArchive("key", []byte("archive"))
	_, ok := disk.getArchive("key")
	if !ok || disk.readFile(archivesDirectory, "old") != nil || disk.readFile(archivesDirectory, "recent") == nil {
		t.Error("expected only archives/old to be pruned")
	}
}
