package chart

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/cache"
	"cairn.dev/cairn/agent/render/internal/charttest"

	"cairn.dev/cairn/agent/source/tree"
)

func TestIgnoredFilesAreNotInTheReleaseRecord(t *testing.T) {
	rendered, err := renderChart(t, charttest.NewChart("app", "1.0.0", "x").Merge(charttest.Files{
		".helmignore":       "\uFEFF# comment\r\n*.bin\r\nscratch/\r\nbroken\r\n",
		"huge.bin":          strings.Repeat("x", maxFileBytes+1),
		"scratch/notes.txt": "x", "broken": "-> /etc/hostname", "templates/.swap": "{{", "kept.txt": "x",
		"templates/NOTES.txt": `{{ .Files.Glob "**" | len }}`,
	}), engine.Request{})
	charttest.RequireNoError(t, err)
	var names []string
	for _, file := range rendered.ProcessedChart.Files {
		names = append(names, file.Name)
	}
	if !slices.Equal(names, []string{".helmignore", "kept.txt"}) {
		t.Errorf("the stored files are %q, expected .helmignore and kept.txt", names)
	}
}

func TestInvalidLocalChartsReportTheCause(t *testing.T) {
	zeros := strings.Repeat("\x00", maxFileBytes-1)
	largeChart := charttest.Files{"Chart.yaml": charttest.FormatMetadata("big", "1.0.0")}
	for i := range 7 {
		largeChart[fmt.Sprint("f", i)] = zeros
	}
	largeArchive := buildArchive(largeChart)
	emptyFiles := charttest.Files{}
	for i := range maxFileCount {
		emptyFiles[fmt.Sprint("f", i)] = ""
	}
	tooManyFiles := charttest.Files{"charts/a.tgz": buildArchive(emptyFiles)}
	for expected, extra := range map[string]charttest.Files{
		"outside the repository":                 {"external": "-> ../../outside"},
		"link external leads outside":            {"external": "-> /etc/hostname"},
		"links to one of its parent directories": {"templates/loop": "-> .."},
		"huge exceeds Helm's file size limit":    {"huge": zeros + "xx"},
		"exceed the limit of 100 MiB": {
			"charts/a.tgz": largeArchive,
			"charts/b.tgz": largeArchive,
			"charts/c.tgz": largeArchive,
		},
		"20000 files":              tooManyFiles,
		"excludes Chart.yaml":      {".helmignore": "*.yaml\r\n"},
		".helmignore: double-star": {".helmignore": "docs/**\n"},
		"name is required":         {"Chart.yaml": "# to do\n"},
		"chart.metadata.name":      {"Chart.yaml": ""},
		"cannot load Chart.yaml":   {"Chart.yaml": "name: app\n\tversion: 1.0.0\n"},
		"not a chart archive":      {"charts/a.tgz": "<html>"},
		"parent directory":         {"charts/a.tgz": buildArchive(charttest.Files{"../../x": "x"})},
		"depends on itself":        declareDependencies("{name: app, repository: 'file://.'}"),
		"path is absolute":         declareDependencies("{name: sub, repository: 'file:///tmp'}"),
		"requires lib 2.x": declareDependencies("{name: lib, version: 2.x, repository: 'file://lib'}").
			Merge(charttest.NewChart("lib", "1.0.0", "x").MoveTo("lib")),
		"commit Chart.lock": declareDependencies("{name: sub, version: ^1.0.0, repository: 'http://127.0.0.1'}"),
		"not a URL":         declareDependencies("{name: sub, version: 1.0.0}"),
	} {
		_, err := NewStore(Options{}).LoadLocalSource(tree.FromDir(charttest.NewChart("app", "1.0.0", "x").Merge(extra).
			MoveTo("app").WriteTempDir(t)), "app")
		charttest.AssertErrorContains(t, err, expected)
	}
}

// fakeCommit is a tree.Store whose IDs are content hashes, as in git. It counts the files that are read.
type fakeCommit struct {
	content     map[string]string
	directories map[string][]tree.Entry
	readCount   int
}

func (fake *fakeCommit) List(id string) ([]tree.Entry, error) { return fake.directories[id], nil }

func (fake *fakeCommit) Read(id string) ([]byte, error) {
	if target, ok := strings.CutPrefix(fake.content[id], "-> "); ok {
		return []byte(target), nil
	}
	fake.readCount++
	return []byte(fake.content[id]), nil
}

func (fake *fakeCommit) addDirectory(contents charttest.Files) (id string) {
	var entries []tree.Entry
	filesByDirectory := map[string]charttest.Files{}
	for name, content := range contents {
		if directory, relativePath, ok := strings.Cut(name, "/"); ok {
			filesByDirectory[directory] = charttest.Files{relativePath: content}.Merge(filesByDirectory[directory])
			continue
		}
		entry := tree.Entry{Name: name, ID: cache.ComputeSHA256([]byte(content))}
		if strings.HasPrefix(content, "-> ") {
			entry.Kind = tree.Symlink
		}
		fake.content[entry.ID] = content
		entries = append(entries, entry)
	}
	for directory, children := range filesByDirectory {
		entries = append(entries, tree.Entry{Name: directory, Kind: tree.Dir, ID: fake.addDirectory(children)})
	}
	id = cache.ComputeSHA256(fmt.Append(nil, contents))
	fake.directories[id] = entries
	return id
}

