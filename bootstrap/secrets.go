package bootstrap

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/manifests"
)

// agentSecrets holds the desired state of the agent's two Secrets. One has the SOPS decryption keys, and the other has
// the credential files that listCredentials names.
type agentSecrets struct {
	client    *kube.Client
	namespace string
	// tempDir is a private directory for copies of the Secrets' data.
	tempDir string

	decryptionKeys *trackedSecret
	credentials    *trackedSecret
	// deployPublicKey is the public key of a generated or stored SSH key. It is empty if --ssh-key-file is set.
	deployPublicKey string
}

// trackedSecret is a desired Secret, with copies of its live data for change detection and rollback.
type trackedSecret struct {
	*corev1.Secret
	// originalData is the live data when the Secret was loaded.
	originalData map[string][]byte
	// storedData is the live data after the last write.
	storedData map[string][]byte
}

func (s *trackedSecret) isModified() bool { return !maps.EqualFunc(s.Data, s.storedData, bytes.Equal) }

// loadAgentSecrets reads the Secrets in namespace. A missing Secret is loaded with no data.
func loadAgentSecrets(ctx context.Context, client *kube.Client, namespace, tempDir string) (*agentSecrets, error) {
	decryptionKeys, err := loadSecret(ctx, client, namespace, manifests.KeysSecret)
	if err != nil {
		return nil, err
	}
	credentials, err := loadSecret(ctx, client, namespace, manifests.CredentialsSecret)
	if err != nil {
		return nil, err
	}
	return &agentSecrets{
		client:         client,
		namespace:      namespace,
		tempDir:        tempDir,
		decryptionKeys: decryptionKeys,
		credentials:    credentials,
	}, nil
}

func loadSecret(ctx context.Context, client *kube.Client, namespace, name string) (*trackedSecret, error) {
	live, err := client.Secrets(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		live = &corev1.Secret{Name: name, Labels: map[string]string{kube.ManagedByLabel: kube.FieldManager}}
	} else if err != nil {
		return nil, err
	}
	secret := &trackedSecret{Secret: live, originalData: live.Data, storedData: live.Data}
	secret.Data = map[string][]byte{}
	maps.Copy(secret.Data, secret.storedData)
	return secret, nil
}

