package action

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
)

// Content is the input of a render.
type Content struct {
	// Source locates the chart. It is nil for a release that has only manifests.
	Source *chart.Source
	// Request returns the release's values, manifests and patches. It is called for each render.
	Request func() (engine.Request, error)
}

// RenderedRelease is a release that has been rendered but not applied.
type RenderedRelease struct {
	// ChartDigest is the digest of the chart.
	ChartDigest string
	// Objects is nil if the render failed. It may succeed later, once the release's dependencies are deployed.
	Objects []object.Rendered

	content Content
	chart   *chart.Chart
	origin  apply.CRDOrigin
	// record is nil if the render failed.
	record *storage.Record
	// crdDirectory holds the objects in the chart's crds/ directory.
	crdDirectory      []object.Rendered
	capabilityQueries map[string]bool
	usedLookup        bool
	hasSecrets        bool
	isUpgrade         bool
	err               error
}

// Err returns the reason why the render failed, or nil.
func (r *RenderedRelease) Err() error { return r.err }

// IsOutdated reports whether a call of .Capabilities.APIVersions.Has in the templates would now have another result.
func (r *RenderedRelease) IsOutdated(mapper *kube.ResourceMapper) bool {
	return !mapper.MatchesCapabilities(r.capabilityQueries)
}

// getAction returns the action for which the release was rendered.
func (r *RenderedRelease) getAction() storage.Action {
	if r.isUpgrade {
		return storage.Upgrade
	}
	return storage.Install
}

func (r *RenderedRelease) getCRDSet() crdSet {
	return crdSet{manifestObjects: r.Objects, nonManifestObjects: r.crdDirectory, origin: r.origin}
}

// buildCRDInventory returns the names and schema summaries of the rendered CRDs, for the revision's metadata.
func (r *RenderedRelease) buildCRDInventory() (inventory storage.CRDInventory) {
	for i, obj := range slices.Concat(r.crdDirectory, r.Objects) {
		if !obj.Is(kube.CRDs) {
			continue
		}
		if i < len(r.crdDirectory) {
			inventory.CRDs = append(inventory.CRDs, obj.Name)
		}
		if inventory.CRDSchemas == nil {
			inventory.CRDSchemas = map[string]storage.CRDSchemaSummary{}
		}
		index := kube.BuildSchemaIndex(obj.Decode())
		inventory.CRDSchemas[obj.Name] = storage.CRDSchemaSummary{FieldCount: len(index), Digest: index.ComputeDigest()}
	}
	return inventory
}

const (
	// cachedLoadTimeout is how long an operation keeps its concurrency slot while a chart loads. A cached chart loads
	// within that time.
	cachedLoadTimeout = 100 * time.Millisecond
	// slowFetchThreshold is the time after which a fetch is reported as a delay through Events.OnWait. The rollout
	// controller then lets other releases start without the chart's CRDs.
	slowFetchThreshold = 10 * time.Second
	// slowRenderThreshold is the equivalent of slowFetchThreshold for a render, which may run a template that does not
	// terminate.
	slowRenderThreshold = 2 * time.Second
)

// reportWaitAfter reports cause as a delay after threshold, unless the returned timer is stopped first.
func (o *operation) reportWaitAfter(threshold time.Duration, cause string) *time.Timer {
	return time.AfterFunc(threshold, func() { o.reportWait(cause) })
}

// loadChart returns the chart at source, or an empty chart if source is nil.
func (o *operation) loadChart(ctx context.Context, source *chart.Source) (loaded *chart.Chart, err error) {
	if source == nil {
		return chart.GetEmptyChart(), nil
	}
	err = o.retryTransient(ctx, func() error {
		done := make(chan error, 1)
		go func() {
			var loadErr error
			loaded, loadErr = o.engine.renderer.Load(ctx, source)
			done <- loadErr
		}()
		select {
		case err := <-done:
			return err
		case <-time.After(cachedLoadTimeout):
			defer o.reportWaitAfter(slowFetchThreshold, "fetching its chart").Stop()
			return o.waitWithoutSlot(ctx, func() error { return <-done })
		}
	})
	return loaded, err
}

