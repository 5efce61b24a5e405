package managedfields

import (
	"slices"
	"strconv"

	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v7/value"
)

// listLeaves returns the members of fields that have no children. It returns a slice because the iterator of
// Set.All panics if a loop over it ends early.
func listLeaves(fields *fieldpath.Set) (paths []fieldpath.Path) {
	fields.Leaves().Iterate(func(path fieldpath.Path) { paths = append(paths, path.Copy()) })
	return paths
}

// resolvePath converts path to a pointer into root, and reports whether root has a value there. The pointer has one
// token for each element of path. A path identifies list items by key, so it can resolve to different indexes in
// different objects.
func resolvePath(root any, path fieldpath.Path) (jsonPointer, bool) {
	var pointer jsonPointer
	node := root
	for _, element := range path {
		var token string
		if isListElement(element) {
			list, _ := node.([]any)
			token = strconv.Itoa(findItemIndex(list, element))
		} else {
			token = *element.FieldName
		}
		child, exists := getChild(node, token)
		if !exists {
			return nil, false
		}
		node = child
		pointer = append(pointer, token)
	}
	return pointer, true
}

// findItemIndex returns the index of the item of list that element selects, or -1 if no item has its key or value.
func findItemIndex(list []any, element fieldpath.PathElement) int {
	if element.Index != nil {
		return *element.Index
	}
	return slices.IndexFunc(list, func(item any) bool {
		if element.Value != nil {
			return value.Equals(*element.Value, value.NewValueInterface(item))
		}
		fields, _ := item.(map[string]any)
		hasMatchingKey := false
		for _, key := range *element.Key {
			// A desired item may omit a key that has a default, such as a port's protocol.
			if itemValue, exists := fields[key.Name]; exists {
				if !value.Equals(key.Value, value.NewValueInterface(itemValue)) {
					return false
				}
				hasMatchingKey = true
			}
		}
		return hasMatchingKey
	})
}

// getValueAt returns the value at path in root, or nil.
func getValueAt(root any, path fieldpath.Path) any {
	pointer, exists := resolvePath(root, path)
	if !exists {
		return nil
	}
	node, _ := pointer.getValue(root)
	return node
}

// findMissingPrefix returns the shortest prefix of path that root lacks, or nil if root has the whole path.
func findMissingPrefix(root any, path fieldpath.Path) fieldpath.Path {
	for length := 1; length <= len(path); length++ {
		if _, exists := resolvePath(root, path[:length]); !exists {
			return path[:length]
		}
	}
	return nil
}

func isListElement(element fieldpath.PathElement) bool { return element.FieldName == nil }

func hasPrefix(path, prefix fieldpath.Path) bool {
	return len(path) >= len(prefix) && path[:len(prefix)].Equals(prefix)
}

// hasMembersBelow reports whether fields has a path that extends prefix.
func hasMembersBelow(fields *fieldpath.Set, prefix fieldpath.Path) bool {
	for _, element := range prefix {
		fields = fields.WithPrefix(element)
	}
	return !fields.Empty()
}
