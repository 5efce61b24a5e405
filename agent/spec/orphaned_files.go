package spec

import (
	"path"
	"slices"

	"cairn.dev/cairn/agent/source/tree"
)

// checkOrphanedFiles checks a directory that has no release.yaml. It adds an error for each orphaned file: an entry
// that appears to belong to a release whose release.yaml was deleted or misnamed. readRepository drops the error if
// isReferenced is true for the file.
func (s *loadState) checkOrphanedFiles(directory string, entries []tree.Entry, isChart bool, enclosingRelease string) {
	for _, entry := range entries {
		filePath := path.Join(directory, entry.Name)
		// reportUnreadFiles covers the files that declare Kubernetes objects, so they need no second error.
		if entry.Kind == tree.Dir || s.isReportedAsUnread(enclosingRelease, filePath) {
			continue
		}
		intendedName := guessIntendedName(entry.Name)
		switch {
		case intendedName == "release.yaml":
			s.orphanedFileErrors.add(filePath, 1, "Cairn does not read a file with this name", formatSuggestion(intendedName))
		case isChart:
			continue // A chart has its own values files.
		case path.Base(directory) == manifestsDirectory && isManifestName(entry.Name):
			s.orphanedFileErrors.add(directory, 0, "this manifests directory has no release.yaml next to it",
				"add a release.yaml, which may be empty, or delete the directory")
		case intendedName != "":
			s.orphanedFileErrors.add(filePath, 1, "this values file has no release.yaml next to it, and no release lists it",
				"add a release.yaml, list the file in the values field of a release, or delete it")
		}
	}
}

// isReferenced reports whether any release, on any cluster, refers to filePath through its values list or
// a symbolic link.
func (s *loadState) isReferenced(filePath string) bool {
	if s.referencedFiles == nil {
		s.referencedFiles = map[string]bool{}
		for _, directory := range s.releaseDirectories {
			s.recordReferencedFiles(directory)
		}
	}
	return s.referencedFiles[s.resolveParentPath(".", filePath)]
}

func (s *loadState) recordReferencedFiles(directory *releaseDirectory) {
	names := append(slices.Clone(directory.parsed.allValuesPaths), path.Base(directory.releaseFile))
	for _, name := range names {
		s.referencedFiles[s.resolveParentPath(directory.path, name)] = true
	}
	// For any other symbolic link in the directory, only the target counts as referenced.
	for _, entry := range directory.entries {
		if entry.Kind == tree.Symlink {
			names = append(names, entry.Name)
		}
	}
	for _, name := range names {
		if _, resolvedPath, err := s.resolvePath(directory.path, name); err == nil {
			s.referencedFiles[resolvedPath] = true
		}
	}
}

// resolveParentPath is like resolvePath, but does not follow a symbolic link in the last element of name.
// It returns name unchanged if the parent cannot be resolved.
func (s *loadState) resolveParentPath(directory, name string) string {
	parent, baseName := path.Split(name)
	if _, resolvedParent, err := s.resolvePath(directory, parent); err == nil {
		return path.Join(resolvedParent, baseName)
	}
	return name
}
