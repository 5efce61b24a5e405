package managedfields

import (
	"hash/maphash"
	"maps"
	"math/bits"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

var hashSeed = maphash.MakeSeed()

// ComputeFingerprint returns a hash that changes whenever live may have drifted. It ignores the status, and the labels and
// annotations that controllers own. Hashes are comparable only within one process.
func ComputeFingerprint(live *unstructured.Unstructured) uint64 {
	var ownedMetadata []any
	for _, entry := range listEntries(live) {
		if entry.role != roleController && entry.role != roleStatus {
			ownedMetadata = append(ownedMetadata, collectOwnedMetadata(live, entry))
		}
	}
	if len(ownedMetadata) == 0 {
		// No entry identifies the relevant labels and annotations, so all of them are hashed.
		ownedMetadata = append(ownedMetadata, getComparableContent(live)["metadata"])
	}
	content := maps.Clone(live.Object)
	delete(content, "status")
	deletionTime := kube.NestedField(live.Object, "metadata", "deletionTimestamp")
	content["metadata"] = []any{string(live.GetUID()), deletionTime, ownedMetadata}
	return hashValue(content)
}

// collectOwnedMetadata returns the field set of entry, and the values of the labels and annotations that it owns.
func collectOwnedMetadata(live *unstructured.Unstructured, entry managedEntry) map[string]any {
	metadata := map[string]any{"fields": entry.raw["fieldsV1"]}
	for _, section := range []string{"labels", "annotations"} {
		ownedKeys, _ := kube.NestedField(entry.raw, "fieldsV1", "f:metadata", "f:"+section).(map[string]any)
		for key := range ownedKeys {
			metadata[section+key] = kube.NestedField(live.Object, "metadata", section, strings.TrimPrefix(key, "f:"))
		}
	}
	return metadata
}

// These initial values give an empty map and an empty list different hashes.
const (
	emptyMapHash  uint64 = 1
	emptyListHash uint64 = 2
)

// hashValue hashes a decoded JSON value. The hashes of a map's entries are added, so their order is irrelevant.
func hashValue(node any) uint64 {
	switch node := node.(type) {
	case map[string]any:
		hash := emptyMapHash
		for key, child := range node {
			hash += mixHashes(maphash.String(hashSeed, key), hashValue(child))
		}
		return hash
	case []any:
		hash := emptyListHash
		for _, item := range node {
			hash = mixHashes(hash, hashValue(item))
		}
		return hash
	}
	return maphash.Comparable(hashSeed, node)
}

// mixHashes combines two hashes by a folded 128-bit multiplication. The two constants are arbitrary and differ, so
// that the operation is not commutative.
func mixHashes(first, second uint64) uint64 {
	high, low := bits.Mul64(first^0x9e3779b97f4a7c15, second^0xc2b2ae3d27d4eb4f)
	return high ^ low
}
