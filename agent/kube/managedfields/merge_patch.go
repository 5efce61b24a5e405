package managedfields

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// BuildRemovalOutline returns the outline: the "original" document of a three-way merge patch. The patch removes each
// field of the outline that the desired object lacks. The outline has the fields that Cairn applied to live, and those
// in adoptable (see ListAdoptableFields). A list represents all of its items.
func BuildRemovalOutline(live *unstructured.Unstructured, adoptable *fieldpath.Set) map[string]any {
	outline := map[string]any{}
	AddToOutline(outline, adoptable.Union(getAppliedFields(live)))
	return outline
}

// AddToOutline adds the paths in fields to outline, each up to its first list.
func AddToOutline(outline map[string]any, fields *fieldpath.Set) {
	for _, leaf := range listLeaves(fields) {
		if index := slices.IndexFunc(leaf, isListElement); index >= 0 {
			leaf = leaf[:index]
		}
		parent := outline
		for _, element := range leaf[:len(leaf)-1] {
			child, isMap := parent[*element.FieldName].(map[string]any)
			if !isMap {
				child = map[string]any{}
				parent[*element.FieldName] = child
			}
			parent = child
		}
		parent[*leaf[len(leaf)-1].FieldName] = ""
	}
}

// CopyWithOtherManagersFields returns a copy of desired, extended by the live fields of other field managers, except
// those in removable. A merge patch replaces whole lists and deletes whole undeclared maps, so it must contain these
// fields to preserve what server-side apply preserves.
func CopyWithOtherManagersFields(desired, live *unstructured.Unstructured, removable *fieldpath.Set) *unstructured.Unstructured {
	result := desired.DeepCopy()
	patched := removable.Union(getAppliedFields(live))
	for _, entry := range listEntries(live) {
		if !entry.isOtherManager() {
			continue
		}
		preserved := entry.parseFields().Difference(removable)
		for _, leaf := range listLeaves(preserved) {
			missing := findMissingPrefix(result.Object, leaf)
			if missing != nil && (slices.ContainsFunc(missing, isListElement) || hasMembersBelow(patched, missing)) {
				copyOtherManagersField(result, live, leaf, len(missing), preserved)
			}
		}
	}
	return result
}

// copyOtherManagersField copies the field at leaf from live to result. missingLength is the length of the shortest prefix
// of leaf that result lacks, and preserved holds the fields of the manager that owns leaf.
func copyOtherManagersField(
	result, live *unstructured.Unstructured, leaf fieldpath.Path, missingLength int, preserved *fieldpath.Set,
) {
	path := leaf
	if index := slices.IndexFunc(leaf[missingLength-1:], isListElement); index >= 0 {
		path = leaf[:missingLength+index]
	}
	liveValue := getValueAt(live.Object, path)
	isListItem := isListElement(path[len(path)-1])
	// A list item that the manager did not add is removed with all of its fields. So is a map in which the manager
	// owns no key.
	isRemoved := isListItem && !preserved.Has(path) || !isListItem && hasMembersBelow(getAppliedFields(live), path)
	if liveValue == nil || isRemoved {
		return
	}
	for length := missingLength; length < len(path); length++ {
		if isListElement(path[length]) {
			insertValue(result.Object, path[:length], []any{})
		} else {
			insertValue(result.Object, path[:length], map[string]any{})
		}
	}
	insertValue(result.Object, path, runtime.DeepCopyJSONValue(liveValue))
}

// insertValue adds newValue to root at path, whose parent must exist. It skips a port that has the name of another
// port, which happens if a manager has changed the number of a declared port.
func insertValue(root any, path fieldpath.Path, newValue any) {
	parentPointer, _ := resolvePath(root, path[:len(path)-1])
	parent, _ := parentPointer.getValue(root)
	switch parent := parent.(type) {
	case map[string]any:
		if name := path[len(path)-1].FieldName; name != nil {
			parent[*name] = newValue
		}
	case []any:
		name, _ := getChild(newValue, "name")
		hasSameName := func(item any) bool {
			itemName, _ := getChild(item, "name")
			return isEqual(itemName, name)
		}
		isPort := parentPointer[len(parentPointer)-1] == "ports"
		if !isPort || name == nil || !slices.ContainsFunc(parent, hasSameName) {
			parentPointer.replaceValue(root, append(parent, newValue))
		}
	}
}
