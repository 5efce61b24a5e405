package spec

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"

	"cairn.dev/cairn/agent/safeyaml"
)

var jsonPatchOperations = []string{"add", "remove", "replace", "move", "copy", "test"}

// Normalize returns the patch without its comments, anchors and layout. A patch that is not valid YAML is
// returned unchanged.
func (patch Patch) Normalize() Patch {
	documents, _, err := safeyaml.Parse([]byte(patch.Patch))
	if err != nil {
		return patch
	}
	normalizedDocuments := make([]string, len(documents))
	for i, document := range documents {
		text, marshalErr := marshalNormalized(document)
		// Decode rejects a duplicate key, which normalization would silently drop.
		if cmp.Or(marshalErr, document.Decode(new(any))) != nil {
			return patch
		}
		normalizedDocuments[i] = string(text)
	}
	patch.Patch = strings.Join(normalizedDocuments, "---\n")
	return patch
}

func (p *parsedReleaseFile) checkPatch(patch Patch, patchPath string) {
	if patch.Target != nil {
		p.checkPatchTarget(*patch.Target, joinFieldPath(patchPath, "target"))
	}
	fieldPath := joinFieldPath(patchPath, "patch")
	if strings.Contains(patch.Patch, referencePrefix) {
		p.addError(fieldPath, "variables are not substituted in patches",
			"write the literal value, and override patches for each cluster in the clusters field")
	}
	var patchYAML yamlFile
	patchYAML.parse([]byte(patch.Patch), nil)
	for _, yamlError := range patchYAML.errs {
		p.addError(fieldPath, "in this patch, "+yamlError.Message, yamlError.Fix)
	}
	if len(patchYAML.errs) > 0 {
		return
	}
	documents := slices.DeleteFunc(patchYAML.documents, isEmptyDocument)
	if len(documents) == 0 {
		p.addErrorUnlessPartial(fieldPath, "the patch is empty",
			"set patch to a strategic merge patch or a list of JSON patch operations")
	}
	for _, document := range documents {
		switch {
		case document.Kind == yaml.ScalarNode:
			p.addError(fieldPath, "the patch is a scalar, not a mapping or a list",
				"write the patch inline, not as a file name")
		case document.Kind == yaml.SequenceNode && slices.ContainsFunc(document.Content, isInvalidOperation):
			p.addError(fieldPath, "this JSON patch has an invalid operation",
				"give each operation an op, such as add, remove or replace, and a path, such as /spec/replicas")
		case patch.Target == nil && !hasKindAndName(document):
			p.addErrorUnlessPartial(fieldPath, "the patch has no target, and no kind and metadata.name that identify an object",
				"add a target, such as {kind: Deployment, name: web}")
		}
	}
}

func hasKindAndName(document *yaml.Node) bool {
	return getChild(document, "kind").Value != "" && getChild(getChild(document, "metadata"), "name").Value != ""
}

func isInvalidOperation(operation *yaml.Node) bool {
	operation = resolveAlias(operation)
	pointer := getChild(operation, "path")
	isValidPointer := pointer.Kind == yaml.ScalarNode &&
		(pointer.Value == "" || jsonPointerPattern.MatchString(pointer.Value))
	return !isValidPointer || !slices.Contains(jsonPatchOperations, getChild(operation, "op").Value)
}

func (p *parsedReleaseFile) checkPatchTarget(target Target, targetPath string) {
	patterns := map[string]string{
		"group":     target.Group,
		"version":   target.Version,
		"kind":      target.Kind,
		"name":      target.Name,
		"namespace": target.Namespace,
	}
	for key, pattern := range patterns {
		if _, err := regexp.Compile(pattern); err != nil {
			p.addError(joinFieldPath(targetPath, key), key+" is "+quote(pattern)+", which is not a regular expression",
				"use .* as the wildcard")
		}
	}
	selectors := map[string]string{"labelSelector": target.LabelSelector, "annotationSelector": target.AnnotationSelector}
	for key, selector := range selectors {
		if _, err := labels.Parse(selector); err != nil {
			p.addError(joinFieldPath(targetPath, key), key+" is "+quote(selector)+", which is not a valid selector",
				"use the syntax of `kubectl --selector`, such as app=web,tier!=cache")
		}
	}
}
