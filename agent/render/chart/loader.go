package chart

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chart/loader"

	"cairn.dev/cairn/agent/render/internal/helmtree"
)

const (
	// maxChartBytes and maxFileCount apply to a decompressed chart with all its subcharts.
	maxChartBytes = 100 << 20
	maxFileCount  = 20_000
	// maxFileBytes is the limit of Helm's loader.
	maxFileBytes     = 5 << 20
	maxSubchartDepth = 10
)

var (
	errNestingTooDeep = fmt.Errorf("subcharts are nested more than %d levels deep; "+
		"check for a chart that depends on itself",
		maxSubchartDepth)
	errChartTooLarge = fmt.Errorf("the extracted chart and its subcharts exceed the limit of %d MiB or %d files; "+
		"add unneeded files to .helmignore", maxChartBytes>>20, maxFileCount)
)

// chartLoader builds one chart from its files. It extracts subcharts itself, because Helm's loader applies its size
// limit to each nested archive separately, and adds subcharts in random order.
type chartLoader struct {
	// repository reads the git repository. It is nil for a downloaded chart.
	repository            *repositoryReader
	totalBytes, fileCount int
	remoteDependencies    []remoteDependency
}

// loadArchive loads a chart from a .tgz archive.
func loadArchive(archive []byte) (*Chart, error) {
	archiveLoader := &chartLoader{}
	content, err := archiveLoader.extractArchive(archive, 0)
	if err != nil {
		return nil, err
	}
	return newChart(content, archiveLoader.remoteDependencies)
}

// addUsage adds to the chart's total size and file count. It returns an error if the totals exceed the limits.
func (l *chartLoader) addUsage(byteCount, fileCount int) error {
	l.totalBytes += byteCount
	l.fileCount += fileCount
	if l.totalBytes > maxChartBytes || l.fileCount > maxFileCount {
		return errChartTooLarge
	}
	return nil
}

func (l *chartLoader) extractArchive(archive []byte, depth int) (*helmchart.Chart, error) {
	decompressor, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, errors.New("the file is not a chart archive (a .tgz from helm package)")
	}
	// Measuring the size first rejects a decompression bomb before it is buffered. LoadArchiveFiles reports corruption.
	tarBytes, _ := io.CopyN(io.Discard, decompressor, int64(maxChartBytes-l.totalBytes)+1)
	if err := l.addUsage(int(tarBytes), 0); err != nil {
		return nil, err
	}
	files, err := loader.LoadArchiveFiles(bytes.NewReader(archive))
	if err != nil {
		return nil, fmt.Errorf("unpacking the archive: %w", err)
	}
	extractedBytes := 0 // The sum exceeds tarBytes if the archive has sparse files.
	for _, file := range files {
		extractedBytes += len(file.Data)
	}
	if err := l.addUsage(max(extractedBytes-int(tarBytes), 0), len(files)); err != nil {
		return nil, err
	}
	return l.loadFiles(files, "", depth)
}

// loadFiles builds a chart from all its files, including those in charts/. directory is the chart's path in the
// repository, or "" inside an archive.
func (l *chartLoader) loadFiles(files []*loader.BufferedFile, directory string, depth int) (*helmchart.Chart, error) {
	if depth > maxSubchartDepth {
		return nil, errNestingTooDeep
	}
	parentFiles, filesBySubchart := splitSubcharts(files)
	chart, err := loader.LoadFiles(parentFiles)
	if err != nil {
		return nil, err
	}
	chart.Raw = nil
	for _, name := range slices.Sorted(maps.Keys(filesBySubchart)) {
		var subchart *helmchart.Chart
		switch subchartFiles := filesBySubchart[name]; {
		case subchartFiles[0].Name == "": // The subchart is an archive.
			subchart, err = l.extractArchive(subchartFiles[0].Data, depth+1)
		case directory == "":
			subchart, err = l.loadFiles(subchartFiles, "", depth+1)
		default:
			subchart, err = l.loadFiles(subchartFiles, directory+"/charts/"+name, depth+1)
		}
		if err != nil {
			return nil, fmt.Errorf("charts/%s: %w", name, err)
		}
		chart.AddDependency(subchart)
	}
	// As in Helm, the dependencies of a packaged subchart are not resolved.
	if depth == 0 || directory != "" {
		err = l.addDependencies(chart, directory, depth)
	}
	helmtree.SortSubcharts(chart)
	return chart, err
}

// splitSubcharts sorts files, and groups those in charts/ by subchart. An archived subchart is a single file with an
// empty name.
func splitSubcharts(
	files []*loader.BufferedFile,
) (parentFiles []*loader.BufferedFile, filesBySubchart map[string][]*loader.BufferedFile) {
	slices.SortStableFunc(files, func(a, b *loader.BufferedFile) int { return strings.Compare(a.Name, b.Name) })
	filesBySubchart = map[string][]*loader.BufferedFile{}
	for _, file := range files {
		relativePath, isBundled := strings.CutPrefix(file.Name, "charts/")
		name, pathInSubchart, isDirectory := strings.Cut(relativePath, "/")
		isIgnored := strings.IndexAny(name, "_.") == 0 // Helm skips a subchart whose name starts with "_" or ".".
		switch {
		case !isBundled || path.Ext(relativePath) == ".prov":
			parentFiles = append(parentFiles, file)
		case !isIgnored && (isDirectory || path.Ext(name) == ".tgz"):
			filesBySubchart[name] = append(filesBySubchart[name], &loader.BufferedFile{Name: pathInSubchart, Data: file.Data})
		}
	}
	return parentFiles, filesBySubchart
}
