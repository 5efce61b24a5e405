package sops

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/safeyaml"
)

// CiphertextPrefix is the prefix of each encrypted value.
const CiphertextPrefix = "ENC[AES256_GCM,"

const (
	// metadataKey is the key of the sops block, which holds a file's MAC and its encrypted data key.
	metadataKey = "sops"
	// maxMappingKeyCount limits one mapping, because the duplicate key check that sops enables in the YAML
	// library takes quadratic time.
	maxMappingKeyCount = 10_000
	// ciphertextExpression matches an encrypted value or comment, and captures its type.
	ciphertextExpression = `ENC\[AES256_GCM,[^\]\s]*,type:(\w+)\]`
)

var (
	encryptedValuePattern = regexp.MustCompile(`^` + ciphertextExpression + `$`)
	errorLinePattern      = regexp.MustCompile(`line \d+`)
)

// IsEncrypted reports whether data, in YAML or JSON, is a SOPS file. A file with ciphertext counts even if it has no
// sops block or does not parse. Decryption then reports the error, and ciphertext is never used as a value. For most
// unencrypted files, it costs one substring search.
func IsEncrypted(data []byte) bool {
	text := safeyaml.ConvertToUTF8(data)
	if !bytes.Contains(text, []byte(CiphertextPrefix)) {
		return false
	}
	documents, _, err := safeyaml.Parse(text)
	return err != nil || slices.ContainsFunc(documents, containsCiphertext) // The MAC in a sops block is ciphertext.
}

func containsCiphertext(node *yaml.Node) bool {
	return strings.HasPrefix(node.Value, CiphertextPrefix) || slices.ContainsFunc(node.Content, containsCiphertext)
}

// parseDocuments returns the root node of each document, or an error if data is not safe to pass to sops.
func parseDocuments(data []byte) ([]*yaml.Node, error) {
	documents, _, err := safeyaml.Parse(data)
	if _, isLimitError := errors.AsType[*safeyaml.LimitError](err); isLimitError {
		return nil, err
	}
	if err != nil {
		location := errorLinePattern.FindString(err.Error()) // The rest of the message may quote a value.
		if location != "" {
			location = " near " + location
		}
		return nil, fmt.Errorf("the file is not valid YAML or JSON%s, possibly because of a merge conflict; %s",
			location, restoreFix)
	}
	return documents, checkKeys(documents)
}

// checkKeys limits the size of mappings and rejects duplicate keys. The YAML library would allocate an
// error for each pair of duplicates.
func checkKeys(nodes []*yaml.Node) error {
	for _, node := range nodes {
		if node.Kind == yaml.MappingNode {
			if len(node.Content) > 2*maxMappingKeyCount {
				return fmt.Errorf("the mapping on line %d has more than %d keys; split it", node.Line, maxMappingKeyCount)
			}
			seenKeys := map[string]bool{}
			for pair := range slices.Chunk(node.Content, 2) {
				if seenKeys[pair[0].Value] {
					return fmt.Errorf("the key on line %d is a duplicate, possibly from an incorrect merge; %s",
						pair[0].Line, restoreFix)
				}
				seenKeys[pair[0].Value] = true
			}
		}
		if err := checkKeys(node.Content); err != nil {
			return err
		}
	}
	return nil
}

// getEncryptedType returns the type of an encrypted value, or "" for any other node.
func getEncryptedType(node *yaml.Node) string {
	if match := encryptedValuePattern.FindStringSubmatch(node.Value); match != nil {
		return match[1]
	}
	return ""
}

// stripMetadata removes the sops block from document, and the comments that sops stores as list items. It
// returns the key node of the block, or nil.
func stripMetadata(document *yaml.Node) (key *yaml.Node) {
	removeCommentItems(document)
	for i := 0; document.Kind == yaml.MappingNode && i < len(document.Content); i += 2 {
		if key := document.Content[i]; key.Value == metadataKey && containsCiphertext(document.Content[i+1]) {
			document.Content = slices.Delete(document.Content, i, i+2)
			return key
		}
	}
	return nil
}

func removeCommentItems(node *yaml.Node) {
	if node.Kind == yaml.SequenceNode {
		node.Content = slices.DeleteFunc(node.Content, func(item *yaml.Node) bool {
			return getEncryptedType(item) == "comment"
		})
	}
	for _, child := range node.Content {
		removeCommentItems(child)
	}
}
