package helmfile

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Limits for copying a local chart, which collectDirectory enforces.
const (
	maxChartBytes = 256 << 20
	maxChartFiles = 20000
	maxChartDepth = 32
)

// chartSource is the location of a remote chart, or the location and content of a local chart.
type chartSource struct {
	// name, repo and version are the fields of release.yaml for a remote chart.
	name, repo, version string

	// localDir is the absolute path of a local chart, and files is its content by relative path.
	localDir string
	files    map[string][]byte
}

var (
	exactVersionPattern   = regexp.MustCompile(`^v?\d+\.\d+\.\d+(-[0-9A-Za-z.-]+)?(\+[0-9A-Za-z.-]+)?$`)
	partialVersionPattern = regexp.MustCompile(`^v?\d+(\.\d+)?$`)
)

// resolveChart returns the source of the release's chart. Its errors quote no URL, which may contain a credential.
func (r *release) resolveChart() (chartSource, error) {
	reference := r.spec.Chart
	repositoryName, chartName, _ := strings.Cut(reference, "/")
	repositoryIndex := slices.IndexFunc(r.state.Repositories, func(repository repositorySpec) bool {
		return repository.Name == repositoryName
	})
	var chart chartSource
	var err error
	switch {
	case reference == "":
		return chartSource{}, errors.New("the release has no chart")
	case strings.HasPrefix(reference, "oci://"):
		chart.name, err = r.sanitizeURL(reference, "oci")
	case isRemoteReference(reference):
		return chartSource{}, errors.New("the chart is an archive URL or a git reference, which is not supported; " +
			"publish it to a chart repository, or copy it into the git repository")
	case repositoryIndex < 0 || chartName == "":
		return r.loadLocalChart()
	default:
		chart, err = r.resolveRepositoryChart(r.state.Repositories[repositoryIndex], chartName)
	}
	if err != nil {
		return chartSource{}, err
	}

	chart.version = r.spec.Version
	baseName := path.Base(chart.name)
	if strings.Contains(baseName, "@") || strings.Contains(chart.version, "@") {
		return chartSource{}, errors.New("the chart is pinned by digest, which is not supported; specify only its version")
	}
	if _, tag, hasTag := strings.Cut(baseName, ":"); hasTag {
		chart.name = strings.TrimSuffix(chart.name, ":"+tag)
		chart.version = tag
	}
	chart.version, err = r.resolveExactVersion(chart)
	return chart, err
}

// isRemoteReference reports whether reference is a URL, or a go-getter address such as git::host/path.
func isRemoteReference(reference string) bool {
	return strings.Contains(reference, "://") || strings.Contains(reference, "::")
}

func (r *release) resolveRepositoryChart(repository repositorySpec, chartName string) (chartSource, error) {
	if repository.OCI || strings.HasPrefix(repository.URL, "oci://") {
		registry := strings.TrimSuffix(strings.TrimPrefix(repository.URL, "oci://"), "/")
		chartURL, err := r.sanitizeURL("oci://"+registry+"/"+chartName, "oci")
		return chartSource{name: chartURL}, err
	}
	repositoryURL, err := r.sanitizeURL(repository.URL, "https", "http")
	return chartSource{name: chartName, repo: repositoryURL}, err
}

// sanitizeURL returns rawURL without its credential. It rejects a query, a fragment, and any scheme that is not in
// allowedSchemes.
func (r *release) sanitizeURL(rawURL string, allowedSchemes ...string) (string, error) {
	parsed, err := url.Parse(rawURL)
	if err != nil || !slices.Contains(allowedSchemes, parsed.Scheme) ||
		parsed.Host == "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return "", errors.New("the chart repository is not an http, https or oci URL without a query or fragment; " +
			"publish the chart at such a URL, or copy it into the git repository")
	}
	if parsed.User != nil {
		parsed.User = nil
		r.reportInfo("the credential in the chart repository's URL was not imported: " +
			"pass it to the agent with --registry-config")
	}
	return parsed.String(), nil
}

// resolveExactVersion returns chart.version if it is exact, or else the version in the lock file. Without a locked
// version, it accepts a partial version such as 1.2, and pauses the release.
func (r *release) resolveExactVersion(chart chartSource) (string, error) {
	if exactVersionPattern.MatchString(chart.version) {
		return chart.version, nil
	}
	lockedVersions := r.state.listLockedVersions(chart)
	if len(lockedVersions) == 1 && exactVersionPattern.MatchString(lockedVersions[0]) {
		r.reportInfo("the chart version is not exact, so the import uses %s from the lock file", lockedVersions[0])
		return lockedVersions[0], nil
	}
	if partialVersionPattern.MatchString(chart.version) {
		r.reportPaused("the chart version %s may be a range for Helm, but is exact for Cairn; compare it with `helm list`",
			chart.version)
		return chart.version, nil
	}
	return "", fmt.Errorf("the chart version is %s, but Cairn requires an exact version; "+
		"in the helmfile, set version to the chart version that `helm list` shows", cmp.Or(chart.version, "missing"))
}

