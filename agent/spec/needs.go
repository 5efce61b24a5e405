package spec

import (
	"maps"
	"path"
	"slices"
)

// resolveNeeds sets the Needs of each release in enabled, which holds the releases that run on this cluster. It keeps
// the dependencies that can be satisfied, and adds a validation error for each of the others.
func (s *loadState) resolveNeeds(enabled []*releaseDirectory) {
	// If several directories have the same name, the enabled one takes precedence.
	byName := map[string]*releaseDirectory{}
	for _, directory := range slices.Concat(s.releaseDirectories, enabled) {
		byName[directory.getName()] = directory
	}
	var sortedNames []string // sortedNames is computed only if a suggestion needs it.
	for _, directory := range enabled {
		for i, name := range directory.parsed.Needs {
			// An item that could not be decoded is empty, and the decoder has reported it.
			if name == "" && directory.parsed.isPartial {
				continue
			}
			fieldPath := joinItemPath("needs", i)
			dependency := byName[name]
			switch {
			case dependency == nil:
				if sortedNames == nil {
					sortedNames = slices.Sorted(maps.Keys(byName))
				}
				directory.addFieldError(fieldPath, "needs lists "+quote(name)+", but there is no such release",
					s.suggestNameWithinLimit(path.Base(name), sortedNames,
						"use the name of a release's directory, or remove it from needs"))
			case dependency.release == nil:
				directory.addFieldError(fieldPath,
					"needs lists "+quote(name)+", which does not run on the cluster "+quote(s.cluster),
					"change the `only` field of either release, or override needs for this cluster in the clusters field")
			case dependency.tierIndex > directory.tierIndex:
				directory.addFieldError(fieldPath,
					"needs lists "+quote(name)+", which is in the later tier "+s.repo.Tiers[dependency.tierIndex],
					"move that release to this tier or an earlier one")
			case !slices.Contains(directory.release.Needs, name):
				directory.release.Needs = append(directory.release.Needs, name)
			}
		}
	}
	detector := cycleDetector{
		byName:     byName,
		stackIndex: map[*releaseDirectory]int{},
		isFinished: map[*releaseDirectory]bool{},
		isReported: map[*releaseDirectory]bool{},
	}
	for _, directory := range enabled {
		detector.visitRelease(directory)
	}
}

// cycleDetector is a depth-first search of the dependency graph. It adds an error to each release on a
// cycle, and removes the dependency that closes the cycle.
type cycleDetector struct {
	byName                 map[string]*releaseDirectory
	stack                  []*releaseDirectory
	stackIndex             map[*releaseDirectory]int
	isFinished, isReported map[*releaseDirectory]bool
}

func (d *cycleDetector) visitRelease(directory *releaseDirectory) {
	if d.isFinished[directory] {
		return
	}
	d.stackIndex[directory] = len(d.stack)
	d.stack = append(d.stack, directory)
	directory.release.Needs = slices.DeleteFunc(directory.release.Needs, func(name string) bool {
		dependency := d.byName[name]
		if index, isVisited := d.stackIndex[dependency]; isVisited && !d.isFinished[dependency] {
			d.reportCycle(d.stack[index:])
			return true
		}
		d.visitRelease(dependency)
		return false
	})
	d.isFinished[directory] = true
	d.stack = d.stack[:len(d.stack)-1]
}

// reportCycle adds an error to each release of cycle that has none yet. The path in each message starts at that
// release.
func (d *cycleDetector) reportCycle(cycle []*releaseDirectory) {
	for i, directory := range cycle {
		if d.isReported[directory] {
			continue
		}
		d.isReported[directory] = true
		names := make([]string, min(len(cycle), maxListedCount)+1)
		for j := range names {
			names[j] = cycle[(i+j)%len(cycle)].release.Name
		}
		fieldPath := joinItemPath("needs", slices.Index(directory.parsed.Needs, names[1]))
		directory.addFieldError(fieldPath, "needs has a dependency cycle: "+joinTruncated(names, " -> "),
			"remove one of these dependencies")
	}
}
