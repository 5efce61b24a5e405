// Package managedfields analyzes the metadata.managedFields of a live object to determine which field manager wrote
// each field, and which differences from the desired object are drift. It sends no requests.
package managedfields

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// hookManager is the field manager to which the writes of a release's hooks are assigned.
const hookManager = "cairn-hook"

// managerRole determines how drift correction treats the fields of a managedEntry.
type managerRole int

const (
	// roleController is a controller or any unknown field manager.
	roleController managerRole = iota
	// roleAgent is Cairn's server-side apply.
	roleAgent
	// roleInstaller is a Helm client, or Cairn's fallback create or merge patch. Cairn takes ownership of its fields.
	roleInstaller
	// roleHook is hookManager.
	roleHook
	// roleManual is a manual field manager, such as kubectl or a dashboard.
	roleManual
	// roleProvisioner is a provisioning tool, such as Terraform. Rules.resolveEntries resolves it to roleManual or
	// roleController.
	roleProvisioner
	// roleStatus is any writer of the status subresource.
	roleStatus
)

// managedEntry is one item of metadata.managedFields.
type managedEntry struct {
	raw  map[string]any
	role managerRole
}

func listEntries(live *unstructured.Unstructured) []managedEntry {
	var entries []managedEntry
	for _, raw := range kube.NestedMaps(live.Object, "metadata", "managedFields") {
		entries = append(entries, managedEntry{raw, determineRole(raw)})
	}
	return entries
}

func (e managedEntry) getManager() string { return kube.NestedString(e.raw, "manager") }

// isOtherManager reports whether the entry belongs to a field manager other than Cairn, and is not for the status.
func (e managedEntry) isOtherManager() bool {
	return e.role != roleAgent && e.role != roleStatus && (e.role != roleInstaller || e.getManager() != kube.FieldManager)
}

func (e managedEntry) isSubresource() bool { return e.raw["subresource"] != nil }

// getTime returns the time of the entry's last write, or the zero time if none is recorded.
func (e managedEntry) getTime() time.Time {
	writeTime, _ := time.Parse(time.RFC3339, kube.NestedString(e.raw, "time"))
	return writeTime
}

// parseFields returns the fields that the entry owns. The API server has validated them, so parsing cannot fail.
func (e managedEntry) parseFields() *fieldpath.Set {
	data, _ := json.Marshal(e.raw["fieldsV1"])
	fields := fieldpath.NewSet()
	_ = fields.FromJSON(bytes.NewReader(data))
	return fields
}

// copyWithFields returns a copy of the managedFields entry raw that owns exactly fields.
func copyWithFields(raw map[string]any, fields *fieldpath.Set) map[string]any {
	data, _ := fields.ToJSON()
	raw = maps.Clone(raw)
	raw["fieldsV1"] = json.RawMessage(data)
	return raw
}

// getAppliedFields returns the fields that Cairn owns through server-side apply.
func getAppliedFields(live *unstructured.Unstructured) *fieldpath.Set {
	for _, entry := range listEntries(live) {
		if entry.role == roleAgent {
			return entry.parseFields()
		}
	}
	return fieldpath.NewSet()
}

// GetAppliedVersion returns the API version of Cairn's last apply, or that of live if there was none.
func GetAppliedVersion(live *unstructured.Unstructured) string {
	for _, entry := range listEntries(live) {
		if entry.role == roleAgent {
			return kube.NestedString(entry.raw, "apiVersion")
		}
	}
	return live.GetAPIVersion()
}

// IsUntracked reports whether live has no managed fields. The API server then records no field manager for an
// update, so added fields cannot be detected.
func IsUntracked(live *unstructured.Unstructured) bool { return len(listEntries(live)) == 0 }

// HasOtherManagers reports whether live is untracked, or has been written by anything other than Cairn's server-side apply.
// Writes to the status do not count.
func HasOtherManagers(live *unstructured.Unstructured) bool {
	return IsUntracked(live) || slices.ContainsFunc(listEntries(live), func(entry managedEntry) bool {
		return entry.role != roleAgent && entry.role != roleStatus
	})
}

// IsOwnerEdited reports whether a manual field manager or a controller wrote Helm's ownership annotations on live,
// as opposed to a release that adopted the object.
func IsOwnerEdited(live *unstructured.Unstructured) bool {
	return slices.ContainsFunc(listEntries(live), func(entry managedEntry) bool {
		ownsAnnotation := hasAnnotationField(entry.raw, kube.ReleaseNameAnnotation) ||
			hasAnnotationField(entry.raw, kube.ReleaseNamespaceAnnotation)
		return ownsAnnotation && (entry.role == roleManual || entry.role == roleController)
	})
}

// hasAnnotationField reports whether the managedFields entry raw owns the annotation with the given name.
func hasAnnotationField(raw map[string]any, name string) bool {
	return kube.NestedField(raw, "fieldsV1", "f:metadata", "f:annotations", "f:"+name) != nil
}
