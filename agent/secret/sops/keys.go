package sops

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"filippo.io/age"
	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"cairn.dev/cairn/agent/safeyaml"
)

// Keys is a set of private keys, safe for concurrent use. A nil *Keys is an empty set.
type Keys struct {
	age        []age.Identity
	pgp        openpgp.EntityList
	recipients []string
}

// LoadKeys parses the file at each of paths as ParseKeys does. A path may be a directory of key files, such
// as a mounted Secret, whose subdirectories and hidden entries are skipped. Without paths, the set is empty.
func LoadKeys(paths ...string) (*Keys, error) {
	keys := &Keys{}
	for _, path := range paths {
		files, err := listKeyFiles(path)
		if err != nil {
			return nil, fmt.Errorf("reading decryption keys: %w", err)
		}
		for _, file := range files {
			data, err := os.ReadFile(file)
			if err != nil {
				return nil, fmt.Errorf("reading decryption keys: %w", err)
			}
			if err := keys.addKeys(data); err != nil {
				return nil, fmt.Errorf("key file %s: %w", file, err)
			}
		}
	}
	return keys, nil
}

func listKeyFiles(path string) ([]string, error) {
	if strings.Contains(path, "AGE-SECRET-KEY-") || strings.Contains(path, "PRIVATE KEY") {
		return nil, errors.New("the value is a private key, not a path; save the key to a file and pass that file's path")
	}
	if !isDirectory(path) {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		file := filepath.Join(path, entry.Name())
		if !strings.HasPrefix(entry.Name(), ".") && !isDirectory(file) {
			files = append(files, file)
		}
	}
	return files, err
}

func isDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// ParseKeys parses age identities and armored OpenPGP private keys, any number of each, with #
// comments between them. Its errors include name, and never any part of data.
func ParseKeys(name string, data []byte) (*Keys, error) {
	keys := &Keys{}
	if err := keys.addKeys(data); err != nil {
		return nil, fmt.Errorf("key file %s: %w", name, err)
	}
	return keys, nil
}

// ListRecipients returns the keys' public identities, sorted: age recipients and OpenPGP fingerprints.
func (k *Keys) ListRecipients() []string {
	if k == nil {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(k.recipients)))
}

// ListKeyIDs returns an identifier for every private key, including OpenPGP subkeys. If k can decrypt a different set
// of files, the result differs too.
func (k *Keys) ListKeyIDs() []string {
	if k == nil {
		return nil
	}
	keyIDs := k.ListRecipients()
	for _, key := range k.pgp.DecryptionKeys() {
		keyIDs = append(keyIDs, key.PublicKey.KeyIdString())
	}
	return keyIDs
}

var pgpPrivateKeyPattern = regexp.MustCompile(`(?s)-----BEGIN PGP PRIVATE KEY BLOCK-----.*?-----END PGP PRIVATE KEY BLOCK-----`)

func (k *Keys) addKeys(data []byte) error {
	text := string(safeyaml.ConvertToUTF8(data))
	initialCount := len(k.recipients)
	for _, block := range pgpPrivateKeyPattern.FindAllString(text, -1) {
		if err := k.addPGPKeys(block); err != nil {
			return err
		}
		// Empty lines replace the block, so that the line numbers in errors remain correct.
		text = strings.Replace(text, block, strings.Repeat("\n", strings.Count(block, "\n")), 1)
	}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' {
			continue
		}
		if x25519, err := age.ParseX25519Identity(line); err == nil {
			k.age = append(k.age, x25519)
			k.recipients = append(k.recipients, x25519.Recipient().String())
		} else if hybrid, err := age.ParseHybridIdentity(line); err == nil {
			k.age = append(k.age, hybrid)
			k.recipients = append(k.recipients, hybrid.Recipient().String())
		} else {
			return fmt.Errorf("line %d %s", i+1, describeInvalidLine(line))
		}
	}
	if len(k.recipients) == initialCount {
		return errors.New("it contains no private key; " + keyFormatFix)
	}
	return nil
}

const keyFormatFix = "use the output of `age-keygen` or of `gpg --export-secret-keys --armor`"

// describeInvalidLine states why line is not a usable private key, without quoting it.
func describeInvalidLine(line string) string {
	switch {
	case strings.HasPrefix(line, "age1"), strings.Contains(line, "PUBLIC KEY"):
		return "is a public key, which cannot decrypt; " + keyFormatFix
	case strings.HasPrefix(line, "AGE-PLUGIN-"):
		return "is an age plugin identity, and plugins are not supported; " + keyFormatFix
	case strings.HasPrefix(line, "AGE-SECRET-KEY-"), strings.Contains(line, "PGP PRIVATE KEY"):
		return "starts a key that is corrupt or truncated; copy it again"
	case strings.HasPrefix(line, "age-encryption.org/"), strings.Contains(line, "AGE ENCRYPTED FILE"):
		return "starts a file protected by a passphrase; decrypt it with `age -d` first"
	case strings.Contains(line, "OPENSSH PRIVATE KEY"):
		return "starts an SSH key, which is not supported for decryption; " + keyFormatFix
	default:
		return "is not a private key; " + keyFormatFix
	}
}

func (k *Keys) addPGPKeys(block string) (err error) {
	defer recoverAsError(&err, "an OpenPGP key is corrupt; export it again")
	entities, err := openpgp.ReadArmoredKeyRing(strings.NewReader(block))
	if err != nil {
		return fmt.Errorf("an OpenPGP key is corrupt or of an unsupported type (%w); export a version 4 or 6 key", err)
	}
	for _, entity := range entities {
		fingerprint := fmt.Sprintf("%X", entity.PrimaryKey.Fingerprint)
		if err := checkDecryptionKey(entity); err != nil {
			return fmt.Errorf("OpenPGP key %s %w", fingerprint, err)
		}
		k.pgp = append(k.pgp, entity)
		k.recipients = append(k.recipients, fingerprint)
	}
	return nil
}

// checkDecryptionKey returns an error if entity has no usable decryption key. Without this check, the first
// decryption would fail with an error that does not state the cause.
func checkDecryptionKey(entity *openpgp.Entity) error {
	err := errors.New("has no private encryption key; export one that is not sign-only or on a smartcard")
	primary := openpgp.Subkey{PrivateKey: entity.PrivateKey}
	primary.Sig, _ = entity.PrimarySelfSignature()
	for _, key := range append([]openpgp.Subkey{primary}, entity.Subkeys...) {
		if key.PrivateKey == nil || key.PrivateKey.Dummy() || !key.PrivateKey.PubKeyAlgo.CanEncrypt() ||
			forbidsEncryption(key.Sig) {
			continue
		}
		if !key.PrivateKey.Encrypted {
			return nil
		}
		err = errors.New("is protected by a passphrase; remove the passphrase from a copy with `gpg --passwd`, and export the copy")
	}
	return err
}

func forbidsEncryption(signature *packet.Signature) bool {
	return signature != nil && signature.FlagsValid && !signature.FlagEncryptStorage && !signature.FlagEncryptCommunications
}
