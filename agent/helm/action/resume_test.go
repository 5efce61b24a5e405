package action

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
)

func TestResumeAfterCancellationRepeatsNoHook(t *testing.T) {
	shop := newTestRelease(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var startCount atomic.Int32
	deployReturned := make(chan struct{})
	shop.onPodStart(func(name string) error {
		startCount.Add(1)
		if name == "notify" {
			cancel()
			<-deployReturned
		}
		return nil
	})
	rendered := shop.renderChart(newChartFiles(
		formatConfigMap("settings", "new"),
		formatHookPod("migrate", "pre-install", "app"),
		formatHookPod("notify", "post-install", "app"),
	))
	_, err := testEngine.Deploy(ctx, shop.newRequest(), rendered)
	close(deployReturned)
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("the error is %v, expected context.Canceled", err)
	}
	shop.assertHistory("1 failed")
	metadata := shop.getHistory().Last().Metadata
	if metadata.Failure != "" || !slices.Equal(metadata.CompletedHookEvents, []storage.HookEvent{"pre-install"}) {
		t.Errorf("the metadata is %+v, expected no failure and a completed pre-install event", metadata)
	}

	_, err = testEngine.Resume(t.Context(), shop.newRequest())
	shop.requireNoError(err)
	shop.assertHistory("1 deployed")
	if count := startCount.Load(); count != 2 {
		t.Errorf("%d hook pods started, expected 2", count)
	}
}

func TestResumeAfterAFailedHookRunsItAgainWithTheStoredManifest(t *testing.T) {
	shop := newTestRelease(t)
	var startCount atomic.Int32
	shop.onPodStart(func(string) error {
		if startCount.Add(1) == 1 {
			return errors.New("the first run fails")
		}
		return nil
	})
	_, err := shop.deploy(formatConfigMap("random", "{{ randAlpha 16 }}"), formatHookPod("notify", "post-install", "app"))
	shop.assertErrorContains(err, "post-install hook")
	randomValue := kube.NestedString(shop.getObject(kube.ConfigMaps, "random").Object, "data", "value")

	_, err = testEngine.Resume(t.Context(), shop.newRequest())
	shop.requireNoError(err)
	shop.assertHistory("1 deployed")
	shop.assertConfigMaps(map[string]string{"random": randomValue})
	if metadata := shop.getHistory().Last().Metadata; metadata.Failure != "" || metadata.FailureCount != 0 {
		t.Errorf("the metadata is %+v, expected no failure", metadata)
	}
}
