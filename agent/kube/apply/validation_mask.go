package apply

import (
	"reflect"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/secret/redact"
)

// MaskPath masks each segment of a field path that is neither in publicKeys nor a field name in the schema of resource.
// Such a segment is a map key, which a template may have computed from a secret. publicKeys holds the keys that the
// chart also renders without secret values.
func (w *Writer) MaskPath(resource kube.Resource, path string, publicKeys object.KeySet) string {
	segments := strings.Split(path, ".")
	schemaSegmentCount := countGoTypeSegments(findGoType(resource), segments)
	if crd, isCustom := w.cluster.CRDs.Get(kube.CRDs.NewKey("", resource.Plural+"."+resource.Group)); isCustom {
		schemaSegmentCount = countSchemaIndexSegments(crd.Schema, resource.Version, segments)
	}
	for i, segment := range segments {
		if i >= schemaSegmentCount && !publicKeys[object.TrimListIndexes(segment)] {
			segments[i] = redact.Mask
		}
	}
	areBothMasked := func(first, second string) bool { return first == redact.Mask && second == redact.Mask }
	return strings.Join(slices.CompactFunc(segments, areBothMasked), ".")
}

// countSchemaIndexSegments returns how many leading segments are named properties of a CRD's version.
func countSchemaIndexSegments(index kube.SchemaIndex, version string, segments []string) int {
	schemaPath := version
	for i, segment := range segments {
		schemaPath += "." + removeListIndexes(segment)
		if _, exists := index.LookupType(schemaPath); !exists {
			return i
		}
	}
	return len(segments)
}

// countGoTypeSegments returns how many leading segments are struct fields of goType, which may be nil.
func countGoTypeSegments(goType reflect.Type, segments []string) int {
	for i, segment := range segments {
		goType = findJSONFieldType(goType, object.TrimListIndexes(segment))
		if goType == nil {
			return i
		}
	}
	return len(segments)
}

func findJSONFieldType(goType reflect.Type, name string) reflect.Type {
	for goType != nil && (goType.Kind() == reflect.Pointer || goType.Kind() == reflect.Slice) {
		goType = goType.Elem()
	}
	if goType == nil || goType.Kind() != reflect.Struct || name == "" {
		return nil
	}
	for _, field := range reflect.VisibleFields(goType) {
		if tagName, _, _ := strings.Cut(field.Tag.Get("json"), ","); tagName == name {
			return field.Type
		}
	}
	return nil
}
