package spec

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"cairn.dev/cairn/agent/source/tree"
)

const (
	// maxNameLength is the limit of a label value, because the name of a release is used as one.
	maxNameLength = 63
	// maxHelmNameLength is Helm's limit for a release name.
	maxHelmNameLength = 53
)

// releaseDirectory is a directory that contains a release.yaml. discoverInDirectory sets the fields up to
// enclosingRelease, and readReleases sets the others.
type releaseDirectory struct {
	path      string
	entries   []tree.Entry
	tierIndex int
	// enclosingRelease is the directory of the release in which this one is nested, which is an error.
	enclosingRelease string

	// releaseFile is the path of the release.yaml.
	releaseFile string
	parsed      *parsedReleaseFile
	errs        errorList
	// isOversized is set by readInputFile once the values and manifests together exceed the limits of safeyaml.Size.
	isOversized bool
	// release is nil if the release is not enabled on this cluster (see checkEnabled), or if its name is invalid.
	release *Release
}

func (d *releaseDirectory) getName() string { return path.Base(d.path) }

// addFieldError adds a validation error at the line of a field of release.yaml.
func (d *releaseDirectory) addFieldError(fieldPath, message, fix string) {
	d.errs.addUnlessFull(d.releaseFile, d.parsed.getLine(fieldPath), message, fix)
}

// addReleaseError adds a validation error about the whole release, at the first line of release.yaml.
func (d *releaseDirectory) addReleaseError(message, fix string) {
	const rootFieldPath = ""
	d.addFieldError(rootFieldPath, message, fix)
}

// readReleases fills s.repo.Releases from the discovered directories.
func (s *loadState) readReleases() {
	slices.SortStableFunc(s.releaseDirectories, func(a, b *releaseDirectory) int {
		return cmp.Or(cmp.Compare(a.tierIndex, b.tierIndex), cmp.Compare(a.getName(), b.getName()))
	})
	// Every release.yaml is parsed first, because isReferenced needs the values lists of all releases.
	for _, directory := range s.releaseDirectories {
		s.readReleaseFile(directory)
	}
	for _, directory := range s.releaseDirectories {
		if name := directory.getName(); !isValidName(name, maxNameLength) {
			s.repositoryErrors.add(directory.releaseFile, 1, quote(name)+" is not a valid release name",
				"rename the directory: "+describeNameRule(maxNameLength))
		} else if s.checkEnabled(directory) {
			s.buildRelease(directory)
		}
	}
	enabled := s.deduplicateReleases()
	s.resolveNeeds(enabled)
	for _, directory := range enabled {
		directory.release.ValidationErrors = directory.errs.sortAndCompact()
		s.repo.Releases = append(s.repo.Releases, directory.release)
	}
}

func isValidName(name string, maxLength int) bool {
	return len(name) <= maxLength && len(validation.IsDNS1123Subdomain(name)) == 0
}

func describeNameRule(maxLength int) string {
	return fmt.Sprintf("use at most %d lowercase letters, digits and hyphens, starting and ending with a letter or digit",
		maxLength)
}

// checkEnabled validates the `only` field of release.yaml, and reports whether the release is enabled on this
// cluster. It returns true if an error makes that uncertain, because a release that is omitted would be uninstalled.
func (s *loadState) checkEnabled(directory *releaseDirectory) bool {
	parsed := directory.parsed
	hasDecodeError := parsed.fields["only"].hasDecodeError
	for i, name := range parsed.Only {
		if !s.hasClusterFile(name) && !hasDecodeError {
			directory.addFieldError(joinItemPath("only", i), "unknown cluster "+quote(name), s.suggestCluster(name))
		}
	}
	isUncertain := hasDecodeError || parsed.hasYAMLErrors || len(directory.errs) > 0
	return len(parsed.Only) == 0 || slices.Contains(parsed.Only, s.cluster) || isUncertain
}

