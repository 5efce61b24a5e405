package spec

import (
	"cmp"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// decoder fills the structs of format.go. Unlike the decoder of the YAML library, it continues after an error,
// preserves scalars as they were written, and can decode an override on top of earlier fields. An override is one
// cluster's entry in the clusters field of release.yaml.
type decoder struct {
	*fieldIndex
	file *yamlFile
}

// decodeFile decodes cairn.yaml, a cluster file or a release.yaml into the struct that target points to.
// It returns the decoder and the file's top-level mapping, with which the caller can decode an override.
func (s *loadState) decodeFile(filePath string, policy encryptionPolicy, target any) (decoder, *yaml.Node) {
	file, isTraversable := s.readYAMLFile(filePath, policy)
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	if isTraversable {
		mapping = cmp.Or(file.getSingleMapping(), mapping)
	}
	hasYAMLErrors := len(file.errs) > 0
	index := &fieldIndex{
		fields:        map[string]fieldInfo{},
		errs:          file.errs,
		isPartial:     hasYAMLErrors,
		hasYAMLErrors: hasYAMLErrors,
	}
	fileDecoder := decoder{index, file}
	fileDecoder.decodeInto(mapping, target)
	return fileDecoder, mapping
}

// decodeInto decodes mapping into the struct that target points to.
func (d decoder) decodeInto(mapping *yaml.Node, target any) {
	const rootFieldPath, noTag = "", ""
	d.decodeValue(mapping, reflect.ValueOf(target).Elem(), rootFieldPath, noTag)
}

// addDecodeError adds an error, and marks the file as partially decoded (see fieldIndex.isPartial).
func (d decoder) addDecodeError(fieldPath, message, fix string) {
	d.addError(fieldPath, message, fix)
	d.isPartial = true
	topLevelKey, _, _ := strings.Cut(fieldPath, "/")
	info := d.fields[topLevelKey]
	info.hasDecodeError = true
	d.fields[topLevelKey] = info
}

// decodeValue decodes node into target. tag belongs to the struct field that holds target, if any.
func (d decoder) decodeValue(node *yaml.Node, target reflect.Value, fieldPath string, tag reflect.StructTag) {
	kind := target.Kind()
	isScalarTarget := kind == reflect.String || kind == reflect.Bool || kind == reflect.Int
	switch {
	case target.Type() == reflect.TypeFor[Var]():
		target.Set(reflect.ValueOf(d.decodeVariable(node, fieldPath)))
	case isNull(node):
		// In an override, null resets a field to its default. Maps and structs are merged instead.
		if kind != reflect.Map && kind != reflect.Struct {
			target.SetZero()
		}
	case kind == reflect.Pointer:
		target.Set(reflect.New(target.Type().Elem()))
		d.decodeValue(node, target.Elem(), fieldPath, tag)
	case kind == reflect.Struct && d.checkKind(node, yaml.MappingNode, fieldPath):
		d.decodeStruct(node, target, fieldPath)
	case kind == reflect.Map && d.checkKind(node, yaml.MappingNode, fieldPath):
		d.decodeMap(node, target, fieldPath)
	case kind == reflect.Slice && d.checkKind(node, yaml.SequenceNode, fieldPath):
		d.decodeSlice(node, target, fieldPath)
	case tag.Get("accepts") == "yaml" && node.Kind != yaml.ScalarNode:
		text, err := marshalNormalized(node)
		if err != nil {
			d.addDecodeError(fieldPath, describeField(fieldPath)+" cannot be written as YAML",
				"write it as a block string (|)")
		}
		target.SetString(string(text))
	case isScalarTarget && d.checkKind(node, yaml.ScalarNode, fieldPath):
		d.decodeScalar(node, target, fieldPath, tag.Get("enum"))
	}
}

func (d decoder) recordField(fieldPath string, line int, value *yaml.Node) {
	d.fields[fieldPath] = fieldInfo{line: line, isSecret: d.file.isSecret(value), isNull: isNull(value)}
}

// checkKind reports whether node is of expectedKind, and adds a decode error if it is not.
func (d decoder) checkKind(node *yaml.Node, expectedKind yaml.Kind, fieldPath string) bool {
	if node.Kind == expectedKind {
		return true
	}
	var fix string
	switch {
	case fieldPath == "values" && node.Kind == yaml.MappingNode:
		fix = "this field lists the paths of values files, so put the values themselves in values.yaml"
	case expectedKind == yaml.SequenceNode:
		fix = "write it as [a, b], or start each item with a dash"
	case expectedKind == yaml.ScalarNode:
		fix = "write one value, in quotes if it contains brackets, braces or a colon"
	default:
		fix = "write it as indented key: value lines"
	}
	expected := describeNode(&yaml.Node{Kind: expectedKind})
	d.addDecodeError(fieldPath, describeField(fieldPath)+" must be "+expected+", not "+describeNode(node), fix)
	return false
}

func (d decoder) decodeStruct(mapping *yaml.Node, target reflect.Value, parentPath string) {
	var keys []string
	var structFields []reflect.StructField
	for _, field := range reflect.VisibleFields(target.Type()) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" && key != "-" {
			keys = append(keys, key)
			structFields = append(structFields, field)
		}
	}
	for _, entry := range listEntries(mapping) {
		key := entry.key.Value
		fieldPath := joinFieldPath(parentPath, key)
		d.recordField(fieldPath, entry.key.Line, entry.value)
		index := slices.Index(keys, key)
		if index < 0 {
			d.addDecodeError(fieldPath, "unknown field "+quote(key),
				suggestName(key, keys, "the valid fields are "+joinTruncated(keys, ", ")))
			continue
		}
		field := structFields[index]
		d.decodeValue(entry.value, target.FieldByIndex(field.Index), fieldPath, field.Tag)
	}
}

