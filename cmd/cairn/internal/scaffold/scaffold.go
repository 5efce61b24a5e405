// Package scaffold writes the files of a new repository, including the JSON Schemas that editors use for completion.
package scaffold

import (
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	schemaDir = ".cairn/schemas"
	// editorSettingsPath is the VS Code configuration that applies the schemas to files added later. The output
	// directory often has this file already.
	editorSettingsPath = ".vscode/settings.json"
)

//go:embed all:files
var embeddedFiles embed.FS

// WriteRepository creates an example repository in outputDir that renders without network access. It returns the paths
// of the new files, relative to outputDir. If editorSettingsPath exists, that file is skipped. If any other file
// exists, nothing is written.
func WriteRepository(outputDir string) ([]string, error) {
	files, err := loadFiles()
	if err != nil {
		return nil, err
	}
	fileExists := func(name string) bool {
		_, err := os.Lstat(filepath.Join(outputDir, name))
		return err == nil
	}
	if fileExists(editorSettingsPath) {
		delete(files, editorSettingsPath)
	}
	names := slices.Sorted(maps.Keys(files))
	// cairn.yaml is checked first, so that the error names that file if outputDir is already a repository.
	for _, name := range slices.Concat([]string{"cairn.yaml"}, names) {
		for _, candidate := range []string{name, strings.Replace(name, ".yaml", ".yml", 1)} {
			if fileExists(candidate) {
				return nil, fmt.Errorf("%s already exists, so nothing was written; choose another directory",
					filepath.Join(outputDir, candidate))
			}
		}
	}
	// Directories are created first. If a file occupies the path of a directory, the call then fails before it writes
	// any file.
	for _, name := range names {
		if err := os.MkdirAll(filepath.Join(outputDir, path.Dir(name)), 0o755); err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		if err := writeNewFile(filepath.Join(outputDir, name), files[name]); err != nil {
			return nil, err
		}
	}
	return names, nil
}

// writeNewFile writes data to filePath, and fails if the file exists.
func writeNewFile(filePath string, data []byte) error {
	file, err := os.OpenFile(filePath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

// loadFiles returns the embedded files and the generated schemas, by path in the repository.
func loadFiles() (map[string][]byte, error) {
	files := map[string][]byte{}
	for name, data := range generateSchemas() {
		files[path.Join(schemaDir, name)] = data
	}
	err := fs.WalkDir(embeddedFiles, "files", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[strings.TrimPrefix(name, "files/")], err = embeddedFiles.ReadFile(name)
		}
		return err
	})
	return files, err
}
