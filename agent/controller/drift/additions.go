package drift

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/spec"
)

// An addition lists the foreign fields of one field manager on one object: the fields that a controller other than
// Cairn has added, and that drift correction preserves. Additions are published in status.additions.

// StatusStore is the optional part of a Reporter that stores status objects. Its methods must not block.
type StatusStore interface {
	// SetAdditions replaces the additions that a release's status lists for one object.
	SetAdditions(releaseName, objectName string, additions []v1alpha1.Addition)
	// RetainAdditions removes a release's additions for every object that is not in objectNames.
	RetainAdditions(releaseName string, objectNames []string)
	// GetManualEditCutoff returns the value for managedfields.Rules.ManualEditCutoff.
	GetManualEditCutoff() time.Time
}

// retainAdditions removes from the status the additions of objects that release no longer declares or checks for
// drift. The caller must hold c.mu.
func (c *Controller) retainAdditions(release *trackedRelease) {
	if c.statusStore == nil {
		return
	}
	var objectNames []string
	if release.mode != spec.DriftOff {
		for _, tracked := range release.objects {
			objectNames = append(objectNames, tracked.String())
		}
	}
	c.statusStore.RetainAdditions(release.name, objectNames)
}

// reportAdditions stores the foreign fields of target in status.additions, if they have changed since the last report.
func (c *Controller) reportAdditions(target reconcileTarget) {
	if c.statusStore == nil {
		return
	}
	additions := []v1alpha1.Addition{}
	for _, foreign := range c.writer.GetForeignFields(target.Key) {
		additions = append(additions, v1alpha1.Addition{
			Object:       target.String(),
			Paths:        formatPaths(foreign.Paths),
			FieldManager: foreign.Manager,
		})
	}
	if target.reportedAdditions == nil || !slices.Equal(target.reportedAdditions, additions) {
		target.reportedAdditions = additions
		c.statusStore.SetAdditions(target.releaseName, target.String(), additions)
	}
}