func TestLocalChartIsReloadedOnlyIfItsFilesOrLinkTargetsChange(t *testing.T) {
	store := NewStore(Options{})
	loadSource := func(repository charttest.Files) (*Source, int) {
		fake := &fakeCommit{content: map[string]string{}, directories: map[string][]tree.Entry{}}
		source, err := store.LoadLocalSource(tree.New(fake, fake.addDirectory(repository)), "app")
		charttest.RequireNoError(t, err)
		return source, fake.readCount
	}
	repository := declareDependencies("{name: lib, repository: 'file://../lib'}").
		Merge(charttest.Files{"crds": "-> ../apis"}).MoveTo("app").
		Merge(charttest.Files{
			"lib/Chart.yaml": charttest.FormatMetadata("lib", "1.0.0",
				"dependencies: [{name: base, repository: 'file://../base'}]"),
		}).
		Merge(charttest.NewChart("base", "1.0.0", "x").MoveTo("base")).Merge(charttest.Files{
		"apis/a.yaml": "-> ../real.yaml",
		"real.yaml":   "a",
	})
	previous, _ := loadSource(repository)
	if reloaded, readCount := loadSource(repository.Merge(charttest.Files{"unrelated": "x"})); reloaded != previous ||
		readCount != 0 {
		t.Errorf("an unchanged chart caused %d reads, expected the cached source and 0 reads", readCount)
	}
	editedFiles := []string{"real.yaml", "apis/b.yaml", "base/templates/cm.yaml", "app/values.yaml"}
	for i := range 300 {
		name := editedFiles[i%len(editedFiles)]
		repository[name] = fmt.Sprint("edit: ", i)
		next, _ := loadSource(repository)
		if next.Key == previous.Key {
			t.Fatalf("an edit to %s did not change the key", name)
		}
		previous = next
	}
	if cached, _ := store.localCharts.Get("app"); len(cached.versions) != 2 || store.localCharts.Len() != 1 {
		t.Errorf("%d versions of %d directories are cached, expected 2 of 1", len(cached.versions), store.localCharts.Len())
	}
}

func TestMissingDependenciesAreFetchedAtTheLockedOrExactVersion(t *testing.T) {
	server := startServer(t, charttest.NewChart("db", "1.1.0", "locked"),
		charttest.NewChart("db", "1.2.0", "newest"), charttest.NewChart("queue", "3.0.0", "exact"))
	store := NewStore(Options{})
	root := declareDependencies(
		"{name: db, version: ^1.0.0, repository: '@stable'}",
		"{name: db, version: ^1.0.0, repository: '@stable', alias: replica}",
		"{name: queue, version: 3.0.0, repository: '"+server.OCIPrefix+"'}",
	).Merge(charttest.Files{"Chart.lock": "dependencies: [{name: db, version: 1.1.0, repository: '" + server.URL +
		"'}, {name: queue, version: 2.0.0}]"}).WriteTempDir(t)
	source, err := store.LoadLocalSource(tree.FromDir(root), ".")
	charttest.RequireNoError(t, err)
	if requestCount := len(server.ListRequests("")); requestCount != 0 {
		t.Errorf("LoadLocalSource made %d requests, expected 0", requestCount)
	}
	chart, err := store.Load(t.Context(), source)
	charttest.RequireNoError(t, err)
	rendered, err := store.Render(t.Context(), chart, engine.Request{})
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, rendered.Manifest, "name: db\ndata:\n  out: locked",
		"name: replica\ndata:\n  out: locked", "exact", "!newest")
	if reloaded, _ := store.Load(t.Context(), source); reloaded != chart || len(server.ListRequests(".tgz")) != 1 {
		t.Error("the chart or a dependency was loaded twice, expected once")
	}
}

func TestABundledDependencyMustSatisfyItsVersionConstraint(t *testing.T) {
	for _, testCase := range []struct{ declared, lock, bundled, expected string }{
		{"2.x.x", "2.31.4", "2.31.10", ""},
		{"0.0.0", "0.0.0", "0.0.0", ""},
		{"0.12.*", "", "0.12.2", ""},
		{"", "", "1.0.0", ""},
		{"2.0.0", "2.0.0", "1.0.0", "requires db 2.0.0, but charts/ contains 1.0.0"},
		{"2.0.0", "", "1.0.0 2.0.0", "charts/ contains 1.0.0"}, // Two versions are bundled.
		{"1.x", "1.2.0", "1.1.0", "(1.2.0 in Chart.lock), but charts/ contains 1.1.0"},
	} {
		app := declareDependencies("{name: db, version: '" + testCase.declared + "'}")
		if testCase.lock != "" {
			app["Chart.lock"] = "dependencies: [{name: db, version: " + testCase.lock + "}]"
		}
		for version := range strings.FieldsSeq(testCase.bundled) {
			app["charts/db-"+version+".tgz"] = buildArchive(charttest.NewChart("db", version, "x"))
		}
		if _, err := loadLocalChart(t, NewStore(Options{}), app.WriteTempDir(t)); testCase.expected == "" {
			charttest.RequireNoError(t, err)
		} else {
			charttest.AssertErrorContains(t, err, testCase.expected)
		}
	}
}
