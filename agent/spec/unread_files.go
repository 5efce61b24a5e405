package spec

import (
	"bytes"
	"path"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/safeyaml"
	"cairn.dev/cairn/agent/source/tree"
)

// toolAPIGroups lists the API groups of tool configuration files. Such a file has an apiVersion and a kind, but is not
// an object for a cluster.
var toolAPIGroups = []string{
	"backstage.io",        // catalog-info.yaml
	"chainsaw.kyverno.io", // Chainsaw tests
	"cli.kyverno.io",      // Kyverno CLI tests
	"kind.x-k8s.io",       // kind clusters
	"kuttl.dev",           // KUTTL tests
	"skaffold",            // skaffold.yaml
}

// The following patterns match an object in a file that is not valid YAML, such as a template outside any chart.
var (
	apiVersionLinePattern = regexp.MustCompile(`(?m)^apiVersion:`)
	kindLinePattern       = regexp.MustCompile(`(?m)^kind:`)
)

// unreadFile is a file in a tier that declares Kubernetes objects at a path where Cairn reads none.
type unreadFile struct {
	path            string
	isKustomization bool
}

// recordUnreadFiles records the files among entries that declare objects. directory is in a tier, and in
// no chart. releasePath is the directory of the release that contains it, or noRelease.
func (s *loadState) recordUnreadFiles(directory string, entries []tree.Entry, releasePath string) {
	var files []unreadFile
	for _, entry := range entries {
		isKustomization := entry.Name == "Kustomization" || strings.EqualFold(getYAMLStem(entry.Name), "kustomization")
		isInput := directory == releasePath && s.isReleaseInput(entry.Name)
		if entry.Kind == tree.Dir || isInput || !isKustomization && !isManifestName(entry.Name) {
			continue
		}
		file := path.Join(directory, entry.Name)
		if isKustomization || s.isObjectFile(file) {
			files = append(files, unreadFile{file, isKustomization})
		}
	}
	if len(files) > 0 {
		s.unreadFiles[releasePath] = append(s.unreadFiles[releasePath], files...)
	}
}

// isReleaseInput reports whether a file of this name in a release's directory is read on some cluster.
func (s *loadState) isReleaseInput(name string) bool {
	stem := getYAMLStem(name)
	match := valuesStemPattern.FindStringSubmatch(stem)
	return stem == "release" || match != nil && (match[2] == "" || s.hasClusterFile(match[2]))
}

// isObjectFile reports whether file declares a Kubernetes object. It decrypts nothing, because SOPS leaves the keys
// apiVersion and kind readable.
func (s *loadState) isObjectFile(file string) bool {
	entry, _, err := s.tree.Stat(file)
	if err != nil {
		return false
	}
	return parseCached(s, "object", entry.ID, func() (bool, bool) {
		data, err := s.tree.ReadFile(file)
		return err == nil && declaresObject(safeyaml.ConvertToUTF8(data)), err == nil
	})
}

func declaresObject(text []byte) bool {
	if !bytes.Contains(text, []byte("apiVersion")) {
		return false
	}
	documents, _, err := safeyaml.Parse(text)
	if err != nil {
		return apiVersionLinePattern.Match(text) && kindLinePattern.Match(text)
	}
	return slices.ContainsFunc(documents, func(document *yaml.Node) bool {
		apiVersion := getChild(document, "apiVersion")
		group, _, _ := strings.Cut(apiVersion.Value, "/")
		return isPresent(apiVersion) && isPresent(getChild(document, "kind")) && !slices.Contains(toolAPIGroups, group)
	})
}

// reportUnreadFiles adds a validation error for each file in s.unreadFiles[releasePath], unless a release or a symbolic
// link references the file. noRelease selects the files outside every release.
func (s *loadState) reportUnreadFiles(releasePath string, validationErrors *errorList) {
	destination := "the manifests/ directory next to a release.yaml, which may be empty"
	if releasePath != noRelease {
		destination = path.Join(releasePath, manifestsDirectory) + "/"
	}
	const alternative = ", or out of the tiers if Cairn should not apply it"
	for _, file := range s.unreadFiles[releasePath] {
		isInReportedDirectory := slices.ContainsFunc(*validationErrors, func(reported ValidationError) bool {
			return strings.HasPrefix(file.path, reported.File+"/")
		})
		if isInReportedDirectory || s.isReferenced(file.path) || s.isLinkedContent(file.path) {
			continue
		}
		if file.isKustomization {
			validationErrors.addUnlessFull(file.path, 1,
				"Cairn does not run Kustomize, so nothing applies this kustomization",
				"commit the output of `kustomize build` to "+destination+", and move its inputs out of the tiers")
		} else {
			validationErrors.addUnlessFull(file.path, 1, "nothing applies the Kubernetes object in this file",
				"move the file into "+destination+alternative)
		}
	}
}

// isReportedAsUnread reports whether reportUnreadFiles covers file, so that its name needs no second error.
func (s *loadState) isReportedAsUnread(releasePath, file string) bool {
	return slices.ContainsFunc(s.unreadFiles[releasePath], func(unread unreadFile) bool { return unread.path == file })
}

// isLinkedContent reports whether a symbolic link in a chart or a manifests directory leads to file, or to
// a directory above it.
func (s *loadState) isLinkedContent(file string) bool {
	if s.linkTargets == nil {
		s.linkTargets = map[string]bool{}
		s.collectLinkTargets(s.root, false, map[linkSearchKey]bool{})
	}
	for name := s.resolveParentPath(".", file); name != "." && name != "/"; name = path.Dir(name) {
		if s.linkTargets[name] {
			return true
		}
	}
	return false
}

type linkSearchKey struct {
	resolvedPath string
	isContent    bool
}

// collectLinkTargets fills s.linkTargets from directory and below. isContent is true in a chart or a
// manifests directory. It skips unreadable paths, which the code that needs them reports.
func (s *loadState) collectLinkTargets(directory string, isContent bool, visited map[linkSearchKey]bool) {
	_, resolvedPath, _ := s.tree.Stat(directory)
	key := linkSearchKey{resolvedPath, isContent}
	entries, err := s.tree.ReadDir(directory)
	if err != nil || visited[key] || len(visited) > maxVisitedDirectoryCount {
		return
	}
	visited[key] = true
	isContent = isContent || isChartDirectory(entries)
	for _, entry := range entries {
		if entry.Kind == tree.File || isHidden(entry.Name) {
			continue
		}
		name := path.Join(resolvedPath, entry.Name)
		isEntryContent := isContent || entry.Name == manifestsDirectory
		if entry.Kind == tree.Symlink && isEntryContent {
			if _, target, err := s.tree.Stat(name); err == nil {
				s.linkTargets[target] = true
			}
		}
		s.collectLinkTargets(name, isEntryContent, visited)
	}
}
