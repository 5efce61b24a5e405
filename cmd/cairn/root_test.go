package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// listCommands returns cmd and all of its descendants.
func listCommands(cmd *cobra.Command) []*cobra.Command {
	commands := []*cobra.Command{cmd}
	for _, subcommand := range cmd.Commands() {
		commands = append(commands, listCommands(subcommand)...)
	}
	return commands
}

func TestEveryCommandHasExample(t *testing.T) {
	for _, cmd := range listCommands(newRootCommand()) {
		if cmd.Runnable() && !cmd.HasSubCommands() && !strings.Contains(cmd.Example, cmd.CommandPath()) {
			t.Errorf("expected an example that contains %q, actual %q", cmd.CommandPath(), cmd.Example)
		}
	}
}

func TestHelpShowsBooleanFlagsWithoutValue(t *testing.T) {
	root := newRootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range listCommands(root) {
		commandLine := strings.TrimPrefix(cmd.CommandPath(), "cairn") + " --help"
		help, err := runCLI(t, commandLine, "-h, --help  ")
		if err != nil || strings.Contains(help, "[=") || strings.Contains(help, "(default false)") {
			t.Errorf("cairn %s: expected no boolean values, actual error %v and output:\n%s", commandLine, err, help)
		}
	}
	if _, err := runCLI(t, "help sync", "--wait  "); err != nil {
		t.Error(err)
	}
}
