package action

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"helm.sh/helm/v3/pkg/release"
	helmtime "helm.sh/helm/v3/pkg/time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
)

// ApprovalRequiredError is returned by Uninstall for a release that has PersistentVolumeClaims, unless the removal
// is approved.
type ApprovalRequiredError struct {
	// Claims is never empty.
	Claims []kube.Key
}

func (err ApprovalRequiredError) Error() string {
	if len(err.Claims) > 1 {
		return fmt.Sprintf("it has %s and %d more", err.Claims[0], len(err.Claims)-1)
	}
	return "it has " + err.Claims[0].String()
}

// Uninstall deletes a release, and returns once its objects have finished terminating. It deletes the records last, so
// an interrupted uninstall can be run again. It never deletes a PersistentVolumeClaim.
func (e *Engine) Uninstall(ctx context.Context, request Request, isApproved bool) error {
	return e.runOperation(ctx, request, func(op *operation) error {
		inventory, err := op.loadInventory(ctx)
		if err != nil {
			return err
		}
		if inventory.latest != nil && inventory.latest.State() != storage.Uninstalled {
			if err := op.uninstallObjects(ctx, inventory, isApproved); err != nil {
				return err
			}
		}
		for _, revision := range request.History {
			if err := op.deleteRecord(ctx, revision.Version); err != nil {
				return err
			}
		}
		return nil
	})
}

// uninstallObjects marks the newest record as uninstalling, and deletes the objects that no other release declares.
func (o *operation) uninstallObjects(ctx context.Context, inventory revisionInventory, isApproved bool) error {
	keys := filterSlice(inventory.keys, func(key kube.Key) bool { return !o.request.Peers.IsDeclaredByOther(key, o.request.ID) })
	slices.Reverse(keys)
	claims, err := o.listClaims(ctx, slices.Concat(keys, inventory.listHookClaims()))
	if err != nil {
		return err
	}
	record := inventory.latest
	isResumed := record.HasAuthenticMetadata() && record.Metadata.Action == storage.Uninstall
	if len(claims) > 0 && !isApproved && !isResumed {
		return ApprovalRequiredError{Claims: claims}
	}
	o.request.Events.OnFirstWrite()
	if !isResumed {
		o.markUninstalling(record, inventory, claims)
		if err := o.updateRecord(ctx, record); err != nil {
			return err
		}
	}
	runner := o.newRunner(record, nil, inventory)
	if err := runner.runUninstallSteps(ctx, keys, len(claims) > 0); err != nil {
		if ctx.Err() == nil {
			record.Metadata.FailureCount++ // The next attempt then repeats a failed hook. See formatRunID.
			_ = o.store.UpdateRecord(ctx, record)
		}
		return err
	}
	for _, claim := range claims {
		o.request.Events.OnObjectRetained(claim)
	}
	return nil
}

// runUninstallSteps deletes the objects identified by keys between the pre-delete and the post-delete hooks.
func (r *revisionRunner) runUninstallSteps(ctx context.Context, keys []kube.Key, hasClaims bool) error {
	if err := r.runPreHooks(ctx); err != nil {
		return err
	}
	// protectClaims is needed even if hasClaims is false: an object may own a namespace, and a hook may have created a
	// PersistentVolumeClaim.
	if err := r.op.protectClaims(ctx, keys); err != nil {
		return err
	}
	if hasClaims {
		keys = r.op.retainGeneratedSecrets(keys, r.record.Metadata.GeneratedSecrets)
	}
	for _, batch := range r.op.groupForDeletion(keys) {
		if err := r.op.deleteAndWait(ctx, batch); err != nil {
			return err
		}
	}
	if err := r.runPostHooks(ctx); err != nil {
		return err
	}
	// The aggregation controller may have recreated a deleted ClusterRole.
	if _, err := r.op.deleteObjects(ctx, filterSlice(keys, r.inventory.isAggregatedRole), false /* waitForPods */); err != nil {
		return err
	}
	return r.op.reportRemainingHooks(ctx, r.inventory)
}

