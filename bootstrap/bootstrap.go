// Package bootstrap installs the agent in a cluster, exports its manifests, and uninstalls it with all its releases.
package bootstrap

import "context"

// Console is the user interface of Install and Teardown. PrintLine and ShowProgress must be safe for concurrent use.
type Console interface {
	// PrintLine prints one message.
	PrintLine(line string)
	// ShowProgress replaces the lines of the previous call with lines.
	ShowProgress(lines []string)
	// Confirm prompts with a yes-or-no question. It returns false if there is no answer.
	Confirm(ctx context.Context, question string) bool
}
