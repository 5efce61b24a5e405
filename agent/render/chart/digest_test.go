package chart

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/agent/source/tree"
)

func TestDigestChangesOnlyIfTheOutputCanChange(t *testing.T) {
	for _, testCase := range []struct {
		name, template string
		change         charttest.Files
		expectedChange bool
	}{
		{"comment in values", "x", charttest.Files{"values.yaml": "\uFEFF# why\r\na:   1\r\n"}, false},
		{
			"comment in Chart.yaml",
			"x",
			charttest.Files{"Chart.yaml": "# why\n" + charttest.FormatMetadata("app", "1.0.0")},
			false,
		},
		{
			"Chart.yaml with a byte order mark and CRLF",
			"x",
			charttest.Files{
				"Chart.yaml": "\uFEFF---\r\n\r\n" + strings.ReplaceAll(charttest.FormatMetadata("app", "1.0.0"), "\n", " \r\n"),
			},
			false,
		},
		{"empty .helmignore and Chart.lock", "x", charttest.Files{".helmignore": "", "Chart.lock": ""}, false},
		{"README", "x", charttest.Files{"README.md": "new"}, false},
		{"file that nothing reads", "{{ .Values.extraFiles }}", charttest.Files{"conf/a": "new"}, false},
		{"README beside a named file", `{{ .Files.Get "conf/a" }}`, charttest.Files{"README.md": "new"}, false},
		{"README beside tpl", `{{ tpl "x" . }}`, charttest.Files{"README.md": "new"}, false},
		{"named README", `{{ .Files.Get "README.md" }}`, charttest.Files{"README.md": "new"}, true},
		{"file under a glob", `{{ ($.Files.Glob "conf/*").AsConfig }}`, charttest.Files{"conf/b": "new"}, true},
		{"file with a computed name", `{{ .Values.a | .Files.Get }}`, charttest.Files{"README.md": "new"}, true},
		{"file through index", `{{ (index . "Files").Get "x" }}`, charttest.Files{"x": "new"}, true},
		{"file that a value could read", `{{ tpl .Values.a . }}`, charttest.Files{"conf/a": "new"}, true},
		{"data named like a README", `{{ tpl "x" . }}`, charttest.Files{"changelog.xml": "new"}, true},
		{"value", "x", charttest.Files{"values.yaml": "a: 2"}, true},
		{"null value", "x", charttest.Files{"values.yaml": "a: 1\nb: null"}, true},
		{"template", "x", charttest.Files{"templates/new.yaml": "# new"}, true},
		{"CRD", "x", charttest.Files{"crds/a.yaml": "new"}, true},
		{"schema", "x", charttest.Files{"values.schema.json": "{}"}, true},
		{"subchart", "x", charttest.NewChart("sub", "1.0.0", "x").MoveTo("charts/sub"), true},
	} {
		base := charttest.NewChart("app", "1.0.0", testCase.template).
			Merge(charttest.Files{"values.yaml": "a: 1", "README.md": "old", "conf/a": "old"})
		isChanged := loadChart(t, base).Digest != loadChart(t, base.Merge(testCase.change)).Digest
		if isChanged != testCase.expectedChange {
			t.Errorf("%s: digest changed: %t, expected %t", testCase.name, isChanged, testCase.expectedChange)
		}
	}
}

func TestDigestIsIndependentOfLocationAndPackaging(t *testing.T) {
	subchart := charttest.NewChart("sub", "2.0.0", "x")
	store := NewStore(Options{})
	app := charttest.NewChart("app", "1.0.0", "x").Merge(declareDependencies("{name: sub, version: 2.x}"))
	withArchivedSubchart := app.Merge(charttest.Files{
		"charts/sub-2.0.0.tgz": buildArchive(subchart),
		"charts/README.md":     "ignored",
	})
	root := app.Merge(subchart.MoveTo("charts/sub")).MoveTo("a").Merge(withArchivedSubchart.MoveTo("moved/b")).WriteTempDir(t)
	runHelm(t, "package", filepath.Join(root, "a"), "-d", root)
	keys := map[string]bool{}
	for _, directory := range []string{"a", "moved/b"} {
		source, err := store.LoadLocalSource(tree.FromDir(root), directory)
		charttest.RequireNoError(t, err)
		keys[source.Key] = true
	}
	helmArchive, err := os.ReadFile(filepath.Join(root, "app-1.0.0.tgz"))
	charttest.RequireNoError(t, err)
	for _, archive := range [][]byte{helmArchive, []byte(buildArchive(withArchivedSubchart))} {
		chart, err := loadArchive(archive)
		charttest.RequireNoError(t, err)
		keys[chart.Digest] = true
	}
	if len(keys) != 1 {
		t.Errorf("the keys are %v, expected one key", keys)
	}
}

func TestTemplatesReadAllFilesAndTheRecordStoresOnlyDigestFiles(t *testing.T) {
	app := charttest.NewChart("app", "1.0.0", "{{ tpl .Values.a . }}").Merge(charttest.Files{
		"values.yaml": `b: [{c: '{{ .Files.Get "LICENSE" }}'}]`, "changelog.xml": "log", "README.md": "read", "LICENSE": "x",
	})
	chart := loadChart(t, app)
	store := NewStore(Options{})
	for range 2 {
		rendered, err := store.Render(t.Context(), chart,
			engine.Request{Values: charttest.DecodeYAML(t, `a: '{{ .Files.Get "changelog.xml" }}-{{ .Files.Get "README.md" }}'`)})
		charttest.RequireNoError(t, err)
		charttest.AssertContains(t, rendered.Manifest, "out: log-read")
		var names []string
		for _, file := range rendered.ProcessedChart.Files {
			names = append(names, file.Name)
		}
		if !slices.Equal(names, []string{"LICENSE", "changelog.xml"}) {
			t.Errorf("the stored files are %q, expected LICENSE and changelog.xml", names)
		}
	}
	if loadChart(t, app.Merge(charttest.Files{"LICENSE": "new"})).Digest == chart.Digest {
		t.Error("a file that a default value reads is not in the digest")
	}
}

// Digests are stored in clusters. If the expected digest changes, an upgrade of the agent upgrades every release.
func TestDigestIsStable(t *testing.T) {
	const expected = "sha256:72a7725f2ea608ab0311738ec8a2eabbd271eaec543a3588860ab435a537d7dd"
	files := umbrellaChart.Merge(declareDependencies("{name: remote, version: 1.0.0, repository: 'https://charts.example'}")).
		Merge(charttest.Files{"values.schema.json": "{}", "conf/a": "a", "README.md": "b"})
	source, err := NewStore(Options{}).LoadLocalSource(tree.FromDir(files.WriteTempDir(t)), ".")
	charttest.RequireNoError(t, err)
	if source.Key != expected {
		t.Errorf("the digest is %s, expected %s", source.Key, expected)
	}
}
