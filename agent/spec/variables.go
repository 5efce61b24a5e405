package spec

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/client-go/util/jsonpath"
	helmyaml "sigs.k8s.io/yaml"
)

var (
	variableNamePattern = regexp.MustCompile(`^[\w-]+$`)
	// objectReferencePattern matches kind/namespace/name, in which the namespace is optional.
	objectReferencePattern = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9.-]*)/(?:([a-z0-9-]+)/)?([^/\s${}%]+)$`)
)

// isLive reports whether v is a live variable, whose value is read from an object in the cluster.
func (v Var) isLive() bool { return v.live.Kind != "" }

// decodeVariable decodes one entry of a vars mapping.
func (d decoder) decodeVariable(node *yaml.Node, fieldPath string) Var {
	// The second condition detects a live variable whose `from` key is misspelt. Without that condition, the variable
	// would be accepted as a static mapping.
	if isPresent(getChild(node, "from")) || strings.HasPrefix(getChild(node, "path").Value, "{.") {
		return d.decodeLiveVariable(node, fieldPath)
	}
	data, err := marshalNormalized(node)
	if err == nil {
		data, err = helmyaml.YAMLToJSON(data)
	}
	if err != nil {
		d.addError(fieldPath, "the value of "+quote(describeField(fieldPath))+" cannot be converted to JSON",
			"put it in quotes")
	}
	return Var{
		json:     string(data),
		text:     node.Value,
		isScalar: node.Kind == yaml.ScalarNode && !isNull(node),
		isSecret: d.file.containsSecret(node),
	}
}

func (d decoder) decodeLiveVariable(node *yaml.Node, fieldPath string) Var {
	var source LiveSource
	d.decodeStruct(node, reflect.ValueOf(&source).Elem(), fieldPath)
	// The source is encrypted and was loaded without keys, so it can be neither validated nor read.
	if isMasked(source.From) || isMasked(source.Path) {
		return newMaskedVariable()
	}
	fromField := joinFieldPath(fieldPath, "from")
	match := objectReferencePattern.FindStringSubmatch(source.From)
	switch {
	case source.From == "":
		d.addErrorUnlessPartial(fieldPath, "this live variable has no `from` field", "add from: kind/namespace/name")
	case match == nil:
		d.addError(fromField, "from is "+d.quoteValue(fromField, source.From)+", which is not an object reference",
			"write kind/namespace/name, or kind/name for a cluster-scoped object")
	}
	pathField := joinFieldPath(fieldPath, "path")
	switch {
	case source.Path == "":
		d.addErrorUnlessPartial(fieldPath, "this live variable has no `path` field",
			`add a JSONPath, such as path: "{.data.key}"`)
	case !isJSONPath(source.Path):
		d.addError(pathField, "path is "+d.quoteValue(pathField, source.Path)+", which is not a JSONPath",
			`use the JSONPath syntax of kubectl, such as "{.data.key}"`)
	}
	if match == nil {
		return Var{}
	}
	// The value's type is unknown until it is read. joinTokens rejects a non-scalar value where text is required.
	return Var{isScalar: true, live: LiveVar{Kind: match[1], Namespace: match[2], Object: match[3], Path: source.Path}}
}

// isJSONPath reports whether template parses and contains an expression. Text without braces also parses,
// but selects nothing.
func isJSONPath(template string) bool {
	parser, err := jsonpath.Parse("", template)
	return err == nil && slices.ContainsFunc(parser.Root.Nodes, func(node jsonpath.Node) bool {
		list, ok := node.(*jsonpath.ListNode)
		return ok && len(list.Nodes) > 0
	})
}
