package chartserver

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"sigs.k8s.io/yaml"
)

const indexPath = "/index.yaml"

// indexEntry is one chart version in index.yaml.
type indexEntry struct {
	APIVersion string   `json:"apiVersion"`
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Digest     string   `json:"digest"`
	URLs       []string `json:"urls"`
}

// PackageChart returns a chart archive of files, whose keys are paths relative to the chart root, such as
// "templates/app.yaml".
func PackageChart(files map[string]string) []byte {
	// The writes cannot fail: the destination is in memory, and the size in each header equals the length of its content.
	var archive bytes.Buffer
	gzipWriter, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
	tarWriter := tar.NewWriter(gzipWriter)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		_ = tarWriter.WriteHeader(&tar.Header{Name: "chart/" + name, Mode: 0o644, Size: int64(len(files[name]))})
		_, _ = io.WriteString(tarWriter, files[name])
	}
	_ = tarWriter.Close()
	_ = gzipWriter.Close()
	return archive.Bytes()
}

// Add publishes a chart archive in the index and at s.OCI/NAME, and replaces an existing chart of the same version.
// It returns the digest of the OCI manifest.
func (s *Server) Add(archive []byte) (digest string, err error) {
	config, err := readChartMetadata(archive)
	var entry indexEntry
	if err == nil {
		err = yaml.Unmarshal(config, &entry)
	}
	if err != nil {
		return "", fmt.Errorf("reading the archive's Chart.yaml: %w", err)
	}
	entry.Digest = strings.TrimPrefix(computeDigest(archive), "sha256:")
	entry.URLs = []string{entry.Name + "-" + entry.Version + ".tgz"}
	manifest := fmt.Appendf(nil, `{"schemaVersion": 2, "mediaType": %q,
		"config": {"mediaType": "application/vnd.cncf.helm.config.v1+json", "digest": %q, "size": %d},
		"layers": [{"mediaType": "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "digest": %q, "size": %d}]}`,
		ocispec.MediaTypeImageManifest, computeDigest(config), len(config), computeDigest(archive), len(archive))

	s.mu.Lock()
	defer s.mu.Unlock()
	otherVersions := slices.DeleteFunc(s.indexEntries[entry.Name], func(existing indexEntry) bool {
		return existing.Version == entry.Version
	})
	s.indexEntries[entry.Name] = slices.Insert(otherVersions, 0, entry)
	s.files["/"+entry.URLs[0]] = archive
	delete(s.files, indexPath) // getFile regenerates the index.
	s.blobs[computeDigest(config)] = config
	s.blobs[computeDigest(archive)] = archive
	// OCI tags cannot contain "+", so Helm replaces it with "_".
	s.storeManifestLocked("charts/"+entry.Name, strings.ReplaceAll(entry.Version, "+", "_"), manifest)
	return computeDigest(manifest), nil
}

// SetFile serves content at the path name of the HTTP repository, such as "index.yaml". The next call of Add discards
// an index that was set this way.
func (s *Server) SetFile(name string, content []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[path.Join("/", name)] = content
}

// getFile returns the content at the path name, or nil if there is none. It generates the index on demand.
func (s *Server) getFile(name string) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if name == indexPath && s.files[name] == nil {
		// Marshal cannot fail, because all values are strings.
		s.files[name], _ = yaml.Marshal(map[string]any{"apiVersion": "v1", "entries": s.indexEntries})
	}
	return s.files[name]
}

// readChartMetadata returns the Chart.yaml of archive as JSON.
func readChartMetadata(archive []byte) ([]byte, error) {
	gzipReader, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	tarReader := tar.NewReader(gzipReader)
	for {
		header, err := tarReader.Next()
		if err != nil {
			return nil, err
		}
		if _, name, _ := strings.Cut(header.Name, "/"); name == "Chart.yaml" {
			text, err := io.ReadAll(tarReader)
			if err != nil {
				return nil, err
			}
			return yaml.YAMLToJSON(text)
		}
	}
}
