package apply

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// GetLiveObject returns the object with the given key, or nil if there is none. The key may come from a Helm release
// record that the agent has not authenticated (see storage.Record.IsAuthentic), so it can name an unknown kind or be
// invalid.
func (w *Writer) GetLiveObject(ctx context.Context, key kube.Key, version string) (*unstructured.Unstructured, error) {
	resource, err := w.cluster.Mapper.MapAnyVersion(key.GroupKind(), version)
	problems := slices.Concat(rest.IsValidPathSegmentName(key.Name), rest.IsValidPathSegmentName(key.Namespace))
	isInvalidKey := len(problems) > 0 || key.Name == "" || resource.Namespaced && key.Namespace == ""
	if errors.Is(err, kube.ErrNotServed) || isInvalidKey {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	live, err := w.client.Get(ctx, resource, key.Namespace, key.Name)
	if !retry.IsTransient(err) {
		return live, nil // a kind that cannot be read, such as TokenReview, has no stored objects
	}
	return nil, kube.IgnoreNotFound(err)
}

// MatchesLive reports whether live belongs to owner, and applying rendered would not change it. The drift policy's
// ignored paths are compared too, because the caller needs every field to be verified.
func (w *Writer) MatchesLive(
	ctx context.Context, owner kube.Release, rendered object.Rendered, live *unstructured.Unstructured,
) (bool, error) {
	if live == nil || kube.GetOwnerRelease(live) != owner {
		return false, nil
	}
	resource, err := w.cluster.Mapper.MapAnyVersion(rendered.GroupKind(), rendered.Version)
	if err != nil {
		return false, err
	}
	// A local subset comparison is not sufficient, so this uses a dry run. For example, an RBAC rule without
	// resourceNames is a subset of the same rule with them, but grants more access.
	desired := w.buildRequestBody(resource, DesiredObject{Rendered: rendered, Owner: owner}, nil)
	replicas := kube.NestedField(live.Object, "spec", "replicas")
	if replicas != nil && w.cluster.IsAutoscaled(rendered.Key) {
		// This fails only if spec is not a map, which also fails the dry run.
		_ = unstructured.SetNestedField(desired.Object, replicas, "spec", "replicas")
	}
	result, err := w.getClient(dryRunWrite).Apply(ctx, resource, desired)
	if retry.IsTransient(err) {
		return false, err
	}
	// ListDifferences does not compare finalizers and owner references.
	return err == nil && len(managedfields.ListDifferences(live, result)) == 0 &&
		slices.Equal(live.GetFinalizers(), result.GetFinalizers()) &&
		len(live.GetOwnerReferences()) == len(result.GetOwnerReferences()), nil
}
