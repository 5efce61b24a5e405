package action

import (
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"cairn.dev/cairn/agent/kube"
)

func TestUninstallDeletesObjectsAndRecordsExceptKeptAndTransferredObjects(t *testing.T) {
	shop := newTestRelease(t)
	const keptConfigMap = `apiVersion: v1
kind: ConfigMap
metadata: {name: kept, annotations: {helm.sh/resource-policy: keep}}
data: {value: old}`
	shop.mustDeploy(formatConfigMap("deleted", "old"), formatConfigMap("transferred", "old"), keptConfigMap)
	shop.peers.declaredKeys = []kube.Key{kube.ConfigMaps.NewKey(shop.id.Namespace, "transferred")}
	shop.requireNoError(testEngine.Uninstall(t.Context(), shop.newRequest(), false /* isApproved */))

	shop.assertHistory()
	shop.assertConfigMaps(map[string]string{"deleted": "", "transferred": "old", "kept": "old"})
	if _, isReported := shop.events.retainedKeys.Load(kube.ConfigMaps.NewKey(shop.id.Namespace, "kept")); !isReported {
		t.Error("the ConfigMap kept was not reported, expected it to be reported as retained")
	}
}

func TestUninstallWithAClaimRequiresApprovalAndRetainsTheClaim(t *testing.T) {
	shop := newTestRelease(t)
	shop.desired.Options.Wait = false
	shop.mustDeploy(formatConfigMap("settings", "old"), `apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}`)
	claimKey := kube.PersistentVolumeClaims.NewKey(shop.id.Namespace, "data")

	err := testEngine.Uninstall(t.Context(), shop.newRequest(), false /* isApproved */)
	if approvalErr, _ := errors.AsType[ApprovalRequiredError](err); !slices.Equal(approvalErr.Claims, []kube.Key{claimKey}) {
		t.Fatalf("the error is %v, expected an ApprovalRequiredError for %s", err, claimKey)
	}
	shop.assertHistory("1 deployed")

	shop.requireNoError(testEngine.Uninstall(t.Context(), shop.newRequest(), true /* isApproved */))
	shop.assertHistory()
	shop.assertConfigMaps(map[string]string{"settings": ""})
	if claim := shop.getObject(kube.PersistentVolumeClaims, "data"); claim == nil || claim.GetDeletionTimestamp() != nil {
		t.Error("the claim was deleted, expected it to be retained")
	}
}

func TestUninstallResumesAfterAFailedPreDeleteHook(t *testing.T) {
	shop := newTestRelease(t)
	var startCount atomic.Int32
	shop.onPodStart(func(string) error {
		if startCount.Add(1) == 1 {
			return errors.New("the first run fails")
		}
		return nil
	})
	shop.mustDeploy(formatConfigMap("settings", "old"), formatHookPod("backup", "pre-delete", "app"))

	shop.assertErrorContains(testEngine.Uninstall(t.Context(), shop.newRequest(), false /* isApproved */), "pre-delete hook")
	shop.assertHistory("1 uninstalling")
	shop.assertConfigMaps(map[string]string{"settings": "old"})

	shop.requireNoError(testEngine.Uninstall(t.Context(), shop.newRequest(), false /* isApproved */))
	shop.assertHistory()
	shop.assertConfigMaps(map[string]string{"settings": ""})
}
