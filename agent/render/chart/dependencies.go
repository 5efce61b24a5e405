package chart

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"
)

// addDependencies handles the dependencies that chart declares and does not bundle in charts/. It loads each dependency
// with a file:// repository, and adds the others to l.remoteDependencies, which Store.Load downloads. directory is the
// chart's path in the git repository, or "" inside an archive. depth is the chart's nesting level, which is 0 for the
// root.
func (l *chartLoader) addDependencies(chart *helmchart.Chart, directory string, depth int) error {
	bundled := slices.Clone(chart.Dependencies())
	isAdded := map[string]bool{} // All aliases of a dependency share one copy.
	for _, dependency := range chart.Metadata.Dependencies {
		name, repository := dependency.Name, dependency.Repository
		if slices.ContainsFunc(bundled, func(subchart *helmchart.Chart) bool { return subchart.Name() == name }) {
			// Only a chart in git is checked, because the user cannot update charts/ inside an archive.
			if directory != "" {
				if err := validateBundledVersion(chart, dependency, bundled); err != nil {
					return err
				}
			}
			continue
		}
		if relativePath, ok := strings.CutPrefix(repository, "file://"); ok && directory != "" {
			if !isAdded[name+repository] {
				subchart, err := l.loadFileDependency(dependency, directory, relativePath, depth)
				if err != nil {
					return fmt.Errorf("dependency %s (repository %s): %w", name, repository, err)
				}
				chart.AddDependency(subchart)
			}
			isAdded[name+repository] = true
			continue
		}
		source, err := resolveRemoteSource(dependency, chart.Lock)
		if err != nil {
			return fmt.Errorf("dependency %s of chart %s is not in charts/, and %w", name, chart.Name(), err)
		}
		if !isAdded[source.Key] {
			l.remoteDependencies = append(l.remoteDependencies, remoteDependency{chart, name, source})
		}
		isAdded[source.Key] = true
	}
	return nil
}

// validateBundledVersion rejects a stale copy of dependency that a version change has left in charts/. A copy that is
// newer than the version in Chart.lock is accepted, because charts that are vendored from source often have one.
func validateBundledVersion(chart *helmchart.Chart, dependency *helmchart.Dependency, bundled []*helmchart.Chart) error {
	isSatisfied := slices.ContainsFunc(bundled, func(subchart *helmchart.Chart) bool {
		return satisfiesDependency(subchart, dependency, chart.Lock)
	})
	for _, subchart := range bundled {
		isUsed := slices.ContainsFunc(chart.Metadata.Dependencies, func(declared *helmchart.Dependency) bool {
			return satisfiesDependency(subchart, declared, chart.Lock)
		})
		if subchart.Name() != dependency.Name || isSatisfied && isUsed {
			continue
		}
		requiredVersion := dependency.Version
		if locked := findLockEntry(dependency, chart.Lock); locked != nil && locked.Version != requiredVersion {
			requiredVersion += " (" + locked.Version + " in Chart.lock)"
		}
		return fmt.Errorf("chart %s requires %s %s, but charts/ contains %s; "+
			"run helm dependency update, or delete it from charts/",
			chart.Name(), dependency.Name, requiredVersion, subchart.Metadata.Version)
	}
	return nil
}

func satisfiesDependency(subchart *helmchart.Chart, dependency *helmchart.Dependency, lock *helmchart.Lock) bool {
	if dependency.Name != subchart.Name() || !satisfiesConstraint(subchart.Metadata.Version, dependency.Version) {
		return false
	}
	locked := findLockEntry(dependency, lock)
	return locked == nil || !isOlderVersion(subchart.Metadata.Version, locked.Version)
}

// isOlderVersion returns false if either argument is not a version. Chart.lock may contain a range for a dependency
// that has no repository.
func isOlderVersion(version, baseline string) bool {
	parsedVersion, versionErr := semver.NewVersion(version)
	parsedBaseline, baselineErr := semver.NewVersion(baseline)
	return versionErr == nil && baselineErr == nil && parsedVersion.LessThan(parsedBaseline)
}

// findLockEntry returns the entry of lock that satisfies dependency, or nil.
func findLockEntry(dependency *helmchart.Dependency, lock *helmchart.Lock) *helmchart.Dependency {
	if lock == nil {
		return nil
	}
	for _, entry := range lock.Dependencies {
		if entry != nil && entry.Name == dependency.Name && satisfiesConstraint(entry.Version, dependency.Version) {
			return entry
		}
	}
	return nil
}

func (l *chartLoader) loadFileDependency(
	dependency *helmchart.Dependency, parentDirectory, relativePath string, depth int,
) (*helmchart.Chart, error) {
	if path.IsAbs(relativePath) {
		return nil, errors.New("the file:// path is absolute; make it relative to the chart directory")
	}
	subchart, err := l.loadDirectory(parentDirectory+"/"+relativePath, depth+1)
	if err != nil {
		return nil, err
	}
	if subchart.Name() != dependency.Name || !satisfiesConstraint(subchart.Metadata.Version, dependency.Version) {
		return nil, fmt.Errorf("the chart requires %s %s, but %s contains %s %s",
			dependency.Name, dependency.Version, relativePath, subchart.Name(), subchart.Metadata.Version)
	}
	return subchart, nil
}

// resolveRemoteSource uses the version in lock if that version satisfies dependency. Without such a lock entry,
// dependency must have an exact version.
func resolveRemoteSource(dependency *helmchart.Dependency, lock *helmchart.Lock) (*Source, error) {
	repository := dependency.Repository
	version := strings.TrimSpace(strings.TrimPrefix(dependency.Version, "="))
	if locked := findLockEntry(dependency, lock); locked != nil {
		version = locked.Version
		if !strings.Contains(repository, "://") { // Chart.lock has the URL of an alias such as @stable.
			repository = locked.Repository
		}
	}
	if !strings.Contains(repository, "://") || strings.HasPrefix(repository, "file://") {
		return nil, errors.New("its repository is not a URL; set one in Chart.yaml, or add the dependency to charts/")
	}
	if _, err := semver.StrictNewVersion(strings.TrimPrefix(version, "v")); err != nil {
		return nil, fmt.Errorf("its version %q is a range that Chart.lock does not pin; "+
			"set an exact version, or run helm dependency update and commit Chart.lock", dependency.Version)
	}
	source := NewRepositorySource(repository, dependency.Name, version)
	return source, source.err
}

// satisfiesConstraint accepts every version if constraint is empty.
func satisfiesConstraint(version, constraint string) bool {
	return constraint == "" || chartutil.IsCompatibleRange(constraint, version)
}
