// Package statusview formats the status of an agent and its releases as lines of text.
package statusview

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

// maxRedrawnReleases applies to an overview that is redrawn in place. With more releases than this, the overview omits
// the Ready releases to fit the terminal.
const maxRedrawnReleases = 20

// noPadding is the width for a phase that is not in a table column.
const noPadding = 0

var phaseIndicators = map[v1alpha1.Phase]struct {
	symbol string
	style  terminal.Style
}{
	v1alpha1.Ready:       {"✓", terminal.Green},
	v1alpha1.Progressing: {"●", terminal.Cyan},
	v1alpha1.Waiting:     {"○", terminal.Yellow},
	v1alpha1.Failed:      {"✗", terminal.Red},
}

// FormatAgentDown returns the message that no agent is running. consequence is a clause that states the effect.
func FormatAgentDown(consequence string) string {
	return "No agent is running, so " + consequence + ". " +
		"If you installed the agent with `cairn bootstrap`, run that command again to restart it or to see why it cannot start."
}

// FormatOverview returns the commit and its phase, followed by each tier with one row per release.
// A tier is a group of releases. Tiers are rolled out in order.
func FormatOverview(screen *terminal.Screen, snapshot agentstatus.Snapshot) []string {
	status := snapshot.Sync
	title := fmt.Sprintf("%s  %s  %s",
		screen.Colorize(terminal.Bold, screen.Escape(status.Cluster)),
		screen.Colorize(terminal.Yellow, fmt.Sprintf("%.7s", screen.Escape(status.Commit))),
		screen.Escape(status.Subject))
	lines := []string{
		strings.TrimSpace(title),
		formatPhase(screen, status.Phase, noPadding) + "  " + screen.Escape(status.Message),
	}
	if status.SourceError != "" {
		lines = append(lines, screen.Colorize(terminal.Red, "git: ")+screen.Escape(status.SourceError))
	}
	if status.ForgeError != "" {
		lines = append(lines, screen.Colorize(terminal.Red, "forge: ")+screen.Escape(status.ForgeError))
	}
	if snapshot.AgentDown {
		lines = append(lines, formatStaleWarning(screen))
	}
	return slices.Concat(
		lines,
		formatTiers(screen, snapshot),
		formatSection(screen, "validation errors", status.ValidationErrors),
		formatSection(screen, "retained objects (delete them with kubectl if they are no longer needed)", status.RetainedObjects),
	)
}

func formatTiers(screen *terminal.Screen, snapshot agentstatus.Snapshot) []string {
	tiers := slices.Clone(snapshot.Sync.Tiers)
	var nameWidth, phaseWidth, chartWidth int
	for _, release := range snapshot.Releases {
		nameWidth = max(nameWidth, len(release.Name))
		phaseWidth = max(phaseWidth, len(release.Phase))
		chartWidth = max(chartWidth, len(release.Chart))
		// A release that is being uninstalled may belong to a tier that was removed from cairn.yaml.
		if !slices.ContainsFunc(tiers, func(tier v1alpha1.TierStatus) bool { return tier.Name == release.Tier }) {
			tiers = append(tiers, v1alpha1.TierStatus{Name: release.Tier})
		}
	}
	omitReady := screen.IsRedrawn() && len(snapshot.Releases) > maxRedrawnReleases
	var lines []string
	for _, tier := range tiers {
		var rows []string
		for _, release := range snapshot.Releases {
			if release.Tier != tier.Name || (omitReady && release.Phase == v1alpha1.Ready) {
				continue
			}
			row := fmt.Sprintf("  %s  %-*s  %s  %s",
				formatPhase(screen, release.Phase, phaseWidth),
				nameWidth, release.Name,
				screen.Colorize(terminal.Faint, fmt.Sprintf("%-*s", chartWidth, screen.Escape(release.Chart))),
				screen.Escape(summarizeRelease(release)))
			rows = append(rows, strings.TrimRight(row, " "))
		}
		if tier.Total > 0 || len(rows) > 0 {
			tierName := screen.Colorize(terminal.Bold, screen.Escape(cmp.Or(tier.Name, "other")))
			lines = append(lines, "", fmt.Sprintf("%s %d/%d", tierName, tier.Ready, tier.Total))
			lines = append(lines, rows...)
		}
	}
	return lines
}

