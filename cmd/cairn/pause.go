package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/annotate"
	"cairn.dev/cairn/cmd/cairn/internal/flags"
)

func newPauseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "pause RELEASE",
		Short:   "Temporarily suspend rollouts and drift correction for a release",
		Example: "  cairn pause shop --for 30m",
	}
	duration := flags.AddPositiveDuration(cmd, "for", time.Hour, "time after which the release resumes automatically")
	annotate.ConfigureCommand(cmd, v1alpha1.PausedUntilAnnotation, func(release agentstatus.Release) (annotate.Update, error) {
		pausedUntil := time.Now().Add(*duration).Round(time.Second)
		return annotate.Update{
			Value: pausedUntil.UTC().Format(time.RFC3339),
			Message: fmt.Sprintf("is paused until %s; run `cairn resume %s` to resume it earlier",
				pausedUntil.Format(time.DateTime+" MST"), release.Name),
		}, nil
	})
	return cmd
}
