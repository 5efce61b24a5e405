package managedfields

import (
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

// PreserveExternalFields copies into desired the live values that an apply must not overwrite:
//   - the replica count of an autoscaled workload
//   - the size of an expanded volume
//   - ignored fields
//   - fields that a hook wrote
//   - placeholders (empty desired values) that a controller filled
//   - a controller's additions to an atomic map or list, if Rules.isExtensible allows them
//
// An ignored or hook-written field keeps its desired value if that differs from the value in an earlier revision.
func PreserveExternalFields(desired, live *unstructured.Unstructured, rules Rules) {
	preserveReplicas(desired, live, rules)
	preserveExpandedSize(desired, live, rules)
	for _, pointer := range parsePointers(rules.IgnoredPaths) {
		preserveIgnoredField(pointer, desired, live, rules)
	}
	for _, entry := range rules.resolveEntries(live) {
		if entry.role != roleHook && entry.role != roleController && entry.role != roleInstaller {
			continue
		}
		for _, leaf := range listLeaves(entry.parseFields()) {
			preserveOwnedField(leaf, entry.role, desired, live, rules)
		}
	}
}

// preserveOwnedField updates the desired value at leaf, which a manager with the given role owns in live.
func preserveOwnedField(leaf fieldpath.Path, role managerRole, desired, live *unstructured.Unstructured, rules Rules) {
	pointer, isDeclared := resolvePath(desired.Object, leaf)
	liveValue := getValueAt(live.Object, leaf)
	if !isDeclared || liveValue == nil {
		return
	}
	desiredValue, _ := pointer.getValue(desired.Object)
	isUnchanged := rules.isUnchanged(desiredValue, func(root any) any { return getValueAt(root, leaf) })
	switch {
	case role == roleHook && isUnchanged:
		pointer.replaceValue(desired.Object, liveValue)
	case role == roleController:
		filledValue := fillPlaceholders(desiredValue, liveValue, rules.getEarlierValues(leaf))
		pointer.replaceValue(desired.Object, preserveAtomicAdditions(filledValue, live, leaf, rules))
	case role == roleHook || isUnchanged:
		pointer.replaceValue(desired.Object, fillPlaceholders(desiredValue, liveValue, rules.getEarlierValues(leaf)))
	}
}

// preserveIgnoredField makes desired match live at pointer, unless the desired value differs from an earlier one.
func preserveIgnoredField(pointer jsonPointer, desired, live *unstructured.Unstructured, rules Rules) {
	desiredValue, isDeclared := pointer.getValue(desired.Object)
	getValue := func(root any) any {
		node, _ := pointer.getValue(root)
		return node
	}
	if len(pointer) == 0 || !rules.isUnchanged(desiredValue, getValue) {
		return
	}
	if !isDeclared {
		preserveIgnoredAddition(pointer, desired, live)
		return
	}
	liveValue, exists := pointer.getValue(live.Object)
	if !exists {
		pointer.removeValue(desired.Object)
		return
	}
	// The value is copied because callers modify desired afterwards.
	pointer.replaceValue(desired.Object, runtime.DeepCopyJSONValue(liveValue))
}

// fillPlaceholders returns desiredValue, modified in place, with its placeholders taken from liveValue. If liveValue
// still contains a non-empty member of earlierValues, the value was cleared in git, and the placeholder remains.
func fillPlaceholders(desiredValue, liveValue any, earlierValues []any) any {
	if isPlaceholder(desiredValue) && liveValue != nil {
		isClearedInGit := slices.ContainsFunc(earlierValues, func(earlierValue any) bool {
			return !isPlaceholder(earlierValue) && IsSubset(earlierValue, liveValue)
		})
		if isClearedInGit {
			return desiredValue
		}
		return liveValue
	}
	switch desiredValue := desiredValue.(type) {
	case map[string]any:
		liveMap, _ := liveValue.(map[string]any)
		for key, child := range desiredValue {
			desiredValue[key] = fillPlaceholders(child, liveMap[key], getChildren(earlierValues, key))
		}
	case []any:
		if liveList, _ := liveValue.([]any); len(liveList) == len(desiredValue) {
			for i, item := range desiredValue {
				desiredValue[i] = fillPlaceholders(item, liveList[i], getChildren(earlierValues, strconv.Itoa(i)))
			}
		}
	}
	return desiredValue
}