// renderNextRevision renders content as the revision that follows the request's history.
func (o *operation) renderNextRevision(ctx context.Context, content Content) (*RenderedRelease, error) {
	history := o.request.History
	return o.renderRelease(ctx, content, history.GetNextVersion(), history.FindLastSuccessful() != nil)
}

// renderRelease renders content as the revision with the given number. It returns an error if the chart or the values
// cannot be loaded. An error of the templates is stored in the result instead.
func (o *operation) renderRelease(
	ctx context.Context, content Content, version int, isUpgrade bool,
) (*RenderedRelease, error) {
	loaded, err := o.loadChart(ctx, content.Source)
	if err != nil {
		return nil, err
	}
	releasePermit, err := o.engine.renderSemaphore.acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer releasePermit()
	defer o.reportWaitAfter(slowRenderThreshold, "rendering its chart").Stop()
	request, err := content.Request()
	if err != nil {
		return nil, err
	}
	request.Revision = version
	request.Upgrade = isUpgrade
	request.Lookup = lookupProvider{mapper: o.cluster.Mapper, client: o.client}
	rendered := &RenderedRelease{
		ChartDigest: loaded.Digest,
		content:     content,
		chart:       loaded,
		isUpgrade:   isUpgrade,
		origin: apply.CRDOrigin{
			Release: o.request.ID.String(), Chart: loaded.Name, Version: loaded.Version, AppVersion: loaded.AppVersion,
		},
	}
	var output *engine.Rendered
	rendered.err = o.retryTransient(ctx, func() (err error) {
		request.Cluster.Version, request.Cluster.APIs = o.cluster.Mapper.GetAPIVersions()
		output, err = o.engine.renderer.Render(ctx, loaded, request)
		return err
	})
	if output != nil {
		rendered.capabilityQueries = output.APIChecks
		rendered.usedLookup = output.UsedLookup
		rendered.hasSecrets = request.GetMaskedValues != nil || output.LookupReturnedSecret
		rendered.crdDirectory, err = parseCRDDirectory(output.CRDs, o.request.ID.Namespace)
		rendered.err = errors.Join(rendered.err, err)
	}
	if rendered.err == nil {
		rendered.err = o.parseRenderOutput(rendered, output, request)
	}
	return rendered, context.Cause(ctx)
}

// parseRenderOutput validates output, and sets the record and the objects of rendered from it.
func (o *operation) parseRenderOutput(rendered *RenderedRelease, output *engine.Rendered, request engine.Request) error {
	record, err := buildRecord(o.request.ID, output, request)
	if err != nil {
		return err
	}
	objects, err := object.Parse(record.Manifest, o.request.ID.Namespace)
	if err != nil {
		return err
	}
	objects = o.resolveObjectScopes(objects)
	if err := errors.Join(object.Validate(objects), record.ValidateSize(output.ProcessedChart)); err != nil {
		rendered.crdDirectory = nil // No CRD is created for a release that cannot be installed.
		for _, obj := range objects {
			if rendered.hasSecrets && strings.Contains(err.Error(), obj.Name) {
				err = obj.RedactError(err)
			}
		}
		return err
	}
	rendered.record = record
	rendered.Objects = append([]object.Rendered{}, objects...) // Objects must not be nil, even if it is empty.
	return nil
}

func buildRecord(id kube.Release, output *engine.Rendered, request engine.Request) (*storage.Record, error) {
	chartJSON, err := json.Marshal(output.ProcessedChart)
	if err != nil {
		return nil, err
	}
	record := &storage.Record{
		Name:      id.Name,
		Namespace: id.Namespace,
		Version:   request.Revision,
		Info:      release.Info{Notes: output.Notes},
		Manifest:  output.Manifest,
		Hooks:     output.Hooks,
		Chart:     storage.CompressChart(chartJSON),
	}
	if len(request.Values) > 0 {
		record.Config, err = json.Marshal(request.Values)
	}
	return record, err
}

// ValidateRecordSize returns an error if the Helm record of output would be too large for a Secret.
func ValidateRecordSize(output *engine.Rendered, request engine.Request) error {
	record, err := buildRecord(kube.Release{Namespace: request.Namespace, Name: request.Name}, output, request)
	if err != nil {
		return err
	}
	return record.ValidateSize(output.ProcessedChart)
}
