package fetch

import (
	"testing"

	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/e2e/chartserver"
)

func startServer(t testing.TB, start func() *chartserver.Server, charts ...charttest.Files) *chartserver.Server {
	t.Helper()
	server := start()
	t.Cleanup(server.Close)
	for _, files := range charts {
		publishChart(t, server, files)
	}
	return server
}

func publishChart(t testing.TB, server *chartserver.Server, files charttest.Files) {
	t.Helper()
	_, err := server.Add(chartserver.PackageChart(files))
	charttest.RequireNoError(t, err)
}

// protocolFixture is a server with version 1.0.0 of the chart app, accessed as an HTTP repository or as a registry.
type protocolFixture struct {
	server        *chartserver.Server
	repositoryURL string
	// archivePath occurs in the path of each request for an archive.
	archivePath string
}

// runForEachProtocol runs test against an HTTP repository and against a registry.
func runForEachProtocol(t *testing.T, start func() *chartserver.Server, test func(*testing.T, protocolFixture)) {
	t.Run("http", func(t *testing.T) {
		server := startServer(t, start, charttest.NewChart("app", "1.0.0", "x"))
		test(t, protocolFixture{server, server.URL + "/", ".tgz"})
	})
	t.Run("oci", func(t *testing.T) {
		server := startServer(t, start, charttest.NewChart("app", "1.0.0", "x"))
		test(t, protocolFixture{server, server.OCIPrefix, "/blobs/"})
	})
}

func (f protocolFixture) fetchVersion(t *testing.T, fetcher *Fetcher, version string) error {
	return fetchChart(t, fetcher, f.repositoryURL, "app", version)
}

// fetchChart fetches an archive and discards it.
func fetchChart(t *testing.T, fetcher *Fetcher, repository, name, version string) error {
	address, err := ParseRepositoryAddress(repository, name, version)
	if err != nil {
		return err
	}
	return fetcher.FetchArchive(t.Context(), address, func([]byte) error { return nil })
}
