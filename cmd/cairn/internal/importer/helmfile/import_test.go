package helmfile

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/spec"
)

// In these tests, "hunter2" and its variants are secret values.

const platformHelmfile = `
helmDefaults: {wait: true, timeout: 600}
repositories:
  - {name: web, url: "https://charts.example.test/stable"}
  - {name: reg, url: registry.example.test/team/, oci: true}
releases:
  - {name: db, namespace: one, chart: web/postgres, version: 1.10.0, atomic: true, timeout: 90}
  - {name: db, namespace: two, chart: reg/data/postgres, version: v2.0.0, wait: false}
  - {name: "no", namespace: two, chart: "oci://localhost:5000/shop:3.0.0", needs: [db, one/db, old]}
  - {name: old, namespace: two, chart: web/old, version: 1.0.0, installed: false}
`

func TestImportPreservesNamesChartsNeedsAndRolloutOptions(t *testing.T) {
	utf16Helmfile, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(platformHelmfile)
	for caseName, text := range (fileMap{
		"plain":        platformHelmfile,
		"CRLF and BOM": "\ufeff" + strings.ReplaceAll(platformHelmfile, "\n", "\r\n"),
		"UTF-16":       utf16Helmfile,
		"several documents": "# {{ a comment }}\n---" +
			strings.Replace(platformHelmfile, "releases:", "---\nreleases:", 1) + "---\n",
	}) {
		t.Run(caseName, func(t *testing.T) {
			env := newTestEnv(t, fileMap{"helmfile.yaml": text})
			env.assertEqual(env.requireImport(Options{}),
				"info old: the release was not imported, because it has installed: false\n"+
					"info no: old was dropped from needs, because that release was not imported\n")
			actual := fileMap{}
			for name, release := range env.loadReleases("any") {
				actual[name] = fmt.Sprintln(release.Namespace, release.ReleaseName,
					release.Chart.Repo+release.Chart.OCI, release.Chart.Name, release.Chart.Version,
					release.Needs, release.Timeout, release.Wait, release.Rollback, release.Paused)
			}
			env.assertEqual(actual, fileMap{
				"one-db": "one db https://charts.example.test/stable postgres 1.10.0 [] 1m30s true true false\n",
				"two-db": "two db oci://registry.example.test/team/data/postgres  v2.0.0 [] 10m0s false false false\n",
				"no":     "two no oci://localhost:5000/shop  3.0.0 [two-db one-db] 10m0s true false false\n",
			})
		})
	}
}

func TestImportedValuesEqualHelmfileValues(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, fileMap{
		"first.yaml": "# kept\nflag: on\nmode: 0755\norigin: first\nlist: [{a: 1, b: 2}, {a: 3}]\n" +
			"text: ${vars.x} $${vars.y}\n${vars.key}: 1\n" +
			"base: &base {k: 1}\nmerged: {<<: *base, k: 2}\n",
		"escaped.yaml":    "hidden: \"\\x24{vars.z}\"\n",
		"note.txt":        "\n  indented: ${vars.n}\nline\n",
		"env.yaml.gotmpl": "rendered: {{ .Release.Name }}.{{ .Values.domain }}\n",
		"helmfile.yaml.gotmpl": `
environments: {default: {values: [{domain: example.test, extra: {enabled: false}, main: {enabled: true} }]} }
---
templates: {common: {namespace: ns, chart: ./echo, missingFileHandler: Warn} }
releases:
  - {name: off, inherit: [{template: common}], condition: extra.enabled}
  - name: a
    inherit: [{template: common}]
    condition: main.enabled
    values:
      - fir*.yaml
      - absent.yaml
      - {origin: inline, word: on, float: 1.10, "8": "12:30", inject: "a\n---\nb: {{ .Values.domain }}", variable: "${vars.i}"}
      - env.yaml.gotmpl
      - escaped.yaml
    setString: [{name: s.number, value: 1}, {name: s.list, values: [1, true]}]
    set:
      - {name: s.file, file: note.txt}
      - {name: s.number, value: 2}
      - {name: "list[1].b", value: "x,{y}"}
      - {name: "list[0].a", value: 010}
      - {name: "nested[1][0]", value: TRUE}
      - {name: 's.dotted\.key', value: 'a\b'}
      - {name: s.typed, values: [0, -5, 1.10, "null", "${vars.s}"]}
      - {name: s.empty, value: ""}
`})
	diagnostics := env.requireImport(Options{
		File:         env.runHelmfileBuild("built.yaml"),
		RenderedFile: env.runHelmfileBuild("rendered.yaml", "--embed-values"),
	})
	env.assertContains(diagnostics, absent("paused"), absent("skipped"), "off: the release was not imported, because its condition",
		"absent.yaml does not exist",
		"escaped.yaml was rewritten", absent("first.yaml"),
		"env.yaml.gotmpl was imported as its rendered output", "s.empty has no value",
		"s.file now contains the unencrypted content of note.txt", absent("labels"))
	var echo struct{ Values map[string]any }
	env.requireNoError(helmyaml.Unmarshal([]byte(env.runCommand("helmfile", "template", "--skip-deps")), &echo))
	expected, err := json.Marshal(echo.Values)
	env.requireNoError(err)
	env.assertEqual(env.getValuesJSON("any", "a"), string(expected))
	env.assertContains(env.dumpRepository(), "# kept")
}

