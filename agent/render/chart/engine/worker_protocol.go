package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/render/patch"
)

// A worker and its parent exchange gob messages over the worker's standard input and output:
//
//	worker: an empty workerMessage, once, when it has started
//	parent: a renderJob
//	worker: any number of workerMessages with Usage or Lookup; the parent sends a lookupResponse for each Lookup
//	worker: a workerMessage with Result
//
// Values are encoded as JSON, because gob does not distinguish an empty list from null, and templates do.

// renderJob is the complete input of one render.
type renderJob struct {
	Chart            encodedChart
	Name, Namespace  string
	Revision         int
	Upgrade          bool
	ValuesJSON       []byte
	Manifests        []encodedManifest
	Patches          []patch.Patch
	Cluster          Cluster
	PlaceholderPaths [][]string
	Limits           renderLimits
	GCPercent        int
}

type encodedManifest struct {
	File       string
	ObjectJSON []byte
}

// encodedChart is a chart whose dependencies have been processed.
type encodedChart struct {
	MetadataJSON, ValuesJSON, Schema []byte
	Templates, Files                 []*helmchart.File
	Subcharts                        []encodedChart
	// AncestorNames starts at the parent. It can differ from the nesting of Subcharts if a chart has an alias. The
	// subcharts that such a chart does not declare keep its original name as their parent, and that name appears in
	// their template paths.
	AncestorNames []string
}

// untaggedMetadata is helmchart.Metadata without omitempty, so that JSON preserves empty lists and maps.
type untaggedMetadata struct {
	Name, Home                                    string
	Sources                                       []string
	Version, Description                          string
	Keywords                                      []string
	Maintainers                                   []*helmchart.Maintainer
	Icon, APIVersion, Condition, Tags, AppVersion string
	Deprecated                                    bool
	Annotations                                   map[string]string
	KubeVersion                                   string
	Dependencies                                  []*helmchart.Dependency
	Type                                          string
}

// workerMessage has at most one field set.
type workerMessage struct {
	Usage  *resourceUsage
	Lookup *lookupQuery
	Result *renderResult
}

// resourceUsage is the worker's current memory, and the CPU time of the current render.
type resourceUsage struct {
	MemoryBytes int64
	CPUTime     time.Duration
}

// lookupResponse has no ObjectJSON if the lookup failed. The parent keeps the error.
type lookupResponse struct{ ObjectJSON []byte }

type renderResult struct {
	Manifest, Notes string
	Hooks           []*release.Hook
	APIChecks       map[string]bool
	InvalidOutput   File
	// Error is nil if the render succeeded.
	Error *RenderError
	// ExecutedTemplates is false if the render failed before any template could read a value.
	ExecutedTemplates bool
	CPUTime           time.Duration
}

func newRenderJob(processed *helmchart.Chart, request Request) (*renderJob, error) {
	job := &renderJob{
		Name: request.Name, Namespace: request.Namespace, Revision: request.Revision, Upgrade: request.Upgrade,
		Patches: request.Patches, Cluster: request.Cluster, PlaceholderPaths: request.PlaceholderPaths,
	}
	var err error
	if job.ValuesJSON, err = json.Marshal(request.Values); err != nil {
		return nil, errors.New("the values contain a value that cannot be encoded as JSON, such as .nan or .inf")
	}
	for _, manifest := range request.Manifests {
		objectJSON, err := json.Marshal(manifest.Object)
		if err != nil {
			return nil, fmt.Errorf("%s contains a value that cannot be encoded as JSON", manifest.File)
		}
		job.Manifests = append(job.Manifests, encodedManifest{manifest.File, objectJSON})
	}
	job.Chart, err = encodeChart(processed)
	return job, err
}

func encodeChart(source *helmchart.Chart) (encodedChart, error) {
	metadataJSON, metadataErr := json.Marshal(untaggedMetadata(*source.Metadata))
	valuesJSON, valuesErr := json.Marshal(source.Values)
	if err := errors.Join(metadataErr, valuesErr); err != nil {
		return encodedChart{}, fmt.Errorf("encoding chart %s: %w", source.Name(), err)
	}
	encoded := encodedChart{
		MetadataJSON: metadataJSON, ValuesJSON: valuesJSON,
		Schema: source.Schema, Templates: source.Templates, Files: source.Files,
	}
	for ancestor := source.Parent(); ancestor != nil; ancestor = ancestor.Parent() {
		encoded.AncestorNames = append(encoded.AncestorNames, ancestor.Name())
	}
	for _, subchart := range source.Dependencies() {
		encodedSubchart, err := encodeChart(subchart)
		if err != nil {
			return encodedChart{}, err
		}
		encoded.Subcharts = append(encoded.Subcharts, encodedSubchart)
	}
	return encoded, nil
}

func decodeChart(encoded encodedChart) (*helmchart.Chart, error) {
	metadata := &helmchart.Metadata{}
	decoded := &helmchart.Chart{Metadata: metadata, Schema: encoded.Schema, Templates: encoded.Templates, Files: encoded.Files}
	metadataErr := json.Unmarshal(encoded.MetadataJSON, (*untaggedMetadata)(metadata))
	if err := errors.Join(metadataErr, json.Unmarshal(encoded.ValuesJSON, &decoded.Values)); err != nil {
		return nil, err
	}
	for _, encodedSubchart := range encoded.Subcharts {
		subchart, err := decodeChart(encodedSubchart)
		if err != nil {
			return nil, err
		}
		decoded.AddDependency(subchart)
		setAncestors(subchart, encodedSubchart.AncestorNames)
	}
	return decoded, nil
}

// setAncestors replaces the parents of descendant by charts that have only a name, because Helm reads no other field of
// a parent.
func setAncestors(descendant *helmchart.Chart, names []string) {
	for _, name := range names {
		ancestor := &helmchart.Chart{Metadata: &helmchart.Metadata{Name: name}}
		ancestor.AddDependency(descendant)
		descendant = ancestor
	}
}
