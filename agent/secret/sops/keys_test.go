package sops

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
)

func TestEveryKeyTypeInOneKeyFileDecrypts(t *testing.T) {
	cli := newSopsCLI(t)
	hybrid := must(age.GenerateHybridIdentity())
	rsa := newPGPEntity(nil)
	curve := newPGPEntity(curve25519)
	ocb := newPGPEntity(&packet.Config{
		Algorithm:  packet.PubKeyAlgoEdDSA,
		AEADConfig: &packet.AEADConfig{DefaultMode: packet.AEADModeOCB},
	})
	requireNoError(t, curve.PrivateKey.Encrypt([]byte("only the subkey is needed")))
	keyFile := "# keys\n" + armorPrivateKeys(t, rsa, curve) + "\n  " + hybrid.String() + "\n" +
		armorPrivateKeys(t, ocb) + hybrid.String()
	keys, err := ParseKeys("all", []byte(addBOMAndCRLF(keyFile)))
	requireNoError(t, err)
	expected := slices.Sorted(slices.Values([]string{
		formatFingerprint(rsa), formatFingerprint(curve), formatFingerprint(ocb), hybrid.Recipient().String(),
	}))
	if actual := keys.ListRecipients(); !slices.Equal(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
	const text = "a: hunter2\n"
	for name, data := range map[string]string{
		"RSA": cli.encryptToPGP(text, rsa), "Curve25519": cli.encryptToPGP(text, curve), "prefers OCB": cli.encryptToPGP(text, ocb),
		"post-quantum age": cli.runSops("-e", "--age", hybrid.Recipient().String(), "plain.yaml"),
	} {
		if plain, err := keys.Decrypt(t.Context(), []byte(data)); err != nil || string(plain.YAML) != text {
			t.Errorf("%s: actual %q, error %v; expected %q", name, plain.YAML, err, text)
		}
	}
}

func TestSubkeyOnlyExportDecrypts(t *testing.T) {
	entity := newPGPEntity(nil)
	var publicKey, privateKey, export bytes.Buffer
	requireNoError(t, entity.PrimaryKey.Serialize(&publicKey))
	requireNoError(t, entity.SerializePrivateWithoutSigning(&privateKey, nil))
	// In place of the primary key's secret, GnuPG writes its string-to-key extension 1001.
	stub := must(packet.NewOpaqueReader(&publicKey).Next())
	stub.Tag = must(packet.NewOpaqueReader(&privateKey).Next()).Tag
	stub.Contents = append(stub.Contents, "\xff\x00\x65\x00GNU\x01"...)
	writer := must(armor.Encode(&export, openpgp.PrivateKeyType, nil))
	requireNoError(t, stub.Serialize(writer))
	must(privateKey.WriteTo(writer))
	requireNoError(t, writer.Close())

	keys := must(ParseKeys("subkeys.asc", export.Bytes()))
	if !keys.pgp[0].PrivateKey.Dummy() {
		t.Fatal("the export contains the primary private key, expected a stub")
	}
	const text = "a: hunter2\n"
	encrypted := newSopsCLI(t).encryptToPGP(text, entity)
	if plain, err := keys.Decrypt(t.Context(), []byte(encrypted)); err != nil || string(plain.YAML) != text {
		t.Errorf("actual %q, error %v; expected %q", plain.YAML, err, text)
	}
}

func TestNewSubkeyChangesKeyIDs(t *testing.T) {
	entity := newPGPEntity(curve25519)
	before := must(ParseKeys("old.asc", []byte(armorPrivateKeys(t, entity)))).ListKeyIDs()
	requireNoError(t, entity.AddEncryptionSubkey(curve25519))
	if after := must(ParseKeys("new.asc", []byte(armorPrivateKeys(t, entity)))).ListKeyIDs(); len(after) != len(before)+1 {
		t.Errorf("the key IDs changed from %q to %q, expected one additional ID", before, after)
	}
}

func TestUTF16KeyFileIsParsed(t *testing.T) {
	cli := newSopsCLI(t)
	keys, err := ParseKeys("key.txt", []byte(encodeUTF16("# created: today\n"+cli.identity.String()+"\n")))
	if err != nil || !slices.Equal(keys.ListRecipients(), cli.keys.ListRecipients()) {
		t.Errorf("actual %q, error %v; expected %q", keys.ListRecipients(), err, cli.keys.ListRecipients())
	}
}

func TestUnusableKeysAreRejectedWithTheCause(t *testing.T) {
	identity := must(age.GenerateX25519Identity()) //nolint:staticcheck // deprecated, but the kind that most users have
	passphraseProtected := newPGPEntity(curve25519)
	signOnly := newPGPEntity(nil)
	requireNoError(t, passphraseProtected.EncryptPrivateKeys([]byte("hunter2"), nil))
	signOnly.Subkeys = nil
	for _, testCase := range []struct{ content, expected string }{
		{"# nothing\n", "contains no private key"},
		{"\nhunter2", "line 2 is not a private key"},
		{identity.Recipient().String(), "public key"},
		{"-----BEGIN PGP PUBLIC KEY BLOCK-----", "public key"},
		{identity.String()[:50] + "hunter", "corrupt"},
		{"AGE-PLUGIN-YUBIKEY-1hunter", "plugins are not supported"},
		{"-----BEGIN AGE ENCRYPTED FILE-----", "passphrase"},
		{"-----BEGIN OPENSSH PRIVATE KEY-----", "SSH key"},
		{armorPrivateKeys(t, passphraseProtected), formatFingerprint(passphraseProtected) + " is protected by a passphrase"},
		{armorPrivateKeys(t, passphraseProtected)[:200], "truncated"},
		{strings.Replace(armorPrivateKeys(t, passphraseProtected), "\n\n", "\n\nAAAA", 1), "corrupt"},
		{armorPrivateKeys(t, signOnly), "no private encryption key"},
	} {
		_, err := ParseKeys("keys.txt", []byte(testCase.content))
		assertError(t, err, "keys.txt", testCase.expected)
	}
}

func TestLoadKeysReadsAMountedSecret(t *testing.T) {
	cli := newSopsCLI(t)
	requireNoError(t, os.Mkdir(filepath.Join(cli.directory, "..2027"), 0o700))
	cli.writeFile("..2027/age.txt", cli.identity.String())
	cli.writeFile(".hidden", "not a key")
	requireNoError(t, os.Symlink("..2027", filepath.Join(cli.directory, "..data")))
	requireNoError(t, os.Symlink("..data/age.txt", filepath.Join(cli.directory, "age.txt")))
	keys := must(LoadKeys(cli.directory, filepath.Join(cli.directory, "age.txt")))
	if actual := keys.ListRecipients(); !slices.Equal(actual, cli.keys.ListRecipients()) {
		t.Errorf("actual %q, expected %q", actual, cli.keys.ListRecipients())
	}
	if actual := append(must(LoadKeys()).ListRecipients(), must(LoadKeys(t.TempDir())).ListRecipients()...); len(actual) > 0 {
		t.Errorf("actual %q without key files, expected no recipients", actual)
	}
	_, err := LoadKeys(filepath.Join(cli.directory, "missing"))
	assertError(t, err, "missing")
	_, err = LoadKeys("AGE-SECRET-KEY-1hunter")
	assertError(t, err, "a private key, not a path")
}
