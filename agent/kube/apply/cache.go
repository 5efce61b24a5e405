package apply

import (
	"hash/maphash"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// syncedHashes records that a live object matches a desired object. fingerprint is the result of
// managedfields.ComputeFingerprint, and desiredHash is the result of hashDesiredObject.
type syncedHashes struct{ fingerprint, desiredHash uint64 }

var hashSeed = maphash.MakeSeed()

// hashDesiredObject hashes every input other than the live object that determines whether desired is in sync.
func (w *Writer) hashDesiredObject(desired DesiredObject) uint64 {
	type hashInput struct {
		bodyHash     uint64
		owner        kube.Release
		ignoredPaths string
		isAutoscaled bool
		schema       schemaState
	}
	return maphash.Comparable(hashSeed, hashInput{
		bodyHash:     maphash.Bytes(hashSeed, desired.Body),
		owner:        desired.Owner,
		ignoredPaths: strings.Join(desired.IgnoredPaths, "\n"),
		isAutoscaled: w.isAutoscaled(desired),
		schema:       w.getSchemaState(desired),
	})
}

// IsKnownInSync reports whether the cache records that the live object with the given summary matches desired.
func (w *Writer) IsKnownInSync(desired DesiredObject, summary informer.ObjectSummary) bool {
	hashes := syncedHashes{summary.Fingerprint, w.hashDesiredObject(desired)}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.inSync[desired.Key] == hashes
}

func (w *Writer) markInSync(desired DesiredObject, live *unstructured.Unstructured) {
	hashes := syncedHashes{managedfields.ComputeFingerprint(live), w.hashDesiredObject(desired)}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inSync[desired.Key] = hashes
}

// recordWrite stores live, the response to a write, in the watch cache. It marks the object as in sync unless a manual
// field manager, such as kubectl, has made an edit that drift correction must still handle.
func (w *Writer) recordWrite(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) {
	rules := w.buildRules(desired, live)
	hasManualEdit := !managedfields.ListManualFields(live, rules).Empty() ||
		desired.isRollout && managedfields.IsManuallyResized(live, rules)
	if !hasManualEdit {
		w.markInSync(desired, live)
	}
	w.RecordForeignFields(resource, desired, live)
	w.cluster.GetObjectCache(resource).Put(live)
}

// RecordForeignFields caches the foreign fields of live: the fields that controllers other than Cairn have added, and
// that drift correction preserves. It sends no request.
func (w *Writer) RecordForeignFields(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) {
	var foreignFields []managedfields.ForeignFields
	if managedfields.HasForeignManager(live) && !isDriftExempt(resource, desired, live) {
		body := w.buildRequestBody(resource, desired, nil)
		foreignFields = managedfields.FindForeignFields(body, live, w.buildRules(desired, live))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(foreignFields) == 0 {
		delete(w.foreignFields, desired.Key)
		return
	}
	w.foreignFields[desired.Key] = foreignFields
}

// GetForeignFields returns the fields that RecordForeignFields last cached for key.
func (w *Writer) GetForeignFields(key kube.Key) []managedfields.ForeignFields {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.foreignFields[key]
}

// ForgetObject removes key from the caches. Call it when no release declares the object any longer.
func (w *Writer) ForgetObject(key kube.Key) {
	w.cluster.ForgetJobStatus(key)
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.inSync, key)
	delete(w.foreignFields, key)
}
