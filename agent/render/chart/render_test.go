package chart

import (
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/agent/render/patch"

	"cairn.dev/cairn/agent/retry"
)

const valuesAsJSONTemplate = "{{ toJson .Values | quote }}"

// umbrellaChart has subcharts, CRDs, notes and a hook. TestDigestIsStable pins the digest of its content.
var umbrellaChart = charttest.NewChart("app", "1.0.0", valuesAsJSONTemplate).Merge(declareDependencies(
	"{name: db, version: 1.0.0, condition: db.enabled, import-values: [shared]}",
	"{name: db, version: 1.0.0, alias: replica, tags: [extra]}",
)).Merge(charttest.Files{
	"values.yaml":         "probe: {http: 80}\ndb: {enabled: true}\nglobal: {zone: a}\nbig: 1000000\n",
	"crds/own.yaml":       "kind: CustomResourceDefinition",
	"templates/NOTES.txt": "Hello {{ .Release.Name }}",
	"templates/_helpers.tpl": `{{ define "facts" }}{{ toJson .Release }} {{ .Capabilities.KubeVersion }} ` +
		`{{ .Capabilities.KubeVersion.Minor }} {{ .Values.big }}{{ end }}`,
	"templates/more.yaml": "kind: Service\n# {{ include \"facts\" . }}\n---\n" +
		"kind: Namespace\n# {{ set .Values.global \"seen\" (add1 .Values.global.seen) | toJson }}",
	"templates/hook.yaml": "kind: Job\nmetadata:\n  name: migrate\n  annotations: {helm.sh/hook: pre-upgrade}",
}).Merge(charttest.NewChart("db", "1.0.0", valuesAsJSONTemplate).Merge(charttest.Files{
	"values.yaml":  "probe: {http: 5432}\nexports: {shared: {port: 5432}}",
	"crds/db.yaml": "kind: CustomResourceDefinition", "templates/NOTES.txt": "unseen",
}).MoveTo("charts/db"))

func TestConcurrentRendersOfOneChartEachEqualHelmTemplate(t *testing.T) {
	store := NewStore(Options{CacheDirectory: t.TempDir()})
	directory := umbrellaChart.WriteTempDir(t)
	chart, err := loadLocalChart(t, store, directory)
	charttest.RequireNoError(t, err)
	var renders sync.WaitGroup
	defer renders.Wait()
	for _, valuesYAML := range []string{
		"{}", "db: {enabled: false}", "tags: {extra: false}\nglobal: {zone: b}",
		"probe: {http: null, tcp: 1}\ndb: {probe: {http: null}}",
	} {
		expected := runHelm(t, "template", "shop", directory, "-n", "web", "--kube-version", "v1.34.3",
			"-f", charttest.WriteTempFile(t, valuesYAML))
		sharedValues, originalValues := charttest.DecodeYAML(t, valuesYAML), charttest.DecodeYAML(t, valuesYAML)
		for range 10 {
			renders.Go(func() {
				rendered, err := store.Render(t.Context(), chart, engine.Request{
					Name: "shop", Namespace: "web", Values: sharedValues, Cluster: engine.Cluster{Version: "v1.34.3"},
				})
				actual := formatAsHelmTemplate(rendered)
				if err != nil || actual != expected || rendered.Notes != "Hello shop" ||
					!reflect.DeepEqual(sharedValues, originalValues) {
					t.Errorf("with %s: %v\n%s\nexpected:\n%s", valuesYAML, err, actual, expected)
				}
			})
		}
	}
}

func TestCRDsOfDisabledSubchartsAreOmitted(t *testing.T) {
	rendered, err := renderChart(t, umbrellaChart, engine.Request{Values: charttest.DecodeYAML(t, "db: {enabled: false}")})
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, fmt.Sprintf("%s", rendered.CRDs), "app/crds/own.yaml",
		"app/charts/replica/crds/db.yaml", "!charts/db/")
}

