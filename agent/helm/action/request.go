package action

import (
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// Request holds the parameters that all actions share.
type Request struct {
	// ID identifies the release.
	ID kube.Release
	// Client sends the requests for the release's objects, hooks, lookups, CRDs and namespaces. If it is nil, the
	// agent's client does. Watches and the storage of records always use the agent's client.
	Client *kube.Client
	// History is the snapshot of the release's history from which the caller chose the action.
	History storage.History
	// Desired holds the desired inputs and rollout options.
	Desired storage.DesiredRevision
	// Policy is stored with each revision that the action writes.
	Policy storage.Policy
	// Commit is the hash of the git commit that declares the release.
	Commit string
	// SpecUnavailable is true if the release's files have not been read and its secrets have not been decrypted.
	// The redactor then does not know those secrets, so revisionRunner.redactError masks the object's values in errors.
	SpecUnavailable bool
	// IsRepair is true if the action restores inputs that were deployed before. Validation errors are then warnings.
	IsRepair bool
	// Deployed is the result of the previous action, if the caller has it. It saves reading that revision again.
	Deployed Result
	// LastDeployedObjects are the objects of the last revision that the caller saw deployed, even if its record has
	// been deleted.
	LastDeployedObjects []object.Rendered
	// IsValueLossApproved allows a rollout to replace a lost value that the chart generated, such as a password. See
	// LostValuesError.
	IsValueLossApproved bool
	// Peers describes what the other releases declare.
	Peers OwnershipIndex
	// Events receives the progress of the action.
	Events Events
}

// OwnershipIndex describes what the other releases declare, so that an object can be transferred between two releases
// without being deleted.
type OwnershipIndex interface {
	storage.DeclarationIndex
	// HasPendingRenders reports whether a changed release has not been rendered yet, so that its objects are unknown.
	HasPendingRenders() bool
	// HasReleaseIn reports whether a rendered or deployed release is installed into namespace, and therefore creates it.
	HasReleaseIn(namespace string) bool
}

// Events receives the progress of an action. Its methods may be called concurrently.
type Events interface {
	// OnFirstWrite is called before the action's first write to the release or its objects.
	OnFirstWrite()
	// OnWait is called with the reason why the action is delayed, and with "" when a retried request succeeds.
	// isOverdue is true if the delay exceeds the release's timeout and the action keeps retrying.
	OnWait(cause string, isOverdue bool)
	// OnObjectRetained is called for an object that is retained instead of deleted, because of its kind or its
	// resource policy. It may be called more than once for one object.
	OnObjectRetained(key kube.Key)
	// OnCRDDowngradeSkipped is called for a CRD that is not updated because the cluster has a newer version.
	OnCRDDowngradeSkipped(key kube.Key)
}

// Result describes the revision that is deployed after an action.
type Result struct {
	// Version is the revision's number.
	Version int
	// Objects are the objects of the revision's manifest, except those in storage.Verification.ExcludedObjects.
	Objects []object.Rendered

	// record is cached so that the next upgrade need not read it. It is nil if the record exceeds maxCachedRecordSize.
	// Operations modify only clones of it.
	record        *storage.Record
	contentDigest string
}

// maxCachedRecordSize is the size, in bytes, of the largest record that a Result holds.
const maxCachedRecordSize = 64 << 10

func newResult(record *storage.Record, objects []object.Rendered) Result {
	result := Result{Version: record.Version, Objects: objects, contentDigest: record.Metadata.ContentDigest}
	if record.EstimateSize() <= maxCachedRecordSize {
		result.record = record
	}
	return result
}

// hasAllObjectsOf reports whether r.Objects is the complete manifest of record.
func (r Result) hasAllObjectsOf(record *storage.Record) bool {
	return r.Version == record.Version && record.Metadata != nil && r.contentDigest == record.Metadata.ContentDigest &&
		len(record.Metadata.Verification.ExcludedObjects) == 0
}
