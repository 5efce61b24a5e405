package apply

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// Deletion is the result of an attempt to delete an object.
type Deletion struct {
	// IsRetained is set if the object was not deleted because its kind is protected (see object.IsProtectedKind), or
	// because it has the annotation helm.sh/resource-policy: keep.
	IsRetained bool
	// TerminatingUID is the UID of the object if it is still terminating, and otherwise empty.
	TerminatingUID types.UID
	// Resource is the resource of the object's kind.
	Resource kube.Resource
}

// deletionPolicy returns whether the caller owns live, and whether live must be retained even so.
type deletionPolicy func(live *unstructured.Unstructured) (isOwned, mustRetain bool)

// Delete deletes the object with the given key if owner still owns it. If waitForPods is set, a workload or Job is
// deleted in the foreground, so it remains until its pods are gone. Call ProtectClaims first, so that Kubernetes does
// not delete dependent PersistentVolumeClaims with the object.
func (w *Writer) Delete(ctx context.Context, key kube.Key, owner kube.Release, waitForPods bool) (Deletion, error) {
	return w.deleteWithPolicy(ctx, key, waitForPods, func(live *unstructured.Unstructured) (bool, bool) {
		return kube.GetOwnerRelease(live) == owner || IsAggregationRemnant(live), object.HasKeepPolicy(live)
	})
}

// deleteWithPolicy deletes the object with the given key if policy allows that and its kind is not protected.
func (w *Writer) deleteWithPolicy(
	ctx context.Context, key kube.Key, waitForPods bool, policy deletionPolicy,
) (Deletion, error) {
	resource, err := w.cluster.Mapper.MapAnyVersion(key.GroupKind(), "")
	deletion := Deletion{Resource: resource}
	if errors.Is(err, kube.ErrNotServed) {
		return deletion, nil // The object was deleted together with its kind.
	}
	if err != nil {
		return deletion, fmt.Errorf("deleting %s: %w", key, err)
	}
	propagation := metav1.DeletePropagationBackground
	if waitForPods && (key.Group == kube.Deployments.Group || key.Group == kube.Jobs.Group) {
		propagation = metav1.DeletePropagationForeground
	}
	err = retryOnConflict(func() error {
		live, err := w.client.MetadataOnly().Get(ctx, resource, key.Namespace, key.Name)
		if err != nil {
			return kube.IgnoreNotFound(err)
		}
		isOwned, mustRetain := policy(live)
		deletion.IsRetained = isOwned && (mustRetain || object.IsProtectedKind(key))
		if !isOwned || deletion.IsRetained {
			return nil
		}
		isTerminating := live.GetDeletionTimestamp() != nil
		if !isTerminating {
			isTerminating, err = w.deleteObject(ctx, resource, live, propagation)
		}
		if isTerminating {
			deletion.TerminatingUID = live.GetUID()
		}
		return err
	})
	if err != nil {
		return deletion, fmt.Errorf("deleting %s: %w", key, err)
	}
	return deletion, nil
}

// deleteObject deletes live. It conflicts if the object has changed since it was read, so that a stale owner
// annotation cannot cause a deletion.
func (w *Writer) deleteObject(
	ctx context.Context, resource kube.Resource, live *unstructured.Unstructured, propagation metav1.DeletionPropagation,
) (isTerminating bool, err error) {
	return w.client.Delete(ctx, resource, live.GetNamespace(), live.GetName(), metav1.DeleteOptions{
		PropagationPolicy: &propagation,
		Preconditions:     &metav1.Preconditions{UID: new(live.GetUID()), ResourceVersion: new(live.GetResourceVersion())},
	})
}
