package preview

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// Report is the result of Check.
type Report struct {
	Clusters []string `json:"clusters"`
	// ReleaseCount is the number of distinct release names in all clusters.
	ReleaseCount int       `json:"releases"`
	Errors       []Finding `json:"mistakes"`
	Notes        []Finding `json:"notes"`
}

// Check validates and renders every release of the selected clusters. It returns an error only if ctx ends.
func (w *Workspace) Check(ctx context.Context) (*Report, error) {
	clusterNames := w.listSelectedClusters()
	releaseNames := map[string]bool{}
	validationErrors, notes := findingSet{}, findingSet{}
	ignoredFiles := w.newIgnoredFileCheck()
	for _, clusterName := range clusterNames {
		cluster, err := w.compileCluster(ctx, w.workTree, clusterName)
		if err != nil {
			return nil, err
		}
		ignoredFiles.inspectCluster(ctx, cluster)
		cluster.renderReleases(ctx, cluster.Releases)
		validationErrors.addFindings(clusterName, cluster.listCompileErrors()...)
		validationErrors.addFindings(clusterName, cluster.findDuplicateObjects()...)
		for _, release := range cluster.Releases {
			releaseNames[release.Name] = true
			if cluster.outputs[release] != nil {
				renderErrors := cluster.listRenderErrors(release)
				validationErrors.addFindings(clusterName, renderErrors...)
				ignoredFiles.inspectRenderErrors(renderErrors)
				notes.addFindings(clusterName, cluster.listReleaseNotes(release)...)
			}
		}
	}
	for _, note := range ignoredFiles.listNotes() {
		notes[note] = clusterNames
	}
	return &Report{clusterNames, len(releaseNames), validationErrors.listFindings(), notes.listFindings()}, ctx.Err()
}

// listRenderErrors returns the errors of a failed render. For a successful render, it returns one error for each object
// whose API no cluster serves. It returns nil if a placeholder may be the only cause of the failure. A placeholder is a
// dummy value that replaces a secret or cluster data. listReleaseNotes reports such a failure instead.
func (c *compiledCluster) listRenderErrors(release *plan.Release) []spec.ValidationError {
	output := c.outputs[release]
	if output.mayBePlaceholderError {
		return nil
	}
	if output.err != nil {
		return c.locateRenderError(release, output)
	}
	var findings []spec.ValidationError
	for _, rendered := range output.listObjectsWithKnownIdentity() {
		if message, fix := c.catalog.validateAPIVersion(rendered.Rendered); message != "" {
			findings = append(findings, c.newObjectFinding(release, output, rendered, message, fix))
		}
	}
	return findings
}

// listReleaseNotes describes what could not be validated for release. The use of placeholders gets a note only if the
// render failed.
func (c *compiledCluster) listReleaseNotes(release *plan.Release) []spec.ValidationError {
	output := c.outputs[release]
	var notes []spec.ValidationError
	addNote := func(message, fix string) { notes = append(notes, newReleaseFinding(release, message, fix)) }
	if output.mayBePlaceholderError {
		addNote(output.describeInconclusiveError(), strings.Join(output.listCaveats(release), "; "))
	} else if len(output.assumedAPIs) > 0 {
		addNote("the chart requires "+formatList(output.assumedAPIs)+", which no release provides",
			"make sure that the cluster already serves it")
	}
	if upgrade := output.upgrade; upgrade != nil && upgrade.hasDefiniteError() {
		addNote("the install renders, but an upgrade would fail: "+upgrade.err.Error(),
			"fix this before you change the release")
	}
	unknownKinds := map[string]bool{}
	for _, rendered := range output.listObjectsWithKnownIdentity() {
		if _, isKnown := c.catalog.kinds[rendered.GroupKind()]; !isKnown && c.catalog.isCustomGroup(rendered.Group) {
			unknownKinds[rendered.GroupKind().String()] = true
		}
	}
	if len(unknownKinds) > 0 {
		addNote("no release provides a CRD for "+formatList(slices.Sorted(maps.Keys(unknownKinds))),
			"make sure that the CRD is already in the cluster, or that an operator creates it")
	}
	return notes
}

// findDuplicateObjects reports the objects that two rendered releases declare. It skips CRDs, which releases can share,
// and hooks, which have no owner.
func (c *compiledCluster) findDuplicateObjects() []spec.ValidationError {
	var findings []spec.ValidationError
	owners := map[kube.Key]*plan.Release{}
	for _, release := range c.Releases {
		output := c.outputs[release]
		if output == nil || output.err != nil {
			continue
		}
		for _, rendered := range output.listObjectsWithKnownIdentity() {
			key := c.catalog.normalizeKey(rendered.Key)
			if rendered.role != roleManifest || key.Is(kube.CRDs) {
				continue
			}
			if owners[key] == nil || owners[key] == release {
				owners[key] = release
				continue
			}
			message := fmt.Sprintf("%s is declared by both %s and %s", key, owners[key].Name, release.Name)
			const fix = "rename the object, or remove it from one of the releases"
			findings = append(findings, c.newObjectFinding(release, output, rendered, message, fix))
		}
	}
	return findings
}
