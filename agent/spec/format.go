package spec

// cairn.yaml, the cluster files and release.yaml are decoded into the types below. Their struct tags define
// the format for both the decoder and the JSON Schemas: json is the key of a field, doc is its description,
// enum lists its allowed values, and accepts:"yaml" marks a string that may also be written as inline YAML.
// A string field accepts any scalar, and receives its text as written.

// RootFile is cairn.yaml.
type RootFile struct {
	Version int            `json:"version,omitempty" doc:"The version of the repository format. Only 1 exists."`
	Tiers   []string       `json:"tiers,omitempty" doc:"The top-level directories that contain releases, in rollout order. The default is crds, platform, apps."`
	Vars    map[string]Var `json:"vars,omitempty" doc:"Variables for all clusters."`
	Remove  []string       `json:"remove,omitempty" doc:"Releases whose removal is approved, where Cairn requires approval to uninstall them."`
}

// ClusterFile is a file in clusters/.
type ClusterFile struct {
	Vars    map[string]Var `json:"vars,omitempty" doc:"Variables for this cluster. They override those of cairn.yaml."`
	Windows []Period       `json:"windows,omitempty" doc:"Deployment windows. If a tier has any, its changes start only during one of them."`
	Freezes []Period       `json:"freezes,omitempty" doc:"Deployment freezes. No change starts during a freeze."`
	Agent   *Agent         `json:"agent,omitempty" doc:"The image and replica count to which the agent upgrades itself."`
}

// Period is a window or a freeze.
type Period struct {
	Tiers    []string `json:"tiers,omitempty" doc:"The tiers to which the period applies. The default is all tiers."`
	Cron     string   `json:"cron" doc:"When the period starts, as a cron expression with five fields."`
	For      string   `json:"for" doc:"The duration of the period, such as 7h or 90m."`
	Timezone string   `json:"timezone,omitempty" doc:"The time zone of the cron expression, such as Europe/London. The default is UTC."`
}

// ReleaseFile is release.yaml.
type ReleaseFile struct {
	Settings
	Only     []string            `json:"only,omitempty" doc:"The clusters that run the release. The default is all clusters."`
	Clusters map[string]Settings `json:"clusters,omitempty" doc:"Overrides for individual clusters, keyed by cluster name."`
}

// Settings are the fields of release.yaml that a cluster can override.
type Settings struct {
	Chart         string         `json:"chart,omitempty" doc:"A chart's name in repo, an oci:// reference, or a path: ./chart is relative to this file, /charts/app to cairn.yaml."`
	Repo          string         `json:"repo,omitempty" doc:"The URL of an HTTP chart repository."`
	Version       string         `json:"version,omitempty" doc:"The chart's exact version. Version ranges are not allowed."`
	Namespace     string         `json:"namespace,omitempty" doc:"The namespace, which is created when missing. The default is the directory's name."`
	ReleaseName   string         `json:"releaseName,omitempty" doc:"Helm's name for the release. The default is the directory's name."`
	Needs         []string       `json:"needs,omitempty" doc:"Releases in the same or an earlier tier that must be ready first."`
	Values        []string       `json:"values,omitempty" doc:"Paths of shared values files, which the release's own values files override."`
	Vars          map[string]Var `json:"vars,omitempty" doc:"Variables for this release. They override those of the cluster file and cairn.yaml."`
	Timeout       string         `json:"timeout,omitempty" doc:"The timeout for readiness and for each hook. The default is 5m."`
	Wait          *bool          `json:"wait,omitempty" doc:"If false, the release is ready as soon as it is applied."`
	OnFailure     string         `json:"onFailure,omitempty" enum:"rollback,retry" doc:"Whether a failed upgrade is rolled back (the default) or retried."`
	Recreate      bool           `json:"recreate,omitempty" doc:"Recreate an object whose immutable field changed. Volumes are never recreated."`
	UnknownFields string         `json:"unknownFields,omitempty" enum:"fail,drop" doc:"What to do when an object has a field that its kind does not have. The default is fail."`
	Drift         Drift          `json:"drift,omitzero" doc:"Drift detection and correction for the release's objects."`
	Patches       []Patch        `json:"patches,omitempty" doc:"Kustomize patches, applied after rendering."`
	Paused        bool           `json:"paused,omitempty" doc:"Suspend rollouts and drift correction for this release."`
}

// Var is a variable's definition. In a file, it is either a LiveSource or any other YAML value.
type Var struct {
	// json is the value, encoded as JSON.
	json string
	// text is the value as it is interpolated into a string, which resolveReference and joinTokens allow only if
	// isScalar is set.
	text     string
	isScalar bool
	// isSecret is set if any part of the value was encrypted.
	isSecret bool
	// live is set for a variable that is read from the cluster (see LiveSource), and is zero otherwise.
	live LiveVar
}

// LiveSource is the definition of a variable that is read from the cluster.
type LiveSource struct {
	From string `json:"from" doc:"The object, as kind/namespace/name, or as kind/name if it is cluster-scoped."`
	Path string `json:"path" doc:"A JSONPath into the object, such as {.data.role}."`
}
