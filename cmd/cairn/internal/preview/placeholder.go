package preview

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/secret/sops"
)

const (
	// placeholder is the dummy value that replaces each encrypted value and each live variable. A live variable is a
	// variable that the agent reads from an object in the cluster.
	placeholder = sops.Placeholder
	// maxAssumedAPICount limits the APIs that retryWithMissingAPIs adds to .Capabilities.
	maxAssumedAPICount = 80
)

var (
	// fallbackTexts replace placeholder after a failed render. They suit templates that decode a secret from base64, or
	// insert it as a YAML map or list.
	fallbackTexts = []string{
		base64.StdEncoding.EncodeToString([]byte(placeholder)), placeholder + ": " + placeholder, "- " + placeholder,
	}
	// fallbackLiveValues has one dummy value for each non-string type that a live variable can have.
	fallbackLiveValues = []any{1, true, map[string]any{placeholder: placeholder}, []any{placeholder}}
)

// mapLiveVariablesTo maps each live variable of release to value.
func mapLiveVariablesTo(release *plan.Release, value any) map[string]any {
	liveValues := map[string]any{}
	for _, variable := range release.LiveVars {
		liveValues[variable.Name] = value
	}
	return liveValues
}

// listPlaceholderInputs describes the inputs of release that require a decryption key or a cluster.
func listPlaceholderInputs(release *plan.Release) []string {
	inputs := release.ListEncryptedFiles()
	for _, name := range release.ListEncryptedVars() {
		inputs = append(inputs, "the encrypted variable "+name)
	}
	for _, variable := range release.LiveVars {
		inputs = append(inputs, "the live variable "+variable.Name)
	}
	return inputs
}

// listCaveats describes how the output may differ from the agent's.
func (r *renderOutput) listCaveats(release *plan.Release) []string {
	var caveats []string
	if inputs := listPlaceholderInputs(release); len(inputs) > 0 {
		caveats = append(caveats, describePlaceholders(inputs))
	}
	if r.UsedLookup {
		caveats = append(caveats, "rendered without a cluster, so the chart's lookup calls returned no objects")
	}
	if len(r.assumedAPIs) > 0 {
		caveats = append(caveats, "rendered on the assumption that the cluster serves "+formatList(r.assumedAPIs)+
			", which the chart requires and no release provides")
	}
	return caveats
}

func describePlaceholders(inputs []string) string {
	return "rendered with placeholder values for " + formatList(inputs)
}

// describeInconclusiveError describes r.err if it is inconclusive, which means that r.mayBePlaceholderError is true.
func (r *renderOutput) describeInconclusiveError() string {
	return "rendering failed, possibly only because no secrets or cluster data are available: " + r.err.Error()
}

// renderWithFallbacks renders release. If that fails, it retries with additional APIs and with other placeholders.
func (c *compiledCluster) renderWithFallbacks(ctx context.Context, release *plan.Release, apis []string) *renderOutput {
	loaded, err := c.workspace.loadChart(ctx, release.Source)
	if err != nil {
		return &renderOutput{Rendered: &engine.Rendered{}, err: err}
	}
	var placeholderPaths [][]string
	if len(listPlaceholderInputs(release)) > 0 {
		placeholderPaths = release.ListUnknownValuePaths()
	}
	render := func(liveValue any, placeholderText string, apis []string) *renderOutput {
		request, err := release.BuildRenderRequest(mapLiveVariablesTo(release, liveValue))
		if err != nil {
			return &renderOutput{Rendered: &engine.Rendered{}, chart: loaded, err: err}
		}
		if placeholderText != placeholder {
			replacePlaceholders(request.Values, placeholderText)
		}
		request.GetMaskedValues = nil // The values contain only placeholders, so errors need no redaction.
		request.PlaceholderPaths = placeholderPaths
		request.Cluster = engine.Cluster{Version: c.catalog.kubeVersion, APIs: apis}
		return c.renderRequest(ctx, loaded, request)
	}
	renderWithAPIs := func(apis []string) *renderOutput { return render(placeholder, placeholder, apis) }
	firstOutput := renderWithAPIs(apis)
	if firstOutput.err == nil || !firstOutput.isFinished() { // A retry would crash or time out too.
		return firstOutput
	}
	if output := c.retryWithMissingAPIs(firstOutput, apis, renderWithAPIs); output != nil {
		return output
	}
	if len(placeholderPaths) > 0 {
		for _, text := range fallbackTexts {
			if output := render(placeholder, text, apis); output.err == nil {
				return output
			}
		}
	}
	if len(release.LiveVars) > 0 {
		for _, liveValue := range fallbackLiveValues {
			if output := render(liveValue, placeholder, apis); output.err == nil {
				return output
			}
		}
	}
	firstOutput.mayBePlaceholderError = firstOutput.mayErrorDependOnPlaceholder()
	return firstOutput
}

