// Package object parses and validates the objects of a rendered manifest, and redacts their values from errors.
// It sends no requests.
package object

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"cairn.dev/cairn/agent/kube"
)

// Rendered is one object of a rendered manifest. It is stored as JSON, which takes less memory than decoded maps.
type Rendered struct {
	kube.Key
	// Version is the version part of the object's apiVersion.
	Version string
	// Body is canonical JSON, without the namespace and without Helm's ownership label and annotations.
	Body []byte
}

// Decode returns a new decoded copy of r.Body.
func (r Rendered) Decode() *unstructured.Unstructured { return Decode(r.Body) }

// Decode decodes body, which must be a valid JSON object such as a Rendered.Body.
func Decode(body []byte) *unstructured.Unstructured {
	decoded := &unstructured.Unstructured{}
	_ = kjson.Unmarshal(body, &decoded.Object)
	return decoded
}

// ResolveScopes returns a copy of objects in which those of a cluster-scoped kind have no namespace, and whether
// mapper knows every kind.
func ResolveScopes(mapper *kube.ResourceMapper, objects []Rendered) (scoped []Rendered, areAllKindsKnown bool) {
	scoped = slices.Clone(objects)
	areAllKindsKnown = true
	for i := range scoped {
		key, isKnown := mapper.NormalizeKey(scoped[i].Key)
		scoped[i].Key = key
		areAllKindsKnown = areAllKindsKnown && isKnown
	}
	return scoped, areAllKindsKnown
}

var protectedKinds = []kube.Resource{kube.PersistentVolumeClaims, kube.PersistentVolumes, kube.CRDs, kube.Namespaces}

// IsProtectedKind reports whether deleting an object of the key's kind could destroy data. Cairn never deletes such
// an object.
func IsProtectedKind(key kube.Key) bool { return slices.ContainsFunc(protectedKinds, key.Is) }

// HasKeepPolicy reports whether content has the annotation helm.sh/resource-policy: keep, which exempts it from
// pruning and from the uninstall of its release.
func HasKeepPolicy(content *unstructured.Unstructured) bool {
	return strings.EqualFold(strings.TrimSpace(kube.GetAnnotation(content, "helm.sh/resource-policy")), "keep")
}
