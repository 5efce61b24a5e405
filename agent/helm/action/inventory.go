package action

import (
	"bytes"
	"context"
	"slices"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// revisionInventory describes what the deployed revision and all later ones may have applied to the cluster.
type revisionInventory struct {
	// records holds the deployed revision and all later ones, by version.
	records map[int]*storage.Record
	// deployed is the last successful revision, and latest is the newest one. Each may be nil.
	deployed, latest *storage.Record
	// deployedBodies holds the JSON of each object of the deployed revision.
	deployedBodies map[kube.Key][]byte
	// attemptedBodies holds, oldest first, each different JSON that a later revision declared for an object.
	attemptedBodies map[kube.Key][][]byte
	// keys lists every object that any of the revisions may have applied, in install order.
	keys []kube.Key
}

// getDeployedMetadata returns the metadata of the deployed revision, or nil.
func (inv revisionInventory) getDeployedMetadata() *storage.RevisionMetadata {
	if inv.deployed == nil {
		return nil
	}
	return inv.deployed.Metadata
}

// isAddedAfterDeployed reports whether a revision after the deployed one introduced the object.
func (inv revisionInventory) isAddedAfterDeployed(key kube.Key) bool {
	if inv.attemptedBodies[key] == nil || inv.deployedBodies[key] != nil {
		return false
	}
	deployed := inv.getDeployedMetadata()
	return deployed == nil || !slices.Contains(deployed.PendingPrune, key)
}

// getStoredBody returns the object's JSON in the deployed revision, or else in the newest revision that has it, or nil.
func (inv revisionInventory) getStoredBody(key kube.Key) []byte {
	attempted := inv.attemptedBodies[key]
	if len(inv.deployedBodies[key]) > 0 || len(attempted) == 0 {
		return inv.deployedBodies[key]
	}
	return attempted[len(attempted)-1]
}

// listHookClaims returns the PersistentVolumeClaims that are hooks of the revisions, and so are in no manifest. It
// skips hooks that must not run (see storage.Record.GetTrustedHooks).
func (inv revisionInventory) listHookClaims() (claims []kube.Key) {
	for _, record := range inv.records {
		for _, hook := range record.GetTrustedHooks() {
			for _, obj := range parseHookObjects(hook, record.Namespace) {
				if obj.Is(kube.PersistentVolumeClaims) {
					claims = append(claims, obj.Key)
				}
			}
		}
	}
	return claims
}

// filterGeneratedSecrets returns the Secrets among keys that may hold a value that the chart generated, such as a
// random password. If a revision has no metadata, its generated Secrets are unknown, so every Secret is returned.
func (inv revisionInventory) filterGeneratedSecrets(keys []kube.Key) storage.KeyList {
	var generatedSecrets storage.KeyList
	for _, record := range inv.records {
		if record.Metadata == nil {
			return filterSlice(keys, isSecret)
		}
		generatedSecrets = append(generatedSecrets, record.Metadata.GeneratedSecrets...)
	}
	isGenerated := generatedSecrets.ToSet()
	return filterSlice(keys, func(key kube.Key) bool { return isSecret(key) && isGenerated[key] })
}

// loadInventory reads the last successful revision in the request's history, and all later ones. If there is no
// successful revision, it reads all that are not superseded.
func (o *operation) loadInventory(ctx context.Context) (revisionInventory, error) {
	inventory := revisionInventory{
		records:         map[int]*storage.Record{},
		deployedBodies:  map[kube.Key][]byte{},
		attemptedBodies: map[kube.Key][][]byte{},
	}
	isListed := map[kube.Key]bool{}
	addKey := func(key kube.Key) {
		if !isListed[key] {
			isListed[key] = true
			inventory.keys = append(inventory.keys, key)
		}
	}
	deployed := o.request.History.FindLastSuccessful()
	for _, revision := range o.request.History {
		if deployed != nil && revision.Version < deployed.Version || deployed == nil && revision.State == storage.Superseded {
			continue
		}
		record, objects, err := o.loadRevision(ctx, revision.Version)
		if err != nil {
			return inventory, err
		}
		keys, objects, err := o.listOwnedObjects(ctx, record, objects)
		if err != nil {
			return inventory, err
		}
		inventory.addRevision(record, objects, deployed != nil && revision.Version == deployed.Version)
		for _, key := range keys {
			addKey(key)
		}
	}
	// If the deployed revision's record was deleted or modified, only the caller knows its objects.
	if inventory.deployed == nil || !inventory.deployed.IsAuthentic {
		for _, obj := range o.request.LastDeployedObjects {
			addKey(obj.Key)
		}
	}
	return inventory, nil
}

// addRevision adds a record, which must be newer than all others, and the bodies of its objects.
func (inv *revisionInventory) addRevision(record *storage.Record, objects []object.Rendered, isDeployed bool) {
	inv.records[record.Version] = record
	inv.latest = record
	if isDeployed {
		inv.deployed = record
		inv.deployedBodies = indexBodies(objects)
		return
	}
	for _, obj := range objects {
		if !bytes.Equal(obj.Body, inv.deployedBodies[obj.Key]) {
			inv.attemptedBodies[obj.Key] = append(inv.attemptedBodies[obj.Key], obj.Body)
		}
	}
}

// listOwnedObjects returns the keys of the objects that a revision may have left in the cluster, and the subset of
// objects that the release owns. An object is untrusted if its record has no valid and current signature, or if
// verification excluded it (see splitByTrust). Such an object is included only if the live object names this release as
// its owner. A forged record therefore cannot cause the deletion or the takeover of any other object.
func (o *operation) listOwnedObjects(
	ctx context.Context, record *storage.Record, objects []object.Rendered,
) (keys []kube.Key, owned []object.Rendered, err error) {
	if record.HasAuthenticMetadata() {
		keys = slices.Clone(record.Metadata.PendingPrune)
	}
	_, untrusted := splitByTrust(record, objects)
	untrustedBodies := indexBodies(untrusted)
	for _, obj := range objects {
		if untrustedBodies[obj.Key] != nil {
			live, err := o.getLiveObject(ctx, obj.Key, obj.Version)
			if err != nil {
				return nil, nil, err
			}
			// A missing Job has finished, and must not run again. For a missing Secret, the record may hold the last
			// copy of a generated password, and a user who can write the record can also write that Secret.
			if live == nil && (obj.Is(kube.Jobs) || obj.Is(kube.Secrets) && obj.Namespace == o.request.ID.Namespace) {
				owned = append(owned, obj)
			}
			if !o.ownsObject(live) {
				continue
			}
		}
		keys = append(keys, obj.Key)
		owned = append(owned, obj)
	}
	return keys, owned, nil
}
