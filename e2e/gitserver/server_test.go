package gitserver

import (
	"crypto/rand"
	"os/exec"
	"strings"
	"testing"
)

func startServerWithRepo(t *testing.T, opts Options) (*Server, *Repo) {
	t.Helper()
	server, err := Start(t.TempDir(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	repo, err := server.NewRepo("fleet")
	if err != nil {
		t.Fatal(err)
	}
	return server, repo
}

func TestCommitWritesSymlinksAndDeletesFiles(t *testing.T) {
	_, repo := startServerWithRepo(t, Options{})
	firstHash, err := repo.Commit("one", map[string]string{"a/b": "1", "a/c": "2", `"café" x`: ""})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := repo.Commit("two", map[string]string{"a": DeletionMarker, "a/d": NewSymlinkContent("../x")}); err != nil {
		t.Fatal(err)
	}
	actual, err := repo.RunGit("ls-tree", "-rz", "main")
	if err != nil || strings.Count(actual, "\x00") != 2 ||
		!strings.Contains(actual, "\t\"café\" x\x00120000 ") || !strings.HasSuffix(actual, "\ta/d\x00") {
		t.Errorf(`ls-tree = %q, %v; expected only the file "café" x and the symlink a/d (mode 120000)`, actual, err)
	}
	if err := repo.Reset(firstHash); err != nil {
		t.Fatal(err)
	}
	if actual, _ := repo.RunGit("log", "--format=%s"); actual != "one" {
		t.Errorf("log after reset = %q, expected only the first commit", actual)
	}
}

func TestChunkedPushWithTokenAndTLS(t *testing.T) {
	server, sourceRepo := startServerWithRepo(t, Options{Token: "valid-token", TLS: true})
	targetRepo, err := server.NewRepo("copy")
	if err != nil {
		t.Fatal(err)
	}
	// Random content stays larger than http.postBuffer after compression, so git uses chunked encoding.
	var randomContent strings.Builder
	for range 10000 {
		randomContent.WriteString(rand.Text())
	}
	hash, err := sourceRepo.Commit("Add a large file", map[string]string{"random.txt": randomContent.String()})
	if err != nil {
		t.Fatal(err)
	}
	pushWithToken := func(token string) ([]byte, error) {
		url := strings.Replace(targetRepo.URL, "://", "://git:"+token+"@", 1)
		cmd := exec.Command("git", "-C", sourceRepo.Dir, "-c", "http.sslCAInfo="+server.CAFile, "-c",
			"http.postBuffer=65536", "push", url, "main")
		cmd.Env = buildGitEnv()
		return cmd.CombinedOutput()
	}
	if _, err := pushWithToken("invalid-token"); err == nil {
		t.Error("push with an invalid token succeeded, expected an error")
	}
	targetRepo.SetDown(true)
	if output, _ := pushWithToken("valid-token"); !strings.Contains(string(output), "503") {
		t.Errorf("expected status 503 for a push during an outage, actual output: %s", output)
	}
	targetRepo.SetDown(false)
	if output, err := pushWithToken("valid-token"); err != nil {
		t.Fatalf("push with a valid token returned %v, expected no error; output: %s", err, output)
	}
	if actual, _ := targetRepo.RunGit("rev-parse", "main"); actual != hash {
		t.Errorf("main = %s, expected %s", actual, hash)
	}
}
