package storage

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strings"
	"time"

	"cairn.dev/cairn/agent/kube"
)

// RevisionMetadata is the state that Cairn stores with a Helm revision, as JSON in an annotation of its Secret.
// The JSON keys are a stored format and must not change.
type RevisionMetadata struct {
	// Format is the version of the JSON encoding. See metadataFormat.
	Format int `json:"format"`
	// Requires names the features that an agent must support to act on the release. This version implements none, so
	// isUnsupported is true for any entry.
	Requires []string `json:"requires,omitempty"`
	// Serial increases with each new revision of a release, also across reinstalls. See Trust.
	Serial int64 `json:"serial,omitempty"`
	// ContentDigest binds the record's manifest and hooks to the signature of the metadata.
	ContentDigest string `json:"contentDigest,omitempty"`
	// StoredChartDigest binds the record's chart to the signature. It is separate from ContentDigest because the
	// helm CLI may encode the chart differently.
	StoredChartDigest string `json:"storedChartDigest,omitempty"`
	// Verification lists the parts of the record that are signed, but that could not be confirmed and must not be used.
	Verification Verification `json:"verification,omitzero"`

	// Action is the operation that created the revision, or Uninstall once an uninstall has started.
	Action Action `json:"action"`
	// Desired holds the inputs and options with which the revision was rolled out.
	Desired DesiredRevision `json:"attempt"`
	// Policy holds the settings that can change without a new revision.
	Policy Policy `json:"policy"`
	// Commit is the hash of the git commit from which the revision was rendered.
	Commit string `json:"commit,omitempty"`

	// Chart is the chart's name and version, for display.
	Chart string `json:"chart,omitempty"`
	// ChartDigest is the digest of the chart from which the revision was rendered.
	ChartDigest string `json:"chartDigest,omitempty"`
	// CapabilityQueries maps each API that the templates passed to .Capabilities.APIVersions.Has to the result.
	CapabilityQueries map[string]bool `json:"asked,omitempty"`
	// UsesLookup is true if the templates read live objects with the lookup function.
	UsesLookup bool `json:"lookup,omitempty"`
	// HasSecrets is true if the templates had access to secrets, so any value in the manifest may derive from one.
	HasSecrets bool `json:"hasSecrets,omitempty"`
	// PublicImages lists the images that errors may name although HasSecrets is true.
	PublicImages []string `json:"publicImages,omitempty"`
	// GeneratedSecrets lists the Secrets that may hold values that the chart generated, such as random passwords. They
	// are retained for as long as the release's PersistentVolumeClaims exist.
	GeneratedSecrets KeyList `json:"generatedSecrets,omitempty"`
	CRDInventory
	// Warnings describe differences between git and the cluster that did not fail the rollout.
	Warnings []string `json:"warnings,omitempty"`

	// PendingPrune lists the objects that earlier revisions may have applied and that this one does not declare.
	PendingPrune KeyList `json:"strays,omitempty"`
	// TransferredObjects lists the objects that an unfinished change took over from another release. A rollback of that
	// change does not delete them, however often the change is retried: ListPrunable omits them. Verification of a
	// record also adds the objects that must not be pruned until the release matches git.
	TransferredObjects KeyList `json:"taken,omitempty"`
	// CompletedHookEvents lists the events whose hooks have all succeeded.
	CompletedHookEvents []HookEvent `json:"hooked,omitempty"`
	// FailureCount is the number of failed attempts at this revision.
	FailureCount int `json:"tries,omitempty"`
	// Failure is the error with which the revision failed. It is empty if the revision was only interrupted.
	Failure string `json:"failure,omitempty"`
	// Unready is true if a rollback ended with objects that were not ready, and they have not been ready since.
	Unready bool `json:"unready,omitempty"`
	// RolledBackUpgrade is the failed upgrade that this revision reverted, if the revision is a rollback.
	RolledBackUpgrade *FailedUpgrade `json:"rejected,omitempty"`

	// Extensions holds the keys that a later version of Cairn wrote.
	Extensions map[string]jsontext.Value `json:",embed"`
}

// Action is the operation that created a revision.
type Action string

// Each value of Action is the word that occurs in the names of Helm's hook events and pending statuses.
const (
	Install   Action = "install"
	Upgrade   Action = "upgrade"
	Rollback  Action = "rollback"
	Uninstall Action = "delete"
)

// HookEvent is the stored name of a Helm hook event, such as "pre-install".
type HookEvent string

// GetPreHookEvent returns the event whose hooks run before the action changes any object.
func (a Action) GetPreHookEvent() HookEvent { return HookEvent("pre-" + a) }

// GetPostHookEvent returns the event whose hooks run at the end of the action.
func (a Action) GetPostHookEvent() HookEvent { return HookEvent("post-" + a) }

