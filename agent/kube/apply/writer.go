// Package apply creates, updates and deletes the objects of a release. Rollouts and drift correction use the same
// Writer, so they compute the same desired state. It never deletes a PersistentVolumeClaim, a PersistentVolume, a
// CRD or a Namespace.
package apply

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// Writer creates, updates and deletes objects, and caches which live states are in sync. It is safe for concurrent
// use.
type Writer struct {
	*sharedState
	client *kube.Client
}

// sharedState is common to a Writer and all the Writers that WithClient derives from it.
type sharedState struct {
	// IsRelinquished reports whether owner no longer declares the object with the given key. owner is the release that
	// the live object's annotations name. Set it before the first use of the Writer. By default it returns false.
	IsRelinquished func(key kube.Key, owner kube.Release) bool
	// GetManualEditCutoff returns the time from which a write by a tool such as Terraform counts as a manual edit (see
	// managedfields.Rules.ManualEditCutoff). By default it is time.Now.
	GetManualEditCutoff func() time.Time

	cluster *informer.Cluster

	mu            sync.Mutex
	inSync        map[kube.Key]syncedHashes
	foreignFields map[kube.Key][]managedfields.ForeignFields
}

// NewWriter returns a Writer that uses the client and the watches of cluster.
func NewWriter(cluster *informer.Cluster) *Writer {
	return &Writer{client: cluster.Client, sharedState: &sharedState{
		IsRelinquished:      func(kube.Key, kube.Release) bool { return false },
		GetManualEditCutoff: time.Now,
		cluster:             cluster,
		inSync:              map[kube.Key]syncedHashes{},
		foreignFields:       map[kube.Key][]managedfields.ForeignFields{},
	}}
}

// WithClient returns a Writer that sends every request with client. It shares the callbacks, the caches and the
// watches of w, and the watches keep using the cluster's client. If client is nil, it returns w.
func (w *Writer) WithClient(client *kube.Client) *Writer {
	if client == nil {
		return w
	}
	return &Writer{sharedState: w.sharedState, client: client}
}

// writeMode selects whether the API server stores the result of a write.
type writeMode int

const (
	persistentWrite writeMode = iota
	dryRunWrite
)

// getClient returns the client for writes in the given mode.
func (w *Writer) getClient(mode writeMode) *kube.Client {
	if mode == dryRunWrite {
		return w.client.DryRun()
	}
	return w.client
}

// listObjects returns the objects of resource in namespace, or in all namespaces if namespace is empty.
func listObjects(
	ctx context.Context, client *kube.Client, resource kube.Resource, namespace string,
) ([]*unstructured.Unstructured, error) {
	var items []*unstructured.Unstructured
	query := kube.Query{Resource: resource, Namespace: namespace}
	_, err := client.List(ctx, query, func(item *unstructured.Unstructured) { items = append(items, item) })
	return items, err
}

func (w *Writer) isAutoscaled(desired DesiredObject) bool {
	return desired.IsAutoscaled || w.cluster.IsAutoscaled(desired.Key)
}

// buildRules returns the drift exemptions of desired. The earlier revisions are decoded only if a live value may have
// to be preserved.
func (w *Writer) buildRules(desired DesiredObject, live *unstructured.Unstructured) managedfields.Rules {
	_, isCustomResource := w.cluster.Mapper.GetCRD(desired.GroupKind())
	rules := managedfields.Rules{
		IgnoredPaths:     desired.IgnoredPaths,
		IsAutoscaled:     w.isAutoscaled(desired),
		KEDAEvent:        w.cluster.GetKEDAEvent(desired.Key),
		IsCustomResource: isCustomResource,
		IsRollout:        desired.isRollout,
		ManualEditCutoff: w.GetManualEditCutoff(),
	}
	hasExemption := len(desired.IgnoredPaths) > 0 || rules.KEDAEvent != managedfields.NoKEDAEvent ||
		managedfields.IsGrowOnly(desired.Key)
	if hasExemption || managedfields.HasOtherManagers(live) {
		rules.Earlier = desired.decodeEarlierBodies()
	}
	return rules
}

// buildRequestBody returns the object to send for desired, with Helm's ownership label and annotations. If live is
// not nil, the result also has the live values that the write must preserve.
func (w *Writer) buildRequestBody(
	resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured,
) *unstructured.Unstructured {
	body := desired.Decode()
	body.SetAPIVersion(resource.APIVersion())
	if resource.Namespaced {
		body.SetNamespace(desired.Namespace)
	}
	if live != nil {
		managedfields.PreserveExternalFields(body, live, w.buildRules(desired, live))
	}
	if desired.Owner.Name != "" {
		_ = unstructured.SetNestedField(body.Object, kube.ManagedByHelm, "metadata", "labels", kube.ManagedByLabel)
		setAnnotation(body, kube.ReleaseNameAnnotation, desired.Owner.Name)
		setAnnotation(body, kube.ReleaseNamespaceAnnotation, desired.Owner.Namespace)
	}
	if live != nil && resource == kube.CRDs && kube.GetAnnotation(body, informer.CRDOriginAnnotation) == "" {
		if origin := kube.GetAnnotation(live, informer.CRDOriginAnnotation); origin != "" {
			setAnnotation(body, informer.CRDOriginAnnotation, origin)
		}
	}
	return body
}

func setAnnotation(target *unstructured.Unstructured, name, value string) {
	_ = unstructured.SetNestedField(target.Object, value, "metadata", "annotations", name)
}
