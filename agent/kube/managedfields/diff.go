package managedfields

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// ListDifferences returns the paths at which two states of one object differ. It ignores the status, and all metadata
// except labels and annotations.
func ListDifferences(before, after *unstructured.Unstructured) []string {
	return appendDiffPaths(nil, "", getComparableContent(before), getComparableContent(after))
}

// getComparableContent returns a shallow copy of the parts of object that ListDifferences compares.
func getComparableContent(object *unstructured.Unstructured) map[string]any {
	content := maps.Clone(object.Object)
	delete(content, "status")
	content["metadata"] = map[string]any{
		"labels":      kube.NestedField(object.Object, "metadata", "labels"),
		"annotations": kube.NestedField(object.Object, "metadata", "annotations"),
	}
	return content
}

// appendDiffPaths appends to paths the paths at which before and after, the two values at path, differ.
func appendDiffPaths(paths []string, path string, before, after any) []string {
	if isEqual(before, after) {
		return paths
	}
	beforeChildren, segmentFormat := getNamedChildren(before)
	afterChildren, afterFormat := getNamedChildren(after)
	if before == nil {
		segmentFormat = afterFormat
	}
	initialCount := len(paths)
	// An added or removed list item is reported once, not field by field.
	isItemAddedOrRemoved := strings.HasSuffix(path, "]") && (before == nil || after == nil)
	if !isItemAddedOrRemoved && (segmentFormat == afterFormat || after == nil) {
		names := slices.AppendSeq(slices.Collect(maps.Keys(beforeChildren)), maps.Keys(afterChildren))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			childPath := path + fmt.Sprintf(segmentFormat, name)
			paths = appendDiffPaths(paths, childPath, beforeChildren[name], afterChildren[name])
		}
	}
	if len(paths) == initialCount && (!isNilOrEmptyCollection(before) || !isNilOrEmptyCollection(after)) {
		paths = append(paths, strings.TrimPrefix(path, "."))
	}
	return paths
}

// getNamedChildren returns the fields of a map, or the items of a list by name, and the format of a child's path
// segment. It returns nothing for a scalar, or for a list whose items do not all have unique names.
func getNamedChildren(node any) (children map[string]any, segmentFormat string) {
	switch node := node.(type) {
	case map[string]any:
		return node, ".%s"
	case []any:
		itemsByName := map[string]any{}
		for _, item := range node {
			fields, _ := item.(map[string]any)
			if name := kube.NestedString(fields, "name"); name != "" {
				itemsByName[name] = item
			}
		}
		if len(itemsByName) == len(node) {
			return itemsByName, "[%s]"
		}
	}
	return nil, ""
}

// FindModifyingManagers compares two states of one object, and returns the comma-separated names of the field managers
// that owned a changed value in before. Cairn is omitted. It returns "" if there are none: the API server does not
// record which manager removed a field.
func FindModifyingManagers(before, after *unstructured.Unstructured) string {
	var managers []string
	for _, entry := range listEntries(before) {
		if !entry.isOtherManager() {
			continue
		}
		for _, leaf := range listLeaves(entry.parseFields()) {
			if !isEqual(getValueAt(before.Object, leaf), getValueAt(after.Object, leaf)) {
				managers = append(managers, entry.getManager())
				break
			}
		}
	}
	slices.Sort(managers)
	return strings.Join(slices.Compact(managers), ", ")
}