// Inputs identify what a revision is rendered from. They can be computed without fetching or rendering the chart.
type Inputs struct {
	// Values is the digest of the release's values and settings, from package plan.
	Values string `json:"values"`
	// Chart is the key of the chart's source.
	Chart string `json:"chart,omitempty"`
}

// ComputeDigest returns a digest of the inputs that is a valid label value.
func (i Inputs) ComputeDigest() string {
	sum := sha256.Sum256([]byte(i.Values + "\n" + i.Chart))
	return hex.EncodeToString(sum[:16])
}

// RolloutOptions are the settings of release.yaml that control how a revision is rolled out.
type RolloutOptions struct {
	Timeout  time.Duration `json:"timeout"`
	Wait     bool          `json:"wait,omitempty"`
	Rollback bool          `json:"rollback,omitempty"`
	Recreate bool          `json:"recreate,omitempty"`
	// DropUnknownFields is set by `unknownFields: drop`.
	DropUnknownFields bool `json:"dropUnknownFields,omitempty"`
}

// DesiredRevision identifies one requested rollout. An upgrade that was rolled back is retried only when its
// DesiredRevision changes.
type DesiredRevision struct {
	Inputs  Inputs         `json:"inputs"`
	Options RolloutOptions `json:"terms"`
	// RetryToken is the token of the latest `cairn retry` request.
	RetryToken string `json:"retry,omitempty"`
}

// Satisfies reports whether desired equals d. An empty retry token in desired matches any token, because the token
// is lost when the Release object is deleted.
func (d DesiredRevision) Satisfies(desired DesiredRevision) bool {
	if desired.RetryToken == "" {
		desired.RetryToken = d.RetryToken
	}
	return d == desired
}

// FailedUpgrade describes an upgrade that was rolled back and must not be repeated.
type FailedUpgrade struct {
	// Desired holds the inputs and options of the upgrade.
	Desired DesiredRevision `json:"attempt"`
	// CapabilityQueries holds the capability queries of the upgrade's templates.
	CapabilityQueries map[string]bool `json:"asked,omitempty"`
	// Cause is the error of the upgrade, for display.
	Cause string `json:"cause"`
}

// rollbackErrorSeparator precedes the error of the rollback in FailedUpgrade.Cause. It is part of the stored format,
// so its text must not change.
const rollbackErrorSeparator = "; the earlier revision is not ready either: "

// WithRollbackError returns a copy of u whose Cause ends with message, the reason why the objects did not become
// ready after the rollback. It replaces the message that an earlier attempt at the rollback stored.
func (u FailedUpgrade) WithRollbackError(message string) *FailedUpgrade {
	upgradeError, _, _ := strings.Cut(u.Cause, rollbackErrorSeparator)
	u.Cause = upgradeError + rollbackErrorSeparator + message
	return &u
}

// Verification lists the parts of a signed record that could not be confirmed against git or the cluster. It is set on
// a record that the agent did not write with its current key: a record in format 1, an adopted record, or a record
// whose key was lost.
type Verification struct {
	// GitPending is true until the record has been compared with a render of the inputs that its metadata names.
	GitPending bool `json:"gitPending,omitempty"`
	// ExcludedObjects match neither git nor the cluster. They are never applied from this record.
	ExcludedObjects KeyList `json:"excludedObjects,omitempty"`
	// ExcludesHooks is true if the hooks differ from those in git. They never run.
	ExcludesHooks bool `json:"excludesHooks,omitempty"`
}

// ListWarnings returns the warnings that the release's status shows while the revision is deployed.
func (m *RevisionMetadata) ListWarnings() []string {
	var exclusions []string
	if keys := m.Verification.ExcludedObjects; len(keys) > 0 {
		exclusions = append(exclusions,
			fmt.Sprintf("drift correction and rollbacks skip %s (unverified objects: %d)", keys[0], len(keys)))
	}
	if m.Verification.ExcludesHooks {
		exclusions = append(exclusions, "the release's rollback and delete hooks do not run")
	}
	if len(exclusions) == 0 {
		return m.Warnings
	}
	warning := "part of the Helm record could not be verified, so until the next upgrade " +
		strings.Join(exclusions, ", and ")
	return append(slices.Clip(m.Warnings), warning)
}

// DeclarationIndex maps objects to the releases that declare them.
type DeclarationIndex interface {
	// IsDeclaredByOther reports whether a release other than id declares the object, or has started to take
	// ownership of it.
	IsDeclaredByOther(key kube.Key, id kube.Release) bool
}

// ListPrunable returns the keys in PendingPrune, except the objects that are being transferred between the
// release id and another release.
func (m *RevisionMetadata) ListPrunable(id kube.Release, index DeclarationIndex) []kube.Key {
	isTransferred := m.TransferredObjects.ToSet()
	return slices.DeleteFunc(slices.Clone(m.PendingPrune), func(key kube.Key) bool {
		return index.IsDeclaredByOther(key, id) || isTransferred[key]
	})
}