// decodeMap adds the entries of mapping to target, and retains the keys that target already has.
func (d decoder) decodeMap(mapping *yaml.Node, target reflect.Value, parentPath string) {
	if target.IsNil() {
		target.Set(reflect.MakeMap(target.Type()))
	}
	for _, entry := range listEntries(mapping) {
		key := entry.key.Value
		fieldPath := joinFieldPath(parentPath, key)
		d.recordField(fieldPath, entry.key.Line, entry.value)
		element := reflect.New(target.Type().Elem()).Elem()
		if element.Type() == reflect.TypeFor[Var]() && !variableNamePattern.MatchString(key) {
			d.addError(fieldPath, quote(key)+" is not a valid variable name", "use only letters, digits, - and _")
		}
		d.decodeValue(entry.value, element, fieldPath, "")
		target.SetMapIndex(reflect.ValueOf(key), element)
	}
}

func (d decoder) decodeSlice(sequence *yaml.Node, target reflect.Value, listPath string) {
	target.Set(reflect.MakeSlice(target.Type(), len(sequence.Content), len(sequence.Content)))
	for i, item := range sequence.Content {
		itemPath := joinItemPath(listPath, i)
		value := resolveAlias(item)
		d.recordField(itemPath, item.Line, value)
		if isNull(value) {
			d.addDecodeError(itemPath, describeField(itemPath)+" is empty", "set a value, or remove the item")
		}
		d.decodeValue(value, target.Index(i), itemPath, "")
	}
}

// decodeScalar decodes a boolean, an integer or a string. enum, if not empty, lists the allowed strings,
// separated by commas.
func (d decoder) decodeScalar(node *yaml.Node, target reflect.Value, fieldPath, enum string) {
	message := describeField(fieldPath) + " is " + d.quoteValue(fieldPath, node.Value)
	allowedValues := strings.Split(enum, ",")
	switch {
	case target.Kind() == reflect.Bool:
		if node.Decode(target.Addr().Interface()) != nil {
			d.addDecodeError(fieldPath, message, "write true or false, without quotes")
		}
	case target.Kind() == reflect.Int:
		number, err := strconv.Atoi(node.Value)
		if err != nil {
			d.addDecodeError(fieldPath, message, "write an integer")
		}
		target.SetInt(int64(number))
	case enum != "" && !slices.Contains(allowedValues, node.Value):
		d.addDecodeError(fieldPath, message,
			suggestName(node.Value, allowedValues, "write one of "+joinTruncated(allowedValues, ", ")))
	default:
		target.SetString(node.Value)
	}
}
