package git

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"cairn.dev/cairn/e2e/gitserver"
)

func runGit(t *testing.T, dir string, args ...string) {
	t.Helper()
	cmd := exec.Command("git", args...)
	cmd.Dir = dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git %v: %v: %s", args, err, output)
	}
}

func TestLocalRepositoryLayoutsAreReadWithoutGitBinary(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	firstHash := must(remote.Commit("one", fileMap{"apps/f": "1"}))
	secondHash := must(remote.Commit("two", fileMap{"apps/f": "2"}))
	must(remote.RunGit("tag", "-am", "release", "v1", firstHash))
	dir := t.TempDir()
	runGit(t, dir, "clone", remote.URL, "clone")
	runGit(t, dir, "clone", "--shared", remote.Dir, "shared")
	runGit(t, dir, "-C", "clone", "worktree", "add", "--detach", "../worktree", "main")
	runGit(t, dir, "-C", "clone", "sparse-checkout", "set", "apps")
	runGit(t, dir, "-C", "clone", "gc")
	t.Setenv("PATH", "")
	for _, name := range []string{"clone", "shared", "worktree"} {
		assertCommit(t, openRepo(t, Config{URL: filepath.Join(dir, name)}), secondHash, fileMap{"apps/f": "2"})
		for revision, expected := range map[string]string{
			"HEAD": "2", "HEAD~1": "1", "main^": "1", "origin/main": "2", "v1": "1", firstHash: "1",
		} {
			actual, err := OpenRevision(filepath.Join(dir, name, "apps"), revision)
			if err != nil || readAllFiles(actual, ".")["apps/f"] != expected {
				t.Errorf("%s in %s: %v; expected the file to hold %s", revision, name, err, expected)
			}
		}
	}
	t.Chdir(filepath.Join(dir, "clone", "apps"))
	if actual := readAllFiles(must(OpenRevision(".", firstHash[:8])), "."); actual["apps/f"] != "1" {
		t.Errorf("the tree of a short hash contains %v, expected apps/f to be 1", actual)
	}
	for _, revision := range []string{"", "mian", "HEAD~5", "HEAD@{1}", "HEAD:apps"} {
		_, err := OpenRevision(".", revision)
		assertError(t, err, false, "revision")
	}
	assertFetchError(t, openRepo(t, Config{URL: dir}), false, "no git repository at this path")
}

func TestLocalTreeIsReadableAfterRepack(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	must(remote.Commit("one", fileMap{"apps/f": "1"}))
	commit := must(fetchHead(t, openRepo(t, Config{URL: remote.Dir})))
	must(remote.RunGit("gc", "--prune=now"))
	if actual := readAllFiles(commit.Tree, "."); actual["apps/f"] != "1" {
		t.Errorf("files = %v, expected apps/f to be 1", actual)
	}
}

func TestMissingLocalTreeObjectIsAnError(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	must(remote.Commit("one", fileMap{"apps/f": "1"}))
	missingHash := must(remote.RunGit("rev-parse", "main:apps"))
	panicOnError(os.Remove(filepath.Join(remote.Dir, "objects", missingHash[:2], missingHash[2:])))
	_, err := must(fetchHead(t, openRepo(t, Config{URL: remote.Dir}))).Tree.ReadDir("apps")
	assertError(t, err, false, "partial or damaged")
}

func TestSHA256RepositoryIsRejected(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	panicOnError(os.RemoveAll(remote.Dir))
	must(remote.RunGit("init", "--bare", "--object-format=sha256", "--initial-branch=main"))
	must(remote.Commit("one", fileMap{"f": "1"}))
	for _, url := range []string{remote.URL, remote.Dir} {
		assertFetchError(t, openRepo(t, Config{URL: url}), false, "SHA-256")
	}
}
