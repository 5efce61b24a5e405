package main

import (
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/statusview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newStatusCommand() *cobra.Command {
	var cluster flags.Cluster
	cmd := &cobra.Command{
		Use:   "status [RELEASE]",
		Short: "Show the status of all releases, or of one",
		Long: `Show the current commit and the status of each release, grouped by tier, or the details of one release.

The exit status is 0 even if a release has failed. In scripts, use "cairn sync --wait" instead.`,
		Example: `  cairn status
  cairn status shop        # one release, with its recent drift corrections
  cairn status --watch`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: cluster.CompleteReleaseName,
	}
	cluster.AddFlags(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "watch for changes until interrupted")
	getFormat := flags.AddOutputFormat(cmd, "text", "json")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		format, err := getFormat()
		if err != nil {
			return err
		}
		client, err := cluster.NewClient()
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		printer := statusPrinter{out: out, screen: terminal.NewScreen(out, redactor), asJSON: format == "json", args: args}
		if *watch {
			printer.screen = terminal.NewLiveScreen(out, redactor)
		}
		ctx := cmd.Context()
		snapshot, err := agentstatus.ReadSnapshot(ctx, client, cluster.Namespace)
		if err != nil {
			return err
		}
		if err := printer.printSnapshot(snapshot); err != nil || !*watch {
			return err
		}
		err = agentstatus.WatchUntil(ctx, client, cluster.Namespace, func(snapshot agentstatus.Snapshot) (bool, error) {
			return false, printer.printSnapshot(snapshot)
		})
		if ctx.Err() == nil {
			return err
		}
		// An interrupt is the normal end of --watch.
		return nil
	}
	return cmd
}

// statusPrinter prints snapshots in the form that the command line selects.
type statusPrinter struct {
	out    io.Writer
	screen *terminal.Screen
	asJSON bool
	// args is empty, or holds the name of the only release to print.
	args []string
}

func (p statusPrinter) printSnapshot(snapshot agentstatus.Snapshot) error {
	if len(p.args) == 0 {
		if p.asJSON {
			return json.NewEncoder(p.out).Encode(snapshot)
		}
		p.screen.Show(statusview.FormatOverview(p.screen, snapshot))
		return nil
	}
	release, err := snapshot.FindRelease(p.args[0])
	if err != nil {
		return err
	}
	if p.asJSON {
		return json.NewEncoder(p.out).Encode(release)
	}
	p.screen.Show(statusview.FormatRelease(p.screen, release, snapshot.AgentDown))
	return nil
}
