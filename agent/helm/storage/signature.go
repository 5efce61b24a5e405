package storage

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cairn.dev/cairn/agent/kube"
)

// SigningKeySecret is the name of the Secret in the agent's namespace that holds the SigningKey.
const SigningKeySecret = "cairn-record-key"

const (
	signingKeyDataKey = "key"
	signingKeySize    = 32
)

// SigningKey authenticates the agent's Helm records with HMAC-SHA256. Records are stored in the namespaces of their
// releases, where other users may write Secrets. With a nil key, no signature is valid.
type SigningKey []byte

// NewSigningKey returns a random key.
func NewSigningKey() SigningKey {
	key := make(SigningKey, signingKeySize)
	rand.Read(key)
	return key
}

// EnsureSigningKey returns the key that is stored in the agent's namespace. If there is none, it stores fallback.
func EnsureSigningKey(ctx context.Context, client *kube.Client, namespace string, fallback SigningKey) (SigningKey, error) {
	secret, err := client.Secrets(namespace).Get(ctx, SigningKeySecret, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{
			Name:      SigningKeySecret,
			Labels:    map[string]string{kube.ManagedByLabel: kube.FieldManager},
			Immutable: new(true),
			Data:      map[string][]byte{signingKeyDataKey: fallback},
		}
		_, err = client.WriteSecret(ctx, namespace, secret, true /* create */)
		return fallback, err
	}
	if err != nil {
		return nil, kube.ClassifyError(err)
	}
	key := secret.Data[signingKeyDataKey]
	if len(key) != signingKeySize {
		return nil, fmt.Errorf("secret %s/%s: data.%s has %d bytes, expected %d; "+
			"delete the Secret, and the agent creates a new key",
			namespace, SigningKeySecret, signingKeyDataKey, len(key), signingKeySize)
	}
	return key, nil
}

// computeID returns an identifier of the key that may be published: the first 8 bytes of an HMAC, in hexadecimal.
func (k SigningKey) computeID() string {
	mac := hmac.New(sha256.New, k)
	writeFields(mac, "key ID")
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

// signRecord returns the signature of a record's identity, status and encoded metadata. The metadata holds the digest
// of the manifest and the hooks, so the signature can be checked without the Secret's data.
func (k SigningKey) signRecord(namespace string, labels map[string]string, metadata string) string {
	mac := hmac.New(sha256.New, k)
	writeFields(mac, "record", namespace, labels[nameLabel], labels[versionLabel], labels[statusLabel],
		labels[agentLabel], labels[inputsLabel], labels[deployedRevisionLabel], metadata)
	return hex.EncodeToString(mac.Sum(nil))
}

// hasSigned reports whether the annotations of a release Secret hold a valid signature by k.
func (k SigningKey) hasSigned(namespace string, labels, annotations map[string]string) bool {
	expected := k.signRecord(namespace, labels, annotations[metadataAnnotation])
	return k != nil && hmac.Equal([]byte(annotations[signatureAnnotation]), []byte(expected))
}

// ComputeContentDigest returns a digest of everything in the record that can be applied to the cluster. It does not
// depend on the encoding, so it still matches after the helm CLI has rewritten the record with another status.
func (r *Record) ComputeContentDigest() string {
	digest := sha256.New()
	writeFields(digest, r.Manifest)
	for _, hook := range r.Hooks {
		settings := fmt.Sprintf("%q %d %q", hook.Events, hook.Weight, hook.DeletePolicies)
		writeFields(digest, hook.Name, hook.Kind, hook.Manifest, settings)
	}
	return hex.EncodeToString(digest.Sum(nil))
}

// writeFields prefixes each field with its length, so that no two lists of fields have the same encoding.
func writeFields(digest hash.Hash, fields ...string) {
	for _, field := range fields {
		fmt.Fprintf(digest, "%d:%s", len(field), field)
	}
}
