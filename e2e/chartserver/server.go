// Package chartserver serves an HTTP chart repository and an OCI registry on one loopback port, for tests and demos.
// It supports authentication, request logging and fault injection.
package chartserver

import (
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
)

// Server serves every added chart from both the HTTP repository and the OCI registry. It is safe for concurrent use.
type Server struct {
	// URL is the URL of the HTTP repository, such as http://127.0.0.1:40123.
	URL string
	// Host is the server's host and port, which is its key in Docker's config.json.
	Host string
	// OCIPrefix is the prefix of OCIPrefix chart references, such as oci://127.0.0.1:40123/charts.
	OCIPrefix string
	// CACertPEM is the server's PEM certificate. Only StartTLS sets it.
	CACertPEM []byte

	httpServer *httptest.Server
	closed     chan struct{}
	closeOnce  sync.Once

	mu           sync.Mutex
	files        map[string][]byte       // the HTTP repository, by path
	indexEntries map[string][]indexEntry // by chart name
	blobs        map[string][]byte       // by digest
	manifests    map[string][]byte       // by "repository:tag" and by "repository:digest"
	auth         authConfig
	faults       []Fault
	requests     []Request
}

// Request is an entry in the server's request log.
type Request struct{ Method, Path, Authorization string }

// Start starts a server that uses plain HTTP.
func Start() *Server { return startServer((*httptest.Server).Start) }

// StartTLS starts a server that uses HTTPS.
func StartTLS() *Server {
	s := startServer((*httptest.Server).StartTLS)
	s.CACertPEM = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.httpServer.Certificate().Raw})
	return s
}

func startServer(listen func(*httptest.Server)) *Server {
	s := &Server{
		closed:       make(chan struct{}),
		files:        map[string][]byte{},
		indexEntries: map[string][]indexEntry{},
		blobs:        map[string][]byte{},
		manifests:    map[string][]byte{},
	}
	s.httpServer = httptest.NewUnstartedServer(http.HandlerFunc(s.handleRequest))
	s.httpServer.Config.ErrorLog = log.New(io.Discard, "", 0)
	listen(s.httpServer)
	s.URL = s.httpServer.URL
	s.Host = s.httpServer.Listener.Addr().String()
	s.OCIPrefix = "oci://" + s.Host + "/charts"
	return s
}

// Close stops the server. It may be called more than once.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		close(s.closed)
		s.httpServer.Close()
	})
}

// ListRequests returns the logged requests whose path contains substring, oldest first.
func (s *Server) ListRequests(substring string) []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.requests), func(request Request) bool {
		return !strings.Contains(request.Path, substring)
	})
}

func (s *Server) handleRequest(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, Request{r.Method, r.URL.Path, r.Header.Get("Authorization")})
	auth := s.auth
	fault := s.findFaultLocked(r.URL.Path)
	s.mu.Unlock()

	if fault.interceptRequest(w, r, s.closed) || !auth.authenticate(w, r, s.URL) {
		return
	}
	var content []byte
	if path, ok := strings.CutPrefix(r.URL.Path, "/v2/"); ok {
		content = s.handleRegistryRequest(w, r, path)
		if content == nil {
			return
		}
	} else {
		content = s.getFile(r.URL.Path)
		if content == nil {
			http.NotFound(w, r)
			return
		}
	}
	digest := computeDigest(content)
	w.Header().Set("Docker-Content-Digest", digest)
	w.Header().Set("ETag", `"`+digest+`"`)
	if r.Header.Get("If-None-Match") == w.Header().Get("ETag") {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Length", fmt.Sprint(len(content)))
	fault.writeBody(w, r, content, s.closed)
}

func computeDigest(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }
