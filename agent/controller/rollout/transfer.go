package rollout

import (
	"math"
	"slices"
	"sync"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// transferTracker lets one commit move an object from one release to another without deleting it. It tracks which
// releases declare each object, and whether a release that is not rendered yet could declare it. An object is dropped
// when a release stops declaring it. A plan generation is a value of Controller.planGeneration.
// A transferTracker is safe for concurrent use.
type transferTracker struct {
	records recordStore
	// onOwnerChange is called for an object that one release stops declaring while another declares it.
	onOwnerChange func(kube.Key)

	mutex sync.Mutex
	// objectsByRelease holds the rendered objects of a release that is changing, and otherwise its deployed ones.
	// A release whose objects are not known has no entry.
	objectsByRelease map[kube.Release][]object.Rendered
	releasesByObject map[kube.Key][]kube.Release
	// incomingObjectsByRelease holds the objects that an incomplete or rolled-back change took over from other releases.
	incomingObjectsByRelease map[kube.Release][]kube.Key
	// pruneGenerationByRelease holds, for each release, the earliest plan generation whose dropped objects may not have
	// been pruned yet.
	pruneGenerationByRelease map[kube.Release]int
	// unrenderedGeneration is the highest plan generation with a change whose objects are not known, or -1.
	// Objects that were dropped in that generation or earlier must not be pruned. An object moves within one
	// commit, so an older change cannot be its destination.
	unrenderedGeneration int
}

func newTransferTracker(records recordStore, onOwnerChange func(kube.Key)) *transferTracker {
	return &transferTracker{
		records:                  records,
		onOwnerChange:            onOwnerChange,
		objectsByRelease:         map[kube.Release][]object.Rendered{},
		releasesByObject:         map[kube.Key][]kube.Release{},
		incomingObjectsByRelease: map[kube.Release][]kube.Key{},
		pruneGenerationByRelease: map[kube.Release]int{},
		unrenderedGeneration:     math.MaxInt,
	}
}

// suspendPruning prevents all pruning until the next call of setUnrenderedGeneration.
func (t *transferTracker) suspendPruning() { t.setUnrenderedGeneration(math.MaxInt) }

func (t *transferTracker) setUnrenderedGeneration(generation int) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.unrenderedGeneration = generation
}

// recordChange records that the release's inputs changed in generation. hasNothingToPrune is true if every object
// that earlier generations dropped has been pruned or transferred.
func (t *transferTracker) recordChange(id kube.Release, generation int, hasNothingToPrune bool) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if t.pruneGenerationByRelease[id] == 0 || hasNothingToPrune {
		t.pruneGenerationByRelease[id] = generation
	}
}

// setDeclaredObjects replaces the objects that the release declares.
func (t *transferTracker) setDeclaredObjects(id kube.Release, objects []object.Rendered) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	previous, isKnown := t.objectsByRelease[id]
	if !isKnown || !slices.EqualFunc(previous, objects, func(a, b object.Rendered) bool { return a.Key == b.Key }) {
		t.deleteDeclaredObjectsLocked(id)
		for _, declared := range objects {
			t.releasesByObject[declared.Key] = append(t.releasesByObject[declared.Key], id)
		}
	}
	t.objectsByRelease[id] = objects
}

// setObjectsUnknown records that the release's objects are not known, so none of them may be taken over.
func (t *transferTracker) setObjectsUnknown(id kube.Release) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.deleteDeclaredObjectsLocked(id)
}

// setIncomingObjects replaces the objects that the release has begun to take over from other releases.
func (t *transferTracker) setIncomingObjects(id kube.Release, keys []kube.Key) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(keys) == 0 {
		delete(t.incomingObjectsByRelease, id)
	} else {
		t.incomingObjectsByRelease[id] = keys
	}
}

func (t *transferTracker) deleteRelease(id kube.Release) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.deleteDeclaredObjectsLocked(id)
	delete(t.incomingObjectsByRelease, id)
	delete(t.pruneGenerationByRelease, id)
}

func (t *transferTracker) deleteDeclaredObjectsLocked(id kube.Release) {
	for _, declared := range t.objectsByRelease[id] {
		others := slices.DeleteFunc(t.releasesByObject[declared.Key], func(other kube.Release) bool { return other == id })
		if len(others) == 0 {
			delete(t.releasesByObject, declared.Key)
		} else {
			t.releasesByObject[declared.Key] = others
			t.onOwnerChange(declared.Key)
		}
	}
	delete(t.objectsByRelease, id)
}

// isRelinquished reports whether owner no longer exists or no longer declares the object. owner is the release that the
// live object's annotations name.
func (t *transferTracker) isRelinquished(key kube.Key, owner kube.Release) bool {
	if len(t.records.GetHistory(owner)) == 0 {
		return true
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	_, isKnown := t.objectsByRelease[owner]
	return isKnown && !slices.Contains(t.releasesByObject[key], owner)
}

// getViewFor returns the view of the tracker for an action on the release with this id.
func (t *transferTracker) getViewFor(id kube.Release) transferView {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return transferView{tracker: t, pruneGeneration: t.pruneGenerationByRelease[id]}
}

// transferView implements action.OwnershipIndex for one release.
type transferView struct {
	tracker         *transferTracker
	pruneGeneration int
}

// HasPendingRenders reports whether a release that is not rendered yet may declare one of the dropped objects.
func (v transferView) HasPendingRenders() bool {
	v.tracker.mutex.Lock()
	defer v.tracker.mutex.Unlock()
	return v.tracker.unrenderedGeneration >= v.pruneGeneration
}

// IsDeclaredByOther reports whether a release other than id declares the object, or has begun to take it over.
func (v transferView) IsDeclaredByOther(key kube.Key, id kube.Release) bool {
	v.tracker.mutex.Lock()
	defer v.tracker.mutex.Unlock()
	for other, keys := range v.tracker.incomingObjectsByRelease {
		if other != id && slices.Contains(keys, key) {
			return true
		}
	}
	return slices.ContainsFunc(v.tracker.releasesByObject[key], func(other kube.Release) bool { return other != id })
}

// HasReleaseIn reports whether a rendered or deployed release is installed into namespace.
func (v transferView) HasReleaseIn(namespace string) bool {
	v.tracker.mutex.Lock()
	defer v.tracker.mutex.Unlock()
	for id := range v.tracker.objectsByRelease {
		if id.Namespace == namespace {
			return true
		}
	}
	return false
}
