package managedfields

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// UnappliedChange is a desired change that the server accepted and did not store. It holds no value.
type UnappliedChange struct {
	Path   string
	Reason string
	// NeedsReplacement is set if only a new object can have the desired value.
	NeedsReplacement bool
}

// History gives access to the earlier revisions of an object.
type History struct {
	// GetEarlier returns the object as earlier revisions declared it, in the order of Rules.Earlier. It is called only
	// when it is needed.
	GetEarlier func() []*unstructured.Unstructured
	// WasUnapplied reports whether the deployed revision has an UnappliedChange at path.
	WasUnapplied func(path string) bool
}

// retainedField is a field that keeps its live value when an update omits it, instead of returning to its default.
type retainedField struct {
	resource kube.Resource
	path     []string
	// values are the live values that differ from what a new object would get.
	values           []string
	needsReplacement bool
	reason           string
}

var retainedFields = []retainedField{
	// The server copies the old clusterIP into an update that has none, and None cannot change.
	{kube.Services, []string{"spec", "clusterIP"}, []string{"None"}, true, "a headless Service cannot get a cluster IP"},
	// The server keeps the old policy so that an update by an older client does not release an address.
	{kube.Services, []string{"spec", "ipFamilyPolicy"}, []string{"PreferDualStack", "RequireDualStack"}, false,
		"the server keeps this field when it is omitted; declare SingleStack"},
}

// FindRetained returns the fields in retainedFields that desired omits and live has retained. NeedsReplacement is set
// only if the omission is new, so that it does not block a later, unrelated change.
func FindRetained(desired, live *unstructured.Unstructured, ignoredPaths []string, history History) []UnappliedChange {
	var changes []UnappliedChange
	for _, field := range retainedFields {
		liveValue := kube.NestedString(live.Object, field.path...)
		isOmitted := kube.NestedString(desired.Object, field.path...) == ""
		if !kube.GetKey(live).Is(field.resource) || !isOmitted || !slices.Contains(field.values, liveValue) {
			continue
		}
		path := strings.Join(field.path, ".")
		earlierObjects := history.GetEarlier()
		isIgnored := jsonPointer(field.path).isWithinAny(parsePointers(ignoredPaths))
		wasDeclared := slices.ContainsFunc(earlierObjects, func(earlier *unstructured.Unstructured) bool {
			return kube.NestedString(earlier.Object, field.path...) == liveValue
		})
		if wasDeclared || !isIgnored && (field.needsReplacement || history.WasUnapplied(path)) {
			isNewOmission := wasDeclared || len(earlierObjects) == 0
			changes = append(changes, UnappliedChange{path, field.reason, field.needsReplacement && isNewOmission})
		}
	}
	return changes
}

// FindDiscarded compares desired with live, the response to its apply. It returns the desired values that live lacks,
// and those that changed in git while live still has the earlier value. It omits a value that the server replaced with
// a new one, such as a normalized form.
func FindDiscarded(desired, live *unstructured.Unstructured, history History) []UnappliedChange {
	if containsValue(live.Object, desired.Object) {
		return nil
	}
	var changes []UnappliedChange
	for _, leaf := range listLeaves(getAppliedFields(live)) {
		desiredValue := getValueAt(desired.Object, leaf)
		liveValue := getValueAt(live.Object, leaf)
		if hasDiscardedValue(desiredValue, liveValue) {
			const reason = "the server discarded it; check its feature gates and admission webhooks"
			changes = append(changes, UnappliedChange{Path: formatPath(leaf), Reason: reason})
			continue
		}
		if liveValue == nil || IsSubset(desiredValue, liveValue) {
			continue
		}
		hasLiveValue := func(earlier *unstructured.Unstructured) bool {
			return isEqual(getValueAt(earlier.Object, leaf), liveValue)
		}
		if slices.ContainsFunc(history.GetEarlier(), hasLiveValue) || history.WasUnapplied(formatPath(leaf)) {
			const reason = "the server kept the earlier value; check its admission webhooks"
			changes = append(changes, UnappliedChange{Path: formatPath(leaf), Reason: reason})
		}
	}
	return slices.Compact(changes)
}

// hasDiscardedValue reports whether liveValue lacks a part of desiredValue. The server omits zero values.
func hasDiscardedValue(desiredValue, liveValue any) bool {
	switch desiredValue := desiredValue.(type) {
	case map[string]any:
		liveMap, _ := liveValue.(map[string]any)
		return slices.ContainsFunc(slices.Collect(maps.Keys(desiredValue)), func(key string) bool {
			return hasDiscardedValue(desiredValue[key], liveMap[key])
		})
	case []any:
		liveList, _ := liveValue.([]any)
		if len(liveList) != len(desiredValue) {
			return len(liveList) == 0
		}
		for index, item := range desiredValue {
			if hasDiscardedValue(item, liveList[index]) {
				return true
			}
		}
		return false
	}
	return liveValue == nil && !isPlaceholder(desiredValue) && desiredValue != false && desiredValue != int64(0)
}
