package status

import (
	"iter"
	"maps"
	"slices"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// An addition lists the fields that another field manager has added to an object, and that git does not declare.

// maxAdditionCount bounds the size of ReleaseStatus.Additions.
const maxAdditionCount = 20

// setAdditions replaces the additions of one object of the named release.
func (w *Writer) setAdditions(releaseName, object string, additions []v1alpha1.Addition) {
	if len(additions) == 0 && !w.hasAdditions(releaseName) {
		return
	}
	release := w.trackRelease(releaseName)
	if len(additions) == 0 {
		delete(release.additionsByObject, object)
	} else {
		release.additionsByObject[object] = additions
	}
	w.updateAdditionList(releaseName, release)
}

// retainAdditions removes the named release's additions for every object that is not in retainedObjects.
func (w *Writer) retainAdditions(releaseName string, retainedObjects iter.Seq[string]) {
	if !w.hasAdditions(releaseName) {
		return
	}
	isRetained := map[string]bool{}
	for object := range retainedObjects {
		isRetained[object] = true
	}
	release := w.trackRelease(releaseName)
	maps.DeleteFunc(release.additionsByObject, func(object string, _ []v1alpha1.Addition) bool {
		return !isRetained[object]
	})
	w.updateAdditionList(releaseName, release)
}

// hasAdditions reports whether the named release has any addition. It does not add the release to w.releases.
func (w *Writer) hasAdditions(releaseName string) bool {
	if release := w.releases[releaseName]; release != nil {
		return len(release.additionsByObject) > 0
	}
	stored, _ := w.options.Cache.Releases.Get(releaseName)
	return !w.hasAllReleases && len(stored.Status.Additions) > 0
}

// updateAdditionList recomputes the additions in the desired status, and queues a write if they have changed.
func (w *Writer) updateAdditionList(releaseName string, release *trackedRelease) {
	var additions []v1alpha1.Addition
	for _, object := range slices.Sorted(maps.Keys(release.additionsByObject)) {
		additions = append(additions, release.additionsByObject[object]...)
	}
	additions = additions[:min(len(additions), maxAdditionCount)]
	if !slices.Equal(additions, release.desired.Additions) {
		release.desired.Additions = additions
		w.throttledQueue.AddAfter(releaseName, debounceInterval)
	}
}

func groupAdditionsByObject(additions []v1alpha1.Addition) map[string][]v1alpha1.Addition {
	byObject := map[string][]v1alpha1.Addition{}
	for _, addition := range additions {
		byObject[addition.Object] = append(byObject[addition.Object], addition)
	}
	return byObject
}