// buildRelease sets directory.release, and reads and validates its inputs.
func (s *loadState) buildRelease(directory *releaseDirectory) {
	parsed := directory.parsed
	directory.errs.addContentErrors(directory.releaseFile, parsed.errs)
	directory.release = &Release{
		Name:              directory.getName(),
		Dir:               directory.path,
		File:              directory.releaseFile,
		Tier:              directory.tierIndex,
		Chart:             parsed.chart,
		Timeout:           parsed.timeout,
		Patches:           parsed.Patches,
		Wait:              parsed.Wait == nil || *parsed.Wait,
		Rollback:          parsed.OnFailure != "retry",
		Recreate:          parsed.Recreate,
		Paused:            parsed.Paused,
		DropUnknownFields: parsed.UnknownFields == "drop",
		Drift:             Drift{cmp.Or(parsed.Drift.Mode, DriftCorrect), parsed.Drift.Ignore},
	}
	if directory.enclosingRelease != noRelease {
		directory.addReleaseError("this release is inside the release "+directory.enclosingRelease,
			"move it out of that directory, or delete the outer release.yaml")
	}
	for _, name := range slices.Sorted(maps.Keys(parsed.Clusters)) {
		if !s.hasClusterFile(name) {
			directory.addFieldError(joinFieldPath("clusters", name),
				"unknown cluster "+quote(name), s.suggestCluster(name))
		}
	}
	directory.resolveHelmRelease()
	s.resolveChartPath(directory)
	s.readValuesFiles(directory)
	s.readManifestFiles(directory)
	s.checkFileNames(directory)
	s.reportUnreadFiles(directory.path, &directory.errs)
	s.bindVariables(directory)
	directory.release.Fingerprint = directory.release.computeFingerprint()
	// Another error could be the reason why the chart or the manifests appear to be missing.
	if parsed.Chart == "" && !parsed.isPartial && len(directory.errs) == 0 {
		directory.checkManifestOnlyRelease()
	}
}

// resolveHelmRelease sets the namespace and the Helm release name, and leaves an invalid one empty. It
// applies no defaults to a partially decoded file, because a misspelt field may be intended to override them.
func (d *releaseDirectory) resolveHelmRelease() {
	release := d.release
	release.Namespace = d.parsed.Namespace
	release.ReleaseName = d.parsed.ReleaseName
	if !d.parsed.isPartial {
		release.Namespace = cmp.Or(release.Namespace, release.Name)
		release.ReleaseName = cmp.Or(release.ReleaseName, release.Name)
	}
	if release.Namespace != "" && len(validation.IsDNS1123Label(release.Namespace)) > 0 {
		d.addFieldError("namespace", quote(release.Namespace)+" is not a valid namespace name",
			"in the namespace field, "+describeNameRule(maxNameLength))
		release.Namespace = ""
	}
	if release.ReleaseName != "" && !isValidName(release.ReleaseName, maxHelmNameLength) {
		d.addFieldError("releaseName", quote(release.ReleaseName)+" is not a valid Helm release name",
			"in the releaseName field, "+describeNameRule(maxHelmNameLength))
		release.ReleaseName = ""
	}
}

// resolveChartPath replaces the path of a local chart, as written in release.yaml, with its resolved path.
func (s *loadState) resolveChartPath(directory *releaseDirectory) {
	writtenPath := directory.release.Chart.Path
	if writtenPath == "" {
		return
	}
	entry, resolvedPath, err := s.resolvePath(directory.path, writtenPath)
	var entries []tree.Entry
	if err == nil && entry.Kind == tree.Dir {
		entries, err = s.tree.ReadDir(resolvedPath)
	}
	if err != nil {
		directory.addFieldError("chart", "the chart "+quote(writtenPath)+" cannot be read: "+describeReadError(err),
			s.suggestPath(directory.path, writtenPath, err))
	} else if !isChartDirectory(entries) {
		directory.addFieldError("chart", quote(writtenPath)+" is not a directory with a Chart.yaml",
			"set chart to the directory of an unpacked chart")
	}
	directory.release.Chart.Path = resolvedPath
}

// checkManifestOnlyRelease validates a release that has no chart. Without this check, truncating a release.yaml by
// accident would prune the objects of the release's chart.
func (d *releaseDirectory) checkManifestOnlyRelease() {
	release := d.release
	hasObjects := slices.ContainsFunc(release.manifestFiles, func(file inputFile) bool { return len(file.objects) > 0 })
	if !hasObjects {
		d.addFieldError("chart", "the release has neither a chart nor any object in manifests/",
			"add a chart or manifests, or delete the directory to uninstall the release")
	} else if len(release.valuesFiles) > 0 && !d.parsed.hasChartOnAnyCluster {
		d.addFieldError("chart",
			"the release has values in "+release.valuesFiles[0].path+", but no chart to use them",
			"set chart, or delete the values (manifests can use variables, but not values)")
	}
}
