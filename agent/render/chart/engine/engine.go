// Package engine renders a loaded chart into a release's objects.
//
// Engine is the interface, and Helm3 implements it. Templates run in a pool of worker processes, which enforces limits
// on their memory, CPU time and duration (see renderLimits).
package engine

import (
	"context"

	helmchart "helm.sh/helm/v3/pkg/chart"
)

// Engine renders charts. An implementation is safe for concurrent use, also with one Chart.
type Engine interface {
	// Render never returns a nil result. If the templates fail, the result still has its CRDs and APIChecks, because
	// a missing API may be the cause. If the render does not finish, the result is empty.
	//
	// If the templates could read a secret, the error contains no text that is derived from it.
	Render(ctx context.Context, chart *Chart, request Request) (*Rendered, error)
}

// Chart is a chart with all its dependencies, as the input of an Engine.
type Chart struct {
	// IsEmpty means that the chart has no templates, values or schema. See canRenderInProcess.
	IsEmpty bool

	content *helmchart.Chart
	digest  string
	// renderSlots is the semaphore that limits the concurrent renders of this chart. See workerPool.
	renderSlots chan struct{}
}

// NewChart wraps content, which must not be modified afterwards. digest identifies content in caches.
func NewChart(content *helmchart.Chart, digest string) *Chart {
	return &Chart{content: content, digest: digest, renderSlots: make(chan struct{}, getParallelism())}
}
