package preview

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"cairn.dev/cairn/e2e/chartserver"
)

func (f files) runCheck(t *testing.T) *Report {
	return must(f.openWorkspace(t).Check(t.Context()))
}

func TestEachErrorIsReportedAtTheLineThatNeedsTheFix(t *testing.T) {
	const schema = `{"additionalProperties": false, "properties": {"a": {"properties": {"b": {"type": "integer"}}}}}`
	for name, testCase := range map[string]struct {
		repository files
		expected   []string
	}{
		"unknown function": {
			newShopRepository(formatConfigMap("a: {{ undefinedFunc }}")),
			[]string{`^charts/app/templates/a.yaml:5: .*"undefinedFunc" not defined`},
		},
		"inside an include": {
			newShopRepository(formatConfigMap(`a: {{ include "x" . }}`)).
				merge(files{"charts/app/templates/_h.tpl": "{{ define \"x\" }}\n{{ .Values.a.b }}{{ end }}"}),
			[]string{`^charts/app/templates/_h.tpl:2: .*nil pointer`},
		},
		"indentation": {
			newShopRepository("{{/* a\nb\nc */}}\n{{- $x := 1 }}\n" +
				formatConfigMap("a: b\n  {{- if false }}\n  z: z\n  {{- end }}\n  c: 'd'\n e: {{ $x }}\n  f: g")),
			[]string{`^charts/app/templates/a.yaml:14: .*indentation`},
		},
		"schema": {
			newShopRepository("").merge(files{
				"charts/app/values.schema.json": schema,
				"apps/shop/values.yaml":         "a:\n  c: 1\n  b: x\nextra: 1\n",
			}),
			[]string{`^apps/shop/values.yaml:3: .* a\.b must be of type integer`, `^apps/shop/values.yaml:4: .*must not have`},
		},
		"patch": {
			newShopRepository(formatConfigMap("a: b")).
				merge(files{
					"apps/shop/release.yaml": "chart: /charts/app\npatches:\n" +
						"- {target: {kind: Pod}, patch: [{op: remove, path: /a}]}",
				}),
			[]string{`^apps/shop/release.yaml:3: .*matches no object`},
		},
		"not base64": {
			newShopRepository("").merge(newManifestRelease("apps/db",
				"---\n"+formatManifest("v1", "Secret", "s", "data: {a: '!'}"))),
			[]string{`^apps/db/manifests/a.yaml:2: .*not base64`},
		},
		"conflicting duplicates": {
			newShopRepository(formatConfigMap("a: b")).merge(files{"charts/app/templates/b.yaml": formatConfigMap("a: c")}),
			[]string{`^charts/app/templates/b.yaml:2: configmap shop/shop `},
		},
		"object without a name": {
			newShopRepository("{apiVersion: v1, kind: ConfigMap}"),
			[]string{`^charts/app/templates/a.yaml:1: .*metadata.name`},
		},
		"output limit": {
			newShopRepository(`{{ repeat 34000000 "x" }}`),
			[]string{`^charts/app/templates/a.yaml:1: .*output limit`},
		},
		"removed API": {
			newShopRepository(formatManifest("policy/v1beta1", "PodDisruptionBudget", "a", "")),
			[]string{`a.yaml:2: .*did you mean PodDisruptionBudget of policy/v1\?`},
		},
		"misspelled kind": {
			newShopRepository(formatManifest("apps/v1", "Deploymnet", "a", "")),
			[]string{`has no kind Deploymnet in apps/v1`},
		},
		"misspelled kind in a dotted group": {
			newShopRepository(formatManifest("rbac.authorization.k8s.io/v1", "Rolebinding", "a", "")),
			[]string{`did you mean RoleBinding of rbac`},
		},
		"the agent's name": {
			newShopRepository("").merge(files{
				"clusters/dev.yaml":       "agent: {replicas: 2}",
				"apps/cairn/release.yaml": "chart: /charts/app",
			}),
			[]string{`^apps/cairn/release.yaml: .*the release name cairn is reserved`},
		},
		"the agent's name without an agent field in the cluster file": {
			newShopRepository("").merge(files{"apps/cairn/release.yaml": "chart: /charts/app"}),
			nil,
		},
		"oversized release record": {
			newShopRepository(formatConfigMap("a: {{ randBytes 900000 }}")),
			[]string{`^apps/shop/release.yaml:1: .*a Secret holds 1 MiB`},
		},
		"several errors": {
			newShopRepository(`{{ fail "no" }}`).merge(files{"apps/b/release.yaml": "vresion: 1", "apps/c/values.yaml": "a: 1"}),
			[]string{`^apps/b/release.yaml:1: .*"version"`, `^apps/c/values.yaml:1`, `^charts/app/templates/a.yaml:1: .*no`},
		},
		"no cairn.yaml": {files{"a.txt": ""}, []string{`^cairn.yaml: does not exist`}},
	} {
		t.Run(name, func(t *testing.T) { assertFindings(t, testCase.repository.runCheck(t).Errors, testCase.expected...) })
	}
}