func TestValuesFileWithDuplicateKeyOrSecondDocumentIsRewritten(t *testing.T) {
	env := newTestEnv(t, fileMap{"duplicate.yaml": "a: 1\na: 2\n", "documents.yaml": "b: on\n---\nc: 3\n",
		"helmfile.yaml": buildHelmfile("values: [duplicate.yaml, documents.yaml]")})
	env.assertContains(env.requireImport(Options{}), "info a: duplicate.yaml was rewritten",
		"paused a: documents.yaml has a second YAML document")
	env.assertEqual(env.getValuesJSON("any", "a"), `{"a":2,"b":true}`)
}

func TestSecretsStayEncryptedAndKeepPrecedence(t *testing.T) {
	env := newTestEnv(t, fileMap{
		"values.yaml":      "a: values\nb: values\nc: values\nd: values\n",
		"one/secrets.yaml": "b: hunter1\nc: hunter1\nd: hunter1\nl: [x]\n",
		"two.yaml":         "c: hunter2\nd: hunter2\n",
		"helmfile.yaml": buildHelmfile(`secrets: [one/secrets.yaml, two.yaml], values: [values.yaml], `+
			`set: [{name: d, value: set}]`) +
			"- {name: b, namespace: ns, chart: ./echo, secrets: [two.yaml], values: [values.yaml]}\n" +
			"- {name: c, namespace: ns, chart: ./echo, secrets: [one/secrets.yaml, partial.yaml], " +
			"set: [{name: 'l[1]', value: y}]}\n",
		"partial.yaml": "plaintext: ${vars.x}\nencrypted: hunter3\n",
	})
	env.encryptFile("one/secrets.yaml")
	env.encryptFile("two.yaml")
	env.encryptFile("partial.yaml", "--encrypted-regex", "encrypted")
	env.assertContains(env.requireImport(Options{}), absent("paused a"), absent("paused b"),
		"paused c: partial.yaml was not imported", "changes a list in an encrypted file")
	env.assertEqual(env.getValuesJSON("any", "a"), `{"a":"values","b":"hunter1","c":"hunter2","d":"set","l":["x"]}`)
	env.assertEqual(env.getValuesJSON("any", "b"), `{"a":"values","b":"values","c":"hunter2","d":"hunter2"}`)
	env.assertContains(env.dumpRepository(), absent("hunter"))
}

