package action

import (
	"context"
	"maps"
	"slices"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// PruneObjects deletes the objects in the deployed revision's PendingPrune. The rollout deferred their deletion because
// another release might declare them.
func (e *Engine) PruneObjects(ctx context.Context, request Request) error {
	return e.runOperation(ctx, request, func(op *operation) error {
		metadata := new(*request.History.Last().Metadata)
		declaredKeys := map[kube.Key]bool{}
		for _, obj := range request.Deployed.Objects {
			declaredKeys[obj.Key] = true
		}
		keys := op.listPrunable(metadata, declaredKeys, func(kube.Key) bool { return false })
		if err := op.pruneKeys(ctx, metadata, keys, request.Deployed.Objects); err != nil {
			return err
		}
		return op.updateLastMetadata(ctx, metadata)
	})
}

// listDroppedKeys returns the objects of earlier revisions that this one neither declares nor runs as a hook.
func (r *revisionRunner) listDroppedKeys() storage.KeyList {
	var droppedKeys storage.KeyList
	for _, key := range r.inventory.keys {
		key, _ = r.op.cluster.Mapper.NormalizeKey(key)
		if !r.isDeclared(key) {
			droppedKeys = append(droppedKeys, key)
		}
	}
	if len(droppedKeys) == 0 {
		return nil
	}
	var hookObjects []object.Rendered
	for _, hook := range slices.Concat(r.listPreHooks(), r.listPostHooks()) {
		hookObjects = append(hookObjects, parseHookObjects(hook, r.op.request.ID.Namespace)...)
	}
	hookBodies := indexBodies(r.op.resolveObjectScopes(hookObjects))
	return slices.DeleteFunc(droppedKeys, func(key kube.Key) bool { return hookBodies[key] != nil })
}

// listPrunable removes declaredKeys from metadata.PendingPrune, and returns the remaining keys that can be deleted now.
// While another release has not been rendered, it might declare any object, so only keys for which canPruneEarly is
// true are returned.
func (o *operation) listPrunable(
	metadata *storage.RevisionMetadata, declaredKeys map[kube.Key]bool, canPruneEarly func(kube.Key) bool,
) []kube.Key {
	metadata.PendingPrune = filterSlice(metadata.PendingPrune, func(key kube.Key) bool {
		key, _ = o.cluster.Mapper.NormalizeKey(key)
		return !declaredKeys[key]
	})
	// HasPendingRenders is called before ListPrunable, so that one of the two calls covers a release whose render
	// completes between them.
	hasPendingRenders := o.request.Peers.HasPendingRenders()
	keys := metadata.ListPrunable(o.request.ID, o.request.Peers)
	if hasPendingRenders {
		return filterSlice(keys, canPruneEarly)
	}
	return keys
}

// listPrunable returns the objects that the revision can prune now.
func (r *revisionRunner) listPrunable() []kube.Key {
	return r.op.listPrunable(r.record.Metadata, r.declaredKeys, func(key kube.Key) bool {
		return r.options.pruneAddedObjects && r.inventory.isAddedAfterDeployed(key)
	})
}

// pruneAll deletes all objects that the revision can prune now.
func (r *revisionRunner) pruneAll(ctx context.Context) error {
	return r.op.pruneKeys(ctx, r.record.Metadata, r.listPrunable(), r.objects)
}

// pruneMatching deletes the prunable objects that match, and reports whether there were any.
func (r *revisionRunner) pruneMatching(ctx context.Context, matches func(kube.Key) bool) (bool, error) {
	keys := filterSlice(r.listPrunable(), matches)
	return len(keys) > 0, r.op.pruneKeys(ctx, r.record.Metadata, keys, r.objects)
}

// pruneKeys deletes the objects identified by keys in reverse order, and removes them from metadata. If the release has
// PersistentVolumeClaims, it retains the Secrets in metadata.GeneratedSecrets, because the volumes' data may depend on
// their passwords. declared holds the revision's objects.
func (o *operation) pruneKeys(
	ctx context.Context, metadata *storage.RevisionMetadata, keys []kube.Key, declared []object.Rendered,
) error {
	if len(keys) == 0 {
		return nil
	}
	prunedKeys := storage.KeyList(keys).ToSet()
	isPruned := func(key kube.Key) bool { return prunedKeys[key] }
	keys = slices.Clone(keys)
	slices.Reverse(keys)
	if slices.ContainsFunc(metadata.GeneratedSecrets, isPruned) {
		claims, err := o.listClaims(ctx, slices.AppendSeq(slices.Clone(keys), maps.Keys(indexBodies(declared))))
		if err != nil {
			return err
		}
		if len(claims) > 0 {
			keys = o.retainGeneratedSecrets(keys, metadata.GeneratedSecrets)
		}
	}
	if err := o.protectClaims(ctx, keys); err != nil {
		return err
	}
	if _, err := o.deleteObjects(ctx, keys, false /* waitForPods */); err != nil {
		return err
	}
	metadata.PendingPrune = slices.DeleteFunc(slices.Clone(metadata.PendingPrune), isPruned)
	metadata.GeneratedSecrets = slices.DeleteFunc(slices.Clone(metadata.GeneratedSecrets), isPruned)
	return nil
}
