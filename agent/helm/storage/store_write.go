package storage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"helm.sh/helm/v3/pkg/release"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
)

// CreateRecord stores record as a new revision. The error wraps ErrHistoryChanged if another client has created that
// revision. If the namespace does not exist, it returns the API server's error unchanged.
func (s *Store) CreateRecord(ctx context.Context, record *Record) error {
	secret, err := s.buildSecret(record)
	if err != nil {
		return err
	}
	live, err := s.client.WriteSecret(ctx, record.Namespace, secret, true /* create */)
	switch {
	case kube.IsNamespaceNotFound(err):
		return err
	case apierrors.IsAlreadyExists(err):
		return s.diagnoseExistingSecret(ctx, record.getReleaseID(), record.Version)
	case err != nil:
		return wrapCreateError(getSecretKey(record.getReleaseID(), record.Version), err)
	}
	s.applyWriteResponse(record, secret.Labels, live)
	return nil
}

// diagnoseExistingSecret returns the error for a revision whose Secret already exists. A Secret without Helm's labels
// never appears in the history, so it is a permanent error and not a concurrent change.
func (s *Store) diagnoseExistingSecret(ctx context.Context, id kube.Release, version int) error {
	key := getSecretKey(id, version)
	live, err := s.client.MetadataOnly().Get(ctx, kube.Secrets, key.Namespace, key.Name)
	if err != nil {
		return wrapRequestError(id, version, err)
	}
	labels := live.GetLabels()
	labelledVersion, _ := strconv.Atoi(labels[versionLabel])
	if labels[ownerLabel] == ownerLabelValue && labels[nameLabel] == id.Name && labelledVersion == version {
		return NewHistoryChangedError(id, version, SecretCreated)
	}
	return fmt.Errorf("%s already exists without Helm's labels, so revision %d cannot be stored; "+
		"delete the Secret, or restore its labels owner=helm,name=%s,version=%d", key, version, id.Name, version)
}

// UpdateRecord replaces an existing revision with record. The error wraps ErrHistoryChanged if the revision has been
// deleted.
func (s *Store) UpdateRecord(ctx context.Context, record *Record) error {
	secret, err := s.buildSecret(record)
	if err != nil {
		return err
	}
	live, err := s.client.WriteSecret(ctx, record.Namespace, secret, false /* create */)
	if err != nil {
		return wrapRequestError(record.getReleaseID(), record.Version, err)
	}
	s.applyWriteResponse(record, secret.Labels, live)
	return nil
}

// buildSecret encodes record as a release Secret, which is signed if the record has metadata.
func (s *Store) buildSecret(record *Record) (*corev1.Secret, error) {
	data, err := record.encode()
	if err != nil {
		return nil, err
	}
	labels := map[string]string{}
	maps.Copy(labels, record.labels)
	labels[ownerLabel] = ownerLabelValue
	labels[nameLabel] = record.Name
	labels[versionLabel] = strconv.Itoa(record.Version)
	labels[statusLabel] = record.Info.Status.String()
	labels[modifiedAtLabel] = strconv.FormatInt(time.Now().Unix(), 10)
	secret := &corev1.Secret{
		Name:   getSecretKey(record.getReleaseID(), record.Version).Name,
		Labels: labels,
		Type:   recordSecretType,
		Data:   map[string][]byte{recordDataKey: data},
	}
	if record.Metadata != nil {
		if record.Info.Status == release.StatusDeployed {
			labels[deployedRevisionLabel] = labels[versionLabel]
		}
		secret.Annotations = s.signMetadata(record.Namespace, labels, record.Metadata)
	}
	return secret, nil
}

// signMetadata adds Cairn's labels to labels, and returns the annotations that hold metadata and its signature.
func (s *Store) signMetadata(namespace string, labels map[string]string, metadata *RevisionMetadata) map[string]string {
	labels[agentLabel] = s.agentNamespace
	labels[inputsLabel] = metadata.Desired.Inputs.ComputeDigest()
	annotations := map[string]string{metadataAnnotation: encodeMetadata(*metadata)}
	if s.trust.key != nil {
		annotations[signatureAnnotation] = s.trust.key.signRecord(namespace, labels, annotations[metadataAnnotation])
	}
	return annotations
}

// applyWriteResponse updates record and the cache from live, the API server's response to a write with the given
// labels.
func (s *Store) applyWriteResponse(record *Record, labels map[string]string, live *unstructured.Unstructured) {
	record.labels = labels
	record.resourceVersion = live.GetResourceVersion()
	s.markContentChecked(getSecretKey(record.getReleaseID(), record.Version), record.resourceVersion)
	s.cache.Put(live)
}

// UpdateMetadata replaces the metadata of revision without changing its record. The error wraps ErrHistoryChanged if
// the Secret has been modified since revision was read.
func (s *Store) UpdateMetadata(ctx context.Context, revision Revision, metadata *RevisionMetadata) error {
	key := getSecretKey(revision.Release, revision.Version)
	labels := map[string]string{
		nameLabel:    revision.Release.Name,
		versionLabel: strconv.Itoa(revision.Version),
		statusLabel:  revision.statusLabelValue,
	}
	if revision.deployedLabelValue != "" {
		labels[deployedRevisionLabel] = revision.deployedLabelValue
	}
	annotations := s.signMetadata(key.Namespace, labels, metadata)
	patch := map[string]any{"metadata": map[string]any{
		"labels":          labels,
		"annotations":     annotations,
		"resourceVersion": revision.resourceVersion,
	}}
	live, err := s.client.MetadataOnly().MergePatch(ctx, kube.Secrets, key.Namespace, key.Name, patch)
	if err != nil {
		return wrapRequestError(revision.Release, revision.Version, err)
	}
	if s.IsContentChecked(revision) {
		s.markContentChecked(key, live.GetResourceVersion())
	}
	s.cache.Put(live)
	return nil
}

// DeleteRecord deletes a revision, and returns once GetHistory no longer lists it.
func (s *Store) DeleteRecord(ctx context.Context, id kube.Release, version int) error {
	key := getSecretKey(id, version)
	if _, err := s.client.Delete(ctx, kube.Secrets, key.Namespace, key.Name, metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("deleting %s: %w", key, err)
	}
	return s.cache.WaitUntil(ctx, key, func(Revision, bool) bool {
		return !slices.ContainsFunc(s.GetHistory(id), func(revision Revision) bool { return revision.Version == version })
	})
}
