package action

import (
	"bytes"
	"context"
	"fmt"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube/object"
)

// adoptRelease takes over a release that another tool installed. If the release already matches git, it keeps its
// revision and no hook runs. Otherwise the result is zero, and the caller must upgrade the release.
func (o *operation) adoptRelease(
	ctx context.Context, rendered *RenderedRelease, inventory revisionInventory,
) (Result, error) {
	o.renderWithoutSecrets = o.newLazyRenderWithoutSecrets(ctx, rendered)
	latest, deployed := inventory.latest, inventory.deployed
	if latest.State() == storage.Uninstalled {
		return Result{}, nil
	}
	if latest.Chart.Name != rendered.origin.Chart {
		return Result{}, fmt.Errorf("the Helm release %s exists with the chart %s, not %s; "+
			"set another releaseName or namespace, or uninstall it", o.request.ID, latest.Chart.Name, rendered.origin.Chart)
	}
	// A checkpoint with a KeyID means that this agent has already signed a deployed revision with its current key (see
	// storage.Trust). Another client has then replaced the records, so the release is not adopted again.
	if deployed == nil || o.store.GetCheckpoint(o.request.ID).KeyID != "" {
		return Result{}, nil
	}
	objects, err := object.Parse(deployed.Manifest, deployed.Namespace)
	if err != nil {
		return Result{}, err
	}
	objects = o.resolveObjectScopes(objects)
	renders, err := o.renderTwice(ctx, rendered.content, deployed.Version, deployed.Version > 1)
	if err != nil {
		return Result{}, err
	}
	if latest == deployed {
		// Drift correction would otherwise treat the fields that the release's hooks wrote as manual edits, and revert
		// them.
		owned := filterSlice(objects, func(obj object.Rendered) bool { return inventory.deployedBodies[obj.Key] != nil })
		if err := o.transferFieldOwnershipToHooks(ctx, deployed.Hooks, owned); err != nil {
			return Result{}, err
		}
	}
	if latest == deployed && renders != nil && renders.first.hasChartVersionAndValuesOf(deployed) {
		comparison, err := o.compareWithRender(ctx, objects, renders, false /* allowEnvironment */)
		if err != nil {
			return Result{}, err
		}
		if comparison.matches {
			deployed.Metadata = o.newMetadata(renders.first)
			deployed.Metadata.GeneratedSecrets = renders.first.assumeGeneratedSecrets()
			deployed.Metadata.Verification.ExcludedObjects = comparison.unverifiedKeys
			return o.adoptInPlace(ctx, renders, objects, inventory)
		}
	}
	// The deployed revision is verified now, because the upgrade that follows may be rolled back to it. A rollback
	// applies only the objects that match git or the cluster.
	deployed.Metadata = &storage.RevisionMetadata{Action: storage.Upgrade, Policy: o.request.Policy}
	return Result{}, o.verifyAgainstCluster(ctx, deployed, objects, renders, true /* isGitPending */)
}

func (r *RenderedRelease) hasChartVersionAndValuesOf(record *storage.Record) bool {
	return r.origin.Version == record.Chart.Version && bytes.Equal(r.record.Config, record.Config)
}

// adoptInPlace takes ownership of the fields of the deployed revision's objects, and signs the revision's record. The
// record must match renders.
func (o *operation) adoptInPlace(
	ctx context.Context, renders *renderPair, objects []object.Rendered, inventory revisionInventory,
) (Result, error) {
	record := inventory.deployed
	record.IsAuthentic = true
	if err := o.replaceHooksAndChart(ctx, record, objects, renders); err != nil {
		return Result{}, err
	}
	if err := o.upgradeCRDs(ctx, renders.first); err != nil {
		return Result{}, err
	}
	runner := o.newRunner(record, objects, inventory)
	err := runner.runPhases(ctx,
		(*revisionRunner).runPreflight,
		(*revisionRunner).applyObjects,
		(*revisionRunner).waitForReady,
	)
	if err != nil {
		return Result{}, err
	}
	if err := o.checkLastVersion(o.store.GetHistory(o.request.ID), record.Version); err != nil {
		return Result{}, err
	}
	if err := o.signVerifiedRecord(ctx, record); err != nil {
		return Result{}, err
	}
	o.dropDeferredCRDFields(ctx, renders.first)
	return newResult(record, runner.objects), nil
}
