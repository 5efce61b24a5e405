package main

import (
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/preview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newDiffCommand() *cobra.Command {
	var workspaceFlags flags.Workspace
	cmd := &cobra.Command{
		Use:   "diff --base REF",
		Short: "Compare the rendered manifests of the working tree with a git revision",
		Long: `Compare the rendered manifests of the working tree with those of a git revision, for every cluster.
No cluster access and no decryption keys are needed.

The exit status is 0 whether or not there are differences, and 1 if there is a validation or render error.`,
		Example: `  cairn diff --base HEAD
  cairn diff --base origin/main --cluster prod
  cairn diff --base origin/main -o markdown > comment.md`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	workspaceFlags.AddFlags(cmd)
	workspaceFlags.AddRenderFlags(cmd)
	baseRevision := cmd.Flags().String("base", "", "branch, tag or commit to compare with, such as origin/main (required)")
	getFormat := flags.AddOutputFormat(cmd, "text", "markdown")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		format, err := getFormat()
		if err != nil {
			return err
		}
		if *baseRevision == "" {
			return errors.New("--base is required; use HEAD to see uncommitted changes, or a branch such as origin/main")
		}
		workspace, err := workspaceFlags.Open()
		if err != nil {
			return err
		}
		diff, err := workspace.Diff(cmd.Context(), *baseRevision)
		if err != nil {
			return err
		}
		if format == "markdown" {
			_, err = io.WriteString(cmd.OutOrStdout(), diff.FormatMarkdown())
		} else {
			screen := terminal.NewScreen(cmd.OutOrStdout(), redactor)
			screen.Show(formatDiff(screen, diff))
		}
		if err == nil && len(diff.Errors) > 0 {
			return errAlreadyReported
		}
		return err
	}
	return cmd
}

// stylesByDiffPrefix maps the first character of a diff line to the line's style.
var stylesByDiffPrefix = map[string]terminal.Style{
	"+": terminal.Green,
	"-": terminal.Red,
	"~": terminal.Yellow,
	"@": terminal.Cyan,
	" ": terminal.Faint,
}

// formatDiff returns the lines of diff. Warnings and errors come last, so that they do not scroll out of view.
func formatDiff(screen *terminal.Screen, diff *preview.Diff) []string {
	var lines, footer []string
	formatHeading := func(action preview.Action, title string) string {
		prefix := screen.Colorize(stylesByDiffPrefix[action.GetSign()], action.GetSign())
		return prefix + " " + screen.Colorize(terminal.Bold, screen.Escape(title))
	}
	for _, cluster := range diff.Clusters {
		lines = append(lines, screen.Colorize(terminal.Bold, "cluster "+screen.Escape(cluster.Name)))
		for _, note := range cluster.Notes {
			lines = append(lines, "  "+screen.Escape(note))
		}
		for _, release := range cluster.Releases {
			lines = append(lines, "", formatHeading(release.Action, release.Name)+" is "+string(release.Action))
			for _, note := range release.Notes {
				lines = append(lines, "  "+screen.Escape(note))
			}
			for _, object := range release.Objects {
				lines = append(lines, "  "+formatHeading(object.Action, object.Title))
				for _, line := range object.Lines {
					lines = append(lines, "    "+screen.Colorize(stylesByDiffPrefix[line[:1]], line))
				}
			}
			for _, warning := range release.Warnings {
				label := screen.Colorize(terminal.Yellow, "! "+strings.ToUpper(string(warning.Category)))
				footer = append(footer, label+" "+screen.Escape(release.Name+" on "+cluster.Name+": "+warning.Text))
			}
		}
		lines = append(lines, "")
	}
	for _, finding := range diff.Errors {
		message := finding.String() + " (on " + strings.Join(finding.Clusters, ", ") + ")"
		footer = append(footer, screen.Colorize(terminal.Red, "! ERROR")+" "+screen.Escape(message))
	}
	lines = append(lines, footer...)
	return append(lines, diff.FormatSummary())
}
