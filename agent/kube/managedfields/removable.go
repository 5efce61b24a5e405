package managedfields

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// ListManualFields returns the fields of live that manual field managers, such as kubectl, own. It omits the exempt
// fields, which are those within listExemptPaths. The next apply must reset each to its desired value, or remove it if
// it has none.
func ListManualFields(live *unstructured.Unstructured, rules Rules) *fieldpath.Set {
	// With Earlier set, listRemovableFields would also return exempt fields that an earlier revision declared.
	rules.Earlier = nil
	return listRemovableFields(live, roleManual, rules)
}

// ListAdoptableFields returns the fields of which Cairn takes ownership: manualFields, and the removable fields of
// managers with roleInstaller, such as the helm CLI.
func ListAdoptableFields(live *unstructured.Unstructured, manualFields *fieldpath.Set, rules Rules) *fieldpath.Set {
	return manualFields.Union(listRemovableFields(live, roleInstaller, rules))
}

// listRemovableFields returns the fields of the managers with the given role that either are not exempt, or are
// declared in rules.Earlier.
func listRemovableFields(live *unstructured.Unstructured, role managerRole, rules Rules) *fieldpath.Set {
	removable := fieldpath.NewSet()
	for _, entry := range rules.resolveEntries(live) {
		if entry.role != role {
			continue
		}
		ownedFields := entry.parseFields()
		exempt := listExemptPaths(kube.GetKey(live), rules)
		if classifyManager(entry.getManager()) == provisioningTool {
			exempt = append(exempt, findRancherMetadata(live, ownedFields)...)
		}
		for _, leaf := range listLeaves(ownedFields) {
			pointer, exists := resolvePath(live.Object, leaf)
			if !exists {
				continue
			}
			if len(rules.getEarlierValues(leaf)) > 0 {
				removable.Insert(leaf)
			}
			if pointer.isWithinAny(exempt) {
				continue
			}
			// A list item or map that contains the field is removed with it, if the same manager added that too.
			for length := len(leaf); length > 0; length-- {
				if ownedFields.Has(leaf[:length]) && !containsAnyPointer(live, pointer[:length], exempt) {
					removable.Insert(leaf[:length].Copy())
				}
			}
		}
	}
	return removable
}

// containsAnyPointer reports whether live has a value at one of candidates that is within parent.
func containsAnyPointer(live *unstructured.Unstructured, parent jsonPointer, candidates []jsonPointer) bool {
	return slices.ContainsFunc(candidates, func(candidate jsonPointer) bool {
		_, exists := candidate.getValue(live.Object)
		return exists && candidate.isWithin(parent)
	})
}

// ExcludeForcedFields returns fields without the scalars whose desired value differs from the live one. A forced
// apply takes ownership of those without a separate request.
func ExcludeForcedFields(fields *fieldpath.Set, live, desired *unstructured.Unstructured) *fieldpath.Set {
	forced := fieldpath.NewSet()
	for _, leaf := range listLeaves(fields) {
		desiredValue := getValueAt(desired.Object, leaf)
		if isScalar(desiredValue) && !isEqual(desiredValue, getValueAt(live.Object, leaf)) {
			forced.Insert(leaf)
		}
	}
	return fields.Difference(forced)
}

// ListManualSecretKeys returns the paths of the keys that manual field managers added to a Secret's data, and the
// name of one of those managers. It omits ignored keys, and returns nothing for other kinds.
func ListManualSecretKeys(desired, live *unstructured.Unstructured, rules Rules) (paths []string, manager string) {
	if !kube.GetKey(live).Is(kube.Secrets) {
		return nil, ""
	}
	ignored := parsePointers(rules.IgnoredPaths)
	for _, entry := range rules.resolveEntries(live) {
		if entry.role != roleManual {
			continue
		}
		for _, leaf := range listLeaves(entry.parseFields()) {
			pointer, _ := resolvePath(live.Object, leaf)
			_, isDeclared := pointer.getValue(desired.Object)
			isDataKey := len(pointer) == 2 && pointer[0] == "data"
			if isDataKey && !isDeclared && !pointer.isWithinAny(ignored) {
				paths = append(paths, "data."+pointer[1])
				manager = entry.getManager()
			}
		}
	}
	return paths, manager
}

// RemoveManualFields deletes from result the members of manualFields that only manual field managers still own, and
// returns result. A dry run cannot remove those fields, because it cannot take ownership of them first.
func RemoveManualFields(result *unstructured.Unstructured, manualFields *fieldpath.Set) *unstructured.Unstructured {
	remaining := ListManualFields(result, Rules{}).Intersection(manualFields).Difference(getAppliedFields(result))
	manualLeaves := manualFields.Leaves()
	for path := range remaining.All() {
		pointer, exists := resolvePath(result.Object, path)
		if exists && (isListElement(path[len(path)-1]) || manualLeaves.Has(path)) {
			pointer.removeValue(result.Object)
		}
	}
	return result
}
