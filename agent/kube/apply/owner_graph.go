package apply

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cairn.dev/cairn/agent/kube"
)

// dependentStorage holds the PersistentVolumeClaims, StatefulSets and Namespaces that depend on a set of objects.
type dependentStorage struct {
	claims, statefulSets, namespaces []*unstructured.Unstructured
}

// findDependentStorage returns the storage that depends on the objects in keys, including those objects themselves.
func (w *Writer) findDependentStorage(ctx context.Context, keys []kube.Key) (dependentStorage, error) {
	graph := ownerGraph{client: w.client, mapper: w.cluster.Mapper, isDependentByKey: map[kube.Key]bool{}}
	searchedNamespaces := map[string]bool{}
	for _, key := range keys {
		graph.isDependentByKey[key] = true
		if _, isCustom := w.cluster.Mapper.GetCRD(key.GroupKind()); key.Namespace != "" || isCustom {
			searchedNamespaces[key.Namespace] = true
		}
	}
	var storage dependentStorage
	// A cluster-scoped custom resource can own a PersistentVolumeClaim in any namespace, or a Namespace itself.
	if searchedNamespaces[metav1.NamespaceAll] {
		searchedNamespaces = map[string]bool{metav1.NamespaceAll: true}
		if err := graph.collectNamespaces(ctx, &storage); err != nil {
			return dependentStorage{}, fmt.Errorf("finding dependent Namespaces: %w", err)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(searchedNamespaces)) {
		if err := graph.collectClaims(ctx, namespace, &storage); err != nil {
			return dependentStorage{}, fmt.Errorf("finding dependent PersistentVolumeClaims: %w", err)
		}
	}
	return storage, nil
}

// ownerGraph follows owner references to determine which objects depend on a set of root objects.
type ownerGraph struct {
	client *kube.Client
	mapper *kube.ResourceMapper
	// isDependentByKey caches the results of isDependent. Initially it is true for each root.
	isDependentByKey map[kube.Key]bool
}

// collectNamespaces appends to storage the Namespaces that have an owner reference and depend on a root.
func (g ownerGraph) collectNamespaces(ctx context.Context, storage *dependentStorage) error {
	namespaces, err := listObjects(ctx, g.client.MetadataOnly(), kube.Namespaces, metav1.NamespaceAll)
	if err != nil {
		return err
	}
	for _, namespace := range namespaces {
		if len(namespace.GetOwnerReferences()) == 0 {
			continue
		}
		isDependent, err := g.isDependent(ctx, kube.GetKey(namespace), namespace)
		if err != nil {
			return err
		}
		if isDependent {
			storage.namespaces = append(storage.namespaces, namespace)
		}
	}
	return nil
}

// collectClaims appends PersistentVolumeClaims and StatefulSets in namespace to storage. It selects those that depend
// on a root or are in one of storage.namespaces. It also selects the claims that a selected StatefulSet created. It
// appends nothing if namespace has no claims.
func (g ownerGraph) collectClaims(ctx context.Context, namespace string, storage *dependentStorage) error {
	claims, err := listObjects(ctx, g.client.MetadataOnly(), kube.PersistentVolumeClaims, namespace)
	if err != nil || len(claims) == 0 {
		return err
	}
	statefulSets, err := listObjects(ctx, g.client, kube.StatefulSets, namespace)
	if err != nil {
		return err
	}
	// The StatefulSets come first, because the result for a claim depends on them.
	for _, live := range slices.Concat(statefulSets, claims) {
		key := kube.GetKey(live)
		isDependent, err := g.isDependent(ctx, key, live)
		if err != nil {
			return err
		}
		isDependent = isDependent || storage.hasNamespace(key.Namespace)
		switch {
		case key.Is(kube.StatefulSets) && isDependent:
			storage.statefulSets = append(storage.statefulSets, live)
		case key.Is(kube.PersistentVolumeClaims) && (isDependent || storage.hasCreatorOf(key)):
			storage.claims = append(storage.claims, live)
		}
	}
	return nil
}

func (s dependentStorage) hasNamespace(name string) bool {
	return slices.ContainsFunc(s.namespaces, func(namespace *unstructured.Unstructured) bool {
		return namespace.GetName() == name
	})
}

// hasCreatorOf reports whether one of s.statefulSets created claim.
func (s dependentStorage) hasCreatorOf(claim kube.Key) bool {
	return slices.ContainsFunc(s.statefulSets, func(statefulSet *unstructured.Unstructured) bool {
		return isCreatedByStatefulSet(statefulSet, claim)
	})
}

// isDependent reports whether key is a root, or has a root among its direct or indirect owners. If live is nil, the
// object is read. The search does not pass through a Pod: a claim that a Pod owns is ephemeral, and is deleted
// whenever the Pod is.
func (g ownerGraph) isDependent(ctx context.Context, key kube.Key, live *unstructured.Unstructured) (bool, error) {
	if result, isCached := g.isDependentByKey[key]; isCached || key.Is(kube.Pods) {
		return result, nil
	}
	g.isDependentByKey[key] = false // This also ends the recursion if the owner references form a cycle.
	if live == nil {
		resource, err := g.mapper.MapAnyVersion(key.GroupKind(), "")
		if errors.Is(err, kube.ErrNotServed) {
			return false, nil
		}
		if err == nil {
			live, err = g.client.MetadataOnly().Get(ctx, resource, key.Namespace, key.Name)
		}
		if err != nil {
			return false, kube.IgnoreNotFound(err)
		}
	}
	for _, reference := range live.GetOwnerReferences() {
		groupVersion, _ := schema.ParseGroupVersion(reference.APIVersion)
		ownerKey, _ := g.mapper.NormalizeKey(kube.Key{
			Group: groupVersion.Group, Kind: reference.Kind, Namespace: key.Namespace, Name: reference.Name,
		})
		if isDependent, err := g.isDependent(ctx, ownerKey, nil); isDependent || err != nil {
			g.isDependentByKey[key] = isDependent
			return isDependent, err
		}
	}
	return false, nil
}
