package spec

import (
	"path"
	"strings"

	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/source/tree"
)

// readValuesFiles reads the values files of a release, in order of increasing precedence.
func (s *loadState) readValuesFiles(directory *releaseDirectory) {
	for i, writtenPath := range directory.parsed.Values {
		fieldPath := joinItemPath("values", i)
		// An item that could not be decoded is empty, and the decoder has reported it.
		if writtenPath == "" && directory.parsed.isPartial {
			continue
		}
		entry, resolvedPath, err := s.resolvePath(directory.path, writtenPath)
		switch {
		case strings.Contains(writtenPath, "://"):
			directory.addFieldError(fieldPath, "a values file cannot be a URL",
				"commit the file to the repository, and list its path")
		case err != nil:
			directory.addFieldError(fieldPath,
				"the values file "+quote(writtenPath)+" cannot be read: "+describeReadError(err),
				s.suggestPath(directory.path, writtenPath, err))
		case entry.Kind != tree.File:
			directory.addFieldError(fieldPath, quote(writtenPath)+" is a directory",
				"list each values file in it separately")
		default:
			s.addValuesFile(directory, writtenPath, resolvedPath, entry.ID)
		}
	}
	for _, stem := range []string{"values", "secrets", "values." + s.cluster, "secrets." + s.cluster} {
		filePath, contentID := s.selectYAMLFile(directory.path, directory.entries, stem, &directory.errs)
		if filePath != "" {
			s.addValuesFile(directory, filePath, filePath, contentID)
		}
	}
}

// addValuesFile reads a values file and appends it to the release. It requires encryption if either writtenPath or
// resolvedPath has the name of a secrets file. The two differ for a symbolic link.
func (s *loadState) addValuesFile(directory *releaseDirectory, writtenPath, resolvedPath, contentID string) {
	policy := encryptionOptional
	if isSecretsFile(writtenPath) || isSecretsFile(resolvedPath) {
		policy = encryptionRequired
	}
	file := s.readInputFile(directory, resolvedPath, contentID, policy, valuesParser)
	directory.release.valuesFiles = append(directory.release.valuesFiles, file)
}

func isSecretsFile(filePath string) bool {
	return strings.HasPrefix(strings.ToLower(path.Base(filePath)), "secrets")
}

var valuesParser = inputParser{name: "values", parse: parseValues}

func parseValues(file *yamlFile) *inputContent {
	content := &inputContent{references: file.findReferences()}
	if file.getSingleMapping() != nil && len(file.errs) == 0 {
		var err error
		content.valuesJSON, err = helmyaml.YAMLToJSON(file.text)
		if err != nil {
			file.addSyntaxError(err)
		}
	}
	return content
}
