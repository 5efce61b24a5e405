package storage

import (
	"context"
	"encoding/json"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
)

func (s *Store) getSecret(ctx context.Context, id kube.Release, version int) (*corev1.Secret, error) {
	key := getSecretKey(id, version)
	secret, err := s.client.Secrets(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if err != nil {
		return nil, wrapRequestError(id, version, kube.ClassifyError(err))
	}
	return secret, nil
}

// LoadRecord reads a revision from the API server, and sets Record.IsAuthentic from its signature and serial (see
// Trust). A record that cannot be decoded is returned without content. The error wraps ErrHistoryChanged if the
// revision does not exist.
func (s *Store) LoadRecord(ctx context.Context, id kube.Release, version int) (*Record, error) {
	secret, err := s.getSecret(ctx, id, version)
	if err != nil {
		return nil, err
	}
	record, decodeErr := decodeRecord(secret.Data[recordDataKey])
	if decodeErr != nil {
		record = &Record{Chart: CompressChart([]byte("null"))}
	}
	record.Name = id.Name
	record.Namespace = id.Namespace
	record.Version = version
	record.Info.Status = release.Status(secret.Labels[statusLabel]) // Users unlock a release by editing this label.
	// A record in the agent's namespace needs no signature, because a user who can write it can also replace the key.
	record.IsAuthentic = id.Namespace == s.agentNamespace && decodeErr == nil
	record.labels = secret.Labels
	record.rawMetadata = secret.Annotations[metadataAnnotation]
	record.resourceVersion = secret.ResourceVersion
	if secret.Labels[agentLabel] == s.agentNamespace && s.isSigned(id.Namespace, secret.Labels, secret.Annotations) {
		s.authenticateSignedRecord(record)
	}
	return record, nil
}

// authenticateSignedRecord sets Metadata and IsAuthentic, if the record's content matches the signed digest. The digest
// is not checked for a record in the agent's namespace, which is already authentic.
func (s *Store) authenticateSignedRecord(record *Record) {
	metadata := decodeMetadata(record.rawMetadata)
	if metadata == nil {
		return
	}
	if !record.IsAuthentic && metadata.ContentDigest != record.ComputeContentDigest() {
		s.markContentMismatch(record)
		return
	}
	id := record.getReleaseID()
	s.markContentChecked(getSecretKey(id, record.Version), record.resourceVersion)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	record.Metadata = metadata
	record.IsAuthentic = !s.isReplayed(id, metadata)
}

// LoadValues returns the values of the last successful revision of a release, or else of its newest revision. They are
// empty if the release has no history.
func (s *Store) LoadValues(ctx context.Context, id kube.Release) (map[string]any, error) {
	values := map[string]any{}
	history := s.GetHistory(id)
	revision := history.FindLastSuccessful()
	if revision == nil {
		revision = history.Last()
	}
	if revision == nil {
		return values, nil
	}
	record, err := s.LoadRecord(ctx, id, revision.Version)
	if err == nil && len(record.Config) > 0 {
		err = json.Unmarshal(record.Config, &values)
	}
	return values, err
}

// FindStorageNamespace returns the namespace in which another tool stores the records of the deployed release id,
// or "". For example, Flux stores them in the namespace of the HelmRelease.
func (s *Store) FindStorageNamespace(ctx context.Context, id kube.Release) (string, error) {
	for _, candidate := range s.listByName(id.Name) {
		history := s.GetHistory(candidate)
		// A history with an authentic revision is this agent's, and not another tool's.
		if history.FindLastSuccessful() == nil || history.FindAuthentic() != nil {
			continue
		}
		secret, err := s.getSecret(ctx, candidate, history.FindLastSuccessful().Version)
		if err != nil {
			return "", err
		}
		record, err := decodeRecord(secret.Data[recordDataKey])
		if err == nil && record.Namespace == id.Namespace {
			return candidate.Namespace, nil
		}
	}
	return "", nil
}
