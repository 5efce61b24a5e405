package storage

import (
	"bytes"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// Policy holds the settings of a release that the agent needs when git is unreachable, and after the release has
// been deleted from git. A change of the policy creates no revision.
type Policy struct {
	// Name is the release's name in the repository.
	Name string `json:"name"`
	// Tier is the index of the release's tier, and TierName is its name.
	Tier     int    `json:"tier"`
	TierName string `json:"tierName"`
	// Needs names the releases that this one depends on.
	Needs []string `json:"needs,omitempty"`
	// Drift is the drift policy. It is stored as a storedDrift.
	Drift spec.Drift `json:"drift"`
	// Paused is true if release.yaml pauses the release.
	Paused bool `json:"paused,omitempty"`
	// PausedUntil is the Unix time at which a `cairn pause` ends. It outlives the Release object.
	PausedUntil int64 `json:"pausedUntil,omitempty"`
	// RemovalHold is zero unless the release's removal needs approval.
	RemovalHold
	// StaleApproval is true if `remove` in cairn.yaml already named the release while git still declared it. Such an
	// entry belongs to an earlier removal, and does not approve this one.
	StaleApproval bool `json:"staleApproval,omitempty"`
}

// RemovalHold is the reason why the removal of a release needs approval. Assign it as one value, so that the code
// and the message always agree.
type RemovalHold struct {
	// HoldReason is the reason code.
	HoldReason plan.RemovalHold `json:"hold,omitempty"`
	// HoldMessage is the message for display, which may name an object.
	HoldMessage string `json:"held,omitempty"`
}

// RequiresApproval reports whether the removal needs approval.
func (h RemovalHold) RequiresApproval() bool { return h != RemovalHold{} }

// Equal reports whether p and other have the same stored encoding. It therefore covers every stored field, and
// treats a nil list and an empty list as equal.
func (p Policy) Equal(other Policy) bool {
	return bytes.Equal(marshalStored(p), marshalStored(other))
}

// AllowsCRDCorrection reports whether the drift policy allows the schemas of the named CRD to be restored.
func (p Policy) AllowsCRDCorrection(name string) bool {
	return p.Drift.Mode != spec.DriftOff && p.Drift.Mode != spec.DriftWarn && !p.isCRDIgnored(name)
}

// isCRDIgnored reports whether an ignore rule of the drift policy covers the schemas of the named CRD.
func (p Policy) isCRDIgnored(name string) bool {
	return slices.ContainsFunc(p.Drift.ListIgnoredPaths(kube.CRDs.Kind, name), func(pointer string) bool {
		return pointer == "" || pointer == "/spec" || strings.HasPrefix(pointer, "/spec/versions")
	})
}
