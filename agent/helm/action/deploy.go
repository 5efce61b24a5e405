package action

import (
	"context"
	"maps"
	"slices"
	"strings"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
)

// Deploy installs, upgrades or adopts a release, and returns once it is ready. If it fails after its first write, the
// record holds the error. It does not roll back: the caller decides that.
func (e *Engine) Deploy(ctx context.Context, request Request, rendered *RenderedRelease) (result Result, err error) {
	err = e.runOperation(ctx, request, func(op *operation) error {
		inventory, err := op.loadInventory(ctx)
		if err != nil {
			return err
		}
		// A release whose records name no agent was installed by another tool.
		if inventory.latest != nil && request.History.GetAgentNamespace() == "" {
			result, err = op.adoptRelease(ctx, rendered, inventory)
			if err != nil || result.Version != 0 {
				return err
			}
		}
		result, err = op.installOrUpgrade(ctx, rendered, inventory)
		return err
	})
	return result, err
}

func (o *operation) installOrUpgrade(
	ctx context.Context, rendered *RenderedRelease, inventory revisionInventory,
) (Result, error) {
	rendered, err := o.upgradeCRDsAndRerender(ctx, rendered)
	if err != nil {
		return Result{}, err
	}
	o.renderWithoutSecrets = o.newLazyRenderWithoutSecrets(ctx, rendered)
	metadata := o.newMetadata(rendered)
	rendered, metadata.GeneratedSecrets, err = o.preserveGeneratedValues(ctx, rendered, inventory)
	if err != nil {
		return Result{}, err
	}
	if latest := inventory.latest; latest != nil && latest.HasAuthenticMetadata() {
		metadata.TransferredObjects = slices.Clone(latest.Metadata.TransferredObjects)
	}
	result, err := o.runNewRevision(ctx, rendered.record.CloneForNewRevision(metadata), rendered.Objects, inventory)
	if result.Version != 0 {
		o.dropDeferredCRDFields(ctx, rendered)
	}
	return result, err
}

// maxRerenderCount limits the renders of upgradeCRDsAndRerender, since new CRDs can change the render and the reverse.
const maxRerenderCount = 4

// upgradeCRDsAndRerender updates the release's CRDs, and renders the release again whenever the result could differ.
// It returns the final render.
func (o *operation) upgradeCRDsAndRerender(ctx context.Context, rendered *RenderedRelease) (*RenderedRelease, error) {
	renderCount := 0
	hasUpgradedCRDs := false
	for {
		isCurrent := o.hasCurrentInputs(rendered)
		if renderCount > 0 && !rendered.IsOutdated(o.cluster.Mapper) {
			isCurrent = true // This call produced rendered, so its lookup results are current.
		}
		var err error
		switch {
		case !isCurrent && renderCount < maxRerenderCount:
			rendered, err = o.renderNextRevision(ctx, rendered.content)
			renderCount++
			hasUpgradedCRDs = false
		case rendered.err != nil:
			err = rendered.err
		case !hasUpgradedCRDs:
			err = o.upgradeCRDs(ctx, rendered)
			hasUpgradedCRDs = true
		default:
			return rendered, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

// hasCurrentInputs reports whether a new render would have the same inputs as rendered.
func (o *operation) hasCurrentInputs(rendered *RenderedRelease) bool {
	history := o.request.History
	return rendered.err == nil && !rendered.usedLookup && !rendered.IsOutdated(o.cluster.Mapper) &&
		rendered.record.Version == history.GetNextVersion() && rendered.isUpgrade == (history.FindLastSuccessful() != nil)
}

// newMetadata returns the metadata for a revision that has the content of rendered.
func (o *operation) newMetadata(rendered *RenderedRelease) *storage.RevisionMetadata {
	metadata := &storage.RevisionMetadata{
		Action:            rendered.getAction(),
		Desired:           o.request.Desired,
		Policy:            o.request.Policy,
		Commit:            o.request.Commit,
		ChartDigest:       rendered.ChartDigest,
		StoredChartDigest: rendered.record.Chart.Digest,
		CapabilityQueries: maps.Clone(rendered.capabilityQueries),
		UsesLookup:        rendered.usedLookup,
		HasSecrets:        rendered.hasSecrets,
		CRDInventory:      rendered.buildCRDInventory(),
	}
	if rendered.content.Source != nil {
		metadata.Chart = rendered.origin.Chart + "-" + rendered.origin.Version
	}
	// Calls of .Capabilities.APIVersions.Has are not recorded for an API that the release registers with an APIService.
	// A chart that provides an API only if it is missing would otherwise add and remove it in alternate upgrades.
	for _, obj := range rendered.Objects {
		if obj.Is(kube.APIServices) {
			_, group, _ := strings.Cut(obj.Name, ".")
			maps.DeleteFunc(metadata.CapabilityQueries, func(api string, _ bool) bool {
				return strings.HasPrefix(api, group+"/")
			})
		}
	}
	return metadata
}
