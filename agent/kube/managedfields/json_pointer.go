package managedfields

import (
	"slices"
	"strconv"
	"strings"
)

// jsonPointer holds the reference tokens of an RFC 6901 JSON pointer: map keys, and list indexes in decimal.
type jsonPointer []string

// parsePointers parses the string form of each JSON pointer in texts. The pointer "" refers to the whole object.
func parsePointers(texts []string) []jsonPointer {
	pointers := make([]jsonPointer, len(texts))
	for i, text := range texts {
		if text == "" {
			continue
		}
		for token := range strings.SplitSeq(strings.TrimPrefix(text, "/"), "/") {
			pointers[i] = append(pointers[i], strings.ReplaceAll(strings.ReplaceAll(token, "~1", "/"), "~0", "~"))
		}
	}
	return pointers
}

// isWithin reports whether p equals ancestor or refers to one of its descendants.
func (p jsonPointer) isWithin(ancestor jsonPointer) bool {
	return len(p) >= len(ancestor) && slices.Equal(p[:len(ancestor)], ancestor)
}

func (p jsonPointer) isWithinAny(ancestors []jsonPointer) bool {
	return slices.ContainsFunc(ancestors, p.isWithin)
}

// getValue returns the value at p in root, and whether it exists.
func (p jsonPointer) getValue(root any) (any, bool) {
	node := root
	for _, token := range p {
		child, exists := getChild(node, token)
		if !exists {
			return nil, false
		}
		node = child
	}
	return node, true
}

// replaceValue overwrites the value at p in root, which must exist.
func (p jsonPointer) replaceValue(root, newValue any) {
	parent, _ := p[:len(p)-1].getValue(root)
	switch parent := parent.(type) {
	case map[string]any:
		parent[p[len(p)-1]] = newValue
	case []any:
		index, _ := strconv.Atoi(p[len(p)-1])
		parent[index] = newValue
	}
}

// removeValue deletes the value at p in root, which must exist.
func (p jsonPointer) removeValue(root any) {
	parentPointer := p[:len(p)-1]
	parent, _ := parentPointer.getValue(root)
	switch parent := parent.(type) {
	case map[string]any:
		delete(parent, p[len(p)-1])
	case []any:
		index, _ := strconv.Atoi(p[len(p)-1])
		parentPointer.replaceValue(root, slices.Delete(parent, index, index+1))
	}
}

// getChild returns the map value or list item of node that token refers to, and whether it exists.
func getChild(node any, token string) (any, bool) {
	switch node := node.(type) {
	case map[string]any:
		child, exists := node[token]
		return child, exists
	case []any:
		if index, err := strconv.Atoi(token); err == nil && index >= 0 && index < len(node) {
			return node[index], true
		}
	}
	return nil, false
}

// getChildren returns the child at token of each of nodes that has one.
func getChildren(nodes []any, token string) (children []any) {
	for _, node := range nodes {
		if child, exists := getChild(node, token); exists {
			children = append(children, child)
		}
	}
	return children
}
