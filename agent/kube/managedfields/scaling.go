package managedfields

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"

	"cairn.dev/cairn/agent/kube"
)

// KEDAEvent is the last deletion of one of KEDA's autoscaler objects that this process saw for a workload.
type KEDAEvent int

// KEDA deletes its HorizontalPodAutoscaler when it is paused, and keeps the ScaledObject.
const (
	NoKEDAEvent KEDAEvent = iota
	KEDAAutoscalerDeleted
	KEDAScaledObjectDeleted
)

var replicasPath = fieldpath.MakePathOrDie("spec", "replicas")

// preserveReplicas keeps the live replica count while an autoscaler targets the workload. It also keeps the count if no
// autoscaler is known but isPausedByKEDA is true, until the count changes in git.
func preserveReplicas(desired, live *unstructured.Unstructured, rules Rules) {
	liveCount, exists := replicasPointer.getValue(live.Object)
	if !exists {
		return
	}
	desiredCount := getValueAt(desired.Object, replicasPath)
	isUnchanged := rules.isUnchanged(desiredCount, func(root any) any { return getValueAt(root, replicasPath) })
	isScaledExternally := desiredCount != nil && !isEqual(desiredCount, liveCount) && isUnchanged
	if rules.IsAutoscaled || isScaledExternally && isPausedByKEDA(live, rules.KEDAEvent) {
		replicasPointer.replaceValue(desired.Object, liveCount)
	}
}

// isPausedByKEDA reports whether KEDA appears to have set the replica count of live and then paused. It decides by the
// field manager of spec.replicas or, if no third party owns that field, by event.
func isPausedByKEDA(live *unstructured.Unstructured, event KEDAEvent) bool {
	if event == KEDAScaledObjectDeleted {
		return false
	}
	for _, entry := range listEntries(live) {
		isThirdParty := entry.isOtherManager() && classifyManager(entry.getManager()) != clusterComponent
		if isThirdParty && entry.parseFields().Has(replicasPath) {
			return strings.HasPrefix(strings.ToLower(entry.getManager()), "keda")
		}
	}
	// Scaling to zero through the scale subresource records no field manager.
	return event == KEDAAutoscalerDeleted
}

// growOnlyFields are sizes that the server or the storage cannot reduce again.
var growOnlyFields = map[kube.Resource]fieldpath.Path{
	// An autoresizer raises the request, and the API server rejects one below status.capacity.
	kube.PersistentVolumeClaims: fieldpath.MakePathOrDie("spec", "resources", "requests", "storage"),
	// The CSI resizer records the expanded size here.
	kube.PersistentVolumes: fieldpath.MakePathOrDie("spec", "capacity", "storage"),
}

// getGrowOnlyPath returns the path in growOnlyFields for the key's kind, or nil.
func getGrowOnlyPath(key kube.Key) fieldpath.Path {
	for growOnlyResource, path := range growOnlyFields {
		if key.Is(growOnlyResource) {
			return path
		}
	}
	return nil
}

// IsGrowOnly reports whether the key's kind has a size that cannot be reduced.
func IsGrowOnly(key kube.Key) bool { return getGrowOnlyPath(key) != nil }

// IsManuallyResized reports whether a manual field manager, such as kubectl, owns the size of a PersistentVolumeClaim
// or a PersistentVolume.
func IsManuallyResized(live *unstructured.Unstructured, rules Rules) bool {
	path := getGrowOnlyPath(kube.GetKey(live))
	return path != nil && slices.ContainsFunc(rules.resolveEntries(live), func(entry managedEntry) bool {
		return entry.role == roleManual && entry.parseFields().Has(path)
	})
}

// preserveExpandedSize keeps a live size that exceeds the desired one, unless the desired size was reduced in git. A
// manually increased size remains drift, and is kept only so that a rollout can proceed.
func preserveExpandedSize(desired, live *unstructured.Unstructured, rules Rules) {
	path := getGrowOnlyPath(kube.GetKey(live))
	if path == nil {
		return
	}
	desiredSize := getValueAt(desired.Object, path)
	liveSize := getValueAt(live.Object, path)
	isReducedInGit := len(rules.Earlier) > 0 &&
		IsLargerQuantity(getValueAt(rules.Earlier[0].Object, path), desiredSize)
	isExpanded := IsLargerQuantity(liveSize, desiredSize)
	if isExpanded && !isReducedInGit && (rules.IsRollout || !IsManuallyResized(live, rules)) {
		pointer, _ := resolvePath(desired.Object, path)
		pointer.replaceValue(desired.Object, liveSize)
	}
}

// IsLargerQuantity reports whether both JSON values are quantities, and the first is the larger.
func IsLargerQuantity(first, second any) bool {
	firstQuantity, isFirstValid := parseQuantity(first)
	secondQuantity, isSecondValid := parseQuantity(second)
	return isFirstValid && isSecondValid && firstQuantity.Cmp(secondQuantity) > 0
}

// maxQuantityLength bounds the strings that parseQuantity considers.
const maxQuantityLength = 24

func parseQuantity(jsonValue any) (resource.Quantity, bool) {
	text := fmt.Sprint(jsonValue)
	// jsonValue can be any string, and the time to parse a quantity such as 1e999999999 grows with its exponent.
	_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
	if len(text) > maxQuantityLength || len(exponent) > len("+99") {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}
