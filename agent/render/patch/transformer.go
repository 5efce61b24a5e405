package patch

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"sigs.k8s.io/kustomize/api/filters/patchjson6902"
	"sigs.k8s.io/kustomize/api/resmap"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/yaml"
)

// transformer modifies every object that matches selector.
type transformer struct {
	selector     types.Selector
	modifyObject func(*resource.Resource) error
}

// buildTransformers returns one transformer for a JSON patch, or one for each document of a strategic merge patch.
func (p Patch) buildTransformers() ([]transformer, error) {
	var operations []map[string]any
	if yaml.Unmarshal([]byte(p.Patch), &operations) == nil && len(operations) > 0 {
		if p.Target == nil {
			return nil, errors.New("a JSON patch requires a target; add one that selects the objects to patch")
		}
		patchJSON, err := yaml.YAMLToJSON([]byte(p.Patch))
		return []transformer{{p.Target.buildSelector(), func(object *resource.Resource) error {
			return object.ApplyFilter(patchjson6902.Filter{Patch: string(patchJSON)})
		}}}, err
	}
	mergePatches, err := resource.NewFactory(nil).SliceFromBytes([]byte(p.Patch))
	if err != nil || len(mergePatches) == 0 { // err is omitted because it quotes the patch.
		return nil, errors.New("the patch is neither a list of JSON patch operations " +
			"nor a strategic merge patch with a kind and a metadata.name")
	}
	if p.Target != nil && len(mergePatches) > 1 {
		return nil, errors.New("a patch with a target must be one YAML document; split it into separate patches")
	}
	var transformers []transformer
	for _, mergePatch := range mergePatches {
		transformers = append(transformers, newMergeTransformer(mergePatch, p.Target))
	}
	return transformers, nil
}

// newMergeTransformer returns a transformer that applies mergePatch to the objects that target selects. If target is
// nil, the transformer selects the object that mergePatch names.
func newMergeTransformer(mergePatch *resource.Resource, target *Target) transformer {
	if target == nil {
		id := mergePatch.CurId()
		target = &Target{
			Group: regexp.QuoteMeta(id.Group), Version: regexp.QuoteMeta(id.Version), Kind: regexp.QuoteMeta(id.Kind),
			Name: regexp.QuoteMeta(id.Name), Namespace: regexp.QuoteMeta(id.Namespace),
		}
	}
	return transformer{target.buildSelector(), func(object *resource.Resource) error {
		patch := mergePatch.DeepCopy()
		patch.SetGvk(object.GetGvk())
		if object.ApplySmPatch(patch) != nil { // The error is omitted because it quotes the object.
			return errors.New("the strategic merge failed; " +
				"check that each field has the same type as in the object, and that each list item has its merge key")
		}
		return nil
	}}
}

func (target *Target) buildSelector() types.Selector {
	return types.Selector{
		Group: target.Group, Version: target.Version, Kind: target.Kind, Name: target.Name, Namespace: target.Namespace,
		LabelSelector: target.LabelSelector, AnnotationSelector: target.AnnotationSelector,
	}
}

func (t transformer) transformDocuments(documents []*parsedDocument, namespace string) error {
	hasMatch := false
	for _, document := range documents {
		for _, object := range document.objects {
			isMatch, err := t.matchObject(object, namespace)
			if err != nil {
				return fmt.Errorf("the target is malformed: %w", err)
			}
			if !isMatch {
				continue
			}
			hasMatch = true
			document.IsPatched = true
			name := object.GetKind() + " " + object.GetName()
			if err := t.modifyObject(object); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	if !hasMatch {
		return fmt.Errorf("the target (%s) %w; to list the objects, run cairn render without the patch",
			formatSelector(t.selector), ErrTargetNotFound)
	}
	return nil
}

// matchObject tests one object at a time, because Kustomize's ResMap rejects two objects with one name, and a Helm hook
// may have the name of another object.
func (t transformer) matchObject(object *resource.Resource, namespace string) (bool, error) {
	if object.IsNilOrEmpty() {
		return false, nil
	}
	if t.selector.Namespace != "" && object.GetNamespace() == "" { // Kustomize would assume "default".
		object = object.DeepCopy()
		if err := object.SetNamespace(namespace); err != nil {
			return false, err
		}
	}
	resources := resmap.New()
	if err := resources.Append(object); err != nil {
		return false, err
	}
	selected, err := resources.Select(t.selector)
	return len(selected) > 0, err
}

// formatSelector joins the non-empty fields of selector with spaces.
func formatSelector(selector types.Selector) string {
	fields := []string{
		selector.Group, selector.Version, selector.Kind, selector.Namespace, selector.Name,
		selector.LabelSelector, selector.AnnotationSelector,
	}
	return strings.Join(strings.Fields(strings.Join(fields, " ")), " ")
}
