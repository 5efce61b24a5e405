package sops

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"filippo.io/age"
	"go.yaml.in/yaml/v3"
)

func (c sopsCLI) assertDecryptsLikeSops(name, encrypted string) {
	c.t.Helper()
	c.writeFile(name, encrypted)
	expected := c.runSops("-d", "--output-type", "yaml", name)
	for _, data := range []string{encrypted, addBOMAndCRLF(encrypted), encodeUTF16(encrypted)} {
		plain, err := c.keys.Decrypt(c.t.Context(), []byte(data))
		if err != nil || string(plain.YAML) != expected || !IsEncrypted([]byte(data)) {
			c.t.Fatalf("actual %v\n%s\nexpected\n%s", err, plain.YAML, expected)
		}
		if masked, err := Mask([]byte(data)); err != nil || strings.Contains(string(masked), "ENC[") {
			c.t.Fatalf("Mask returned the error %v and\n%s\nexpected no error and no ciphertext", err, masked)
		}
	}
}

func TestDecryptMatchesSopsOutput(t *testing.T) {
	cli := newSopsCLI(t)
	for _, flags := range [][]string{
		nil,
		{"--encrypted-regex", "^(password|list)$"},
		{"--encrypted-regex", "^password$", "--mac-only-encrypted"},
		{"--unencrypted-regex", "^list$"},
		{"--encrypted-suffix", "word"},
		{"--encrypted-comment-regex", "sops:enc"},
		{"--indent", "2"},
	} {
		cli.assertDecryptsLikeSops("secrets.yaml", cli.encrypt(sampleYAML, flags...))
	}
	cli.assertDecryptsLikeSops("secrets.json",
		cli.encrypt(`{"a": ["x/😀", 1, 2.5, true, null], "b_unencrypted": 1e21}`,
			"--input-type", "json", "--output-type", "json"))
}

func generateValue(random *rand.Rand, depth int) any {
	kind := random.IntN(6)
	switch {
	case depth > 0 && kind < 2:
		return map[string]any{
			"a":             generateValue(random, depth-1),
			"b: c":          generateValue(random, depth-1),
			"d_unencrypted": generateValue(random, depth-1),
		}
	case depth > 0 && kind < 4:
		return []any{generateValue(random, depth-1), generateValue(random, depth-1)}
	}
	scalars := []any{nil, "", "no", "007", "1e3", " x ", "a\nb\n\n", "# c", "é\"'", true, false,
		random.Int(), random.NormFloat64(), []any{}, map[string]any{}}
	return scalars[random.IntN(len(scalars))]
}

func TestGeneratedFilesDecryptAsWithSops(t *testing.T) {
	cli := newSopsCLI(t)
	random := rand.New(rand.NewPCG(1, 1))
	for range 8 {
		document := map[string]any{}
		for i := range 20 {
			document[fmt.Sprint("k", i)] = generateValue(random, 3)
		}
		cli.assertDecryptsLikeSops("secrets.yaml", cli.encrypt(string(must(yaml.Marshal(document)))))
	}
}

func TestSecretsAreTheEncryptedValuesOnly(t *testing.T) {
	cli := newSopsCLI(t)
	actual := must(cli.keys.Decrypt(t.Context(), []byte(cli.encrypt(sampleYAML)))).Secrets
	expected := []string{"hunter2", "42", "0.25", "true", "on", "2020-02-03T00:00:00Z", "one", "two",
		"line one\nline two é\n", "line one\nline two é\n", "document"}
	if !slices.Equal(actual, expected) {
		t.Errorf("actual %q, expected %q", actual, expected)
	}
}