func TestComputedValuesAreOmittedIfTemplatesCanReadSecrets(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, fileMap{
		"env.yaml.gotmpl": "public: kept\nfromEnvironment: {{ .Values.token | upper }}\n",
		"helmfile.yaml.gotmpl": `
environments: {default: {values: [{token: {{ requiredEnv "TOKEN" }} }]} }
---
repositories: [{name: r, url: "http://me:hunter2@127.0.0.1:1", username: me, password: {{ .Values.token }} }]
releases:
  - name: a
    namespace: ns
    chart: ./echo
    values: [env.yaml.gotmpl, {db: {user: shop, password: {{ .Values.token | b64enc }} }, list: [{{ .Values.token }}]}]
    set: [{name: token, value: {{ .Values.token | title }} }, {name: plain, value: kept}]
    strategicMergePatches: [{kind: Echo, apiVersion: v1, metadata: {name: echo}, key: {{ .Values.token | sha1sum }} }]
`})
	diagnostics := env.requireImport(Options{
		File:         env.runHelmfileBuild("built.yaml"),
		RenderedFile: env.runHelmfileBuild("rendered.yaml", "--embed-values"),
	})
	env.assertContains(diagnostics, "fromEnvironment in env.yaml.gotmpl", "db.password, list",
		"the set entry token", "strategicMergePatches[0]", "repository r: password")
	// "ahvudgvymg" is the Base64 encoding of "hunter2", in lower case.
	env.assertContains(strings.ToLower(diagnostics+env.dumpRepository()), absent("hunter2"), absent("ahvudgvymg"), absent("patches:"))
	env.assertContains(env.getValuesJSON("any", "a"), `"db":{"user":"shop"}`, `"plain":"kept"`, `"public":"kept"`)
	env.assertEqual(env.loadReleases("any")["a"].Paused, true)
}

func TestIndirectSecretAccessIsDetected(t *testing.T) {
	const fromEnvironment = `p: {{ env "TOKEN" }}`
	buildTemplatedHelmfile := func(action string) string {
		return buildHelmfile("values: [{user: shop, p: {{ " + action + " }} }]")
	}
	for name, sourceFiles := range map[string]fileMap{
		"expandenv": {"helmfile.yaml.gotmpl": buildTemplatedHelmfile(`expandenv "$TOKEN"`)},
		"helper template": {"helmfile.yaml.gotmpl": buildTemplatedHelmfile(`template "x"`),
			"_h.tpl": `{{ define "x" }}{{ env "TOKEN" }}{{ end }}`},
		"parent helmfile values": {
			"helmfile.yaml":    "helmfiles: [{path: part.yaml.gotmpl, values: [v.yaml.gotmpl]}]",
			"v.yaml.gotmpl":    fromEnvironment,
			"part.yaml.gotmpl": buildTemplatedHelmfile(".Values.p"),
		},
		"HCL": {"helmfile.yaml.gotmpl": "environments: {default: {values: [v.hcl]}}\n---\n" + buildTemplatedHelmfile(".Values.p"),
			"v.hcl": `values { p = lower("HUNTER2") }`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			env := newTestEnv(t, sourceFiles)
			diagnostics := env.requireImport(Options{File: env.runHelmfileBuild("built.yaml")})
			env.assertContains(diagnostics, "paused a: possible secret omitted", "p in inline values")
			env.assertContains(diagnostics+env.dumpRepository(), "user: shop", absent("hunter2"))
		})
	}
}

func TestResolvedValsReferencesAreOmitted(t *testing.T) {
	t.Parallel()
	env := newTestEnv(t, fileMap{"store.txt": "hunter2", "v.yaml.gotmpl": "password: ref+file://store.txt\n",
		"helmfile.yaml": buildHelmfile("values: [v.yaml.gotmpl]")})
	renderedFile := env.runHelmfileBuild("rendered.yaml", "--embed-values")
	_, err := env.runImport(Options{File: renderedFile})
	env.assertContains(err, "was built with --embed-values", "--rendered")
	env.assertContains(env.requireImport(Options{RenderedFile: renderedFile}),
		"paused a: possible secret omitted", "password in v.yaml.gotmpl")
	env.assertContains(env.dumpRepository(), absent("hunter2"))
}

