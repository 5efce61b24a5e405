package action

import (
	"context"
	"log/slog"
	"slices"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/object"
)

// A dropped field is a schema field that the live CRD has and the new chart's CRD lacks.

// deferIrreversibleFieldDrops configures requests to keep the dropped fields that a rollback could not restore. A
// rollback restores them from the deployed revision's record, and that record lacks the CRDs in a subchart's crds/.
// dropDeferredCRDFields removes those fields once the revision is deployed.
func deferIrreversibleFieldDrops(requests []apply.CRDRequest, loadInventory func() (revisionInventory, error)) {
	for i, request := range requests {
		requests[i].MustDeferDrops = func() bool {
			inventory, err := loadInventory()
			return err != nil || inventory.deployed != nil && !inventory.canRestoreCRD(request.Name)
		}
	}
}

// canRestoreCRD reports whether restoreDroppedCRDFields would find the named CRD in the deployed revision.
func (inv revisionInventory) canRestoreCRD(name string) bool {
	if inv.deployedBodies[kube.CRDs.NewKey("", name)] != nil {
		return true
	}
	stored, _ := readAuthenticCRDDirectory(inv.deployed) // No CRD can be restored from an unreadable chart.
	return slices.ContainsFunc(stored, func(obj object.Rendered) bool { return obj.Is(kube.CRDs) && obj.Name == name })
}

// dropDeferredCRDFields writes the CRDs of rendered as they are declared, once its revision is deployed. If that fails,
// the fields stay until the release's next rollout.
func (o *operation) dropDeferredCRDFields(ctx context.Context, rendered *RenderedRelease) {
	hookObjects, _ := parseHooks(rendered.record.Hooks, o.request.ID.Namespace) // runPreflight has reported the error.
	set := rendered.getCRDSet()
	set.nonManifestObjects = slices.Concat(hookObjects, set.nonManifestObjects)
	writes := filterSlice(o.buildCRDRequests(set, apply.UpgradeCRD), o.writer.HasDeferredDrops)
	if len(writes) == 0 {
		return
	}
	if err := o.writeCRDs(ctx, writes, writes); err != nil {
		slog.Warn("cannot remove the CRD fields that the chart no longer defines; they remain until the next rollout", "release", o.request.ID.String(), "error", err)
	}
}

// warnAboutDeferredFieldDrops adds a warning for each CRD that still has its dropped fields. A resumed upgrade has no
// RenderedRelease, so it cannot call dropDeferredCRDFields.
func (r *revisionRunner) warnAboutDeferredFieldDrops() {
	for _, key := range r.op.writer.ListCRDsWithDeferredDrops(r.op.request.ID) {
		r.addWarning(key.String() + " keeps the fields that the chart dropped until the release's next rollout")
	}
}

// restoreDroppedCRDFields adds back the fields that a failed upgrade dropped from the release's CRDs, because the
// custom resources of the rollback's target revision may use them.
func (r *revisionRunner) restoreDroppedCRDFields(ctx context.Context) error {
	crdDirectory, err := readAuthenticCRDDirectory(r.record)
	if err != nil {
		return err
	}
	set := crdSet{manifestObjects: r.objects, nonManifestObjects: crdDirectory, origin: r.getCRDOrigin()}
	writes := r.op.selectCRDWrites(r.op.buildCRDRequests(set, apply.RestoreCRD))
	return r.op.writeCRDs(ctx, writes, writes)
}
