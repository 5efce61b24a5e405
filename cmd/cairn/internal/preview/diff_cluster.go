package preview

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// clusterComparison compares one cluster at the base revision (before) and in the working tree (after).
type clusterComparison struct {
	before, after       *compiledCluster
	releasePairs        []releasePair
	removedReleaseCount int
	// ownersBefore and ownersAfter map the objects of the rendered releases to those releases.
	ownersBefore, ownersAfter map[kube.Key]*plan.Release
}

// releasePair is one Helm release before and after the change. One of the two may be nil.
type releasePair struct{ before, after *plan.Release }

func (p releasePair) hasEqualInputs() bool {
	return computeInputsKey(p.before) == computeInputsKey(p.after)
}

func (c *clusterComparison) diffCluster(ctx context.Context) ClusterDiff {
	c.matchReleases()
	c.renderAffectedReleases(ctx)
	c.ownersBefore, c.ownersAfter = c.before.indexOwners(), c.after.indexOwners()
	releaseDiffs := make([]ReleaseDiff, len(c.releasePairs))
	forEachParallel(len(c.releasePairs), func(i int) { releaseDiffs[i] = c.diffRelease(ctx, c.releasePairs[i]) })
	releaseDiffs = slices.DeleteFunc(releaseDiffs, func(diff ReleaseDiff) bool { return diff.Name == "" })
	return ClusterDiff{
		Name:     c.after.name,
		Notes:    slices.Concat(c.diffClusterSecrets(), c.diffClusterSettings()),
		Releases: slices.Concat(releaseDiffs, c.listApprovalsOfEarlierDeletions()),
	}
}

// listValidationErrors returns the errors of the working tree. It must be called after diffCluster.
func (c *clusterComparison) listValidationErrors() []spec.ValidationError {
	validationErrors := slices.Concat(c.after.ValidationErrors, c.after.findDuplicateObjects())
	for _, pair := range c.releasePairs {
		if c.after.outputs[pair.after] != nil {
			validationErrors = append(validationErrors, c.after.listRenderErrors(pair.after)...)
		}
	}
	return validationErrors
}

// diffClusterSettings describes the changes to cairn.yaml and to the cluster's file, clusters/NAME.yaml. It covers only
// the settings that no release's diff shows.
func (c *clusterComparison) diffClusterSettings() []string {
	var notes []string
	if before, after := c.before.describeAgent(), c.after.describeAgent(); before != after {
		notes = append(notes, "agent: "+before+" -> "+after)
	}
	if len(c.before.FatalErrors) > 0 {
		fatalError := c.before.FatalErrors[0]
		return append(notes, "all releases are shown as added, because the base revision is invalid: "+
			fatalError.File+": "+fatalError.Message)
	}
	if !slices.Equal(c.before.Tiers, c.after.Tiers) {
		notes = append(notes, "tiers: "+strings.Join(c.before.Tiers, ", ")+" -> "+strings.Join(c.after.Tiers, ", "))
	}
	var rescheduledTiers []string
	for afterIndex, tier := range c.after.Tiers {
		beforeIndex := slices.Index(c.before.Tiers, tier)
		if beforeIndex >= 0 && !reflect.DeepEqual(c.before.Calendars[beforeIndex], c.after.Calendars[afterIndex]) {
			rescheduledTiers = append(rescheduledTiers, tier)
		}
	}
	if len(rescheduledTiers) > 0 {
		notes = append(notes, "windows or freezes change for "+formatList(rescheduledTiers))
	}
	return notes
}

func (c *compiledCluster) describeAgent() string {
	if c.Agent == nil {
		return "as installed"
	}
	description := cmp.Or(c.Agent.Image, "the installed image")
	if c.Agent.Replicas > 0 {
		description += fmt.Sprintf(" with replicas: %d", c.Agent.Replicas)
	}
	return description
}

