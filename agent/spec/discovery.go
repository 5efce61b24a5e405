package spec

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/source/tree"
)

const (
	maxReleaseCount = 20_000
	// maxVisitedDirectoryCount limits the directories that one load enters inside the tiers. Symbolic links can make
	// their number exponential in the size of the repository.
	maxVisitedDirectoryCount = 200_000
	maxDirectoryDepth        = 64
)

// noRelease is used as the directory of the enclosing release for a path that is outside every release.
const noRelease = ""

var visitLimitMessage = fmt.Sprintf(
	"the tiers contain more than %d directories and symbolic links; move everything but releases out of them",
	maxVisitedDirectoryCount)

// visitedDirectory is a directory that a traversal has reached.
type visitedDirectory struct {
	// path is the path by which it was reached, and may contain symbolic links.
	path string
	// resolvedPaths holds the paths without symbolic links of its ancestors in the traversal, then its own.
	resolvedPaths []string
}

func (d visitedDirectory) getResolvedPath() string { return d.resolvedPaths[len(d.resolvedPaths)-1] }

// isAtOrBelow reports whether d, or one of its ancestors in the traversal, is at or below resolvedPath.
func (d visitedDirectory) isAtOrBelow(resolvedPath string) bool {
	return resolvedPath == "." || slices.ContainsFunc(d.resolvedPaths, func(ancestor string) bool {
		return strings.HasPrefix(ancestor+"/", resolvedPath+"/")
	})
}

// enterDirectory returns the subdirectory of parent that entry denotes, following a symbolic link. It returns false
// if entry is a file, or after it has added a validation error to errs.
func (s *loadState) enterDirectory(parent visitedDirectory, entry tree.Entry, errs *errorList) (visitedDirectory, bool) {
	if entry.Kind == tree.File {
		return visitedDirectory{}, false
	}
	entryPath := path.Join(parent.path, entry.Name)
	resolvedPath := path.Join(parent.getResolvedPath(), entry.Name)
	if entry.Kind != tree.Dir {
		var err error
		entry, resolvedPath, err = s.tree.Stat(resolvedPath)
		if err != nil {
			errs.addReadError(entryPath, err)
			return visitedDirectory{}, false
		}
	}
	s.visitedDirectoryCount++
	if entry.Kind != tree.Dir {
		return visitedDirectory{}, false
	}
	switch {
	case parent.isAtOrBelow(resolvedPath):
		errs.add(entryPath, 0, "this symbolic link points to a directory that contains it, which creates a loop",
			"remove the link, or change its target")
	case len(parent.resolvedPaths) > maxDirectoryDepth:
		errs.add(entryPath, 0, fmt.Sprintf("directories are nested more than %d levels deep", maxDirectoryDepth),
			"reduce the nesting")
	case s.visitedDirectoryCount > maxVisitedDirectoryCount:
		errs.add(s.root, 0, visitLimitMessage, "")
	default:
		return visitedDirectory{entryPath, append(slices.Clip(parent.resolvedPaths), resolvedPath)}, true
	}
	return visitedDirectory{}, false
}

// enterRoot starts a traversal at the repository root, which is the directory of cairn.yaml, and returns its entries.
func (s *loadState) enterRoot() (visitedDirectory, []tree.Entry, error) {
	_, resolvedPath, err := s.tree.Stat(s.root)
	if err != nil {
		return visitedDirectory{}, nil, err
	}
	entries, err := s.tree.ReadDir(s.root)
	return visitedDirectory{s.root, []string{resolvedPath}}, entries, err
}

// discoverReleases fills s.releaseDirectories by traversing each tier.
func (s *loadState) discoverReleases() {
	root, entries, err := s.enterRoot()
	if err != nil {
		s.fatalErrors.addReadError(s.root, err)
	}
	for tierIndex, name := range s.repo.Tiers {
		entry, ok := tree.FindEntry(entries, name)
		if !ok {
			continue // Git does not store empty directories, so a tier with no releases is absent.
		}
		if tierDirectory, ok := s.enterDirectory(root, entry, &s.fatalErrors); ok {
			s.discoverInDirectory(tierDirectory, tierIndex, noRelease)
		}
	}
	if s.visitedDirectoryCount > maxVisitedDirectoryCount {
		s.fatalErrors.add(s.root, 0, visitLimitMessage, "")
	}
}

// discoverInDirectory finds the releases at and below current, a directory in a tier. enclosingRelease is
// the directory of the release that contains current, or noRelease.
func (s *loadState) discoverInDirectory(current visitedDirectory, tierIndex int, enclosingRelease string) {
	entries, err := s.tree.ReadDir(current.getResolvedPath())
	if err != nil {
		s.fatalErrors.addReadError(current.path, err)
		return
	}
	isTier := len(current.resolvedPaths) == 2 // The only ancestor of a tier is the repository root.
	isChart := isChartDirectory(entries) && !isTier
	releaseFiles := findYAMLEntries(entries, "release")
	hasReleaseFile := len(releaseFiles) > 0
	switch {
	case isRootDirectory(entries) && (isTier || hasReleaseFile):
		s.repositoryErrors.add(path.Join(current.path, findYAMLEntries(entries, "cairn")[0].Name), 1,
			"this file marks the root of another agent's repository, so it hides the tier or release that contains it",
			"delete it, or move the other agent's files to a separate directory")
		return
	case isRootDirectory(entries):
		s.checkInsideNestedRoot(current.path, entries)
		return
	case hasReleaseFile && isTier:
		s.repositoryErrors.add(path.Join(current.path, releaseFiles[0].Name), 1,
			"a tier cannot itself be a release", "move this file into a subdirectory that has the name of the release")
	case hasReleaseFile && isChart && enclosingRelease != noRelease:
		// readRepository drops this error if a release references the file (see isReferenced), because the chart may be
		// a link to another release's directory.
		s.orphanedFileErrors.add(path.Join(current.path, releaseFiles[0].Name), 1,
			"this release is inside the release "+enclosingRelease, "move it out of that directory, or delete it")
	case hasReleaseFile && len(s.releaseDirectories) == maxReleaseCount:
		s.fatalErrors.add(s.root, 0, fmt.Sprintf("the repository contains more than %d releases", maxReleaseCount),
			"split it between several agents, each with its own --path")
		return
	case hasReleaseFile:
		s.releaseDirectories = append(s.releaseDirectories, &releaseDirectory{
			path: current.path, entries: entries, tierIndex: tierIndex, enclosingRelease: enclosingRelease,
		})
		enclosingRelease = current.path
	}
	// A manifests directory that has no release is reported by checkOrphanedFiles instead.
	if !isChart && (hasReleaseFile || path.Base(current.path) != manifestsDirectory) {
		s.recordUnreadFiles(current.path, entries, enclosingRelease)
	}
	if !hasReleaseFile {
		s.checkOrphanedFiles(current.path, entries, isChart, enclosingRelease)
	}
	if isChart {
		s.checkInsideChart(current.path, entries)
		return
	}
	// Traversal errors inside a release are discarded. The code that reads the release's inputs reports the errors
	// that affect the release.
	traversalErrors := &s.repositoryErrors
	if enclosingRelease != noRelease {
		traversalErrors = &errorList{}
	}
	for _, entry := range entries {
		// The manifests directory of a release is skipped, because readManifestFiles traverses it.
		if isHidden(entry.Name) || enclosingRelease == current.path && entry.Name == manifestsDirectory {
			continue
		}
		if subdirectory, ok := s.enterDirectory(current, entry, traversalErrors); ok {
			s.discoverInDirectory(subdirectory, tierIndex, enclosingRelease)
		}
	}
}
