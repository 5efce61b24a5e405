package main

import (
	"crypto/rand"
	"fmt"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/annotate"
)

func newRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retry RELEASE",
		Short:   "Retry the rollout of a failed release",
		Example: "  cairn retry shop",
	}
	annotate.ConfigureCommand(cmd, v1alpha1.RetryAnnotation, computeRetryUpdate)
	return cmd
}

// computeRetryUpdate returns a new random annotation value, which makes the agent retry release. It returns an error
// if a retry would have no effect.
func computeRetryUpdate(release agentstatus.Release) (annotate.Update, error) {
	if release.Phase != v1alpha1.Failed {
		return annotate.Update{}, fmt.Errorf(
			"%s is %s, and only a Failed release can be retried; see `cairn status %[1]s`", release.Name, release.Phase)
	}
	if release.InvalidSpec {
		return annotate.Update{}, fmt.Errorf(
			"%s cannot be retried until its validation error is fixed in git: %s", release.Name, release.Message)
	}
	message := "will be retried; run `cairn status --watch` to follow its progress"
	if release.IsPausedByAnnotation() {
		message = fmt.Sprintf("will be retried when its pause ends; run `cairn resume %s` to end the pause now", release.Name)
	}
	return annotate.Update{Value: rand.Text(), Message: message}, nil
}
