package plan

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/patch"
	"cairn.dev/cairn/agent/spec"
)

// Release is one release of a plan.
type Release struct {
	spec.Release
	// Source is nil for a release that has only manifests.
	Source *chart.Source
	// DirectoryID is set only for a release with validation errors, whose inputs have no digest. It identifies the
	// content of the release's directory. For a commit it is a git tree hash, so it is the same in every process.
	DirectoryID string

	// digest is the digest of the inputs. It is empty if they depend on live variables, whose values are read from
	// objects in the cluster.
	digest string
	// getValues, if set, replaces the values of the embedded spec.Release.
	getValues func() (map[string]any, error)
}

// NewSyntheticRelease returns a release that is not defined in the repository. getValues is called each time the
// release is rendered, and digest is used as the digest of its inputs.
func NewSyntheticRelease(
	release spec.Release, source *chart.Source, digest string, getValues func() (map[string]any, error),
) *Release {
	return &Release{Release: release, Source: source, digest: digest, getValues: getValues}
}

// ID returns the namespace and name of the Helm release.
func (r *Release) ID() kube.Release { return kube.Release{Namespace: r.Namespace, Name: r.ReleaseName} }

// BuildRenderRequest returns the request that renders the release with liveValues, the values of its live variables.
func (r *Release) BuildRenderRequest(liveValues map[string]any) (engine.Request, error) {
	inputs, err := r.BuildInputs(liveValues)
	if r.getValues != nil {
		inputs.Values, err = r.getValues()
	}
	request := engine.Request{Name: r.ReleaseName, Namespace: r.Namespace, Values: inputs.Values}
	if r.HasSecrets() {
		request.GetMaskedValues = func() (map[string]any, error) { return r.GetMaskedValues(liveValues) }
	}
	for _, manifest := range inputs.Manifests {
		relativePath := strings.TrimPrefix(manifest.File, r.Dir+"/")
		request.Manifests = append(request.Manifests, engine.Manifest{File: relativePath, Object: manifest.Object})
	}
	for _, declared := range r.Patches {
		request.Patches = append(request.Patches, patch.Patch{Target: (*patch.Target)(declared.Target), Patch: declared.Patch})
	}
	return request, err
}

// ComputeDigest returns a hash of the release's values, manifests and patches. It does not depend on comments, file
// names, the order of keys and manifests, or encryption.
//
// The digest is stored with each revision, so a change to this encoding would upgrade every release.
func (r *Release) ComputeDigest(liveValues map[string]any) (string, error) {
	if r.digest != "" {
		return r.digest, nil
	}
	inputs, err := r.BuildInputs(liveValues)
	if err != nil {
		return "", err
	}
	documents := make([]string, 0, len(inputs.Manifests)+1)
	for _, manifest := range inputs.Manifests {
		data, err := json.Marshal(manifest.Object)
		if err != nil {
			return "", fmt.Errorf("%s: %w", manifest.File, err)
		}
		documents = append(documents, string(data))
	}
	slices.Sort(documents)
	var patches []spec.Patch
	for _, patch := range r.Patches {
		patches = append(patches, patch.Normalize())
	}
	data, err := json.Marshal(struct {
		Values  map[string]any `json:"values,omitempty"`
		Patches []spec.Patch   `json:"patches,omitempty"`
	}{inputs.Values, patches})
	documents = append(documents, string(data))
	sum := sha256.Sum256([]byte(strings.Join(documents, "\n")))
	return hex.EncodeToString(sum[:16]), err
}
