package storage

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"helm.sh/helm/v3/pkg/release"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
)

// Store caches the history of every Helm release in the cluster, from one metadata-only watch on their Secrets.
// It reads the data of a Secret only on request. It is safe for concurrent use.
type Store struct {
	client         *kube.Client
	agentNamespace string
	keyID          string
	cache          *informer.SummaryCache[Revision]
	onChange       func(kube.Release)

	mutex      sync.Mutex
	histories  map[kube.Release]History
	trust      Trust
	lastSerial int64
	// checkedResourceVersions holds, for each Secret, the resource version at which its content matched
	// RevisionMetadata.ContentDigest.
	checkedResourceVersions map[kube.Key]string
}

// OpenStore returns once the histories have been listed, and watches them until ctx ends. onChange is called for each
// change of a history, and must not block. A record is authentic if this agent signed it and it is not a replay of an
// older one (see Trust). With the zero Trust, only the records in agentNamespace are authentic, because they need no
// signature.
func OpenStore(
	ctx context.Context, client *kube.Client, agentNamespace string, trust Trust, onChange func(kube.Release),
) (*Store, error) {
	if trust.releases == nil {
		trust.releases = map[kube.Release]releaseTrust{}
	}
	s := &Store{
		client:                  client,
		agentNamespace:          agentNamespace,
		keyID:                   trust.key.computeID(),
		onChange:                onChange,
		histories:               map[kube.Release]History{},
		trust:                   trust,
		checkedResourceVersions: map[kube.Key]string{},
	}
	query := kube.Query{Resource: kube.Secrets, LabelSelector: "owner=helm,name,version"}
	s.cache = informer.StartCache(ctx, client.MetadataOnly(), query, s.parseRevision, s.handleSecretChange)
	return s, s.cache.WaitForSync(ctx)
}

func (s *Store) handleSecretChange(change informer.Change[Revision]) {
	revision := change.Summary
	// A backup of a release Secret has the same labels under another name, and is not a revision.
	if change.Key != getSecretKey(revision.Release, revision.Version) {
		return
	}
	s.updateHistory(revision, change.Live != nil)
	s.onChange(revision.Release)
}

// parseRevision summarises the labels and annotations of a release Secret.
func (s *Store) parseRevision(secret *unstructured.Unstructured) Revision {
	labels := secret.GetLabels()
	revision := Revision{
		Release:            kube.Release{Namespace: secret.GetNamespace(), Name: labels[nameLabel]},
		State:              parseState(release.Status(labels[statusLabel])),
		Modified:           secret.GetCreationTimestamp().Time,
		AgentNamespace:     labels[agentLabel],
		InputsDigest:       labels[inputsLabel],
		resourceVersion:    secret.GetResourceVersion(),
		statusLabelValue:   labels[statusLabel],
		deployedLabelValue: labels[deployedRevisionLabel],
	}
	revision.Version, _ = strconv.Atoi(labels[versionLabel])
	if seconds, err := strconv.ParseInt(labels[modifiedAtLabel], 10, 64); err == nil {
		revision.Modified = time.Unix(seconds, 0)
	}
	// The label comes from the writer's clock. A time in the future would lock a pending release until then.
	if now := time.Now(); revision.Modified.After(now) {
		revision.Modified = now
	}
	if revision.AgentNamespace != s.agentNamespace {
		return revision
	}
	annotations := secret.GetAnnotations()
	if s.isSigned(secret.GetNamespace(), labels, annotations) {
		revision.storedMetadata = decodeMetadata(annotations[metadataAnnotation])
		revision.isSigned = revision.storedMetadata != nil
	} else if unsigned := decodeUnsignedMetadata(annotations[metadataAnnotation]); unsigned != nil {
		// Only the reason why a removal needs approval is cached. The other fields are read when the record is verified
		// (see Record.DecodeUnsignedMetadata).
		revision.storedMetadata = &RevisionMetadata{}
		revision.storedMetadata.Policy.HoldReason = unsigned.Policy.HoldReason
	}
	return revision
}

// isSigned reports whether this agent wrote the labels and annotations of a release Secret. A Secret in the agent's
// own namespace needs no signature, because a user who can write it can also replace the key.
func (s *Store) isSigned(namespace string, labels, annotations map[string]string) bool {
	return namespace == s.agentNamespace || s.trust.key.hasSigned(namespace, labels, annotations)
}

// updateHistory adds or replaces revision in its release's history, or removes it if exists is false.
func (s *Store) updateHistory(revision Revision, exists bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	id := revision.Release
	history := slices.DeleteFunc(slices.Clone(s.histories[id]), func(other Revision) bool {
		return other.Version == revision.Version
	})
	if exists {
		history = append(history, revision)
		slices.SortFunc(history, func(a, b Revision) int { return cmp.Compare(a.Version, b.Version) })
	} else {
		delete(s.checkedResourceVersions, getSecretKey(id, revision.Version))
	}
	s.authenticateHistory(id, history)
	s.histories[id] = history
	if len(history) == 0 {
		delete(s.histories, id)
	}
}

// markContentChecked records that the content of the Secret identified by key matches its digest at resourceVersion.
func (s *Store) markContentChecked(key kube.Key, resourceVersion string) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.checkedResourceVersions[key] = resourceVersion
}

// markContentMismatch makes the revision of a record unauthentic, because its content does not match its digest.
func (s *Store) markContentMismatch(record *Record) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	id := record.getReleaseID()
	history := slices.Clone(s.histories[id])
	revision := history.findLast(record.HasResourceVersionOf)
	if revision == nil {
		return
	}
	revision.isSigned = false
	revision.storedMetadata = nil
	s.authenticateHistory(id, history)
	s.histories[id] = history
	s.onChange(id)
}

// IsContentChecked reports whether the revision's Secret is unmodified since its content last matched its digest.
func (s *Store) IsContentChecked(revision Revision) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.checkedResourceVersions[getSecretKey(revision.Release, revision.Version)] == revision.resourceVersion
}

// GetHistory returns the revisions of a release, which the caller must not modify. It reflects the Store's own writes.
func (s *Store) GetHistory(id kube.Release) History {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.histories[id]
}

// ListManaged returns the releases that this agent installed or adopted.
func (s *Store) ListManaged() []kube.Release {
	return slices.DeleteFunc(s.ListLabelled(), func(id kube.Release) bool { return !s.IsManaged(id) })
}

// ListLabelled returns the releases whose records name this agent, whether or not the records are authentic.
func (s *Store) ListLabelled() []kube.Release {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.histories)), func(id kube.Release) bool {
		return s.histories[id].GetAgentNamespace() != s.agentNamespace
	})
}

// listByName returns the releases of all namespaces that have the given name.
func (s *Store) listByName(name string) []kube.Release {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(s.histories)), func(id kube.Release) bool { return id.Name != name })
}

// IsCurrent reports whether the record's Secret is unmodified since the record was read or written.
func (s *Store) IsCurrent(record *Record) bool {
	revision, exists := s.cache.Get(getSecretKey(record.getReleaseID(), record.Version))
	return exists && record.HasResourceVersionOf(revision)
}

// WaitForDeletion returns nil once the Secret of a revision does not exist, or an error when ctx ends.
func (s *Store) WaitForDeletion(ctx context.Context, id kube.Release, version int) error {
	return s.cache.WaitUntil(ctx, getSecretKey(id, version), func(_ Revision, exists bool) bool { return !exists })
}
