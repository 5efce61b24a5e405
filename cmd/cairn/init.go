package main

import (
	"fmt"
	"path/filepath"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/scaffold"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [DIR]",
		Short: "Create a new repository with example releases",
		Long: `Create a new repository in DIR, or in the current directory. It has two example releases, a chart, and
JSON Schemas for editors. Existing files are never overwritten.`,
		Example: `  cairn init platform
  cairn check platform`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: flags.CompleteDirectory,
		RunE: func(cmd *cobra.Command, args []string) error {
			outputDir := "."
			if len(args) > 0 {
				outputDir = args[0]
			}
			files, err := scaffold.WriteRepository(outputDir)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			screen := terminal.NewScreen(out, redactor)
			for _, file := range files {
				fmt.Fprintln(out, screen.Escape(filepath.Join(outputDir, file)))
			}
			fmt.Fprintln(out, "\nNext, run `cairn check` in that directory, push it to a git server, "+
				"and run `cairn bootstrap --repo URL --image IMAGE`.")
			return nil
		},
	}
}
