package apply

import (
	"cmp"
	"context"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
)

// setManagedFields replaces the managed fields of live with entries. It returns errObjectModified if the object has
// changed since it was read. For a Deployment, a change of only the status does not count.
func (w *Writer) setManagedFields(
	ctx context.Context, resource kube.Resource, live *unstructured.Unstructured, entries []map[string]any,
) (*unstructured.Unstructured, error) {
	preconditionFields := []string{"resourceVersion"}
	if resource == kube.Deployments {
		// The generation of a Deployment also increases when its annotations change.
		preconditionFields = []string{"uid", "generation", "labels"}
	}
	var operations []kube.PatchOperation
	for _, field := range preconditionFields {
		liveValue := kube.NestedField(live.Object, "metadata", field)
		operations = append(operations, kube.PatchOperation{Op: "test", Path: "/metadata/" + field, Value: liveValue})
	}
	operations = append(operations, kube.PatchOperation{Op: "add", Path: "/metadata/managedFields", Value: entries})
	result, err := w.client.JSONPatch(ctx, resource, live.GetNamespace(), live.GetName(), operations)
	// A failed test operation is an Invalid error that, unlike a validation error, has no field cause.
	if apierrors.IsInvalid(err) && !apierrors.HasStatusCause(err, metav1.CauseTypeFieldValueInvalid) {
		return nil, errObjectModified
	}
	return result, err
}

// restoreOwners adds the entries in owners to the managed fields of live. They come from
// managedfields.FindAtomicOwners, and record the controllers' ownership that the preceding write removed. It retries
// conflicts itself, because a retry of the whole update would no longer find those entries.
func (w *Writer) restoreOwners(
	ctx context.Context, resource kube.Resource, live *unstructured.Unstructured, owners []map[string]any,
) (*unstructured.Unstructured, error) {
	key := kube.GetKey(live)
	var result *unstructured.Unstructured
	err := retryOnConflict(func() (err error) {
		if live == nil {
			if live, err = w.client.Get(ctx, resource, key.Namespace, key.Name); err != nil {
				return err
			}
		}
		result, err = w.setManagedFields(ctx, resource, live, managedfields.RestoreOwners(live, owners))
		live = nil // A retry reads the object.
		return err
	})
	return result, err
}

// managerVersionMessages identify a failed conversion of a custom resource. During an apply, the API server converts
// the object to each API version that its managed fields name.
var managerVersionMessages = []string{
	// Without a conversion webhook, the converted object keeps fields that the other version lacks.
	"field not declared in schema",
	// The other version has been removed from the CRD.
	"request to convert CR to an invalid group/version",
}

func isManagerVersionError(err error) bool {
	// An error that satisfies kube.IsApplyUnsupported can have the same text, but refers to the request's API version.
	if err == nil || kube.IsApplyUnsupported(err) {
		return false
	}
	return slices.ContainsFunc(managerVersionMessages, func(message string) bool {
		return strings.Contains(err.Error(), message)
	})
}

// isVersionRemoved reports whether resource is a custom resource that is no longer served at apiVersion.
func (w *Writer) isVersionRemoved(resource kube.Resource, apiVersion string) bool {
	definition, isCustom := w.cluster.Mapper.GetCRD(resource.GroupKind())
	return isCustom && !slices.ContainsFunc(definition.ServedResources, func(served kube.Resource) bool {
		return served.APIVersion() == apiVersion
	})
}

// isPreviousVersionRemoved reports whether the deployed revision declares the object at a version that is removed.
func (w *Writer) isPreviousVersionRemoved(resource kube.Resource, desired DesiredObject) bool {
	_, isCustom := w.cluster.Mapper.GetCRD(resource.GroupKind())
	return isCustom && desired.Previous != nil &&
		w.isVersionRemoved(resource, object.Decode(desired.Previous).GetAPIVersion())
}

// relabelVersions moves all managed fields of live to its own version. If that changes them, it returns
// errObjectModified, so that the caller reads the object again.
func (w *Writer) relabelVersions(ctx context.Context, resource kube.Resource, live *unstructured.Unstructured) error {
	relabeled := managedfields.RelabelVersions(live)
	if relabeled == nil {
		return nil
	}
	_, err := w.setManagedFields(ctx, resource, live, relabeled)
	return cmp.Or(err, errObjectModified)
}
