package apply

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// ListDependentClaims returns the keys of the PersistentVolumeClaims that are in keys, were created by a StatefulSet in
// keys, or depend on an object in keys through owner references.
func (w *Writer) ListDependentClaims(ctx context.Context, keys []kube.Key) ([]kube.Key, error) {
	storage, err := w.findDependentStorage(ctx, keys)
	if err != nil {
		return nil, err
	}
	claimKeys := make([]kube.Key, len(storage.claims))
	for i, claim := range storage.claims {
		claimKeys[i] = kube.GetKey(claim)
	}
	return claimKeys, nil
}

// DeclaresClaims reports whether rendered is a PersistentVolumeClaim, or a StatefulSet with volumeClaimTemplates.
func DeclaresClaims(rendered object.Rendered) bool {
	return rendered.Is(kube.PersistentVolumeClaims) ||
		rendered.Is(kube.StatefulSets) && len(getClaimTemplates(rendered.Decode())) > 0
}

// FindDeclaredClaims maps each item of objects that satisfies DeclaresClaims to its live PersistentVolumeClaims.
// Terminating ones are omitted. The StatefulSets themselves need not exist.
func (w *Writer) FindDeclaredClaims(ctx context.Context, objects []object.Rendered) (map[kube.Key][]kube.Key, error) {
	claimsByNamespace := map[string][]*unstructured.Unstructured{}
	claimsByObject := map[kube.Key][]kube.Key{}
	for _, rendered := range objects {
		if !DeclaresClaims(rendered) {
			continue
		}
		if _, isListed := claimsByNamespace[rendered.Namespace]; !isListed {
			claims, err := listObjects(ctx, w.client.MetadataOnly(), kube.PersistentVolumeClaims, rendered.Namespace)
			if err != nil {
				return nil, fmt.Errorf("listing PersistentVolumeClaims in the namespace %s: %w", rendered.Namespace, err)
			}
			claimsByNamespace[rendered.Namespace] = claims
		}
		decoded := rendered.Decode()
		decoded.SetNamespace(rendered.Namespace)
		for _, claim := range claimsByNamespace[rendered.Namespace] {
			key := kube.GetKey(claim)
			if claim.GetDeletionTimestamp() == nil && (key == rendered.Key || isCreatedByStatefulSet(decoded, key)) {
				claimsByObject[rendered.Key] = append(claimsByObject[rendered.Key], key)
			}
		}
	}
	return claimsByObject, nil
}

// ProtectClaims prevents Kubernetes from deleting PersistentVolumeClaims and Namespaces together with the objects in
// keys. It removes the owner references of those dependents, and sets the retention policy of StatefulSets to Retain.
func (w *Writer) ProtectClaims(ctx context.Context, keys []kube.Key) error {
	storage, err := w.findDependentStorage(ctx, keys)
	if err != nil {
		return err
	}
	const policyField = "persistentVolumeClaimRetentionPolicy"
	for _, statefulSet := range storage.statefulSets {
		if kube.NestedString(statefulSet.Object, "spec", policyField, "whenDeleted") != "Delete" {
			continue
		}
		patch := map[string]any{"spec": map[string]any{policyField: map[string]any{"whenDeleted": "Retain"}}}
		if err := w.patchIfExists(ctx, kube.StatefulSets, statefulSet, patch); err != nil {
			return fmt.Errorf("setting the PVC retention policy of %s to Retain: %w", kube.GetKey(statefulSet), err)
		}
	}
	if err := w.removeOwnerReferences(ctx, kube.PersistentVolumeClaims, storage.claims); err != nil {
		return err
	}
	return w.removeOwnerReferences(ctx, kube.Namespaces, storage.namespaces)
}

func (w *Writer) removeOwnerReferences(
	ctx context.Context, resource kube.Resource, dependents []*unstructured.Unstructured,
) error {
	for _, dependent := range dependents {
		if len(dependent.GetOwnerReferences()) == 0 {
			continue
		}
		patch := map[string]any{"metadata": map[string]any{"ownerReferences": nil}}
		if err := w.patchIfExists(ctx, resource, dependent, patch); err != nil {
			return fmt.Errorf("removing the owner references of %s to retain it: %w", kube.GetKey(dependent), err)
		}
	}
	return nil
}

// patchIfExists sends a JSON merge patch for live. It returns nil if the object has been deleted.
func (w *Writer) patchIfExists(
	ctx context.Context, resource kube.Resource, live *unstructured.Unstructured, patch map[string]any,
) error {
	_, err := w.client.MergePatch(ctx, resource, live.GetNamespace(), live.GetName(), patch)
	return kube.IgnoreNotFound(err)
}
