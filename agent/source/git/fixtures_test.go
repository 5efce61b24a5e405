package git

import (
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/e2e/gitserver"
)

type fileMap = map[string]string

// must returns value, and panics if err is not nil.
func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func startServer(t *testing.T, options gitserver.Options) (*gitserver.Server, *gitserver.Repo) {
	server := must(gitserver.Start(t.TempDir(), options))
	t.Cleanup(server.Close)
	return server, must(server.NewRepo("fleet"))
}

func openRepo(t *testing.T, config Config) *Repo {
	config.Dir = t.TempDir()
	repo := must(New(config))
	t.Cleanup(func() { panicOnError(repo.Close()) })
	return repo
}

// forEachTransport runs test over HTTP, over SSH and on a local repository.
func forEachTransport(t *testing.T, test func(*testing.T, *gitserver.Repo, Config)) {
	for _, transportName := range []string{"http", "ssh", "disk"} {
		t.Run(transportName, func(t *testing.T) {
			server, remote := startServer(t, gitserver.Options{})
			config := Config{URL: remote.URL}
			switch transportName {
			case "ssh":
				sshServer := must(server.StartSSH())
				config = Config{
					URL:            sshServer.URL(remote),
					SSHKeyFile:     sshServer.KeyFile,
					KnownHostsFile: sshServer.KnownHostsFile,
				}
			case "disk":
				config.URL = "file://" + remote.Dir
			}
			test(t, remote, config)
		})
	}
}

func fetchHead(t *testing.T, repo *Repo) (*Commit, error) {
	head, err := repo.GetHead(t.Context())
	if err != nil {
		return nil, err
	}
	return repo.Fetch(t.Context(), head)
}

func assertCommit(t *testing.T, repo *Repo, hash string, expected fileMap) *Commit {
	t.Helper()
	commit, err := fetchHead(t, repo)
	if err != nil || commit.Hash != hash {
		t.Fatalf("actual %+v, %v; expected commit %s", commit, err, hash)
	}
	if actual := readAllFiles(commit.Tree, "."); !maps.Equal(actual, expected) {
		t.Fatalf("files = %.20q, expected %.20q", actual, expected)
	}
	return commit
}

func readAllFiles(root *tree.Tree, dir string) fileMap {
	contents := fileMap{}
	for _, entry := range must(root.ReadDir(dir)) {
		if name := path.Join(dir, entry.Name); entry.Kind == tree.Dir {
			maps.Copy(contents, readAllFiles(root, name))
		} else {
			contents[name] = string(must(root.ReadFile(name)))
		}
	}
	return contents
}

// assertError checks err's text and whether it is transient. It also checks that err contains neither an HTML page nor
// the secret that these tests use.
func assertError(t *testing.T, err error, isTransient bool, substring string) {
	t.Helper()
	if err == nil || retry.IsTransient(err) != isTransient || !strings.Contains(err.Error(), substring) {
		t.Fatalf("error = %v (transient: %t); expected one with %q (transient: %t)", err, retry.IsTransient(err),
			substring, isTransient)
	}
	if strings.Contains(err.Error(), "s3cret") || strings.Contains(err.Error(), "html") {
		t.Fatalf("the error contains a secret or a response body: %v", err)
	}
}

func assertFetchError(t *testing.T, repo *Repo, isTransient bool, substring string) {
	t.Helper()
	_, err := fetchHead(t, repo)
	assertError(t, err, isTransient, substring)
}

func writeTempFile(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	writeFile(name, content)
	return name
}

func writeFile(name, content string) { panicOnError(os.WriteFile(name, []byte(content), 0o600)) }

// addBOMAndCRLF encodes text as Windows Notepad does.
func addBOMAndCRLF(text string) string { return "\ufeff" + strings.ReplaceAll(text+"\n", "\n", "\r\n") }