// matchReleases pairs releases by their Helm release ID. An invalid release is paired by name, because its ID may be
// wrong.
func (c *clusterComparison) matchReleases() {
	beforeByID := map[kube.Release]*plan.Release{}
	beforeByName := map[string]*plan.Release{}
	for _, before := range c.before.Releases {
		beforeByName[before.Name] = before
		if isValidRelease(before) {
			beforeByID[before.ID()] = before
		}
	}
	isMatched := map[*plan.Release]bool{}
	for _, after := range c.after.Releases {
		before := beforeByID[after.ID()]
		sameName := beforeByName[after.Name]
		if before == nil && sameName != nil && (!isValidRelease(after) || !isValidRelease(sameName)) {
			before = sameName
		}
		isMatched[before] = true
		c.releasePairs = append(c.releasePairs, releasePair{before, after})
	}
	for _, before := range c.before.Releases {
		if !isMatched[before] {
			c.removedReleaseCount++
			c.releasePairs = append(c.releasePairs, releasePair{before: before})
		}
	}
}

// renderAffectedReleases renders the pairs whose inputs differ. It then renders the pairs whose templates may check for
// an API that the change adds, and the pairs of which only one release has been rendered.
func (c *clusterComparison) renderAffectedReleases(ctx context.Context) {
	c.renderPairs(ctx, func(pair releasePair) bool {
		return pair.before == nil || pair.after == nil || !isValidRelease(pair.before) || !pair.hasEqualInputs()
	})
	addedGroups := map[string]bool{}
	for api := range c.after.catalog.apis {
		if !c.before.catalog.apis[api] {
			addedGroups[getAPIGroup(api)] = true
		}
	}
	apiDependents := c.after.searchUnrenderedReleases(ctx, "APIVersions", slices.Collect(maps.Keys(addedGroups)))
	c.renderPairs(ctx, func(pair releasePair) bool {
		isPartlyRendered := c.before.outputs[pair.before] != nil || c.after.outputs[pair.after] != nil
		return isPartlyRendered || slices.Contains(apiDependents, pair.after)
	})
	for _, pair := range c.releasePairs {
		c.selectUpgradeOutputs(pair)
	}
}

// renderPairs renders both releases of each selected pair.
func (c *clusterComparison) renderPairs(ctx context.Context, isSelected func(releasePair) bool) {
	var before, after []*plan.Release
	for _, pair := range c.releasePairs {
		if !isSelected(pair) {
			continue
		}
		if pair.before != nil {
			before = append(before, pair.before)
		}
		if pair.after != nil {
			after = append(after, pair.after)
		}
	}
	c.before.renderReleases(ctx, before)
	for _, output := range c.before.outputs {
		for _, crd := range output.crds {
			c.after.catalog.addServedAPIs(crd) // The agent never deletes a CRD.
		}
	}
	c.after.renderReleases(ctx, after)
}

// selectUpgradeOutputs replaces the install renders of a changed release with its upgrade renders, if both succeed. If
// the upgrade in the working tree fails, it replaces only that output, so that the error is reported. It ignores a
// failure that may be due only to the missing secrets or cluster data; see hasDefiniteError.
func (c *clusterComparison) selectUpgradeOutputs(pair releasePair) {
	before, after := c.before.outputs[pair.before], c.after.outputs[pair.after]
	if before == nil || after == nil || pair.hasEqualInputs() && maps.Equal(before.APIChecks, after.APIChecks) {
		return
	}
	before, after = cmp.Or(before.upgrade, before), cmp.Or(after.upgrade, after)
	switch {
	case before.err == nil && after.err == nil:
		c.before.outputs[pair.before] = before
		c.after.outputs[pair.after] = after
	case after.hasDefiniteError():
		c.after.outputs[pair.after] = after
	}
}

// indexOwners maps each object of the rendered releases, except hooks, to its release.
func (c *compiledCluster) indexOwners() map[kube.Key]*plan.Release {
	owners := map[kube.Key]*plan.Release{}
	for _, release := range c.Releases {
		output := c.outputs[release]
		if output == nil {
			continue
		}
		for _, rendered := range output.listObjectsWithKnownIdentity() {
			if rendered.role != roleHook {
				owners[c.catalog.normalizeKey(rendered.Key)] = release
			}
		}
	}
	return owners
}

// formatTitle returns the kind and name of rendered, with its namespace if that differs from the namespace of release.
func (c *clusterComparison) formatTitle(release *plan.Release, rendered renderedObject) string {
	title := rendered.Kind + " " + rendered.Name
	if namespace := c.after.catalog.normalizeKey(rendered.Key).Namespace; namespace != "" && namespace != release.Namespace {
		title = rendered.Kind + " " + namespace + "/" + rendered.Name
	}
	if rendered.role == roleHook {
		title += " (hook)"
	}
	return title
}
