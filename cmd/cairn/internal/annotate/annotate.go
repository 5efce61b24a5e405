// Package annotate implements the commands that set one annotation on a Release: pause, resume, retry and approve.
package annotate

import (
	"fmt"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
	"cairn.dev/cairn/cmd/cairn/internal/statusview"
)

// Update is a change to an annotation.
type Update struct {
	// Value is the new value of the annotation. An empty Value clears it.
	Value string
	// Message is printed after the release's name once the annotation is written.
	Message string
}

// UpdateFunc computes an Update from the status of a release. If it returns an error, nothing is written.
type UpdateFunc func(release agentstatus.Release) (Update, error)

// ConfigureCommand gives cmd the cluster flags, a RELEASE argument, and a RunE that writes the result of
// computeUpdate to annotationKey on that Release.
func ConfigureCommand(cmd *cobra.Command, annotationKey string, computeUpdate UpdateFunc) {
	var cluster flags.Cluster
	cluster.AddFlags(cmd)
	cmd.Args = cobra.ExactArgs(1)
	cmd.ValidArgsFunction = cluster.CompleteReleaseName
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		client, err := cluster.NewClient()
		if err != nil {
			return err
		}
		snapshot, err := agentstatus.ReadSnapshot(ctx, client, cluster.Namespace)
		if err != nil {
			return err
		}
		release, err := snapshot.FindRelease(args[0])
		if err != nil {
			return err
		}
		update, err := computeUpdate(release)
		if err != nil {
			return err
		}
		err = client.SetAnnotation(ctx, apiclient.Releases, cluster.Namespace, release.Name, annotationKey, update.Value)
		if err != nil {
			return agentstatus.ExplainAPIError(err, cluster.Namespace)
		}
		fmt.Fprintln(cmd.OutOrStdout(), release.Name, update.Message)
		if snapshot.AgentDown {
			fmt.Fprintln(cmd.OutOrStdout(), statusview.FormatAgentDown("releases are not reconciled"))
		}
		return nil
	}
}
