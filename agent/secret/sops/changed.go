package sops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"

	"cairn.dev/cairn/agent/safeyaml"
)

// ListChangedPaths returns the sorted paths of the values that were added, removed or changed between two
// versions of a file, such as db.password or hosts[0]. Paths in the second document start with
// "#2.", and so on. Either version may be empty or unencrypted.
//
// It compares ciphertext, so it needs no key. `sops edit` and `sops set` preserve the ciphertext of
// unchanged values, whereas encrypting the file again changes all of it.
func ListChangedPaths(before, after []byte) ([]string, error) {
	previous, err := collectLeaves(before)
	if err != nil {
		return nil, fmt.Errorf("old version: %w", err)
	}
	current, err := collectLeaves(after)
	if err != nil {
		return nil, fmt.Errorf("new version: %w", err)
	}
	union := maps.Clone(previous)
	maps.Copy(union, current)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(union)), func(path string) bool {
		return slices.Equal(previous[path], current[path])
	}), nil
}

// IsReencrypted reports whether two versions of a SOPS file have different data keys. The data key encrypts all values
// of a file, so every encrypted value then appears to have changed. A change of recipients alone does not count.
func IsReencrypted(before, after []byte) bool {
	previous, current := collectCiphertexts(before), collectCiphertexts(after)
	return previous.Len() > 0 && current.Len() > 0 && previous.Intersection(current).Len() == 0
}

// collectCiphertexts returns a file's encrypted values and each encrypted copy of its data key.
func collectCiphertexts(data []byte) (ciphertexts sets.Set[string]) {
	defer recoverAsError(new(error), "") // If the sops library panics, the error is discarded.
	_, tree, err := loadEncryptedFile(data)
	if err != nil {
		return nil
	}
	ciphertexts = sets.New(ciphertextPattern.FindAllString(string(safeyaml.ConvertToUTF8(data)), -1)...)
	for _, key := range slices.Concat(tree.Metadata.KeyGroups...) {
		ciphertexts.Insert(string(key.EncryptedDataKey()))
	}
	return ciphertexts
}

// leafValues holds the values at each path. There can be several, since keys may contain dots.
type leafValues map[string][]string

func collectLeaves(data []byte) (leafValues, error) {
	documents, err := parseDocuments(data)
	leaves := leafValues{}
	for i, document := range documents {
		stripMetadata(document)
		if len(document.Content) == 0 {
			continue
		}
		prefix := ""
		if i > 0 {
			prefix = fmt.Sprintf("#%d", i+1)
		}
		leaves.addLeaves(prefix, document)
	}
	return leaves, err
}

func (l leafValues) addLeaves(path string, node *yaml.Node) {
	switch {
	case node.Kind == yaml.AliasNode:
		l.addLeaves(path, node.Alias)
	case len(node.Content) == 0:
		path = strings.TrimPrefix(path, ".")
		l[path] = append(l[path], node.ShortTag()+" "+node.Value)
	case node.Kind == yaml.SequenceNode:
		for i, item := range node.Content {
			l.addLeaves(fmt.Sprintf("%s[%d]", path, i), item)
		}
	default:
		for pair := range slices.Chunk(node.Content, 2) {
			l.addLeaves(path+"."+pair[0].Value, pair[1])
		}
	}
}