// retryWithMissingAPIs renders again as if the cluster served the CRD APIs that the failed render checked for. It adds
// them one at a time, and then all together. It returns the first successful output, or nil.
func (c *compiledCluster) retryWithMissingAPIs(
	output *renderOutput, apis []string, render func(apis []string) *renderOutput,
) *renderOutput {
	var assumedAPIs []string
	for len(assumedAPIs) < maxAssumedAPICount {
		missingAPIs := c.catalog.listMissingCustomAPIs(output.APIChecks)
		if len(missingAPIs) == 0 {
			return nil
		}
		previousAPIs := assumedAPIs
		for _, addedAPIs := range append(slices.Collect(slices.Chunk(missingAPIs, 1)), missingAPIs) {
			assumedAPIs = slices.Concat(previousAPIs, addedAPIs)
			output = render(slices.Sorted(slices.Values(slices.Concat(apis, assumedAPIs))))
			if output.err != nil {
				continue
			}
			// Record these APIs as not served, so that the release renders again if another release provides them.
			for _, api := range assumedAPIs {
				output.APIChecks[api] = false
			}
			output.assumedAPIs = assumedAPIs
			return output
		}
	}
	return nil
}

// replacePlaceholders replaces each placeholder in values with text.
func replacePlaceholders(values map[string]any, text string) {
	kube.MapLeaves(values, func(leaf any) any {
		if leaf == placeholder {
			return text
		}
		return leaf
	})
}

// mayErrorDependOnPlaceholder reports whether r.err might not occur with the real secrets and the real cluster.
func (r *renderOutput) mayErrorDependOnPlaceholder() bool {
	switch failure := engine.GetRenderError(r.err); failure.Reason {
	case engine.ReasonPatch:
		// The patch's target may be encrypted, or a lookup or a secret may determine whether it is rendered.
		return slices.ContainsFunc(r.request.Manifests, isManifestIdentityEncrypted) ||
			failure.IsTargetMissing && r.hasPlaceholderDependentObjects()
	case engine.ReasonTemplateSyntax:
		return false
	}
	index := newTemplateIndex(r.GetTemplates())
	for _, position := range engine.GetErrorPositions(r.err) {
		if r.dependsOnPlaceholder(index.findInputs(position)) {
			return true
		}
	}
	// renderWithFallbacks has already tried the fallback values, which fix most invalid output that a placeholder
	// causes. They may not suffice for a template that decodes or looks up a value.
	inputs := index.findInputs(engine.Position{Template: r.failedTemplate})
	names := inputs.names
	return (names["lookup"] || names["b64dec"] || names["fromJson"] || names["fromYaml"]) && r.dependsOnPlaceholder(inputs)
}

func isManifestIdentityEncrypted(manifest engine.Manifest) bool {
	metadata, _ := manifest.Object["metadata"].(map[string]any)
	identity, _ := json.Marshal([]any{manifest.Object["apiVersion"], manifest.Object["kind"], metadata})
	return strings.Contains(string(identity), placeholder)
}

// hasPlaceholderDependentObjects reports whether a placeholder determines the existence or the name of any object.
func (r *renderOutput) hasPlaceholderDependentObjects() bool {
	templates := r.GetTemplates()
	index := newTemplateIndex(templates)
	for name, source := range templates {
		for i, line := range strings.Split(source, "\n") {
			isIdentityLine := strings.HasPrefix(line, "kind:") || strings.HasPrefix(line, "  name:")
			if isIdentityLine && r.dependsOnPlaceholder(index.findInputs(engine.Position{Template: name, Line: i + 1})) {
				return true
			}
		}
	}
	return false
}

// dependsOnPlaceholder reports whether inputs include a lookup that was executed, or a value that contains a
// placeholder. A lookup counts because it finds no objects without a cluster.
func (r *renderOutput) dependsOnPlaceholder(inputs *templateInputs) bool {
	return r.UsedLookup && inputs.names["lookup"] || slices.ContainsFunc(r.request.PlaceholderPaths, inputs.canReadValue)
}
