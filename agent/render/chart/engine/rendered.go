package engine

import (
	"path"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/render/internal/helmtree"
)

// Rendered is the output of a render.
type Rendered struct {
	// Manifest holds the objects other than hooks, in install order, as Helm stores them.
	Manifest string
	Hooks    []*release.Hook
	Notes    string
	// CRDs holds the files in crds/ of the chart and its enabled subcharts.
	CRDs []File
	// APIChecks maps the argument of each call to .Capabilities.APIVersions.Has to its result.
	APIChecks map[string]bool
	// UsedLookup reports that a template called lookup, whether or not it found an object.
	UsedLookup bool
	// LookupReturnedSecret reports that a lookup returned a Secret, whose data may therefore be in the output.
	LookupReturnedSecret bool
	// InvalidOutput is the output of the template that caused an error with ReasonInvalidOutput.
	InvalidOutput File
	// ProcessedChart is the chart after dependency processing, as Helm stores it in a release record. Its files and values are
	// shared with other renders, and must not be modified.
	ProcessedChart *helmchart.Chart
}

// File is a file of a chart. Data is shared and must not be modified.
type File struct {
	Name string
	Data []byte
}

// GetTemplates returns the source of the rendered templates. The keys are the paths that error messages use.
func (r *Rendered) GetTemplates() map[string]string {
	sources := map[string]string{}
	if r.ProcessedChart == nil {
		return sources
	}
	for _, chart := range helmtree.ListCharts(r.ProcessedChart) {
		for _, file := range chart.Templates {
			sources[path.Join(chart.ChartFullPath(), file.Name)] = string(file.Data)
		}
	}
	return sources
}

// Hook is the manifest of a hook, with the path of its template.
type Hook struct {
	Template, Manifest string
	// IsTest means that only helm test runs the hook.
	IsTest bool
}

// ListHooks returns Hooks, in the same order, for callers that do not import Helm.
func (r *Rendered) ListHooks() []Hook {
	hooks := make([]Hook, len(r.Hooks))
	for i, hook := range r.Hooks {
		hooks[i] = Hook{hook.Path, hook.Manifest, len(hook.Events) == 1 && hook.Events[0] == release.HookTest}
	}
	return hooks
}
