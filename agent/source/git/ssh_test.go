package git

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"

	"cairn.dev/cairn/e2e/gitserver"
)

func TestSSHTransport(t *testing.T) {
	server, remote := startServer(t, gitserver.Options{})
	sshServer := must(server.StartSSH())
	otherServer := must(server.StartSSH())
	content := fileMap{"f": "1"}
	hash := must(remote.Commit("one", content))
	openWithKnownHosts := func(knownHosts string) *Repo {
		return openRepo(t, Config{
			URL:            sshServer.URL(remote),
			SSHKeyFile:     sshServer.KeyFile,
			KnownHostsFile: writeTempFile(t, knownHosts),
		})
	}
	formatHostLine := func(key ssh.PublicKey) string { return knownhosts.Line([]string{sshServer.Addr}, key) }

	t.Run("any one of the server's host keys is enough", func(t *testing.T) {
		for _, key := range sshServer.HostKeys {
			assertCommit(t, openWithKnownHosts("# pinned\r\n\r\n  "+formatHostLine(key)+" a comment\r\n"), hash, content)
		}
		hashedHost := knownhosts.HashHostname(knownhosts.Normalize(sshServer.Addr))
		assertCommit(t, openWithKnownHosts(hashedHost+" "+string(ssh.MarshalAuthorizedKey(sshServer.HostKeys[0]))), hash,
			content)
	})
	t.Run("an unknown or changed host key is rejected", func(t *testing.T) {
		assertFetchError(t, openWithKnownHosts(""), false, "no host key is known")
		assertFetchError(t, openWithKnownHosts(formatHostLine(otherServer.HostKeys[0])), false,
			ssh.FingerprintSHA256(sshServer.HostKeys[0]))
		assertFetchError(t, openWithKnownHosts("\xff\xfe1\x00"), false, "byte order mark")
		assertFetchError(t, openWithKnownHosts("\n# truncated\n"+formatHostLine(sshServer.HostKeys[0])[:45]), false, "line 3")
		assertFetchError(t, openWithKnownHosts(addBOMAndCRLF(formatHostLine(sshServer.HostKeys[0]))), false, "byte order mark")
	})
	t.Run("a scanned key works in the user's own known_hosts", func(t *testing.T) {
		scannedLine, fingerprint, err := ScanHostKey(t.Context(), sshServer.URL(remote))
		if err != nil || fingerprint != ssh.FingerprintSHA256(sshServer.HostKeys[0]) {
			t.Fatalf("fingerprint %s, error %v; expected %s", fingerprint, err, ssh.FingerprintSHA256(sshServer.HostKeys[0]))
		}
		home := t.TempDir()
		t.Setenv("HOME", home)
		panicOnError(os.Mkdir(filepath.Join(home, ".ssh"), 0o700))
		writeFile(filepath.Join(home, ".ssh", "known_hosts"), scannedLine)
		assertCommit(t, openRepo(t, Config{URL: sshServer.URL(remote), SSHKeyFile: sshServer.KeyFile}), hash, content)
	})
	t.Run("a replaced key takes effect", func(t *testing.T) {
		key := writeTempFile(t, "s3cret")
		repo := openRepo(t, Config{URL: sshServer.URL(remote), SSHKeyFile: key, KnownHostsFile: sshServer.KnownHostsFile})
		assertFetchError(t, repo, false, "must contain a private key")
		for _, text := range []string{"", string(ssh.MarshalAuthorizedKey(sshServer.HostKeys[0]))} {
			writeFile(key, text)
			assertFetchError(t, repo, false, "must contain a private key")
		}
		writeFile(key, string(must(os.ReadFile(otherServer.KeyFile))))
		assertFetchError(t, repo, false, "deploy key")
		keyPEM := string(must(os.ReadFile(sshServer.KeyFile)))
		for _, text := range []string{addBOMAndCRLF(keyPEM), strings.TrimSpace(keyPEM), "# deploy key\n\n" + keyPEM} {
			writeFile(key, text)
			assertCommit(t, repo, hash, content)
		}
	})
	t.Run("the server is not sent a trailing slash", func(t *testing.T) {
		assertCommit(t, openRepo(t, Config{
			URL:            sshServer.URL(remote) + "/",
			SSHKeyFile:     sshServer.KeyFile,
			KnownHostsFile: sshServer.KnownHostsFile,
		}), hash, content)
		if requests := remote.ListRequests(); requests[len(requests)-1] != "SSH git-upload-pack '/fleet.git'" {
			t.Errorf("the last request is %q, expected the path '/fleet.git'", requests[len(requests)-1])
		}
	})
	t.Run("a wrong path is a permanent error, and an outage is transient", func(t *testing.T) {
		url := strings.Replace(sshServer.URL(remote), "fleet", "missing", 1)
		assertFetchError(t, openRepo(t, Config{
			URL:            url,
			SSHKeyFile:     sshServer.KeyFile,
			KnownHostsFile: sshServer.KnownHostsFile,
		}), false, "repository not found")
		remote.SetDown(true)
		assertFetchError(t, openWithKnownHosts(formatHostLine(sshServer.HostKeys[0])), true, "was closed")
	})
}
