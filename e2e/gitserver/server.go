// Package gitserver serves git repositories on loopback over HTTP, HTTPS and SSH, for tests, the demo and the
// benchmark. It runs the git executable to serve requests, and ignores the user's git configuration.
package gitserver

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Options configures the HTTP endpoint of a Server.
type Options struct {
	// Token, if set, is the basic authentication password that every request must have. The user name is ignored.
	Token string
	// TLS enables HTTPS. The certificate is written to Server.CAFile.
	TLS bool
}

// Server hosts repositories. It is safe for concurrent use.
type Server struct {
	// URL is the base of every repository's URL.
	URL string
	// CAFile is the path of the PEM certificate that clients must trust. It is empty without TLS.
	CAFile string

	dir        string
	gitPath    string
	token      string
	httpServer *httptest.Server

	mu         sync.Mutex
	repos      map[string]*Repo
	sshServers []*SSH
}

// Start starts a server. NewRepo creates its repositories under dir.
func Start(dir string, opts Options) (*Server, error) {
	gitPath, err := exec.LookPath("git")
	if err != nil {
		return nil, fmt.Errorf("start git server: %w: install git", err)
	}
	if dir, err = filepath.Abs(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	s := &Server{dir: dir, gitPath: gitPath, token: opts.Token, repos: map[string]*Repo{}}
	s.httpServer = httptest.NewUnstartedServer(http.HandlerFunc(s.handleRequest))
	s.httpServer.Config.ErrorLog = log.New(io.Discard, "", 0)
	if opts.TLS {
		s.httpServer.StartTLS()
		s.CAFile = filepath.Join(dir, "ca.pem")
		cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.httpServer.Certificate().Raw})
		if err := os.WriteFile(s.CAFile, cert, 0o600); err != nil {
			s.Close()
			return nil, err
		}
	} else {
		s.httpServer.Start()
	}
	s.URL = s.httpServer.URL
	return s, nil
}

// StartSSH starts an SSH server for the repositories of s. Close stops it.
func (s *Server) StartSSH() (*SSH, error) {
	sshServer, err := startSSHServer(s)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sshServers = append(s.sshServers, sshServer)
	return sshServer, nil
}

// Close stops the server and waits for its git processes to exit. The repositories remain on disk.
func (s *Server) Close() {
	s.httpServer.CloseClientConnections()
	s.httpServer.Close()
	s.mu.Lock()
	sshServers := s.sshServers
	s.mu.Unlock()
	for _, sshServer := range sshServers {
		sshServer.close()
	}
}

// findRepo returns the repository named by the first segment of the URL path, or nil if there is none.
func (s *Server) findRepo(path string) *Repo {
	name, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.repos[strings.TrimSuffix(name, ".git")]
}

func (s *Server) handleRequest(w http.ResponseWriter, req *http.Request) {
	repo := s.findRepo(req.URL.Path)
	if repo == nil {
		http.NotFound(w, req)
		return
	}
	if !repo.recordRequest(req.Method + " " + req.URL.RequestURI()) {
		http.Error(w, "<html><body>Down for maintenance</body></html>", http.StatusServiceUnavailable)
		return
	}
	if _, password, _ := req.BasicAuth(); s.token != "" && password != s.token {
		w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
		http.Error(w, "<html><body>Sign in</body></html>", http.StatusUnauthorized)
		return
	}
	// CGI requires a Content-Length, but git sends large pushes with chunked encoding, so the body is buffered.
	body, err := io.ReadAll(req.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	req.Body = io.NopCloser(bytes.NewReader(body))
	req.ContentLength = int64(len(body))
	req.TransferEncoding = nil
	backend := cgi.Handler{
		Path:   s.gitPath,
		Args:   []string{"http-backend"},
		Dir:    s.dir,
		Env:    append(buildGitEnv(), "GIT_PROJECT_ROOT="+s.dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=git"),
		Logger: s.httpServer.Config.ErrorLog,
		Stderr: io.Discard,
	}
	backend.ServeHTTP(w, req)
}

// buildGitEnv returns the complete environment of a git process. It excludes the user's variables and configuration.
func buildGitEnv() []string {
	return []string{
		"PATH=" + os.Getenv("PATH"),
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_TERMINAL_PROMPT=0",
		"GIT_AUTHOR_NAME=" + authorName, "GIT_AUTHOR_EMAIL=" + authorEmail,
		"GIT_COMMITTER_NAME=" + authorName, "GIT_COMMITTER_EMAIL=" + authorEmail,
	}
}
