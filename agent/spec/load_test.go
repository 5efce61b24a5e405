package spec

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestReleaseDefaultsAreApplied(t *testing.T) {
	repo := requireValid(t,
		baseFiles.withFiles(fileSet{"cairn.yaml": "version:\ntiers:", "clusters/prod.yaml": "agent: {replicas: }"}).loadRepo(t))
	actual := *repo.Releases[0]
	actual.Fingerprint = ""
	expected := Release{
		Name: "shop", Dir: "apps/shop", File: "apps/shop/release.yaml", Tier: 2, Namespace: "shop", ReleaseName: "shop",
		Chart: Chart{OCI: "oci://registry.test/app", Version: "1.0.0", Line: 1}, Timeout: 5 * time.Minute,
		Wait: true, Rollback: true, Drift: Drift{Mode: DriftCorrect},
	}
	if !reflect.DeepEqual(actual, expected) || repo.Agent != nil || len(repo.Calendars) != 3 {
		t.Errorf("the release is %+v in %+v, expected %+v, no agent settings and 3 calendars", actual, repo, expected)
	}
}

func TestReleaseFieldsAreDecodedAsWritten(t *testing.T) {
	repo := requireValid(t, baseFiles.withFiles(fileSet{"crds/no/release.yaml": ociRelease, "apps/shop/release.yaml": `
chart: app
repo: https://charts.test/stable
version: 1.10
namespace: 010
releaseName: 1e3
needs: [no, no]
timeout: 1h30m
wait: no
onFailure: retry
recreate: true
paused: true
drift: {mode: off, ignore: [{kind: Service}, {name: web, paths: [/a~1b]}]}
patches:
  - target: {kind: Deployment, labelSelector: a=b}
    patch: [{op: add, path: /spec/x, value: {a: "1", b: 010, c: , d: "on"}}]
  - patch: |
      kind: Service
      metadata: {name: web}
`}).loadRepo(t))
	release := getRelease(t, repo, "shop")
	assertJSON(t, []any{
		release.Chart, release.Namespace, release.ReleaseName, release.Needs, release.Timeout.String(),
		release.Wait, release.Rollback, release.Recreate, release.Paused, release.Drift,
	},
		`[{"Path":"","Repo":"https://charts.test/stable","Name":"app","OCI":"","Version":"1.10","Line":2},`+
			`"010","1e3",["no"],"1h30m0s",false,false,true,true,`+
			`{"mode":"off","ignore":[{"kind":"Service"},{"name":"web","paths":["/a~1b"]}]}]`)
	expected := []Patch{
		{
			&Target{Kind: "Deployment", LabelSelector: "a=b"},
			"- op: add\n  path: /spec/x\n  value:\n    a: \"1\"\n    b: 010\n    c: null\n    d: \"on\"\n",
			15,
		},
		{nil, "kind: Service\nmetadata: {name: web}\n", 17},
	}
	if !reflect.DeepEqual(release.Patches, expected) {
		t.Errorf("the patches are %+v, expected %+v", release.Patches, expected)
	}
}

func TestClusterOverrideReplacesFieldsAndMergesVarsAndDrift(t *testing.T) {
	files := baseFiles.withFiles(fileSet{
		"charts/app/Chart.yaml": "",
		"crds/a/release.yaml":   ociRelease,
		"apps/shop/values.yaml": "v: ${vars.a}${vars.b}",
		"apps/shop/release.yaml": ociRelease + `
needs: [a]
wait: false
vars: {a: 1, b: 2}
drift: {ignore: [{kind: Job}]}
clusters:
  dev: &dev {version: 2.0.0, needs: [], wait: null, vars: {b: 3}, drift: {mode: warn}}
  prod: {version: null, <<: *dev, chart: /charts/app}
`})
	var loader Loader
	for cluster, expectedChart := range map[string]Chart{
		"dev":  {OCI: "oci://registry.test/app", Version: "2.0.0", Line: 1},
		"prod": {Path: "charts/app", Line: 10},
	} {
		fileTree, _ := files.buildTree()
		release := getRelease(t, requireValid(t, loadTree(t, &loader, fileTree, ".", cluster)), "shop")
		if release.Chart != expectedChart {
			t.Errorf("%s: the chart is %+v, expected %+v", cluster, release.Chart, expectedChart)
		}
		assertJSON(t, []any{release.Needs, release.Wait, release.Drift, getInputs(t, release, nil).Values},
			`[null,true,{"mode":"warn","ignore":[{"kind":"Job"}]},{"v":"13"}]`)
	}
}

