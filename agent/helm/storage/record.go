package storage

import (
	"encoding/json"
	"maps"
	"slices"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/kube"
)

// Record is the complete content of a release Secret. Its JSON, together with the chart, has the format of Helm's
// release.Release.
type Record struct {
	Name      string          `json:"name"`
	Namespace string          `json:"namespace"`
	Version   int             `json:"version"`
	Info      release.Info    `json:"info"`
	Config    json.RawMessage `json:"config,omitempty"`
	Manifest  string          `json:"manifest,omitempty"`
	Hooks     []*release.Hook `json:"hooks,omitempty"`

	// Chart is encoded separately from the other fields.
	Chart *CompressedChart `json:"-"`
	// Metadata is nil if the record has no valid signature, or if its content does not match the signed digest.
	Metadata *RevisionMetadata `json:"-"`
	// IsAuthentic is true if this agent rendered or verified the content, and the record is not a replay of an older
	// one (see Trust).
	// No object is applied and no hook is run from any other record.
	IsAuthentic bool `json:"-"`

	labels map[string]string
	// rawMetadata is the value of metadataAnnotation, whether or not it is signed.
	rawMetadata string
	// resourceVersion is the resource version that the Secret had when it was last read or written.
	resourceVersion string
}

func (r *Record) getReleaseID() kube.Release {
	return kube.Release{Namespace: r.Namespace, Name: r.Name}
}

// State returns the record's status as a State.
func (r *Record) State() State { return parseState(r.Info.Status) }

// HasAuthenticMetadata reports whether the record is authentic and has metadata.
func (r *Record) HasAuthenticMetadata() bool { return r.IsAuthentic && r.Metadata != nil }

// HasResourceVersionOf reports whether the record and revision were read from the same version of their Secret.
func (r *Record) HasResourceVersionOf(revision Revision) bool {
	return r.resourceVersion == revision.resourceVersion
}

// DecodeUnsignedMetadata returns the stored metadata without checking its signature, and without its compressed key
// lists. It returns nil if the metadata is missing, invalid or unsupported.
func (r *Record) DecodeUnsignedMetadata() *RevisionMetadata {
	return decodeUnsignedMetadata(r.rawMetadata)
}

// EstimateSize returns the approximate memory use of the record, in bytes.
func (r *Record) EstimateSize() int {
	size := len(r.Chart.deflated) + len(r.Manifest) + len(r.Config) + len(r.Info.Notes)
	for _, hook := range r.Hooks {
		size += len(hook.Manifest)
	}
	return size
}

// Clone returns a copy of r with its own hooks and metadata. Assigning a field of any of them does not change r. Other
// maps and slices are shared.
func (r *Record) Clone() *Record {
	clone := *r
	clone.Hooks = slices.Clone(r.Hooks)
	for i, hook := range r.Hooks {
		clone.Hooks[i] = new(*hook)
	}
	if r.Metadata != nil {
		clone.Metadata = new(*r.Metadata)
	}
	return &clone
}

// CloneForNewRevision returns an authentic copy of the record that has the given metadata, and whose hooks have
// not run.
func (r *Record) CloneForNewRevision(metadata *RevisionMetadata) *Record {
	clone := r.Clone()
	clone.Metadata = metadata
	clone.IsAuthentic = true
	for _, hook := range clone.Hooks {
		hook.LastRun = release.HookExecution{}
	}
	return clone
}

// InheritLabels replaces the record's labels with the labels of previous, as Helm does for a new revision. previous
// may be nil.
func (r *Record) InheritLabels(previous *Record) {
	r.labels = nil
	if previous != nil {
		r.labels = maps.Clone(previous.labels)
		delete(r.labels, deployedRevisionLabel)
	}
}

// GetTrustedHooks returns the record's hooks, or nil if they must not run: if the record is not authentic, or if
// verification could not confirm its hooks against git.
func (r *Record) GetTrustedHooks() []*release.Hook {
	if !r.IsAuthentic || r.Metadata != nil && r.Metadata.Verification.ExcludesHooks {
		return nil
	}
	return r.Hooks
}
