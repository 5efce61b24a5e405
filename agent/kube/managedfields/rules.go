package managedfields

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// Rules holds the drift exemptions of one object, in addition to the built-in ones, and the inputs that they need.
type Rules struct {
	// IgnoredPaths holds the JSON pointers of fields that are never drift. The pointer "" is the whole object.
	IgnoredPaths []string
	// IsAutoscaled is set if a HorizontalPodAutoscaler or a ScaledObject targets the object.
	IsAutoscaled bool
	KEDAEvent    KEDAEvent
	// IsCustomResource is set if a CRD defines the object's kind.
	IsCustomResource bool
	// IsRollout distinguishes the write of a revision from drift correction.
	IsRollout bool
	// ManualEditCutoff is the time from which the writes of provisioning tools, such as Terraform, are manual edits.
	// Fields that such a tool last wrote before it are preserved, so that upgrading or installing the agent does not
	// restart pods.
	ManualEditCutoff time.Time
	// Earlier holds the object as the deployed revision declares it, followed by its form in each later attempt.
	Earlier []*unstructured.Unstructured
}

// isUnchanged reports whether r.Earlier is not empty, and getValue returns desiredValue for each object in it.
func (r Rules) isUnchanged(desiredValue any, getValue func(root any) any) bool {
	return len(r.Earlier) > 0 && !slices.ContainsFunc(r.Earlier, func(earlier *unstructured.Unstructured) bool {
		return !isEqual(desiredValue, getValue(earlier.Object))
	})
}

// getEarlierValues returns the values that the earlier revisions declare at path.
func (r Rules) getEarlierValues(path fieldpath.Path) (values []any) {
	for _, earlier := range r.Earlier {
		if earlierValue := getValueAt(earlier.Object, path); earlierValue != nil {
			values = append(values, earlierValue)
		}
	}
	return values
}

var replicasPointer = jsonPointer{"spec", "replicas"}

// exemptPaths are the fields that a manual field manager, such as kubectl, may add to any object without causing drift.
var exemptPaths = []jsonPointer{
	replicasPointer, // If the desired object has this field, the apply restores it.
	{"spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"},
	{"metadata", "annotations", "helm.sh/resource-policy"},
	{"metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"},
	{"metadata", "finalizers"},
	{"metadata", "ownerReferences"},
	{"status"},
}

// exemptPathsByKind are the fields that a manual field manager may add to one kind, because their removal loses data
// or is rejected by the API server.
var exemptPathsByKind = map[kube.Resource][]jsonPointer{
	kube.Secrets:                {{"data"}},
	kube.PersistentVolumeClaims: {{"spec"}},
	kube.PersistentVolumes:      {{"spec"}},
	kube.CRDs:                   {{"spec", "versions"}},
	kube.Services:               {{"spec", "clusterIP"}, {"spec", "clusterIPs"}},
}

// listExemptPaths returns the built-in exemptions for the kind of key, and rules.IgnoredPaths.
func listExemptPaths(key kube.Key, rules Rules) []jsonPointer {
	exempt := slices.Clone(exemptPaths)
	for resource, pointers := range exemptPathsByKind {
		if key.Is(resource) {
			exempt = append(exempt, pointers...)
		}
	}
	return append(exempt, parsePointers(rules.IgnoredPaths)...)
}

// isRancherMetadata reports whether pointer refers to a label or annotation of Rancher. Its controllers and its redeploy
// action write these under the same field manager as its UI.
func isRancherMetadata(pointer jsonPointer) bool {
	if len(pointer) < 2 {
		return false
	}
	if section := pointer[len(pointer)-2]; section != "labels" && section != "annotations" {
		return false
	}
	domain, _, _ := strings.Cut(pointer[len(pointer)-1], "/")
	return domain == "cattle.io" || strings.HasSuffix(domain, ".cattle.io")
}

// findRancherMetadata returns the members of ownedFields that satisfy isRancherMetadata.
func findRancherMetadata(live *unstructured.Unstructured, ownedFields *fieldpath.Set) (pointers []jsonPointer) {
	for _, leaf := range listLeaves(ownedFields) {
		if pointer, _ := resolvePath(live.Object, leaf); isRancherMetadata(pointer) {
			pointers = append(pointers, pointer)
		}
	}
	return pointers
}
