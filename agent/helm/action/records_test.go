package action

import (
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
)

func TestSecretWithoutHelmLabelsIsAPermanentErrorThatNamesTheFix(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "old"))
	const secretName = "sh.helm.release.v1.shop.v2"
	_, err := adminClient.Create(t.Context(), kube.Secrets, kube.Secrets.NewObject(shop.id.Namespace, secretName))
	shop.requireNoError(err)

	_, err = shop.deploy(formatConfigMap("settings", "new"))
	shop.assertErrorContains(err, shop.id.Namespace+"/"+secretName, "without Helm's labels", "delete the Secret")
	if errors.Is(err, storage.ErrHistoryChanged) || retry.IsTransient(err) {
		t.Errorf("the error %q is retryable, expected a permanent error", err)
	}
	shop.assertConfigMaps(map[string]string{"settings": "old"})

	_, err = adminClient.Delete(t.Context(), kube.Secrets, shop.id.Namespace, secretName, metav1.DeleteOptions{})
	shop.requireNoError(err)
	shop.mustDeploy(formatConfigMap("settings", "new"))
	shop.assertHistory("1 superseded", "2 deployed")
}

func (r *testRelease) assertHistoryChanged(err error, substring string) {
	r.t.Helper()
	if !errors.Is(err, storage.ErrHistoryChanged) {
		r.t.Fatalf("the error is %v, expected ErrHistoryChanged", err)
	}
	r.assertErrorContains(err, substring)
}

func TestStaleHistoryReturnsErrHistoryChanged(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "first"))
	staleRender := shop.renderChart(newChartFiles(formatConfigMap("settings", "stale")))
	staleRequest := shop.newRequest()
	shop.mustDeploy(formatConfigMap("settings", "second"))

	_, err := testEngine.Deploy(t.Context(), staleRequest, staleRender)
	shop.assertHistoryChanged(err, "shop.v2 was created")
	err = testEngine.UpdateMetadata(t.Context(), staleRequest, *staleRequest.History.Last().Metadata)
	shop.assertHistoryChanged(err, "shop.v1 was modified")
	record, err := testEngine.Store.LoadRecord(t.Context(), shop.id, 2)
	shop.requireNoError(err)
	shop.assertHistoryChanged(testEngine.Store.CreateRecord(t.Context(), record), "shop.v2 was created")
	shop.assertConfigMaps(map[string]string{"settings": "second"})
}

func TestDeletionOfThePendingRecordStopsTheRollout(t *testing.T) {
	shop := newTestRelease(t)
	shop.onPodStart(func(string) error {
		err := testEngine.Store.DeleteRecord(t.Context(), shop.id, 1)
		<-t.Context().Done()
		return err
	})
	_, err := shop.deploy(formatConfigMap("settings", "new"), formatHookPod("migrate", "pre-install", "app"))

	shop.assertHistoryChanged(err, "shop.v1 was deleted")
	shop.assertConfigMaps(map[string]string{"settings": ""})
}

func TestMetadataUpdateKeepsTheRevisionAuthentic(t *testing.T) {
	shop := newTestRelease(t)
	shop.mustDeploy(formatConfigMap("settings", "old"))
	metadata := *shop.getHistory().Last().Metadata
	metadata.Policy.Paused = true
	shop.requireNoError(testEngine.UpdateMetadata(t.Context(), shop.newRequest(), metadata))

	shop.assertHistory("1 deployed")
	if revision := shop.getHistory().FindCurrentDeployed(); revision == nil || !revision.Metadata.Policy.Paused {
		t.Errorf("the current revision is %+v, expected an authentic one that is paused", revision)
	}
}
