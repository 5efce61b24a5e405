package object

import "strings"

// KeySet holds the map keys of objects, split at dots as a field path is.
type KeySet map[string]bool

// CollectKeys returns the keys of the objects in manifest. It is empty if manifest does not parse.
func CollectKeys(manifest string) KeySet {
	keys := KeySet{}
	objects, _ := ParseHook(manifest, "")
	for _, rendered := range objects {
		for path := range CollectValuesByPath(rendered.Body) {
			for segment := range strings.SplitSeq(path, ".") {
				keys[TrimListIndexes(segment)] = true
			}
		}
	}
	return keys
}

// CollectValuesByPath returns every node of body by its path without list indexes.
func CollectValuesByPath(body []byte) map[string][]any {
	values := map[string][]any{}
	var collect func(path string, node any)
	collect = func(path string, node any) {
		values[path] = append(values[path], node)
		switch node := node.(type) {
		case map[string]any:
			for name, value := range node {
				collect(JoinFieldPath(path, name), value)
			}
		case []any:
			for _, item := range node {
				collect(path+"[]", item)
			}
		}
	}
	collect("", Decode(body).Object)
	return values
}

// JoinFieldPath appends the field name to path, which may be empty.
func JoinFieldPath(path, name string) string { return strings.TrimPrefix(path+"."+name, ".") }

// TrimListIndexes returns a path segment without the list indexes at its end.
func TrimListIndexes(segment string) string {
	for strings.HasSuffix(segment, "]") {
		name, index, hasIndex := strings.CutLast(segment[:len(segment)-1], "[")
		if !hasIndex || strings.Trim(index, "0123456789") != "" {
			break
		}
		segment = name
	}
	return segment
}
