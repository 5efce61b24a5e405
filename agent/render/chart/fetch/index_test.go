package fetch

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"reflect"
	"runtime"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/render/internal/charttest"

	yamlv3 "go.yaml.in/yaml/v3"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/e2e/chartserver"
)

func TestAllIndexFormatsParseToTheSameEntries(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{
		"plain",
		"version: 9\nurls:\n- x\n",
		"- item\n\n# hash\n  entries:\n",
		strings.Repeat("long: 'words' ", 20),
		"",
	}
	pickText := func() string { return texts[random.IntN(len(texts))] }
	for range 40 {
		entries := map[string][]map[string]any{}
		expected := map[string][]indexEntry{}
		for _, name := range []string{"app", "1.10", "version", "yes"} {
			for _, version := range []string{"1.10", "1.1", "v2.0.0"}[random.IntN(3):] {
				entry := indexEntry{version, cache.ComputeSHA256([]byte(pickText())), []string{"https://h:1/" + name + ".tgz#x"}}
				entries[name] = append(entries[name], map[string]any{
					"annotations": map[string]any{"version": pickText()}, "description": pickText(),
					"zLastKey":     []string{pickText()},
					"dependencies": []any{map[string]any{"version": "0.0.1"}},
					"version":      entry.Version, "digest": entry.Digest, "urls": entry.URLs,
				})
				expected[name] = append(expected[name], entry)
			}
		}
		document := map[string]any{"apiVersion": "v1", "entries": entries, "serverInfo": map[string]any{"app": pickText()}}
		compact, _ := yaml.Marshal(document)
		indented, _ := yamlv3.Marshal(document)
		asJSON, _ := json.MarshalIndent(document, "", " ")
		withCRLF := "\uFEFF---\r\n" + strings.ReplaceAll(string(compact), "\n", "\r\n")
		for _, layout := range []string{string(compact), string(indented), "\uFEFF" + string(asJSON), withCRLF} {
			index, err := readIndex(strings.NewReader(layout))
			charttest.RequireNoError(t, err)
			for name, versions := range expected {
				for _, entry := range versions {
					actual, err := index.findEntry(name, strings.TrimPrefix(entry.Version, "v"))
					if !reflect.DeepEqual(actual, entry) {
						t.Fatalf("%s: the entry is %v (error %v), expected %v, in:\n%s", name, actual, err, entry, layout)
					}
				}
			}
		}
	}
}

const regularIndex = "entries:\n  app:\n  - urls:\n    - a.tgz\n    version: 1.0.0\n"

// irregularIndexes maps an index to the expected error. An index without an expected error lists a.tgz as version 1.0.0
// of app.
var irregularIndexes = map[string]string{
	strings.TrimSpace(regularIndex): "",
	"\uFEFF# manually edited\r\n\r\n" + strings.ReplaceAll(regularIndex, "\n", " # note\r\n \t\r\n# note\r\n") + "...\r\n": "",
	"entries:\n  old:\n  - description: 'text\n\n'\n    version: 1.0.0\n" + strings.TrimPrefix(regularIndex, "entries:\n"): "",
	"entries:\n  app:\n  -\n    urls: [a.tgz]\n    version: '1.0.0'\n":                                                     "",
	"entries:\n  'app': [{urls: [a.tgz],\n    version: v1.0.0}]\n":                                                         "",
	`{"entries": {"old": null, "app": [null, {"urls": ["a.tgz"], "version": "1.0.0"}]}}` + "\r\n":                          "",
	"":                                   "not a Helm repository index",
	"# nothing yet\n\n":                  "not a Helm repository index",
	`{"message": "sign in"}`:             "not a Helm repository index",
	"entries: {}\n":                      "no chart named app",
	"entries:\n  app:\n  - version: [\n": "malformed entries for app",
}

func TestIrregularIndexesAreParsedOrReportTheCause(t *testing.T) {
	for text, expected := range irregularIndexes {
		var entry indexEntry
		index, err := readIndex(strings.NewReader(text))
		if err == nil {
			entry, err = index.findEntry("app", "1.0.0")
		}
		if expected != "" {
			charttest.AssertErrorContains(t, err, expected)
		} else if err != nil || entry.URLs[0] != "a.tgz" {
			t.Errorf("%q: the entry is %v (error %v), expected a.tgz", text, entry, err)
		}
	}
}

func FuzzIndexParsing(f *testing.F) {
	for text := range irregularIndexes {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if index, err := readIndex(strings.NewReader(text)); err == nil {
			if entry, err := index.findEntry("app", "1.0.0"); err == nil && len(entry.URLs) == 0 {
				t.Error("an entry has no URL, expected at least one")
			}
		}
	})
}

func FuzzIndexFilterKeepsFieldsAfterAnyDescription(f *testing.F) {
	for _, text := range []string{"", "a\nversion: 9\n", "'\n", " a\n\tb", "a\u2028b", "a\nb\u2028", "a\u2029", "\u0085"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, description string) {
		expected := indexEntry{"1.0.0", "abc", []string{"a.tgz"}}
		list := []map[string]any{{
			"description": description, "digest": expected.Digest, "urls": expected.URLs,
			"version": expected.Version, "zLastKey": description,
		}}
		text, err := yaml.Marshal(map[string]any{"entries": map[string]any{"a": list, "b": list}})
		if err != nil { // Helm could not write this index either.
			return
		}
		index, err := readIndex(bytes.NewReader(text))
		charttest.RequireNoError(t, err)
		if actual, err := index.findEntry("b", expected.Version); !reflect.DeepEqual(actual, expected) {
			t.Errorf("the entry is %v (error %v), expected %v, in %q", actual, err, expected, text)
		}
	})
}

