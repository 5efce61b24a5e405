package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/importer/helmfile"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "import helmfile FILE",
		Short:   "Convert another tool's configuration to a Cairn repository",
		Example: "  cairn import helmfile helmfile.yaml --dir ../platform",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newImportHelmfileCommand())
	return cmd
}

func newImportHelmfileCommand() *cobra.Command {
	var options helmfile.Options
	cmd := &cobra.Command{
		Use:   "helmfile FILE",
		Short: "Import the releases of a helmfile",
		Long: `Import the releases of a helmfile into a Cairn repository. They keep their names and namespaces, so the agent
adopts the installed Helm releases. FILE is a helmfile without templates, or the output of "helmfile build".

Secrets stay encrypted, and existing settings are never overwritten. The output lists everything that was
not imported.

The exit status is 1 if a release was skipped, or was imported with "paused: true" because its manifests may
differ from those that helmfile renders.`,
		Example: `  cairn import helmfile helmfile.yaml --dir ../platform

  helmfile --environment prod build > /tmp/prod.yaml
  cairn import helmfile /tmp/prod.yaml --cluster prod --dir ../platform`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options.File = args[0]
			result, err := helmfile.Import(options)
			if err != nil {
				return err
			}
			printImportResult(cmd.OutOrStdout(), options.Dir, result)
			if slices.ContainsFunc(result.Diagnostics, requiresUserAction) {
				return errAlreadyReported
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&options.Dir, "dir", ".", "root `directory` of the Cairn repository; created if it does not exist")
	cmd.Flags().StringVar(&options.Cluster, "cluster", "",
		"`name` of the cluster that runs the releases; import once per cluster (default: all clusters)")
	cmd.Flags().StringVar(&options.RenderedFile, "rendered", "",
		"`file` with the output of \"helmfile build --embed-values\"; needed for .gotmpl values files")
	_ = cmd.MarkFlagDirname("dir") // This fails only for an undefined flag.
	return cmd
}

// requiresUserAction reports whether diagnostic concerns a release that was skipped, or imported with paused: true.
func requiresUserAction(diagnostic helmfile.Diagnostic) bool {
	return diagnostic.Severity != helmfile.SeverityInfo
}

var headingsBySeverity = map[helmfile.Severity]string{
	helmfile.SeveritySkipped: "Skipped releases",
	helmfile.SeverityPaused:  "Releases that need review (imported with paused: true, because their manifests may differ)",
	helmfile.SeverityInfo:    "Notes",
}

func printImportResult(out io.Writer, outputDir string, result *helmfile.Result) {
	screen := terminal.NewScreen(out, redactor)
	fmt.Fprintf(out, "Releases imported into %s: %d. New files: %d.\n", outputDir, len(result.Releases), result.CreatedFileCount)
	for _, file := range result.UpdatedFiles {
		fmt.Fprintln(out, "Added the cluster to", screen.Escape(file))
	}
	for i, diagnostic := range result.Diagnostics {
		if i == 0 || diagnostic.Severity != result.Diagnostics[i-1].Severity {
			fmt.Fprintf(out, "\n%s:\n", headingsBySeverity[diagnostic.Severity])
		}
		fmt.Fprintln(out, "  "+screen.Escape(diagnostic.Subject+": "+diagnostic.Message))
	}
}
