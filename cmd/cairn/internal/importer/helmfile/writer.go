package helmfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/spec"
)

// repositoryWriter chooses the paths of the imported files, validates the resulting repository, and writes it.
type repositoryWriter struct {
	overlay *overlay
	cluster string
	result  *Result

	// layerCountBySourcePath counts the layers that are copies of each source file. A layer (valuesLayer) is one values
	// file of one release.
	layerCountBySourcePath map[string]int
	// existingReleases holds the releases of all clusters before the import, by name.
	existingReleases map[string]*spec.Release
	// tier is the tier for new releases. A tier is a top-level directory whose releases form one rollout stage. The
	// last tier is used, because its releases may depend on releases in any tier.
	tier string
}

func (w *repositoryWriter) writeReleases(releases []*release) error {
	w.addRootAndClusterFiles()
	if err := w.loadExistingReleases(); err != nil {
		return err
	}
	w.layerCountBySourcePath = map[string]int{}
	for _, release := range releases {
		for _, layer := range release.layers {
			w.layerCountBySourcePath[layer.sourcePath]++
		}
	}
	var conflicts []error
	for _, release := range releases {
		if slices.Contains(w.result.Releases, release.dirName) {
			return fmt.Errorf("two releases would both be named %s; remove or rename one in the helmfile", release.dirName)
		}
		w.result.Releases = append(w.result.Releases, release.dirName)
		if err := w.addRelease(release); err != nil {
			conflicts = append(conflicts, err)
		}
	}
	if len(conflicts) > 0 {
		return fmt.Errorf("nothing was written, because the import conflicts with existing files; "+
			"import into an empty directory, or use another --cluster:\n%w", errors.Join(conflicts...))
	}
	if _, validationErrors := w.overlay.loadForEachCluster(); len(validationErrors) > 0 {
		return fmt.Errorf("nothing was written, because the result would have validation errors; "+
			"fix them in the helmfile or the files that it references:\n%w", errors.Join(validationErrors...))
	}
	w.result.CreatedFileCount = len(w.overlay.pendingFiles) - len(w.result.UpdatedFiles)
	return w.overlay.writeToDisk(w.result.UpdatedFiles)
}

// addRootAndClusterFiles adds cairn.yaml and the cluster's file, unless they exist.
func (w *repositoryWriter) addRootAndClusterFiles() {
	if !w.overlay.hasYAMLFile("cairn") {
		w.overlay.pendingFiles["cairn.yaml"] = []byte("version: 1\n")
	}
	if stem := "clusters/" + w.cluster; w.cluster != "" && !w.overlay.hasYAMLFile(stem) {
		w.overlay.pendingFiles[stem+".yaml"] = []byte("# Set this cluster's variables, deployment windows and freezes here.\n")
	}
}

// loadExistingReleases sets existingReleases and tier.
func (w *repositoryWriter) loadExistingReleases() error {
	repos, validationErrors := w.overlay.loadForEachCluster()
	if len(validationErrors) > 0 {
		return fmt.Errorf("nothing was written, because the repository in %s has validation errors; "+
			"fix them, or import into an empty directory with --dir:\n%w", w.overlay.rootDir, errors.Join(validationErrors...))
	}
	w.existingReleases = map[string]*spec.Release{}
	for _, repo := range repos {
		if len(repo.Tiers) == 0 {
			return errors.New("cairn.yaml defines no tiers; add one for the imported releases")
		}
		w.tier = repo.Tiers[len(repo.Tiers)-1]
		for _, release := range repo.Releases {
			w.existingReleases[release.Name] = release
		}
	}
	return nil
}

// addRelease adds the files of release to the overlay. It returns an error if they conflict with existing files.
func (w *repositoryWriter) addRelease(release *release) error {
	releaseDir := path.Join(w.tier, release.dirName)
	existing := w.existingReleases[release.dirName]
	if existing != nil {
		releaseDir = existing.Dir
	}
	fields := release.buildRolloutFields()
	fields["chart"] = release.chart.name
	fields["repo"] = release.chart.repo
	fields["version"] = release.chart.version
	if release.chart.localDir != "" {
		fields["chart"] = "/" + w.addLocalChart(release.chart)
	}
	fields["namespace"] = release.namespace
	fields["needs"] = release.needs
	fields["patches"] = quoteAmbiguousStrings(release.patches)
	if release.dirName != release.spec.Name {
		fields["releaseName"] = release.spec.Name
	}
	fields["paused"] = slices.ContainsFunc(release.diagnostics, func(diagnostic Diagnostic) bool {
		return diagnostic.Severity == SeverityPaused
	})
	sharedLayers, implicitFiles := w.splitLayers(release.layers)
	fields["values"] = w.addSharedValuesFiles(sharedLayers)
	// Zero values are omitted, except for wait, whose default is true.
	maps.DeleteFunc(fields, func(key string, value any) bool { return key != "wait" && isDefaultValue(key, value) })

	if err := w.addImplicitValuesFiles(releaseDir, implicitFiles); err != nil {
		return err
	}
	if existing != nil {
		return w.addClusterToRelease(existing.File, fields, release.diagnostics)
	}
	text, err := buildReleaseFile(fields, w.cluster, release.diagnostics)
	w.overlay.pendingFiles[path.Join(releaseDir, "release.yaml")] = text
	return err
}