func TestAPIChecksAreRecordedEvenIfTemplatesFail(t *testing.T) {
	app := charttest.NewChart("app", "1.0.0", `"{{ range .Capabilities.APIVersions }}{{ . }};{{ end }} `+
		`{{ has "v1" .Capabilities.APIVersions }} `+
		`{{ join "+" .Capabilities.APIVersions }}
		{{- (deepCopy $).Capabilities.APIVersions.Has "v1" }} {{ regexMatch "{(v[0-9])*[^}]*}}$" (toString .Capabilities) }} `+
		`{{ .Capabilities.HelmVersion.Version }}
		{{- if not (tpl "{{ if .Capabilities.APIVersions.Has (print .Values.group \"/v1\") }}y{{ end }}" .) }}`+
		`{{ fail "no API" }}{{ end }}"`).Merge(charttest.Files{"crds/a.yaml": "a"})
	request := engine.Request{Values: charttest.DecodeYAML(t, "group: x.io"), Cluster: engine.Cluster{APIs: []string{"v1"}}}
	rendered, err := renderChart(t, app, request)
	charttest.AssertErrorContains(t, err, "no API")
	if !reflect.DeepEqual(rendered.APIChecks, map[string]bool{"v1": true, "x.io/v1": false}) || len(rendered.CRDs) != 1 {
		t.Errorf("the result is %+v, expected 1 CRD and the API checks v1: true and x.io/v1: false", rendered)
	}
	request.Cluster.APIs = []string{"v1", "x.io/v1"}
	rendered, err = renderChart(t, app, request)
	charttest.RequireNoError(t, err)
	charttest.AssertContains(t, rendered.Manifest+fmt.Sprint(rendered.APIChecks),
		"v1;x.io/v1; true v1+x.io/v1true true v3.", "x.io/v1:true")
}

func TestLookupReadsTheClusterAndPreservesTransientErrors(t *testing.T) {
	app := charttest.NewChart("app", "1.0.0", `{{ (lookup "v1" "Secret" "web" "db").type }}/`+
		`{{ lookup "v1" "Secret" "other" "db" }}/`+
		`{{ with lookup "v1" "Secret" "" "" }}{{ (first .items).metadata.name }}{{ end }}.`)
	for expected, lookup := range map[string]engine.Lookup{
		"out: kept/map[]/db.": charttest.SecretLookup{},
		"out: /map[]/.":       nil,
	} {
		rendered, err := renderChart(t, app, engine.Request{Lookup: lookup})
		charttest.RequireNoError(t, err)
		charttest.AssertContains(t, fmt.Sprint(rendered.Manifest, rendered.UsedLookup), expected+"\ntrue")
	}
	failingLookup := charttest.SecretLookup{Err: retry.MarkTransient(errors.New("connection refused"))}
	rendered, err := renderChart(t, app, engine.Request{Lookup: failingLookup})
	if !retry.IsTransient(err) || !rendered.UsedLookup {
		t.Errorf("the error is %v, expected a transient error and UsedLookup", err)
	}
}

