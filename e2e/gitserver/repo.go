package gitserver

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// DeletionMarker is a sentinel for a file's content in Commit. It removes that file or directory.
	DeletionMarker = "\x00delete"

	// linkPrefix marks a file content as the target of a symbolic link.
	linkPrefix  = "\x00link:"
	branchRef   = "refs/heads/main"
	authorName  = "Cairn"
	authorEmail = "cairn@example.test"
)

// NewSymlinkContent returns the content for Commit that creates a symbolic link to target.
func NewSymlinkContent(target string) string { return linkPrefix + target }

// Repo is a bare repository whose default branch is main. It is safe for concurrent use.
type Repo struct {
	// URL is the HTTP or HTTPS clone URL, for fetch and push.
	URL string
	// Dir is the repository's path on disk.
	Dir string

	gitPath string
	writeMu sync.Mutex // serializes updates of the branch

	mu          sync.Mutex
	unavailable bool
	requestLog  []string
}

// NewRepo creates an empty repository. name must not be empty or contain a slash.
func (s *Server) NewRepo(name string) (*Repo, error) {
	if name == "" || strings.Contains(name, "/") {
		return nil, fmt.Errorf("invalid repository name %q: it must not be empty or contain a slash", name)
	}
	repo := &Repo{URL: s.URL + "/" + name + ".git", Dir: filepath.Join(s.dir, name+".git"), gitPath: s.gitPath}
	if _, err := repo.RunGit("init", "--bare", "--initial-branch=main", "--template="); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repos[name] = repo
	return repo, nil
}

// Commit adds a commit to main and returns its hash. files maps paths to their new content. Other files are
// unchanged.
func (r *Repo) Commit(message string, files map[string]string) (hash string, err error) {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	parent, err := r.RunGit("for-each-ref", "--format=%(objectname)", branchRef)
	if err != nil {
		return "", err
	}
	var stream bytes.Buffer // the input of git fast-import
	fmt.Fprintf(&stream, "commit %s\nmark :1\ncommitter %s <%s> %d +0000\ndata %d\n%s\n",
		branchRef, authorName, authorEmail, time.Now().Unix(), len(message), message)
	if parent != "" {
		fmt.Fprintf(&stream, "from %s\n", parent)
	}
	pathEscaper := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	// In sorted order, the deletion of a directory precedes the files that are written into it.
	for _, name := range slices.Sorted(maps.Keys(files)) {
		path := `"` + pathEscaper.Replace(name) + `"`
		content, isLink := strings.CutPrefix(files[name], linkPrefix)
		switch {
		case content == DeletionMarker:
			fmt.Fprintf(&stream, "D %s\n", path)
		case isLink:
			fmt.Fprintf(&stream, "M 120000 inline %s\ndata %d\n%s\n", path, len(content), content)
		default:
			fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", path, len(content), content)
		}
	}
	// get-mark makes git print the hash of the new commit.
	stream.WriteString("\nget-mark :1\n")
	return r.runGitWithInput(&stream, "fast-import", "--quiet")
}

// Reset points main at the commit hash, like a force push.
func (r *Repo) Reset(hash string) error {
	r.writeMu.Lock()
	defer r.writeMu.Unlock()
	_, err := r.RunGit("update-ref", branchRef, hash)
	return err
}

// RunGit runs git with args in the repository, and returns its standard output with surrounding whitespace trimmed.
func (r *Repo) RunGit(args ...string) (string, error) { return r.runGitWithInput(nil, args...) }

func (r *Repo) runGitWithInput(stdin io.Reader, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(r.gitPath, args...)
	cmd.Env = append(buildGitEnv(), "GIT_DIR="+r.Dir)
	cmd.Stdin = stdin
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(bytes.TrimSpace(output)), nil
}

// SetDown starts or ends a simulated outage of the repository. During an outage, HTTP requests get status 503 and SSH
// sessions are closed.
func (r *Repo) SetDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unavailable = down
}

// ListRequests returns all requests received for the repository, including rejected ones, in the formats "GET
// /name.git/info/refs?service=git-upload-pack" and "SSH git-upload-pack '/name.git'".
func (r *Repo) ListRequests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requestLog)
}

// recordRequest appends request to the request log, and reports whether the repository is available.
func (r *Repo) recordRequest(request string) (available bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requestLog = append(r.requestLog, request)
	return !r.unavailable
}