func TestFilesEditedWithoutSopsAreRejected(t *testing.T) {
	cli := newSopsCLI(t)
	validFile := cli.encrypt("a: hunter2\nb: hunter3\nc_unencrypted: x\n")
	for _, edit := range []struct{ name, pattern, replacement, expected string }{
		{"line deleted", `(?m)^b: .*\n`, "", "MAC mismatch"},
		{"lines swapped", `^(.*\n)(.*\n)`, "$2$1", "MAC mismatch"},
		{"unencrypted value changed", `: x\n`, ": z\n", "MAC mismatch"},
		{"MAC removed", `    mac: .*\n`, "", "MAC mismatch"},
		{"date changed", `lastmodified: "2`, `lastmodified: "3`, "MAC mismatch"},
		{"number added", `^`, "d: 4711\n", "MAC mismatch"},
		{"string added", `^`, "d: hunter4\n", `"d" cannot be decrypted`},
		{"key renamed", `^a`, "z", `"z" cannot be decrypted`},
		{"retyped as int", `^(.*)type:str`, "${1}type:int", `"a" cannot be decrypted`},
		{"retyped as bytes", `^(.*)type:str`, "${1}type:bytes", "not a valid SOPS file"},
		{"block removed", `(?s)sops:.*`, "", "no sops block"},
		{"block damaged", `lastmodified: .*`, "lastmodified: hunter", "block is corrupt"},
		{"data key damaged", `(BEGIN AGE.*\n *)....`, "${1}AAAA", "block is corrupt"},
		{"merge conflict", `(?m)^b: `, "<<<<<<< HEAD\nb: ", "near line"},
		{"unknown alias", `^`, "d: *hunter5\n", "not valid YAML"},
		{"alias loop", `$`, "---\nx: &x [*x]\n", "alias inside its own anchor"},
		{"both sides of a merge kept", `(?m)^b: .*\n`, "$0$0", "line 3 is a duplicate"},
	} {
		t.Run(edit.name, func(t *testing.T) {
			data := []byte(regexp.MustCompile(edit.pattern).ReplaceAllString(validFile, edit.replacement))
			if !IsEncrypted(data) {
				t.Error("the file is not detected as encrypted")
			}
			_, err := cli.keys.Decrypt(t.Context(), data)
			assertError(t, err, edit.expected)
		})
	}
}

func TestCiphertextOutsideTheMACIsNeverReturned(t *testing.T) {
	cli := newSopsCLI(t)
	validFile := cli.encrypt("a: hunter2\n", "--encrypted-regex", "^a$", "--mac-only-encrypted")
	firstLine, _, _ := strings.Cut(validFile, "\n")
	_, err := cli.keys.Decrypt(t.Context(), []byte("copy-"+firstLine+"\n"+validFile))
	assertError(t, err, "still ENC")
}

func TestRandomCorruptionNeverChangesOrLeaksAValue(t *testing.T) {
	cli := newSopsCLI(t)
	random := rand.New(rand.NewPCG(2, 2))
	validFile := cli.encrypt("a: hunter2\nb: [hunter3, 7]\n")
	for range 1000 {
		data := []byte(validFile)
		data[random.IntN(len(data))] = "A0 \n:[]*&#-\x00"[random.IntN(12)]
		if plain, err := cli.keys.Decrypt(t.Context(), data); err != nil {
			assertError(t, err)
		} else if !slices.Equal(plain.Secrets, []string{"hunter2", "hunter3", "7"}) {
			t.Fatalf("actual secrets %q, expected hunter2, hunter3 and 7, from\n%s", plain.Secrets, data)
		}
		_, _ = ListChangedPaths([]byte(validFile), data)
	}
}

func TestKeyGroupsRequireShamirThreshold(t *testing.T) {
	cli := newSopsCLI(t)
	config := "creation_rules:\n- shamir_threshold: 2\n  key_groups:\n"
	var privateKeys, recipients []string
	for range 3 {
		//nolint:staticcheck // X25519 is deprecated, but its recipient is short enough to be printed whole.
		identity := must(age.GenerateX25519Identity())
		privateKeys = append(privateKeys, identity.String())
		recipients = append(recipients, identity.Recipient().String())
		config += "  - age: [" + identity.Recipient().String() + "]\n"
	}
	cli.writeFile(".sops.yaml", config)
	cli.writeFile("plain.yaml", "a: hunter2\n")
	data := []byte(cli.runSops("-e", "plain.yaml"))
	_, err := must(ParseKeys("two", []byte(privateKeys[0]+"\n"+privateKeys[2]))).Decrypt(t.Context(), data)
	requireNoError(t, err)
	_, err = must(ParseKeys("one", []byte(privateKeys[1]))).Decrypt(t.Context(), data)
	assertError(t, err, "2 of the key groups", recipients[0], recipients[2], "the agent has "+recipients[1], "updatekeys")
}

