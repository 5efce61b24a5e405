package managedfields

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// FindObsolete returns the fields of live that were removed from git, or that are invalid together with a desired
// value. A write of desired must remove them. Server-side apply does not do that by itself, because Cairn is not their
// only owner.
func FindObsolete(desired, live *unstructured.Unstructured, rules Rules) *fieldpath.Set {
	obsolete := findBlockingFields(desired, live)
	for _, entry := range listEntries(live) {
		if entry.isOtherManager() && !entry.isSubresource() {
			obsolete = obsolete.Union(findDroppedFields(entry.parseFields(), desired, live, rules))
		}
	}
	return obsolete
}

// findDroppedFields returns the members of ownedFields that belong to a value which was removed from git. The tool
// that created a value also owns the server's defaults inside it, and those must be removed with it.
func findDroppedFields(ownedFields *fieldpath.Set, desired, live *unstructured.Unstructured, rules Rules) *fieldpath.Set {
	dropped := fieldpath.NewSet()
	var droppedRoots []fieldpath.Path
	for _, leaf := range listLeaves(ownedFields) {
		root := findMissingPrefix(desired.Object, leaf)
		if root != nil && wasDeclared(leaf, live, rules) {
			dropped.Insert(leaf)
			droppedRoots = append(droppedRoots, root)
		}
	}
	if len(droppedRoots) == 0 {
		return dropped
	}
	exempt := listExemptPaths(kube.GetKey(live), rules)
	ownedFields.Iterate(func(path fieldpath.Path) {
		pointer, _ := resolvePath(live.Object, path)
		isInsideDropped := slices.ContainsFunc(droppedRoots, func(root fieldpath.Path) bool {
			return hasPrefix(path, root)
		})
		if isInsideDropped && !pointer.isWithinAny(exempt) {
			dropped.Insert(path.Copy())
		}
	})
	return dropped
}

// wasDeclared reports whether an earlier revision declared the field at leaf. A placeholder (an empty declared value,
// see isPlaceholder) does not count if the live value is no longer empty.
func wasDeclared(leaf fieldpath.Path, live *unstructured.Unstructured, rules Rules) bool {
	return slices.ContainsFunc(rules.getEarlierValues(leaf), func(earlierValue any) bool {
		return !isPlaceholder(earlierValue) || isPlaceholder(getValueAt(live.Object, leaf))
	})
}
