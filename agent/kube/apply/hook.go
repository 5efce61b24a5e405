package apply

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
)

// Annotations on the object of a hook.
const (
	// HookRunAnnotation identifies the hook run that created the object. Its value, from formatRunID in package action,
	// starts with the release's name and a slash. After a crash, the agent waits for the Job of that run instead of
	// starting another.
	HookRunAnnotation = "cairn.dev/run"
	// HookOwnerAnnotation holds the namespace and name of the release.
	HookOwnerAnnotation = "cairn.dev/hook-owner"

	helmHookAnnotation = "helm.sh/hook"
)

// IsHook reports whether a live object was created as a hook of some release.
func IsHook(live *unstructured.Unstructured) bool {
	return kube.GetOwnerRelease(live).Name == "" && kube.GetAnnotation(live, helmHookAnnotation) != ""
}

// IsHookOf reports whether a live object was created as a hook of the release. The helm CLI does not record the release
// on a hook. A hook that has neither HookOwnerAnnotation nor HookRunAnnotation therefore matches every release.
func IsHookOf(live *unstructured.Unstructured, release kube.Release) bool {
	if owner := kube.GetAnnotation(live, HookOwnerAnnotation); owner != "" {
		return IsHook(live) && owner == release.String()
	}
	run := kube.GetAnnotation(live, HookRunAnnotation)
	return IsHook(live) && (run == "" || strings.HasPrefix(run, release.Name+"/"))
}

// ApplyHook creates or updates an object without setting Helm's ownership label and annotations, as for a hook. An
// existing object keeps its owner. It returns the API server's response.
func (w *Writer) ApplyHook(
	ctx context.Context, resource kube.Resource, rendered object.Rendered,
) (*unstructured.Unstructured, error) {
	desired := DesiredObject{Rendered: rendered}
	var live *unstructured.Unstructured
	err := retryOnConflict(func() (err error) {
		live, err = w.createObject(ctx, resource, w.buildRequestBody(resource, desired, nil))
		if !errors.Is(err, errAlreadyExists) {
			return err
		}
		if live, err = w.client.Get(ctx, resource, rendered.Namespace, rendered.Name); err != nil {
			return err
		}
		desired.Owner = kube.GetOwnerRelease(live)
		live, err = w.updateObject(ctx, newUpdateRequest(resource, desired, live))
		return err
	})
	return live, err
}

// TransferFieldOwnershipToHooks changes the managed fields of the object with the given key. hookSpans are the time
// intervals in which hooks ran. Each field that was written during one of them moves to the field manager cairn-hook,
// so that drift correction preserves it.
func (w *Writer) TransferFieldOwnershipToHooks(
	ctx context.Context, resource kube.Resource, key kube.Key, hookSpans []managedfields.TimeSpan,
) error {
	return retryOnConflict(func() error {
		live, err := w.client.Get(ctx, resource, key.Namespace, key.Name)
		if err != nil {
			return kube.IgnoreNotFound(err)
		}
		entries := managedfields.TransferFieldOwnershipToHooks(live, hookSpans)
		if entries == nil {
			return nil
		}
		result, err := w.setManagedFields(ctx, resource, live, entries)
		if err != nil {
			return err
		}
		w.cluster.GetObjectCache(resource).Put(result)
		return nil
	})
}

// DeleteHook deletes the object with the given key if it is a hook of release and does not have the annotation
// helm.sh/resource-policy: keep.
func (w *Writer) DeleteHook(ctx context.Context, key kube.Key, release kube.Release) (Deletion, error) {
	const waitForPods = false
	return w.deleteWithPolicy(ctx, key, waitForPods, func(live *unstructured.Unstructured) (bool, bool) {
		return IsHookOf(live, release), object.HasKeepPolicy(live)
	})
}

// DeleteForReplacement deletes existing and its pods, so that a hook with the same key can be created.
func (w *Writer) DeleteForReplacement(
	ctx context.Context, key kube.Key, existing *unstructured.Unstructured,
) (Deletion, error) {
	const waitForPods = true
	return w.deleteWithPolicy(ctx, key, waitForPods, func(live *unstructured.Unstructured) (bool, bool) {
		return live.GetUID() == existing.GetUID(), false
	})
}

// CheckHookConflict returns an error if a hook of the release must not replace or update live, an object with the same key.
func CheckHookConflict(key kube.Key, live *unstructured.Unstructured, release kube.Release) error {
	switch owner := kube.GetOwnerRelease(live); {
	case owner == release, IsHookOf(live, release), object.IsProtectedKind(key), IsAggregationRemnant(live):
		// An object of a protected kind, such as a Namespace, is no conflict because deleteWithPolicy never deletes it.
		return nil
	case owner.Name != "":
		return fmt.Errorf("%s belongs to the release %s; give the hook another name", key, owner)
	case !IsHook(live):
		return fmt.Errorf("%s exists and is not a hook of this release; delete it, or give the hook another name", key)
	case key.Is(kube.Secrets) || object.HasKeepPolicy(live):
		return fmt.Errorf("%s is a hook of another release, and may hold its data; give the hook another name", key)
	}
	return nil
}
