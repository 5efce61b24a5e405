package managedfields

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// MatchesDesired reports whether a local comparison shows that applying desired would not change live. Call
// PreserveExternalFields on desired first. A result of false does not prove a difference: the API server may have
// normalized a value, which only a dry run can detect.
func MatchesDesired(live, desired *unstructured.Unstructured) bool {
	if IsUntracked(live) || !containsValue(live.Object, desired.Object) {
		return false
	}
	// A field that Cairn owns and that desired lacks was adopted from another manager, and is not yet removed.
	for _, leaf := range listLeaves(getAppliedFields(live)) {
		if _, isDeclared := resolvePath(desired.Object, leaf); !isDeclared {
			return false
		}
	}
	return !IsOverwritten(live, desired)
}

// IsOverwritten reports whether another manager has taken ownership of a desired field and changed its value. That
// includes an additional key in an atomic map, such as a Service's selector.
func IsOverwritten(live, desired *unstructured.Unstructured) bool {
	var appliedFields *fieldpath.Set // It is parsed only if a value differs.
	for _, entry := range listEntries(live) {
		if !entry.isOtherManager() {
			continue
		}
		for _, leaf := range listLeaves(entry.parseFields()) {
			desiredValue := getValueAt(desired.Object, leaf)
			if desiredValue == nil || isEqual(desiredValue, getValueAt(live.Object, leaf)) {
				continue
			}
			if appliedFields == nil {
				appliedFields = getAppliedFields(live)
			}
			// The other manager may own a map or a list item itself, while Cairn still owns the fields in it.
			if !appliedFields.Has(leaf) && !hasMembersBelow(appliedFields, leaf) {
				return true
			}
		}
	}
	return false
}

// containsValue reports whether liveValue equals desiredValue, apart from additional keys in maps at any depth.
func containsValue(liveValue, desiredValue any) bool {
	switch desiredValue := desiredValue.(type) {
	case map[string]any:
		liveMap, _ := liveValue.(map[string]any)
		for key, desiredChild := range desiredValue {
			if !containsValue(liveMap[key], desiredChild) {
				return false
			}
		}
		return true
	case []any:
		liveList, _ := liveValue.([]any)
		return slices.EqualFunc(liveList, desiredValue, containsValue)
	}
	// A missing value does not match a desired false or 0, because many such fields default to true or 1.
	return liveValue == desiredValue
}
