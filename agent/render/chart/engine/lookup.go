package engine

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"cairn.dev/cairn/agent/retry"
)

const lookupTimeout = 20 * time.Second

// lookupQuery holds the arguments of one call to the template function lookup.
type lookupQuery struct{ APIVersion, Kind, Namespace, Name string }

// lookupFunc returns the result of a call to lookup: an object, a list, or an empty map.
type lookupFunc func(lookupQuery) (map[string]any, error)

// newClusterLookup returns a lookupFunc that queries cluster. If cluster is nil, every query returns an empty map.
func newClusterLookup(ctx context.Context, cluster Lookup) lookupFunc {
	return func(query lookupQuery) (map[string]any, error) {
		if cluster == nil {
			return map[string]any{}, nil
		}
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		result, err := queryCluster(ctx, cluster, query)
		switch {
		case apierrors.IsNotFound(err) || meta.IsNoMatchError(err):
			return map[string]any{}, nil
		case errors.Is(err, context.DeadlineExceeded):
			return nil, retry.MarkTransient(err)
		}
		return result, err
	}
}

func queryCluster(ctx context.Context, cluster Lookup, query lookupQuery) (map[string]any, error) {
	resourceClient, isNamespaced, err := cluster.GetClientFor(query.APIVersion, query.Kind)
	if err != nil {
		return nil, err
	}
	var client dynamic.ResourceInterface = resourceClient
	if isNamespaced && query.Namespace != "" {
		client = resourceClient.Namespace(query.Namespace)
	}
	if query.Name == "" {
		list, err := client.List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		return list.UnstructuredContent(), nil
	}
	object, err := client.Get(ctx, query.Name, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return object.Object, nil
}

// GetClientFor implements the ClientProvider interface of Helm's engine.
func (f lookupFunc) GetClientFor(apiVersion, kind string) (dynamic.NamespaceableResourceInterface, bool, error) {
	return lookupClient{lookup: f, query: lookupQuery{APIVersion: apiVersion, Kind: kind}}, true, nil
}

// lookupClient implements the three methods of a dynamic client that Helm's engine calls.
type lookupClient struct {
	dynamic.NamespaceableResourceInterface
	lookup lookupFunc
	query  lookupQuery
}

func (c lookupClient) Namespace(namespace string) dynamic.ResourceInterface {
	c.query.Namespace = namespace
	return c
}

func (c lookupClient) Get(
	_ context.Context, name string, _ metav1.GetOptions, _ ...string,
) (*unstructured.Unstructured, error) {
	c.query.Name = name
	result, err := c.lookup(c.query)
	return &unstructured.Unstructured{Object: result}, err
}

// List returns NotFound for an empty result, which Helm converts to an empty map. An empty list would have "items".
func (c lookupClient) List(context.Context, metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	result, err := c.lookup(c.query)
	if err != nil {
		return nil, err
	}
	if len(result) == 0 {
		return nil, &apierrors.StatusError{ErrStatus: metav1.Status{Reason: metav1.StatusReasonNotFound}}
	}
	return (&unstructured.Unstructured{Object: result}).ToList()
}
