package spec

import "cairn.dev/cairn/agent/safeyaml"

// inputFile is a values file or a manifest file of a release.
type inputFile struct {
	path, contentID string
	*inputContent
}

// inputContent is the parsed content of an inputFile. It is stored as JSON, which is compact and decodes
// to an independent copy.
type inputContent struct {
	// valuesJSON is set for a values file, and objects for a manifest file.
	valuesJSON  []byte
	objects     []manifestObject
	references  []variableReference
	size        safeyaml.Size
	isEncrypted bool
	// ciphertext is the stored form of an encrypted values file.
	ciphertext []byte
	errs       errorList
}

// inputParser converts a YAML file to its content. name distinguishes its results in the cache.
type inputParser struct {
	name  string
	parse func(*yamlFile) *inputContent
}

// readInputFile parses one file of a release, and adds its validation errors to directory. After the release has
// exceeded the size limit of safeyaml.Size.Add, further files are treated as empty.
func (s *loadState) readInputFile(
	directory *releaseDirectory, filePath, contentID string, policy encryptionPolicy, parser inputParser,
) inputFile {
	if directory.isOversized {
		return inputFile{filePath, contentID, &inputContent{}}
	}
	content := parseCached(s, parser.name+"/"+string(policy), contentID, func() (*inputContent, bool) {
		content := &inputContent{}
		file, isTraversable := s.readYAMLFile(filePath, policy)
		if isTraversable {
			content = parser.parse(file)
		}
		content.size = file.size
		content.isEncrypted = file.isEncrypted
		content.errs = file.errs
		if content.valuesJSON != nil {
			content.ciphertext = file.ciphertext
		}
		return content, len(content.errs) == 0
	})
	directory.errs.addContentErrors(filePath, content.errs)
	directory.isOversized = !directory.release.inputSize.Add(content.size)
	if directory.isOversized {
		directory.errs.add(filePath, 0,
			"with this file, the release's values and manifests exceed the limit of "+safeyaml.LimitDescription,
			"split the release")
	}
	return inputFile{filePath, contentID, content}
}
