package preview

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/kube"
)

// RenderValues returns the merged values of a release. A comment on each value names the file that set it.
func (w *Workspace) RenderValues(name string) (YAMLOutput, error) {
	_, release, err := w.selectRelease(context.Background(), name)
	if err != nil {
		return YAMLOutput{}, err
	}
	liveValues := mapLiveVariablesTo(release, placeholder)
	inputs, inputsErr := release.BuildInputs(liveValues)
	filesByValuePath, sourcesErr := release.GetValueSources(liveValues)
	if err := cmp.Or(inputsErr, sourcesErr); err != nil {
		return YAMLOutput{}, err
	}
	encryptedFiles := release.ListEncryptedFiles()
	comments := map[string]string{}
	for valuePath, file := range filesByValuePath {
		comments[valuePath] = escapeControlCharacters(file)
		if slices.Contains(encryptedFiles, file) {
			comments[valuePath] += " (encrypted)"
		}
	}
	node, err := encodeWithComments(inputs.Values, "", comments)
	if err != nil {
		return YAMLOutput{}, err
	}
	var text strings.Builder
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(node), encoder.Close())
	output := YAMLOutput{YAML: text.String()}
	if placeholderInputs := listPlaceholderInputs(release); len(placeholderInputs) > 0 {
		output.Notes = []string{describePlaceholders(placeholderInputs)}
	}
	return output, err
}

// valuePathEscaper escapes a key as in the paths of plan.Release.GetValueSources.
var valuePathEscaper = strings.NewReplacer(`\`, `\\`, ".", `\.`)

// encodeWithComments encodes values, whose paths start with pathPrefix. comments is keyed by the paths of leaves.
func encodeWithComments(values map[string]any, pathPrefix string, comments map[string]string) (*yaml.Node, error) {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		keyNode, valueNode := &yaml.Node{}, &yaml.Node{}
		err := keyNode.Encode(key)
		if err != nil {
			return nil, err
		}
		valuePath := pathPrefix + valuePathEscaper.Replace(key)
		if nested, _ := values[key].(map[string]any); len(nested) > 0 {
			valueNode, err = encodeWithComments(nested, valuePath+".", comments)
		} else {
			err = valueNode.Encode(convertIntegralFloats(values[key]))
			if len(valueNode.Content) > 0 { // The items of a list start on the next line.
				keyNode.LineComment = comments[valuePath]
			} else {
				valueNode.LineComment = comments[valuePath]
			}
		}
		if err != nil {
			return nil, err
		}
		mapping.Content = append(mapping.Content, keyNode, valueNode)
	}
	return mapping, nil
}

// convertIntegralFloats converts floats without a fraction to integers, so that 1000000 is not written as 1e+06.
func convertIntegralFloats(value any) any {
	return kube.MapLeaves(value, func(leaf any) any {
		if number, ok := leaf.(float64); ok && number == float64(int64(number)) {
			return int64(number)
		}
		return leaf
	})
}