func TestAnErrorInARemoteChartIsReportedInTheReleaseFile(t *testing.T) {
	server := chartserver.Start()
	defer server.Close()
	must(server.Add(chartserver.PackageChart(files{
		"Chart.yaml":       "apiVersion: v2\nname: app\nversion: 1.0.0\n",
		"templates/a.yaml": "\n{{ required \"set a\" .Values.a }}",
	})))
	releasePrefix := "repo: " + server.URL + "\nchart: app\nversion: "
	assertFindings(t, files{
		"cairn.yaml":          "",
		"apps/a/release.yaml": releasePrefix + "1.0.0",
		"apps/b/release.yaml": releasePrefix + "2.0.0",
	}.runCheck(t).Errors,
		`^apps/a/release.yaml:2: .*app/templates/a.yaml:2.*set a`, `^apps/b/release.yaml:2: .*2\.0\.0`)
}

func TestEveryClusterIsChecked(t *testing.T) {
	report := newShopRepository(`{{ if .Values.bad }}{{ fail "bad" }}{{ end }}`).merge(files{
		"apps/shop/values.prod.yaml": "bad: true", "clusters/dev.yaml": "", "clusters/prod.yaml": "",
	}).runCheck(t)
	assertFindings(t, report.Errors, "bad")
	if len(report.Clusters) != 2 || !slices.Equal(report.Errors[0].Clusters, []string{"prod"}) {
		t.Errorf("the report is %+v, expected 2 clusters and an error on prod", report)
	}
}

func TestCheckRejectsAClusterNameWithoutAFile(t *testing.T) {
	report := newShopRepository("").merge(files{"apps/shop/release.yaml": "{chart: /charts/app, only: [prd]}"}).runCheck(t)
	assertFindings(t, report.Errors, `^apps/shop/release.yaml:1: .*create "clusters/prd.yaml"`)
}

func TestPathsCanReferToTheEntireWorkTree(t *testing.T) {
	directory := newShopRepository(`{{ fail "reached" }}`).
		merge(files{"deploy/cairn.yaml": "", "deploy/apps/a/release.yaml": "chart: ./link"}).commitToGit(t)
	if err := os.Symlink("../../../charts/app", filepath.Join(directory, "deploy/apps/a/link")); err != nil {
		t.Fatal(err)
	}
	report := must(must(Open(Options{Directory: filepath.Join(directory, "deploy")})).Check(t.Context()))
	assertFindings(t, report.Errors, `^charts/app/templates/a.yaml:1: .*reached`)
}

func TestCRDsInTheRepositoryExtendTheAPICatalog(t *testing.T) {
	crd := formatWidgetCRD("[{name: v1, served: true}, {name: v0, served: false}]")
	base := newShopRepository(`{{ if .Capabilities.APIVersions.Has "example.test/v1/Widget" }}` + "\n" +
		formatManifest("example.test/v1", "Widget", "w", "{{ end }}")).
		merge(newManifestRelease("crds/one", crd)).merge(newManifestRelease("crds/two", crd))
	report := base.runCheck(t)
	assertFindings(t, slices.Concat(report.Errors, report.Notes))
	assertContains(t, must(base.openWorkspace(t).RenderManifests(t.Context(), "shop", false)).YAML, "kind: Widget")

	assertFindings(t, base.merge(newManifestRelease("apps/x", formatManifest("example.test/v1", "Widget", "w", ""))).
		runCheck(t).Errors,
		`^apps/x/manifests/a.yaml:1: widget w is declared by both shop and x`)
	assertFindings(t, base.merge(newManifestRelease("apps/x", formatManifest("example.test/v0", "Widget", "x", ""))).
		runCheck(t).Errors, `does not serve example.test/v0; it serves v1$`)

	report = base.merge(newManifestRelease("apps/x", formatManifest("other.test/v1", "Gadget", "x", ""))).runCheck(t)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "no release provides a CRD for Gadget.other.test")
}

