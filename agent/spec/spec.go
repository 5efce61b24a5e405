// Package spec loads a repository for one cluster: its tiers, releases, values, manifests and variables. It
// reports every validation error that can be detected without a chart or a cluster. docs/repository.md
// describes the format.
//
// A tier is a top-level directory of releases, and tiers roll out in order. A live variable is a variable whose value
// is read from an object in the cluster.
//
// A load reads cairn.yaml (root_file.go) and the cluster file (cluster_file.go), finds the release
// directories (discovery.go), and builds each release (release.go). Variables are substituted later, when a
// caller has the values of the live variables (inputs.go).
package spec

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/safeyaml"
	"cairn.dev/cairn/agent/spec/schedule"
)

// Repo is one version of a repository, loaded for one cluster. It shares memory with other results of its
// Loader, so callers must not modify it or anything that it points to.
type Repo struct {
	// FatalErrors holds the validation errors that make the whole version unusable: cairn.yaml or the cluster file is
	// missing or invalid, or a tier could not be read completely. If FatalErrors is not empty, all other fields are
	// empty.
	FatalErrors []ValidationError
	// RepositoryErrors holds the validation errors that belong to no single release. Releases still roll out,
	// but none may be uninstalled, because such an error can prevent a release from being discovered.
	RepositoryErrors []ValidationError
	// Tiers holds the names of the tiers, in rollout order.
	Tiers []string
	// ApprovedRemovals is the remove list of cairn.yaml: the names of the releases whose removal is approved. Package
	// controller/rollout checks it.
	ApprovedRemovals []string
	// Releases holds the releases that are enabled on this cluster, including invalid ones. A release is enabled unless
	// the `only` field of its release.yaml excludes the cluster. They are sorted by tier, then by name. Their names are
	// unique, and valid as names of Kubernetes objects.
	Releases []*Release
	// Calendars holds the windows and freezes of each tier, with the same indexes as Tiers.
	Calendars []schedule.Calendar
	// Agent is the agent block of the cluster file, or nil.
	Agent *Agent
}

// ListValidationErrors returns all validation errors: the fatal errors, the repository errors, then the errors of
// each release.
func (r *Repo) ListValidationErrors() []ValidationError {
	validationErrors := slices.Concat(r.FatalErrors, r.RepositoryErrors)
	for _, release := range r.Releases {
		validationErrors = append(validationErrors, release.ValidationErrors...)
	}
	return validationErrors
}

// Agent is the desired configuration of the agent itself. Image and Replicas are zero if they are not set.
type Agent struct {
	Image    string `json:"image,omitempty" doc:"The agent's container image."`
	Replicas int    `json:"replicas,omitempty" doc:"The number of agent pods. One is the leader, and the others are on standby."`
	File     string `json:"-"`
	Line     int    `json:"-"`
}

// Release is one release, with its defaults and this cluster's overrides applied.
type Release struct {
	// Name is the name of the release's directory. Dir is the path of that directory, and File the path of
	// its release.yaml, both relative to the top directory of the Git repository.
	Name, Dir, File string
	// Tier is an index into Repo.Tiers.
	Tier int
	// ValidationErrors holds the validation errors that affect only this release. If it is not empty, the only
	// reliable fields are Name, Dir, File, Tier, Needs, and a Namespace or ReleaseName that is not empty.
	ValidationErrors []ValidationError

	Namespace, ReleaseName string
	// Chart is zero for a release that has only manifests.
	Chart Chart
	// Needs holds the names of releases in the same Repo, in this tier or an earlier one, and never forms a
	// cycle. A dependency that violates these rules is omitted and reported as a validation error.
	Needs   []string
	Timeout time.Duration

	Wait, Rollback, Recreate, Paused bool
	// DropUnknownFields is set by `unknownFields: drop`.
	DropUnknownFields bool

	Drift   Drift
	Patches []Patch
	// LiveVars holds the live variables that the values and manifests use, sorted by name.
	LiveVars []LiveVar
	// Fingerprint is equal in two loads of one process if and only if the values files, the manifests and the
	// variables that they use are equal. It covers the release's Inputs, and none of the fields above.
	Fingerprint string

	valuesFiles, manifestFiles []inputFile
	// variables holds the variables that the values and manifests use.
	variables map[string]Var
	// inputSize is the size of the values and manifests before variable substitution.
	inputSize safeyaml.Size
}

// Chart is the source of a release's chart. Exactly one of Path, Repo with Name, and OCI is set.
type Chart struct {
	// Path is relative to the top directory of the Git repository, and contains no symbolic links.
	Path       string
	Repo, Name string
	// OCI is an oci:// reference with no tag or digest.
	OCI string
	// Version is set with Repo and OCI, exactly as it was written.
	Version string
	// Line is the line of the chart field in release.yaml.
	Line int
}

// DriftMode specifies how the agent responds to changes that are made to a release's objects outside Git.
type DriftMode string

// The modes of drift handling.
const (
	DriftCorrect DriftMode = "heal"
	DriftWarn    DriftMode = "warn"
	DriftOff     DriftMode = "off"
)

// Drift is a release's drift policy.
type Drift struct {
	Mode   DriftMode    `json:"mode,omitempty" enum:"heal,warn,off" doc:"Whether drift is corrected (heal, the default), only reported (warn), or ignored (off)."`
	Ignore []IgnoreRule `json:"ignore,omitempty" doc:"Objects and fields that drift detection ignores."`
}

// IgnoreRule exempts objects, or some of their fields, from drift handling.
type IgnoreRule struct {
	Kind  string   `json:"kind,omitempty" doc:"The kind of the objects. The default is any kind."`
	Name  string   `json:"name,omitempty" doc:"The name of the objects. The default is any name."`
	Paths []string `json:"paths,omitempty" doc:"JSON pointers, such as /spec/replicas. The default is the whole object."`
}

// Patch is a Kustomize patch. Its text is YAML, whether release.yaml has it inline or as a string.
type Patch struct {
	Target *Target `json:"target,omitempty" doc:"The objects to patch. The default is the object that the patch names."`
	Patch  string  `json:"patch" accepts:"yaml" doc:"A strategic merge patch or a list of JSON patch operations, as YAML or as a string of YAML."`
	Line   int     `json:"-"`
}

// Target selects the objects to patch, as in Kustomize.
type Target struct {
	Group              string `json:"group,omitempty" doc:"A regular expression for the API group."`
	Version            string `json:"version,omitempty" doc:"A regular expression for the API version."`
	Kind               string `json:"kind,omitempty" doc:"A regular expression for the kind."`
	Name               string `json:"name,omitempty" doc:"A regular expression for the name."`
	Namespace          string `json:"namespace,omitempty" doc:"A regular expression for the namespace."`
	LabelSelector      string `json:"labelSelector,omitempty" doc:"A selector that the labels must match."`
	AnnotationSelector string `json:"annotationSelector,omitempty" doc:"A selector that the annotations must match."`
}

// LiveVar is a variable that is read from an object in the cluster.
type LiveVar struct {
	// Name is the variable's name, and its key in a map of live values.
	Name string
	// Kind is as it was written, such as configmap. Namespace is empty for a cluster-scoped object.
	Kind, Namespace, Object string
	// Path is a JSONPath template, as for kubectl.
	Path string
}

// Inputs holds the inputs of a release other than its chart.
type Inputs struct {
	// Values are merged and typed as by helm -f: numbers are float64, and nulls are preserved.
	Values    map[string]any
	Manifests []Manifest
}

// Manifest is one object from a release's manifests directory. Its integers are int64.
type Manifest struct {
	File   string
	Line   int
	Object map[string]any
}
