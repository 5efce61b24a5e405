package action

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/retry"
)

// These constants limit how long a verification waits for a chart registry, because drift is not corrected meanwhile.
const (
	initialVerificationFetchDelay = 500 * time.Millisecond
	maxVerificationFetchDelay     = time.Minute
	verificationFetchTimeout      = 2 * time.Minute
	maxVerificationFetchAttempts  = 4
)

// Verify compares the unauthentic revisions of a release with git and with the live objects, and signs them with the
// result. A revision is unauthentic if it has no valid signature, or is a replay of an older record (see
// storage.Trust). It changes no object. content is nil if the release's desired state is unknown. Without content or
// its chart, Verify compares the revisions with the live objects only.
func (e *Engine) Verify(ctx context.Context, request Request, content *Content) error {
	return e.runOperation(ctx, request, func(op *operation) error {
		if content != nil && !op.isChartAvailable(ctx, content.Source) {
			content = nil
		}
		history := request.History
		if content == nil && !history.NeedsVerification() {
			return context.Cause(ctx)
		}
		deployed := history.FindLastSuccessful()
		for _, revision := range history {
			isVerified := revision.Metadata != nil && revision.Version != history.Last().Version
			if isVerified || deployed != nil && revision.Version < deployed.Version {
				continue
			}
			if err := op.verifyRevision(ctx, revision, content); err != nil {
				return fmt.Errorf("verifying Helm revision %d: %w", revision.Version, err)
			}
		}
		return nil
	})
}

// isChartAvailable reports whether the chart at source can be loaded. It retries transient errors a few times.
func (o *operation) isChartAvailable(ctx context.Context, source *chart.Source) bool {
	if source == nil {
		return true
	}
	defer o.reportWaitAfter(slowRenderThreshold, "fetching its chart").Stop()
	err := o.waitWithoutSlot(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, verificationFetchTimeout)
		defer cancel()
		for attemptCount := 1; ; attemptCount++ {
			_, err := o.engine.renderer.Load(ctx, source)
			if !retry.IsTransient(err) || attemptCount == maxVerificationFetchAttempts {
				return err
			}
			delay := retry.ComputeBackoff(err, attemptCount, initialVerificationFetchDelay, maxVerificationFetchDelay)
			if retry.Sleep(ctx, delay) != nil {
				return err
			}
		}
	})
	return err == nil
}

func (o *operation) verifyRevision(ctx context.Context, revision storage.Revision, content *Content) error {
	record, objects, err := o.loadRevision(ctx, revision.Version)
	if err != nil {
		return err
	}
	if !record.HasResourceVersionOf(revision) || revision.Metadata != nil && !record.IsAuthentic {
		return o.newModifiedError(revision.Version)
	}
	if !record.IsAuthentic {
		if record.Metadata, err = o.importMetadata(ctx, record, objects); err != nil {
			return err
		}
	}
	metadata := record.Metadata
	var renders *renderPair
	if content != nil {
		if renders, err = o.renderTwice(ctx, *content, record.Version, metadata.Action != storage.Install); err != nil {
			return err
		}
	}
	hasDesiredInputs := content != nil && metadata.Desired.Inputs == o.request.Desired.Inputs
	if hasDesiredInputs && renders != nil {
		err = o.verifyAgainstGit(ctx, record, objects, renders)
	} else {
		err = o.verifyAgainstCluster(ctx, record, objects, renders, !hasDesiredInputs)
	}
	if err != nil {
		return err
	}
	// No render shows whether a Secret that awaits pruning was generated, so each is assumed to be.
	metadata.GeneratedSecrets = slices.Concat(metadata.GeneratedSecrets, filterSlice(metadata.PendingPrune, isSecret))
	return o.signVerifiedRecord(ctx, record)
}

// importMetadata returns the unsigned metadata of record, after resetting the fields that could cause a deletion.
// Anyone who can write the Secret may have set them.
// objects holds the objects of the record's manifest.
func (o *operation) importMetadata(
	ctx context.Context, record *storage.Record, objects []object.Rendered,
) (_ *storage.RevisionMetadata, err error) {
	metadata := record.DecodeUnsignedMetadata()
	if metadata == nil {
		metadata = &storage.RevisionMetadata{Action: storage.Upgrade, Policy: o.request.Policy}
	}
	metadata.Serial = 0
	metadata.StoredChartDigest = ""
	metadata.Extensions = nil
	// An uninstall that appears to have started would bypass the approval of the removal.
	if !slices.Contains([]storage.Action{storage.Install, storage.Upgrade, storage.Rollback}, metadata.Action) {
		metadata.Action = storage.Upgrade
	}
	// The name determines which entry of `remove` approves the removal, so the Release object's name takes precedence.
	id := o.request.ID
	qualifiedName := fmt.Sprintf("%s.%s.%s", metadata.Policy.Name, id.Namespace, id.Name)
	if objectName := o.store.GetReleaseObjectName(id); objectName != "" && objectName != qualifiedName {
		metadata.Policy.Name = objectName
	}
	// Declared objects are removed from PendingPrune. One that fails verification is omitted from Result.Objects, so
	// PruneObjects would treat it as undeclared and delete it.
	declaredBodies := indexBodies(objects)
	undeclaredKeys := filterSlice(metadata.PendingPrune, func(key kube.Key) bool {
		key, _ = o.cluster.Mapper.NormalizeKey(key)
		return declaredBodies[key] == nil
	})
	if metadata.PendingPrune, err = o.filterOwnedKeys(ctx, undeclaredKeys); err != nil {
		return nil, err
	}
	// Objects in TransferredObjects are not pruned, and the list is cleared once the release matches git. Adding these
	// objects therefore delays their deletion until git is known not to declare them.
	metadata.TransferredObjects = slices.Concat(metadata.TransferredObjects, metadata.PendingPrune)
	if record.State() != storage.Deployed {
		metadata.TransferredObjects = slices.AppendSeq(metadata.TransferredObjects, maps.Keys(declaredBodies))
	}
	return metadata, nil
}

