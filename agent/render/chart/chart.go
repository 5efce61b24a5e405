package chart

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/helmtree"
)

// Chart is a loaded chart. It is immutable, and all releases that use it share it.
type Chart struct {
	Name, Version, AppVersion string
	// Digest covers all content that can affect the rendered output. It does not depend on how the chart is packaged.
	Digest string

	content         *helmchart.Chart
	engineChart     *engine.Chart
	referencedFiles *fileReferences
	memoryBytes     int

	// Store.Load never returns a Chart that has remoteDependencies. It returns resolved, which is a copy that contains
	// those dependencies as subcharts.
	remoteDependencies []remoteDependency
	resolved           atomic.Pointer[Chart]
}

// remoteDependency is a dependency that parent declares in Chart.yaml and does not bundle in charts/.
type remoteDependency struct {
	parent *helmchart.Chart
	name   string
	source *Source
}

var getEmptyChart = sync.OnceValue(func() *Chart {
	metadata := &helmchart.Metadata{APIVersion: helmchart.APIVersionV2, Name: "manifests", Version: "0.1.0"}
	empty, _ := newChart(&helmchart.Chart{Metadata: metadata}, nil) // Only a chart with values can fail.
	empty.engineChart.IsEmpty = true
	return empty
})

// GetEmptyChart returns the empty chart, named "manifests", for a release that has only manifests.
func GetEmptyChart() *Chart { return getEmptyChart() }

// newChart takes ownership of content.
func newChart(content *helmchart.Chart, remoteDependencies []remoteDependency) (*Chart, error) {
	chart := &Chart{
		Name: content.Name(), Version: content.Metadata.Version, AppVersion: content.AppVersion(),
		content: content, remoteDependencies: remoteDependencies,
		// The templates of a remote library chart can read the files of the chart that includes them.
		referencedFiles: findFileReferences(content, len(remoteDependencies) > 0),
	}
	if err := chart.computeDigestAndSize(); err != nil {
		return nil, err
	}
	chart.engineChart = engine.NewChart(content, chart.Digest)
	return chart, nil
}

// ContainsText reports whether text occurs in a template of the chart or its subcharts, or in a file that Digest covers
// (see listDigestFiles).
func (c *Chart) ContainsText(text string) bool {
	containsText := func(file *helmchart.File) bool { return bytes.Contains(file.Data, []byte(text)) }
	return slices.ContainsFunc(helmtree.ListCharts(c.content), func(member *helmchart.Chart) bool {
		return slices.ContainsFunc(member.Templates, containsText) ||
			slices.ContainsFunc(c.listDigestFiles(member), containsText)
	})
}
