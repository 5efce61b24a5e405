package generated

import (
	"bufio"
	"cmp"
	"encoding/base64"
	"errors"
	"io"
	"reflect"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube"
)

// RewriteText replaces the random values that the chart generated in text with their previous values. See Substitution.
func (s Substitution) RewriteText(text string) string { return s.replacer.Replace(text) }

// RewriteManifest replaces the random values in a stream of YAML documents. A document without a random value keeps its
// text. namespace is the default for objects without metadata.namespace.
func (s Substitution) RewriteManifest(manifest, namespace string) (string, error) {
	var output strings.Builder
	isChanged := false
	for reader := kyaml.NewYAMLReader(bufio.NewReader(strings.NewReader(manifest))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		var original map[string]any
		if err != nil || kyaml.Unmarshal(document, &original) != nil {
			// The parser's error is omitted because it may quote a secret.
			return "", errors.New("the rendered manifest is not a stream of YAML maps")
		}
		text := strings.TrimPrefix(string(document), "---\n")
		content := runtime.DeepCopyJSON(original)
		s.rewriteObject(content, namespace)
		if !reflect.DeepEqual(content, original) {
			isChanged = true
			data, _ := yaml.Marshal(content) // The content was decoded from YAML.
			sourceComment, _, _ := strings.Cut(text, "\n")
			text = string(data)
			if strings.HasPrefix(sourceComment, "# Source: ") {
				text = sourceComment + "\n" + text
			}
		}
		output.WriteString("---\n" + text)
	}
	if !isChanged {
		return manifest, nil
	}
	return output.String(), nil
}

func (s Substitution) rewriteObject(content map[string]any, namespace string) {
	key := kube.GetKey(&unstructured.Unstructured{Object: content})
	key.Namespace = cmp.Or(key.Namespace, namespace)
	for _, item := range kube.NestedMaps(content, "items") {
		s.rewriteObject(item, namespace)
	}
	for field, node := range content {
		entries, isMap := node.(map[string]any)
		if field == "items" {
			continue
		}
		switch {
		case key.Is(kube.Secrets) && isMap && (field == "data" || field == "stringData"):
			s.rewriteSecretEntries(key, entries, field == "data")
		default:
			content[field] = kube.MapLeaves(node, func(leaf any) any {
				if text, isText := leaf.(string); isText {
					return s.RewriteText(text)
				}
				return leaf
			})
		}
	}
}

func (s Substitution) rewriteSecretEntries(secret kube.Key, entries map[string]any, isBase64 bool) {
	for dataKey := range entries {
		rendered := kube.NestedString(entries, dataKey)
		if isBase64 {
			decoded, _ := base64.StdEncoding.DecodeString(rendered) // A value that is not base64 is not modified.
			rendered = string(decoded)
		}
		value, isRandom := s.values[Entry{secret, dataKey}]
		if !isRandom {
			value = s.RewriteText(rendered)
		}
		if value == rendered {
			continue
		}
		if isBase64 {
			value = encodeBase64(value)
		}
		entries[dataKey] = value
	}
}