func TestAMissingCustomAPIIsANote(t *testing.T) {
	report := newShopRepository(`{{ if not (.Capabilities.APIVersions.Has "other.test/v1") }}` +
		`{{ fail "install it" }}{{ end }}`).runCheck(t)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "requires other.test/v1")
}

func TestOnlyObjectsWithEqualKeysAreDuplicates(t *testing.T) {
	secondRelease := files{"apps/two/release.yaml": "chart: /charts/app"}
	assertFindings(t, newShopRepository(formatManifest("v1", "ConfigMap", "a", "")).merge(secondRelease).runCheck(t).Errors)
	assertFindings(t, newShopRepository(formatManifest("rbac.authorization.k8s.io/v1", "ClusterRole", "a", "")).
		merge(secondRelease).runCheck(t).Errors, "clusterrole a is declared by both shop and two")
	encrypted := encryptYAML(t, formatManifest("v1", "Secret", "a", ""))
	assertFindings(t, newShopRepository("").merge(newManifestRelease("apps/a", encrypted)).
		merge(newManifestRelease("apps/b", encrypted)).runCheck(t).Errors)
}

// An inconclusive error may be caused only by a placeholder for a secret or for cluster data. Check reports it as a note.
func TestAnErrorIsInconclusiveOnlyIfItDependsOnAPlaceholder(t *testing.T) {
	secrets := files{
		"apps/shop/secrets.yaml": encryptYAML(t, "db: {password: hunter2-hunter2}\nblob: e30="),
		"clusters/default.yaml":  encryptYAML(t, "vars: {port: 5432}"),
		"apps/shop/release.yaml": "chart: /charts/app\nvars: {ips: {from: service/a/b, path: '{.spec.clusterIPs}'}}",
		"apps/shop/values.yaml":  "port: ${vars.port}\nips: ${vars.ips}\nname: x\nsmtp: {host: x}",
	}
	for name, testCase := range map[string]struct {
		template, schema      string
		noteCount, errorCount int
	}{
		"length": {
			template:  "{{ if lt (len .Values.db.password) 64 }}\n{{ fail \"short\" }}\n{{ end }}",
			noteCount: 1,
		},
		"through a helper": {
			template: "{{ define \"v\" }}{{ .Values.db.password }}{{ end }}\n{{ $p := include \"v\" . }}\n" +
				"{{ if ne $p \"x\" }}\n{{ fail \"no\" }}{{ end }}",
			noteCount: 1,
		},
		"parsed":           {template: formatConfigMap("a: {{ (.Values.blob | fromJson).x.y }}"), noteCount: 1},
		"encrypted number": {template: `{{ if lt (int .Values.port) 1024 }}{{ fail "low" }}{{ end }}`, noteCount: 1},
		"lookup": {
			template:  "{{ $s := lookup \"v1\" \"Secret\" \"a\" \"b\" }}\n" + formatConfigMap("a: {{ $s.data.x }}"),
			noteCount: 1,
		},
		"decoded":   {template: formatConfigMap("a: {{ .Values.blob | b64dec }}")},
		"live list": {template: formatConfigMap("a: '{{ range .Values.ips }}{{ . }}{{ end }}'")},
		"schema of secrets": {
			schema: `{"properties": {"port": {"minimum": 1024}, ` +
				`"db": {"anyOf": [{"required": ["ref"]}, {"properties": {"password": {"pattern": "^h"}}}]}}}`,
		},
		"schema of plaintext values": {
			schema:     `{"properties": {"port": {"minimum": 1024}, "name": {"type": "integer"}}}`,
			errorCount: 1,
		},
		"missing value": {
			template:   formatConfigMap("a: {{ .Values.db.password }}\n  b: {{ required \"set it\" .Values.image }}"),
			errorCount: 1,
		},
		"misspelled value": {
			template:   "{{ $s := lookup \"v1\" \"Secret\" \"a\" \"b\" }}\n" + formatConfigMap("a: {{ .Values.imgae.tag }}"),
			errorCount: 1,
		},
		"same key elsewhere":         {template: `{{ required "set smtp.password" .Values.smtp.password }}`, errorCount: 1},
		"same key at the root":       {template: `{{ required "password" $.Values.password }}`, errorCount: 1},
		"same key after parentheses": {template: `{{ required "set it" (.Values.smtp).password }}`, errorCount: 1},
		"same key through index":     {template: `{{ required "set it" (index .Values "smtp" "password") }}`, errorCount: 1},
		"by index": {
			template:  `{{ if ne (index .Values.db "password") "x" }}{{ fail "no" }}{{ end }}`,
			noteCount: 1,
		},
		"inside with": {
			template:  `{{ with .Values.db }}{{ if ne .password "x" }}{{ fail "no" }}{{ end }}{{ end }}`,
			noteCount: 1,
		},
		".Values is rebound": {
			template: "{{ define \"v\" }}{{ if ne .Values.password \"x\" }}{{ fail \"no\" }}{{ end }}{{ end }}\n" +
				"{{ include \"v\" (dict \"Values\" .Values.db) }}",
			noteCount: 1,
		},
		"syntax":      {template: "{{ .Values.db.password | undefinedFunc }}", errorCount: 1},
		"indentation": {template: formatConfigMap("a: {{ .Values.db.password | quote }}\n b: c"), errorCount: 1},
	} {
		t.Run(name, func(t *testing.T) {
			repository := newShopRepository(testCase.template).merge(secrets)
			if testCase.schema != "" {
				repository["charts/app/values.schema.json"] = testCase.schema
			}
			if report := repository.runCheck(t); len(report.Notes) != testCase.noteCount ||
				len(report.Errors) != testCase.errorCount {
				t.Errorf("the notes are %v and the errors %v, expected %d and %d",
					report.Notes, report.Errors, testCase.noteCount, testCase.errorCount)
			}
		})
	}
}

