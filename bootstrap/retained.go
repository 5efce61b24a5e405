package bootstrap

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/manifests"
)

const (
	// retainedConfigMapName is the ConfigMap that lists the retained objects, so that a repeated teardown finds them.
	retainedConfigMapName = "cairn-left"
	// volumeDeletionTimeout is the time to wait for the deletion of one volume. The teardown then continues.
	volumeDeletionTimeout = 2 * time.Minute
)

// retainedObjects tracks the objects that the uninstalls of a teardown did not delete. If deleteData is true, it
// deletes the retained objects that store data. A claim is a PersistentVolumeClaim, and a volume is a PersistentVolume.
type retainedObjects struct {
	cluster      *informer.Cluster
	releaseStore *storage.Store
	namespace    string
	deleteData   bool
	console      Console

	mu        sync.Mutex
	keysByUID map[types.UID]kube.Key
	// releasedVolumes are the PersistentVolumes of deleted claims. Their reclaim policy may retain them.
	releasedVolumes []kube.Key
}

// loadFromConfigMap reads the objects that an earlier teardown retained, and calls deleteDataObject for each.
func (r *retainedObjects) loadFromConfigMap(ctx context.Context) error {
	r.keysByUID = map[types.UID]kube.Key{}
	configMap, err := r.cluster.Client.Get(ctx, kube.ConfigMaps, r.namespace, retainedConfigMapName)
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	if err := json.Unmarshal([]byte(kube.NestedString(configMap.Object, "data", "objects")), &r.keysByUID); err != nil {
		return err
	}
	for uid, key := range r.keysByUID {
		r.deleteDataObject(ctx, key, uid)
	}
	return nil
}

func deleteRetainedConfigMap(ctx context.Context, client *kube.Client, namespace string) error {
	_, err := client.Get(ctx, kube.ConfigMaps, namespace, retainedConfigMapName)
	if err == nil {
		_, err = client.Delete(ctx, kube.ConfigMaps, namespace, retainedConfigMapName, metav1.DeleteOptions{})
	}
	return kube.IgnoreNotFound(err)
}

// getLiveObject returns the API resource and the live object for key. The object is nil if it is missing or cannot be
// read.
func (r *retainedObjects) getLiveObject(ctx context.Context, key kube.Key) (kube.Resource, *unstructured.Unstructured) {
	resource, err := r.cluster.Mapper.MapAnyVersion(key.GroupKind(), "")
	if err != nil {
		return resource, nil
	}
	live, _ := r.cluster.Client.Get(ctx, resource, key.Namespace, key.Name)
	return resource, live
}

// addObject records that an uninstall retained key, and calls deleteDataObject for it.
func (r *retainedObjects) addObject(ctx context.Context, key kube.Key) {
	if _, live := r.getLiveObject(ctx, key); live != nil {
		r.recordObject(ctx, key, live.GetUID())
		r.deleteDataObject(ctx, key, live.GetUID())
	}
}

// recordObject adds key to keysByUID and to the ConfigMap.
func (r *retainedObjects) recordObject(ctx context.Context, key kube.Key, uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keysByUID[uid] = key
	data, _ := json.Marshal(r.keysByUID)
	configMap := kube.ConfigMaps.NewObject(r.namespace, retainedConfigMapName)
	configMap.Object["data"] = map[string]any{"objects": string(data)}
	// If the write fails, the only effect is that a later teardown keeps the object.
	_, _ = r.cluster.Client.Apply(ctx, kube.ConfigMaps, configMap)
}

func isVolumeOrClaim(key kube.Key) bool {
	return key.Is(kube.PersistentVolumeClaims) || key.Is(kube.PersistentVolumes)
}

// deleteDataObject deletes the object with key and uid if it is a volume, a claim or a Secret. An uninstall retains a
// Secret with generated passwords, because the data in a claim may depend on them. deleteDataObject does nothing if
// deleteData is false or isInUse is true. finishCleanup reports the objects that remain.
func (r *retainedObjects) deleteDataObject(ctx context.Context, key kube.Key, uid types.UID) {
	storesData := isVolumeOrClaim(key) || key.Is(kube.Secrets)
	if !r.deleteData || !storesData {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, volumeDeletionTimeout)
	defer cancel()
	resource, live := r.getLiveObject(ctx, key)
	if live == nil || live.GetUID() != uid || r.isInUse(ctx, key, live) {
		return
	}
	options := metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &uid}}
	if _, err := r.cluster.Client.Delete(ctx, resource, key.Namespace, key.Name, options); err != nil {
		r.console.PrintLine("Cannot delete " + key.String() + ": " + err.Error())
		return
	}
	if r.cluster.WaitForDeletion(ctx, resource, key, uid, discardProgress) != nil {
		return
	}
	r.console.PrintLine("Deleted " + key.String() + ".")
	if volumeName := kube.NestedString(live.Object, "spec", "volumeName"); volumeName != "" {
		r.trackReleasedVolume(ctx, kube.PersistentVolumes.NewKey("", volumeName))
	}
}

