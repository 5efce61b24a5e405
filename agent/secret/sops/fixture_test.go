package sops

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"golang.org/x/text/encoding/unicode"
)

// must returns value, and panics if err is not nil.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// assertError requires that err contains each of substrings, and no secret value.
func assertError(t *testing.T, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Fatalf("actual error %v, expected one with %q", err, substring)
		}
	}
	if strings.Contains(err.Error(), "hunter") {
		t.Fatalf("the error contains a secret value: %v", err)
	}
}

// sopsCLI runs the real sops program, with a temporary home directory and one age key.
type sopsCLI struct {
	t         *testing.T
	directory string
	identity  *age.X25519Identity
	keys      *Keys
}

func newSopsCLI(t *testing.T) sopsCLI {
	identity := must(age.GenerateX25519Identity()) //nolint:staticcheck // deprecated, but the kind that most users have
	return sopsCLI{t, t.TempDir(), identity, must(ParseKeys("age", []byte(identity.String())))}
}

func (c sopsCLI) writeFile(name, text string) {
	c.t.Helper()
	requireNoError(c.t, os.WriteFile(filepath.Join(c.directory, name), []byte(text), 0o600))
}

func (c sopsCLI) runSops(args ...string) string {
	c.t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(c.t.Context(), "sops", args...)
	command.Dir = c.directory
	command.Stderr = &stderr
	command.Env = []string{
		"HOME=" + c.directory, "GNUPGHOME=" + c.directory, "SOPS_DISABLE_VERSION_CHECK=1", "SOPS_AGE_KEY=" + c.identity.String(),
	}
	output, err := command.Output()
	if err != nil {
		c.t.Fatalf("sops %v (`make test` puts it on PATH): %v\n%s", args, err, &stderr)
	}
	return string(output)
}

func (c sopsCLI) encrypt(text string, flags ...string) string {
	c.t.Helper()
	c.writeFile("plain.yaml", text)
	return c.runSops(append(append([]string{"-e", "--age", c.identity.Recipient().String()}, flags...), "plain.yaml")...)
}

// encryptToPGP adds entity to the public key ring, and encrypts text for it.
func (c sopsCLI) encryptToPGP(text string, entity *openpgp.Entity) string {
	c.t.Helper()
	var keyRing bytes.Buffer
	requireNoError(c.t, entity.Serialize(&keyRing))
	c.writeFile("pubring.gpg", keyRing.String())
	return c.encrypt(text, "--pgp", formatFingerprint(entity))
}

func newPGPEntity(config *packet.Config) *openpgp.Entity {
	return must(openpgp.NewEntity("test", "", "test@example.test", config))
}

var curve25519 = &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA}

func formatFingerprint(entity *openpgp.Entity) string {
	return fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint)
}

func armorPrivateKeys(t *testing.T, entities ...*openpgp.Entity) string {
	var output bytes.Buffer
	writer := must(armor.Encode(&output, openpgp.PrivateKeyType, nil))
	for _, entity := range entities {
		requireNoError(t, entity.SerializePrivateWithoutSigning(writer, nil))
	}
	requireNoError(t, writer.Close())
	return output.String() + "\n"
}

func addBOMAndCRLF(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }

// encodeUTF16 encodes text as output redirection does in Windows PowerShell.
func encodeUTF16(text string) string {
	return must(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewEncoder().String(addBOMAndCRLF(text)))
}

const sampleYAML = `# head comment
password: hunter2 # inline comment
count: 42
ratio: 0.25
enabled: true
bare: on
day: 2020-02-03
empty: ""
nothing: null
list:
  # comment in a list
  - one # inline in a list
  - {name: two, tags: []}
base: &base
  key: |
    line one
    line two é
copy: *base
note_unencrypted: visible
---
# sops:enc
second: document
`