// summarizeRelease returns the status message of release. If there is none, it returns the first uncorrected drift, or
// else the first warning. It skips DriftActionRetained, which means only that keys added to a Secret were kept.
func summarizeRelease(release agentstatus.Release) string {
	if release.Message != "" {
		return release.Message
	}
	for _, drift := range release.Drift {
		if drift.Action != v1alpha1.DriftActionCorrected && drift.Action != v1alpha1.DriftActionRetained {
			return fmt.Sprintf("drift (%s): %s", strings.ToLower(string(drift.Action)), formatDrift(drift))
		}
	}
	if len(release.Warnings) > 0 {
		return "warning: " + release.Warnings[0]
	}
	return ""
}

// FormatRelease returns the details of release. If agentDown is true, they include a warning that they may be stale.
func FormatRelease(screen *terminal.Screen, release agentstatus.Release, agentDown bool) []string {
	title := fmt.Sprintf("%s  %s  %s",
		screen.Colorize(terminal.Bold, release.Name),
		formatPhase(screen, release.Phase, noPadding),
		screen.Escape(release.Message))
	lines := []string{strings.TrimSpace(title)}
	if agentDown {
		lines = append(lines, formatStaleWarning(screen))
	}
	revision := "none yet"
	if release.Revision != 0 {
		revision = fmt.Sprint(release.Revision)
	}
	for _, field := range []struct{ label, value string }{
		{"tier", release.Tier},
		{"release", strings.TrimPrefix(release.Namespace+"/"+release.ReleaseName, "/")},
		{"chart", release.Chart},
		{"revision", revision},
		{"commit", fmt.Sprintf("%.7s", release.Commit)},
	} {
		if field.value != "" {
			label := screen.Colorize(terminal.Faint, fmt.Sprintf("%-9s", field.label))
			lines = append(lines, fmt.Sprintf("  %s %s", label, screen.Escape(field.value)))
		}
	}
	var driftEvents []string
	for _, drift := range release.Drift {
		driftEvents = append(driftEvents, fmt.Sprintf("%s %s %s",
			drift.Time.Local().Format(time.DateTime), strings.ToLower(string(drift.Action)), formatDrift(drift)))
	}
	// An addition lists the fields that another field manager has added to one of the release's objects.
	var additions []string
	for _, addition := range release.Additions {
		additions = append(additions, fmt.Sprintf("%s: %s, by %s", addition.Object, addition.Paths, addition.FieldManager))
	}
	return slices.Concat(
		lines,
		formatSection(screen, "warnings", release.Warnings),
		formatSection(screen, "drift", driftEvents),
		formatSection(screen, "added by other field managers, and kept", additions),
	)
}

// formatPhase pads phase to width. On a terminal, it also adds the phase's symbol and color.
func formatPhase(screen *terminal.Screen, phase v1alpha1.Phase, width int) string {
	indicator := phaseIndicators[phase]
	text := fmt.Sprintf("%-*s", width, screen.Escape(string(phase)))
	if screen.IsTerminal() {
		text = cmp.Or(indicator.symbol, "?") + " " + text
	}
	return screen.Colorize(indicator.style, text)
}

func formatStaleWarning(screen *terminal.Screen) string {
	return screen.Colorize(terminal.Red, FormatAgentDown("this status may be out of date"))
}

func formatDrift(drift v1alpha1.Drift) string {
	return fmt.Sprintf("%s: %s, by %s", drift.Object, drift.Detail, cmp.Or(drift.FieldManager, "an unknown field manager"))
}

// formatSection returns a blank line, title and the indented items, or nil if there are no items.
func formatSection(screen *terminal.Screen, title string, items []string) []string {
	if len(items) == 0 {
		return nil
	}
	lines := []string{"", screen.Colorize(terminal.Bold, title)}
	for _, item := range items {
		lines = append(lines, "  "+screen.Escape(item))
	}
	return lines
}
