package managedfields

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
)

const anyKind = ""

// extensibleFields lists fields of built-in kinds that a controller may extend. Drift correction keeps the keys and
// items that a controller adds to an atomic value in such a field. An atomic value is a map or list that server-side
// apply replaces as a unit. A row matches at any depth, so one for a pod's spec covers every workload. Any other atomic
// value is restored in full: an unknown field manager may be any script, and an extra item in a role's rules, a
// NetworkPolicy or a command grants access or changes what runs.
var extensibleFields = []struct{ kind, field string }{
	{"Service", "selector"},                                 // Argo Rollouts adds a hash, which only narrows the selector
	{"MutatingWebhookConfiguration", "namespaceSelector"},   // AKS and Knative exclude their own namespaces
	{"ValidatingWebhookConfiguration", "namespaceSelector"}, // AKS and Knative exclude their own namespaces
	{"MutatingWebhookConfiguration", "objectSelector"},      // AKS and Knative exclude their own objects
	{"ValidatingWebhookConfiguration", "objectSelector"},    // AKS and Knative exclude their own objects
	{"ServiceAccount", "imagePullSecrets"},                  // OpenShift adds the Secret of its registry
	{anyKind, "tolerations"},                                // node pool controllers add tolerations, which affect only scheduling
	{anyKind, "nodeSelector"},                               // node pool controllers add keys, which only narrow the selector
	{anyKind, "affinity"},                                   // node pool controllers add node or pod affinity terms
}

// isExtensible reports whether a controller's additions to the atomic value at leaf are kept. They always are in a
// custom resource, whose operator may extend any field.
func (r Rules) isExtensible(live *unstructured.Unstructured, leaf fieldpath.Path) bool {
	if r.IsCustomResource {
		return true
	}
	for _, row := range extensibleFields {
		isField := func(element fieldpath.PathElement) bool {
			return element.FieldName != nil && *element.FieldName == row.field
		}
		if (row.kind == anyKind || row.kind == live.GetKind()) && slices.ContainsFunc(leaf, isField) {
			return true
		}
	}
	return false
}