// markUninstalling gives record the status and the metadata of an uninstall. The record is signed when it is stored. If
// record.IsAuthentic is false, another client may have written its manifest and hooks, so both are cleared first. The
// hooks of the deployed revision are then used, if Request.Deployed caches them.
func (o *operation) markUninstalling(record *storage.Record, inventory revisionInventory, claims []kube.Key) {
	// The PersistentVolumeClaims are stored so that a later attempt still finds them after their StatefulSet is
	// deleted.
	isListed := storage.KeyList(inventory.keys).ToSet()
	unlistedClaims := filterSlice(claims, func(claim kube.Key) bool { return !isListed[claim] })
	previous := cmp.Or(record.Metadata, &storage.RevisionMetadata{})
	metadata := &storage.RevisionMetadata{
		Action:           storage.Uninstall,
		Desired:          previous.Desired,
		Policy:           o.request.Policy,
		Chart:            previous.Chart,
		Serial:           o.store.AllocateSerial(o.request.ID),
		Verification:     previous.Verification,
		GeneratedSecrets: inventory.filterGeneratedSecrets(inventory.keys),
		PendingPrune:     slices.Concat(inventory.keys, unlistedClaims),
	}
	if !record.IsAuthentic {
		metadata.Verification = storage.Verification{}
		record.Manifest = ""
		record.Hooks = nil
		if cached := o.request.Deployed.record; cached != nil {
			record.Hooks = cached.Clone().GetTrustedHooks()
		}
	}
	metadata.ContentDigest = record.ComputeContentDigest()
	record.Metadata = metadata
	record.IsAuthentic = true
	record.Info.Deleted = helmtime.Now()
	setStatus(record, release.StatusUninstalling, "Uninstall under way")
}

// isAggregatedRole reports whether key is a ClusterRole of the deployed revision that has an aggregation rule.
func (inv revisionInventory) isAggregatedRole(key kube.Key) bool {
	return key.Is(kube.ClusterRoles) && bytes.Contains(inv.deployedBodies[key], []byte(`"aggregationRule"`))
}

// reportRemainingHooks reports the hook objects that still exist as retained. Like Helm, Cairn does not delete them.
func (o *operation) reportRemainingHooks(ctx context.Context, inventory revisionInventory) error {
	isChecked := map[kube.Key]bool{}
	for _, record := range inventory.records {
		for _, hook := range record.Hooks {
			for _, obj := range o.resolveObjectScopes(parseHookObjects(hook, record.Namespace)) {
				if isChecked[obj.Key] {
					continue
				}
				isChecked[obj.Key] = true
				live, err := o.getLiveObject(ctx, obj.Key, obj.Version)
				if err != nil {
					return err
				}
				if live != nil && apply.IsHookOf(live, o.request.ID) && live.GetDeletionTimestamp() == nil {
					o.request.Events.OnObjectRetained(obj.Key)
				}
			}
		}
	}
	return nil
}

// groupForDeletion splits keys into batches that are deleted in order. All custom resources come first, while their
// controller and its dependencies still run. The other objects follow one kind at a time.
func (o *operation) groupForDeletion(keys []kube.Key) [][]kube.Key {
	var customResourceKeys, builtInKeys []kube.Key
	for _, key := range keys {
		if o.isCustomResource(key) {
			customResourceKeys = append(customResourceKeys, key)
		} else {
			builtInKeys = append(builtInKeys, key)
		}
	}
	builtInBatches := groupAdjacent(builtInKeys, func(a, b kube.Key) bool { return a.GroupKind() == b.GroupKind() })
	return append([][]kube.Key{customResourceKeys}, builtInBatches...)
}

// deleteAndWait deletes the objects identified by keys, and waits until they and their pods have finished terminating.
func (o *operation) deleteAndWait(ctx context.Context, keys []kube.Key) error {
	deletions, err := o.deleteObjects(ctx, keys, true /* waitForPods */)
	if err != nil {
		return err
	}
	for i, deletion := range deletions {
		if err := o.retryTransient(ctx, func() error { return o.waitForDeletion(ctx, keys[i], deletion) }); err != nil {
			return err
		}
	}
	return nil
}
