// Package sops decrypts SOPS files with in-memory age and OpenPGP keys, and inspects them without keys. It
// runs no program, reads no environment variable and opens no connection. Its errors never contain a value
// of the file, so most errors of the sops library are replaced instead of wrapped.
package sops

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/aes"
	"github.com/getsops/sops/v3/config"
	"github.com/getsops/sops/v3/logging"
	sopsjson "github.com/getsops/sops/v3/stores/json"
	sopsyaml "github.com/getsops/sops/v3/stores/yaml"
	"go.yaml.in/yaml/v3"

	"cairn.dev/cairn/agent/safeyaml"
)

func init() {
	// The sops library logs each comment that it cannot decrypt directly to standard error.
	for _, logger := range logging.Loggers {
		logger.SetOutput(io.Discard)
	}
}

// restoreFix is the advice that ends the error message for a corrupt file.
const restoreFix = "restore it from git history and make the change with `sops edit`"

var (
	errMACMismatch     = errors.New("MAC mismatch: the file was edited or merged without sops; " + restoreFix)
	errInvalidMetadata = errors.New("the file's sops block is corrupt; " + restoreFix)
	errMissingMetadata = errors.New("the file has no sops block in its first document, so it cannot be decrypted; " + restoreFix)
)

// DecryptedFile is the result of Keys.Decrypt.
type DecryptedFile struct {
	// YAML is the output of `sops -d`, in YAML even if the file was JSON.
	YAML []byte
	// Secrets holds the values that were encrypted, as text. It excludes comments.
	Secrets []string
}

// Decrypt decrypts a SOPS file in YAML or JSON, and verifies its MAC. If ctx is cancelled, it returns
// the cause of the cancellation.
func (k *Keys) Decrypt(ctx context.Context, data []byte) (plain DecryptedFile, err error) {
	if err := context.Cause(ctx); err != nil {
		return DecryptedFile{}, err
	}
	defer recoverAsError(&err, "the file is not a valid SOPS file; "+restoreFix)
	_, tree, err := loadEncryptedFile(data)
	if err != nil {
		return DecryptedFile{}, err
	}
	dataKey, err := k.decryptDataKey(&tree.Metadata)
	if err != nil {
		return DecryptedFile{}, err
	}
	secrets, err := decryptTree(tree, dataKey)
	if err != nil {
		return DecryptedFile{}, err
	}
	plaintext, err := sopsyaml.NewStore(&config.YAMLStoreConfig{}).EmitPlainFile(tree.Branches)
	if err != nil {
		return DecryptedFile{}, errors.New("the decrypted file cannot be written as YAML; " + restoreFix)
	}
	if IsEncrypted(plaintext) {
		return DecryptedFile{}, errors.New("a value is still ENC[...] after decryption, " +
			"probably because it was copied from another file; " + restoreFix)
	}
	return DecryptedFile{YAML: plaintext, Secrets: secrets}, nil
}

// loadEncryptedFile parses data both as YAML documents and as a tree of the sops library.
func loadEncryptedFile(data []byte) ([]*yaml.Node, sops.Tree, error) {
	// parseDocuments rejects cyclic and exponential aliases, for which sops would exhaust the stack or the memory.
	documents, err := parseDocuments(data)
	if err != nil {
		return nil, sops.Tree{}, err
	}
	// With CRLF the parser attaches comments to other nodes, and comments can select what is encrypted.
	data = bytes.ReplaceAll(safeyaml.ConvertToUTF8(data), []byte("\r\n"), []byte("\n"))
	var store sops.EncryptedFileLoader = sopsyaml.NewStore(&config.YAMLStoreConfig{})
	if json.Valid(data) {
		store = sopsjson.NewStore(&config.JSONStoreConfig{})
	}
	tree, err := store.LoadEncryptedFile(data)
	switch {
	case errors.Is(err, sops.MetadataNotFound):
		return nil, tree, errMissingMetadata
	case err != nil:
		return nil, tree, errInvalidMetadata
	}
	return documents, tree, nil
}

// decryptTree decrypts tree in place, and returns the decrypted values. It also verifies the MAC, because the library
// computes the MAC but does not compare it.
func decryptTree(tree sops.Tree, dataKey []byte) (secrets []string, err error) {
	metadata := tree.Metadata
	lastModified := metadata.LastModified.Format(time.RFC3339)
	expectedMAC, err := aes.NewCipher().Decrypt(metadata.MessageAuthenticationCode, dataKey, lastModified)
	if err != nil {
		return nil, errMACMismatch
	}
	cipher := &recordingCipher{Cipher: aes.NewCipher()}
	actualMAC, err := tree.Decrypt(dataKey, cipher)
	switch {
	// The library formats the cipher's error with %s, so errors.Is cannot detect it.
	case err != nil && cipher.failedPath != "" && strings.Contains(err.Error(), errValueDecryption.Error()):
		return nil, fmt.Errorf("the value of %q cannot be decrypted: it was added, moved or changed without sops; %s",
			cipher.failedPath, restoreFix)
	case err != nil || expectedMAC != actualMAC:
		return nil, errMACMismatch
	}
	return cipher.secrets, nil
}

var errValueDecryption = errors.New("undecryptable value")

// recordingCipher records each value that it decrypts, which distinguishes the secrets of a file from its
// unencrypted values.
type recordingCipher struct {
	sops.Cipher
	secrets    []string
	failedPath string
}

func (c *recordingCipher) Decrypt(ciphertext string, dataKey []byte, path string) (any, error) {
	value, err := c.Cipher.Decrypt(ciphertext, dataKey, path)
	if err != nil {
		c.failedPath = strings.ReplaceAll(strings.TrimSuffix(path, ":"), ":", ".")
		return nil, errValueDecryption
	}
	switch typedValue := value.(type) {
	case sops.Comment:
		return value, nil // Comments are not recorded, because they never reach a release.
	case time.Time:
		c.secrets = append(c.secrets, typedValue.Format(time.RFC3339Nano))
	case float64:
		c.secrets = append(c.secrets, strconv.FormatFloat(typedValue, 'f', -1, 64))
	default:
		if typedValue != "" {
			c.secrets = append(c.secrets, fmt.Sprint(typedValue))
		}
	}
	return value, nil
}

// recoverAsError, when deferred, converts a panic to an error with the given message. The panic's value is
// discarded, because it may contain a secret.
func recoverAsError(err *error, message string) {
	if recover() != nil {
		*err = errors.New(message)
	}
}
