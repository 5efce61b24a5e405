package preview

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"strings"

	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
)

// documentHeader precedes the path of each document's template in a Helm manifest.
const documentHeader = "---\n# Source: "

// renderOutput is the result of one render of a release. It is immutable after it enters Workspace.outputCache.
type renderOutput struct {
	*engine.Rendered
	// chart is nil if it failed to load.
	chart   *chart.Chart
	request engine.Request

	objects []renderedObject
	crds    []crdSummary
	// assumedAPIs lists the APIs that the templates require and that no release provides.
	assumedAPIs []string
	// upgrade is the same release rendered as an upgrade. It is nil if the chart cannot distinguish an upgrade from an
	// install.
	upgrade *renderOutput

	err error
	// failedTemplate is the template whose output caused err, and invalidObject is the object that failed validation.
	// At most one of them is set.
	failedTemplate string
	invalidObject  *renderedObject
	// isRendered means that the templates succeeded, so that err, if it is set, concerns their objects.
	isRendered bool
	// mayBePlaceholderError means that err might not occur with the real secrets and the real cluster. A placeholder is
	// the dummy value that replaces a secret or cluster data in a render.
	mayBePlaceholderError bool
}

// objectRole is the part of a release to which an object belongs.
type objectRole int

const (
	roleManifest objectRole = iota
	// roleChartCRD is an object in a chart's crds/ directory.
	roleChartCRD
	roleHook
	// roleTestHook is a hook for helm test, which the agent never runs.
	roleTestHook
)

// renderedObject is an object with its origin.
type renderedObject struct {
	object.Rendered
	// sourceFile is the template or manifest file that produced the object.
	sourceFile string
	role       objectRole
	// declaredNamespace is empty if the object has no metadata.namespace.
	declaredNamespace string
}

// hasPlaceholderIdentity reports whether the object's type, namespace or name contains a placeholder.
func (o renderedObject) hasPlaceholderIdentity() bool {
	return strings.Contains(o.Group+o.Version+o.Kind+o.Namespace+o.Name, placeholder)
}

// loadChart returns the empty chart if source is nil.
func (w *Workspace) loadChart(ctx context.Context, source *chart.Source) (*chart.Chart, error) {
	if source == nil {
		return chart.GetEmptyChart(), nil
	}
	return w.charts.Load(ctx, source)
}

// renderRequest renders request, and validates the result as the agent does.
func (c *compiledCluster) renderRequest(ctx context.Context, loaded *chart.Chart, request engine.Request) *renderOutput {
	output := &renderOutput{chart: loaded, request: request}
	output.Rendered, output.err = c.workspace.charts.Render(ctx, loaded, request)
	output.isRendered = output.err == nil
	if output.err != nil {
		output.failedTemplate = engine.GetRenderError(output.err).Template
	}
	output.parseObjects()
	for _, rendered := range output.objects {
		if rendered.Is(kube.CRDs) && rendered.role != roleTestHook {
			output.crds = append(output.crds, summarizeCRD(rendered.Rendered))
		}
	}
	if output.err == nil {
		output.invalidObject, output.err = c.validateObjects(output.objects)
	}
	if output.err == nil {
		output.err = action.ValidateRecordSize(output.Rendered, request)
	}
	return output
}

// validateObjects returns the first invalid object of the manifest, and its error. It skips objects whose identity
// contains a placeholder, because their real identity is unknown.
func (c *compiledCluster) validateObjects(objects []renderedObject) (*renderedObject, error) {
	candidates := slices.DeleteFunc(slices.Clone(objects), func(rendered renderedObject) bool {
		return rendered.role != roleManifest || rendered.hasPlaceholderIdentity()
	})
	normalized := make([]object.Rendered, len(candidates))
	for i, rendered := range candidates {
		normalized[i] = rendered.Rendered
		normalized[i].Key = c.catalog.normalizeKey(rendered.Key)
	}
	err := object.Validate(normalized)
	if err == nil {
		return nil, nil
	}
	// Validate stops at the first invalid object, which is therefore the last object of the shortest invalid prefix.
	index := sort.Search(len(normalized)-1, func(i int) bool { return object.Validate(normalized[:i+1]) != nil })
	return &candidates[index], err
}

// parseObjects sets r.objects from the CRDs, the manifest and the hooks.
func (r *renderOutput) parseObjects() {
	for _, file := range r.CRDs {
		r.parseFile(file.Name, string(file.Data), roleChartCRD)
	}
	for _, document := range strings.Split("\n"+r.Manifest, "\n"+documentHeader)[1:] {
		sourceFile, text, _ := strings.Cut(document, "\n")
		r.parseFile(sourceFile, text+"\n", roleManifest)
	}
	for _, hook := range r.ListHooks() {
		role := roleHook
		if hook.IsTest {
			role = roleTestHook
		}
		r.parseFile(hook.Template, hook.Manifest, role)
	}
}

// parseFile appends the objects in text to r.objects, and records the first error in r.err.
func (r *renderOutput) parseFile(sourceFile, text string, role objectRole) {
	parse := object.Parse
	if role == roleHook || role == roleTestHook {
		parse = object.ParseHook
	}
	const noDefaultNamespace = ""
	objects, err := parse("# Source: "+sourceFile+"\n"+strings.TrimPrefix(text, "---\n"), noDefaultNamespace)
	if err != nil && r.err == nil && role != roleTestHook {
		r.err = err
		r.failedTemplate = sourceFile
	}
	for _, parsed := range objects {
		declaredNamespace := parsed.Namespace
		parsed.Namespace = cmp.Or(declaredNamespace, r.request.Namespace)
		r.objects = append(r.objects, renderedObject{parsed, sourceFile, role, declaredNamespace})
	}
}

// isFinished returns false if the render did not start, or if its worker crashed or exceeded a limit.
func (r *renderOutput) isFinished() bool { return r.ProcessedChart != nil }

// hasDefiniteError reports whether the render failed, and placeholders cannot be the only cause.
func (r *renderOutput) hasDefiniteError() bool { return r.err != nil && !r.mayBePlaceholderError }

// listAppliedObjects returns the objects that the agent would apply.
func (r *renderOutput) listAppliedObjects() []renderedObject {
	return slices.DeleteFunc(slices.Clone(r.objects), func(rendered renderedObject) bool {
		return rendered.role == roleTestHook
	})
}

// listObjectsWithKnownIdentity returns the applied objects whose identity contains no placeholder.
func (r *renderOutput) listObjectsWithKnownIdentity() []renderedObject {
	return slices.DeleteFunc(r.listAppliedObjects(), renderedObject.hasPlaceholderIdentity)
}
