package engine

import (
	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"

	"cairn.dev/cairn/agent/render/internal/helmtree"
)

// coalesceValues merges releaseValues over the defaults of chart. The result is a copy that templates may modify.
func coalesceValues(chart *helmchart.Chart, releaseValues map[string]any) (chartutil.Values, error) {
	if len(chart.Dependencies()) > 0 {
		return chartutil.CoalesceValues(chart, releaseValues)
	}
	// For a chart without subcharts, the following code is equivalent to CoalesceValues, and avoids Helm's slow copying
	// by reflection.
	values := helmtree.CloneValues(releaseValues)
	for key, defaultValue := range helmtree.CloneValues(chart.Values) {
		value, isSet := values[key]
		valueMap, isMap := value.(map[string]any)
		defaultMap, _ := defaultValue.(map[string]any)
		switch {
		case !isSet:
			values[key] = defaultValue
		case value == nil:
			delete(values, key)
		case isMap:
			chartutil.CoalesceTables(valueMap, defaultMap)
		}
	}
	return values, nil
}
