package engine

import (
	"strings"
	"testing"
	"time"

	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/agent/render/patch"
)

func getWorkerCount(pool *workerPool) int {
	pool.mutex.Lock()
	defer pool.mutex.Unlock()
	return pool.workerCount
}

func TestThePoolSizeFollowsThePolicyAndTheLoad(t *testing.T) {
	for name, testCase := range map[string]struct {
		load                                  poolLoad
		expectedLowMemory, expectedThroughput int
	}{
		"no jobs":         {poolLoad{meanCPUTime: time.Second}, 0, 0},
		"first jobs":      {poolLoad{jobCount: 16, workerDemand: 4}, 1, 4},
		"a short backlog": {poolLoad{jobCount: 16, workerDemand: 4, meanCPUTime: 5 * time.Millisecond}, 1, 4},
		"a long backlog":  {poolLoad{jobCount: 16, workerDemand: 4, meanCPUTime: 50 * time.Millisecond}, 4, 4},
		"two slow jobs":   {poolLoad{jobCount: 16, workerDemand: 6, slowJobCount: 2}, 3, 6},
		"only a slow job": {poolLoad{jobCount: 1, workerDemand: 1, slowJobCount: 1}, 1, 1},
	} {
		lowMemory := lowMemoryPolicy.getTargetSize(testCase.load)
		throughput := throughputPolicy.getTargetSize(testCase.load)
		if lowMemory != testCase.expectedLowMemory || throughput != testCase.expectedThroughput {
			t.Errorf("%s: %d and %d workers, expected %d and %d",
				name, lowMemory, throughput, testCase.expectedLowMemory, testCase.expectedThroughput)
		}
	}
}

func TestEndlessRendersDoNotBlockAnotherRenderUnderTheLowMemoryPolicy(t *testing.T) {
	engine := newEngineWithPool(3, maxMemoryBudgetBytes)
	engine.pool.policy = lowMemoryPolicy
	for range 2 {
		startRender(t, engine, charttest.LookupAction+endlessLoop).waitForLookup(t)
	}
	assertSimpleRenderSucceeds(t, engine)
}

func TestTheLastWorkerExitsAfterAnIntervalWithoutRenders(t *testing.T) {
	engine := newEngineWithPool(1, maxMemoryBudgetBytes)
	engine.pool.policy.shrinkInterval = time.Hour
	assertSimpleRenderSucceeds(t, engine)
	for index, expectedCount := range []int{1, 0} {
		engine.pool.stopSurplusWorkers()
		if workerCount := getWorkerCount(engine.pool); workerCount != expectedCount {
			t.Fatalf("%d workers after interval %d, expected %d", workerCount, index, expectedCount)
		}
	}
	assertSimpleRenderSucceeds(t, engine)
}

func TestOnlySmallUnpatchedManifestsRenderWithoutAWorker(t *testing.T) {
	jsonPatch := patch.Patch{Patch: "[{op: add, path: /extra, value: 1}]", Target: &patch.Target{Kind: "Widget"}}
	metadata := &helmchart.Metadata{Name: "manifests"}
	emptyChart := NewChart(&helmchart.Chart{Metadata: metadata}, "empty")
	emptyChart.IsEmpty = true
	for name, testCase := range map[string]struct {
		text                string
		patches             []patch.Patch
		expectedWorkerCount int
	}{
		"small":   {"x", nil, 0},
		"large":   {strings.Repeat("x", maxInProcessBytes), nil, 1},
		"patched": {"x", []patch.Patch{jsonPatch}, 1},
	} {
		engine := newEngineWithPool(1, maxMemoryBudgetBytes)
		object := map[string]any{
			"apiVersion": "example.com/v1", "kind": "Widget", "metadata": map[string]any{"name": "a"}, "text": testCase.text,
		}
		request := Request{Manifests: []Manifest{{"manifests/a.yaml", object}}, Patches: testCase.patches}
		rendered, err := engine.Render(t.Context(), emptyChart, request)
		charttest.RequireNoError(t, err)
		charttest.AssertContains(t, rendered.Manifest, "text: x")
		if workerCount := getWorkerCount(engine.pool); workerCount != testCase.expectedWorkerCount {
			t.Errorf("%s: %d workers, expected %d", name, workerCount, testCase.expectedWorkerCount)
		}
	}
}
