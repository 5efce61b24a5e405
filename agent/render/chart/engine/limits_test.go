package engine

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"helm.sh/helm/v3/pkg/chart/loader"

	"cairn.dev/cairn/agent/render/internal/charttest"

	"cairn.dev/cairn/agent/retry"
)

const endlessLoop = `{{ range 9000000000000000000 }}{{ end }}`

// newTestChart returns a chart with one ConfigMap, whose data.out is template.
func newTestChart(t *testing.T, name, template string) *Chart {
	t.Helper()
	content, err := loader.LoadDir(charttest.NewChart(name, "1.0.0", template).WriteTempDir(t))
	charttest.RequireNoError(t, err)
	return NewChart(content, name+template)
}

// newEngineWithPool returns an engine with a pool of its own, a parallelism of 1, and time limits that no test reaches.
func newEngineWithPool(renderSlotCount int, memoryBudgetBytes int64) *Helm3 {
	engine := NewHelm3()
	engine.pool = newWorkerPool(1, renderSlotCount, memoryBudgetBytes)
	engine.limits.CPUTime, engine.limits.Timeout = time.Hour, time.Hour
	return engine
}

func assertSimpleRenderSucceeds(t *testing.T, engine *Helm3) {
	t.Helper()
	rendered, err := engine.Render(t.Context(), newTestChart(t, "simple", "{{ add 1 2 }}"), Request{})
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, rendered.Manifest, "out: 3")
}

// backgroundRender is an endless render that runs until its test ends.
type backgroundRender struct {
	// lookupCalls receives a value for each lookup.
	lookupCalls chan struct{}
	done        chan struct{}
}

// waitForLookup fails the test if the render returns before its next lookup.
func (render *backgroundRender) waitForLookup(t *testing.T) {
	t.Helper()
	select {
	case <-render.lookupCalls:
	case <-render.done:
		t.Fatal("the background render returned before its lookup")
	}
}

func startRender(t *testing.T, engine *Helm3, template string) *backgroundRender {
	return startChartRender(t, engine, newTestChart(t, "background", template))
}

func startChartRender(t *testing.T, engine *Helm3, chart *Chart) *backgroundRender {
	render := &backgroundRender{lookupCalls: make(chan struct{}, 10), done: make(chan struct{})}
	t.Cleanup(func() { <-render.done })
	go func() {
		defer close(render.done)
		request := Request{Lookup: charttest.CallbackLookup(func() { render.lookupCalls <- struct{}{} })}
		if _, err := engine.Render(t.Context(), chart, request); !errors.Is(err, context.Canceled) {
			t.Errorf("the background render returned %v, expected it to be canceled", err)
		}
	}()
	return render
}

func TestAnUnboundedTemplateFailsOnlyItsOwnRender(t *testing.T) {
	const memoryError, cpuError, crashError = "memory limit of 128 MiB", "CPU time limit", "crashes the renderer"
	for _, testCase := range []struct{ name, template, expectedError string }{
		{"until", `{{ until 2147483647 | len }}`, memoryError},
		{"untilStep", `{{ untilStep 0 (int .Values.count) 1 | len }}`, memoryError},
		{"seq", `{{ seq (int .Values.count) | len }}`, memoryError},
		{"repeat", `{{ repeat (int .Values.count) "x" | len }}`, memoryError},
		{"indent", `{{ indent (int .Values.count) "x" | len }}`, memoryError},
		{"doubling string", `{{ $text := "x" }}{{ range 64 }}{{ $text = print $text $text }}{{ end }}`, memoryError},
		{"range over an integer", endlessLoop, cpuError},
		{"nested ranges", `{{ $items := until 9999 }}{{ range $items }}{{ range $items }}{{ range $items }}` +
			`{{ end }}{{ end }}{{ end }}`, cpuError},
		{
			"doubling list",
			`{{ $items := list }}{{ range 64 }}{{ $items = list $items $items }}{{ end }}{{ toJson $items }}`,
			"limit of",
		},
		{"recursive tpl", `{{ tpl .Values.recursive . }}`, "calls itself"},
		{"recursive template", `{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}`, crashError},
		{"cyclic map", `{{ $map := dict }}{{ set $map "self" $map }}`, crashError},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			engine := NewHelm3()
			engine.limits.MemoryBytes = 128 << 20
			engine.limits.Timeout = time.Hour
			if testCase.expectedError == cpuError {
				engine.limits.CPUTime = 200 * time.Millisecond
			}
			request := Request{Values: charttest.DecodeYAML(t, "{count: 2147483647, recursive: '{{ tpl .Values.recursive . }}'}")}
			_, err := engine.Render(t.Context(), newTestChart(t, "app", testCase.template), request)
			charttest.AssertErrorContains(t, err, testCase.expectedError)
			if retry.IsTransient(err) {
				t.Errorf("%v is transient, expected a permanent error", err)
			}
			assertSimpleRenderSucceeds(t, engine)
		})
	}
}

