package action

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"cairn.dev/cairn/agent/kube"
)

// lookupProvider implements the template function lookup with the shared discovery cache and the release's client.
type lookupProvider struct {
	mapper *kube.ResourceMapper
	client *kube.Client
}

// GetClientFor implements engine.Lookup. It also reports whether the kind is namespaced.
func (p lookupProvider) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	gvk := schema.FromAPIVersionAndKind(apiVersion, kind)
	resource, err := p.mapper.MapExactVersion(gvk.GroupKind(), gvk.Version)
	if errors.Is(err, kube.ErrNotServed) {
		return nil, false, &meta.NoKindMatchError{GroupKind: gvk.GroupKind()}
	}
	return lookupClient{client: p.client, resource: resource}, resource.Namespaced, err
}

// lookupClient implements the methods of a dynamic client that Helm's lookup function calls.
type lookupClient struct {
	dynamic.ResourceInterface
	client    *kube.Client
	resource  kube.Resource
	namespace string
}

func (c lookupClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.namespace = namespace
	return c
}

func (c lookupClient) Get(
	ctx context.Context, name string, _ metav1.GetOptions, _ ...string,
) (*unstructured.Unstructured, error) {
	return c.client.Get(ctx, c.resource, c.namespace, name)
}

func (c lookupClient) List(ctx context.Context, _ metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list := &unstructured.UnstructuredList{
		Object: map[string]any{"apiVersion": c.resource.APIVersion(), "kind": c.resource.Kind + "List"},
	}
	query := kube.Query{Resource: c.resource, Namespace: c.namespace}
	_, err := c.client.List(ctx, query, func(item *unstructured.Unstructured) { list.Items = append(list.Items, *item) })
	return list, err
}
