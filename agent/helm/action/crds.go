package action

import (
	"context"
	"slices"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
)

// crdSet holds the objects from which a release's CRDs are written. Objects of other kinds are ignored.
type crdSet struct {
	// manifestObjects holds the objects of the manifest, which the release owns.
	manifestObjects []object.Rendered
	// nonManifestObjects holds the objects from crds/ and from hooks, which no release owns.
	nonManifestObjects []object.Rendered
	origin             apply.CRDOrigin
}

// getCRDOrigin returns the origin of the CRDs in the revision's record.
func (r *revisionRunner) getCRDOrigin() apply.CRDOrigin {
	return apply.CRDOrigin{Release: r.op.request.ID.String(), Chart: r.record.Chart.Name, Version: r.record.Chart.Version}
}

// buildCRDRequests returns one request for each CRD in set. A CRD of the manifest takes precedence over any other.
func (o *operation) buildCRDRequests(set crdSet, mode apply.CRDMode) (requests []apply.CRDRequest) {
	peers := o.request.Peers
	isRequested := map[string]bool{}
	for i, obj := range slices.Concat(set.manifestObjects, set.nonManifestObjects) {
		if !obj.Is(kube.CRDs) || isRequested[obj.Name] {
			continue
		}
		isRequested[obj.Name] = true
		request := apply.CRDRequest{
			Rendered:                 obj,
			Origin:                   set.origin,
			Mode:                     mode,
			IsDeployed:               o.request.History.FindLastSuccessful() != nil,
			IsDeclaredByOtherRelease: peers.HasPendingRenders() || peers.IsDeclaredByOther(kube.CRDs.NewKey("", obj.Name), o.request.ID),
		}
		if i < len(set.manifestObjects) {
			request.Owner = o.request.ID
		}
		requests = append(requests, request)
	}
	return requests
}

// createCRDs creates the CRDs of rendered that the cluster lacks, and waits until all are established. It changes no
// existing CRD, and creates none if rendered fails validateRender.
func (o *operation) createCRDs(ctx context.Context, rendered *RenderedRelease) error {
	requests := o.buildCRDRequests(rendered.getCRDSet(), apply.CreateCRD)
	missing := o.selectCRDWrites(requests)
	validator := o.newRenderValidator(ctx, rendered)
	if len(missing) > 0 && validator.validateRender(ctx, rendered, missing, true /* isBeforeDependencies */) != nil {
		return context.Cause(ctx) // Deploy reports the validation error when the rollout starts.
	}
	return o.writeCRDs(validator.withUnknownFieldHandler(ctx, nil), missing, requests)
}

// upgradeCRDs creates or updates the CRDs of rendered and the other objects of its crds/, if rendered is valid.
func (o *operation) upgradeCRDs(ctx context.Context, rendered *RenderedRelease) error {
	requests := o.buildCRDRequests(rendered.getCRDSet(), apply.UpgradeCRD)
	validator := o.newRenderValidator(ctx, rendered)
	deferIrreversibleFieldDrops(requests, validator.loadInventory)
	writes := o.selectCRDWrites(requests)
	otherObjects := o.selectNonCRDObjects(rendered)
	if len(writes) > 0 || len(otherObjects) > 0 {
		if err := validator.validateRender(ctx, rendered, writes, false /* isBeforeDependencies */); err != nil {
			return err
		}
		if !validator.isRedeploy {
			if err := o.validateRenderNamespaces(ctx, rendered); err != nil {
				return err
			}
		}
	}
	ctx = validator.withUnknownFieldHandler(ctx, nil)
	if err := o.writeCRDs(ctx, writes, requests); err != nil {
		return err
	}
	return o.writeNonCRDObjects(ctx, otherObjects, rendered.origin)
}

// repairCRDs recreates the deployed revision's missing CRDs, and restores the fields that were removed from its CRDs
// in crds/. The drift controller restores the fields of templated CRDs.
func (o *operation) repairCRDs(ctx context.Context, rendered *RenderedRelease) error {
	requests := o.buildCRDRequests(rendered.getCRDSet(), apply.CreateCRD)
	var comparedCRDs []informer.CRDSummary
	for i, request := range requests {
		// A request without an owner is for a CRD from crds/. See buildCRDRequests.
		if request.Owner.Name == "" && o.request.Policy.AllowsCRDCorrection(request.Name) {
			requests[i].Mode = apply.RestoreCRD
		}
		if live, exists := o.cluster.CRDs.Get(kube.CRDs.NewKey("", request.Name)); exists {
			comparedCRDs = append(comparedCRDs, live)
		}
	}
	if err := o.writeCRDs(ctx, o.selectCRDWrites(requests), requests); err != nil {
		return err
	}
	for _, live := range comparedCRDs {
		live.ComparedInputs.Store(o.request.Desired.Inputs, true)
	}
	return nil
}

// recreateMissingCRDs creates the CRDs of the record's manifest that the cluster lacks.
func (r *revisionRunner) recreateMissingCRDs(ctx context.Context) error {
	requests := r.op.buildCRDRequests(crdSet{manifestObjects: r.objects, origin: r.getCRDOrigin()}, apply.CreateCRD)
	return r.op.writeCRDs(ctx, r.op.selectCRDWrites(requests), requests)
}

// writeHookCRD writes a CRD that is a hook by the same rules as one from crds/, and waits until it is established.
func (r *revisionRunner) writeHookCRD(ctx context.Context, crd object.Rendered) error {
	requests := r.op.buildCRDRequests(crdSet{nonManifestObjects: []object.Rendered{crd}, origin: r.getCRDOrigin()}, apply.UpgradeCRD)
	deferIrreversibleFieldDrops(requests, func() (revisionInventory, error) { return r.inventory, nil })
	err := r.op.writeCRDs(ctx, r.op.selectCRDWrites(requests), requests)
	r.flushPendingWarnings()
	return err
}

// selectCRDWrites returns the requests that would change the cluster.
func (o *operation) selectCRDWrites(requests []apply.CRDRequest) []apply.CRDRequest {
	return filterSlice(requests, o.writer.NeedsCRDWrite)
}

// writeCRDs applies the CRDs in writes, a subset of requests, and waits until every CRD in requests is established.
func (o *operation) writeCRDs(ctx context.Context, writes, requests []apply.CRDRequest) error {
	writeCRD := func(request apply.CRDRequest) error {
		warning, err := o.writer.ApplyCRD(ctx, request)
		if warning != "" {
			o.request.Events.OnCRDDowngradeSkipped(kube.CRDs.NewKey("", request.Name))
			o.addPendingWarning(warning)
		}
		return err
	}
	waitForCRD := func(request apply.CRDRequest) error { return o.writer.WaitForCRDEstablished(ctx, request.Name) }
	return o.retryTransient(ctx, func() error {
		err := forEachParallel(writes, writeCRD)
		if err == nil {
			err = forEachParallel(requests, waitForCRD)
		}
		if err != nil {
			writes = o.selectCRDWrites(requests) // A CRD may have been deleted since the last selection.
		}
		return err
	})
}
