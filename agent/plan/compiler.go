package plan

import (
	"context"
	"encoding/json"
	"slices"

	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// Compiler compiles successive commits, and reuses the results for inputs that are unchanged. It is not safe
// for concurrent use.
type Compiler struct {
	Loader *spec.Loader
	Charts *chart.Store

	// digestCache holds the digests of the previous plan, keyed by each release's spec.Release.Fingerprint and patches.
	digestCache map[string]string
}

// localChartResult is the result of loading a chart directory of the repository.
type localChartResult struct {
	source *chart.Source
	err    error
}

// Compile compiles the repository at the directory `root` in the tree `files`, for the named cluster. The plan
// holds no reference to the tree, and no chart is downloaded.
//
// Validation errors are part of the plan. An error is returned only if decryption fails with a transient
// error, which it wraps, or if ctx is cancelled. Nothing from such a call is cached.
func (c *Compiler) Compile(ctx context.Context, files *tree.Tree, root, cluster string) (*Plan, error) {
	repo, err := c.Loader.Load(ctx, files, root, cluster)
	if err != nil {
		return nil, err
	}
	plan := &Plan{
		FatalErrors:      repo.FatalErrors,
		ValidationErrors: slices.Clone(repo.RepositoryErrors),
		Tiers:            repo.Tiers,
		Calendars:        repo.Calendars,
		ApprovedRemovals: repo.ApprovedRemovals,
		Agent:            repo.Agent,
	}
	localCharts := map[string]localChartResult{}
	nextDigestCache := map[string]string{}
	for _, loaded := range sortByDependencies(repo.Releases) {
		release := &Release{Release: *loaded}
		c.setChartSource(release, files, localCharts)
		c.setDigest(release, nextDigestCache)
		if len(release.ValidationErrors) > 0 {
			// A directory that cannot be read has already caused a validation error, and gets an empty ID.
			directory, _, _ := files.Stat(release.Dir)
			release.DirectoryID = directory.ID
		}
		plan.Releases = append(plan.Releases, release)
		plan.ValidationErrors = append(plan.ValidationErrors, release.ValidationErrors...)
	}
	c.digestCache = nextDigestCache
	return plan, nil
}

// setChartSource sets the Source of a valid release. localCharts caches chart directories by path, because
// many releases can share one.
func (c *Compiler) setChartSource(release *Release, files *tree.Tree, localCharts map[string]localChartResult) {
	if len(release.ValidationErrors) > 0 {
		return
	}
	reference := release.Chart
	switch {
	case reference.OCI != "":
		release.Source = chart.NewOCISource(reference.OCI, reference.Version)
	case reference.Repo != "":
		release.Source = chart.NewRepositorySource(reference.Repo, reference.Name, reference.Version)
	case reference.Path != "":
		result, isCached := localCharts[reference.Path]
		if !isCached {
			result.source, result.err = c.Charts.LoadLocalSource(files, reference.Path)
			localCharts[reference.Path] = result
		}
		release.Source = result.source
		if result.err != nil {
			release.ValidationErrors = []spec.ValidationError{
				{File: release.File, Line: reference.Line, Message: result.err.Error()},
			}
		}
	}
}

// setDigest precomputes the digest of a valid release, and adds it to nextCache. It skips a release with live
// variables, whose values are read from the cluster later.
func (c *Compiler) setDigest(release *Release, nextCache map[string]string) {
	if len(release.ValidationErrors) > 0 || len(release.LiveVars) > 0 {
		return
	}
	cacheKey := release.Fingerprint
	if len(release.Patches) > 0 {
		patchesJSON, _ := json.Marshal(release.Patches)
		cacheKey += string(patchesJSON)
	}
	release.digest = c.digestCache[cacheKey] // ComputeDigest returns this value unless it is empty.
	digest, err := release.ComputeDigest(nil)
	if err != nil {
		release.ValidationErrors = []spec.ValidationError{{File: release.File, Message: err.Error()}}
		return
	}
	release.digest = digest
	nextCache[cacheKey] = digest
}

// sortByDependencies is a topological sort: it places the dependencies of each release before it, and
// otherwise preserves the order.
func sortByDependencies(releases []*spec.Release) []*spec.Release {
	unvisited := make(map[string]*spec.Release, len(releases))
	for _, release := range releases {
		unvisited[release.Name] = release
	}
	sorted := make([]*spec.Release, 0, len(releases))
	var visitRelease func(name string)
	visitRelease = func(name string) {
		release := unvisited[name]
		if release == nil {
			return
		}
		delete(unvisited, name)
		for _, dependency := range release.Needs {
			visitRelease(dependency)
		}
		sorted = append(sorted, release)
	}
	for _, release := range releases {
		visitRelease(release.Name)
	}
	return sorted
}