func TestErrorsNameTheCauseAndNoValue(t *testing.T) {
	schemaFiles := charttest.Files{
		"values.schema.json": `{"required": ["b"], "properties": {"a": {"pattern": "^x", "format": "ipv4", "const": "y"}}}`,
	}
	for _, testCase := range []struct {
		expected, template, value string
		extra                     charttest.Files
	}{
		{"app/templates/cm.yaml renders to an invalid object: line 6", "{{ .Values.a }}", "hunter2: x: y", nil},
		{"app/templates/cm.yaml renders to invalid YAML", "{{ .Values.a }}", "*hunter2", nil},
		{"cannot parse template", "{{ tpl .Values.a . }}", `hunter2 " {{ end }}`, nil},
		{"cannot parse template", "{{ tpl .Values.a . }}", `ab{{hunter2}}cd`, nil},
		{"no template", "{{ tpl .Values.a . }}", `hunter2 {{ include "x" . }}`, nil},
		{"can't iterate", "{{ range .Values.a }}{{ end }}", "hunter2", nil},
		{"nested reference", `{{ define "x" }}{{ include "x" . }}{{ end }}{{ include "x" . }}`, "", nil},
		{"type mismatch on a", "x", "hunter2", charttest.NewChart("a", "1.0.0", "x").MoveTo("charts/a")},
		{`. must have ["b"]; .a violates the schema keyword const`, "x", "hunter2", schemaFiles},
		{
			`chart sub: .sub must have ["b"]`,
			"x",
			"hunter2",
			charttest.NewChart("sub", "1.0.0", "x").Merge(schemaFiles).MoveTo("charts/sub"),
		},
		{"schema.json of chart app is invalid", "x", "", charttest.Files{"values.schema.json": "{"}},
		{"library chart", "x", "", charttest.Files{"Chart.yaml": charttest.FormatMetadata("app", "1.0.0", "type: library")}},
		{
			"requires Kubernetes <1.20",
			"x",
			"",
			charttest.Files{"Chart.yaml": charttest.FormatMetadata("app", "1.0.0", "kubeVersion: <1.20")},
		},
	} {
		_, err := renderChart(t, charttest.NewChart("app", "1.0.0", testCase.template).Merge(testCase.extra),
			engine.Request{Values: map[string]any{"a": testCase.value}})
		charttest.AssertErrorContains(t, err, testCase.expected, "!hunter2")
		if len(err.Error()) > 1000 {
			t.Errorf("%s: the error has %d bytes, expected at most 1000", testCase.expected, len(err.Error()))
		}
	}
}

func TestKubeVersionAcceptsVendorSuffixesAndTheDefault(t *testing.T) {
	app := charttest.NewChart("app", "1.0.0", "{{ .Capabilities.KubeVersion.GitVersion }}").
		Merge(charttest.Files{"Chart.yaml": charttest.FormatMetadata("app", "1.0.0", "kubeVersion: '>=1.30.0'")})
	for _, version := range []string{"", "v1.34.3-eks-1a2b"} {
		rendered, err := renderChart(t, app, engine.Request{Cluster: engine.Cluster{Version: version}})
		charttest.RequireNoError(t, err)
		charttest.AssertContains(t, rendered.Manifest, "out: "+version)
	}
}

func TestSchemasFollowOnlyTheirOwnReferences(t *testing.T) {
	server := startServer(t)
	rejectAllSchema := charttest.WriteTempFile(t, "false")
	app := charttest.NewChart("app", "1.0.0", "x").Merge(charttest.Files{"values.schema.json": fmt.Sprintf(
		`{"$schema": "%[1]s/meta", "$id": "%[1]s/app.json",
		"$defs": {"n": {"type": "number"}},
		"properties": {"a": {"$ref": "%[1]s/k8s.json#/definitions/x"}, "b": {"$ref": "file://%[2]s"},
		"c": {"oneOf": [{"$ref": "other.json"}, {"type": "string"}]}, "d": {"$ref": "app.json#/$defs/n"}}}`,
		server.URL, rejectAllSchema)})
	_, err := renderChart(t, app, engine.Request{Values: charttest.DecodeYAML(t, "{a: x, b: x, c: x, d: 1}")})
	charttest.RequireNoError(t, err)
	_, err = renderChart(t, app, engine.Request{Values: charttest.DecodeYAML(t, "d: x")})
	charttest.AssertErrorContains(t, err, ".d must be of type number, not string")
	if actual := server.ListRequests(""); len(actual) > 0 {
		t.Errorf("the requests are %v, expected none", actual)
	}
}

