// Package helmtree traverses and copies a Helm chart with its subcharts.
package helmtree

import (
	"cmp"
	"slices"

	helmchart "helm.sh/helm/v3/pkg/chart"
)

// ListCharts returns root and its subcharts at every depth, in preorder.
func ListCharts(root *helmchart.Chart) []*helmchart.Chart {
	charts := []*helmchart.Chart{root}
	for _, subchart := range root.Dependencies() {
		charts = append(charts, ListCharts(subchart)...)
	}
	return charts
}

// CloneChart copies the parts of root that Helm's dependency processing modifies. The copy shares files and values with
// root. extraSubcharts maps a chart in the tree to additional subcharts, which are cloned and added to that chart's
// copy.
func CloneChart(root *helmchart.Chart, extraSubcharts map[*helmchart.Chart][]*helmchart.Chart) *helmchart.Chart {
	metadata := *root.Metadata
	metadata.Dependencies = slices.Clone(metadata.Dependencies)
	for i, dependency := range metadata.Dependencies {
		metadata.Dependencies[i] = new(*dependency)
	}
	clone := &helmchart.Chart{
		Metadata: &metadata, Lock: root.Lock, Templates: root.Templates,
		Values: root.Values, Schema: root.Schema, Files: root.Files,
	}
	for _, subchart := range slices.Concat(root.Dependencies(), extraSubcharts[root]) {
		clone.AddDependency(CloneChart(subchart, extraSubcharts))
	}
	SortSubcharts(clone)
	return clone
}

// SortSubcharts sorts the direct subcharts of parent by name and version.
func SortSubcharts(parent *helmchart.Chart) {
	slices.SortStableFunc(parent.Dependencies(), func(a, b *helmchart.Chart) int {
		return cmp.Or(cmp.Compare(a.Name(), b.Name()), cmp.Compare(a.Metadata.Version, b.Metadata.Version))
	})
}

// CloneValues returns a deep copy of decoded YAML. The result is never nil.
func CloneValues(values map[string]any) map[string]any {
	clone := make(map[string]any, len(values))
	for key, value := range values {
		clone[key] = cloneValue(value)
	}
	return clone
}

func cloneValue(value any) any {
	switch value := value.(type) {
	case map[string]any:
		return CloneValues(value)
	case []any:
		clone := make([]any, len(value))
		for i, item := range value {
			clone[i] = cloneValue(item)
		}
		return clone
	}
	return value
}
