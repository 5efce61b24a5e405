package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/annotate"
)

func newResumeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "resume RELEASE",
		Short: "Resume a paused release",
		Long: `Resume a release that "cairn pause" suspended.

Drift correction then reverts manual changes to its objects, so first commit the changes that you want to keep.`,
		Example: "  cairn resume shop",
	}
	annotate.ConfigureCommand(cmd, v1alpha1.PausedUntilAnnotation, computeResumeUpdate)
	return cmd
}

// computeResumeUpdate always clears the paused-until annotation. Only the message depends on release.
func computeResumeUpdate(release agentstatus.Release) (annotate.Update, error) {
	var message string
	switch {
	case release.PausedInSpec:
		message = "is still paused in release.yaml; commit `paused: false` to resume it"
	case !release.IsPausedByAnnotation():
		message = "is not paused by `cairn pause`, so nothing changes"
	default:
		message = fmt.Sprintf("is resumed; run `cairn status %s` to see its rollout and drift corrections", release.Name)
	}
	return annotate.Update{Message: message}, nil
}
