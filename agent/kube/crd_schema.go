package kube

import (
	"encoding/binary"
	"hash/fnv"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// These suffixes mark the segments of a schema path that are not named properties.
const (
	ItemsPathSuffix                = "[]"
	AdditionalPropertiesPathSuffix = ".*"
	PreserveUnknownPathSuffix      = ".**" // x-kubernetes-preserve-unknown-fields
	servedPathSuffix               = " (served)"
)

// WalkCRDSchemas calls visit for each version of a CRD and each field in it, with paths such as
// v1.spec.ports[].name. Removing any of these paths from a CRD makes stored data unreadable.
func WalkCRDSchemas(crd *unstructured.Unstructured, visit func(path string, schema map[string]any)) {
	for _, version := range NestedMaps(crd.Object, "spec", "versions") {
		name := NestedString(version, "name")
		if version["served"] == true {
			visit(name+servedPathSuffix, nil)
		}
		walkSchema(name, NestedField(version, "schema", "openAPIV3Schema"), visit)
	}
}

func walkSchema(path string, node any, visit func(path string, schema map[string]any)) {
	schema, isSchema := node.(map[string]any)
	if !isSchema && node != true { // additionalProperties can be a boolean
		return
	}
	visit(path, schema)
	if schema["x-kubernetes-preserve-unknown-fields"] == true {
		visit(path+PreserveUnknownPathSuffix, nil)
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		walkSchema(path+"."+name, property, visit)
	}
	if items := schema["items"]; items != nil {
		walkSchema(path+ItemsPathSuffix, items, visit)
	}
	if additional := schema["additionalProperties"]; additional != nil {
		walkSchema(path+AdditionalPropertiesPathSuffix, additional, visit)
	}
}

// FindSchemaManagers returns the entries of a CRD's managed fields that own spec.versions. The list is atomic, so a
// field manager that changes any part of a schema becomes its only owner.
func FindSchemaManagers(crd *unstructured.Unstructured) []map[string]any {
	return slices.DeleteFunc(NestedMaps(crd.Object, "metadata", "managedFields"), func(entry map[string]any) bool {
		return NestedField(entry, "fieldsV1", "f:spec", "f:versions") == nil
	})
}

// IsSchemaApplied reports whether a CRD's schemas are unchanged since Cairn applied them.
func IsSchemaApplied(crd *unstructured.Unstructured) bool {
	return slices.ContainsFunc(FindSchemaManagers(crd), func(entry map[string]any) bool {
		return entry["manager"] == FieldManager && entry["operation"] == "Apply"
	})
}

// EmbeddedResourceType is the type that a SchemaIndex gives an object with x-kubernetes-embedded-resource.
const EmbeddedResourceType = "resource"

// schemaTypes are the types that a SchemaIndex distinguishes. The type "" allows any value.
var schemaTypes = [...]string{"", "object", "array", "string", "integer", "number", "boolean", EmbeddedResourceType}

// schemaTypeMask selects the type bits of a SchemaIndex entry. The length of schemaTypes must be a power of two.
const schemaTypeMask = uint64(len(schemaTypes) - 1)

// SchemaIndex holds the paths and types of a CRD's schemas in 8 bytes per field, so that the agent can keep
// one for every CRD in the cluster. Each entry is the hash of a path, with an index into schemaTypes in
// its lowest bits. The entries are sorted.
type SchemaIndex []uint64

// BuildSchemaIndex indexes the paths that WalkCRDSchemas visits.
func BuildSchemaIndex(crd *unstructured.Unstructured) SchemaIndex {
	var index SchemaIndex
	WalkCRDSchemas(crd, func(path string, schema map[string]any) {
		typeName, _ := schema["type"].(string)
		if schema["x-kubernetes-embedded-resource"] == true {
			typeName = EmbeddedResourceType
		}
		index = append(index, hashSchemaPath(path)|uint64(max(0, slices.Index(schemaTypes[:], typeName))))
	})
	slices.Sort(index)
	return slices.Clone(index) // The copy has no spare capacity.
}

func hashSchemaPath(path string) uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(path))
	return hash.Sum64() &^ schemaTypeMask
}

// LookupType returns the OpenAPI type at path, which is "" if any value is allowed.
func (s SchemaIndex) LookupType(path string) (typeName string, exists bool) {
	hash := hashSchemaPath(path)
	i, _ := slices.BinarySearch(s, hash)
	if i == len(s) || s[i]&^schemaTypeMask != hash {
		return "", false
	}
	return schemaTypes[s[i]&schemaTypeMask], true
}

// ComputeDigest identifies the indexed paths and types. It is the same in every process.
func (s SchemaIndex) ComputeDigest() string {
	hash := fnv.New64a()
	_ = binary.Write(hash, binary.BigEndian, []uint64(s)) // writing to a hash cannot fail
	return strconv.FormatUint(hash.Sum64(), 16)
}