func TestOutputOverTheLimitNamesItsTemplate(t *testing.T) {
	_, err := NewHelm3().Render(t.Context(), newTestChart(t, "app", `{{ repeat 34000000 "x" }}`), Request{})
	charttest.AssertErrorContains(t, err, "app/templates/cm.yaml", "output limit of 32 MiB")
}

func TestIncludesMayNestAsDeepAsHelmAllows(t *testing.T) {
	const template = `{{ define "recurse" }}{{ if gt . 0 }}{{ include "recurse" (sub . 1) }}{{ else }}bottom{{ end }}{{ end }}` +
		`{{ include "recurse" 990 }}`
	rendered, err := NewHelm3().Render(t.Context(), newTestChart(t, "app", template), Request{})
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, rendered.Manifest, "out: bottom")
}

func TestAnInputThatExceededALimitIsNotRenderedAgain(t *testing.T) {
	engine := NewHelm3()
	engine.limits.CPUTime = 200 * time.Millisecond
	engine.limits.Timeout = time.Hour
	chart := newTestChart(t, "app", charttest.LookupAction+"{{ if .Values.loop }}"+endlessLoop+"{{ end }}")
	var renderCount atomic.Int32
	request := Request{
		Values: charttest.DecodeYAML(t, "loop: true"),
		Lookup: charttest.CallbackLookup(func() { renderCount.Add(1) }),
	}
	for range 2 {
		_, err := engine.Render(t.Context(), chart, request)
		charttest.AssertErrorContains(t, err, "CPU time limit")
	}
	request.Values = charttest.DecodeYAML(t, "loop: false")
	_, err := engine.Render(t.Context(), chart, request)
	charttest.RequireNoError(t, err)
	if renderCount.Load() != 2 {
		t.Errorf("the templates ran %d times, expected once for each of 2 inputs", renderCount.Load())
	}
}

func TestEndlessRendersDoNotBlockAnotherRender(t *testing.T) {
	engine := newEngineWithPool(3, maxMemoryBudgetBytes)
	for range 2 {
		startRender(t, engine, charttest.LookupAction+endlessLoop).waitForLookup(t)
	}
	assertSimpleRenderSucceeds(t, engine)
}

func TestEndlessRendersDoNotBlockAnotherReleaseOfTheirChart(t *testing.T) {
	engine := newEngineWithPool(maxConcurrentRenders, maxMemoryBudgetBytes)
	chart := newTestChart(t, "app", charttest.LookupAction+"{{ if not .Values.finite }}"+endlessLoop+"{{ end }}done")
	for range cap(chart.renderSlots) {
		startChartRender(t, engine, chart).waitForLookup(t)
	}
	rendered, err := engine.Render(t.Context(), chart, Request{Values: charttest.DecodeYAML(t, "finite: true")})
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, rendered.Manifest, "out: done")
}