func TestOnlyLoadedKeysAreUsedRegardlessOfFileAndEnvironment(t *testing.T) {
	var requestCount atomic.Int32
	vault := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requestCount.Add(1) }))
	defer vault.Close()
	cli := newSopsCLI(t)
	entity := newPGPEntity(curve25519)
	data := []byte(cli.encryptToPGP("a: hunter2\n", entity) + "    hc_vault:\n        - {vault_address: '" + vault.URL +
		"', engine_path: sops, key_name: k, created_at: '2020-01-01T00:00:00Z', enc: 'vault:v1:x'}\n")
	gpg := filepath.Join(cli.directory, "gpg")
	requireNoError(t, os.WriteFile(gpg, []byte("#!/bin/sh\n: > \"$0.ran\"\nexit 1\n"), 0o700))
	for name, value := range map[string]string{
		"PATH": cli.directory, "HOME": cli.directory, "GNUPGHOME": cli.directory, "SOPS_GPG_EXEC": gpg, "SOPS_AGE_KEY_CMD": gpg,
		"SOPS_AGE_KEY": cli.identity.String(), "VAULT_TOKEN": "test",
	} {
		t.Setenv(name, value)
	}

	for expectedKey, keys := range map[string]*Keys{"no key": nil, "age1": newSopsCLI(t).keys} {
		_, err := keys.Decrypt(t.Context(), data)
		assertError(t, err, cli.identity.Recipient().String(), formatFingerprint(entity), "Vault (not supported)",
			"the agent has "+expectedKey)
		if !errors.Is(err, ErrNoKey) {
			t.Errorf("the error is %v, expected ErrNoKey", err)
		}
	}
	_, err := cli.keys.Decrypt(t.Context(), data)
	requireNoError(t, err)
	if _, err := os.Stat(gpg + ".ran"); err == nil || requestCount.Load() > 0 {
		t.Errorf("gpg ran: %v; requests to Vault: %d; expected false and 0", err == nil, requestCount.Load())
	}
}

func TestIsEncrypted(t *testing.T) {
	const encryptedLine = "a: ENC[AES256_GCM,data:eA==,iv:eA==,tag:eA==,type:str]\n"
	for text, expected := range map[string]bool{
		"": false, "a: [": false, "sops: {enabled: true, version: 3.9.0}": false,
		"# " + encryptedLine: false, "embedded: |\n  " + encryptedLine: false,
		encryptedLine: true, "b: 1\n---\n" + encryptedLine: true,
		encodeUTF16(encryptedLine): true, "a: 1\na: 2\n# " + encryptedLine: false,
	} {
		if IsEncrypted([]byte(text)) != expected {
			t.Errorf("IsEncrypted(%q) = %v, expected %v", text, !expected, expected)
		}
	}
}

func TestMappingsWithQuadraticCostAreRejected(t *testing.T) {
	cli := newSopsCLI(t)
	var largeMapping strings.Builder
	for i := range maxMappingKeyCount {
		fmt.Fprintf(&largeMapping, "k%d: 1\n", i)
	}
	validFile := cli.encrypt("a: hunter2\n")
	for expected, keys := range map[string]string{
		"more than 10000 keys":  largeMapping.String(),
		"line 2 is a duplicate": strings.Repeat("k: 1\n", maxMappingKeyCount/2),
	} {
		_, err := cli.keys.Decrypt(t.Context(), []byte(keys+validFile))
		assertError(t, err, expected)
		_, err = Mask([]byte(keys + validFile))
		assertError(t, err, expected)
	}
}

func TestDecryptReturnsCancellation(t *testing.T) {
	cli := newSopsCLI(t)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := cli.keys.Decrypt(ctx, []byte(cli.encrypt("a: hunter2\n"))); !errors.Is(err, context.Canceled) {
		t.Errorf("expected context.Canceled, actual %v", err)
	}
}