func TestAnEndlessIndexIsRejectedInBoundedMemoryWhileOtherChartsLoad(t *testing.T) {
	healthyServer := startServer(t, chartserver.Start, charttest.NewChart("app", "1.0.0", "x"))
	longText := strings.Repeat("x", 1000)
	for _, testCase := range []struct{ prefix, repeated, expected string }{
		{"entries:\n", "# " + longText + "\n", "the index exceeds the limit of 256 MiB"},
		{"entries:\n", "  a: []\n", "URLs in the index exceed the limit of 64 MiB"},
		{"entries:\n  app:\n  - urls:\n", "    - " + longText + "\n", "URLs in the index exceed the limit of 64 MiB"},
		{"entries: ", longText, "exceeds the limit of 4 MiB"},
		{`{"entries": {`, `"` + longText + `": [],`, "URLs in the index exceed the limit of 64 MiB"},
		{`{"entries": {"app": [`, `{"digest": "` + longText + `"},`, "URLs in the index exceed the limit of 64 MiB"},
		{`{"entries": {"app": [{"description": "`, longText, "exceeds the limit of 4 MiB"},
	} {
		fetcher := NewFetcher(Options{})
		started := make(chan struct{})
		otherLoaded := make(chan struct{})
		chunk := []byte(strings.Repeat(testCase.repeated, 1+(64<<10)/len(testCase.repeated)))
		endlessServer := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, _ *http.Request) {
			_, err := io.WriteString(writer, testCase.prefix)
			close(started)
			<-otherLoaded
			for err == nil {
				_, err = writer.Write(chunk)
			}
		}))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		var endlessFetch errgroup.Group
		endlessFetch.Go(func() error { return fetchChart(t, fetcher, endlessServer.URL, "app", "1.0.0") })
		<-started
		charttest.RequireNoError(t, fetchChart(t, fetcher, healthyServer.URL, "app", "1.0.0"))
		close(otherLoaded)
		err := endlessFetch.Wait()
		endlessServer.Close()
		runtime.ReadMemStats(&after)
		// The total allocation is an upper bound of the peak memory.
		charttest.AssertErrorContains(t, err, testCase.expected)
		allocatedBytes := after.TotalAlloc - before.TotalAlloc
		if retry.IsTransient(err) || allocatedBytes > 768<<20 {
			t.Errorf("%q: transient: %t, after allocating %d MiB; expected a permanent error within 768 MiB",
				testCase.prefix, retry.IsTransient(err), allocatedBytes>>20)
		}
	}
}

func TestAChartWithTooManyVersionsDoesNotAffectOtherCharts(t *testing.T) {
	const entry = "  - {version: 1.0.0, urls: [a.tgz]}\n"
	index, err := readIndex(strings.NewReader(regularIndex + "  large:\n" +
		strings.Repeat(entry, maxVersionListBytes/len(entry)+1)))
	charttest.RequireNoError(t, err)
	_, err = index.findEntry("app", "1.0.0")
	charttest.RequireNoError(t, err)
	_, err = index.findEntry("large", "1.0.0")
	charttest.AssertErrorContains(t, err, "version list of large in the index exceeds the limit of 8 MiB")
}

func TestALargeIndexIsDownloadedOnceAndCachedInFilteredForm(t *testing.T) {
	server := startServer(t, chartserver.Start)
	fetcher := NewFetcher(Options{})
	index := bytes.NewBufferString("apiVersion: v1\nentries:\n")
	keywords := strings.Repeat("    - a keyword of ordinary length\n", 30)
	for i := range 200 {
		name := fmt.Sprint("chart", i)
		archive := chartserver.PackageChart(charttest.NewChart(name, "1.0.60", "x"))
		server.SetFile(name+".tgz", archive)
		fmt.Fprintf(index, "  %s:\n", name)
		for version := range 130 {
			fmt.Fprintf(index, "  - digest: %s\n    keywords:\n%s    urls:\n    - %s.tgz\n    version: 1.0.%d\n",
				cache.ComputeSHA256(archive), keywords, name, version)
		}
	}
	server.SetFile("index.yaml", index.Bytes())
	var loads errgroup.Group
	loads.SetLimit(20)
	for i := range 200 {
		loads.Go(func() error { return fetchChart(t, fetcher, server.URL, fmt.Sprint("chart", i), "1.0.60") })
	}
	charttest.RequireNoError(t, loads.Wait())
	cached, _ := fetcher.indexes.Get(server.URL)
	requestCount := len(server.ListRequests("index.yaml"))
	if requestCount != 1 || index.Len() < 30e6 || cached.memoryBytes > 5e6 {
		t.Errorf("%d requests for an index of %d bytes, of which %d are cached; expected 1, at least 30 MB and at most 5 MB",
			requestCount, index.Len(), cached.memoryBytes)
	}
}
