package git

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"cairn.dev/cairn/e2e/gitserver"
)

type signingKey struct {
	publicKey string
	sign      func(payload string) string
}

func newPGPKey() signingKey {
	entity := must(openpgp.NewEntity("Test", "", "test@example.test", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA}))
	var publicKey strings.Builder
	w := must(armor.Encode(&publicKey, openpgp.PublicKeyType, nil))
	panicOnError(errors.Join(entity.Serialize(w), w.Close()))
	return signingKey{publicKey.String() + "\n", func(payload string) string {
		var signature strings.Builder
		panicOnError(openpgp.ArmoredDetachSign(&signature, entity, strings.NewReader(payload), nil))
		return signature.String()
	}}
}

func newSSHKey(namespace string) signingKey {
	_, privateKey, err := ed25519.GenerateKey(nil)
	signer := must(ssh.NewSignerFromKey(must(privateKey, err)))
	return signingKey{string(ssh.MarshalAuthorizedKey(signer.PublicKey())), func(payload string) string {
		return string(sshsig.Armor(must(sshsig.Sign(strings.NewReader(payload), signer, sshsig.HashSHA512, namespace))))
	}}
}

func TestOnlyCommitsSignedByAllowedKeyAreFetched(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	unsigned := must(remote.Commit("one", fileMap{"f": "1"}))
	headers := fmt.Sprintf("tree %s\nauthor T <t@example.test> 1 +0000\ncommitter T <t@example.test> 1 +0000\n",
		must(remote.RunGit("rev-parse", "main^{tree}")))
	pushSignedCommit := func(key signingKey, message string) string {
		signature := strings.ReplaceAll(strings.TrimSpace(key.sign(headers+"\nsigned\n")), "\n", "\n ")
		hash := must(remote.RunGit("hash-object", "-wt", "commit",
			writeTempFile(t, headers+"gpgsig "+signature+"\n\n"+message+"\n")))
		panicOnError(remote.Reset(hash))
		return hash
	}
	firstPGPKey := newPGPKey()
	secondPGPKey := newPGPKey()
	fileNamespaceKey := newSSHKey("file")
	plainKey := newSSHKey("git")
	principalKey := newSSHKey("git")
	validKey := newSSHKey("git")
	expiredKey := newSSHKey("git")
	notYetValidKey := newSSHKey("git")
	excludedKey := newSSHKey("git")
	allowedSigners := writeTempFile(t,
		addBOMAndCRLF("# the team\n"+firstPGPKey.publicKey+plainKey.publicKey+fileNamespaceKey.publicKey+
			"\n"+secondPGPKey.publicKey+
			"a@example.test,b@example.test "+principalKey.publicKey+
			`c@example.test namespaces="file,git",valid-after="20200101" `+validKey.publicKey+
			`d@example.test valid-before="202001011200Z" `+expiredKey.publicKey+
			`expiry-time="20200101" `+expiredKey.publicKey+
			`e@example.test valid-after="29990101" `+notYetValidKey.publicKey+
			`f@example.test namespaces="*,!git" `+excludedKey.publicKey))
	repo := openRepo(t, Config{URL: remote.URL, AllowedSignersFile: allowedSigners})
	assertRejected := func(hash, reason string) {
		t.Helper()
		_, err := fetchHead(t, repo)
		actual, ok := errors.AsType[*UnsignedError](err)
		if !ok || actual.Hash != hash || !strings.Contains(actual.Reason, reason) {
			t.Errorf("error = %v, expected %.7s rejected with %q", err, hash, reason)
		}
	}
	assertRejected(unsigned, "not signed")
	var lastCommit *Commit
	for _, key := range []signingKey{firstPGPKey, secondPGPKey, plainKey, principalKey, validKey} {
		assertRejected(pushSignedCommit(key, "altered"), "not valid")
		lastCommit = assertCommit(t, repo, pushSignedCommit(key, "signed"), fileMap{"f": "1"})
	}
	assertRejected(pushSignedCommit(fileNamespaceKey, "signed"), "not valid")
	for _, key := range []signingKey{expiredKey, notYetValidKey, excludedKey} {
		assertRejected(pushSignedCommit(key, "signed"), "validity period or allowed namespaces")
	}
	for _, key := range []signingKey{newPGPKey(), newSSHKey("git")} {
		assertRejected(pushSignedCommit(key, "signed"), "not listed")
	}
	if contents := readAllFiles(lastCommit.Tree, "."); contents["f"] != "1" {
		t.Errorf("after the rejections the last accepted tree contains %v, expected f to be 1", contents)
	}

	firstHash := pushSignedCommit(plainKey, "signed")
	secondHash := must(remote.Commit("two", fileMap{"f": "2"}))
	must(remote.Commit("three", fileMap{"f": "3"}))
	_, err := fetchHead(t, repo)
	actual, ok := errors.AsType[*UnsignedError](err)
	if !ok || !slices.Equal(must(repo.ListAncestors(t.Context(), actual.Commit, "", 5)), []string{secondHash, firstHash}) {
		t.Errorf("error = %v, expected an UnsignedError whose commit has the ancestors %s and %s", err, secondHash, firstHash)
	}

	hash := pushSignedCommit(expiredKey, "signed")
	assertRejected(hash, "validity period")
	writeFile(allowedSigners, expiredKey.publicKey)
	assertCommit(t, repo, hash, fileMap{"f": "1"})
	for content, expected := range map[string]string{
		"":                                "no keys",
		"\r\n\r\ns3cret":                  "line 3",
		firstPGPKey.publicKey[:200]:       "line 1",
		"# comment\n":                     "no keys",
		expiredKey.publicKey + "s3cret\n": "line 2",
		"* cert-authority " + expiredKey.publicKey:      "cert-authority",
		`* valid-before="soon" ` + expiredKey.publicKey: "YYYYMMDD",
	} {
		writeFile(allowedSigners, content)
		assertFetchError(t, repo, false, expected)
	}
}

func FuzzAlteredCommitIsNeverAccepted(f *testing.F) {
	pgpKey := newPGPKey()
	plainKey := newSSHKey("git")
	keys := pgpKey.publicKey + plainKey.publicKey
	f.Add(keys, pgpKey.sign("signed"))
	f.Add(`a@example.test namespaces="g*",valid-after="20200101Z" `+plainKey.publicKey, plainKey.sign("signed"))
	f.Fuzz(func(t *testing.T, allowedSigners, signature string) {
		allowed, err := parseSigners(allowedSigners, time.Now())
		if err != nil {
			allowed = must(parseSigners(keys, time.Now()))
		}
		if allowed.verifyPGPSignature(strings.NewReader("altered"), signature) == nil ||
			allowed.verifySSHSignature(strings.NewReader("altered"), signature) == nil {
			t.Error("the altered commit was accepted")
		}
	})
}
