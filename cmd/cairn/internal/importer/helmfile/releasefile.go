package helmfile

import (
	"errors"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// importedKeys are the fields of release.yaml that an import sets, in the order in which they are written.
var importedKeys = []string{
	"chart", "repo", "version", "namespace", "releaseName", "needs", "values",
	"timeout", "wait", "onFailure", "patches", "paused",
}

// buildReleaseFile returns a new release.yaml with fields. If cluster is not empty, only that cluster runs the release.
func buildReleaseFile(fields map[string]any, cluster string, diagnostics diagnosticList) ([]byte, error) {
	root, err := buildFieldsMapping(fields, diagnostics)
	if err != nil {
		return nil, err
	}
	if cluster != "" {
		if err := appendToOnlyList(ensureField(root, "only", yaml.SequenceNode), cluster); err != nil {
			return nil, err
		}
	}
	return encodeYAML(root)
}

// addClusterToReleaseFile edits text, an existing release.yaml, so that cluster runs the release with the settings in
// fields. Other clusters are not affected. If no change is needed, it returns text. Its error messages have no subject,
// because the caller prepends the file's path.
func addClusterToReleaseFile(text []byte, fields map[string]any, cluster string, diagnostics diagnosticList) ([]byte, error) {
	var document yaml.Node
	var existing struct {
		Only       []string
		Clusters   map[string]map[string]any
		BaseFields map[string]any `yaml:",inline"`
	}
	if yaml.Unmarshal(text, &document) != nil || document.Decode(&existing) != nil || len(document.Content) == 0 {
		return nil, errors.New("already exists, for another release")
	}
	overrides := map[string]any{}
	isUpToDate := true
	for _, key := range importedKeys {
		if !isEqualAfterEncoding(existing.BaseFields[key], fields[key]) {
			overrides[key] = fields[key]
		}
		effectiveValue, isOverridden := existing.Clusters[cluster][key]
		if !isOverridden {
			effectiveValue = existing.BaseFields[key]
		}
		isUpToDate = isUpToDate && isEqualAfterEncoding(effectiveValue, fields[key])
	}

	runsOnCluster := len(existing.Only) == 0 || slices.Contains(existing.Only, cluster)
	root := document.Content[0]
	onlyNode := getField(root, "only")
	clustersNode := getField(root, "clusters")
	switch {
	case runsOnCluster && isUpToDate:
		return text, nil
	// An import never overwrites the existing settings of a cluster, and overrides require a cluster name.
	case runsOnCluster || cluster == "" || existing.Clusters[cluster] != nil:
		return nil, errors.New("already exists, with different settings")
	case !canAppendTo(onlyNode, yaml.SequenceNode) || (clustersNode != nil && !canAppendTo(clustersNode, yaml.MappingNode)):
		return nil, errors.New("cannot be updated, " +
			"because its `only` or `clusters` field has a YAML anchor, is an alias or is empty")
	}
	if err := appendToOnlyList(onlyNode, cluster); err != nil {
		return nil, err
	}
	if len(overrides) > 0 {
		clustersNode = ensureField(root, "clusters", yaml.MappingNode)
		if err := appendClusterOverrides(clustersNode, cluster, overrides, diagnostics); err != nil {
			return nil, err
		}
	}
	return encodeYAML(&document)
}

// canAppendTo reports whether node has the given kind and no anchor, so that appending to it changes no other field.
func canAppendTo(node *yaml.Node, kind yaml.Kind) bool {
	return node != nil && node.Kind == kind && node.Anchor == ""
}

// isEqualAfterEncoding reports whether existing, a value decoded from YAML, equals desired after a YAML round trip.
func isEqualAfterEncoding(existing, desired any) bool {
	var roundTripped any
	text, err := encodeYAML(desired)
	return err == nil && yaml.Unmarshal(text, &roundTripped) == nil && reflect.DeepEqual(existing, roundTripped)
}

// appendToOnlyList adds cluster to onlyNode, the `only` field, which lists the clusters that run the release.
func appendToOnlyList(onlyNode *yaml.Node, cluster string) error {
	nameNode := &yaml.Node{}
	onlyNode.Style = yaml.FlowStyle
	onlyNode.Content = append(onlyNode.Content, nameNode)
	return nameNode.Encode(cluster)
}

// appendClusterOverrides adds overrides for cluster to clustersNode, the `clusters` field of a release file.
func appendClusterOverrides(clustersNode *yaml.Node, cluster string, overrides map[string]any, diagnostics diagnosticList) error {
	overridesNode, err := buildFieldsMapping(overrides, diagnostics)
	if err != nil {
		return err
	}
	nameNode := &yaml.Node{}
	clustersNode.Content = append(clustersNode.Content, nameNode, overridesNode)
	return nameNode.Encode(cluster)
}

// buildFieldsMapping returns fields as a YAML mapping in the order of importedKeys. If fields has paused: true, a YAML
// comment above that key lists the diagnostics that caused the pause.
func buildFieldsMapping(fields map[string]any, diagnostics diagnosticList) (*yaml.Node, error) {
	mapping := &yaml.Node{Kind: yaml.MappingNode}
	for _, key := range importedKeys {
		value, exists := fields[key]
		if !exists {
			continue
		}
		if err := ensureField(mapping, key, yaml.ScalarNode).Encode(value); err != nil {
			return nil, redactYAMLError(err)
		}
	}
	if fields["paused"] == true {
		commentLines := []string{"# Resolve these differences from the helmfile, then remove `paused`:"}
		for _, diagnostic := range diagnostics {
			if diagnostic.Severity == SeverityPaused {
				commentLines = append(commentLines, "# - "+diagnostic.Message)
			}
		}
		pausedKeyNode := mapping.Content[len(mapping.Content)-2] // paused is the last of importedKeys.
		pausedKeyNode.HeadComment = strings.Join(commentLines, "\n")
	}
	return mapping, nil
}
