package kube

import (
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EnsureNamespace creates a namespace that is missing, with the label `name` that Helm's --create-namespace sets.
func (c *Client) EnsureNamespace(ctx context.Context, name string) error {
	namespace := Namespaces.NewObject("", name)
	namespace.SetLabels(map[string]string{"name": name})
	_, err := c.Create(ctx, Namespaces, namespace)
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("%s: %w", Namespaces.NewKey("", name), err)
	}
	return nil
}

// systemNamespaces exist in every cluster: the API server refuses to delete them.
var systemNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

// namespaceCacheTTL lets the releases of one commit share one read of a namespace.
const namespaceCacheTTL = time.Minute

// HasNamespace reports whether a namespace exists. A true result may be up to namespaceCacheTTL old.
func (c *Client) HasNamespace(ctx context.Context, name string) (bool, error) {
	readTime, isCached := c.namespaceReadTimes.Load(name)
	if isCached && time.Since(readTime.(time.Time)) < namespaceCacheTTL || slices.Contains(systemNamespaces, name) {
		return true, nil
	}
	if _, err := c.MetadataOnly().Get(ctx, Namespaces, "", name); err != nil {
		return false, IgnoreNotFound(err)
	}
	c.namespaceReadTimes.Store(name, time.Now())
	return true, nil
}
