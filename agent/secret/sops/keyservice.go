package sops

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	agearmor "filippo.io/age/armor"
	"github.com/ProtonMail/go-crypto/openpgp"
	pgparmor "github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/getsops/sops/v3"
	"github.com/getsops/sops/v3/keyservice"
	"google.golang.org/grpc"
)

// ErrNoKey means that the loaded keys cannot decrypt a file's data key, which is the key that encrypts its values.
// Keys.Decrypt wraps it.
var ErrNoKey = errors.New("no key matches this file")

// maxDataKeySize limits the expansion of a compressed OpenPGP message. A data key has 32 bytes.
const maxDataKeySize = 1024

// keyService replaces the default key service of sops, which reads the environment, runs gpg, and sends
// credentials to the addresses in the file.
type keyService struct{ keys *Keys }

func (keyService) Encrypt(
	context.Context, *keyservice.EncryptRequest, ...grpc.CallOption,
) (*keyservice.EncryptResponse, error) {
	return nil, errors.ErrUnsupported
}

func (s keyService) Decrypt(
	_ context.Context, request *keyservice.DecryptRequest, _ ...grpc.CallOption,
) (*keyservice.DecryptResponse, error) {
	plaintext, err := s.decryptKey(request.GetKey(), bytes.NewReader(request.GetCiphertext()))
	if err != nil {
		return nil, err
	}
	dataKey, err := io.ReadAll(io.LimitReader(plaintext, maxDataKeySize))
	return &keyservice.DecryptResponse{Plaintext: dataKey}, err
}

// decryptKey tries every loaded key of the right type, because the file may identify its recipient by a
// subkey or a short ID.
func (s keyService) decryptKey(key *keyservice.Key, ciphertext io.Reader) (io.Reader, error) {
	switch {
	case s.keys == nil:
		return nil, ErrNoKey
	case key.GetAgeKey() != nil:
		return age.Decrypt(agearmor.NewReader(ciphertext), s.keys.age...)
	case key.GetPgpKey() != nil:
		block, err := pgparmor.Decode(ciphertext)
		if err != nil {
			return nil, err
		}
		message, err := openpgp.ReadMessage(block.Body, s.keys.pgp, nil, nil)
		if err != nil {
			return nil, err
		}
		return message.UnverifiedBody, nil
	default:
		// The other key types are remote services (see unsupportedKeyTypes), and this package opens no connection.
		return nil, errors.ErrUnsupported
	}
}

func (k *Keys) decryptDataKey(metadata *sops.Metadata) ([]byte, error) {
	key, err := metadata.GetDataKeyWithKeyServices([]keyservice.KeyServiceClient{keyService{k}}, nil)
	if err != nil {
		// Every failure becomes ErrNoKey. newNoKeyError distinguishes a missing key from a corrupt sops block.
		return nil, k.newNoKeyError(metadata)
	}
	return key, nil
}

var unsupportedKeyTypes = map[string]string{
	"kms":      "AWS KMS",
	"gcp_kms":  "GCP KMS",
	"hckms":    "Huawei Cloud KMS",
	"azure_kv": "Azure Key Vault",
	"hc_vault": "HashiCorp Vault",
}

// newNoKeyError returns an error that lists the recipients of the file and those of the loaded keys.
func (k *Keys) newNoKeyError(metadata *sops.Metadata) error {
	loadedRecipients := k.ListRecipients()
	var groups []string
	hasKeyForEveryGroup := len(metadata.KeyGroups) > 0
	for _, group := range metadata.KeyGroups {
		var names []string
		for _, key := range group {
			if keyType := key.TypeToIdentifier(); keyType == "age" || keyType == "pgp" {
				names = append(names, key.ToString())
			} else {
				names = append(names, cmp.Or(unsupportedKeyTypes[keyType], keyType)+" (not supported)")
			}
		}
		hasKey := slices.ContainsFunc(names, func(name string) bool { return slices.Contains(loadedRecipients, name) })
		hasKeyForEveryGroup = hasKeyForEveryGroup && hasKey
		groups = append(groups, joinRecipients(slices.Compact(names), " or "))
	}
	requiredKeys := strings.Join(groups, "")
	if len(groups) > 1 {
		requiredKeys = fmt.Sprintf("%d of the key groups [%s]", cmp.Or(metadata.ShamirThreshold, len(groups)),
			strings.Join(groups, "], ["))
	}
	fix := "add the agent's public key to .sops.yaml and run `sops updatekeys`, or pass a matching key with --key-file"
	if hasKeyForEveryGroup {
		fix = "decryption failed with a matching key, so the sops block is corrupt: restore the file from git history"
	}
	return fmt.Errorf("%w: it requires %s, and the agent has %s; %s", ErrNoKey, requiredKeys,
		joinRecipients(loadedRecipients, ", "), fix)
}

// joinRecipients joins names with separator. It truncates each name to 70 characters, because a post-quantum
// recipient has about 2,000 characters.
func joinRecipients(names []string, separator string) string {
	truncatedNames := make([]string, len(names))
	for i, name := range names {
		truncatedNames[i] = fmt.Sprintf("%.70s", name)
		if truncatedNames[i] != name {
			truncatedNames[i] += "…"
		}
	}
	return cmp.Or(strings.Join(truncatedNames, separator), "no key")
}
