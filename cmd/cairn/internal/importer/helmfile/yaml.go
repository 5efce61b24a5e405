package helmfile

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/safeyaml"
)

// parseDocuments returns the root mapping of each non-empty document in text.
func parseDocuments(text []byte) ([]*yaml.Node, error) {
	roots, _, err := safeyaml.Parse(text)
	if err != nil {
		return nil, redactYAMLError(err)
	}
	var mappings []*yaml.Node
	for _, root := range roots {
		if root.Kind == yaml.MappingNode {
			mappings = append(mappings, root)
		} else if root.Tag != "!!null" {
			return nil, fmt.Errorf("line %d: expected a YAML mapping", root.Line)
		}
	}
	return mappings, nil
}

var (
	// quotedValuePattern matches the parts of a YAML library error that quote the input.
	quotedValuePattern  = regexp.MustCompile("(?s) `.*`|(invalid map key).*| '.*' (referenced)")
	typeMismatchPattern = regexp.MustCompile(`cannot unmarshal !!(\w+) into .*`)
)

// redactYAMLError removes the quoted input and the Go type names from an error of the YAML library.
func redactYAMLError(err error) error {
	message := err.Error()
	if typeError, ok := errors.AsType[*yaml.TypeError](err); ok {
		message = typeError.Errors[0]
	}
	message = strings.Replace(message, "cannot start any token", "cannot start any token, such as a tab or a backtick", 1)
	message = quotedValuePattern.ReplaceAllString(message, "$1")
	message = typeMismatchPattern.ReplaceAllString(message, "this key does not take a value of the type $1")
	return errors.New(sanitizeLine(message))
}

// getField returns the value of key in mapping, or nil. The Content of a mapping node alternates keys and values.
func getField(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return nil
}

// ensureField returns the value of key in mapping. If key is missing, it first adds an empty node of the given kind.
func ensureField(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	if getField(mapping, key) == nil {
		mapping.Content = append(mapping.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, &yaml.Node{Kind: kind})
	}
	return getField(mapping, key)
}

// hasDuplicateKey reports whether a mapping at any depth of node repeats a key other than the merge key.
func hasDuplicateKey(node *yaml.Node) bool {
	seenKeys := map[string]bool{}
	for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
		key := node.Content[i]
		if seenKeys[key.Value] && key.Tag != "!!merge" {
			return true
		}
		seenKeys[key.Value] = true
	}
	return slices.ContainsFunc(node.Content, hasDuplicateKey)
}

// encodeYAML encodes value so that its strings are decoded as strings, by YAML 1.1 parsers too.
func encodeYAML(value any) ([]byte, error) {
	var buffer bytes.Buffer
	encoder := yaml.NewEncoder(&buffer)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(value), encoder.Close()); err != nil {
		return nil, redactYAMLError(err)
	}
	return buffer.Bytes(), nil
}

// quoteAmbiguousStrings returns a copy of value that makes encodeYAML double-quote the strings that would otherwise
// change in a round trip. These are <<, which becomes a merge key, and each match of unsafeBlockScalarPattern.
func quoteAmbiguousStrings(value any) any {
	return transformStrings(value, func(text string) any {
		if text == "<<" || unsafeBlockScalarPattern.MatchString(text) {
			return doubleQuotedString(text)
		}
		return text
	})
}

// unsafeBlockScalarPattern matches a multi-line string that starts with white space. It also matches any string that
// contains a Unicode line break.
var unsafeBlockScalarPattern = regexp.MustCompile(`^\s(?s:.*)\n|^\n|[\x{85}\x{2028}\x{2029}]`)

type doubleQuotedString string

// MarshalYAML implements yaml.Marshaler.
func (s doubleQuotedString) MarshalYAML() (any, error) {
	return &yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: string(s)}, nil
}

// transformStrings returns a copy of the decoded YAML in value, with transform applied to each key and each string
// value.
func transformStrings(value any, transform func(string) any) any {
	switch value := value.(type) {
	case string:
		return transform(value)
	case []any:
		list := make([]any, len(value))
		for i, item := range value {
			list[i] = transformStrings(item, transform)
		}
		return list
	}
	fields, isMapping := toStringMap(value)
	if !isMapping {
		return value
	}
	transformed := make(map[any]any, len(fields))
	for key, fieldValue := range fields {
		transformed[transform(key)] = transformStrings(fieldValue, transform)
	}
	return transformed
}

// containsStringFunc reports whether a key or a string value of the decoded YAML in value satisfies predicate.
func containsStringFunc(value any, predicate func(string) bool) bool {
	hasMatch := false
	transformStrings(value, func(text string) any {
		hasMatch = hasMatch || predicate(text)
		return text
	})
	return hasMatch
}

// toStringMap returns value as a map with string keys, or false if it is not a mapping. It converts numeric and
// boolean keys to strings, as Helm does.
func toStringMap(value any) (map[string]any, bool) {
	switch value := value.(type) {
	case map[string]any:
		return value, true
	case map[any]any:
		fields := make(map[string]any, len(value))
		for key, fieldValue := range value {
			fields[fmt.Sprint(key)] = fieldValue
		}
		return fields, true
	default:
		return nil, false
	}
}

// getNestedValue returns the value at the path of keys in value, or nil.
func getNestedValue(value any, keys []string) any {
	for _, key := range keys {
		fields, _ := toStringMap(value)
		value = fields[key]
	}
	return value
}
