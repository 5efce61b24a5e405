package chart

import (
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/charttest"
)

func TestWorkerReceivesTheSameChartAndValuesAsHelm(t *testing.T) {
	const template = `{{ printf "%#v %s %s %s %x" .Values.given (toJson .Chart.Keywords) (toJson .Chart.Annotations) ` +
		`.Template.Name (.Files.Get "binary") | quote }}`
	const givenValues = "given: {list: [], map: {}, none: null, number: 1000000, fraction: 0.1, text: '<é>'}"
	directory := charttest.NewChart("app", "1.0.0", template).Merge(charttest.Files{
		"Chart.yaml": charttest.FormatMetadata("app", "1.0.0", "keywords: []", "annotations: {}",
			"dependencies: [{name: db, version: 1.0.0, alias: replica}]"),
		"binary": "\xff\x00\xfe",
	}).Merge(charttest.NewChart("db", "1.0.0", template).MoveTo("charts/db")).
		Merge(charttest.NewChart("undeclared", "1.0.0", template).MoveTo("charts/db/charts/undeclared")).WriteTempDir(t)
	store := NewStore(Options{})
	loaded, err := loadLocalChart(t, store, directory)
	charttest.RequireNoError(t, err)

	rendered, err := store.Render(t.Context(), loaded, engine.Request{Name: "shop", Values: charttest.DecodeYAML(t, givenValues)})
	charttest.RequireNoError(t, err)
	expected := runHelm(t, "template", "shop", directory, "-f", charttest.WriteTempFile(t, givenValues))
	if actual := formatAsHelmTemplate(rendered); actual != expected {
		t.Errorf("actual:\n%s\nexpected:\n%s", actual, expected)
	}
}

func TestManifestsKeepIntegersThatAFloatCannotHold(t *testing.T) {
	manifest := engine.Manifest{File: "manifests/a.yaml", Object: map[string]any{"kind": "Widget", "id": int64(9007199254740993)}}
	for _, loaded := range []*Chart{GetEmptyChart(), loadChart(t, charttest.NewChart("app", "1.0.0", "text"))} {
		rendered, err := NewStore(Options{}).Render(t.Context(), loaded, engine.Request{Manifests: []engine.Manifest{manifest}})
		charttest.RequireNoError(t, err)
		charttest.AssertContains(t, rendered.Manifest, "id: 9007199254740993")
	}
}
