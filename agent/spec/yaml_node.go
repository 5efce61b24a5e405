package spec

import "go.yaml.in/yaml/v3"

// walkNodes calls visit for node and each of its descendants, without following aliases.
func walkNodes(node *yaml.Node, visit func(*yaml.Node)) {
	visit(node)
	for _, child := range node.Content {
		walkNodes(child, visit)
	}
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// isPresent reports whether getChild found node.
func isPresent(node *yaml.Node) bool { return node.Kind != 0 }

func isNull(node *yaml.Node) bool { return node.Kind == yaml.ScalarNode && node.Tag == "!!null" }

func isMergeKey(node *yaml.Node) bool { return node.Tag == "!!merge" }

// isEmptyDocument reports whether node is null or {}, which is how SOPS writes an empty document.
func isEmptyDocument(node *yaml.Node) bool {
	return isNull(node) || node.Kind == yaml.MappingNode && len(node.Content) == 0
}

// describeNode returns the kind of node for use in a message.
func describeNode(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a mapping"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case isNull(node):
		return "empty"
	}
	return "a single value"
}

// listMergeSources returns the nodes that a merge key (<<) merges. value is the value of that key.
func listMergeSources(value *yaml.Node) []*yaml.Node {
	value = resolveAlias(value)
	if value.Kind != yaml.SequenceNode {
		return []*yaml.Node{value}
	}
	var sources []*yaml.Node
	for _, item := range value.Content {
		sources = append(sources, resolveAlias(item))
	}
	return sources
}

type mappingEntry struct{ key, value *yaml.Node }

// listEntries returns the mapping's own entries, followed by the entries that its merge keys (<<) add. Only the first
// entry with each key is kept. It returns nil if the node is not a mapping.
func listEntries(mapping *yaml.Node) []mappingEntry {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	var ownEntries, mergedEntries []mappingEntry
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := resolveAlias(mapping.Content[i]), resolveAlias(mapping.Content[i+1])
		if !isMergeKey(key) {
			ownEntries = append(ownEntries, mappingEntry{key, value})
			continue
		}
		for _, source := range listMergeSources(value) {
			mergedEntries = append(mergedEntries, listEntries(source)...)
		}
	}
	var entries []mappingEntry
	seenKeys := map[string]bool{}
	for _, entry := range append(ownEntries, mergedEntries...) {
		if entry.key.Kind == yaml.ScalarNode && !seenKeys[entry.key.Value] {
			seenKeys[entry.key.Value] = true
			entries = append(entries, entry)
		}
	}
	return entries
}

// getChild returns the value of key in mapping. If there is none, it returns a zero node, never nil.
func getChild(mapping *yaml.Node, key string) *yaml.Node {
	for _, entry := range listEntries(mapping) {
		if entry.key.Value == key {
			return entry.value
		}
	}
	return &yaml.Node{}
}

// marshalNormalized returns node as an equivalent, self-contained YAML document.
func marshalNormalized(node *yaml.Node) ([]byte, error) { return yaml.Marshal(normalizeNode(node)) }

// normalizeNode returns a copy of node with aliases and merge keys expanded, and without comments or layout.
func normalizeNode(node *yaml.Node) *yaml.Node {
	node = resolveAlias(node)
	normalized := &yaml.Node{Kind: node.Kind, Tag: node.Tag, Value: node.Value, Style: node.Style & yaml.TaggedStyle}
	switch {
	case node.Kind == yaml.MappingNode:
		for _, entry := range listEntries(node) {
			normalized.Content = append(normalized.Content, normalizeNode(entry.key), normalizeNode(entry.value))
		}
	case node.Kind == yaml.SequenceNode:
		for _, item := range node.Content {
			normalized.Content = append(normalized.Content, normalizeNode(item))
		}
	case isNull(node):
		normalized.Value = "null"
	case node.Style&^yaml.TaggedStyle != 0:
		// A quoted or block scalar must remain a string.
		normalized.Style |= yaml.DoubleQuotedStyle
	}
	return normalized
}