func TestEnvironmentSecretsAreOmitted(t *testing.T) {
	const environments = "environments: {default: {secrets: [env.yaml]}}\n"
	env := newTestEnv(t, fileMap{"helmfile.yaml.gotmpl": environments + "---\n" +
		buildHelmfile("values: [{user: shop, pin: {{ .Values.pin }} }]")})
	env.writeFiles(fileMap{"built.yaml": "---\n#  Source: " + env.resolvePath("source/helmfile.yaml.gotmpl") + "\n\n" +
		environments +
		buildHelmfile("values: [{user: shop, pin: 987654}]") + "renderedvalues: {pin: 987654}\n"})
	diagnostics := env.requireImport(Options{File: env.resolvePath("built.yaml")})
	env.assertContains(diagnostics, "paused a: possible secret omitted", "pin in inline values")
	env.assertContains(diagnostics+env.dumpRepository(), "user: shop", absent("987654"))
}

func TestChartInsideRepositoryIsNotCopied(t *testing.T) {
	env := newTestEnv(t, fileMap{"helmfile.yaml": "releases: [{name: a, namespace: ns, chart: ../output/helm/local}]"})
	env.writeFiles(fileMap{"output/helm/local/Chart.yaml": "apiVersion: v2\nname: local\nversion: 1.0.0\n"})
	env.requireImport(Options{})
	env.assertEqual(env.loadReleases("any")["a"].Chart.Path, "helm/local")
}

func TestImportsForSeveralClustersMergeWithoutOverwriting(t *testing.T) {
	const header = "repositories: [{name: r, url: 'https://charts.example.test'}]\nreleases:\n"
	env := newTestEnv(t, fileMap{
		"common.yaml": "size: 1\nname: common\n", "prod/v.yaml": "name: prod\n", "dev/common.yaml": "size: 2\n",
		"prod.yaml": header + "- {name: db, namespace: ns, chart: r/db, version: 1.0.0, atomic: true}\n" +
			"- {name: web, namespace: ns, chart: r/web, version: 1.0.0, needs: [db], " +
			"values: [common.yaml, prod/v.yaml], transformers: [x]}",
		"dev.yaml": header + "- {name: web, namespace: dev, chart: ./echo, atomic: true, values: [dev/common.yaml, {name: dev}]}",
	})
	env.requireImport(Options{File: "prod.yaml", Cluster: "prod"})
	env.requireNoError(os.MkdirAll(env.resolvePath("output/platform"), 0o700))
	env.requireNoError(os.Rename(env.resolvePath("output/apps/db"), env.resolvePath("output/platform/db")))
	env.requireImport(Options{File: "dev.yaml", Cluster: "dev"})
	// The cluster name "true" must be written as a string, not as a YAML boolean.
	env.requireImport(Options{File: "prod.yaml", Cluster: "true"})

	describeRelease := func(release *spec.Release) string {
		return fmt.Sprint(release.Namespace, release.Chart.Path, release.Chart.Version,
			release.Needs, release.Wait, release.Paused)
	}
	for _, cluster := range []string{"prod", "true"} {
		env.assertEqual(env.getValuesJSON(cluster, "web"), `{"name":"prod","size":1}`)
		env.assertEqual(describeRelease(env.loadReleases(cluster)["web"]), "ns1.0.0[db] false true")
	}
	env.assertEqual(env.getValuesJSON("dev", "web"), `{"name":"dev","size":2}`)
	env.assertEqual(describeRelease(env.loadReleases("dev")["web"]), "devcharts/echo[] true false")
	env.assertEqual(len(env.loadReleases("dev")), 1)

	dumpBefore := env.dumpRepository()
	env.assertContains(dumpBefore, "== apps/web/values.prod.yaml", "== values/common-2.yaml", absent("common-3"),
		"# - transformers", absent("apps/db"))
	env.requireImport(Options{File: "dev.yaml", Cluster: "dev"})
	for _, options := range []Options{{File: "dev.yaml", Cluster: "prod"}, {File: "dev.yaml"}} {
		_, err := env.runImport(options)
		env.assertContains(err, "nothing was written", "already exists")
	}
	env.assertEqual(env.dumpRepository(), dumpBefore)
}

