package action

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
)

// checkOwnership returns an error if the target's live object belongs to another release. It adds an object that the
// revision takes over to RevisionMetadata.TransferredObjects.
func (r *revisionRunner) checkOwnership(ctx context.Context, target applyTarget) error {
	if err := r.op.cluster.GetObjectCache(target.resource).WaitForSync(ctx); err != nil {
		return err
	}
	isTransfer, err := r.op.writer.CheckOwnership(target.resource, target.desired)
	if err == nil {
		err = r.checkExternalOwner(ctx, target)
	}
	if err != nil && !r.options.ignoreOwnerConflicts {
		return err
	}
	metadata, key := r.record.Metadata, target.desired.Key
	if (isTransfer || r.isMissingFromUnverifiedRecord(target)) && !slices.Contains(metadata.TransferredObjects, key) {
		metadata.TransferredObjects = append(metadata.TransferredObjects, key)
	}
	return nil
}

// checkExternalOwner returns an error if the release that owns the live object has no records in its own namespace. An
// object that Cairn wrote is exempt. A release without records there may still be deployed: Flux stores its records in
// another namespace, and Helm can store them in ConfigMaps or a database.
func (r *revisionRunner) checkExternalOwner(ctx context.Context, target applyTarget) error {
	summary, exists := r.getSummary(target)
	owner := summary.Owner
	if !exists || owner.Name == "" || !summary.HasOtherManagers {
		return nil
	}
	if target.desired.Previous != nil || len(r.op.store.GetHistory(owner)) > 0 {
		return nil
	}
	id, key := r.op.request.ID, target.desired.Key
	live, err := r.op.client.MetadataOnly().Get(ctx, target.resource, key.Namespace, key.Name)
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	isWrittenByCairn := slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == kube.FieldManager
	})
	if isWrittenByCairn {
		return nil
	}
	if owner != id {
		return fmt.Errorf("%s: %w: it belongs to the Helm release %s, whose release Secrets are not in that namespace; "+
			"delete it, or transfer it by setting the annotations %s=%s and %s=%s",
			key, apply.ErrNotOwned, owner, kube.ReleaseNameAnnotation, id.Name, kube.ReleaseNamespaceAnnotation, id.Namespace)
	}
	storageNamespace, err := r.op.store.FindStorageNamespace(ctx, id)
	if storageNamespace != "" {
		return fmt.Errorf("%s: %w: its Helm release keeps its records in the namespace %s; "+
			"stop that release's controller, and copy the Secrets labelled owner=helm,name=%s to %s",
			key, apply.ErrNotOwned, storageNamespace, id.Name, id.Namespace)
	}
	return err
}

// isMissingFromUnverifiedRecord reports whether the target exists in the cluster, but the deployed revision omits it.
// It applies only if that revision is the newest and has not been matched with git (storage.Verification.GitPending).
// Its manifest may then be incomplete, so a rollback to that revision must not delete the object.
func (r *revisionRunner) isMissingFromUnverifiedRecord(target applyTarget) bool {
	deployed := r.inventory.getDeployedMetadata()
	if deployed == nil || !deployed.Verification.GitPending || r.inventory.latest != r.inventory.deployed {
		return false
	}
	_, exists := r.getSummary(target)
	return exists && target.desired.Previous == nil
}
