package action

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"helm.sh/helm/v3/pkg/release"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// maxHistory is the number of revisions that are kept for each release.
const maxHistory = 10

// loadRevision returns the record of a revision and the objects in its manifest. It takes them from
// o.request.Deployed if that is current.
func (o *operation) loadRevision(ctx context.Context, version int) (*storage.Record, []object.Rendered, error) {
	record, err := o.loadRecord(ctx, version)
	if err != nil {
		return nil, nil, err
	}
	if o.request.Deployed.hasAllObjectsOf(record) {
		return record, o.resolveObjectScopes(o.request.Deployed.Objects), nil
	}
	objects, err := object.Parse(record.Manifest, o.request.ID.Namespace)
	// Another client may have written a record that is not authentic (see storage.Record.IsAuthentic). Its parse error
	// is ignored, so that it cannot block the revision that replaces it.
	if err != nil && record.IsAuthentic {
		return nil, nil, fmt.Errorf("revision %d: %w", version, err)
	}
	return record, o.resolveObjectScopes(objects), nil
}

func (o *operation) loadRecord(ctx context.Context, version int) (record *storage.Record, err error) {
	if cached := o.request.Deployed.record; cached != nil && cached.Version == version && o.store.IsCurrent(cached) {
		return cached.Clone(), nil
	}
	err = o.retryTransient(ctx, func() (err error) {
		record, err = o.store.LoadRecord(ctx, o.request.ID, version)
		return err
	})
	return record, err
}

// createRecord stores a new revision. It creates the release's namespace if that is missing.
func (o *operation) createRecord(ctx context.Context, record *storage.Record) error {
	return o.retryTransient(ctx, func() error {
		if err := o.store.CreateRecord(ctx, record); !kube.IsNamespaceNotFound(err) {
			return err
		}
		if err := o.client.EnsureNamespace(ctx, record.Namespace); err != nil {
			return err
		}
		return o.store.CreateRecord(ctx, record)
	})
}

func (o *operation) updateRecord(ctx context.Context, record *storage.Record) error {
	return o.retryTransient(ctx, func() error { return o.store.UpdateRecord(ctx, record) })
}

func (o *operation) deleteRecord(ctx context.Context, version int) error {
	return o.retryTransient(ctx, func() error { return o.store.DeleteRecord(ctx, o.request.ID, version) })
}

// updateLastMetadata replaces the metadata of the newest revision in the request's history.
func (o *operation) updateLastMetadata(ctx context.Context, metadata *storage.RevisionMetadata) error {
	return o.retryTransient(ctx, func() error { return o.store.UpdateMetadata(ctx, *o.request.History.Last(), metadata) })
}

// newModifiedError returns the error for a revision that is no longer as the request's history describes it.
func (o *operation) newModifiedError(version int) error {
	return storage.NewHistoryChangedError(o.request.ID, version, storage.SecretModified)
}

// checkLastVersion returns an error that wraps storage.ErrHistoryChanged unless the newest revision in current has
// the number expectedVersion. An expectedVersion of 0 means an empty history.
func (o *operation) checkLastVersion(current storage.History, expectedVersion int) error {
	actualVersion := current.GetNextVersion() - 1
	switch {
	case actualVersion > expectedVersion:
		return storage.NewHistoryChangedError(o.request.ID, actualVersion, storage.SecretCreated)
	case actualVersion < expectedVersion:
		return storage.NewHistoryChangedError(o.request.ID, expectedVersion, storage.SecretDeleted)
	}
	return nil
}

// checkHistoryUnchanged returns an error that wraps storage.ErrHistoryChanged if the number or the state of the newest
// revision differs between the store and the request's history.
func (o *operation) checkHistoryUnchanged() error {
	current := o.store.GetHistory(o.request.ID)
	if err := o.checkLastVersion(current, o.request.History.GetNextVersion()-1); err != nil {
		return err
	}
	actual, expected := current.Last(), o.request.History.Last()
	if actual != nil && expected != nil && actual.State != expected.State {
		return o.newModifiedError(actual.Version)
	}
	return nil
}

// cleanUpHistory deletes the oldest revisions beyond maxHistory, and marks every deployed revision but the newest as
// superseded. loadedRecords holds records by version that need not be read again, and may be nil.
func (o *operation) cleanUpHistory(ctx context.Context, loadedRecords map[int]*storage.Record) error {
	history := o.store.GetHistory(o.request.ID)
	lastSuccessful := history.FindLastSuccessful()
	excessCount := len(history) - maxHistory
	for _, revision := range history {
		if lastSuccessful != nil && revision.Version == lastSuccessful.Version {
			continue
		}
		var err error
		if excessCount > 0 {
			excessCount--
			err = o.deleteRecord(ctx, revision.Version)
		} else if revision.State == storage.Deployed {
			err = o.supersedeRevision(ctx, revision.Version, loadedRecords[revision.Version])
		}
		if err != nil && !errors.Is(err, storage.ErrHistoryChanged) {
			return fmt.Errorf("cleaning up Helm revision %d: %w", revision.Version, err)
		}
	}
	return nil
}

// supersedeRevision stores a revision as superseded. It reads the record if record is nil.
func (o *operation) supersedeRevision(ctx context.Context, version int, record *storage.Record) (err error) {
	if record == nil {
		if record, _, err = o.loadRevision(ctx, version); err != nil {
			return err
		}
	}
	record.Info.Status = release.StatusSuperseded
	return o.updateRecord(ctx, record)
}

// setStatus sets the status and the description that `helm history` shows.
func setStatus(record *storage.Record, status release.Status, description string) {
	record.Info.Status = status
	record.Info.Description = description
}

// setPendingStatus sets the pending status of the record's action.
func setPendingStatus(record *storage.Record) {
	action := record.Metadata.Action
	setStatus(record, release.Status("pending-"+action), formatAction(action)+" under way")
}

// formatAction returns the name of an action with a capital letter.
func formatAction(action storage.Action) string {
	return strings.ToUpper(string(action[:1])) + string(action[1:])
}

// splitByTrust separates the objects of record that may be applied from the untrusted ones: all objects of an
// unauthentic record, or else the objects that verification excluded.
func splitByTrust(record *storage.Record, objects []object.Rendered) (trusted, untrusted []object.Rendered) {
	if !record.IsAuthentic {
		return nil, objects
	}
	if record.Metadata == nil || len(record.Metadata.Verification.ExcludedObjects) == 0 {
		return objects, nil
	}
	// Namespaces are not compared, because a key loses its namespace once its kind is known to be cluster-scoped.
	isExcluded := map[kube.Key]bool{}
	for _, key := range record.Metadata.Verification.ExcludedObjects {
		isExcluded[kube.Key{Group: key.Group, Kind: key.Kind, Name: key.Name}] = true
	}
	for _, obj := range objects {
		if isExcluded[kube.Key{Group: obj.Group, Kind: obj.Kind, Name: obj.Name}] {
			untrusted = append(untrusted, obj)
		} else {
			trusted = append(trusted, obj)
		}
	}
	return trusted, untrusted
}
