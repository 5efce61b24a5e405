package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/source/tree"
)

// manifestObject is one Kubernetes object of a manifest file.
type manifestObject struct {
	json []byte
	line int
	// id is zero if any part of it was encrypted, because error messages quote it.
	id objectID
}

type objectID struct{ group, kind, namespace, name string }

// secretsManifestPattern matches the names of manifest files that must be encrypted. It excludes names
// such as secretstore.yaml, which is named after a kind.
var secretsManifestPattern = regexp.MustCompile(`^(?i:secrets)[^a-z]`)

// readManifestFiles reads the manifests directory of a release, if it has one.
func (s *loadState) readManifestFiles(directory *releaseDirectory) {
	if _, ok := tree.FindEntry(directory.entries, manifestsDirectory); !ok {
		return
	}
	manifestsPath := path.Join(directory.path, manifestsDirectory)
	_, resolvedPath, err := s.tree.Stat(manifestsPath)
	if err != nil {
		directory.errs.addReadError(manifestsPath, err)
		return
	}
	s.walkManifests(directory, visitedDirectory{manifestsPath, []string{resolvedPath}})
	directory.checkDuplicateObjects()
}

func (s *loadState) walkManifests(directory *releaseDirectory, current visitedDirectory) {
	entries, err := s.tree.ReadDir(current.getResolvedPath())
	if err != nil {
		directory.errs.addReadError(current.path, err)
	}
	for _, entry := range entries {
		if isHidden(entry.Name) {
			continue
		}
		if subdirectory, ok := s.enterDirectory(current, entry, &directory.errs); ok {
			s.walkManifests(directory, subdirectory)
			continue
		}
		filePath := path.Join(current.path, entry.Name)
		policy := encryptionOptional
		if secretsManifestPattern.MatchString(entry.Name) {
			policy = encryptionRequired
		}
		if entry.Kind == tree.Symlink {
			entry, _, err = s.tree.Stat(filePath)
			if err != nil {
				continue // enterDirectory has reported the error.
			}
		}
		if entry.Kind == tree.File && isManifestName(path.Base(filePath)) {
			file := s.readInputFile(directory, filePath, entry.ID, policy, manifestParser)
			directory.release.manifestFiles = append(directory.release.manifestFiles, file)
		}
	}
}

func (d *releaseDirectory) checkDuplicateObjects() {
	locations := map[objectID]string{}
	for _, file := range d.release.manifestFiles {
		for _, object := range file.objects {
			id := object.id
			if id == (objectID{}) {
				continue
			}
			id.namespace = cmp.Or(id.namespace, d.release.Namespace)
			if previousLocation, isDuplicate := locations[id]; isDuplicate {
				d.errs.addUnlessFull(file.path, object.line,
					id.kind+" "+quote(id.name)+" is also declared at "+previousLocation, "remove or rename one of the two objects")
			}
			locations[id] = fmt.Sprintf("%s:%d", file.path, object.line)
		}
	}
}

var manifestParser = inputParser{name: "manifests", parse: parseManifests}

// parseManifests converts each document with the YAML library that kubectl uses, and pairs the result with
// the document's node, which has the line numbers.
func parseManifests(file *yamlFile) *inputContent {
	content := &inputContent{references: file.findReferences()}
	var jsonDocuments [][]byte
	for _, text := range splitDocuments(file.text) {
		data, err := helmyaml.YAMLToJSON(text)
		if err != nil {
			// An earlier error, such as an invalid key, is the likely cause and has a better message.
			if len(file.errs) == 0 {
				file.addSyntaxError(err)
			}
			return content
		}
		if string(data) != "null" && string(data) != "{}" {
			jsonDocuments = append(jsonDocuments, data)
		}
	}
	for _, document := range file.documents {
		if isEmptyDocument(document) {
			continue
		}
		if len(jsonDocuments) == 0 {
			file.addError(document.Line, "this YAML document has no separator that kubectl recognizes",
				"start it with --- on a line of its own, and end lines with LF or CRLF")
			break
		}
		content.objects = append(content.objects, file.extractObjects(document, jsonDocuments[0])...)
		jsonDocuments = jsonDocuments[1:]
	}
	return content
}

