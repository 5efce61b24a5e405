package managedfields

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// TakeOwnership returns the managed fields of live with the adoptable and obsolete fields transferred to Cairn, so that
// the next apply removes those that it omits. The two sets come from ListAdoptableFields and FindObsolete. A controller
// remains a co-owner of an adoptable field, but not of an obsolete one. The result is nil if no ownership changes. For
// an object without managed fields, the result enables field tracking and leaves all other fields without an owner.
func TakeOwnership(live *unstructured.Unstructured, adoptable, obsolete *fieldpath.Set) []map[string]any {
	target := newEntry(live, kube.FieldManager, "Apply", roleAgent)
	if IsUntracked(live) {
		managedByLabel := fieldpath.MakePathOrDie("metadata", "labels", kube.ManagedByLabel)
		return []map[string]any{copyWithFields(target.raw, fieldpath.NewSet(managedByLabel))}
	}
	return transferFields(live, target, obsolete, func(entry managedEntry) *fieldpath.Set {
		if entry.role == roleInstaller || entry.role == roleManual || entry.role == roleProvisioner {
			return entry.parseFields().Intersection(adoptable.Union(obsolete))
		}
		return entry.parseFields().Intersection(obsolete)
	})
}

// TimeSpan is a time interval on the API server's clock. It includes both ends.
type TimeSpan struct{ From, To time.Time }

// TransferFieldOwnershipToHooks returns new managed fields for live, in which hookManager owns each field that was
// written during hookSpans. It returns nil if there is no such field. hookSpans are the time intervals in which hooks
// ran. A hook Job often runs kubectl, so its writes would otherwise count as manual edits.
func TransferFieldOwnershipToHooks(live *unstructured.Unstructured, hookSpans []TimeSpan) []map[string]any {
	target := newEntry(live, hookManager, "Update", roleHook)
	return transferFields(live, target, fieldpath.NewSet(), func(entry managedEntry) *fieldpath.Set {
		if !isPossibleHookWrite(entry) {
			return nil
		}
		writeTime := entry.getTime()
		for _, span := range hookSpans {
			// The time of an entry has a resolution of one second.
			if !writeTime.Before(span.From.Truncate(time.Second)) && !writeTime.After(span.To) {
				return entry.parseFields()
			}
		}
		return nil
	})
}

// isPossibleHookWrite reports whether a program inside a hook Job could be the field manager of entry.
func isPossibleHookWrite(entry managedEntry) bool {
	isExternal := entry.role == roleManual || entry.role == roleProvisioner || entry.role == roleController
	return isExternal && !entry.isSubresource() && classifyManager(entry.getManager()) != interactiveTool
}

// newEntry returns an entry at the API version of live that owns no fields.
func newEntry(live *unstructured.Unstructured, manager, operation string, role managerRole) managedEntry {
	return managedEntry{role: role, raw: map[string]any{
		"manager":    manager,
		"operation":  operation,
		"apiVersion": live.GetAPIVersion(),
		"fieldsType": "FieldsV1",
	}}
}

// transferFields returns the managed fields of live with target in place of the entries that have its role. target
// owns the fields of those entries, extraFields, and the fields that selectFields takes from each other entry. The
// result is nil if no ownership changes.
func transferFields(
	live *unstructured.Unstructured, target managedEntry, extraFields *fieldpath.Set,
	selectFields func(managedEntry) *fieldpath.Set,
) []map[string]any {
	var result []map[string]any
	targetFields := fieldpath.NewSet()
	hasTransferred := false
	for _, entry := range listEntries(live) {
		if entry.role == target.role {
			targetFields = targetFields.Union(entry.parseFields())
			continue
		}
		selected := selectFields(entry)
		if selected == nil || selected.Empty() {
			result = append(result, entry.raw)
			continue
		}
		targetFields = targetFields.Union(selected)
		hasTransferred = true
		if remaining := entry.parseFields().Difference(selected); !remaining.Empty() {
			result = append(result, copyWithFields(entry.raw, remaining))
		}
	}
	if !hasTransferred && extraFields.Difference(targetFields).Empty() {
		return nil
	}
	return append(result, copyWithFields(target.raw, targetFields.Union(extraFields)))
}

// RelabelVersions returns the managed fields of live with every entry at live's API version, or nil if they all are.
// The server identifies an Update entry by its manager and version, so entries that become identical are merged.
func RelabelVersions(live *unstructured.Unstructured) []map[string]any {
	var relabeled []map[string]any
	isChanged := false
	for _, entry := range listEntries(live) {
		raw := maps.Clone(entry.raw)
		raw["apiVersion"] = live.GetAPIVersion()
		relabeled = append(relabeled, raw)
		isChanged = isChanged || entry.raw["apiVersion"] != raw["apiVersion"]
	}
	if !isChanged {
		return nil
	}
	return mergeEntries(nil, relabeled)
}

// entryIdentityKeys are the keys whose values together identify a managedFields entry.
var entryIdentityKeys = []string{"manager", "operation", "apiVersion", "subresource"}

// mergeEntries appends addedEntries to entries. Two entries that have the same identity become one.
func mergeEntries(entries, addedEntries []map[string]any) []map[string]any {
	for _, added := range addedEntries {
		index := slices.IndexFunc(entries, func(raw map[string]any) bool {
			return !slices.ContainsFunc(entryIdentityKeys, func(key string) bool { return raw[key] != added[key] })
		})
		if index < 0 {
			entries = append(entries, added)
			continue
		}
		existingFields := managedEntry{raw: entries[index]}.parseFields()
		addedFields := managedEntry{raw: added}.parseFields()
		entries[index] = copyWithFields(entries[index], existingFields.Union(addedFields))
	}
	return entries
}
