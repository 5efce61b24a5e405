package scaffold

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/spec"
)

// jsonSchema is the subset of JSON Schema, draft 7, that the repository format needs.
type jsonSchema struct {
	Dialect     string                 `json:"$schema,omitempty"`
	Title       string                 `json:"title,omitempty"`
	Description string                 `json:"description,omitempty"`
	Type        []string               `json:"type,omitempty"`
	Enum        []*string              `json:"enum,omitempty"`
	Properties  map[string]*jsonSchema `json:"properties,omitempty"`
	Required    []string               `json:"required,omitempty"`
	// AdditionalProperties is false or a *jsonSchema.
	AdditionalProperties any           `json:"additionalProperties,omitempty"`
	Items                *jsonSchema   `json:"items,omitempty"`
	AnyOf                []*jsonSchema `json:"anyOf,omitempty"`
	Not                  *jsonSchema   `json:"not,omitempty"`
}

// generateSchemas returns the JSON Schemas of cairn.yaml, a cluster file and release.yaml, by schema file name. It
// derives them from the struct tags of the types that those files are decoded into.
func generateSchemas() map[string][]byte {
	clusterSchema := buildTypeSchema(reflect.TypeFor[spec.ClusterFile]())
	clusterSchema.Properties["sops"] = &jsonSchema{Description: "Written by SOPS, if the file is encrypted."}
	files := map[string][]byte{}
	for name, schema := range map[string]*jsonSchema{
		"cairn":   buildTypeSchema(reflect.TypeFor[spec.RootFile]()),
		"cluster": clusterSchema,
		"release": buildTypeSchema(reflect.TypeFor[spec.ReleaseFile]()),
	} {
		schema.Dialect = "http://json-schema.org/draft-07/schema#"
		schema.Title = "Cairn: a " + name + " file"
		data, _ := json.MarshalIndent(schema, "", "  ") // Encoding strings and booleans cannot fail.
		files[name+".json"] = append(data, '\n')
	}
	return files
}

// buildTypeSchema returns the schema of goType. Like Cairn's YAML decoder, the schema allows null for every type,
// and any scalar for a string.
func buildTypeSchema(goType reflect.Type) *jsonSchema {
	if goType == reflect.TypeFor[spec.Var]() {
		// A variable that is an object with the key "from" is read from the cluster. Any other variable is a literal.
		liveSource := buildTypeSchema(reflect.TypeFor[spec.LiveSource]())
		literal := &jsonSchema{Not: &jsonSchema{Type: []string{"object"}, Required: []string{"from"}}}
		return &jsonSchema{AnyOf: []*jsonSchema{liveSource, literal}}
	}
	switch goType.Kind() {
	case reflect.Pointer:
		return buildTypeSchema(goType.Elem())
	case reflect.Bool:
		return &jsonSchema{Type: []string{"boolean", "null"}}
	case reflect.Int:
		return &jsonSchema{Type: []string{"integer", "null"}}
	case reflect.Slice:
		return &jsonSchema{Type: []string{"array", "null"}, Items: buildTypeSchema(goType.Elem())}
	case reflect.Map:
		return &jsonSchema{Type: []string{"object", "null"}, AdditionalProperties: buildTypeSchema(goType.Elem())}
	case reflect.Struct:
		return buildStructSchema(goType)
	default:
		return &jsonSchema{Type: []string{"string", "number", "boolean", "null"}}
	}
}

// buildStructSchema returns the schema of structType from the json, doc, accepts and enum tags of its fields. A field
// is required unless its json tag has an option, such as omitempty.
func buildStructSchema(structType reflect.Type) *jsonSchema {
	schema := &jsonSchema{Type: []string{"object", "null"}, Properties: map[string]*jsonSchema{}, AdditionalProperties: false}
	for _, field := range reflect.VisibleFields(structType) {
		name, _, isOptional := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" || name == "-" {
			continue
		}
		property := buildTypeSchema(field.Type)
		property.Description = field.Tag.Get("doc")
		// Such a field is a Go string, but the file may give it as inline YAML or as a string of YAML.
		if field.Tag.Get("accepts") == "yaml" {
			property.Type = []string{"string", "object", "array"}
		}
		if enumValues := field.Tag.Get("enum"); enumValues != "" {
			property.Type = nil
			for value := range strings.SplitSeq(enumValues, ",") {
				property.Enum = append(property.Enum, &value)
			}
			property.Enum = append(property.Enum, nil)
		}
		schema.Properties[name] = property
		if !isOptional {
			schema.Required = append(schema.Required, name)
		}
	}
	slices.Sort(schema.Required)
	return schema
}
