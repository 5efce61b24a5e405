package chartserver

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// registryPathPattern matches a path under /v2/. Its groups are the repository, the endpoint and the tag or digest.
var registryPathPattern = regexp.MustCompile(`^(.+)/(manifests|blobs/uploads|blobs|tags)/([^/]*)$`)

// handleRegistryRequest implements the subset of the OCI distribution API that helm push and helm pull use. It
// returns the response body, or nil if it has already written the response.
func (s *Server) handleRegistryRequest(w http.ResponseWriter, r *http.Request, path string) (content []byte) {
	if path == "" {
		// Clients request /v2/ to check the API version.
		return []byte("{}")
	}
	body, err := io.ReadAll(r.Body)
	match := registryPathPattern.FindStringSubmatch(path)
	if err != nil || match == nil {
		w.WriteHeader(http.StatusBadRequest)
		return nil
	}
	repository, endpoint, reference := match[1], match[2], match[3]
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case r.Method == http.MethodPost:
		// The client starts a blob upload, and then sends the blob to Location with PUT.
		w.Header().Set("Location", r.URL.Path+"upload")
		w.WriteHeader(http.StatusAccepted)
		return nil
	case r.Method == http.MethodPut:
		if endpoint == "manifests" {
			s.storeManifestLocked(repository, reference, body)
		} else {
			s.blobs[computeDigest(body)] = body
		}
		w.Header().Set("Docker-Content-Digest", computeDigest(body))
		w.WriteHeader(http.StatusCreated)
		return nil
	case endpoint == "manifests":
		w.Header().Set("Content-Type", ocispec.MediaTypeImageManifest)
		content = s.manifests[repository+":"+reference]
	case endpoint == "tags":
		content = s.listTagsLocked(repository)
	default:
		content = s.blobs[reference]
	}
	if content == nil {
		w.WriteHeader(http.StatusNotFound)
	}
	return content
}

// storeManifestLocked stores manifest under tag and under its digest. The caller must hold s.mu.
func (s *Server) storeManifestLocked(repository, tag string, manifest []byte) {
	s.manifests[repository+":"+tag] = manifest
	s.manifests[repository+":"+computeDigest(manifest)] = manifest
}

// listTagsLocked returns the tag list of repository as JSON. The caller must hold s.mu.
func (s *Server) listTagsLocked(repository string) []byte {
	var tags []string
	for _, key := range slices.Sorted(maps.Keys(s.manifests)) {
		if tag, ok := strings.CutPrefix(key, repository+":"); ok && !strings.Contains(tag, ":") {
			tags = append(tags, tag)
		}
	}
	list, _ := json.Marshal(map[string][]string{"tags": tags})
	return list
}
