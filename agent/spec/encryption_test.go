package spec

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"cairn.dev/cairn/agent/secret/sops"
)

// testEncrypter encrypts with the sops program and a generated age key. It counts its decryptions.
type testEncrypter struct {
	t            *testing.T
	recipient    string
	keys         *sops.Keys
	decryptCount int
}

func newTestEncrypter(t *testing.T) *testEncrypter {
	t.Helper()
	identity, err := age.GenerateHybridIdentity()
	if err != nil {
		t.Fatal(err)
	}
	keys, err := sops.ParseKeys("key", []byte(identity.String()))
	if err != nil {
		t.Fatal(err)
	}
	return &testEncrypter{t: t, recipient: identity.Recipient().String(), keys: keys}
}

func (e *testEncrypter) encrypt(text string, flags ...string) string {
	e.t.Helper()
	directory := e.t.TempDir()
	if err := os.WriteFile(filepath.Join(directory, "plain.yaml"), []byte(text), 0o600); err != nil {
		e.t.Fatal(err)
	}
	return runCommand(e.t, directory, "sops",
		append(append([]string{"encrypt", "--age", e.recipient}, flags...), "plain.yaml")...)
}

func (e *testEncrypter) decrypt(ctx context.Context, data []byte) ([]byte, error) {
	e.decryptCount++
	decrypted, err := e.keys.Decrypt(ctx, data)
	return decrypted.YAML, err
}

func TestOnlyThisClustersSecretsAreDecryptedOnceAndMerged(t *testing.T) {
	encrypter := newTestEncrypter(t)
	encryptedForOtherKey := newTestEncrypter(t).encrypt("a: dev")
	twoConfigMaps := configMap + "data: {a: b}\n---\n" + strings.Replace(configMap, "settings", "other", 1)
	files := baseFiles.withFiles(fileSet{
		"clusters/prod.yaml": encrypter.encrypt("vars: {token: hunter2}\nagent: {replicas: 2}",
			"--encrypted-regex", "^token$"),
		"clusters/dev.yaml":           encryptedForOtherKey,
		shopValuesFile:                "a: 1\nb: 1\nc: 1\ntoken: ${vars.token}",
		"apps/shop/secrets.yaml":      encrypter.encrypt("a: 2\nb: 2\nc: 2"),
		"apps/shop/values.prod.yaml":  "b: 3\nc: 3",
		"apps/shop/secrets.prod.yaml": encrypter.encrypt("c: 4"),
		"apps/shop/secrets.dev.yaml":  encryptedForOtherKey,
		"apps/dev/release.yaml":       ociRelease + "only: [dev]",
		"apps/dev/secrets.yaml":       encryptedForOtherKey,
		shopManifestFile:              encrypter.encrypt(twoConfigMaps, "--encrypted-regex", "^data$"),
	})
	loader := Loader{Decrypt: encrypter.decrypt}
	files.loadRepoWith(t, &loader)
	release := getRelease(t, requireValid(t, files.loadRepoWith(t, &loader)), "shop")
	inputs := getInputs(t, release, nil)
	assertJSON(t, []any{
		encrypter.decryptCount, inputs.Values, len(inputs.Manifests), inputs.Manifests[0].Object["data"],
		release.ListEncryptedFiles(),
	},
		`[4,{"a":2,"b":3,"c":4,"token":"hunter2"},2,{"a":"b"},`+
			`["apps/shop/manifests/a.yaml","apps/shop/secrets.prod.yaml","apps/shop/secrets.yaml"]]`)
}

func TestFailedDecryptionIsAttemptedOncePerLoad(t *testing.T) {
	encrypter := newTestEncrypter(t)
	files := newManyReleases(3).withFiles(fileSet{"shared.yaml": encrypter.encrypt("a: 1")})
	loader := Loader{Decrypt: func(context.Context, []byte) ([]byte, error) {
		encrypter.decryptCount++
		return nil, errors.New("no key")
	}}
	validationErrors := files.loadRepoWith(t, &loader).ListValidationErrors()
	if len(validationErrors) != 3 || encrypter.decryptCount != 1 {
		t.Errorf("%d decryption attempts and the validation errors %v, expected 1 attempt and 3 errors",
			encrypter.decryptCount, validationErrors)
	}
	loader.Decrypt = encrypter.decrypt
	requireValid(t, files.loadRepoWith(t, &loader))
}

func TestCiphertextIsNeverReturnedAsAValue(t *testing.T) {
	encrypter := newTestEncrypter(t)
	ciphertext := encrypter.encrypt("a: one\nb: two")
	firstLine, otherLines, _ := strings.Cut(ciphertext, "\n")
	for _, testCase := range []errorCase{
		{fileSet{shopValuesFile: otherLines}, shopValuesFile + ":1: cannot be decrypted: *MAC"},
		{fileSet{shopValuesFile: firstLine}, shopValuesFile + ":1: cannot be decrypted"},
		{fileSet{shopValuesFile: "x: 1\nfile: |\n  " + firstLine}, shopValuesFile + ":2: *ciphertext"},
		{
			fileSet{shopValuesFile: strings.Replace(strings.Replace(firstLine, "ENC", `"\x45NC`, 1), "]", `]"`, 1)},
			shopValuesFile + ":1: *ciphertext",
		},
		{fileSet{shopValuesFile: encrypter.encrypt("x: 1\n" + firstLine)}, shopValuesFile + ":"},
		{
			fileSet{shopReleaseFile: ociRelease + "vars:\n  " + firstLine},
			shopReleaseFile + ":1: this file must not be encrypted",
		},
		{fileSet{"cairn.yaml": encrypter.encrypt("vars: {a: b}")}, "cairn.yaml:1: this file must not be encrypted"},
	} {
		repo := baseFiles.withFiles(testCase.overrides).loadRepoWith(t, &Loader{Decrypt: encrypter.decrypt})
		assertErrors(t, repo.ListValidationErrors(), testCase.expected)
	}
	assertErrors(t, baseFiles.withFiles(fileSet{shopValuesFile: ciphertext}).loadRepo(t).ListValidationErrors(),
		shopValuesFile+":1: *--key-file")
}

