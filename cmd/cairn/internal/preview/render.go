package preview

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"cairn.dev/cairn/agent/plan"
)

// YAMLOutput is the YAML output for one release. Notes describe how it may differ from what the agent renders.
type YAMLOutput struct {
	YAML  string
	Notes []string
}

// RenderManifests renders a release as a first install: its objects in install order, then its hooks. If includeCRDs is
// set, the chart's crds/ directory precedes them. Dummy values, called placeholders, replace secrets and cluster data.
func (w *Workspace) RenderManifests(ctx context.Context, name string, includeCRDs bool) (YAMLOutput, error) {
	cluster, release, err := w.selectRelease(ctx, name)
	if err != nil {
		return YAMLOutput{}, err
	}
	cluster.renderReleases(ctx, []*plan.Release{release})
	output := cluster.outputs[release]
	switch {
	case ctx.Err() != nil:
		return YAMLOutput{}, ctx.Err()
	case output.mayBePlaceholderError:
		notes := append(output.listCaveats(release), output.describeInconclusiveError())
		return YAMLOutput{Notes: notes}, fmt.Errorf("release %s cannot be rendered with placeholder values; "+
			"to render it with the real secrets, set --key-file", name)
	case output.err != nil:
		return YAMLOutput{}, joinValidationErrors(cluster.locateRenderError(release, output))
	}
	var text strings.Builder
	if includeCRDs {
		for _, crd := range output.CRDs {
			fmt.Fprintf(&text, "%s%s\n%s\n", documentHeader, crd.Name, crd.Data)
		}
	}
	text.WriteString(output.Manifest)
	for _, hook := range output.ListHooks() {
		fmt.Fprintf(&text, "%s%s\n%s\n", documentHeader, hook.Template, hook.Manifest)
	}
	return YAMLOutput{text.String(), output.listCaveats(release)}, nil
}

// selectRelease returns the named release and its cluster. It returns an error if the release is invalid, or if it is
// not in exactly one of the selected clusters.
func (w *Workspace) selectRelease(ctx context.Context, name string) (*compiledCluster, *plan.Release, error) {
	var selected *compiledCluster
	var matchingClusters []string
	for _, clusterName := range w.listSelectedClusters() {
		cluster, err := w.compileCluster(ctx, w.workTree, clusterName)
		if err != nil {
			return nil, nil, err
		}
		if len(cluster.FatalErrors) > 0 {
			return nil, nil, joinValidationErrors(cluster.FatalErrors)
		}
		if cluster.findRelease(name) != nil {
			selected = cluster
			matchingClusters = append(matchingClusters, clusterName)
		}
	}
	if selected == nil {
		return nil, nil, w.newReleaseNotFoundError(name)
	}
	if len(matchingClusters) > 1 {
		return nil, nil, fmt.Errorf("release %s is in several clusters (%s); choose one with --cluster",
			name, formatList(matchingClusters))
	}
	release := selected.findRelease(name)
	return selected, release, joinValidationErrors(release.ValidationErrors)
}

func (w *Workspace) newReleaseNotFoundError(name string) error {
	existingNames := cmp.Or(formatList(w.ListReleaseNames()), "none")
	if w.options.Cluster != "" {
		return fmt.Errorf("cluster %s has no release named %q; its releases are: %s", w.options.Cluster, name, existingNames)
	}
	return fmt.Errorf("the repository has no release named %q; its releases are: %s", name, existingNames)
}
