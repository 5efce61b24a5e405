package apply

import (
	"context"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// FindFieldErrors validates an object against its kind's schema. It checks the compiled-in type or the index of
// the live CRD first, and sends a dry run only to confirm what it finds, since the API server may be newer.
// A kind with neither a Go type nor a CRD is validated only by the dry run. Any returned error is transient.
func (w *Writer) FindFieldErrors(
	ctx context.Context, resource kube.Resource, rendered object.Rendered,
) (FieldErrors, error) {
	if resource == kube.CRDs {
		rendered.Body = exposeNestedSchemas(rendered)
	}
	var local FieldErrors
	crd, isCustom := w.cluster.CRDs.Get(kube.CRDs.NewKey("", resource.Plural+"."+resource.Group))
	goType := findGoType(resource)
	switch {
	case isCustom:
		local = checkAgainstSchemaIndex(crd.Schema, resource.Version, rendered.Decode())
	case goType != nil:
		local = checkAgainstGoType(goType, rendered.Body)
	}
	if (isCustom || goType != nil) && local.InvalidValue == nil && len(local.UnknownFields) == 0 {
		return FieldErrors{}, nil
	}

	body := w.buildRequestBody(resource, DesiredObject{Rendered: rendered}, nil)
	result, err := w.client.CheckSchema(ctx, resource, rendered.Namespace, body)
	confirmed := FieldErrors{UnknownFields: result.UnknownFields}
	if result.HasInvalidValue {
		confirmed.InvalidValue = local.InvalidValue
	}
	switch {
	case isCustom:
		// The API server still uses a CRD's previous schema for a moment after a change.
		confirmed.UnknownFields = slices.DeleteFunc(confirmed.UnknownFields, func(path string) bool {
			return !slices.Contains(local.UnknownFields, path)
		})
	case resource == kube.CRDs:
		for i, path := range confirmed.UnknownFields {
			confirmed.UnknownFields[i] = restoreNestedSchemaPath(path)
		}
		if confirmed.InvalidValue != nil {
			confirmed.InvalidValue.Path = restoreNestedSchemaPath(confirmed.InvalidValue.Path)
		}
	}
	return confirmed, err
}

// exposeNestedSchemas returns a CRD's body with each `items` and `additionalProperties` schema moved under
// `definitions`. The Go types of those two keywords have their own decoders, which ignore unknown fields even
// in strict mode. The result is for validation only.
func exposeNestedSchemas(rendered object.Rendered) []byte {
	crd := rendered.Decode()
	var schemas []map[string]any
	kube.WalkCRDSchemas(crd, func(_ string, schema map[string]any) { schemas = append(schemas, schema) })
	for _, schema := range schemas {
		definitions := map[string]any{}
		for _, keyword := range []string{"items", "additionalProperties"} {
			if nested, isSchema := schema[keyword].(map[string]any); isSchema {
				definitions[keyword] = nested
				delete(schema, keyword)
			}
		}
		if len(definitions) > 0 {
			schema["definitions"] = definitions
		}
	}
	return encodeJSON(crd.Object)
}

// restoreNestedSchemaPath maps a path in the result of exposeNestedSchemas to the path in the CRD.
var restoreNestedSchemaPath = strings.NewReplacer(
	".definitions.items.", ".items.",
	".definitions.additionalProperties.", ".additionalProperties.",
).Replace

var listIndexPattern = regexp.MustCompile(`\[\d+\]`)

func removeListIndexes(path string) string { return listIndexPattern.ReplaceAllString(path, "[]") }

// FindNewPaths returns the paths that none of previousBodies has. List indexes are ignored, so a field may
// move to another item, but one that occurs more often than before is new.
func FindNewPaths(paths []string, previousBodies [][]byte) (newPaths []string) {
	previousCounts := map[string]int{}
	for _, body := range previousBodies {
		for path, values := range object.CollectValuesByPath(body) {
			previousCounts[path] = max(previousCounts[path], len(values))
		}
	}
	for _, path := range paths {
		previousCounts[removeListIndexes(path)]--
		if previousCounts[removeListIndexes(path)] < 0 {
			newPaths = append(newPaths, path)
		}
	}
	return newPaths
}

// IsInPreviousBodies reports whether one of previousBodies has the same values as body at the error's path.
func (e *InvalidValueError) IsInPreviousBodies(body []byte, previousBodies [][]byte) bool {
	path := removeListIndexes(e.Path)
	values := object.CollectValuesByPath(body)[path]
	return len(values) > 0 && slices.ContainsFunc(previousBodies, func(previous []byte) bool {
		return reflect.DeepEqual(values, object.CollectValuesByPath(previous)[path])
	})
}

// FormatPaths quotes and joins the first three paths, and appends the number of omitted paths.
func FormatPaths(paths []string) string {
	const maxPathCount = 3
	var quoted []string
	for _, path := range paths[:min(len(paths), maxPathCount)] {
		quoted = append(quoted, strconv.Quote(path))
	}
	if len(paths) > maxPathCount {
		return fmt.Sprintf("%s and %d more", strings.Join(quoted, ", "), len(paths)-maxPathCount)
	}
	return strings.Join(quoted, ", ")
}
