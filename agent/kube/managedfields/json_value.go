package managedfields

import "reflect"

// isPlaceholder reports whether a desired value is empty, and so may be left for a controller to fill. "Cg==", a
// base64-encoded newline, is the conventional placeholder for a CA bundle.
func isPlaceholder(node any) bool {
	return node == "" || node == "Cg==" || isNilOrEmptyCollection(node)
}

func isNilOrEmptyCollection(node any) bool {
	switch node := node.(type) {
	case []any:
		return len(node) == 0
	case map[string]any:
		return len(node) == 0
	}
	return node == nil
}

// isScalar reports whether node is a string, a number or a boolean.
func isScalar(node any) bool {
	switch node.(type) {
	case nil, map[string]any, []any:
		return false
	}
	return true
}

func isEqual(first, second any) bool { return reflect.DeepEqual(first, second) }