// mergeCredentials adds the files that config names to the desired Secrets. It then copies each credential, new or
// stored, to tempDir, and updates its path in config. A flag that is set to an empty value stays empty.
func (s *agentSecrets) mergeCredentials(
	ctx context.Context, config *agent.Config, isFlagSet func(string) bool, console Console,
) error {
	if err := s.mergeDecryptionKeys(config); err != nil {
		return err
	}
	for _, credential := range listCredentials(config) {
		if *credential.path == "" {
			continue
		}
		data, err := readCredentialFile(credential.flag, *credential.path)
		if err != nil {
			return err
		}
		s.credentials.Data[credential.dataKey] = data
	}
	if isSSHURL(config.Repo) {
		if err := s.ensureSSHCredentials(ctx, *config, console); err != nil {
			return err
		}
	}
	for _, credential := range listCredentials(config) {
		data, exists := s.credentials.Data[credential.dataKey]
		if !exists {
			continue
		}
		if isFlagSet(credential.flag) && *credential.path == "" {
			if isSSHURL(config.Repo) && credential.isRequiredForSSH() {
				return fmt.Errorf("--%s cannot be empty for an SSH repository; pass a file, or omit the flag", credential.flag)
			}
			console.PrintLine(fmt.Sprintf("--%s is empty, so the agent will no longer use that credential.", credential.flag))
			continue
		}
		*credential.path = filepath.Join(s.tempDir, credential.dataKey)
		if err := os.WriteFile(*credential.path, data, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// mergeDecryptionKeys adds config.KeyFiles to the desired Secret, and replaces that list with copies of all keys. It
// never overwrites a decryption key: its name in the Secret is a hash of the file, so even an OpenPGP key with a new
// subkey is stored separately.
func (s *agentSecrets) mergeDecryptionKeys(config *agent.Config) error {
	for _, keyFile := range config.KeyFiles {
		data, err := readCredentialFile("key-file", keyFile)
		if err != nil {
			return err
		}
		if _, err := sops.ParseKeys(keyFile, data); err != nil {
			return err
		}
		s.decryptionKeys.Data[fmt.Sprintf("key-%.8x", sha256.Sum256(data))] = data
	}
	config.KeyFiles = nil
	for dataKey, data := range s.decryptionKeys.Data {
		keyFile := filepath.Join(s.tempDir, "keys."+dataKey)
		if err := os.WriteFile(keyFile, data, 0o600); err != nil {
			return err
		}
		config.KeyFiles = append(config.KeyFiles, keyFile)
	}
	return nil
}

// describeDecryptionKeys returns one line per recipient, with its data key. It returns nil if the Secret has fewer
// than two data keys. A recipient is the public key for which SOPS encrypts a file, and a data key is a key of
// the Secret's data field.
func (s *agentSecrets) describeDecryptionKeys() []string {
	if len(s.decryptionKeys.Data) < 2 {
		return nil
	}
	var lines []string
	for _, dataKey := range slices.Sorted(maps.Keys(s.decryptionKeys.Data)) {
		keys, _ := sops.ParseKeys(dataKey, s.decryptionKeys.Data[dataKey]) // checkRepository has parsed all keys.
		for _, recipient := range keys.ListRecipients() {
			// An X25519 age recipient has 62 characters. A post-quantum recipient has about 2,000, and is truncated.
			lines = append(lines,
				fmt.Sprintf("The Secret %s holds the key for %.64s as %s", manifests.KeysSecret, recipient, dataKey))
		}
	}
	return lines
}

// storeModifiedSecrets writes the modified Secrets, and reports whether there were any.
func (s *agentSecrets) storeModifiedSecrets(ctx context.Context) (modified bool, err error) {
	modified = s.decryptionKeys.isModified() || s.credentials.isModified()
	if err := s.storeCredentials(ctx); err != nil {
		return false, err
	}
	return modified, s.writeSecret(ctx, s.decryptionKeys)
}

// storeCredentials creates the agent's namespace if it is missing, and writes the credentials Secret.
func (s *agentSecrets) storeCredentials(ctx context.Context) error {
	_, err := s.client.Get(ctx, kube.Namespaces, "", s.namespace)
	if apierrors.IsNotFound(err) {
		_, err = s.client.Create(ctx, kube.Namespaces, newNamespace(s.namespace))
	}
	if err != nil {
		return err
	}
	return s.writeSecret(ctx, s.credentials)
}

// storeDeployKey adds only the agent's SSH private key and the git server's host keys to the live Secret. The other new
// credentials are omitted, because checkRepository has not verified them yet.
func (s *agentSecrets) storeDeployKey(ctx context.Context) error {
	desiredData := s.credentials.Data
	defer func() { s.credentials.Data = desiredData }()
	s.credentials.Data = maps.Clone(desiredData)
	maps.DeleteFunc(s.credentials.Data, func(dataKey string, _ []byte) bool {
		return dataKey != sshKeyDataKey && !strings.HasPrefix(dataKey, knownHostsDataKeyPrefix)
	})
	maps.Copy(s.credentials.Data, s.credentials.originalData)
	return s.storeCredentials(ctx)
}

// restoreCredentials reverts the credentials that were replaced. Added credentials are kept for the next run.
func (s *agentSecrets) restoreCredentials(ctx context.Context) error {
	maps.Copy(s.credentials.Data, s.credentials.originalData)
	return s.writeSecret(ctx, s.credentials)
}

// pruneCredentials deletes the credentials that config does not use. Decryption keys are never pruned.
func (s *agentSecrets) pruneCredentials(ctx context.Context, config agent.Config) error {
	isUsed := map[string]bool{}
	for _, credential := range listCredentials(&config) {
		isUsed[credential.dataKey] = *credential.path != ""
	}
	maps.DeleteFunc(s.credentials.Data, func(dataKey string, _ []byte) bool { return !isUsed[dataKey] })
	return s.writeSecret(ctx, s.credentials)
}

// writeSecret creates or updates secret if it is modified. An update has the last known resource version as its
// precondition, so it cannot overwrite a key that was added concurrently.
func (s *agentSecrets) writeSecret(ctx context.Context, secret *trackedSecret) error {
	if !secret.isModified() {
		return nil
	}
	isNew := secret.ResourceVersion == ""
	live, err := s.client.WriteSecret(ctx, s.namespace, secret.Secret, isNew)
	if err != nil {
		return fmt.Errorf("writing the Secret %s: %w", secret.Name, err)
	}
	secret.ResourceVersion = live.GetResourceVersion()
	secret.storedData = maps.Clone(secret.Data)
	return nil
}

// newNamespace returns the agent's Namespace, which enforces the restricted Pod Security Standard.
func newNamespace(name string) *unstructured.Unstructured {
	namespace := kube.Namespaces.NewObject("", name)
	namespace.SetLabels(map[string]string{"pod-security.kubernetes.io/enforce": "restricted"})
	return namespace
}