func TestManifestsAreAddedWithoutTemplatingInInstallOrder(t *testing.T) {
	hook := charttest.DecodeYAML(t, `{kind: Secret, metadata: {name: h, annotations: {helm.sh/hook: pre-install}}, `+
		`stringData: {a: "{{ x }}\n---\nend\n\n"}}`)
	rendered, err := NewStore(Options{}).Render(t.Context(), GetEmptyChart(), engine.Request{Manifests: []engine.Manifest{
		{File: "manifests/_a.yaml", Object: charttest.DecodeYAML(t, "{kind: Service, size: 1000000}")},
		{File: "manifests/_a.yaml", Object: hook},
		{File: "manifests/b\nkind: x.yaml", Object: charttest.DecodeYAML(t, "kind: Namespace")},
	}})
	charttest.RequireNoError(t, err)
	expected := "---\n# Source: manifests/manifests/b kind: x.yaml\nkind: Namespace\n" +
		"---\n# Source: manifests/manifests/a.yaml\nkind: Service\nsize: 1000000\n"
	if rendered.Manifest != expected || len(rendered.Hooks) != 1 ||
		!reflect.DeepEqual(charttest.DecodeYAML(t, rendered.Hooks[0].Manifest), hook) {
		t.Errorf("actual:\n%s\nexpected the unchanged hook and:\n%s", formatAsHelmTemplate(rendered), expected)
	}
}

var workloadChart = charttest.NewChart("app", "1.0.0", "untouched # comment").Merge(charttest.Files{"templates/web.yaml": `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {tier: front}}
spec:
  paused: yes
  template:
    spec:
      containers: [{name: main, image: old}, {name: side, image: kept}]
      volumes: [{name: v, secret: {secretName: "no", defaultMode: 0644}}]
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec: {backoffLimit: 1}
`})

func TestPatchesFollowKustomizeSemantics(t *testing.T) {
	const imagePatch = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, " +
		"spec: {template: {spec: {containers: [{name: main, image: new}]}}}}"
	for _, testCase := range []struct {
		patch    patch.Patch
		expected []string
	}{
		{
			patch.Patch{Patch: imagePatch},
			[]string{"image: new", "image: kept", "paused: true", "defaultMode: 420", `secretName: "no"`,
				"untouched # comment", "!config.kubernetes.io"},
		},
		{
			patch.Patch{
				Target: &patch.Target{LabelSelector: "tier=front", Namespace: "shop"},
				Patch:  strings.Replace(imagePatch, "name: web", "name: any", 1),
			},
			[]string{"image: new", "name: web", "!namespace"},
		},
		{
			patch.Patch{
				Target: &patch.Target{Kind: "Job", Name: "mig.*"},
				Patch:  "- {op: replace, path: /spec/backoffLimit, value: 7}",
			},
			[]string{"backoffLimit: 7", "hooks 1"},
		},
		{
			patch.Patch{
				Target: &patch.Target{AnnotationSelector: "helm.sh/hook"},
				Patch:  `[{"op": "remove", "path": "/metadata/annotations"}]`,
			},
			[]string{"kind: Job", "hooks 0"},
		},
		{
			patch.Patch{Patch: "{$patch: delete, apiVersion: apps/v1, kind: Deployment, metadata: {name: web}}"},
			[]string{"!Deployment", "kind: Job"},
		},
		{
			patch.Patch{Target: &patch.Target{Name: "we"}, Patch: imagePatch},
			[]string{"patch 1: the target (we) matches no object"},
		},
		{
			patch.Patch{Patch: "[{op: remove, path: /x}]"},
			[]string{"requires a target"},
		},
		{
			patch.Patch{Target: &patch.Target{Kind: "Job"}, Patch: "[{op: remove, path: /x}]"},
			[]string{"patch 1: Job migrate:"},
		},
		{
			patch.Patch{Target: &patch.Target{Name: "("}, Patch: imagePatch},
			[]string{"malformed"},
		},
		{
			patch.Patch{Patch: "password: hunter2"},
			[]string{"neither", "!hunter2"},
		},
	} {
		rendered, err := renderChart(t, workloadChart, engine.Request{Namespace: "shop", Patches: []patch.Patch{testCase.patch}})
		charttest.AssertContains(t, fmt.Sprint(formatAsHelmTemplate(rendered), "hooks ", len(rendered.Hooks), err),
			testCase.expected...)
	}
}
