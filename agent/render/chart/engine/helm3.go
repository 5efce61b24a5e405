package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"helm.sh/helm/v3/pkg/chartutil"

	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/render/internal/helmtree"
)

const (
	// limitFailureTTL is how long runJob caches the failure of an input that exceeded renderLimits. The failure expires
	// because an overloaded machine or the result of a lookup may have been the cause.
	limitFailureTTL      = 10 * time.Minute
	maxLimitFailureCount = 10_000
	// maxInProcessBytes bounds the JSON of the manifests and values that are rendered without a worker.
	maxInProcessBytes = 64 << 10
)

// Helm3 is the Engine that renders as Helm 3 does.
type Helm3 struct {
	pool   *workerPool
	limits renderLimits
	// The key of limitFailures is the hash of the render's input.
	limitFailures *cache.LRU[limitFailure]
}

type limitFailure struct {
	err       error
	expiresAt time.Time
}

// NewHelm3 returns an engine that uses the worker pool of this process.
func NewHelm3() *Helm3 {
	return &Helm3{
		pool:          getSharedPool(),
		limits:        getDefaultLimits(),
		limitFailures: cache.NewLRU[limitFailure](maxLimitFailureCount),
	}
}

// Render implements Engine.
func (e *Helm3) Render(ctx context.Context, chart *Chart, request Request) (*Rendered, error) {
	rendered, err := e.renderRequest(ctx, chart, request, &lookupSession{cluster: request.Lookup})
	hasSecrets := request.GetMaskedValues != nil || rendered.LookupReturnedSecret
	if failure, ok := errors.AsType[templateError](err); ok && hasSecrets {
		err = e.redactTemplateError(ctx, chart, request, rendered, failure)
	}
	return rendered, err
}

// renderRequest renders chart once. Its error is not redacted, and may contain a secret.
func (e *Helm3) renderRequest(
	ctx context.Context, chart *Chart, request Request, lookups *lookupSession,
) (*Rendered, error) {
	rendered := &Rendered{APIChecks: map[string]bool{}, ProcessedChart: helmtree.CloneChart(chart.content, nil)}
	job, err := prepareJob(rendered, request)
	if err != nil {
		return rendered, err
	}
	result, err := e.runJob(ctx, chart, job, lookups)
	if err != nil {
		return &Rendered{}, err
	}
	rendered.Manifest = result.Manifest
	rendered.Hooks = result.Hooks
	rendered.Notes = result.Notes
	rendered.InvalidOutput = result.InvalidOutput
	rendered.UsedLookup = lookups.count > 0
	rendered.LookupReturnedSecret = lookups.foundSecret
	maps.Copy(rendered.APIChecks, result.APIChecks)
	switch {
	case lookups.err != nil:
		return rendered, templateError{lookups.err, lookupErrorPrefix}
	case result.Error == nil:
		return rendered, nil
	case result.ExecutedTemplates:
		return rendered, templateError{result.Error, result.Error.PublicPrefix}
	}
	return rendered, result.Error
}

// prepareJob processes the dependencies of the chart in rendered, and sets rendered.CRDs. It runs no template.
func prepareJob(rendered *Rendered, request Request) (job *renderJob, err error) {
	defer recoverRenderPanic(&err)
	chart := rendered.ProcessedChart
	if chart.Metadata.Type == "library" {
		return nil, fmt.Errorf("%s is a library chart, which cannot be installed; make it a dependency of another chart",
			chart.Name())
	}
	if err := chartutil.ProcessDependenciesWithMerge(chart, request.Values); err != nil {
		return nil, removeQuotedValues(err)
	}
	for _, crd := range chart.CRDObjects() {
		rendered.CRDs = append(rendered.CRDs, File{crd.Filename, crd.File.Data})
	}
	return newRenderJob(chart, request)
}

// recoverRenderPanic must be deferred. It omits the panic's text, which may contain values.
func recoverRenderPanic(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("rendering the chart failed with a panic of type %T", cause)
	}
}

// canRenderInProcess reports whether job is too small to need the limits of a worker process: chart is empty, job has
// no patches, and its values and manifests total at most maxInProcessBytes. A job with patches does not qualify,
// because each copy operation of a JSON patch can double an object.
func canRenderInProcess(chart *Chart, job *renderJob) bool {
	inputBytes := len(job.ValuesJSON)
	for _, manifest := range job.Manifests {
		inputBytes += len(manifest.ObjectJSON)
	}
	return chart.IsEmpty && len(job.Patches) == 0 && inputBytes <= maxInProcessBytes
}

// runJob renders job in this process or in a worker. It caches the failure of an input that exceeds a limit, so that
// retries do not keep a core busy.
func (e *Helm3) runJob(ctx context.Context, chart *Chart, job *renderJob, lookups *lookupSession) (*renderResult, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if canRenderInProcess(chart, job) {
		return job.runRender(lookups.newLookupFunc(ctx)), nil
	}
	input, err := json.Marshal(renderJob{
		Name: job.Name, Namespace: job.Namespace, Upgrade: job.Upgrade,
		ValuesJSON: job.ValuesJSON, Manifests: job.Manifests, Patches: job.Patches,
	})
	if err != nil {
		return nil, err
	}
	inputKey := chart.digest + cache.ComputeSHA256(input)
	if failure, ok := e.limitFailures.Get(inputKey); ok && time.Now().Before(failure.expiresAt) {
		return nil, failure.err
	}
	job.Limits = e.limits
	result, err := e.pool.runJob(ctx, job, lookups, chart.renderSlots)
	if _, exceededLimit := errors.AsType[limitError](err); exceededLimit {
		err = fmt.Errorf("chart %s %w", chart.content.Name(), err)
		e.limitFailures.Put(inputKey, limitFailure{err, time.Now().Add(limitFailureTTL)}, 1)
	}
	return result, err
}
