package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/preview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newCheckCommand() *cobra.Command {
	var workspaceFlags flags.Workspace
	cmd := &cobra.Command{
		Use:   "check [DIR]",
		Short: "Validate the repository and render every release",
		Long: `Validate the repository in DIR, and render every release for every cluster.
No cluster access and no decryption keys are needed.

All errors are reported in one run, and the exit status is 1 if there are any.
Lines that start with "note:" list what could not be checked.`,
		Example: `  cairn check
  cairn check deploy --cluster prod
  cairn check -o github    # annotations for GitHub Actions`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: flags.CompleteDirectory,
	}
	workspaceFlags.AddFlags(cmd)
	workspaceFlags.AddRenderFlags(cmd)
	getFormat := flags.AddOutputFormat(cmd, "text", "json", "github")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		format, err := getFormat()
		if err != nil {
			return err
		}
		if len(args) > 0 {
			if cmd.Flags().Changed("dir") {
				return errors.New("both DIR and --dir are set; use only one of them")
			}
			workspaceFlags.Directory = args[0]
		}
		workspace, err := workspaceFlags.Open()
		if err != nil {
			return err
		}
		report, err := workspace.Check(cmd.Context())
		if err != nil {
			return err
		}
		if format == "json" {
			err = json.NewEncoder(cmd.OutOrStdout()).Encode(report)
		} else {
			screen := terminal.NewScreen(cmd.OutOrStdout(), redactor)
			screen.Show(formatCheckReport(screen, report, format))
		}
		if err == nil && len(report.Errors) > 0 {
			return errAlreadyReported
		}
		return err
	}
	return cmd
}

// formatCheckReport returns the lines of report in format, which is "text" or "github".
func formatCheckReport(screen *terminal.Screen, report *preview.Report, format string) []string {
	var lines []string
	appendFindings := func(findings []preview.Finding, githubLevel, textPrefix string) {
		for _, finding := range findings {
			message := finding.String()
			if len(finding.Clusters) < len(report.Clusters) {
				message += " (on " + strings.Join(finding.Clusters, ", ") + ")"
			}
			if format == "github" {
				lines = append(lines, formatGitHubAnnotation(githubLevel, finding, screen.Escape(message)))
			} else {
				lines = append(lines, textPrefix+screen.Escape(message))
			}
		}
	}
	appendFindings(report.Notes, "notice", screen.Colorize(terminal.Yellow, "note: "))
	appendFindings(report.Errors, "error", "")

	result := screen.Colorize(terminal.Green, "No errors")
	if len(report.Errors) > 0 {
		result = screen.Colorize(terminal.Red, formatCount(len(report.Errors), "error"))
	}
	return append(lines, fmt.Sprintf("%s in %s on %s.",
		result, formatCount(report.ReleaseCount, "release"), formatCount(len(report.Clusters), "cluster")))
}

// githubPropertyEscaper escapes a property value, such as file, in a GitHub Actions workflow command.
var githubPropertyEscaper = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")

// formatGitHubAnnotation returns a GitHub Actions workflow command. The job log does not show the command's
// properties, so message must include the file and the line too.
func formatGitHubAnnotation(level string, finding preview.Finding, message string) string {
	return fmt.Sprintf("::%s file=%s,line=%d::%s",
		level, githubPropertyEscaper.Replace(finding.File), max(finding.Line, 1), strings.ReplaceAll(message, "%", "%25"))
}

// formatCount returns count followed by noun, in the plural unless count is 1.
func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}
