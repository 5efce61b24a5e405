package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/bootstrap"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

func newTeardownCommand() *cobra.Command {
	var cluster flags.Cluster
	cmd := &cobra.Command{
		Use:   "teardown",
		Short: "Uninstall all releases, and then the agent",
		Long: `Uninstall all of the agent's releases in reverse dependency order, and then the agent.
The command lists the releases and asks for confirmation first.

Volumes and decryption keys are kept unless --delete-data is set. Namespaces and CRDs are always kept.`,
		Example: `  cairn teardown
  cairn teardown --yes --delete-data   # before the cluster is destroyed`,
		Args: cobra.NoArgs,
	}
	cluster.AddFlags(cmd)
	assumeYes := cmd.Flags().Bool("yes", false, "skip the confirmation prompt")
	deleteData := cmd.Flags().Bool("delete-data", false, "also delete the releases' volumes and the decryption keys")
	timeout := flags.AddPositiveDuration(cmd, "timeout", time.Hour, "time to wait for the teardown to finish")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		restConfig, err := cluster.LoadRESTConfig()
		if err != nil {
			return err
		}
		console := terminal.NewConsole(cmd.InOrStdin(), cmd.OutOrStdout(), redactor)
		console.AssumeYes = *assumeYes
		console.PrintLine(cluster.Describe(restConfig))

		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		teardown := bootstrap.Teardown{
			RESTConfig: restConfig,
			Namespace:  cluster.Namespace,
			DeleteData: *deleteData,
			Redactor:   redactor,
			Console:    console,
		}
		retained, err := teardown.Run(ctx)
		if err != nil {
			return err
		}
		retained = append(retained,
			"all namespaces and CRDs",
			"objects retained by earlier uninstalls; `kubectl get pvc -A` lists all PersistentVolumeClaims")
		console.PrintLine("Not deleted:")
		for _, description := range retained {
			fmt.Fprintln(cmd.OutOrStdout(), "  "+console.Screen.Escape(description))
		}
		return nil
	}
	return cmd
}
