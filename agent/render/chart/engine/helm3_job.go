package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"

	"helm.sh/helm/v3/pkg/chartutil"
	helmengine "helm.sh/helm/v3/pkg/engine"
	"helm.sh/helm/v3/pkg/releaseutil"
	"sigs.k8s.io/yaml"
)

// runRender renders job, and returns any error in the result. It runs in a worker process, unless canRenderInProcess
// returns true for job.
func (job *renderJob) runRender(lookup lookupFunc) *renderResult {
	result := &renderResult{APIChecks: map[string]bool{}}
	if err := job.renderIntoResult(result, lookup); err != nil {
		result.Error = encodeRenderError(err)
	}
	return result
}

// renderIntoResult executes the templates, adds the manifests, applies the patches, and stores the output in result.
func (job *renderJob) renderIntoResult(result *renderResult, lookup lookupFunc) (err error) {
	defer recoverRenderPanic(&err)
	chartName, files, err := job.executeTemplates(result, lookup)
	if err != nil {
		return err
	}
	if err := checkOutputSize(files); err != nil {
		return err
	}
	// NOTES.txt is not a manifest. Only the root chart's notes are kept.
	for name, text := range files {
		if name == path.Join(chartName, "templates", "NOTES.txt") {
			result.Notes = text
		}
		if strings.HasSuffix(name, "NOTES.txt") {
			delete(files, name)
		}
	}
	if err := addManifests(files, chartName, job.Manifests); err != nil {
		return err
	}
	err = applyPatches(files, job.Patches, job.Namespace)
	if err == nil {
		err = result.sortManifests(files)
	}
	if failure, ok := errors.AsType[*RenderError](err); ok && failure.Reason == ReasonInvalidOutput {
		result.InvalidOutput = File{failure.Template, []byte(files[failure.Template])}
	}
	return err
}

// executeTemplates returns the output of each template by its path, and records in result the calls to
// .Capabilities.APIVersions.Has.
func (job *renderJob) executeTemplates(
	result *renderResult, lookup lookupFunc,
) (chartName string, files map[string]string, err error) {
	root, err := decodeChart(job.Chart)
	if err != nil {
		return "", nil, err
	}
	clusterCapabilities, err := newCapabilities(job.Cluster, root.Metadata.KubeVersion)
	if err != nil {
		return "", nil, err
	}
	defer clusterCapabilities.APIVersions.recordChecks(result.APIChecks)()
	var releaseValues map[string]any
	if err := json.Unmarshal(job.ValuesJSON, &releaseValues); err != nil {
		return "", nil, err
	}
	values, err := coalesceValues(root, releaseValues)
	if err != nil {
		return "", nil, removeQuotedValues(err)
	}
	if err := validateValues(root, values, nil, job.PlaceholderPaths); err != nil {
		return "", nil, err
	}
	result.ExecutedTemplates = true
	files, err = helmengine.RenderWithClientProvider(root, chartutil.Values{
		"Values":       values,
		"Capabilities": clusterCapabilities,
		"Release": map[string]any{
			"Name": job.Name, "Namespace": job.Namespace, "Service": "Helm",
			"Revision": max(job.Revision, 1), "IsUpgrade": job.Upgrade, "IsInstall": !job.Upgrade,
		},
	}, lookup)
	if err != nil {
		return "", nil, convertTemplateError(err)
	}
	return root.Name(), files, nil
}

// checkOutputSize enforces maxOutputBytes, which is defined in limits.go, on the total size of files.
func checkOutputSize(files map[string]string) error {
	totalBytes, largestName := 0, ""
	for name, text := range files {
		totalBytes += len(text)
		if len(text) > len(files[largestName]) {
			largestName = name
		}
	}
	if totalBytes > maxOutputBytes {
		message := fmt.Sprintf("%s: the chart exceeds the render output limit of %d MiB; look for a loop over a huge range",
			largestName, maxOutputBytes>>20)
		return &RenderError{Reason: ReasonOutputLimit, Message: message, PublicPrefix: message, Template: largestName}
	}
	return nil
}

// addManifests adds manifests to files, as if each manifest file were the output of a template.
func addManifests(files map[string]string, chartName string, manifests []encodedManifest) error {
	documents := map[string][]string{}
	for _, manifest := range manifests {
		text, err := yaml.JSONToYAML(manifest.ObjectJSON)
		if err != nil {
			return fmt.Errorf("%s contains a value that cannot be encoded as YAML", manifest.File)
		}
		// The name is written into a YAML comment, and Helm skips files whose names start with _.
		directory, baseName := path.Split(strings.Join(strings.Fields(manifest.File), " "))
		name := path.Join(chartName, directory, strings.TrimLeft(baseName, "_"))
		documents[name] = append(documents[name], protectTrailingNewlines(string(text)))
	}
	for name, texts := range documents {
		files[name] += "\n---\n" + strings.Join(texts, "---\n")
	}
	return nil
}

var blockScalarPattern = regexp.MustCompile(`\|\d?\+?\n`)

// protectTrailingNewlines appends a comment to a document that has a block scalar. Helm trims each document, which
// would otherwise remove the trailing newlines of a block scalar at its end.
func protectTrailingNewlines(document string) string {
	if blockScalarPattern.MatchString(document) {
		return document + "# end\n"
	}
	return document
}

// sortManifests splits rendered files into hooks and the manifest.
func (result *renderResult) sortManifests(files map[string]string) error {
	hooks, objects, err := releaseutil.SortManifests(files, nil, releaseutil.InstallOrder)
	if err != nil {
		return convertSortError(err)
	}
	var manifest strings.Builder
	for _, object := range objects {
		fmt.Fprintf(&manifest, "---\n# Source: %s\n%s\n", object.Name, object.Content)
	}
	result.Manifest, result.Hooks = manifest.String(), hooks
	return nil
}