// filterOwnedKeys returns the keys whose live objects name the release as their owner.
func (o *operation) filterOwnedKeys(ctx context.Context, keys storage.KeyList) (owned storage.KeyList, err error) {
	for _, key := range keys {
		live, err := o.getLiveObject(ctx, key, "")
		if err != nil {
			return nil, err
		}
		if o.ownsObject(live) {
			owned = append(owned, key)
		}
	}
	return owned, nil
}

// verifyAgainstGit checks a record whose metadata names the inputs that git has now. If the record is not a render of
// those inputs, it clears them in the metadata, which causes an upgrade from git.
func (o *operation) verifyAgainstGit(
	ctx context.Context, record *storage.Record, objects []object.Rendered, renders *renderPair,
) error {
	comparison, err := o.compareWithRender(ctx, objects, renders, true /* allowEnvironment */)
	if err != nil {
		return err
	}
	metadata := record.Metadata
	if !comparison.matches {
		metadata.Desired.Inputs = storage.Inputs{}
		metadata.ChartDigest = ""
	}
	if err := o.replaceHooksAndChart(ctx, record, objects, renders); err != nil {
		return err
	}
	rendered := renders.first
	metadata.Verification = storage.Verification{GitPending: !comparison.matches, ExcludedObjects: comparison.unverifiedKeys}
	metadata.HasSecrets = rendered.hasSecrets
	metadata.CRDInventory = rendered.buildCRDInventory()
	metadata.GeneratedSecrets = rendered.assumeGeneratedSecrets()
	o.renderWithoutSecrets = o.newLazyRenderWithoutSecrets(ctx, rendered)
	return o.warnAboutDeployedFields(ctx, record, rendered.Objects)
}

// verifyAgainstCluster checks a record that cannot be compared with a render of its own inputs. Each object must equal
// either the live object or, if renders is not nil, the object that git declares.
func (o *operation) verifyAgainstCluster(
	ctx context.Context, record *storage.Record, objects []object.Rendered, renders *renderPair, isGitPending bool,
) error {
	hasRenderedHooks := renders != nil && areHooksEqual(record.Hooks, renders.first.record.Hooks)
	verification := storage.Verification{
		GitPending:    isGitPending,
		ExcludesHooks: len(record.Hooks) > 0 && !hasRenderedHooks,
	}
	for _, obj := range objects {
		if renders != nil && bytes.Equal(obj.Body, renders.firstBodies[obj.Key]) {
			continue
		}
		live, err := o.getLiveObject(ctx, obj.Key, obj.Version)
		if err != nil {
			return err
		}
		matches, err := o.matchesLive(ctx, obj, live)
		if err != nil {
			return err
		}
		if !matches {
			verification.ExcludedObjects = append(verification.ExcludedObjects, obj.Key)
		}
	}
	record.Metadata.Verification = verification
	record.Metadata.GeneratedSecrets = listSecretKeys(objects)
	return nil
}

// areHooksEqual compares the fields of hooks that the content digest covers.
func areHooksEqual(a, b []*release.Hook) bool {
	return (&storage.Record{Hooks: a}).ComputeContentDigest() == (&storage.Record{Hooks: b}).ComputeContentDigest()
}

// signVerifiedRecord stores and signs a record whose metadata holds the result of its verification.
func (o *operation) signVerifiedRecord(ctx context.Context, record *storage.Record) error {
	metadata := record.Metadata
	if metadata.Serial == 0 {
		metadata.Serial = o.store.AllocateSerial(o.request.ID)
	}
	if len(record.Hooks) == 0 {
		metadata.Verification.ExcludesHooks = false
	}
	metadata.ContentDigest = record.ComputeContentDigest()
	record.IsAuthentic = true
	return o.updateRecord(ctx, record)
}

// replaceHooksAndChart copies the hooks and the chart of a render from git into record. The hooks get the
// generated values that the release already has, and the last run of the stored hook with the same kind and name.
// objects holds the objects of the record's manifest.
func (o *operation) replaceHooksAndChart(
	ctx context.Context, record *storage.Record, objects []object.Rendered, renders *renderPair,
) error {
	rendered, err := o.restoreGeneratedValues(ctx, renders, objects)
	if err != nil {
		return err
	}
	record.Chart = rendered.record.Chart
	record.Metadata.StoredChartDigest = record.Chart.Digest
	storedHooks := record.Hooks
	record.Hooks = rendered.record.Clone().Hooks
	for _, hook := range record.Hooks {
		index := slices.IndexFunc(storedHooks, func(stored *release.Hook) bool {
			return stored.Kind == hook.Kind && stored.Name == hook.Name
		})
		if index >= 0 {
			hook.LastRun = storedHooks[index].LastRun
		}
	}
	return nil
}
