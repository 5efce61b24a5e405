// Package chart loads Helm charts, and is the entry point for fetching and rendering them.
//
// A Source identifies a chart. Store.Load turns it into an immutable Chart with all its dependencies, and downloads
// archives through package fetch. Store.Render turns a Chart into a release's objects through package engine. The only
// access to a cluster is through engine.Request.Lookup.
package chart

import (
	"context"
	"fmt"

	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/chart/fetch"
	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/render/internal/helmtree"
)

const chartCacheBytes = 64 << 20

// Options configure a Store.
type Options struct {
	// CacheDirectory stores downloaded archives. If it is empty or not writable, archives are not cached on disk.
	CacheDirectory string
	// RegistryConfig is the path of a Docker config.json, which is read on each download. Credential helpers are not run.
	RegistryConfig string
	// CAFile is the path of PEM certificates to trust in addition to the system's. It is read on each download.
	CAFile string
}

// Store loads, caches and renders charts. It is safe for concurrent use.
type Store struct {
	fetcher *fetch.Fetcher
	engine  engine.Engine
	// The key of remoteCharts and remoteLoads is Source.Key.
	remoteCharts *cache.LRU[*Chart]
	remoteLoads  cache.LoadGroup[Chart]
	// The key of localCharts is the chart's path in the repository.
	localCharts *cache.LRU[*localChartVersions]
}

// NewStore returns a Store with empty in-memory caches.
func NewStore(options Options) *Store {
	return &Store{
		fetcher: fetch.NewFetcher(fetch.Options{
			CacheDirectory: options.CacheDirectory, RegistryConfig: options.RegistryConfig, CAFile: options.CAFile,
		}),
		engine:       engine.NewHelm3(),
		remoteCharts: cache.NewLRU[*Chart](chartCacheBytes),
		localCharts:  cache.NewLRU[*localChartVersions](chartCacheBytes),
	}
}

// Render renders a release as engine.Engine specifies. The chart in the result has only the files that chart.Digest
// covers.
func (s *Store) Render(ctx context.Context, chart *Chart, request engine.Request) (*engine.Rendered, error) {
	rendered, err := s.engine.Render(ctx, chart.engineChart, request)
	if rendered.ProcessedChart != nil {
		for _, member := range helmtree.ListCharts(rendered.ProcessedChart) {
			member.Files = chart.listDigestFiles(member)
		}
	}
	return rendered, err
}

// Load returns the chart at source, including the dependencies that it declares and does not bundle in charts/. Errors
// that a retry may resolve are marked as transient. No error is cached.
func (s *Store) Load(ctx context.Context, source *Source) (*Chart, error) {
	return s.loadWithDependencies(ctx, source, 0)
}

func (s *Store) loadWithDependencies(ctx context.Context, source *Source, depth int) (*Chart, error) {
	if depth > maxSubchartDepth {
		return nil, errNestingTooDeep
	}
	chart, err := s.loadUnresolved(ctx, source)
	if err != nil || len(chart.remoteDependencies) == 0 {
		return chart, err
	}
	if resolved := chart.resolved.Load(); resolved != nil {
		return resolved, nil
	}
	subchartsByParent := map[*helmchart.Chart][]*helmchart.Chart{}
	for _, dependency := range chart.remoteDependencies {
		parent := dependency.parent
		subchart, err := s.loadWithDependencies(ctx, dependency.source, depth+1)
		if err != nil {
			return nil, fmt.Errorf("dependency of %s: %w", parent.Name(), err)
		}
		if subchart.Name != dependency.name {
			return nil, fmt.Errorf("chart %s depends on %s, but %s contains the chart %s",
				parent.Name(), dependency.name, dependency.source.Key, subchart.Name)
		}
		subchartsByParent[parent] = append(subchartsByParent[parent], subchart.content)
	}
	resolved, err := newChart(helmtree.CloneChart(chart.content, subchartsByParent), nil)
	if err != nil {
		return nil, err
	}
	chart.resolved.CompareAndSwap(nil, resolved)
	return chart.resolved.Load(), nil
}

// loadUnresolved returns the chart at source without its remote dependencies.
func (s *Store) loadUnresolved(ctx context.Context, source *Source) (*Chart, error) {
	if source.localChart != nil || source.err != nil {
		return source.localChart, source.err
	}
	if chart, ok := s.remoteCharts.Get(source.Key); ok {
		return chart, nil
	}
	return s.remoteLoads.Load(ctx, source.Key, func(ctx context.Context) (*Chart, error) {
		if chart, ok := s.remoteCharts.Get(source.Key); ok {
			return chart, nil
		}
		var chart *Chart
		err := s.fetcher.FetchArchive(ctx, source.address, func(archive []byte) (err error) {
			chart, err = loadArchive(archive)
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("chart %s: %w", source.Key, err)
		}
		s.remoteCharts.Put(source.Key, chart, chart.memoryBytes)
		return chart, nil
	})
}
