package action

import (
	"context"
	"errors"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

// An upgrade normally prunes after its objects are ready. This file has the exceptions. A dropped object is one that
// the new revision no longer declares. If it blocks the new objects, it must be pruned earlier.

// restrictingKinds only impose restrictions. No pod depends on one, and each can keep new pods from becoming ready.
var restrictingKinds = []string{
	// A NetworkPolicy can block traffic that the new pods need.
	"NetworkPolicy.networking.k8s.io",
	// A ResourceQuota or a LimitRange can reject the new pods or their resource requests.
	"ResourceQuota",
	"LimitRange",
	// An autoscaler overrides the replica count that git now declares.
	"HorizontalPodAutoscaler.autoscaling",
	// A webhook may call a server that the upgrade has removed.
	"ValidatingWebhookConfiguration.admissionregistration.k8s.io",
	"MutatingWebhookConfiguration.admissionregistration.k8s.io",
	// An admission policy can reject the new objects.
	"ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io",
}

// writeConflictMessages occur in the API server's error for a new object, if another object of its kind holds a value
// that must be unique.
var writeConflictMessages = []string{
	// The node port or cluster IP of a Service is taken.
	"already allocated",
	// The host and path of an Ingress are taken, in the wording of ingress-nginx.
	"already defined",
	// Other admission webhooks use these words.
	"already in use", "already used", "conflict", "duplicate",
	// A ResourceQuota limits the number of objects.
	"exceeded quota",
	// Another PriorityClass is the default.
	"is already marked as global default",
}

// podConflictMessages occur in the reason why a new pod is not starting. Each indicates that the pods of a dropped
// workload may be blocking it.
var podConflictMessages = []string{
	"free ports",     // A host port is taken.
	"anti-affinity",  // Only one pod may run on each node.
	"Insufficient ",  // The nodes lack capacity for both sets of pods.
	"exceeded quota", // A ResourceQuota does not allow both sets of pods.
}

// errPodConflict cancels a wait during which one of podConflictMessages occurs.
var errPodConflict = errors.New("the pods of a dropped workload keep the new pods from starting")

func containsAny(text string, substrings []string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}

func isWorkload(key kube.Key) bool { return key.Group == kube.Deployments.Group || key.Is(kube.Pods) }

// applyAndPruneConflicts applies the objects. If one is rejected because of a dropped object, it prunes that object
// and applies again.
func (r *revisionRunner) applyAndPruneConflicts(ctx context.Context) error {
	for {
		err := r.applyObjects(ctx)
		rejection, isApplyError := errors.AsType[applyError](err)
		if !isApplyError || retry.IsTransient(err) || ctx.Err() != nil {
			return err
		}
		hasPruned, pruneErr := r.pruneMatching(ctx, rejection.mayBeCausedBy)
		if pruneErr != nil || !hasPruned {
			return errors.Join(err, pruneErr)
		}
	}
}

// mayBeCausedBy reports whether the object droppedKey may have caused the rejection. It must have the kind of the
// rejected object. The error must also contain one of writeConflictMessages, or be an admission denial that names
// droppedKey.
func (e applyError) mayBeCausedBy(droppedKey kube.Key) bool {
	if droppedKey.GroupKind() != e.key.GroupKind() {
		return false
	}
	message := e.Error()
	// The message starts with the rejected object's key, which may contain the name by coincidence.
	namesDroppedObject := strings.Count(message, droppedKey.Name) > strings.Count(e.key.String(), droppedKey.Name)
	isDenial := strings.Contains(message, "denied")
	return containsAny(strings.ToLower(message), writeConflictMessages) || isDenial && namesDroppedObject
}

// pruneBlockingObjects prunes the dropped objects of restrictingKinds. It also prunes each dropped workload that shares
// a PersistentVolumeClaim with a declared workload, because most volumes attach to one node at a time.
func (r *revisionRunner) pruneBlockingObjects(ctx context.Context) error {
	_, err := r.pruneMatching(ctx, func(key kube.Key) bool {
		body := r.inventory.deployedBodies[key]
		if isWorkload(key) && body != nil {
			return slices.ContainsFunc(listMountedClaims(object.Rendered{Key: key, Body: body}), r.isClaimMounted)
		}
		return slices.Contains(restrictingKinds, key.GroupKind().String())
	})
	return err
}

// isClaimMounted reports whether a workload of the revision mounts claim.
func (r *revisionRunner) isClaimMounted(claim kube.Key) bool {
	return slices.ContainsFunc(r.objects, func(obj object.Rendered) bool {
		return isWorkload(obj.Key) && slices.Contains(listMountedClaims(obj), claim)
	})
}

func listMountedClaims(workload object.Rendered) (claims []kube.Key) {
	content := workload.Decode().Object
	templateVolumes := kube.NestedMaps(content, "spec", "template", "spec", "volumes")
	podVolumes := kube.NestedMaps(content, "spec", "volumes")
	for _, volume := range slices.Concat(templateVolumes, podVolumes) {
		if name := kube.NestedString(volume, "persistentVolumeClaim", "claimName"); name != "" {
			claims = append(claims, kube.PersistentVolumeClaims.NewKey(workload.Namespace, name))
		}
	}
	return claims
}

// waitAndPruneConflicts waits for the objects to be ready. If new pods cannot start while the pods of a dropped
// workload run, it prunes the dropped workloads and waits again.
func (r *revisionRunner) waitAndPruneConflicts(ctx context.Context) error {
	if !slices.ContainsFunc(r.listPrunable(), isWorkload) {
		return r.waitForReady(ctx)
	}
	waitCtx, cancelWait := context.WithCancelCause(ctx)
	defer cancelWait(nil)
	r.onWaitCause = func(cause string) {
		if containsAny(cause, podConflictMessages) {
			cancelWait(errPodConflict)
		}
	}
	err := r.waitForReady(waitCtx)
	if err == nil || !errors.Is(context.Cause(waitCtx), errPodConflict) {
		return err
	}
	if _, err := r.pruneMatching(ctx, isWorkload); err != nil {
		return err
	}
	return r.waitForReady(ctx)
}
