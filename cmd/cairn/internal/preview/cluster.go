package preview

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/spec"
)

// maxRenderRounds limits the rounds of renderReleases. Another round is needed when a rendered CRD adds an API that a
// template checks for, and that template may then render a further CRD.
const maxRenderRounds = 8

// compiledCluster is the plan of one revision for one cluster. Its releases are rendered on demand.
type compiledCluster struct {
	*plan.Plan
	workspace *Workspace
	name      string
	revision  *revision
	catalog   *apiCatalog
	// outputs has an entry for each release that has been rendered.
	outputs map[*plan.Release]*renderOutput
}

// compileCluster returns an error only if decryption fails transiently or ctx ends. Validation errors are in the plan.
func (w *Workspace) compileCluster(ctx context.Context, revision *revision, name string) (*compiledCluster, error) {
	compiled, err := revision.compiler.Compile(ctx, revision.tree, w.root, name)
	if err != nil {
		return nil, err
	}
	const unknownAgentNamespace = ""
	compiled.CheckAgentConflicts(unknownAgentNamespace)
	return &compiledCluster{
		Plan: compiled, workspace: w, name: name, revision: revision,
		catalog: w.builtInAPIs.cloneCatalog(), outputs: map[*plan.Release]*renderOutput{},
	}, nil
}

func (c *compiledCluster) listCompileErrors() []spec.ValidationError {
	return slices.Concat(c.FatalErrors, c.ValidationErrors)
}

// findRelease returns nil if the cluster has no release with that name.
func (c *compiledCluster) findRelease(name string) *plan.Release {
	if i := slices.IndexFunc(c.Releases, func(release *plan.Release) bool { return release.Name == name }); i >= 0 {
		return c.Releases[i]
	}
	return nil
}

func isValidRelease(release *plan.Release) bool { return len(release.ValidationErrors) == 0 }

// renderReleases renders each valid release in releases, as the agent would after the repository's CRDs are installed.
// If a template checks for a missing API, renderReleases also renders the releases that may have the CRD for that API.
func (c *compiledCluster) renderReleases(ctx context.Context, releases []*plan.Release) {
	isSearchedGroup := map[string]bool{}
	for range maxRenderRounds {
		pending := slices.DeleteFunc(slices.Clone(releases), func(release *plan.Release) bool {
			output := c.outputs[release]
			return !isValidRelease(release) || output != nil && c.catalog.matchesAPIChecks(output.APIChecks)
		})
		if len(pending) == 0 {
			return
		}
		outputs := make([]*renderOutput, len(pending))
		apis := slices.Sorted(maps.Keys(c.catalog.apis))
		forEachParallel(len(pending), func(i int) { outputs[i] = c.renderWithCache(ctx, pending[i], apis) })
		var missingGroups []string
		for i, output := range outputs {
			c.outputs[pending[i]] = output
			for _, crd := range output.crds {
				c.catalog.addCRD(crd)
			}
			for _, api := range c.catalog.listMissingCustomAPIs(output.APIChecks) {
				if group := getAPIGroup(api); !isSearchedGroup[group] {
					isSearchedGroup[group] = true
					missingGroups = append(missingGroups, group)
				}
			}
		}
		releases = slices.Concat(releases, c.searchUnrenderedReleases(ctx, kube.CRDs.Kind, missingGroups))
	}
}

