package main

import (
	"io"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/flags"
)

func newGraphCommand() *cobra.Command {
	var workspaceFlags flags.Workspace
	cmd := &cobra.Command{
		Use:   "graph",
		Short: "Print the tiers and release dependencies as a Mermaid flowchart",
		Example: `  cairn graph
  cairn graph --cluster prod > order.mmd`,
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			workspace, err := workspaceFlags.Open()
			if err != nil {
				return err
			}
			graph, err := workspace.RenderGraph()
			if err != nil {
				return err
			}
			_, err = io.WriteString(cmd.OutOrStdout(), graph)
			return err
		},
	}
	workspaceFlags.AddFlags(cmd)
	return cmd
}