// listLockedVersions returns the versions of chart in the lock file that `helmfile deps` writes.
func (s *stateFile) listLockedVersions(chart chartSource) []string {
	baseName := filepath.Base(s.path)
	for _, extension := range []string{".gotmpl", ".yaml", ".yml"} {
		baseName = strings.TrimSuffix(baseName, extension)
	}
	var versions []string
	for _, dependency := range readDependencies(s.resolvePath(cmp.Or(s.LockFilePath, baseName+".lock"))) {
		chartURL := strings.TrimSuffix(dependency.Repository, "/") + "/" + dependency.Name
		if chartURL == chart.name || chartURL == strings.TrimSuffix(chart.repo, "/")+"/"+chart.name {
			versions = append(versions, dependency.Version)
		}
	}
	return slices.Compact(versions)
}

type chartDependency struct{ Name, Repository, Version string }

// readDependencies returns the dependencies in a lock file or a Chart.yaml, or nil if file is missing or invalid.
func readDependencies(file string) []chartDependency {
	var content struct{ Dependencies []chartDependency }
	text, err := readTextFile(file)
	if err != nil || yaml.Unmarshal(text, &content) != nil {
		return nil
	}
	return content.Dependencies
}

func (r *release) loadLocalChart() (chartSource, error) {
	reference := r.spec.Chart
	dir, err := filepath.Abs(r.state.resolvePath(reference))
	if err != nil {
		return chartSource{}, err
	}
	if _, err := os.Stat(dir); err != nil {
		return chartSource{}, fmt.Errorf("the chart %s is neither a directory nor in one of the helmfile's repositories",
			reference)
	}
	if _, err := os.Stat(filepath.Join(dir, "Chart.yaml")); err != nil {
		return chartSource{}, fmt.Errorf("%s is not a directory with a Chart.yaml; "+
			"extract a packaged chart, or put plain manifests or Kustomize output in the release's manifests/", reference)
	}
	collector := chartFileCollector{files: map[string][]byte{}}
	if err := collector.collectChart(dir, ".", 0); err != nil {
		return chartSource{}, fmt.Errorf("the chart %s cannot be copied: %w", reference, err)
	}
	return chartSource{localDir: dir, files: collector.files}, nil
}

// chartFileCollector reads the files of a local chart. It follows symbolic links, as Helm does.
type chartFileCollector struct {
	files      map[string][]byte
	byteCount  int
	entryCount int
}

// collectChart adds the chart in sourceDir under targetDir. It adds file:// dependencies under charts/, because their
// paths would not resolve from the copy.
func (c *chartFileCollector) collectChart(sourceDir, targetDir string, depth int) error {
	if err := c.collectDirectory(sourceDir, targetDir, depth); err != nil {
		return err
	}
	for _, dependency := range readDependencies(filepath.Join(sourceDir, "Chart.yaml")) {
		dependencyDir, isLocal := strings.CutPrefix(dependency.Repository, "file://")
		name := sanitizeFileName(dependency.Name)
		subchartDir := path.Join(targetDir, "charts", name)
		archives, _ := filepath.Glob(filepath.Join(sourceDir, "charts", name+"-[0-9]*.tgz"))
		// Skip a remote dependency, and one that is already in charts/ as an archive or a directory.
		if !isLocal || len(archives) > 0 || c.files[subchartDir+"/Chart.yaml"] != nil {
			continue
		}
		if !filepath.IsAbs(dependencyDir) {
			dependencyDir = filepath.Join(sourceDir, dependencyDir)
		}
		if err := c.collectChart(dependencyDir, subchartDir, depth+1); err != nil {
			return err
		}
	}
	return nil
}

func (c *chartFileCollector) collectDirectory(sourceDir, targetDir string, depth int) error {
	entries, err := os.ReadDir(sourceDir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		c.entryCount++
		if c.entryCount > maxChartFiles || c.byteCount > maxChartBytes || depth > maxChartDepth {
			return fmt.Errorf("it exceeds %d files, %d MiB or %d directory levels; check for a symbolic link loop",
				maxChartFiles, maxChartBytes>>20, maxChartDepth)
		}
		if entry.Name() == ".git" {
			continue
		}
		sourcePath := filepath.Join(sourceDir, entry.Name())
		targetPath := path.Join(targetDir, entry.Name())
		if info, err := os.Stat(sourcePath); err == nil && info.IsDir() {
			if err := c.collectDirectory(sourcePath, targetPath, depth+1); err != nil {
				return err
			}
			continue
		}
		data, err := readRegularFile(sourcePath)
		if err != nil {
			return fmt.Errorf("%s: %w", targetPath, err)
		}
		c.files[targetPath] = data
		c.byteCount += len(data)
	}
	return nil
}
