package chart

import (
	"context"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/e2e/chartserver"
)

func getLoadError(t *testing.T, store *Store, source *Source) error {
	_, err := store.Load(t.Context(), source)
	return err
}

func TestAChartIsDownloadedOnceUnlessTheDiskCacheIsCorrupt(t *testing.T) {
	for protocol, archivePath := range map[string]string{"http": ".tgz", "oci": "/blobs/"} {
		t.Run(protocol, func(t *testing.T) {
			server := startServer(t, charttest.NewChart("app", "1.0.0", "x"))
			source := NewRepositorySource(server.URL+"/", "app", "1.0.0")
			if protocol == "oci" {
				source = NewOCISource(server.OCIPrefix+"/app", "1.0.0")
			}
			options := Options{CacheDirectory: t.TempDir()}
			store := NewStore(options)
			var loads errgroup.Group
			for range 50 {
				loads.Go(func() error { return getLoadError(t, store, source) })
			}
			charttest.RequireNoError(t, loads.Wait())
			charttest.RequireNoError(t, getLoadError(t, NewStore(options), source))
			if requests := server.ListRequests(""); len(requests) != 2 {
				t.Errorf("the requests are %v, expected 2", requests)
			}
			cached, _ := filepath.Glob(filepath.Join(options.CacheDirectory, "archives", "*"))
			charttest.RequireNoError(t, os.WriteFile(cached[0], []byte("corrupt"), 0o600))
			charttest.RequireNoError(t, getLoadError(t, NewStore(options), source))
			if downloadCount := len(server.ListRequests(archivePath)); downloadCount != 2 {
				t.Errorf("%d downloads, expected 2", downloadCount)
			}
		})
	}
}

func TestLoadReturnsWhenItsContextEnds(t *testing.T) {
	server := startServer(t)
	server.InjectFault(chartserver.Fault{Hang: true})
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	_, err := NewStore(Options{}).Load(ctx, NewRepositorySource(server.URL, "app", "1.0.0"))
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the error is %v, expected %v", err, context.DeadlineExceeded)
	}
}

func TestChartsPushedByHelmLoadDirectlyAndThroughAnIndex(t *testing.T) {
	server := startServer(t)
	app := charttest.NewChart("app", "1.0.0+build.1", "x")
	directory := app.MoveTo("app").WriteTempDir(t)
	store := NewStore(Options{})
	runHelm(t, "package", filepath.Join(directory, "app"), "-d", directory)
	runHelm(t, "push", "--plain-http", filepath.Join(directory, "app-1.0.0+build.1.tgz"), server.OCIPrefix)
	response, err := http.Get(server.URL + "/v2/charts/app/manifests/1.0.0_build.1")
	charttest.RequireNoError(t, err)
	defer response.Body.Close()
	reference := server.OCIPrefix + "/app"
	digest := response.Header.Get("Docker-Content-Digest")
	server.SetFile("index.yaml", []byte("entries:\n  tag:\n  - {version: 1.0.0, urls: ['"+reference+":1.0.0+build.1']}\n"+
		"  digest:\n  - {version: 1.0.0, urls: ['"+reference+"@"+digest+"']}\n"))
	for _, source := range []*Source{
		NewOCISource(reference, "1.0.0+build.1"), NewOCISource(reference+"/", "1.0.0+build.1"),
		NewRepositorySource(server.URL, "tag", "1.0.0"), NewRepositorySource(server.URL, "digest", "1.0.0"),
	} {
		chart, err := store.Load(t.Context(), source)
		charttest.RequireNoError(t, err)
		if chart.Digest != loadChart(t, app).Digest {
			t.Errorf("the digest of %s is %s, expected the digest of the chart's directory", source.Key, chart.Digest)
		}
	}
}

func TestHelmPullsWhatTheServerPublishes(t *testing.T) {
	server := startServer(t, charttest.NewChart("app", "1.0.0", "served"))
	charttest.AssertContains(t, runHelm(t, "template", "app", "--repo", server.URL), "out: served")
	charttest.AssertContains(t, runHelm(t, "template", server.OCIPrefix+"/app", "--plain-http"), "out: served")
}

func TestInvalidAddressesAndContentReportTheCause(t *testing.T) {
	server := startServer(t)
	publishChart(t, server, declareDependencies("{name: app, version: 1.0.0, repository: '"+server.URL+"'}"))
	server.SetFile("html/index.yaml", []byte("<html>Sign in</html>"))
	server.SetFile("invalid/index.yaml", []byte("entries:\n  big:\n  - {version: 1.0.0, urls: [big.tgz]}\n"+
		"  file:\n  - {version: 1.0.0, urls: ['file:///x']}\n"))
	server.SetFile("invalid/big.tgz", []byte(strings.Repeat("x", 32<<20+1)))
	for expected, source := range map[string]*Source{
		"URL of 127.0.0.1 contains a credential": NewRepositorySource("http://secret@127.0.0.1", "app", "1.0.0"),
		"reference contains a credential":        NewOCISource("oci://me:secret@127.0.0.1/app", "1.0.0"),
		"not an http://":                         NewRepositorySource("stable", "app", "1.0.0"),
		"exact version":                          NewOCISource(server.OCIPrefix+"/app", "^1.0"),
		"no chart named other":                   NewRepositorySource(server.URL+"?token=secret", "other", "1.0.0"),
		"not a Helm repository index":            NewRepositorySource(server.URL+"/html", "app", "1.0.0"),
		"app:9.0.0":                              NewRepositorySource(server.URL, "app", "9.0.0"),
		"exceeds the limit of 32 MiB":            NewRepositorySource(server.URL+"/invalid", "big", "1.0.0"),
		"a file: URL":                            NewRepositorySource(server.URL+"/invalid", "file", "1.0.0"),
		"depends on itself":                      NewRepositorySource(server.URL, "app", "1.0.0"),
	} {
		charttest.AssertErrorContains(t, getLoadError(t, NewStore(Options{}), source), expected, "!secret")
	}
}

func FuzzAddressesShowNoCredential(f *testing.F) {
	f.Add("https://", "charts.example/stable/", "1.0.0+a")
	f.Add("oci://", "registry.example:5000/a/b:1.0.0", "")
	f.Add("http://", "[::1]/?x#y", "^1")
	f.Fuzz(func(t *testing.T, scheme, location, version string) {
		NewRepositorySource(scheme+location, "app", version)
		if strings.Contains(location+version, "s3cret") {
			return
		}
		for _, scheme := range []string{"https://", "oci://"} {
			if source := NewRepositorySource(scheme+"me:s3cret@"+location, "app", version); source.err == nil ||
				strings.Contains(source.Key, "s3cret") {
				t.Errorf("the key is %s, expected an error without the credential", source.Key)
			}
		}
	})
}