func TestPatchesAndLocalChartsAreImported(t *testing.T) {
	env := newTestEnv(t, fileMap{
		"echo/Chart.yaml": "apiVersion: v2\nname: echo\nversion: 1.0.0\n" +
			"dependencies: [{name: lib, version: 1.0.0, repository: 'file://../lib'}]",
		"lib/Chart.yaml": "apiVersion: v2\nname: lib\nversion: 1.0.0\n",
		"patch.yaml":     "{apiVersion: v1, kind: Echo, metadata: {name: echo}, added: 'yes'}",
		"helmfile.yaml": buildHelmfile("strategicMergePatches: [patch.yaml], " +
			"jsonPatches: [{target: {kind: Echo}, patch: [{op: remove, path: /values}]}]"),
	})
	env.assertEqual(env.requireImport(Options{}), "")
	patches := env.loadReleases("any")["a"].Patches
	env.assertContains(patches[0].Target.Kind+patches[0].Patch, "Echo", "op: remove")
	env.assertContains(patches[1].Patch, `added: "yes"`)
	env.assertContains(env.dumpRepository(), "== charts/echo/templates/all.yaml", "== charts/echo/charts/lib/Chart.yaml")
}

func TestUnsupportedInputProducesDiagnostic(t *testing.T) {
	buildRemoteChartHelmfile := func(url, version string) string {
		return fmt.Sprintf("repositories: [{name: r, url: %q}]\n"+
			"releases: [{name: a, namespace: ns, chart: r/web, version: %q}]", url, version)
	}
	for _, testCase := range []struct{ helmfile, expected string }{
		{buildHelmfile("hooks: [{command: hunter2}]"), "info a: hooks"},
		{buildHelmfile("createNamespace: false"), "info a: createNamespace"},
		{buildHelmfile("transformers: [t.yaml]"), "paused a: transformers"},
		{
			buildHelmfile(`"un\eknown\nx: y": hunter2`),
			"paused a: un known x: y was not imported: the key is unknown",
		},
		{buildHelmfile("values: [v.yaml.gotmpl]"), "paused a: v.yaml.gotmpl is a template"},
		{buildHelmfile("values: [absent.yaml]"), "paused a: absent.yaml cannot be read"},
		{buildHelmfile("values: [broken.yaml]"), "paused a: broken.yaml cannot be read as values: yaml: line 2"},
		{buildHelmfile("values: [echo]"), "paused a: echo cannot be read"},
		{buildHelmfile("values: ['https://me:hunter2@example.test/v']"), "paused a: a file from a URL"},
		{buildHelmfile("values: [{p: 'ref+vault://a#b'}]"), "paused a: ref+ secrets in inline values"},
		{buildHelmfile("secrets: [plain.yaml]"), "paused a: plain.yaml was not imported"},
		{buildHelmfile("secrets: [{p: hunter2}]"), "paused a: secrets[0] is inline"},
		{buildHelmfile("set: [{name: size, value: 1000000}]"), "paused a: the set entry size is a large number"},
		{buildHelmfile("set: [{name: 'a[99999999]', value: x}]"), "its name is not a path"},
		{buildHelmfile("jsonPatches: [{path: p.yaml}]"), "paused a: jsonPatches[0]"},
		{"helmDefaults: {postRenderer: x}\n" + buildHelmfile("wait: true"), "paused a: in helmDefaults, postRenderer"},
		{"hooks: [{command: x}]\n" + buildHelmfile("wait: true"), "info the helmfile: hooks"},
		{"releases: [{name: a, chart: ./echo}]", "paused a: the release has no namespace"},
		{"releases: [{name: ../../x, chart: ./echo}]", "skipped ../../x: the name"},
		{"releases: [{name: a, chart: stable/web}]", "skipped a: the chart stable/web is neither"},
		{"releases: [{name: a, chart: .}]", "skipped a: . is not a directory with a Chart.yaml"},
		{buildRemoteChartHelmfile("https://a.test", "~1.2"), "skipped a: the chart version is ~1.2"},
		{buildRemoteChartHelmfile("https://a.test", ""), "skipped a: the chart version is missing"},
		{buildRemoteChartHelmfile("https://locked.test", "~1.2"), "uses 1.2.7 from the lock file"},
		{buildRemoteChartHelmfile("s3://me:hunter2@bucket", "1.0.0"), "skipped a: the chart repository"},
		{buildRemoteChartHelmfile("https://me:hunter2@a.test", "1.0.0"), "info a: the credential"},
	} {
		env := newTestEnv(t, fileMap{"helmfile.yaml": testCase.helmfile, "v.yaml.gotmpl": "a: b", "plain.yaml": "p: hunter2",
			"broken.yaml":   "a: b\np: hunter2: c\n",
			"helmfile.lock": "dependencies: [{name: web, repository: 'https://locked.test', version: 1.2.7}]"})
		diagnostics := env.requireImport(Options{})
		env.assertContains(diagnostics, testCase.expected)
		env.assertContains(diagnostics+env.dumpRepository(), absent("hunter2"))
		if !strings.Contains(diagnostics, "skipped") {
			env.assertEqual(env.loadReleases("any")["a"].Paused, strings.Contains(diagnostics, "paused"))
		}
	}
}

