package sops

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/safeyaml"
)

// Placeholder is the dummy value with which Mask replaces an encrypted string. It is valid base64 and a valid
// Kubernetes name.
const Placeholder = "cairnplaceholder"

var placeholdersByType = map[string]string{
	"str":   Placeholder,
	"int":   "1",
	"float": "1.5",
	"bool":  "false",
	"time":  "2000-01-01T00:00:00Z",
}

// IsPlaceholder reports whether text is the placeholder of Mask for any type of value.
func IsPlaceholder(text string) bool {
	return slices.Contains(slices.Collect(maps.Values(placeholdersByType)), text)
}

// Mask returns a SOPS file's documents as YAML, with no sops block, no encrypted comments, and a
// placeholder of the same type for each encrypted value. It needs no key, so it cannot check the
// MAC. If the YAML has the layout that sops writes, every key keeps its line number.
func Mask(data []byte) (masked []byte, err error) {
	defer recoverAsError(&err, errInvalidMetadata.Error())
	documents, _, err := loadEncryptedFile(data)
	if err != nil {
		return nil, err
	}
	metadataStartLines := map[int]bool{}
	var reencoded bytes.Buffer
	encoder := yaml.NewEncoder(&reencoded)
	for _, document := range documents {
		if key := stripMetadata(document); key != nil {
			metadataStartLines[key.Line] = true
		}
		if err := maskNode(document); err != nil {
			return nil, err
		}
		if err := encoder.Encode(document); err != nil {
			return nil, errInvalidMetadata
		}
	}
	if err := encoder.Close(); err != nil {
		return nil, errInvalidMetadata
	}
	// Editing the text preserves line numbers, but is correct only for the layout that sops writes.
	if edited := maskText(data, metadataStartLines); hasEqualDocuments(edited, documents) {
		return edited, nil
	}
	return reencoded.Bytes(), nil
}

// MaskContext is like Mask, but has the signature of spec.DecryptFunc, for loading a repository without keys.
func MaskContext(_ context.Context, data []byte) ([]byte, error) { return Mask(data) }

func maskNode(node *yaml.Node) error {
	node.HeadComment, node.LineComment, node.FootComment = "", "", ""
	node.Style &^= yaml.FlowStyle
	if strings.HasPrefix(node.Value, CiphertextPrefix) {
		placeholder, ok := placeholdersByType[getEncryptedType(node)]
		if !ok {
			return fmt.Errorf("the encrypted value on line %d is corrupt; %s", node.Line, restoreFix)
		}
		node.Value = placeholder
		node.Tag = ""
		node.Style = 0
	}
	for _, child := range node.Content {
		if err := maskNode(child); err != nil {
			return err
		}
	}
	return nil
}

var (
	encryptedCommentPattern = regexp.MustCompile(`[ \t]*(?:#|- )[ \t]*ENC\[AES256_GCM,[^\]\s]*,type:comment\]`)
	ciphertextPattern       = regexp.MustCompile(ciphertextExpression)
)

// maskText replaces the lines of the sops blocks with empty lines, removes encrypted comments, and replaces
// encrypted values with placeholders.
func maskText(data []byte, metadataStartLines map[int]bool) []byte {
	lines := strings.Split(string(safeyaml.ConvertToUTF8(data)), "\n")
	isInMetadata := false
	for i, line := range lines {
		isIndented := strings.TrimSpace(line) == "" || line[0] == ' '
		isInMetadata = isInMetadata && isIndented || metadataStartLines[i+1]
		if isInMetadata {
			lines[i] = ""
		} else if strings.Contains(line, CiphertextPrefix) {
			line = encryptedCommentPattern.ReplaceAllString(line, "")
			lines[i] = ciphertextPattern.ReplaceAllStringFunc(line, func(value string) string {
				return placeholdersByType[ciphertextPattern.FindStringSubmatch(value)[1]]
			})
		}
	}
	return []byte(strings.Join(lines, "\n"))
}

func hasEqualDocuments(data []byte, expected []*yaml.Node) bool {
	actual, err := parseDocuments(data)
	return err == nil && slices.EqualFunc(actual, expected, func(actualNode, expectedNode *yaml.Node) bool {
		var actualValue, expectedValue any
		return actualNode.Decode(&actualValue) == nil && expectedNode.Decode(&expectedValue) == nil &&
			reflect.DeepEqual(actualValue, expectedValue)
	})
}