func TestClusterNamedVarsIsValid(t *testing.T) {
	requireValid(t,
		baseFiles.withFiles(fileSet{
			"clusters/vars.yaml": "",
			shopReleaseFile:      ociRelease + "clusters: {vars: {vars: {a: 1}}}",
		}).loadRepo(t))
}

func TestDiscoveryFindsOnlyReleasesInTiers(t *testing.T) {
	files := fileSet{}
	for name, text := range (fileSet{
		"cairn.yml":                             "tiers: [z, apps, absent]\nremove: [old]",
		"z/last/release.yml":                    ociRelease,
		"z/itself/release.yaml":                 "chart: .",
		"z/itself/Chart.yaml":                   "",
		"apps/team/b/release.yaml":              "chart: ./chart\nvalues: [../values.yaml, ./values-big.yaml]",
		"apps/team/b/values-big.yaml":           "",
		"apps/team/b/README.md":                 "",
		"apps/team/b/values.dev.yaml":           "never: [read",
		"clusters/dev.yaml":                     "",
		"clusters/prod.yaml":                    "",
		"apps/team/b/chart/Chart.yaml":          "",
		"apps/team/b/chart/values.yaml":         "",
		"apps/team/b/chart/files/release.yaml":  "",
		"apps/team/b/linked-release":            symlinkTo + "../../../z/itself",
		"z/itself/templates/release.yaml":       "",
		"z/itself/manifests/release.yaml":       configMap,
		"z/itself/charts/sub/Chart.yaml":        "",
		"z/itself/charts/sub/ci/release.yaml":   "",
		"apps/team/b/manifests/x/release.yaml":  configMap,
		"apps/team/values.yaml":                 "",
		"apps/values.dev.yaml":                  "",
		"apps/dev-only/release.yaml":            "only: [dev]\nclusters: {dev: {values: [/apps/values.dev.yaml]}}",
		"apps/a":                                symlinkTo + "../lib/real",
		"lib/real/release.yaml":                 "chart: ../chart",
		"lib/chart/Chart.yaml":                  "",
		"lib/chart/templates/release.yaml":      "",
		"apps/.old/release.yaml":                "",
		".github/workflows/release.yaml":        "",
		"apps/other-agent/cairn.yaml":           "",
		"apps/other-agent/apps/x/release.yaml":  "",
		"apps/custom/cairn.yaml":                "tiers: [own]",
		"apps/custom/own/x/release.yaml":        "",
		"other/cairn.yaml":                      "",
		"other/apps/x/release.yaml":             "",
		"vendor":                                submodule,
		"docs/dangling":                         symlinkTo + "/etc/passwd",
		"src/values.yaml":                       "",
		"apps/team/b/values.schema.json":        "",
		"apps/team/b/values.yaml~":              "[",
		"apps/team/b/.DS_Store":                 "\x01",
		"apps/team/b/external-secrets.yaml":     "",
		"apps/team/b/manifests/#a.yaml#":        "[",
		"apps/team/b/values.yaml.orig":          "",
		"apps/team/b/manifests/.hidden.yaml":    "[",
		"apps/team/b/manifests/notes/README.md": "[",
	}) {
		files["deploy/"+name] = text
	}
	fileTree, _ := files.withFiles(fileSet{"release.yaml": ""}).buildTree()
	repo := requireValid(t, loadTree(t, &Loader{}, fileTree, "./deploy/", "prod"))
	linkedRelease := getRelease(t, repo, "a")
	assertJSON(t, []any{
		joinReleaseNames(repo), repo.ApprovedRemovals, linkedRelease.Dir, linkedRelease.Chart.Path,
		getRelease(t, repo, "itself").Chart.Path,
	},
		`["itself last a b",["old"],"deploy/apps/a","deploy/lib/chart","deploy/z/itself"]`)
}

