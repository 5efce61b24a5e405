package spec

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/safeyaml"
	"cairn.dev/cairn/agent/secret/sops"
)

// encryptionPolicy specifies whether a file must, may or must not be encrypted with SOPS.
type encryptionPolicy string

const (
	encryptionForbidden encryptionPolicy = "forbidden"
	encryptionOptional  encryptionPolicy = "optional"
	encryptionRequired  encryptionPolicy = "required"
)

// readYAMLFile reads, decrypts and parses the file at filePath. It reports whether the file's documents are safe to
// traverse, which means that they were parsed within the limits of package safeyaml. Validation errors are recorded in
// the returned file.
func (s *loadState) readYAMLFile(filePath string, policy encryptionPolicy) (*yamlFile, bool) {
	file := &yamlFile{}
	data, err := s.tree.ReadFile(filePath)
	if err != nil {
		file.addError(0, "cannot be read: "+describeReadError(err), "")
		return file, false
	}
	data = safeyaml.ConvertToUTF8(data)
	isEncrypted := sops.IsEncrypted(data)
	switch {
	case !isEncrypted && policy == encryptionRequired:
		file.addError(1, "a secrets file must be encrypted, but this one has no sops block",
			"run `sops encrypt --in-place` on it, and rotate any secret that was pushed in plaintext")
		return file, false
	case !isEncrypted:
		return file, file.parse(data, nil)
	case policy == encryptionForbidden:
		file.addError(1, "this file must not be encrypted",
			"decrypt it, and move its secrets to a release's secrets.yaml or to the cluster file")
		return file, false
	case s.abortErr != nil:
		// The result will be discarded, so do not wait for decryption to fail again.
		return file, false
	case s.decrypt == nil:
		file.addError(1, "the file is encrypted, but no decryption key is configured", "pass one with --key-file")
		return file, false
	}

	plaintext, err := s.decrypt(data)
	if retry.IsTransient(err) {
		s.abortErr = fmt.Errorf("%s: cannot be decrypted: %w", filePath, err)
	}
	if err != nil {
		file.addError(1, "cannot be decrypted: "+err.Error(), "")
		return file, false
	}
	isTraversable := file.parse(plaintext, data)
	file.checkEncryption(policy)
	return file, isTraversable
}

// checkEncryption detects two misconfigurations for which sops reports success.
func (f *yamlFile) checkEncryption(policy encryptionPolicy) {
	switch {
	case f.isEncryptedAsBinary():
		f.addError(1, "sops encrypted this file as binary data, not as YAML",
			"re-encrypt it with a .yaml file extension, or with --input-type yaml --output-type yaml")
	case policy == encryptionRequired && slices.ContainsFunc(f.documents, containsEncryptableValue) &&
		!slices.ContainsFunc(f.documents, f.containsSecret):
		f.addError(1, "a secrets file must be encrypted, but sops left every value of this one in plaintext",
			"correct the rule (such as encrypted_regex) in .sops.yaml, re-encrypt the file, and rotate any secret that was pushed")
	}
}

// isEncryptedAsBinary reports whether the file has the binary format of sops: JSON whose only key, data, holds a
// string.
func (f *yamlFile) isEncryptedAsBinary() bool {
	return len(f.documents) == 1 && len(f.documents[0].Content) == 2 &&
		getChild(f.documents[0], "data").Tag == "!!str" && json.Valid(f.ciphertext)
}

// containsEncryptableValue reports whether node contains a value other than null or "". SOPS never encrypts those two.
func containsEncryptableValue(node *yaml.Node) bool {
	if node.Kind == yaml.MappingNode {
		return slices.ContainsFunc(listEntries(node), func(entry mappingEntry) bool {
			return containsEncryptableValue(entry.value)
		})
	}
	return node.Value != "" && !isNull(node) || slices.ContainsFunc(node.Content, containsEncryptableValue)
}

// isSecret reports whether the scalar node was encrypted in the stored file.
func (f *yamlFile) isSecret(node *yaml.Node) bool { return f.isEncrypted && !f.unencryptedNodes[node] }

// containsSecret reports whether node, or any scalar below it, was encrypted in the stored file.
func (f *yamlFile) containsSecret(node *yaml.Node) bool {
	node = resolveAlias(node)
	return node.Kind == yaml.ScalarNode && f.isSecret(node) || slices.ContainsFunc(node.Content, f.containsSecret)
}

// alignWithCiphertext copies the line numbers from the tree storedNode to the corresponding nodes of the tree
// decryptedNode, because errors must refer to the file as it is committed. It also fills f.unencryptedNodes.
func (f *yamlFile) alignWithCiphertext(decryptedNode, storedNode *yaml.Node) {
	decryptedNode.Line = storedNode.Line
	if decryptedNode.Kind == yaml.ScalarNode && storedNode.Kind == yaml.ScalarNode && decryptedNode.Value == storedNode.Value {
		f.unencryptedNodes[decryptedNode] = true
	}
	// SOPS preserves the order of keys and items, and stores a comment inside a list as an item.
	storedChildren := slices.DeleteFunc(slices.Clone(storedNode.Content), func(child *yaml.Node) bool {
		return storedNode.Kind == yaml.SequenceNode && strings.HasSuffix(child.Value, ",type:comment]")
	})
	// Decryption removes the sops block, so it has no counterpart in decryptedNode.
	for i := 0; storedNode.Kind == yaml.MappingNode && i < len(storedChildren); i += 2 {
		if storedChildren[i].Value == "sops" && len(storedChildren) > len(decryptedNode.Content) {
			storedChildren = slices.Delete(storedChildren, i, i+2)
		}
	}
	for i := range min(len(storedChildren), len(decryptedNode.Content)) {
		f.alignWithCiphertext(decryptedNode.Content[i], storedChildren[i])
	}
}
