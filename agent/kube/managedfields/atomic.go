package managedfields

import (
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// Server-side apply replaces an atomic map or list as a unit, so a controller that adds one key becomes the owner of
// the whole value. Managed fields show which values are atomic, also in custom resources. extensibleFields lists the
// values in which such an addition is preserved. In this file, a base is the value that an earlier revision declared,
// and an addition is a key or an item that the live value has and that no base has.

// isAtomic reports whether the owned field at leaf is a map or list in which no manager owns a part.
func isAtomic(live *unstructured.Unstructured, leaf fieldpath.Path) bool {
	switch getValueAt(live.Object, leaf).(type) {
	case map[string]any, []any:
		return !slices.ContainsFunc(listEntries(live), func(entry managedEntry) bool {
			return hasMembersBelow(entry.parseFields(), leaf)
		})
	}
	return false
}

// preserveAtomicAdditions returns desiredValue, extended by the additions in the live value at leaf. It returns
// desiredValue unchanged if the field is not extensible, or if the live value is not a superset of any earlier value.
func preserveAtomicAdditions(desiredValue any, live *unstructured.Unstructured, leaf fieldpath.Path, rules Rules) any {
	liveValue := getValueAt(live.Object, leaf)
	if !rules.isExtensible(live, leaf) || isEqual(desiredValue, liveValue) {
		return desiredValue
	}
	var bases []any
	for _, base := range rules.getEarlierValues(leaf) {
		if IsSubset(base, liveValue) {
			bases = append(bases, base)
		}
	}
	if len(bases) == 0 || !isAtomic(live, leaf) {
		return desiredValue
	}
	return rebaseAdditions(desiredValue, runtime.DeepCopyJSONValue(liveValue), slices.CompactFunc(bases, isEqual))
}

// IsSubset reports whether whole differs from part only by additional keys, additional items or filled placeholders. A
// placeholder is an empty value in part (see isPlaceholder), and matches any value in whole.
func IsSubset(part, whole any) bool {
	if isPlaceholder(part) {
		return true
	}
	switch part := part.(type) {
	case map[string]any:
		wholeMap, _ := whole.(map[string]any)
		for key, partValue := range part {
			if !IsSubset(partValue, wholeMap[key]) {
				return false
			}
		}
		return true
	case []any:
		wholeList, _ := whole.([]any)
		return len(matchItems(part, wholeList)) == len(part)
	}
	return isSameScalar(part, whole)
}

// matchItems returns, in order, the indexes of the items of whole that are supersets of the items of part. It stops at
// the first item of part that has no superset.
func matchItems(part, whole []any) (indexes []int) {
	for index, item := range whole {
		if len(indexes) < len(part) && IsSubset(part[len(indexes)], item) {
			indexes = append(indexes, index)
		}
	}
	return indexes
}

// isSameScalar reports whether liveValue is desiredValue, or the canonical form of it as a quantity.
func isSameScalar(desiredValue, liveValue any) bool {
	if isEqual(desiredValue, liveValue) {
		return true
	}
	quantity, isQuantity := parseQuantity(desiredValue)
	return isQuantity && liveValue == quantity.String()
}

// rebaseAdditions returns desiredValue with the parts of liveValue that none of bases has.
func rebaseAdditions(desiredValue, liveValue any, bases []any) any {
	switch liveValue := liveValue.(type) {
	case map[string]any:
		if desiredMap, isMap := desiredValue.(map[string]any); isMap || desiredValue == nil {
			return rebaseMap(desiredMap, liveValue, bases)
		}
	case []any:
		if desiredList, isList := desiredValue.([]any); isList || desiredValue == nil {
			return rebaseList(desiredList, liveValue, bases)
		}
	}
	return desiredValue
}

func rebaseMap(desired, live map[string]any, bases []any) map[string]any {
	result := map[string]any{}
	maps.Copy(result, desired)
	for key, liveValue := range live {
		keyBases := getChildren(bases, key)
		_, isDeclared := desired[key]
		if len(keyBases) == 0 && !isDeclared {
			result[key] = liveValue
		} else if rebased := rebaseAdditions(desired[key], liveValue, keyBases); isDeclared || !isPlaceholder(rebased) {
			result[key] = rebased
		}
	}
	return result
}

// rebaseList keeps an added item before the desired items if it precedes them in live, and otherwise after them.
// An item that is unchanged in git keeps the fields that were added to it.
func rebaseList(desired, live, bases []any) []any {
	result := slices.Clone(desired)
	itemBases := make([][]any, len(live)) // for each live item, the items of bases that it extends
	for _, base := range bases {
		baseItems, _ := base.([]any)
		if isEqual(baseItems, desired) && len(bases) == 1 {
			return live
		}
		for baseIndex, liveIndex := range matchItems(baseItems, live) {
			itemBases[liveIndex] = append(itemBases[liveIndex], baseItems[baseIndex])
		}
	}
	isAddition := make([]bool, len(live))
	for liveIndex, earlierItems := range itemBases {
		isAddition[liveIndex] = len(earlierItems) == 0
		earlierItems = slices.CompactFunc(earlierItems, isEqual)
		index := slices.IndexFunc(desired, func(item any) bool { return containsEqual(earlierItems, item) })
		if index < 0 {
			continue
		}
		if len(earlierItems) == 1 {
			result[index] = live[liveIndex]
		} else {
			// A field that only another revision declared is not an addition.
			result[index] = rebaseAdditions(desired[index], live[liveIndex], earlierItems)
		}
	}
	firstDesiredIndex := slices.Index(isAddition, false)
	var leading []any
	for index, item := range live {
		if !isAddition[index] || containsEqual(desired, item) {
			continue
		}
		if index < firstDesiredIndex {
			leading = append(leading, item)
		} else {
			result = append(result, item)
		}
	}
	return append(append([]any{}, leading...), result...)
}

func containsEqual(items []any, item any) bool {
	return slices.ContainsFunc(items, func(candidate any) bool { return isEqual(candidate, item) })
}

// preserveIgnoredAddition copies the undeclared value at an ignored pointer from live to desired, if it is inside a
// desired atomic value. Applying the atomic value would otherwise remove it.
func preserveIgnoredAddition(pointer jsonPointer, desired, live *unstructured.Unstructured) {
	if _, exists := pointer.getValue(live.Object); !exists {
		return
	}
	for _, entry := range listEntries(live) {
		for _, leaf := range listLeaves(entry.parseFields()) {
			livePointer, isLive := resolvePath(live.Object, leaf)
			desiredPointer, isDeclared := resolvePath(desired.Object, leaf)
			isAncestor := len(pointer) > len(livePointer) && pointer.isWithin(livePointer)
			if isLive && isDeclared && isAncestor && isAtomic(live, leaf) {
				relativePointer := pointer[len(livePointer):]
				merged := copyBranch(getValueAt(desired.Object, leaf), getValueAt(live.Object, leaf), relativePointer)
				desiredPointer.replaceValue(desired.Object, merged)
				return
			}
		}
	}
}

// copyBranch returns target with the value that source has at pointer. An index past the end of a list appends.
func copyBranch(target, source any, pointer jsonPointer) any {
	if len(pointer) == 0 {
		return runtime.DeepCopyJSONValue(source)
	}
	sourceChild, _ := getChild(source, pointer[0])
	targetChild, exists := getChild(target, pointer[0])
	branch := copyBranch(targetChild, sourceChild, pointer[1:])
	if exists {
		pointer[:1].replaceValue(target, branch)
		return target
	}
	if _, isList := source.([]any); isList {
		targetList, _ := target.([]any)
		return append(targetList, runtime.DeepCopyJSONValue(sourceChild))
	}
	result := map[string]any{pointer[0]: branch}
	targetMap, _ := target.(map[string]any)
	maps.Copy(result, targetMap)
	return result
}

// FindAtomicOwners returns the managed fields entries that must be restored after a write of desired. If the write
// changes an atomic value that has a controller's additions, Cairn becomes its only owner. The next write would then
// remove the additions. Each returned entry records a controller's ownership of such values, for RestoreOwners.
// original is desired as it was before PreserveExternalFields.
func FindAtomicOwners(original, desired, live *unstructured.Unstructured, rules Rules) (owners []map[string]any) {
	for _, entry := range rules.resolveEntries(live) {
		if entry.role != roleController {
			continue
		}
		extended := fieldpath.NewSet()
		for _, leaf := range listLeaves(entry.parseFields()) {
			desiredValue := getValueAt(desired.Object, leaf)
			hasAdditions := !isEqual(desiredValue, getValueAt(original.Object, leaf))
			if hasAdditions && !isEqual(desiredValue, getValueAt(live.Object, leaf)) && isAtomic(live, leaf) {
				extended.Insert(leaf)
			}
		}
		if !extended.Empty() {
			owners = append(owners, copyWithFields(entry.raw, extended))
		}
	}
	return owners
}

// RestoreOwners returns the managed fields of live with the entries from FindAtomicOwners merged in.
func RestoreOwners(live *unstructured.Unstructured, owners []map[string]any) []map[string]any {
	return mergeEntries(kube.NestedMaps(live.Object, "metadata", "managedFields"), owners)
}