func TestClustersListsTheYAMLFiles(t *testing.T) {
	fileTree, _ := baseFiles.withFiles(fileSet{
		"clusters/a.b.yml":    "",
		"clusters/README.md":  "",
		"clusters/.sops.yaml": "",
		"x/cairn.yaml":        "",
	}).buildTree()
	if actual, err := ListClusters(fileTree, "."); err != nil || !slices.Equal(actual, []string{"a.b", "dev", "prod"}) {
		t.Errorf("the clusters are %v, error %v; expected a.b, dev and prod", actual, err)
	}
	if actual, err := ListClusters(fileTree, "x"); err != nil || actual != nil {
		t.Errorf("with no directory, the clusters are %v, error %v; expected nil", actual, err)
	}
}

func TestWindowsAndFreezesApplyToTheirTiers(t *testing.T) {
	repo := requireValid(t, baseFiles.withFiles(fileSet{"clusters/prod.yaml": `
windows: [{tiers: [crds, platform], cron: "0 9 * * 1-4", for: 7h, timezone: Europe/London}]
freezes: [{cron: "0 16 * * 5", for: 64h}]
agent: {image: registry.test/cairn:1.2.0, replicas: 2}
`}).loadRepo(t))
	saturday := time.Date(2026, 7, 4, 12, 0, 0, 0, time.UTC)
	var openTimes []string
	for _, calendar := range repo.Calendars {
		openTime, _ := calendar.FindNextOpen(saturday.Add(-21 * time.Hour))
		openTimes = append(openTimes, openTime.UTC().Format("Mon 15"))
	}
	freezeEnd, _ := repo.Calendars[2].FindNextOpen(saturday)
	assertJSON(t, append(openTimes, freezeEnd.UTC().Format("Mon 15")), `["Mon 08","Mon 08","Fri 15","Mon 08"]`)
	expectedAgent := Agent{Image: "registry.test/cairn:1.2.0", Replicas: 2, File: "clusters/prod.yaml", Line: 4}
	if *repo.Agent != expectedAgent {
		t.Errorf("the agent settings are %+v, expected %+v", repo.Agent, expectedAgent)
	}
}

func TestInputsAreIndependentOfEncodingAndLineEndings(t *testing.T) {
	files := baseFiles.withFiles(fileSet{
		"cairn.yaml": "vars:\n  a: é\n", "apps/shop/values.yaml": "---\ntext: |\n  ${vars.a}\n  b\n---\n",
		"apps/shop/manifests/a.yaml": "---\n" + configMap + "--- # next\n" + strings.Replace(configMap, "settings", "other", 1),
	})
	expected := loadShopInputs(t, files)
	for name, encode := range map[string]func(string) string{
		"CRLF": func(text string) string { return strings.ReplaceAll(text, "\n", "\r\n") },
		"BOM":  func(text string) string { return "\uFEFF" + text },
		"UTF-16": func(text string) string {
			data := []byte{0xff, 0xfe}
			for _, character := range text {
				data = append(data, byte(character), 0)
			}
			return string(data)
		},
	} {
		encodedFiles := fileSet{}
		for file, text := range files {
			encodedFiles[file] = encode(text)
		}
		if actual := loadShopInputs(t, encodedFiles); !reflect.DeepEqual(actual, expected) {
			t.Errorf("%s: expected %v, actual %v", name, expected, actual)
		}
	}
}

// newManyReleases returns a repository with count releases that share a chart and a values file.
func newManyReleases(count int) fileSet {
	files := fileSet{"cairn.yaml": "vars: {domain: example.test}", "charts/app/Chart.yaml": "", "shared.yaml": "a: 1"}
	for i := range count {
		directory := fmt.Sprintf("apps/app-%d", i)
		files[directory+"/release.yaml"] = fmt.Sprintf("chart: /charts/app\nvalues: [/shared.yaml]\nnamespace: ns-%d", i)
		files[directory+"/values.yaml"] = fmt.Sprintf("host: app-%d.${vars.domain}\nimage: {tag: v1}", i)
	}
	return files
}

