package chart

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"sync"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"
	"helm.sh/helm/v3/pkg/ignore"

	"cairn.dev/cairn/agent/source/tree"
)

// emptyEntryBytes is the size that Store.localCharts counts for a localChartVersions that is still empty.
const emptyEntryBytes = 1 << 10

var byteOrderMark = []byte("\uFEFF")

// localChartVersions caches the last two contents of one chart directory, because cairn diff compares two commits. A
// "version" here is one such content, and is unrelated to the version in Chart.yaml.
type localChartVersions struct {
	mutex    sync.Mutex
	versions []localChartVersion
}

type localChartVersion struct {
	source *Source
	// entryIDs is repositoryReader.entryIDs after the chart was loaded.
	entryIDs map[string]string
}

// LoadLocalSource loads the chart in directory, with its dependencies that are also in the git tree repository. It
// makes no network request, and the Source keeps no reference to repository.
func (s *Store) LoadLocalSource(repository *tree.Tree, directory string) (*Source, error) {
	_, realPath, err := repository.Stat(directory)
	if err != nil {
		return nil, err
	}
	cached, ok := s.localCharts.Get(realPath)
	if !ok {
		cached = &localChartVersions{}
		s.localCharts.Put(realPath, cached, emptyEntryBytes)
	}
	cached.mutex.Lock()
	defer cached.mutex.Unlock()
	for _, version := range cached.versions {
		if version.matchesTree(repository) {
			return version.source, nil
		}
	}

	reader := &repositoryReader{tree: repository, entryIDs: map[string]string{}}
	directoryLoader := &chartLoader{repository: reader}
	content, err := directoryLoader.loadDirectory(realPath, 0)
	if err != nil {
		return nil, fmt.Errorf("chart %s: %w", directory, err)
	}
	chart, err := newChart(content, directoryLoader.remoteDependencies)
	if err != nil {
		return nil, err
	}
	source := &Source{Key: chart.Digest, localChart: chart}
	previous := cached.versions[max(len(cached.versions)-1, 0):]
	cached.versions = slices.Concat(previous, []localChartVersion{{source, reader.entryIDs}})
	memoryBytes := 0
	for _, version := range cached.versions {
		memoryBytes += version.source.localChart.memoryBytes
	}
	s.localCharts.Put(realPath, cached, memoryBytes)
	return source, nil
}

// matchesTree reports whether everything that the version was loaded from is unchanged in repository.
func (v localChartVersion) matchesTree(repository *tree.Tree) bool {
	for name, id := range v.entryIDs {
		if entry, _, _ := repository.Stat(name); entry.ID != id {
			return false
		}
	}
	return true
}

// repositoryReader reads charts from a tree, and records what it read.
type repositoryReader struct {
	tree *tree.Tree
	// entryIDs maps the path of each chart directory and symbolic link to the ID of its target. Together, the IDs cover
	// all content that was read.
	entryIDs map[string]string
}

// resolvePath is Tree.Stat, and also records the result in entryIDs.
func (r *repositoryReader) resolvePath(name string) (tree.Entry, string, error) {
	entry, realPath, err := r.tree.Stat(name)
	r.entryIDs[name] = entry.ID
	return entry, realPath, err
}

// loadDirectory loads the chart at a path in the repository.
func (l *chartLoader) loadDirectory(directory string, depth int) (*helmchart.Chart, error) {
	_, chartRoot, err := l.repository.resolvePath(directory)
	if err != nil {
		return nil, err
	}
	if _, _, err := l.repository.tree.Stat(chartRoot + "/Chart.yaml"); errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has no Chart.yaml", chartRoot)
	}
	ignoreRules, err := l.repository.readIgnoreRules(chartRoot)
	if err != nil {
		return nil, err
	}
	if ignoreRules.Ignore("Chart.yaml", fileInfo{}) {
		return nil, fmt.Errorf("%s/.helmignore excludes Chart.yaml; narrow the pattern that matches it", chartRoot)
	}
	walker := &directoryWalker{chartLoader: l, chartRoot: chartRoot, ignoreRules: ignoreRules}
	if err := walker.walkDirectory("", []string{chartRoot}); err != nil {
		return nil, err
	}
	return l.loadFiles(walker.files, chartRoot, depth)
}

func (r *repositoryReader) readIgnoreRules(chartRoot string) (*ignore.Rules, error) {
	name := path.Join(chartRoot, ignore.HelmIgnore)
	var text []byte
	_, _, err := r.resolvePath(name)
	if err == nil {
		text, err = r.tree.ReadFile(name)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	rules, err := ignore.Parse(bytes.NewReader(text))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	rules.AddDefaults()
	return rules, nil
}

// directoryWalker collects the files of one chart directory.
type directoryWalker struct {
	*chartLoader
	chartRoot   string
	ignoreRules *ignore.Rules
	files       []*loader.BufferedFile
}

// walkDirectory reads directory, which is relative to chartRoot. realPaths holds the real path of each ancestor of
// directory, followed by its own.
func (w *directoryWalker) walkDirectory(directory string, realPaths []string) error {
	realDirectory := realPaths[len(realPaths)-1]
	entries, err := w.repository.tree.ReadDir(realDirectory)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		name := path.Join(directory, entry.Name)
		realPath := path.Join(realDirectory, entry.Name)
		var err error
		if entry.Kind == tree.Symlink || entry.Kind == tree.Submodule {
			entry, realPath, err = w.repository.resolvePath(path.Join(w.chartRoot, name))
		}
		// An entry that cannot be resolved has an unknown kind. It is tested as a directory, which both the file
		// patterns and the directory patterns of .helmignore can match.
		if w.ignoreRules.Ignore(name, fileInfo{isDirectory: entry.Kind == tree.Dir || err != nil}) {
			continue
		}
		if err := errors.Join(err, w.addUsage(0, 1)); err != nil {
			return err
		}
		switch {
		case entry.Kind != tree.Dir:
			err = w.readFile(name, realPath)
		case slices.Contains(realPaths, realPath):
			err = fmt.Errorf("%s links to one of its parent directories; remove the link or add it to .helmignore", name)
		default:
			err = w.walkDirectory(name, append(realPaths, realPath))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *directoryWalker) readFile(name, realPath string) error {
	data, err := w.repository.tree.ReadFile(realPath)
	if err != nil {
		return err
	}
	if len(data) > maxFileBytes {
		return fmt.Errorf("%s exceeds Helm's file size limit of %d MiB; remove it or add it to .helmignore",
			name, maxFileBytes>>20)
	}
	w.files = append(w.files, &loader.BufferedFile{Name: name, Data: bytes.TrimPrefix(data, byteOrderMark)})
	return w.addUsage(len(data), 0)
}

// fileInfo implements IsDir, which is the only method of fs.FileInfo that ignore.Rules calls.
type fileInfo struct {
	fs.FileInfo
	isDirectory bool
}

func (f fileInfo) IsDir() bool { return f.isDirectory }
