package preview

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"cairn.dev/cairn/agent/plan"
)

// diffRelease returns the zero value if the release is unchanged, or if a validation error prevents the comparison.
func (c *clusterComparison) diffRelease(ctx context.Context, pair releasePair) ReleaseDiff {
	before, after := c.before.outputs[pair.before], c.after.outputs[pair.after]
	if pair.after == nil {
		return c.diffRemovedRelease(pair.before, before)
	}
	if !isValidRelease(pair.after) || after != nil && after.hasDefiniteError() {
		return ReleaseDiff{}
	}
	diff := ReleaseDiff{
		Name: pair.after.Name, Action: ActionChanged,
		Notes: slices.Concat(c.diffReleaseSettings(pair), c.diffReleaseSecrets(pair)),
	}
	if pair.before == nil {
		diff.Action = ActionAdded
	}
	// A nil output was not rendered. Equal pointers mean that both revisions share one cached render.
	if after != nil && after != before {
		c.addOutputChanges(ctx, &diff, pair)
	}
	if diff.Action == ActionChanged && len(diff.Objects)+len(diff.Notes) == 0 {
		return ReleaseDiff{}
	}
	if after != nil {
		diff.Notes = append(diff.Notes, after.listCaveats(pair.after)...)
	}
	if pair.after.Paused && after != before {
		const text = "the release is paused, so this change is not applied until it is resumed"
		diff.Warnings = append(diff.Warnings, Warning{WarningBlocked, text})
	}
	return diff
}

// addOutputChanges adds the changed objects to diff, with a note for each limitation of the comparison.
func (c *clusterComparison) addOutputChanges(ctx context.Context, diff *ReleaseDiff, pair releasePair) {
	before, after := c.before.outputs[pair.before], c.after.outputs[pair.after]
	addNote := func(note string) { diff.Notes = append(diff.Notes, note) }
	// mayBePlaceholderError means that the render failed, possibly only because dummy values replaced secrets or
	// cluster data.
	if after.mayBePlaceholderError {
		addNote(after.describeInconclusiveError())
		return
	}
	if before != nil && before.mayBePlaceholderError {
		addNote("the inputs change, but the objects cannot be compared; at the base revision, " +
			before.describeInconclusiveError())
		return
	}
	if pair.before != nil && (before == nil || before.err != nil) {
		addNote("the release does not render at the base revision, so all its objects are shown as added")
	}
	hasRandomValues := c.addObjectChanges(ctx, diff, pair)
	hasChangedInputs := pair.before != nil && !pair.hasEqualInputs()
	switch {
	case hasRandomValues && len(diff.Objects) > 0:
		addNote("values that differ on every render are shown as " + randomMask + " and are not compared")
	case hasRandomValues && hasChangedInputs:
		addNote("the inputs change, which creates a new Helm revision; " +
			"values that differ on every render are not compared, and may hide a change")
	case hasChangedInputs && len(diff.Objects)+len(diff.Notes) == 0:
		addNote("the inputs change, which creates a new Helm revision, but the objects are unchanged")
	}
}

// addObjectChanges adds the changed objects to diff, and reports whether either render has random values.
func (c *clusterComparison) addObjectChanges(ctx context.Context, diff *ReleaseDiff, releases releasePair) bool {
	before, after := c.before.newDiffSide(releases.before), c.after.newDiffSide(releases.after)
	if slices.ContainsFunc(matchObjects(before.objects, after.objects), objectPair.isChanged) {
		maskRandomValues(ctx, before, after)
	}
	for _, pair := range matchObjects(before.objects, after.objects) {
		if !pair.isChanged() {
			continue
		}
		rendered := pair.getAfterOrBefore().renderedObject
		title := c.formatTitle(releases.after, rendered)
		if newOwner := c.findNewOwner(rendered); pair.after == nil && newOwner != nil {
			diff.Objects = append(diff.Objects, ObjectDiff{Title: title + describeTransferTo(newOwner), Action: ActionRemoved})
			continue
		}
		if pair.before == nil {
			if previousOwner, previous := c.findPreviousOwner(rendered); previous != nil {
				pair.before = previous
				title += " (transferred from release " + previousOwner.Name + ")"
			}
		}
		diff.Objects = append(diff.Objects, pair.buildDiff(title))
		if pair.isChanged() { // A transferred object may be unchanged.
			diff.Warnings = append(diff.Warnings, pair.listWarnings(title, releases.after)...)
		}
	}
	return before.hasRandomValues || after.hasRandomValues
}

func describeTransferTo(newOwner *plan.Release) string {
	return " (transferred to release " + newOwner.Name + ")"
}

// findNewOwner returns the release that declares rendered after the change, or nil.
func (c *clusterComparison) findNewOwner(rendered renderedObject) *plan.Release {
	if rendered.role == roleHook {
		return nil
	}
	return c.ownersAfter[c.after.catalog.normalizeKey(rendered.Key)]
}

