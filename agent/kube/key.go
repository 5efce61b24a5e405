// Package kube provides access to Kubernetes objects of any kind: object keys, discovery and REST mapping, a shared
// client, and the classification of API errors as transient or permanent.
package kube

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Helm uses this label and these annotations to record which release owns an object.
const (
	ManagedByLabel             = "app.kubernetes.io/managed-by"
	ManagedByHelm              = "Helm"
	ReleaseNameAnnotation      = "meta.helm.sh/release-name"
	ReleaseNamespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Key identifies an object independently of its API version.
type Key struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// GetKey returns the key of object.
func GetKey(object *unstructured.Unstructured) Key {
	gvk := object.GroupVersionKind()
	return Key{gvk.Group, gvk.Kind, object.GetNamespace(), object.GetName()}
}

// GroupKind returns the key's kind with its group.
func (k Key) GroupKind() schema.GroupKind { return schema.GroupKind{Group: k.Group, Kind: k.Kind} }

// Is reports whether k has the group and kind of resource.
func (k Key) Is(resource Resource) bool { return k.Group == resource.Group && k.Kind == resource.Kind }

// String formats k for messages, as in "deployment shop/web".
func (k Key) String() string {
	return strings.ToLower(k.Kind) + " " + strings.TrimPrefix(k.Namespace+"/"+k.Name, "/")
}

// Release is the identity of a Helm release.
type Release struct{ Namespace, Name string }

// String formats r as namespace/name.
func (r Release) String() string { return r.Namespace + "/" + r.Name }

// GetOwnerRelease returns the release named by the Helm ownership annotations of object, or the zero Release.
func GetOwnerRelease(object *unstructured.Unstructured) Release {
	return Release{GetAnnotation(object, ReleaseNamespaceAnnotation), GetAnnotation(object, ReleaseNameAnnotation)}
}

// GetAnnotation returns the value of one annotation, without copying the annotation map.
func GetAnnotation(object *unstructured.Unstructured, name string) string {
	return NestedString(object.Object, "metadata", "annotations", name)
}

// NestedString returns the string at a path, or "".
func NestedString(object map[string]any, path ...string) string {
	text, _ := NestedField(object, path...).(string)
	return text
}

// NestedField returns the value at a path without copying it, or nil.
func NestedField(object map[string]any, path ...string) any {
	value, _, _ := unstructured.NestedFieldNoCopy(object, path...)
	return value
}

// NestedMaps returns the maps in the list at a path, without copying them.
func NestedMaps(object map[string]any, path ...string) []map[string]any {
	list, _ := NestedField(object, path...).([]any)
	items := make([]map[string]any, 0, len(list))
	for _, value := range list {
		if item, ok := value.(map[string]any); ok {
			items = append(items, item)
		}
	}
	return items
}

// GetCondition returns an object's status condition of the given type, or nil.
func GetCondition(object *unstructured.Unstructured, conditionType string) map[string]any {
	for _, condition := range NestedMaps(object.Object, "status", "conditions") {
		if condition["type"] == conditionType {
			return condition
		}
	}
	return nil
}

// MapLeaves replaces each scalar under node with the result of transform. It modifies maps and slices in place.
func MapLeaves(node any, transform func(leaf any) any) any {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			node[key] = MapLeaves(value, transform)
		}
	case []any:
		for i, value := range node {
			node[i] = MapLeaves(value, transform)
		}
	default:
		return transform(node)
	}
	return node
}