func TestAnEndlessRenderIsPreemptedFromTheLastSlotAndStartsAgain(t *testing.T) {
	engine := newEngineWithPool(1, maxMemoryBudgetBytes)
	render := startRender(t, engine, charttest.LookupAction+endlessLoop)
	render.waitForLookup(t)
	assertSimpleRenderSucceeds(t, engine)
	render.waitForLookup(t)
	assertSimpleRenderSucceeds(t, engine)
}

func TestTheLargestFirstAttemptIsEvictedWhenThePoolIsOverItsMemoryBudget(t *testing.T) {
	const parallelism, renderSlotCount, memoryBudgetBytes = 1, 3, 100
	pool := newWorkerPool(parallelism, renderSlotCount, memoryBudgetBytes)
	var evictedNames []string
	reportMemory := func(name string, isRetry bool, memoryBytes int64) {
		attempt := &renderAttempt{isRetry: isRetry, cancel: func(error) { evictedNames = append(evictedNames, name) }}
		pool.recordUsage(attempt, resourceUsage{MemoryBytes: memoryBytes})
	}
	reportMemory("large", false, 70)
	reportMemory("small", false, 30)
	if len(evictedNames) > 0 {
		t.Errorf("%q were evicted within the budget, expected none", evictedNames)
	}
	reportMemory("tiny", false, 1)
	reportMemory("retry of large", true, 70)
	if expected := []string{"large", "small"}; !slices.Equal(evictedNames, expected) {
		t.Errorf("%q were evicted, expected %q", evictedNames, expected)
	}
}

// The memory pressure is simulated. With real allocations, the order of the workers' usage reports decides whether a
// second render is evicted too, and that render would wait for the retry slot that the endless render holds.
func TestARenderThatIsEvictedForMemoryStartsAgain(t *testing.T) {
	const memoryBudgetBytes = 1 << 40
	engine := newEngineWithPool(3, memoryBudgetBytes)
	render := startRender(t, engine, charttest.LookupAction+endlessLoop)
	render.waitForLookup(t)
	simulatedRetry := &renderAttempt{isRetry: true}
	engine.pool.recordUsage(simulatedRetry, resourceUsage{MemoryBytes: memoryBudgetBytes})
	render.waitForLookup(t)
	engine.pool.recordUsage(simulatedRetry, resourceUsage{})
	assertSimpleRenderSucceeds(t, engine)
}

func TestAKilledWorkerIsReplaced(t *testing.T) {
	engine := newEngineWithPool(1, maxMemoryBudgetBytes)
	assertSimpleRenderSucceeds(t, engine)
	worker := <-engine.pool.idleWorkers
	worker.killProcess()
	engine.pool.idleWorkers <- worker
	if _, err := engine.Render(t.Context(), newTestChart(t, "app", "text"), Request{}); !retry.IsTransient(err) {
		t.Errorf("the error is %v, expected a transient error", err)
	}
	assertSimpleRenderSucceeds(t, engine)
}

func TestATimeoutIsTransientOnlyIfLookupsWereSlow(t *testing.T) {
	for name, testCase := range map[string]struct {
		lookups           lookupSession
		expectedTransient bool
	}{
		"no lookups":          {lookupSession{}, false},
		"slow lookups":        {lookupSession{count: 4, totalLatency: 59 * time.Second}, true},
		"a loop over lookups": {lookupSession{count: 30_000, totalLatency: 59 * time.Second}, false},
	} {
		if err := newTimeoutError(time.Minute, &testCase.lookups); retry.IsTransient(err) != testCase.expectedTransient {
			t.Errorf("%s: the error is %v, expected transient to be %t", name, err, testCase.expectedTransient)
		}
	}
}

func TestARenderIsStoppedAtTheTimeout(t *testing.T) {
	engine := NewHelm3()
	engine.limits.Timeout = 100 * time.Millisecond
	_, err := engine.Render(t.Context(), newTestChart(t, "app", endlessLoop), Request{})
	charttest.AssertErrorContains(t, err, "chart app did not render within 100ms")
}