func TestSecretsFileWithNoEncryptedValueIsRejected(t *testing.T) {
	const file = "apps/shop/secrets.yaml"
	encrypter := newTestEncrypter(t)
	noValueEncrypted := encrypter.encrypt("# note\ndb: {password: hunter2, ports: [1, 2.50], tls: on}",
		"--encrypted-regex", "^(data|stringData)$")
	validFiles := fileSet{
		shopValuesFile:                noValueEncrypted,
		file:                          encrypter.encrypt("a: ''\nb: {c: null}"),
		"apps/shop/secrets.prod.yaml": encrypter.encrypt("a: x\nb_unencrypted: y"),
	}
	for _, decrypt := range []DecryptFunc{encrypter.decrypt, sops.MaskContext} {
		repo := baseFiles.withFiles(fileSet{file: noValueEncrypted}).loadRepoWith(t, &Loader{Decrypt: decrypt})
		assertErrors(t, repo.ListValidationErrors(), file+":1: *in plaintext*encrypted_regex")
		requireValid(t, baseFiles.withFiles(validFiles).loadRepoWith(t, &Loader{Decrypt: decrypt}))
	}
}

func TestValuesEncryptedAsBinaryAreRejected(t *testing.T) {
	encrypter := newTestEncrypter(t)
	binaryCiphertext := encrypter.encrypt("password: hunter2", "--input-type", "binary", "--output-type", "binary")
	for _, decrypt := range []DecryptFunc{encrypter.decrypt, sops.MaskContext} {
		repo := baseFiles.withFiles(fileSet{shopValuesFile: binaryCiphertext}).loadRepoWith(t, &Loader{Decrypt: decrypt})
		assertErrors(t, repo.ListValidationErrors(), shopValuesFile+":1: *--input-type yaml")
		validFiles := fileSet{shopValuesFile: encrypter.encrypt("data: hunter2")}
		requireValid(t, baseFiles.withFiles(validFiles).loadRepoWith(t, &Loader{Decrypt: decrypt}))
	}
}

func TestErrorsInEncryptedFilesHaveStoredLineAndNoSecret(t *testing.T) {
	encrypter := newTestEncrypter(t)
	object := strings.Replace(configMap, "settings", "hunter2", 1)
	for _, testCase := range []struct {
		overrides fileSet
		expected  []string
	}{
		{
			fileSet{shopValuesFile: encrypter.encrypt("key: |\n  a\n  b\n  c\nlist:\n  # note\n  - ${vars.hunter2}")},
			[]string{shopValuesFile + ":4: a variable in this encrypted value is not defined"},
		},
		{
			fileSet{shopManifestFile: encrypter.encrypt(object + "---\n" + object + "---\nkind: hunter2")},
			[]string{shopManifestFile + ":*apiVersion is missing"},
		},
		{fileSet{"clusters/prod.yaml": encrypter.encrypt(`
vars: {a: {from: hunter2, path: hunter2}}
windows:
- {cron: hunter2, for: 1h, tiers: [hunter2]}
- {cron: "0 0 * * *", for: hunter2}
- {cron: "0 0 * * *", for: 1h, timezone: hunter2}
agent: {replicas: hunter2, image: hunter2 x}`)}, strings.Fields(strings.Repeat("clusters/prod.yaml: ", 8))},
		{
			fileSet{"clusters/prod.yaml": encrypter.encrypt("vars: {a: hunter2}\nfreezes: [{cron: '0 0 * * *', for: soon}]",
				"--encrypted-regex", "^a$")},
			[]string{`clusters/prod.yaml:5: for is "soon"`},
		},
	} {
		repo := baseFiles.withFiles(testCase.overrides).loadRepoWith(t, &Loader{Decrypt: encrypter.decrypt})
		validationErrors := repo.ListValidationErrors()
		assertErrors(t, validationErrors, testCase.expected...)
		for _, validationError := range validationErrors {
			if strings.Contains(validationError.Error(), "hunter") {
				t.Errorf("a secret is quoted: %v", validationError)
			}
		}
	}
}

func TestMaskedFilesAreValid(t *testing.T) {
	encrypter := newTestEncrypter(t)
	repo := requireValid(t, baseFiles.withFiles(fileSet{
		"clusters/prod.yaml": encrypter.encrypt(`
vars: {ip: {from: node/a, path: "{.x}"}}
windows: [{tiers: [apps], cron: "0 9 * * *", for: 1h, timezone: UTC}]
agent: {image: r.test/cairn:1, replicas: 2}`),
		shopValuesFile:   "a: x-${vars.ip}",
		shopManifestFile: encrypter.encrypt(configMap + "---\nkind: List\nitems: [{apiVersion: v1, kind: A, metadata: {name: a}}]"),
	}).loadRepoWith(t, &Loader{Decrypt: sops.MaskContext}))
	inputs := getInputs(t, getRelease(t, repo, "shop"), nil)
	assertJSON(t, []any{inputs.Values["a"], len(inputs.Manifests)}, `["x-`+sops.Placeholder+`",2]`)
}