// addClusterToRelease updates releaseFile, which exists, so that w.cluster runs the release with fields.
func (w *repositoryWriter) addClusterToRelease(releaseFile string, fields map[string]any, diagnostics diagnosticList) error {
	original, err := readTextFile(filepath.Join(w.overlay.rootDir, releaseFile))
	if err != nil {
		return fmt.Errorf("%s: %w", releaseFile, err)
	}
	updated, err := addClusterToReleaseFile(original, fields, w.cluster, diagnostics)
	if err != nil {
		return fmt.Errorf("%s %w", releaseFile, err)
	}
	if !bytes.Equal(original, updated) {
		w.overlay.pendingFiles[releaseFile] = updated
		w.result.UpdatedFiles = append(w.result.UpdatedFiles, releaseFile)
	}
	return nil
}

// getClusterFileStem returns the file name without extension for w.cluster, such as values.prod. kind is "values" or
// "secrets". If w.cluster is empty, the result is kind.
func (w *repositoryWriter) getClusterFileStem(kind string) string {
	return strings.TrimSuffix(kind+"."+w.cluster, ".")
}

// splitLayers divides layers into shared files and implicit files. A shared file is in the values/ directory, and
// release.yaml lists it. An implicit file is a values or secrets file in the release's directory, which Cairn reads
// without a reference. implicitFiles is keyed by file name without extension. Cairn reads implicit files last, so only
// the last layers can become implicit files without a change in precedence.
func (w *repositoryWriter) splitLayers(layers []valuesLayer) (shared []valuesLayer, implicitFiles map[string][]byte) {
	implicitFiles = map[string][]byte{}
	for _, kind := range []string{"secrets", "values"} {
		if len(layers) == 0 {
			break
		}
		last := layers[len(layers)-1]
		isUsedOnce := last.sourcePath == "" || w.layerCountBySourcePath[last.sourcePath] == 1
		if isUsedOnce && last.isEncrypted == (kind == "secrets") {
			implicitFiles[w.getClusterFileStem(kind)] = last.text
			layers = layers[:len(layers)-1]
		}
	}
	return layers, implicitFiles
}

// addImplicitValuesFiles adds implicitFiles to releaseDir. Cairn would also read any other implicit file that exists
// there, so such a file is a conflict, as is an existing file with different content.
func (w *repositoryWriter) addImplicitValuesFiles(releaseDir string, implicitFiles map[string][]byte) error {
	stems := []string{"values", "secrets", w.getClusterFileStem("values"), w.getClusterFileStem("secrets")}
	for _, stem := range stems {
		pathStem := path.Join(releaseDir, stem)
		text, isDesired := implicitFiles[stem]
		exists := w.overlay.hasYAMLFile(pathStem)
		if exists && (!isDesired || !w.overlay.hasContent(pathStem+".yaml", text)) {
			return errors.New(pathStem + ".yaml already exists, and differs from the helmfile's values")
		}
		if !exists && isDesired {
			w.overlay.pendingFiles[pathStem+".yaml"] = text
		}
	}
	return nil
}

// addSharedValuesFiles adds layers to the values/ directory, and returns their paths for release.yaml.
func (w *repositoryWriter) addSharedValuesFiles(layers []valuesLayer) []string {
	var paths []string
	for _, layer := range layers {
		stem := sanitizeFileName(strings.TrimSuffix(layer.fileName, path.Ext(layer.fileName)))
		// These names are reserved by Cairn, or are ambiguous in a directory that all releases share.
		if hasSecretsPrefix(stem) || slices.Contains([]string{"values", "release", "cairn", "chart"}, strings.ToLower(stem)) {
			stem = sanitizeFileName(filepath.Base(filepath.Dir(layer.sourcePath))) + "-" + stem
		}
		// The agent requires encryption for a values file whose name starts with "secrets"; see isSecretsFile in
		// agent/spec.
		if !layer.isEncrypted && hasSecretsPrefix(stem) {
			stem = "plain-" + stem
		}
		filePath := w.overlay.findAvailablePath("values/"+stem, ".yaml", func(candidate string) bool {
			return w.overlay.hasContent(candidate, layer.text)
		})
		w.overlay.addFileIfMissing(filePath, layer.text)
		paths = append(paths, "/"+filePath)
	}
	return paths
}

func hasSecretsPrefix(stem string) bool { return strings.HasPrefix(strings.ToLower(stem), "secrets") }

// addLocalChart returns the path of chart in the repository. A chart outside the repository is copied to charts/.
func (w *repositoryWriter) addLocalChart(chart chartSource) string {
	if rootDir, err := filepath.Abs(w.overlay.rootDir); err == nil {
		if relativePath, err := filepath.Rel(rootDir, chart.localDir); err == nil && filepath.IsLocal(relativePath) {
			return filepath.ToSlash(relativePath)
		}
	}
	stem := "charts/" + sanitizeFileName(filepath.Base(chart.localDir))
	chartDir := w.overlay.findAvailablePath(stem, "", func(candidate string) bool {
		return w.overlay.hasExactFiles(candidate, chart.files)
	})
	for name, data := range chart.files {
		w.overlay.addFileIfMissing(path.Join(chartDir, name), data)
	}
	return chartDir
}

const maxFileNameLength = 100

var invalidFileNameCharacters = regexp.MustCompile(`[^\w.-]+`)

// sanitizeFileName converts text to a safe, non-empty path segment.
func sanitizeFileName(text string) string {
	name := strings.TrimLeft(invalidFileNameCharacters.ReplaceAllString(text, "-"), ".-")
	return cmp.Or(name[:min(len(name), maxFileNameLength)], "imported")
}
