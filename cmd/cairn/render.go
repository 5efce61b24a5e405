package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/preview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newRenderCommand() *cobra.Command {
	var workspaceFlags flags.Workspace
	var printValues, includeCRDs bool
	var keyFiles []string
	cmd := &cobra.Command{
		Use:   "render RELEASE",
		Short: "Print the rendered manifests or the merged values of a release",
		Long: `Print the rendered manifests of a release, with its patches applied, or its merged values.
Decrypted values are never printed.`,
		Example: `  cairn render shop --cluster prod
  cairn render shop --cluster prod --values    # each value, with the file that sets it
  cairn render shop --cluster prod --key-file ~/prod.agekey`,
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: workspaceFlags.CompleteReleaseName,
	}
	workspaceFlags.AddFlags(cmd)
	workspaceFlags.AddRenderFlags(cmd)
	cmd.Flags().Lookup("cluster").Usage = "`name` of the cluster; required if several clusters run the release"
	cmd.Flags().BoolVar(&printValues, "values", false,
		"print the merged values, with the file that sets each, instead of the manifests")
	cmd.Flags().BoolVar(&includeCRDs, "include-crds", false, "also print the CRDs in the chart's crds/ directory")
	cmd.Flags().StringArrayVar(&keyFiles, "key-file", nil,
		"age or OpenPGP key `file` to decrypt secrets with; they are redacted in the output (repeatable)")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		workspace, err := workspaceFlags.Open()
		if err != nil {
			return err
		}
		if printValues && (len(keyFiles) > 0 || includeCRDs) {
			return errors.New("--values cannot be combined with --key-file or --include-crds: " +
				"it prints placeholders for secrets, and no manifests")
		}
		keys, err := sops.LoadKeys(keyFiles...)
		if err != nil {
			return fmt.Errorf("--key-file: %w", err)
		}
		releaseName := args[0]
		var output preview.YAMLOutput
		switch {
		case printValues:
			output, err = workspace.RenderValues(releaseName)
		case len(keyFiles) > 0:
			output, err = workspace.RenderRedactedManifests(cmd.Context(), releaseName, includeCRDs, keys, redactor)
		default:
			output, err = workspace.RenderManifests(cmd.Context(), releaseName, includeCRDs)
		}
		if err == nil {
			_, err = io.WriteString(cmd.OutOrStdout(), output.YAML)
		}
		screen := terminal.NewScreen(cmd.ErrOrStderr(), redactor)
		for _, note := range output.Notes {
			fmt.Fprintln(cmd.ErrOrStderr(), "note:", screen.Escape(note))
		}
		return err
	}
	return cmd
}
