package spec

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/safeyaml"
	"cairn.dev/cairn/agent/secret/sops"
)

// yamlFile is a file that is being parsed. Its nodes provide the line numbers and the text as written. The
// type of a value is determined by the library that Helm and kubectl use, which implements YAML 1.1.
type yamlFile struct {
	text        []byte
	documents   []*yaml.Node
	size        safeyaml.Size
	errs        errorList
	isEncrypted bool
	// ciphertext is the stored form of an encrypted file.
	ciphertext []byte
	// unencryptedNodes holds the scalars of an encrypted file that are readable without a key.
	unencryptedNodes map[*yaml.Node]bool
}

func (f *yamlFile) addError(line int, message, fix string) {
	f.errs.addUnlessFull("", line, message, fix)
}

// parse parses and validates text. If ciphertext is not nil, text is its decrypted form. It reports whether the
// documents are safe to traverse, which means that they were parsed within the limits of package safeyaml. That can be
// true even if there are validation errors.
func (f *yamlFile) parse(text, ciphertext []byte) bool {
	f.text = text
	f.ciphertext = ciphertext
	f.isEncrypted = ciphertext != nil
	var err error
	f.documents, f.size, err = safeyaml.Parse(text)
	if limitError, ok := errors.AsType[*safeyaml.LimitError](err); ok {
		f.addError(limitError.Line, limitError.Message, limitError.Fix)
		return false
	}
	if err != nil {
		f.addSyntaxError(err)
		return false
	}
	if f.isEncrypted {
		f.unencryptedNodes = map[*yaml.Node]bool{}
		// If ciphertext does not parse, the line numbers refer to text, and every node is secret.
		storedDocuments, _, _ := safeyaml.Parse(ciphertext)
		for i := range min(len(storedDocuments), len(f.documents)) {
			f.alignWithCiphertext(f.documents[i], storedDocuments[i])
		}
	}
	for _, document := range f.documents {
		walkNodes(document, f.checkNode)
	}
	return true
}

// getSingleMapping returns the file's first document, or nil if that is absent or is not a mapping. It adds
// an error for a document of another kind, and for each further document that is not empty.
func (f *yamlFile) getSingleMapping() *yaml.Node {
	for i, document := range f.documents {
		if isEmptyDocument(document) {
			continue
		}
		if i > 0 {
			f.addError(document.Line, "another YAML document starts here, but this file must contain only one",
				"remove the --- above it, or move it to a separate file")
		} else if document.Kind != yaml.MappingNode {
			f.addError(document.Line, "the file contains "+describeNode(document)+", not a YAML mapping",
				"write it as key: value lines")
		}
	}
	if len(f.documents) == 0 || f.documents[0].Kind != yaml.MappingNode {
		return nil
	}
	return f.documents[0]
}

func (f *yamlFile) checkNode(node *yaml.Node) {
	switch {
	case node.Kind == yaml.MappingNode:
		f.checkKeys(node)
	case strings.Contains(node.Value, sops.CiphertextPrefix):
		f.addError(node.Line, "this value is SOPS ciphertext that cannot be decrypted here",
			"add the secret to an encrypted values, manifest or cluster file with `sops edit` instead")
	case node.Tag == "!!float" && strings.ContainsAny(node.Value, "nN"): // Only .inf and .nan contain an n.
		f.addError(node.Line, "YAML parses this value as infinity or NaN, which JSON cannot represent",
			"put it in quotes")
	}
}

func (f *yamlFile) checkKeys(mapping *yaml.Node) {
	lineByKey := make(map[string]int, len(mapping.Content)/2)
	for i := 0; i < len(mapping.Content); i += 2 {
		key := resolveAlias(mapping.Content[i])
		line := mapping.Content[i].Line
		if key.Kind != yaml.ScalarNode || isNull(key) {
			f.addError(line, "a key on this line is "+describeNode(key)+", not a string",
				"if it is text such as {{ x }}, put it in quotes")
			continue
		}
		if isUnquoted(key) && strings.IndexAny(key.Value, invisibleCharacters) == 0 {
			f.addError(line, "the key "+quote(key.Value)+" starts with an invisible character, which is not valid indentation",
				invisibleCharacterFix)
		}
		if isMergeKey(key) {
			for _, source := range listMergeSources(mapping.Content[i+1]) {
				if source.Kind != yaml.MappingNode {
					f.addError(line, "<< cannot merge "+describeNode(source),
						"use an alias of a mapping, such as *defaults")
				}
			}
			continue
		}
		canonicalKey := canonicalizeKey(key)
		if previousLine, isDuplicate := lineByKey[canonicalKey]; isDuplicate {
			fix := "remove one of the two keys, or merge their values"
			if canonicalKey != key.Value {
				fix = "YAML parses it as " + canonicalKey + ", so put it in quotes"
			}
			f.addError(line, fmt.Sprintf("the key %s is already defined on line %d", quote(key.Value), previousLine), fix)
		}
		lineByKey[canonicalKey] = line
	}
}

func isUnquoted(scalar *yaml.Node) bool { return scalar.Style == 0 }

// nonStringScalarPattern matches every unquoted scalar that YAML 1.1 may parse as a number or a boolean.
var nonStringScalarPattern = regexp.MustCompile(`^(?i:[-+.0-9][-+.\w]*|y|n|yes|no|on|off|true|false)$`)

// canonicalizeKey returns key as Helm parses it. For example, on and yes both become "true".
func canonicalizeKey(key *yaml.Node) string {
	if isUnquoted(key) && nonStringScalarPattern.MatchString(key.Value) {
		var mapping map[string]any
		if helmyaml.Unmarshal([]byte(key.Value+": 0"), &mapping) == nil {
			for canonicalKey := range mapping {
				return canonicalKey
			}
		}
	}
	return key.Value
}