// searchUnrenderedReleases returns the unrendered releases whose chart or inputs contain keyword and one of groups.
func (c *compiledCluster) searchUnrenderedReleases(ctx context.Context, keyword string, groups []string) []*plan.Release {
	if len(groups) == 0 {
		return nil
	}
	isMatch := func(containsText func(string) bool) bool {
		return containsText(keyword) && slices.ContainsFunc(groups, containsText)
	}
	candidates := slices.DeleteFunc(slices.Clone(c.Releases), func(release *plan.Release) bool {
		return !isValidRelease(release) || c.outputs[release] != nil
	})
	var sources []*chart.Source
	sourceIndexes := map[string]int{}
	for _, release := range candidates {
		if _, ok := sourceIndexes[getSourceKey(release)]; !ok {
			sourceIndexes[getSourceKey(release)] = len(sources)
			sources = append(sources, release.Source)
		}
	}
	isChartMatch := make([]bool, len(sources))
	forEachParallel(len(sources), func(i int) {
		loaded, err := c.workspace.loadChart(ctx, sources[i])
		isChartMatch[i] = err == nil && isMatch(loaded.ContainsText) // Check reports a chart that fails to load.
	})
	var matches []*plan.Release
	for _, release := range candidates {
		inputs, _ := release.BuildInputs(mapLiveVariablesTo(release, placeholder))
		inputsJSON, _ := json.Marshal(inputs)
		inputsContain := func(text string) bool { return strings.Contains(string(inputsJSON), text) }
		if isChartMatch[sourceIndexes[getSourceKey(release)]] || isMatch(inputsContain) {
			matches = append(matches, release)
		}
	}
	return matches
}

// renderWithCache shares one output between all clusters and revisions in which release renders identically.
func (c *compiledCluster) renderWithCache(ctx context.Context, release *plan.Release, apis []string) *renderOutput {
	workspace := c.workspace
	key := computeInputsKey(release) + release.Dir + strings.Join(listPlaceholderInputs(release), "")
	workspace.cacheMutex.Lock()
	cachedOutputs := workspace.outputCache[key]
	workspace.cacheMutex.Unlock()
	for _, cached := range cachedOutputs {
		if c.catalog.matchesAPIChecks(cached.APIChecks) {
			return cached
		}
	}
	output := c.renderWithFallbacks(ctx, release, apis)
	output.upgrade = c.renderUpgrade(ctx, output)
	workspace.cacheMutex.Lock()
	defer workspace.cacheMutex.Unlock()
	workspace.outputCache[key] = append(workspace.outputCache[key], output)
	return output
}

// renderUpgrade renders the release of install as an upgrade. It returns nil if install failed or an upgrade cannot
// differ from it. If access to a cluster or a decryption key might prevent a failure, it sets mayBePlaceholderError.
// For example, many charts reject an upgrade unless lookup finds their passwords.
func (c *compiledCluster) renderUpgrade(ctx context.Context, install *renderOutput) *renderOutput {
	if install.err != nil || !install.chart.ContainsText("IsUpgrade") && !install.chart.ContainsText("IsInstall") {
		return nil
	}
	request := install.request
	request.Upgrade = true
	request.Revision = 2
	upgrade := c.renderRequest(ctx, install.chart, request)
	upgrade.assumedAPIs = install.assumedAPIs
	if upgrade.err != nil && upgrade.isFinished() {
		hasMissingAPIs := len(c.catalog.listMissingCustomAPIs(upgrade.APIChecks)) > 0
		upgrade.mayBePlaceholderError = upgrade.UsedLookup || hasMissingAPIs || upgrade.mayErrorDependOnPlaceholder()
	}
	// APIChecks records the results of .Capabilities.APIVersions.Has. The checks of both renders are merged, so that
	// renderReleases repeats both if any result changes.
	apiChecks := map[string]bool{}
	maps.Copy(apiChecks, upgrade.APIChecks)
	maps.Copy(apiChecks, install.APIChecks)
	install.APIChecks = apiChecks
	return upgrade
}

// computeInputsKey is equal for two valid releases if and only if they pass the same inputs to Helm. Encrypted values
// and values from the cluster are not compared, because dummy values (see placeholder) replace them.
func computeInputsKey(release *plan.Release) string {
	digest, err := release.ComputeDigest(mapLiveVariablesTo(release, placeholder))
	if err != nil {
		digest = err.Error()
	}
	return strings.Join([]string{release.Namespace, release.ReleaseName, getSourceKey(release), digest}, " ")
}

// getSourceKey returns "" for a release without a chart.
func getSourceKey(release *plan.Release) string {
	if release.Source == nil {
		return ""
	}
	return release.Source.Key
}