// trackReleasedVolume adds key, the PersistentVolume of a deleted claim, to releasedVolumes. If its reclaim policy is
// Delete, it first waits for the deletion.
func (r *retainedObjects) trackReleasedVolume(ctx context.Context, key kube.Key) {
	_, volume := r.getLiveObject(ctx, key)
	if volume == nil {
		return
	}
	if kube.NestedString(volume.Object, "spec", "persistentVolumeReclaimPolicy") == "Delete" {
		_ = r.cluster.WaitForDeletion(ctx, kube.PersistentVolumes, key, volume.GetUID(), discardProgress)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.releasedVolumes = append(r.releasedVolumes, key)
}

// isInUse reports whether live must not be deleted. It also returns true if a request fails.
func (r *retainedObjects) isInUse(ctx context.Context, key kube.Key, live *unstructured.Unstructured) bool {
	ownerHistory := r.releaseStore.GetHistory(kube.GetOwnerRelease(live))
	switch {
	case len(ownerHistory) > 0 && ownerHistory.GetAgentNamespace() != r.namespace:
		// The object belongs to a release that this agent does not manage.
		return true
	case key.Is(kube.Secrets):
		// The Secret may contain the password for the data in a claim that was not deleted. A Secret that is a Helm
		// hook or has helm.sh/resource-policy: keep is retained regardless of claims, so it is not treated as volume
		// data.
		return r.hasClaims(ctx, key.Namespace) || object.HasKeepPolicy(live) || apply.IsHook(live)
	case key.Is(kube.PersistentVolumes):
		return r.isVolumeBound(ctx, live)
	default:
		return r.isClaimMounted(ctx, key)
	}
}

// hasClaims reports whether namespace has a claim. It also returns true if the request fails.
func (r *retainedObjects) hasClaims(ctx context.Context, namespace string) bool {
	claimCount := 0
	query := kube.Query{Resource: kube.PersistentVolumeClaims, Namespace: namespace}
	_, err := r.cluster.Client.MetadataOnly().List(ctx, query, func(*unstructured.Unstructured) { claimCount++ })
	return claimCount > 0 || err != nil
}

// isVolumeBound reports whether the claim in the claimRef of volume exists. It also returns true if the request fails.
func (r *retainedObjects) isVolumeBound(ctx context.Context, volume *unstructured.Unstructured) bool {
	claimName := kube.NestedString(volume.Object, "spec", "claimRef", "name")
	if claimName == "" {
		return false
	}
	claimNamespace := kube.NestedString(volume.Object, "spec", "claimRef", "namespace")
	_, err := r.cluster.Client.Get(ctx, kube.PersistentVolumeClaims, claimNamespace, claimName)
	return err == nil || kube.IgnoreNotFound(err) != nil
}

// isClaimMounted reports whether a pod that is not terminating references claim. It also returns true if the
// request fails.
func (r *retainedObjects) isClaimMounted(ctx context.Context, claim kube.Key) bool {
	isMounted := false
	query := kube.Query{Resource: kube.Pods, Namespace: claim.Namespace}
	_, err := r.cluster.Client.List(ctx, query, func(pod *unstructured.Unstructured) {
		if pod.GetDeletionTimestamp() != nil {
			return
		}
		for _, volume := range kube.NestedMaps(pod.Object, "spec", "volumes") {
			if kube.NestedString(volume, "persistentVolumeClaim", "claimName") == claim.Name {
				isMounted = true
			}
		}
	})
	return isMounted || err != nil
}

// finishCleanup retries the deletion of objects that were in use, and returns the sorted names of the objects that
// still exist. If a volume or claim in keysByUID still exists, it keeps the ConfigMap, so that a later teardown with
// --delete-data can find that object. Otherwise it deletes the ConfigMap.
func (r *retainedObjects) finishCleanup(ctx context.Context) ([]string, error) {
	var remaining []string
	hasVolumes := false
	for uid, key := range maps.Clone(r.keysByUID) {
		r.deleteDataObject(ctx, key, uid)
		if _, live := r.getLiveObject(ctx, key); live != nil {
			remaining = append(remaining, key.String())
			hasVolumes = hasVolumes || isVolumeOrClaim(key)
		}
	}
	agentObjects := []kube.Key{
		kube.Deployments.NewKey(r.namespace, manifests.Deployment),
		kube.Secrets.NewKey(r.namespace, manifests.KeysSecret),
		kube.Secrets.NewKey(r.namespace, manifests.CredentialsSecret),
	}
	for _, key := range slices.Concat(r.releasedVolumes, agentObjects) {
		if _, live := r.getLiveObject(ctx, key); live != nil {
			remaining = append(remaining, key.String())
		}
	}
	err := context.Cause(ctx)
	if err == nil && !hasVolumes {
		err = deleteRetainedConfigMap(ctx, r.cluster.Client, r.namespace)
	}
	slices.Sort(remaining)
	return slices.Compact(remaining), err
}
