package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/commitwait"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/statusview"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

var commitHashPattern = regexp.MustCompile(`^[0-9a-f]{7,40}$`)

func newSyncCommand() *cobra.Command {
	var cluster flags.Cluster
	cmd := &cobra.Command{
		Use:   "sync",
		Short: "Make the agent fetch and reconcile the latest commit now",
		Example: `  cairn sync
  cairn sync --wait --commit "$(git rev-parse HEAD)"   # in CI: fail unless this commit becomes Ready`,
		Args: cobra.NoArgs,
	}
	cluster.AddFlags(cmd)
	wait := cmd.Flags().Bool("wait", false, "wait for the result, and exit with status 0 only if the commit is Ready")
	commitFlag := cmd.Flags().String("commit", "",
		"wait for the commit with this `hash`, or a later commit that contains it; implies --wait")
	timeout := flags.AddPositiveDuration(cmd, "timeout", 30*time.Minute, "time to wait for the result")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		commit := strings.ToLower(*commitFlag)
		if cmd.Flags().Changed("commit") && !commitHashPattern.MatchString(commit) {
			return errors.New("--commit must be a hash of 7 to 40 hexadecimal digits, such as the output of `git rev-parse HEAD`")
		}
		client, err := cluster.NewClient()
		if err != nil {
			return err
		}
		ctx, cancel := commitwait.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		out := cmd.OutOrStdout()
		waiter, err := commitwait.Start(ctx, commitwait.Options{
			Client:    client,
			Namespace: cluster.Namespace,
			Screen:    terminal.NewLiveScreen(out, redactor),
			Commit:    commit,
		})
		if err != nil {
			return err
		}
		if *wait || commit != "" {
			return waiter.Wait(ctx)
		}
		if agentstatus.IsAgentDown(ctx, client, cluster.Namespace) {
			fmt.Fprintln(out, statusview.FormatAgentDown("the repository is not polled"))
		} else {
			fmt.Fprintln(out, "Sync requested. Run `cairn status --watch` to follow its progress.")
		}
		return nil
	}
	return cmd
}
