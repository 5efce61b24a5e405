package apply

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// A change is unapplied if the API server accepted the write, but the change is not in effect on the live object.

// anyPathPrefix makes wasUnapplied match the warning for any path.
const anyPathPrefix = ""

// errNeedsReplacement is wrapped by the error for a change that the server ignores on an existing object.
var errNeedsReplacement = errors.New("the server keeps the live value")

// formatUnappliedPrefix returns the start of every warning about a change to the object that is not in effect.
func (d DesiredObject) formatUnappliedPrefix() string { return d.String() + ": not applied: " }

func (d DesiredObject) warnUnapplied(path, reason string) {
	if d.Warn != nil {
		d.Warn(d.formatUnappliedPrefix() + path + ": " + reason)
	}
}

// wasUnapplied reports whether the deployed revision has a warning for a path that starts with pathPrefix.
func (d DesiredObject) wasUnapplied(pathPrefix string) bool {
	return slices.ContainsFunc(d.PreviousWarnings, func(warning string) bool {
		return strings.HasPrefix(warning, d.formatUnappliedPrefix()+pathPrefix)
	})
}

func (d DesiredObject) getHistory() managedfields.History {
	return managedfields.History{
		GetEarlier:   sync.OnceValue(d.decodeEarlierBodies),
		WasUnapplied: func(path string) bool { return d.wasUnapplied(path + ":") },
	}
}

// checkWriteResponse compares a rollout's write with the server's response, without a request. It returns an error if the
// object must be replaced, and warns of any other change that the server did not store.
func (w *Writer) checkWriteResponse(resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured) error {
	body := w.buildRequestBody(resource, desired, live)
	history := desired.getHistory()
	unapplied := slices.Concat(
		managedfields.FindRetained(body, live, desired.IgnoredPaths, history),
		managedfields.FindDiscarded(body, live, history),
	)
	for _, change := range unapplied {
		if change.NeedsReplacement {
			return fmt.Errorf("%s: %w: %s", change.Path, errNeedsReplacement, change.Reason)
		}
	}
	for _, change := range unapplied {
		desired.warnUnapplied(change.Path, change.Reason)
	}
	return nil
}

// classifyRejection returns rejection, the API server's error for an update. It adds errNeedsReplacement if the message
// names a retained field: one that desired omits, but whose live value the server keeps.
func (w *Writer) classifyRejection(
	resource kube.Resource, desired DesiredObject, live *unstructured.Unstructured, rejection error,
) error {
	body := w.buildRequestBody(resource, desired, nil)
	for _, change := range managedfields.FindRetained(body, live, desired.IgnoredPaths, desired.getHistory()) {
		if strings.Contains(rejection.Error(), change.Path) {
			return fmt.Errorf("%w: %w", errNeedsReplacement, rejection)
		}
	}
	return rejection
}
