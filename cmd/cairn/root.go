package main

import (
	"cmp"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
)

// renderingCommands are the commands that render charts. Rendering runs in a worker subprocess, which is started
// early for these commands.
var renderingCommands = []string{"check", "diff", "render"}

func newRootCommand() *cobra.Command {
	if buildInfo, ok := debug.ReadBuildInfo(); ok {
		version = cmp.Or(version, buildInfo.Main.Version)
	}
	root := &cobra.Command{
		Use:   "cairn",
		Short: "Deploy Helm releases from git in dependency order, and correct their drift",
		Example: `  cairn init platform                        # create a repository, then push it
  cairn bootstrap --repo URL --image IMAGE   # install the agent, once per cluster
  cairn status                               # show the status of the releases`,
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if slices.Contains(renderingCommands, cmd.Name()) {
				engine.PrestartWorker()
			}
		},
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	flags.HideBooleanValuesInUsage(root)
	cobra.EnableCommandSorting = false
	addCommandGroup(root, "Repository commands (no cluster access needed):",
		newInitCommand(), newImportCommand(), newCheckCommand(), newDiffCommand(), newRenderCommand(), newGraphCommand())
	addCommandGroup(root, "Installation commands:",
		newBootstrapCommand(), newAgentCommand(), newTeardownCommand())
	addCommandGroup(root, "Release commands:",
		newStatusCommand(), newSyncCommand(), newPauseCommand(), newResumeCommand(), newRetryCommand(), newApproveCommand())
	return root
}

// addCommandGroup adds commands to root, and lists them under title in the help text.
func addCommandGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		replaceArgumentErrors(cmd)
		root.AddCommand(cmd)
	}
}

// replaceArgumentErrors makes cmd and its subcommands report invalid arguments with their usage line instead of
// cobra's error. The message quotes no argument, because an unexpected argument may be a credential.
func replaceArgumentErrors(cmd *cobra.Command) {
	validateArgs := cmd.Args
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if validateArgs(cmd, args) != nil {
			return fmt.Errorf("invalid arguments: the usage is `%s`; see `%s --help`", cmd.UseLine(), cmd.CommandPath())
		}
		return nil
	}
	for _, subcommand := range cmd.Commands() {
		replaceArgumentErrors(subcommand)
	}
}