func TestPlaceholdersAreTrackedIntoAnAliasedSubchart(t *testing.T) {
	report := newShopRepository("").merge(files{
		"apps/shop/secrets.yaml": encryptYAML(t, "db: {auth: {password: hunter2}}"),
		"charts/app/Chart.yaml": "{apiVersion: v2, name: app, version: 1.0.0, " +
			"dependencies: [{name: sql, version: 1.0.0, alias: db}]}",
		"charts/app/charts/sql/Chart.yaml":       "{apiVersion: v2, name: sql, version: 1.0.0}",
		"charts/app/charts/sql/templates/a.yaml": `{{ if lt (len .Values.auth.password) 64 }}{{ fail "short" }}{{ end }}`,
	}).runCheck(t)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "rendering failed, possibly only because")
}

func TestKubeVersionDeterminesTheBuiltInAPIs(t *testing.T) {
	directory := newShopRepository(formatConfigMap(`a: '`+
		`{{ range list "policy/v1/PodDisruptionBudget" "policy/v1beta1" "resource.k8s.io/v1" }}`+
		`{{ $.Capabilities.APIVersions.Has . }} {{ end }}`+
		`{{ .Capabilities.KubeVersion.Version }}'`)).writeTo(t, t.TempDir())
	for version, expected := range map[string]string{
		"1.30":          "true false false v1.30.0",
		"v1.34.3-eks-1": "true false true v1.34.3",
	} {
		assertContains(t, must(must(Open(Options{Directory: directory, KubeVersion: version})).
			RenderManifests(t.Context(), "shop", false)).YAML, expected)
	}
}

func TestTheSchemaAppliesToPlaintextValuesInAnEncryptedFile(t *testing.T) {
	repository := newShopRepository("").merge(files{
		"charts/app/values.schema.json": `{"properties": {"replicas": {"type": "integer"}, ` +
			`"password": {"maxLength": 8}, "port": {"minimum": 80}}}`,
		"apps/shop/values.yaml": encryptYAML(t, "replicas: three\npassword: hunter2\nport: 80\n",
			"--encrypted-regex", "^(password|port)$"),
	})
	assertFindings(t, repository.runCheck(t).Errors, `^apps/shop/values.yaml:1: .*replicas must be of type integer`)
}

func TestAKindThatIsNewerThanKubeVersionIsAnError(t *testing.T) {
	directory := newShopRepository(formatManifest("resource.k8s.io/v1", "DeviceClass", "a", "")).writeTo(t, t.TempDir())
	for version, expected := range map[string][]string{"1.30.0": {"v1.30.0 has no kind DeviceClass"}, "1.34.0": nil} {
		assertFindings(t, must(must(Open(Options{Directory: directory, KubeVersion: version})).Check(t.Context())).Errors,
			expected...)
	}
}

func TestCheckAcceptsAHookWithGenerateName(t *testing.T) {
	report := newShopRepository("{apiVersion: batch/v1, kind: Job, " +
		"metadata: {generateName: migrate-, annotations: {helm.sh/hook: pre-install}}}").runCheck(t)
	assertFindings(t, report.Errors)
}
