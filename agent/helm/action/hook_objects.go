package action

import (
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
)

// isReplacedOnEachRun reports whether the hook has the delete policy before-hook-creation, which is the default.
func isReplacedOnEachRun(hook *release.Hook) bool {
	return len(hook.DeletePolicies) == 0 || slices.Contains(hook.DeletePolicies, release.HookBeforeHookCreation)
}

// formatRunID returns the run ID, which identifies the current attempt at event. It is stored in
// apply.HookRunAnnotation.
func (r *revisionRunner) formatRunID(event storage.HookEvent) string {
	return fmt.Sprintf("%s/%d/%d/%s/%d", r.op.request.ID.Name, r.record.Info.LastDeployed.UnixMilli(), r.record.Version,
		event, r.record.Metadata.FailureCount)
}

// buildHookObjects returns the objects of a hook with their annotations. The name of an object with generateName is
// derived from the run ID. A resumed run therefore finds the same object.
func (r *revisionRunner) buildHookObjects(hook *release.Hook, event storage.HookEvent) ([]object.Rendered, error) {
	objects, err := parseHookWithSource(hook, r.op.request.ID.Namespace)
	runID := r.formatRunID(event)
	for i := range objects {
		content := objects[i].Decode()
		if objects[i].Name == "" {
			seed := fmt.Sprintf("%s/%d/%d", runID, slices.Index(r.record.Hooks, hook), i)
			objects[i].Name = generateName(content.GetGenerateName(), seed)
			content.SetName(objects[i].Name)
		}
		setAnnotation(content, apply.HookRunAnnotation, runID)
		setAnnotation(content, apply.HookOwnerAnnotation, r.op.request.ID.String())
		// The items of a List do not have the annotation that makes the List a hook.
		if kube.GetAnnotation(content, release.HookAnnotation) == "" {
			setAnnotation(content, release.HookAnnotation, string(event))
		}
		objects[i].Body, _ = json.Marshal(content.Object)
	}
	return r.op.resolveObjectScopes(objects), err
}

// generateName returns a name in the form that the API server generates for prefix, with a suffix derived from seed.
func generateName(prefix, seed string) string {
	const maxPrefixLength, suffixLength = 58, 5
	digest := sha256.Sum256([]byte(seed))
	suffix := strings.ToLower(base32.StdEncoding.EncodeToString(digest[:])[:suffixLength])
	return prefix[:min(len(prefix), maxPrefixLength)] + suffix
}

func setAnnotation(content *unstructured.Unstructured, name, value string) {
	_ = unstructured.SetNestedField(content.Object, value, "metadata", "annotations", name)
}

// runHookObject writes one object of a hook, unless it already exists with the same runID. For a Job or Pod, it then
// waits for completion.
func (r *revisionRunner) runHookObject(ctx context.Context, hook *release.Hook, obj object.Rendered, runID string) error {
	resource, err := r.op.cluster.Mapper.MapAnyVersion(obj.GroupKind(), obj.Version)
	if err != nil {
		return fmt.Errorf("%s: %w", obj.Key, err)
	}
	obj.Key = resource.NewKey(obj.Namespace, obj.Name)
	if resource == kube.CRDs {
		return r.writeHookCRD(ctx, obj)
	}
	live, err := r.op.client.MetadataOnly().Get(ctx, resource, obj.Namespace, obj.Name)
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	if live != nil && (kube.GetAnnotation(live, apply.HookRunAnnotation) != runID || live.GetDeletionTimestamp() != nil) {
		if err := r.op.deletePreviousHookObject(ctx, hook, obj, live); err != nil {
			return err
		}
		live = nil
	}
	ensureObject := func() (_ types.UID, err error) {
		if live == nil {
			if live, err = r.op.writer.ApplyHook(ctx, resource, obj); err != nil {
				return "", r.redactError(obj, fmt.Errorf("%s: %w", obj.Key, err))
			}
		}
		hook.LastRun.StartedAt = helmtime.Time{Time: live.GetCreationTimestamp().Time}
		return live.GetUID(), nil
	}
	if resource != kube.Jobs && resource != kube.Pods {
		_, err = ensureObject()
		return err
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, r.op.getTimeout())
	defer cancel()
	return r.op.waitWithoutSlot(ctx, func() error {
		reportWait := r.newWaitReporter(obj)
		completionTime, err := r.op.cluster.RunAndWaitForCompletion(timeoutCtx, resource, obj.Key, reportWait, ensureObject)
		hook.LastRun.CompletedAt = helmtime.Time{Time: completionTime}
		err = r.redactError(obj, err)
		if err != nil && live != nil && timeoutCtx.Err() != nil {
			return r.op.explainHookTimeout(ctx, resource, obj.Key, err)
		}
		return err
	})
}

// explainHookTimeout returns the error for a hook whose wait timed out with waitErr. If the API server is unreachable,
// it returns that transient error instead. The retry then finds the same Job or Pod by its run ID.
func (o *operation) explainHookTimeout(ctx context.Context, resource kube.Resource, key kube.Key, waitErr error) error {
	_, err := o.client.MetadataOnly().Get(ctx, resource, key.Namespace, key.Name)
	if kube.IgnoreNotFound(err) != nil {
		return err
	}
	return fmt.Errorf("%s (not finished in %s)", waitErr.Error(), o.getTimeout())
}

// deletePreviousHookObject deletes live, the object of an earlier run, if the hook's policies allow that. If they do
// not, the caller updates the object in place.
func (o *operation) deletePreviousHookObject(
	ctx context.Context, hook *release.Hook, desired object.Rendered, live *unstructured.Unstructured,
) error {
	if err := apply.CheckHookConflict(desired.Key, live, o.request.ID); err != nil {
		return err
	}
	// A Job or Pod runs only when it is created, so a previous one would block this run and every later one.
	mustRecreate := isJobOrPod(desired.Key) || live.GetDeletionTimestamp() != nil
	hasKeepPolicy := object.HasKeepPolicy(live) || object.HasKeepPolicy(desired.Decode())
	hasDeletePolicy := isReplacedOnEachRun(hook) || slices.Contains(hook.DeletePolicies, release.HookSucceeded)
	if !mustRecreate && (hasKeepPolicy || !hasDeletePolicy) {
		return nil
	}
	if err := o.protectHookClaims(ctx, desired.Key); err != nil {
		return err
	}
	deletion, err := o.writer.DeleteForReplacement(ctx, desired.Key, live)
	if err != nil {
		return err
	}
	return o.waitForDeletion(ctx, desired.Key, deletion)
}

func (o *operation) deleteHookObject(ctx context.Context, key kube.Key) error {
	return o.retryTransient(ctx, func() error {
		if err := o.protectHookClaims(ctx, key); err != nil {
			return err
		}
		_, err := o.writer.DeleteHook(ctx, key, o.request.ID)
		return err
	})
}

// protectHookClaims keeps the deletion of a hook object from cascading to PersistentVolumeClaims. It makes no request
// for the usual kinds of hook, such as a Job and its ServiceAccount, which own no claims.
func (o *operation) protectHookClaims(ctx context.Context, key kube.Key) error {
	if !o.isCustomResource(key) && !key.Is(kube.StatefulSets) {
		return nil
	}
	return o.writer.ProtectClaims(ctx, []kube.Key{key})
}
