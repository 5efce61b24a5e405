package spec

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/source/tree"
)

const (
	clustersDirectory  = "clusters"
	manifestsDirectory = "manifests"
)

var (
	// valuesStemPattern matches the stem (the name without its extension) of a values or secrets file, and captures the
	// optional cluster name.
	valuesStemPattern = regexp.MustCompile(`^(values|secrets)(?:\.(.+))?$`)
	// reversedValuesStemPattern matches a stem with the cluster name first, such as prod-values.
	reversedValuesStemPattern = regexp.MustCompile(`^(.+)[-_.](values|secrets)$`)
	// yamlLikeNamePattern matches a word, an optional suffix, and an extension that YAML files often have.
	yamlLikeNamePattern = regexp.MustCompile(`^([A-Za-z]+)(?:[-_.](.+?))??\.(?i:ya?ml(?:\.txt)?|json)$`)
)

// getYAMLStem returns the name of a YAML file without its extension. It returns "" for any other name, and
// for a hidden file.
func getYAMLStem(name string) string {
	if extension := path.Ext(name); (extension == ".yaml" || extension == ".yml") && !isHidden(name) {
		return strings.TrimSuffix(name, extension)
	}
	return ""
}

func isHidden(name string) bool { return strings.HasPrefix(name, ".") }

func isManifestName(name string) bool {
	extension := strings.ToLower(path.Ext(name))
	return !isHidden(name) && (extension == ".yaml" || extension == ".yml" || extension == ".json")
}

// findYAMLEntries returns the entries named stem.yaml and stem.yml, in that order.
func findYAMLEntries(entries []tree.Entry, stem string) []tree.Entry {
	var matches []tree.Entry
	for _, extension := range []string{".yaml", ".yml"} {
		if entry, ok := tree.FindEntry(entries, stem+extension); ok {
			matches = append(matches, entry)
		}
	}
	return matches
}

// isChartDirectory reports whether entries include a Chart.yaml.
func isChartDirectory(entries []tree.Entry) bool {
	_, ok := tree.FindEntry(entries, "Chart.yaml")
	return ok
}

// isRootDirectory reports whether entries include a cairn.yaml, which marks the repository root of an agent.
func isRootDirectory(entries []tree.Entry) bool { return len(findYAMLEntries(entries, "cairn")) > 0 }

// selectYAMLFile returns the path and content ID of stem.yaml or stem.yml in directory. They are empty if
// neither file exists, or if it cannot be read. Validation errors are added to errs.
func (s *loadState) selectYAMLFile(
	directory string, entries []tree.Entry, stem string, errs *errorList,
) (filePath, contentID string) {
	matches := findYAMLEntries(entries, stem)
	if len(matches) == 0 {
		return "", ""
	}
	entry := matches[0]
	filePath = path.Join(directory, entry.Name)
	if len(matches) > 1 {
		errs.add(path.Join(directory, matches[1].Name), 1,
			entry.Name+" also exists in this directory, and only one of the two can be used", "merge them into one file")
	}
	if entry.Kind != tree.File {
		var err error
		entry, _, err = s.tree.Stat(filePath)
		if err != nil {
			errs.addReadError(filePath, err)
			return "", ""
		}
	}
	return filePath, entry.ID
}

// guessIntendedName returns the standard file name that name equals or misspells: release.yaml, or the name of a values
// or secrets file. It returns "" if there is none.
func guessIntendedName(name string) string {
	match := yamlLikeNamePattern.FindStringSubmatch(name)
	if match == nil || name == "values.schema.json" {
		return ""
	}
	word, suffix := match[1], match[2]
	stem := findClosestName(word, []string{"values", "secrets", "release"})
	switch {
	case stem == "" || stem == "release" && suffix != "" || computeEditDistance(strings.ToLower(word), stem) > 1:
		return ""
	case suffix == "":
		return stem + ".yaml"
	default:
		return stem + "." + suffix + ".yaml"
	}
}

// checkFileNames reports the files in a release directory that appear to be inputs of the release, but
// are not read because of their names.
func (s *loadState) checkFileNames(directory *releaseDirectory) {
	for _, entry := range directory.entries {
		message, fix := s.checkFileName(entry)
		if message == "" {
			continue
		}
		filePath := path.Join(directory.path, entry.Name)
		if !s.isReferenced(filePath) && !s.isReportedAsUnread(directory.path, filePath) {
			directory.errs.add(filePath, 1, message, fix)
		}
	}
}

// checkFileName returns an empty message if the name of entry is valid, or resembles no input of a release.
func (s *loadState) checkFileName(entry tree.Entry) (message, fix string) {
	stem := getYAMLStem(entry.Name)
	if stem == "release" || stem == "values" || stem == "secrets" || entry.Name == manifestsDirectory {
		return "", ""
	}
	if match := valuesStemPattern.FindStringSubmatch(stem); match != nil {
		baseName, cluster := match[1], match[2]
		switch {
		case s.hasClusterFile(cluster):
			return "", ""
		case cluster == "sops" || cluster == "enc":
			// A name such as secrets.sops.yaml is a common convention for encrypted files, and is not meant as a
			// cluster.
			return "this file name would apply the file only to a cluster named " + quote(cluster),
				formatSuggestion(baseName + ".yaml")
		default:
			return "this file is for the cluster " + quote(cluster) + ", which has no file in clusters/",
				s.suggestCluster(cluster)
		}
	}
	if entry.Kind != tree.File && computeEditDistance(strings.ToLower(entry.Name), manifestsDirectory) <= 1 {
		return "Cairn does not read a directory with this name", formatSuggestion(manifestsDirectory)
	}
	intendedName := guessIntendedName(entry.Name)
	if match := reversedValuesStemPattern.FindStringSubmatch(stem); match != nil {
		cluster, baseName := match[1], match[2]
		if cluster == s.cluster || slices.Contains(s.clusterNames, cluster) {
			intendedName = baseName + "." + cluster + ".yaml"
		}
	}
	if intendedName != "" {
		return "Cairn does not read a file with this name", formatSuggestion(intendedName)
	}
	return "", ""
}