func TestInvalidInputIsRejectedWithoutWrites(t *testing.T) {
	for _, testCase := range []struct{ helmfile, expected string }{
		{"", "has no releases"},
		{"- a list", "line 1"},
		{"releases:\n\t- name: a", "line 2: found character that cannot start any token, such as a tab"},
		{"releases: &r [*r]", "an alias inside its own anchor"},
		{"releases: [\n", "line 1"},
		{"releases:\n- timeout: hunter2", "line 2: this key does not take"},
		{"releases: [{name: {{ .Name }} }]", "has templates, which only helmfile can evaluate; run `helmfile --file"},
		{"helmfiles: [a.yaml]", "uses helmfiles"},
		{buildHelmfile("condition: a.enabled"), "uses condition"},
		{buildHelmfile("inherit: [{template: t}]"), "uses inherit"},
		{buildHelmfile("wait: true") + "---\nreleases:", "releases in several YAML documents"},
		{buildHelmfile("needs: [a]"), "the result would have validation errors"},
		{buildHelmfile("kubeContext: x") + "- {name: b, chart: ./echo}", "different kubeContexts"},
		{
			buildHelmfile("wait: true") +
				"- {name: ns-a, namespace: ns, chart: ./echo}\n- {name: a, namespace: other, chart: ./echo}",
			"both be named ns-a",
		},
	} {
		env := newTestEnv(t, fileMap{"helmfile.yaml": testCase.helmfile})
		_, err := env.runImport(Options{})
		env.assertContains(err, testCase.expected, absent("hunter"))
		env.assertEqual(env.dumpRepository(), "")
	}
}

func TestClusterNameAndSymlinkCannotEscapeOutputDirectory(t *testing.T) {
	env := newTestEnv(t, fileMap{"helmfile.yaml": buildHelmfile("wait: true")})
	_, err := env.runImport(Options{Cluster: "../up"})
	env.assertContains(err, "is not a valid cluster name")
	env.requireNoError(os.Mkdir(env.resolvePath("output"), 0o700))
	env.requireNoError(os.Mkdir(env.resolvePath("outside"), 0o700))
	env.requireNoError(os.Symlink("../outside", env.resolvePath("output/charts")))
	_, err = env.runImport(Options{})
	env.assertContains(err, "outside the repository")
	entries, err := os.ReadDir(env.resolvePath("outside"))
	env.requireNoError(err)
	env.assertEqual(len(entries), 0)
}