func TestReloadReadsOnlyChangedFiles(t *testing.T) {
	files := newManyReleases(50)
	for i := range 500 {
		files[fmt.Sprintf("src/pkg-%d/main.go", i)] = fmt.Sprint(i)
	}
	var loader Loader
	requireValid(t, files.loadRepoWith(t, &loader))
	cacheSize := len(loader.cache)

	fileTree, store := files.withFiles(fileSet{
		"apps/app-7/values.yaml": "host: other",
		"src/pkg-3/release.yaml": "",
	}).buildTree()
	assertErrors(t, loadTree(t, &loader, fileTree, ".", "prod").ListValidationErrors(),
		"src/pkg-3/release.yaml:1: *outside every tier")
	if store.readCount != 1 || store.listCount > 60 || len(loader.cache) != cacheSize {
		t.Errorf("%d reads, %d lists and %d cache entries; expected 1, at most 60, and %d",
			store.readCount, store.listCount, len(loader.cache), cacheSize)
	}
	requireValid(t, files.loadRepoWith(t, &loader))
}

func BenchmarkReloadOfAThousandReleases(b *testing.B) {
	var loader Loader
	files := newManyReleases(1000)
	files.loadRepoWith(b, &loader)
	for i := 0; b.Loop(); i++ {
		b.StopTimer()
		fileTree, _ := files.withFiles(fileSet{"apps/app-7/values.yaml": fmt.Sprint("n: ", i)}).buildTree()
		b.StartTimer()
		loadTree(b, &loader, fileTree, ".", "prod")
	}
}

func TestFingerprintChangesOnlyWithInputs(t *testing.T) {
	files := baseFiles.withFiles(fileSet{
		"cairn.yaml":                 "vars: {a: 1.1, b: 2}",
		"apps/shop/values.yaml":      "a: v${vars.a}",
		"apps/shop/manifests/a.yaml": configMap,
	})
	var loader Loader
	before := getRelease(t, files.loadRepoWith(t, &loader), "shop").Fingerprint
	for _, testCase := range []struct {
		overrides      fileSet
		isSameExpected bool
	}{
		{fileSet{"README.md": "hello", "apps/shop/values.dev.yaml": "a: 2"}, true},
		{fileSet{"cairn.yaml": "vars: {a: 1.1, b: 3}"}, true},
		{fileSet{"apps/shop/release.yaml": ociRelease + "timeout: 1m"}, true},
		{fileSet{"cairn.yaml": "vars: {a: 1.10, b: 2}"}, false},
		{fileSet{"clusters/prod.yaml": "vars: {a: {from: node/n, path: '{.x}'}}"}, false},
		{fileSet{"apps/shop/values.prod.yaml": "a: 2"}, false},
		{fileSet{"apps/shop/manifests/a.yaml": configMap + "data: {}"}, false},
	} {
		repo := requireValid(t, files.withFiles(testCase.overrides).loadRepoWith(t, &loader))
		if after := getRelease(t, repo, "shop").Fingerprint; (after == before) != testCase.isSameExpected {
			t.Errorf("%v: fingerprint unchanged is %v, expected %v", testCase.overrides, after == before, testCase.isSameExpected)
		}
	}
}

func TestEveryFormatFieldHasDocAndJSONTags(t *testing.T) {
	var checkType func(reflect.Type)
	checkType = func(formatType reflect.Type) {
		if kind := formatType.Kind(); kind == reflect.Pointer || kind == reflect.Slice || kind == reflect.Map {
			checkType(formatType.Elem())
		} else if kind == reflect.Struct {
			for _, field := range reflect.VisibleFields(formatType) {
				if field.IsExported() && !field.Anonymous && field.Tag.Get("json") != "-" {
					if field.Tag.Get("doc") == "" || field.Tag.Get("json") == "" {
						t.Errorf("%s.%s lacks a doc or a json tag", formatType, field.Name)
					}
					checkType(field.Type)
				}
			}
		}
	}
	for _, file := range []any{RootFile{}, ClusterFile{}, ReleaseFile{}, LiveSource{}} {
		checkType(reflect.TypeOf(file))
	}
}
