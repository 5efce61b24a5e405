package apply

import (
	"context"
	"encoding/json"
	"errors"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
)

// fieldRemovals holds fields that other field managers own. A write removes each one that its body lacks.
type fieldRemovals struct {
	adoptable *fieldpath.Set // See managedfields.ListAdoptableFields.
	obsolete  *fieldpath.Set // See managedfields.FindObsolete.
}

// mergeObject updates latest to body with a JSON merge patch, as the fallback for server-side apply. A merge patch
// replaces whole lists, so it also works if a merged list would be invalid, as with two ports of the same name. It
// preserves the fields of other managers, unless the API server rejects them in combination with body.
func (w *Writer) mergeObject(
	ctx context.Context, request updateRequest, body, latest *unstructured.Unstructured, removals fieldRemovals,
) (*unstructured.Unstructured, error) {
	if err := w.checkSchemaPropagation(ctx, request.resource, body); err != nil {
		return nil, err
	}
	original := managedfields.BuildRemovalOutline(latest, removals.adoptable)
	if len(original) == 0 && request.desired.Previous != nil {
		original = object.Decode(request.desired.Previous).Object
	}
	managedfields.AddToOutline(original, removals.obsolete)
	extended := managedfields.CopyWithOtherManagersFields(body, latest, removals.adoptable.Union(removals.obsolete))
	result, err := w.sendMergePatch(ctx, request, original, extended, latest)
	if apierrors.IsInvalid(err) && !kube.IsImmutableFieldError(err) && !reflect.DeepEqual(extended, body) {
		return w.sendMergePatch(ctx, request, original, body, latest)
	}
	return result, err
}

// sendMergePatch changes latest to modified, and deletes the fields of original that modified lacks.
func (w *Writer) sendMergePatch(
	ctx context.Context, request updateRequest, original map[string]any, modified, latest *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	data, err := jsonmergepatch.CreateThreeWayJSONMergePatch(
		encodeJSON(original), encodeJSON(modified.Object), encodeJSON(latest.Object))
	if err != nil {
		return nil, errors.New("cannot compute a three-way merge patch from the live object to the desired one")
	}
	patch := object.Decode(data)
	patch.SetResourceVersion(latest.GetResourceVersion())
	return w.getClient(request.mode).MergePatch(ctx, request.resource, latest.GetNamespace(), latest.GetName(), patch.Object)
}

// encodeJSON encodes a value that consists only of JSON types, which cannot fail.
func encodeJSON(value any) []byte {
	data, _ := json.Marshal(value)
	return data
}
