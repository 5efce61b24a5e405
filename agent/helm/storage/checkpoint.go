package storage

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

// Trust holds the state from the agent's namespace that authenticates the Helm records in other namespaces.
//
// A signature shows that the agent wrote a record, but not that the record is still current: a user could replay
// a copy of an old record. Each Release object therefore holds a checkpoint with the serial (sequence number) of the
// deployed revision, and a record with a lower serial is not authentic.
type Trust struct {
	key      SigningKey
	releases map[kube.Release]releaseTrust
	// minSerial applies to a release that has no Release object.
	minSerial int64
}

// releaseTrust holds the state of one release that comes from its Release object instead of its Helm records.
type releaseTrust struct {
	// objectName is the name of the Release object, or "" if there was none when the agent started.
	objectName string
	checkpoint v1alpha1.Checkpoint
	// pendingChange is the value that the Release object had when the agent started.
	pendingChange v1alpha1.PendingChange
}

// LoadTrust reads the checkpoints from the Release objects in the agent's namespace.
func LoadTrust(ctx context.Context, client *kube.Client, namespace string, key SigningKey) (Trust, error) {
	trust := Trust{key: key, releases: map[kube.Release]releaseTrust{}}
	keyID := key.computeID()
	query := kube.Query{Resource: apiclient.Releases, Namespace: namespace}
	_, err := client.List(ctx, query, func(live *unstructured.Unstructured) {
		status := v1alpha1.DecodeStatus[v1alpha1.ReleaseStatus](live)
		entry := releaseTrust{objectName: live.GetName(), pendingChange: status.PendingChange}
		if status.Checkpoint.KeyID == keyID {
			entry.checkpoint = status.Checkpoint
		}
		trust.releases[kube.Release{Namespace: status.Namespace, Name: status.ReleaseName}] = entry
	})
	if err != nil {
		return trust, kube.IgnoreNotFound(err)
	}
	live, err := client.Get(ctx, apiclient.Syncs, namespace, v1alpha1.SyncName)
	if err != nil {
		return trust, kube.IgnoreNotFound(err)
	}
	// Quiescent means that no release is progressing. Such a Sync status is written only after all Release objects. A
	// release that predates status.StartTime and has no Release object has therefore been removed.
	status := v1alpha1.DecodeStatus[v1alpha1.SyncStatus](live)
	if status.Quiescent && status.StartTime != nil && len(trust.releases) > 0 {
		trust.minSerial = status.StartTime.UnixMilli()
	}
	return trust, nil
}

// getMinSerial returns the lowest serial that an authentic record of the release can have.
// The caller must hold s.mutex.
func (s *Store) getMinSerial(id kube.Release) int64 {
	if entry, exists := s.trust.releases[id]; exists {
		return entry.checkpoint.Serial
	}
	return s.trust.minSerial
}

// isReplayed reports whether signed metadata is older than the release's checkpoint. A record in the agent's namespace
// is exempt, because a user who can write it can also replace the key. Metadata that needs a later version of Cairn is
// exempt too, because its serial may not have been decoded.
// The caller must hold s.mutex.
func (s *Store) isReplayed(id kube.Release, metadata *RevisionMetadata) bool {
	return id.Namespace != s.agentNamespace && !metadata.isUnsupported() && metadata.Serial < s.getMinSerial(id)
}

// AllocateSerial returns the serial for a new revision of a release: the current Unix time in milliseconds, or a higher
// number if a clock has gone backwards.
func (s *Store) AllocateSerial(id kube.Release) int64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.lastSerial = max(s.lastSerial+1, time.Now().UnixMilli(), s.getMinSerial(id)+1)
	return s.lastSerial
}

// authenticateHistory advances the release's checkpoint, and then sets the fields of each revision that
// depend on it. The caller must hold s.mutex.
func (s *Store) authenticateHistory(id kube.Release, history History) {
	for _, revision := range history {
		metadata := revision.storedMetadata
		if revision.isSigned && revision.State == Deployed && !s.isReplayed(id, metadata) && !metadata.isUnsupported() {
			entry := s.trust.releases[id]
			entry.checkpoint = v1alpha1.Checkpoint{
				KeyID:  s.keyID,
				Serial: metadata.Serial,
				Inputs: metadata.Desired.Inputs.ComputeDigest(),
			}
			s.trust.releases[id] = entry
		}
	}
	checkpoint := s.trust.releases[id].checkpoint
	for i := range history {
		revision := &history[i]
		metadata := revision.storedMetadata
		revision.Metadata = nil
		revision.UnverifiedMetadata = nil
		switch {
		case revision.isSigned && !s.isReplayed(id, metadata):
			revision.Metadata = metadata
		case checkpoint.KeyID != "":
			// This key has signed the release before, so another client wrote the revision and chose its labels.
			revision.InputsDigest = checkpoint.Inputs
		case metadata != nil && !metadata.isUnsupported():
			revision.UnverifiedMetadata = metadata
		}
		revision.IsUnsupported = revision.Metadata != nil && metadata.isUnsupported()
	}
}

// GetCheckpoint returns the checkpoint that the release's Release object must hold.
func (s *Store) GetCheckpoint(id kube.Release) v1alpha1.Checkpoint {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.trust.releases[id].checkpoint
}

// GetReleaseObjectName returns the name of the Release object that the release had when the agent started, or "".
func (s *Store) GetReleaseObjectName(id kube.Release) string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.trust.releases[id].objectName
}

// GetPendingChange returns the pending change that the release's Release object had when the agent started.
func (s *Store) GetPendingChange(id kube.Release) v1alpha1.PendingChange {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.trust.releases[id].pendingChange
}

// RevokeRecords makes all earlier records of a release unauthentic. It does nothing if the release still has a record.
func (s *Store) RevokeRecords(id kube.Release) {
	serial := s.AllocateSerial(id)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if len(s.histories[id]) == 0 {
		s.trust.releases[id] = releaseTrust{checkpoint: v1alpha1.Checkpoint{Serial: serial}}
	}
}

// IsManaged reports whether this agent installed or adopted the release. The label on a record is not enough,
// since anyone who can write Secrets in some namespace could set it.
func (s *Store) IsManaged(id kube.Release) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	history := s.histories[id]
	entry := s.trust.releases[id]
	if history.GetAgentNamespace() != s.agentNamespace {
		return false
	}
	return entry.objectName != "" || entry.checkpoint.KeyID != "" ||
		history.Last().isSigned || history.FindAuthentic() != nil
}
