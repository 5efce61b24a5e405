package bootstrap

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent"
)

func newEmptyAgentSecrets(t *testing.T) *agentSecrets {
	newEmptySecret := func() *trackedSecret { return &trackedSecret{Secret: &corev1.Secret{Data: map[string][]byte{}}} }
	return &agentSecrets{tempDir: t.TempDir(), decryptionKeys: newEmptySecret(), credentials: newEmptySecret()}
}

func TestDescribeDecryptionKeysMapsRecipientsToDataKeys(t *testing.T) {
	secrets := newEmptyAgentSecrets(t)
	var identities []*age.X25519Identity
	for range 2 {
		identity, err := age.GenerateX25519Identity() //nolint:staticcheck // Deprecated, but its recipient is printed in full.
		if err != nil {
			t.Fatal(err)
		}
		keyFile := filepath.Join(t.TempDir(), "age.key")
		if err := os.WriteFile(keyFile, []byte(identity.String()), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := secrets.mergeDecryptionKeys(&agent.Config{KeyFiles: []string{keyFile}}); err != nil {
			t.Fatal(err)
		}
		identities = append(identities, identity)
	}
	lines := secrets.describeDecryptionKeys()
	for _, identity := range identities {
		if !slices.ContainsFunc(lines, func(line string) bool {
			_, dataKey, _ := strings.Cut(line, identity.Recipient().String()+" as ")
			return string(secrets.decryptionKeys.Data[dataKey]) == identity.String()
		}) {
			t.Errorf("expected a line that maps %s to its data key, actual %q", identity.Recipient(), lines)
		}
	}
}

func TestMergeCredentialsRejectsEmptyKnownHostsForSSHRepository(t *testing.T) {
	secrets := newEmptyAgentSecrets(t)
	secrets.credentials.Data["known-hosts.git.example.test"] = []byte("stored")
	config := agent.Config{Repo: "git@git.example.test:ops/fleet.git"}
	err := secrets.mergeCredentials(t.Context(), &config, func(flag string) bool { return flag == "known-hosts" }, nil)
	if expected := "--known-hosts cannot be empty"; err == nil || !strings.Contains(err.Error(), expected) {
		t.Errorf("expected %q, actual %v", expected, err)
	}
}
