package spec

import (
	"path"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/source/tree"
)

// chartContentDirectories are the directories of a chart in which a release.yaml belongs to the chart.
var chartContentDirectories = []string{"templates", "crds", "files", "ci", "tests"}

// directoryScan lists the release files at and below a directory in which no release is allowed. The scan follows no
// symbolic links, so it remains valid while the directory's content ID (tree.Entry.ID) is unchanged.
type directoryScan struct {
	contentID string
	// isIncomplete is set if a subdirectory could not be read, so that the next load scans it again.
	isIncomplete bool
	// releaseFiles are relative to the directory.
	releaseFiles   []string
	subdirectories map[string]*directoryScan
}

// checkOutsideTiers reports the release files that are in no tier (see Repo.Tiers). Without this check, renaming the
// directory of a tier would uninstall the tier's releases.
func (s *loadState) checkOutsideTiers() {
	entries, _ := s.tree.ReadDir(s.root) // The tree has cached this listing, so it cannot fail.
	scan := s.scanEntries(s.root, excludeEntries(entries, s.repo.Tiers), s.loader.outsideTiersScan, 0)
	s.loader.outsideTiersScan = scan
	for _, file := range scan.releaseFiles {
		topDirectory, subpath, isNested := strings.Cut(file, "/")
		if topDirectory == clustersDirectory && !strings.Contains(subpath, "/") {
			continue // clusters/release.yaml is the file of a cluster named "release".
		}
		fix := "move its directory into one of " + joinTruncated(s.repo.Tiers, ", ")
		if isNested && topDirectory != clustersDirectory {
			fix += ", or add " + quote(topDirectory) + " to tiers in cairn.yaml"
			fix = suggestName(topDirectory, s.repo.Tiers, fix)
		}
		s.orphanedFileErrors.add(path.Join(s.root, file), 1, "this release is outside every tier", fix)
	}
}

// checkInsideChart reports the release files below a chart directory in a tier. Without this check, they would be
// treated as files of the chart.
func (s *loadState) checkInsideChart(directory string, entries []tree.Entry) {
	for _, file := range s.scanEntries(directory, excludeContentDirectories(entries), nil, 0).releaseFiles {
		// A release.yaml next to Chart.yaml is handled by discoverInDirectory.
		if strings.Contains(file, "/") {
			s.orphanedFileErrors.add(path.Join(directory, file), 1, "this release is inside the chart "+directory,
				"move it out of the chart, or into the chart's files/ directory if it is not a Cairn release")
		}
	}
}

// checkInsideNestedRoot checks a directory in a tier that has its own cairn.yaml, and therefore belongs to
// another agent. It reports a release file that is in no tier of that agent either. Without this check, a misplaced
// cairn.yaml would uninstall the releases below it.
func (s *loadState) checkInsideNestedRoot(directory string, entries []tree.Entry) {
	rootFile, contentID := s.selectYAMLFile(directory, entries, "cairn", &s.repositoryErrors)
	if rootFile == "" {
		return
	}
	ownedDirectories := append([]string{clustersDirectory}, s.parseRootFile(rootFile, contentID).Tiers...)
	releaseFiles := s.scanEntries(directory, excludeEntries(entries, ownedDirectories), nil, 0).releaseFiles
	if len(releaseFiles) > 0 {
		s.repositoryErrors.add(rootFile, 1,
			"this file marks the root of another agent's repository, so it hides "+path.Join(directory, releaseFiles[0])+
				", which is in none of that agent's tiers",
			"delete it, or move the other agent's files to a separate directory")
	}
}

func excludeEntries(entries []tree.Entry, names []string) []tree.Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(entry tree.Entry) bool {
		return slices.Contains(names, entry.Name)
	})
}

// excludeContentDirectories omits the subdirectories that belong to a chart, a release or another agent.
func excludeContentDirectories(entries []tree.Entry) []tree.Entry {
	isRoot := isRootDirectory(entries)
	isChart := isChartDirectory(entries)
	isRelease := len(findYAMLEntries(entries, "release")) > 0
	return slices.DeleteFunc(slices.Clone(entries), func(entry tree.Entry) bool {
		return entry.Kind == tree.Dir && (isRoot ||
			isChart && slices.Contains(chartContentDirectories, entry.Name) ||
			isRelease && entry.Name == manifestsDirectory)
	})
}

// scanEntries scans the given entries of directory. It reuses the unchanged subdirectories of previous,
// which may be nil.
func (s *loadState) scanEntries(directory string, entries []tree.Entry, previous *directoryScan, depth int) *directoryScan {
	scan := &directoryScan{}
	for _, entry := range entries {
		if entry.Kind != tree.Dir && getYAMLStem(entry.Name) == "release" {
			scan.releaseFiles = append(scan.releaseFiles, entry.Name)
		}
		if entry.Kind != tree.Dir || isHidden(entry.Name) || depth > maxDirectoryDepth {
			continue
		}
		var child *directoryScan
		if previous != nil {
			child = previous.subdirectories[entry.Name]
		}
		if child == nil || child.contentID != entry.ID || child.isIncomplete {
			child = s.scanDirectory(path.Join(directory, entry.Name), entry.ID, child, depth+1)
		}
		scan.isIncomplete = scan.isIncomplete || child.isIncomplete
		if scan.subdirectories == nil {
			scan.subdirectories = map[string]*directoryScan{}
		}
		scan.subdirectories[entry.Name] = child
		for _, file := range child.releaseFiles {
			scan.releaseFiles = append(scan.releaseFiles, entry.Name+"/"+file)
		}
	}
	return scan
}

func (s *loadState) scanDirectory(directory, contentID string, previous *directoryScan, depth int) *directoryScan {
	entries, err := s.tree.ReadDir(directory)
	if err != nil {
		s.repositoryErrors.add(directory, 0, "cannot be searched for misplaced releases: "+describeReadError(err), "")
		return &directoryScan{isIncomplete: true}
	}
	scan := s.scanEntries(directory, excludeContentDirectories(entries), previous, depth)
	scan.contentID = contentID
	return scan
}
