package action

import (
	"context"
	"slices"

	"cairn.dev/cairn/agent/helm/storage"
)

// phase is one step in the rollout of a revision. It must be idempotent, because Resume runs all phases again.
type phase func(*revisionRunner, context.Context) error

// buildPhases returns the phases that installs, upgrades and rollbacks share. actionPhases are the phases that differ
// between them, which run after the objects are applied and before the post hooks.
func buildPhases(actionPhases ...phase) []phase {
	return slices.Concat(
		[]phase{
			(*revisionRunner).runPreHooks,
			(*revisionRunner).applyAndPruneConflicts,
			// This phase follows the apply, which regains ownership of the declared fields that the hooks changed.
			(*revisionRunner).transferFieldOwnershipToPreHooks,
		},
		actionPhases,
		[]phase{(*revisionRunner).runPostHooks},
	)
}

// runOptions holds all the differences between the rollout of an install or upgrade and that of a rollback.
type runOptions struct {
	phases []phase

	// allowRemovedAPIVersions applies an object at another version of its kind if its own is no longer served, and
	// skips an object whose kind is no longer served. A stored manifest may be older than the cluster.
	allowRemovedAPIVersions bool
	// ignoreOwnerConflicts skips an object that now belongs to another release.
	ignoreOwnerConflicts bool
	// ignoreProtectedKindErrors ignores a permanent error in applying a kind that object.IsProtectedKind lists. For
	// example, a PersistentVolumeClaim cannot shrink to its previous size.
	ignoreProtectedKindErrors bool
	// continueAfterUnhealthy lets the wait for earlier objects continue after a later one has failed, so that their
	// stalled pods are still replaced. A stalled pod is unready, has an earlier template, and will not be replaced by
	// its controller.
	continueAfterUnhealthy bool
	// relaxValidation turns validation errors into warnings. See revisionRunner.isRedeploy.
	relaxValidation bool
	// keepTransferredObjects preserves RevisionMetadata.TransferredObjects, even after success.
	keepTransferredObjects bool
	// pruneAddedObjects prunes the objects that were added after the deployed revision, even while another release has
	// not been rendered and so might declare them. See revisionRunner.listPrunable.
	pruneAddedObjects bool
	// restoreCRDFields adds back the fields that were dropped from the release's CRDs after this content was deployed.
	restoreCRDFields bool
	// assumeSecrets redacts errors regardless of RevisionMetadata.HasSecrets. A field path is not redacted if a warning
	// of the deployed revision already shows it. See redact.go.
	assumeSecrets bool
}

// newDeployOptions returns the options of an install or upgrade. It prunes after the objects are ready, because old
// pods may still use an object that the revision drops, such as a renamed ConfigMap.
func newDeployOptions() runOptions {
	return runOptions{
		phases: buildPhases(
			(*revisionRunner).pruneBlockingObjects,
			(*revisionRunner).waitAndPruneConflicts,
			(*revisionRunner).pruneAll,
		),
	}
}

// newRollbackOptions returns the options of a rollback. A rollback has no further revision to fall back to, so it
// tolerates every error that it can. It prunes before it waits, because an object that the failed upgrade added may be
// the cause of the failure.
func newRollbackOptions() runOptions {
	return runOptions{
		phases: buildPhases(
			(*revisionRunner).pruneAll,
			(*revisionRunner).waitAndRecordReadiness,
		),
		allowRemovedAPIVersions:   true,
		ignoreOwnerConflicts:      true,
		ignoreProtectedKindErrors: true,
		continueAfterUnhealthy:    true,
		relaxValidation:           true,
		keepTransferredObjects:    true,
		pruneAddedObjects:         true,
		restoreCRDFields:          true,
		assumeSecrets:             true,
	}
}

// getRunOptions returns the options for the action that created a revision. metadata may be nil.
func getRunOptions(metadata *storage.RevisionMetadata) runOptions {
	if metadata != nil && metadata.Action == storage.Rollback {
		return newRollbackOptions()
	}
	return newDeployOptions()
}

// runPhases runs phases in order, until one fails.
func (r *revisionRunner) runPhases(ctx context.Context, phases ...phase) error {
	for _, runPhase := range phases {
		if err := runPhase(r, ctx); err != nil {
			return err
		}
	}
	return nil
}