// splitDocuments splits a YAML stream before each document marker.
func splitDocuments(text []byte) [][]byte {
	var documents [][]byte
	documentStart, lineStart := 0, 0
	for line := range bytes.Lines(text) {
		if suffix, ok := bytes.CutPrefix(line, []byte("---")); ok && (len(suffix) == 0 || suffix[0] <= ' ') {
			documents = append(documents, text[documentStart:lineStart])
			documentStart = lineStart
		}
		lineStart += len(line)
	}
	return append(documents, text[documentStart:])
}

// extractObjects returns the object that node represents, or the items if it is a List. data is node as JSON.
func (f *yamlFile) extractObjects(node *yaml.Node, data []byte) []manifestObject {
	var fields map[string]json.RawMessage
	if json.Unmarshal(data, &fields) != nil || fields == nil {
		f.addError(node.Line, "this is "+describeNode(node)+", not a Kubernetes object",
			"write each object as a separate YAML document, separated by --- lines")
		return nil
	}
	apiVersion := getChild(node, "apiVersion")
	kind := getChild(node, "kind")
	items := getChild(node, "items")
	metadata := getChild(node, "metadata")
	name := getChild(metadata, "name")
	namespace := getChild(metadata, "namespace")

	// A masked kind was encrypted and loaded without keys (see isMasked), so it may be any kind.
	mayBeListKind := strings.HasSuffix(kind.Value, "List") || isMasked(kind.Value)
	if kind.Value == "List" || mayBeListKind && !isPresent(name) && isPresent(items) {
		return f.extractListItems(node, items, fields["items"])
	}
	if message := checkObjectIdentity(func(key string) any { return decodeField(fields, key) }); message != "" {
		fix := "set apiVersion, kind and metadata.name, in quotes if they look like numbers or booleans"
		if kind.Value == "Kustomization" && !isPresent(name) {
			fix = "Cairn does not run Kustomize, so commit the output of `kustomize build`, or use patches in release.yaml"
		}
		f.addError(node.Line, message, fix)
		return nil
	}
	object := manifestObject{json: data, line: node.Line}
	isIDSecret := f.isSecret(apiVersion) || f.isSecret(kind) || f.isSecret(name) ||
		isPresent(namespace) && f.isSecret(namespace)
	if !isIDSecret {
		group := apiVersion.Value[:max(strings.Index(apiVersion.Value, "/"), 0)]
		object.id = objectID{group, kind.Value, namespace.Value, name.Value}
	}
	return []manifestObject{object}
}

func (f *yamlFile) extractListItems(list, items *yaml.Node, itemsJSON []byte) []manifestObject {
	var rawItems []json.RawMessage
	if json.Unmarshal(itemsJSON, &rawItems) != nil || len(rawItems) != len(items.Content) {
		f.addError(list.Line, "the items field of this List is missing or is not a list",
			"write its objects as a YAML list under items")
		return nil
	}
	var objects []manifestObject
	for i, item := range items.Content {
		objects = append(objects, f.extractObjects(resolveAlias(item), rawItems[i])...)
	}
	return objects
}

// decodeField decodes one field of an object whose JSON is known to be valid. It returns nil for an absent key.
func decodeField(fields map[string]json.RawMessage, key string) (value any) {
	_ = json.Unmarshal(fields[key], &value)
	return value
}

// checkObjectIdentity returns an error message if a field that identifies an object is missing or is not a
// string, and otherwise "". getField returns a top-level field of the object.
func checkObjectIdentity(getField func(key string) any) string {
	metadata, _ := getField("metadata").(map[string]any)
	fieldNames := [...]string{"apiVersion", "kind", "metadata.name"}
	for i, value := range [...]any{getField("apiVersion"), getField("kind"), metadata["name"]} {
		if text, _ := value.(string); text == "" {
			return "this object's " + fieldNames[i] + " is missing or is not a string"
		}
	}
	if _, isString := metadata["namespace"].(string); !isString && metadata["namespace"] != nil {
		return "this object's metadata.namespace is not a string"
	}
	return ""
}
