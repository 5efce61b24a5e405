package spec

import "fmt"

// helmReleaseID identifies a Helm release in a cluster.
type helmReleaseID struct{ namespace, name string }

// deduplicateReleases adds an error to each release that has the same directory name or the same helmReleaseID as
// another. It returns the releases that are enabled on this cluster (see checkEnabled), one for each name.
func (s *loadState) deduplicateReleases() []*releaseDirectory {
	byName := map[string][]*releaseDirectory{}
	byHelmRelease := map[helmReleaseID][]*releaseDirectory{}
	for _, directory := range s.releaseDirectories {
		byName[directory.getName()] = append(byName[directory.getName()], directory)
		if release := directory.release; release != nil && release.Namespace != "" && release.ReleaseName != "" {
			id := helmReleaseID{release.Namespace, release.ReleaseName}
			byHelmRelease[id] = append(byHelmRelease[id], directory)
		}
	}
	var enabled []*releaseDirectory
	firstByName := map[string]*releaseDirectory{}
	for _, directory := range s.releaseDirectories {
		release := directory.release
		if release == nil {
			continue
		}
		if other := findOtherDirectory(byName[release.Name], directory); other != nil {
			directory.addReleaseError("the release name "+quote(release.Name)+" is also used by "+other.releaseFile,
				"rename one of the directories, or use one release with per-cluster overrides in its clusters field")
		}
		id := helmReleaseID{release.Namespace, release.ReleaseName}
		// Two releases with the same name already have the error above.
		if other := findOtherDirectory(byHelmRelease[id], directory); other != nil && other.release.Name != release.Name {
			fieldPath := "namespace"
			if directory.parsed.hasField("releaseName") {
				fieldPath = "releaseName"
			}
			directory.addFieldError(fieldPath,
				fmt.Sprintf("the Helm release %s/%s is also used by %s", id.namespace, id.name, other.releaseFile),
				"change namespace or releaseName in one of the two files")
		}
		if first := firstByName[release.Name]; first != nil {
			first.errs = append(first.errs, directory.errs...)
			continue
		}
		firstByName[release.Name] = directory
		enabled = append(enabled, directory)
	}
	return enabled
}

// findOtherDirectory returns the first of directories that is not excluded, or nil.
func findOtherDirectory(directories []*releaseDirectory, excluded *releaseDirectory) *releaseDirectory {
	for _, directory := range directories {
		if directory != excluded {
			return directory
		}
	}
	return nil
}