// findPreviousOwner returns the release that declared rendered before the change, and its version of the object. Both
// results are nil if no release declared it.
func (c *clusterComparison) findPreviousOwner(rendered renderedObject) (*plan.Release, *comparedObject) {
	key := c.before.catalog.normalizeKey(rendered.Key)
	owner := c.ownersBefore[key]
	if owner == nil || rendered.role == roleHook {
		return nil, nil
	}
	for _, previous := range c.before.outputs[owner].objects {
		if previous.role != roleHook && c.before.catalog.normalizeKey(previous.Key) == key {
			return owner, new(newComparedObject(previous))
		}
	}
	return nil, nil
}

// diffRemovedRelease describes a release that is not in the working tree. output is its render at the base revision, or
// nil.
func (c *clusterComparison) diffRemovedRelease(release *plan.Release, output *renderOutput) ReleaseDiff {
	diff := ReleaseDiff{Name: release.Name, Action: ActionRemoved}
	if replacement := c.after.findRelease(release.Name); replacement != nil {
		diff.Notes = append(diff.Notes, fmt.Sprintf(
			"%s and %s are different Helm releases, so the first is uninstalled and the second is installed",
			release.ID(), replacement.ID()))
	}
	var objects, removedObjects []renderedObject
	if output == nil || output.err != nil {
		diff.Notes = append(diff.Notes,
			"the release does not render at the base revision, so its objects and volume claims are unknown")
	} else {
		objects = output.listAppliedObjects()
	}
	for _, rendered := range objects {
		if rendered.role == roleHook {
			continue
		}
		title := c.formatTitle(release, rendered)
		if newOwner := c.findNewOwner(rendered); newOwner != nil {
			title += describeTransferTo(newOwner)
		} else {
			removedObjects = append(removedObjects, rendered)
			if rendered.isRetained() {
				title += " (retained in the cluster)"
			}
		}
		diff.Objects = append(diff.Objects, ObjectDiff{Title: title, Action: ActionRemoved})
	}
	diff.Warnings = []Warning{c.predictRemoval(release, removedObjects)}
	return diff
}

// diffReleaseSettings describes the changes to release.yaml, except the changes that appear in the objects.
func (c *clusterComparison) diffReleaseSettings(pair releasePair) []string {
	if pair.before == nil || !isValidRelease(pair.before) {
		return nil
	}
	var changes []string
	oldSettings := c.before.listSettings(pair.before)
	for i, setting := range c.after.listSettings(pair.after) {
		if oldValue := oldSettings[i].value; setting.value != oldValue {
			changes = append(changes,
				fmt.Sprintf("%s: %s -> %s", setting.name, cmp.Or(oldValue, "none"), cmp.Or(setting.value, "none")))
		}
	}
	return changes
}

type releaseSetting struct{ name, value string }

// listSettings returns the same names in the same order for every release.
func (c *compiledCluster) listSettings(release *plan.Release) []releaseSetting {
	chartSource := getSourceKey(release)
	if release.Chart.Path != "" {
		// A path inside the release's directory is made relative, so that moving the directory is not a change.
		chartSource = strings.TrimSuffix(strings.Replace(release.Chart.Path+"/", release.Dir+"/", "./", 1), "/")
	}
	onFailure := "retry"
	if release.Rollback {
		onFailure = "rollback"
	}
	unknownFields := "fail"
	if release.DropUnknownFields {
		unknownFields = "drop"
	}
	var liveVariables, ignoreRules []string
	for _, variable := range release.LiveVars {
		objectName := strings.TrimPrefix(variable.Namespace+"/"+variable.Object, "/")
		liveVariables = append(liveVariables,
			fmt.Sprintf("%s from %s/%s %s", variable.Name, variable.Kind, objectName, variable.Path))
	}
	for _, rule := range release.Drift.Ignore {
		target := cmp.Or(rule.Kind, "*") + "/" + cmp.Or(rule.Name, "*")
		ignoreRules = append(ignoreRules, strings.Join(append([]string{target}, rule.Paths...), " "))
	}
	return []releaseSetting{
		{"name", release.Name},
		{"chart", chartSource},
		{"tier", c.Tiers[release.Tier]},
		{"needs", strings.Join(slices.Sorted(slices.Values(release.Needs)), ", ")},
		{"timeout", release.Timeout.String()},
		{"wait", strconv.FormatBool(release.Wait)},
		{"onFailure", onFailure},
		{"recreate", strconv.FormatBool(release.Recreate)},
		{"paused", strconv.FormatBool(release.Paused)},
		{"drift.mode", string(release.Drift.Mode)},
		{"drift.ignore", strings.Join(ignoreRules, "; ")},
		{"unknownFields", unknownFields},
		{"live variables", strings.Join(liveVariables, ", ")},
	}
}
