package helmfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// overlay combines a directory on disk with files that are not written yet. It is a tree.Store whose IDs are
// slash-separated paths, so the agent's loader can validate the result before anything is written.
type overlay struct {
	rootDir      string
	pendingFiles map[string][]byte
}

func newOverlay(rootDir string) *overlay {
	return &overlay{rootDir: rootDir, pendingFiles: map[string][]byte{}}
}

func (o *overlay) getDiskPath(name string) string {
	return filepath.Join(o.rootDir, filepath.FromSlash(name))
}

// List implements tree.Store.
func (o *overlay) List(dir string) ([]tree.Entry, error) {
	diskEntries, err := tree.DiskStore{}.List(o.getDiskPath(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	kindsByName := map[string]tree.Kind{}
	prefix := strings.TrimPrefix(dir+"/", "./")
	for name := range o.pendingFiles {
		relativePath, isUnderDir := strings.CutPrefix(name, prefix)
		if !isUnderDir {
			continue
		}
		if childName, _, isNested := strings.Cut(relativePath, "/"); isNested {
			kindsByName[childName] = tree.Dir
		} else {
			kindsByName[childName] = tree.File
		}
	}
	for _, entry := range diskEntries {
		kindsByName[entry.Name] = entry.Kind
	}
	var entries []tree.Entry
	for name, kind := range kindsByName {
		entries = append(entries, tree.Entry{Name: name, Kind: kind, ID: path.Join(dir, name)})
	}
	return entries, nil
}

// Read implements tree.Store.
func (o *overlay) Read(name string) ([]byte, error) {
	if data, isPending := o.pendingFiles[name]; isPending {
		return data, nil
	}
	return tree.DiskStore{}.Read(o.getDiskPath(name))
}

// loadForEachCluster loads the repository once per cluster, without decryption keys. validationErrors has no
// duplicates.
func (o *overlay) loadForEachCluster() (repos []*spec.Repo, validationErrors []error) {
	fileTree := tree.New(o, ".")
	clusters, err := spec.ListClusters(fileTree, ".")
	if err != nil {
		return nil, []error{err}
	}
	if len(clusters) == 0 {
		clusters = []string{"default"}
	}
	loader := spec.Loader{Decrypt: sops.MaskContext}
	for _, cluster := range clusters {
		// sops.MaskContext replaces encrypted values with dummy values without any I/O, so there is nothing to cancel.
		repo, err := loader.Load(context.Background(), fileTree, ".", cluster)
		if err != nil {
			return nil, []error{err}
		}
		repos = append(repos, repo)
		for _, validationError := range repo.ListValidationErrors() {
			if !slices.Contains(validationErrors, error(validationError)) {
				validationErrors = append(validationErrors, validationError)
			}
		}
	}
	return repos, validationErrors
}

func (o *overlay) hasPath(name string) bool {
	_, isPending := o.pendingFiles[name]
	_, err := os.Lstat(o.getDiskPath(name))
	return isPending || err == nil
}

// hasYAMLFile reports whether stem, a path without an extension, exists with the extension .yaml or .yml.
func (o *overlay) hasYAMLFile(stem string) bool {
	return o.hasPath(stem+".yaml") || o.hasPath(stem+".yml")
}

func (o *overlay) hasContent(name string, content []byte) bool {
	data, err := o.Read(name)
	return err == nil && bytes.Equal(data, content)
}

// listFilesRecursively returns the paths of all files under dir. An unreadable directory is treated as empty.
func (o *overlay) listFilesRecursively(dir string) []string {
	var names []string
	entries, _ := o.List(dir)
	for _, entry := range entries {
		if entry.Kind == tree.Dir {
			names = append(names, o.listFilesRecursively(entry.ID)...)
		} else {
			names = append(names, entry.ID)
		}
	}
	return names
}

// hasExactFiles reports whether the contents of dir equal expectedFiles, which holds file data by relative path.
func (o *overlay) hasExactFiles(dir string, expectedFiles map[string][]byte) bool {
	for name, data := range expectedFiles {
		if !o.hasContent(path.Join(dir, name), data) {
			return false
		}
	}
	return len(o.listFilesRecursively(dir)) == len(expectedFiles)
}

// findAvailablePath appends extension to stem, stem-2, stem-3 and so on, and returns the first path that is unused or
// that canReuse accepts.
func (o *overlay) findAvailablePath(stem, extension string, canReuse func(candidate string) bool) string {
	candidate := stem + extension
	for suffix := 2; ; suffix++ {
		isUsed := o.hasPath(candidate) || len(o.listFilesRecursively(candidate)) > 0
		if !isUsed || canReuse(candidate) {
			return candidate
		}
		candidate = fmt.Sprintf("%s-%d%s", stem, suffix, extension)
	}
}

func (o *overlay) addFileIfMissing(name string, data []byte) {
	if !o.hasPath(name) {
		o.pendingFiles[name] = data
	}
}

// writeToDisk writes pendingFiles. It fails if a file exists and is not in updatedFiles. No path or symbolic link can
// make it write outside rootDir. Each release.yaml is written after all other files, so that a failure leaves no
// release without its values.
func (o *overlay) writeToDisk(updatedFiles []string) error {
	if err := os.MkdirAll(o.rootDir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(o.rootDir)
	if err != nil {
		return err
	}
	defer root.Close()
	var releaseFiles, otherFiles []string
	for _, name := range slices.Sorted(maps.Keys(o.pendingFiles)) {
		if strings.HasPrefix(path.Base(name), "release.") {
			releaseFiles = append(releaseFiles, name)
		} else {
			otherFiles = append(otherFiles, name)
		}
	}
	for _, name := range slices.Concat(otherFiles, releaseFiles) {
		openFlags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
		if slices.Contains(updatedFiles, name) {
			openFlags = os.O_WRONLY | os.O_TRUNC
		}
		if err := root.MkdirAll(path.Dir(name), 0o777); err != nil {
			return err
		}
		file, err := root.OpenFile(name, openFlags, 0o666)
		if err != nil {
			return err
		}
		_, writeErr := file.Write(o.pendingFiles[name])
		if errors.Join(writeErr, file.Close()) != nil {
			return fmt.Errorf("%s was only partly written; check the disk, and import again into an empty directory",
				o.getDiskPath(name))
		}
	}
	return nil
}
