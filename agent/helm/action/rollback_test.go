package action

import (
	"errors"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/helm/storage"
)

func TestRollbackRestoresObjectsAndPrunesAddedObjectsDespitePendingRenders(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("changed", "old"), formatConfigMap("dropped", "old"))
	targetInputs := shop.desired.Inputs
	_, err := shop.deploy(formatConfigMap("changed", "new"), formatConfigMap("added", "new"), formatJob("check", "crash"))
	shop.assertErrorContains(err, "check")
	shop.assertConfigMaps(map[string]string{"changed": "new", "added": "new", "dropped": "old"})

	shop.peers.hasPendingRenders = true
	failedUpgrade := &storage.FailedUpgrade{Desired: shop.desired, Cause: "the Job failed"}
	_, err = testEngine.RollBack(t.Context(), shop.newRequest(), 1, nil, failedUpgrade)
	shop.requireNoError(err)

	shop.assertHistory("1 superseded", "2 failed", "3 deployed")
	shop.assertConfigMaps(map[string]string{"changed": "old", "added": "", "dropped": "old"})
	metadata := shop.getHistory().Last().Metadata
	if metadata.Action != storage.Rollback || metadata.Desired.Inputs != targetInputs || metadata.Unready {
		t.Errorf("the metadata is %+v, expected a ready rollback to %+v", metadata, targetInputs)
	}
	if actual := metadata.RolledBackUpgrade; actual == nil || actual.Desired != shop.desired {
		t.Errorf("the rolled back upgrade is %+v, expected %+v", actual, failedUpgrade)
	}
}

func TestRollbackSucceedsAndRecordsObjectsThatAreNotReady(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatJob("check", "app"))
	targetMetadata := shop.getHistory().Last().Metadata
	shop.mustDeploy(formatConfigMap("settings", "new"))
	shop.onPodStart(func(string) error { return errors.New("the Job fails") })

	failedUpgrade := &storage.FailedUpgrade{Cause: "upgrade error"}
	_, err := testEngine.RollBack(t.Context(), shop.newRequest(), 1, targetMetadata, failedUpgrade)
	shop.requireNoError(err)
	shop.assertHistory("1 superseded", "2 superseded", "3 deployed")
	metadata := shop.getHistory().Last().Metadata
	if cause := metadata.RolledBackUpgrade.Cause; !metadata.Unready || !strings.HasPrefix(cause, "upgrade error; ") {
		t.Errorf("Unready is %t and the cause is %q, expected true and both errors", metadata.Unready, cause)
	}
}

func TestRollbackToAnOutdatedOrDeletedRevisionReturnsErrNoRollbackSource(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "old"))
	shop.mustDeploy(formatConfigMap("settings", "new"))
	assertRollbackFails := func() {
		t.Helper()
		if _, err := testEngine.RollBack(t.Context(), shop.newRequest(), 1, nil, nil); !errors.Is(err, ErrNoRollbackSource) {
			t.Errorf("the error is %v, expected ErrNoRollbackSource", err)
		}
	}
	assertRollbackFails() // Revision 1 is older than the checkpoint, so it is not authentic.
	shop.requireNoError(testEngine.Store.DeleteRecord(t.Context(), shop.id, 1))
	assertRollbackFails()
	shop.assertHistory("2 deployed")
}
