package engine

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"testing"

	helmchart "helm.sh/helm/v3/pkg/chart"
	"helm.sh/helm/v3/pkg/chartutil"
)

func TestCoalesceValuesMatchesHelm(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	var generateValues func(depth int) map[string]any
	generateValues = func(depth int) map[string]any {
		values := map[string]any{}
		for range random.IntN(5) {
			leaves := []any{nil, "", random.Float64(), []any{map[string]any{"a": nil}}}
			value := leaves[random.IntN(len(leaves))]
			if depth > 0 && random.IntN(2) == 0 {
				value = generateValues(depth - 1)
			}
			values[fmt.Sprint(random.IntN(3))] = value
		}
		return values
	}
	for range 2000 {
		chart := &helmchart.Chart{Metadata: &helmchart.Metadata{}, Values: generateValues(3)}
		releaseValues := generateValues(3)
		actual, _ := coalesceValues(chart, releaseValues)
		if expected, _ := chartutil.CoalesceValues(chart, releaseValues); !reflect.DeepEqual(actual, expected) {
			t.Fatalf("%v over %v: the result is %v, expected %v", releaseValues, chart.Values, actual, expected)
		}
	}
}
