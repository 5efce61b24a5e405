package action

import (
	"context"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
)

// listClaims returns the PersistentVolumeClaims that are among keys, or that belong to one of those objects.
func (o *operation) listClaims(ctx context.Context, keys []kube.Key) (claims []kube.Key, err error) {
	err = o.retryTransient(ctx, func() (err error) {
		claims, err = o.writer.ListDependentClaims(ctx, keys)
		return err
	})
	return claims, err
}

// protectClaims keeps the deletion of the objects in keys from cascading to PersistentVolumeClaims.
func (o *operation) protectClaims(ctx context.Context, keys []kube.Key) error {
	return o.retryTransient(ctx, func() error { return o.writer.ProtectClaims(ctx, keys) })
}

// retainGeneratedSecrets reports each of keys that is in generatedSecrets as retained, and returns the other keys.
// Those Secrets hold values that the chart generated, such as passwords, which the data on a volume may depend on.
func (o *operation) retainGeneratedSecrets(keys []kube.Key, generatedSecrets storage.KeyList) (otherKeys []kube.Key) {
	isGenerated := generatedSecrets.ToSet()
	for _, key := range keys {
		if isGenerated[key] {
			o.request.Events.OnObjectRetained(key)
		} else {
			otherKeys = append(otherKeys, key)
		}
	}
	return otherKeys
}

// deleteObjects deletes the objects identified by keys in parallel, and returns the outcome for each. If waitForPods
// is true, a workload stays in the cluster until its pods are deleted.
func (o *operation) deleteObjects(ctx context.Context, keys []kube.Key, waitForPods bool) ([]apply.Deletion, error) {
	deletions := make([]apply.Deletion, len(keys))
	indexes := make([]int, len(keys))
	for i := range indexes {
		indexes[i] = i
	}
	err := o.retryTransient(ctx, func() error {
		return forEachParallel(indexes, func(i int) (err error) {
			deletions[i], err = o.writer.Delete(ctx, keys[i], o.request.ID, waitForPods)
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	for i, deletion := range deletions {
		if deletion.IsRetained {
			o.request.Events.OnObjectRetained(keys[i])
		}
	}
	return deletions, nil
}

// waitForDeletion waits until the object identified by key has finished terminating. It returns a transient error if
// that takes longer than the release's timeout.
func (o *operation) waitForDeletion(ctx context.Context, key kube.Key, deletion apply.Deletion) error {
	if deletion.TerminatingUID == "" {
		return nil
	}
	timeoutCtx, cancel := context.WithTimeout(ctx, o.getTimeout())
	defer cancel()
	return o.waitWithoutSlot(ctx, func() error {
		return o.cluster.WaitForDeletion(timeoutCtx, deletion.Resource, key, deletion.TerminatingUID, o.reportWait)
	})
}
