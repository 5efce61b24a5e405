package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/cmd/cairn/internal/agentstatus"
	"cairn.dev/cairn/cmd/cairn/internal/annotate"
)

// approvalDuration is how long an approval is valid. An approval lets the agent replace lost values that a chart
// generated, such as random passwords. It expires so that it cannot apply to a later loss. The agent enforces the
// expiry time, which it reads into rollout.Overrides.ApprovedUntil.
const approvalDuration = 10 * time.Minute

func newApproveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "approve RELEASE",
		Short: "Approve new generated passwords for a release with existing volumes",
		Long: `Approve new generated passwords for a release with existing volumes.

If the passwords that a chart generated are lost while the release's volumes still exist, the agent waits for
this approval before it generates new ones. The data on the volumes may be unreadable with the new passwords.
An approval expires after 10 minutes.`,
		Example: "  cairn approve db",
	}
	annotate.ConfigureCommand(cmd, v1alpha1.ApprovedUntilAnnotation, computeApprovalUpdate)
	return cmd
}

// computeApprovalUpdate returns the approval's expiry time, or an error if release is not waiting for approval.
func computeApprovalUpdate(release agentstatus.Release) (annotate.Update, error) {
	if !release.AwaitsApproval {
		return annotate.Update{}, fmt.Errorf("%s is not waiting for approval; see `cairn status %[1]s`", release.Name)
	}
	return annotate.Update{
		Value:   time.Now().Add(approvalDuration).UTC().Format(time.RFC3339),
		Message: "will get new generated values; run `cairn status --watch` to follow the rollout",
	}, nil
}
