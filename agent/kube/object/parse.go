package object

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube"
)

// Parse parses manifest, a stream of YAML documents. An object without a namespace gets defaultNamespace, even if
// its kind is cluster-scoped. ResolveScopes corrects that once the kind is known.
func Parse(manifest, defaultNamespace string) ([]Rendered, error) {
	return parser{defaultNamespace: defaultNamespace}.parseManifest(manifest)
}

// ParseHook is Parse for a hook's manifest. It also accepts an object that has metadata.generateName
// and no name; its Key.Name is empty.
func ParseHook(manifest, defaultNamespace string) ([]Rendered, error) {
	return parser{defaultNamespace: defaultNamespace, allowGenerateName: true}.parseManifest(manifest)
}

type parser struct {
	defaultNamespace  string
	allowGenerateName bool
}

func (p parser) parseManifest(manifest string) ([]Rendered, error) {
	var objects []Rendered
	reader := kyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			objects, err = p.appendDocument(objects, document)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", describeSource(document), err)
		}
	}
}

// describeSource returns the template path in the "# Source:" comment that Helm adds to document, if there is one.
func describeSource(document []byte) string {
	_, remainder, hasSource := strings.Cut(string(document), "# Source: ")
	if !hasSource {
		return "an object"
	}
	path, _, _ := strings.Cut(remainder, "\n")
	return path
}

func (p parser) appendDocument(objects []Rendered, document []byte) ([]Rendered, error) {
	var content map[string]any
	data, err := yaml.YAMLToJSON(document)
	if err != nil || kjson.Unmarshal(data, &content) != nil {
		// The parser's error is omitted because it may quote a secret.
		return nil, errors.New("it is not a YAML map")
	}
	return p.appendObjects(objects, content)
}

// appendObjects appends the object in content, or each item if content is a list kind. Empty content is skipped.
func (p parser) appendObjects(objects []Rendered, content map[string]any) ([]Rendered, error) {
	if len(content) == 0 {
		return objects, nil
	}
	decoded := &unstructured.Unstructured{Object: content}
	if _, hasItems := content["items"]; hasItems && strings.HasSuffix(decoded.GetKind(), "List") {
		return p.appendListItems(objects, decoded)
	}
	key := kube.GetKey(decoded)
	hasName := key.Name != "" || p.allowGenerateName && decoded.GetGenerateName() != ""
	if decoded.GetAPIVersion() == "" || key.Kind == "" || !hasName {
		return nil, errors.New("an object needs apiVersion, kind and metadata.name, and each must be a string")
	}
	if key.Namespace == "" {
		key.Namespace = p.defaultNamespace
	}
	normalizeObject(key, decoded)
	body, err := json.Marshal(content)
	if err != nil {
		return nil, err
	}
	return append(objects, Rendered{Key: key, Version: decoded.GroupVersionKind().Version, Body: body}), nil
}

func (p parser) appendListItems(objects []Rendered, list *unstructured.Unstructured) ([]Rendered, error) {
	for _, item := range kube.NestedMaps(list.Object, "items") {
		// As in kubectl and Helm, the items of a typed list such as ConfigMapList may omit their type.
		if len(item) > 0 && kube.NestedString(item, "kind") == "" && kube.NestedString(item, "apiVersion") == "" {
			item["kind"] = strings.TrimSuffix(list.GetKind(), "List")
			item["apiVersion"] = list.GetAPIVersion()
		}
		var err error
		if objects, err = p.appendObjects(objects, item); err != nil {
			return nil, err
		}
	}
	return objects, nil
}
