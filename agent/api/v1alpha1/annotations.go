package v1alpha1

// The annotations through which the CLI sends requests to the agent.
const (
	// PausedUntilAnnotation, on a Release, holds the RFC 3339 time at which a pause ends.
	PausedUntilAnnotation = "cairn.dev/paused-until"
	// RetryAnnotation, on a Release, requests a retry of a failed rollout each time its value changes.
	RetryAnnotation = "cairn.dev/retry"
	// ApprovedUntilAnnotation, on a Release, holds the RFC 3339 time until which a rollout may regenerate values that
	// the chart generated, such as random passwords, and that no longer exist in the cluster.
	ApprovedUntilAnnotation = "cairn.dev/approved-until"
	// PollAnnotation, on the Sync, requests a poll of the repository each time its value changes.
	PollAnnotation = "cairn.dev/poll"
)
