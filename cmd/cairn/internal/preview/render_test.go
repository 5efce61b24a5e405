package preview

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"testing"

	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/secret/sops"
)

func TestRenderMatchesHelmTemplate(t *testing.T) {
	directory := newShopRepository(formatConfigMap("a: {{ .Values.a | quote }}")).merge(files{
		"apps/shop/values.yaml":  "a: 1000000",
		"charts/app/crds/w.yaml": formatWidgetCRD("[{name: v1}]"),
		"charts/app/templates/h.yaml": "{apiVersion: v1, kind: Pod, " +
			"metadata: {name: h, annotations: {helm.sh/hook: pre-install}}}",
	}).writeTo(t, t.TempDir())
	actual := must(must(Open(Options{Directory: directory})).RenderManifests(t.Context(), "shop", true)).YAML
	expected := runCommand(t, directory, "helm", "template", "shop", "charts/app", "-n", "shop", "-f",
		"apps/shop/values.yaml", "--include-crds")
	if objects := must(object.Parse(actual, "shop")); len(objects) != 3 ||
		!reflect.DeepEqual(objects, must(object.Parse(expected, "shop"))) {
		t.Errorf("actual:\n%s\nexpected:\n%s", actual, expected)
	}
}

func TestRenderAppliesPatchesAndRequiresOneCluster(t *testing.T) {
	directory := newShopRepository(formatConfigMap("a: b")).merge(files{
		"clusters/dev.yaml": "", "clusters/prod.yaml": "",
		"apps/shop/release.yaml": "chart: /charts/app\n" +
			"clusters: {prod: {patches: [{target: {kind: ConfigMap}, patch: [{op: add, path: /data/c, value: d}]}]}}",
	}).writeTo(t, t.TempDir())
	assertContains(t, must(must(Open(Options{Directory: directory, Cluster: "prod"})).
		RenderManifests(t.Context(), "shop", false)).YAML, "c: d")
	for name, expected := range map[string]string{
		"shop": "is in several clusters (dev, prod); choose one with --cluster",
		"shpo": "its releases are: shop",
	} {
		_, err := must(Open(Options{Directory: directory})).RenderManifests(t.Context(), name, false)
		assertContains(t, fmt.Sprint(err), expected)
	}
}

func TestValuesListTheirSourceFilesAndRoundTrip(t *testing.T) {
	const valuesYAML = "a: {b: 1000000, c.d: [1, {e: f}], g: {}, h: [], i: null, " +
		"j: \"two\\nlines\\n\", k: 'on', 'no': '1.10'}\nz: 1"
	output := must(newShopRepository("").merge(files{
		"clusters/default.yaml":         "",
		"apps/shop/values.yaml":         valuesYAML,
		"apps/shop/values.default.yaml": "z: 2",
		"apps/shop/secrets.yaml":        encryptYAML(t, "p: hunter2"),
	}).openWorkspace(t).RenderValues("shop"))
	assertContains(t, output.YAML,
		"b: 1000000 # apps/shop/values.yaml", "c.d: # apps/shop/values.yaml", "h: [] # apps/shop/values.yaml",
		"z: 2 # apps/shop/values.default.yaml", "p: cairnplaceholder # apps/shop/secrets.yaml (encrypted)")
	var actual, expected map[string]any
	if yaml.Unmarshal([]byte(output.YAML), &actual) != nil || yaml.Unmarshal([]byte(valuesYAML), &expected) != nil ||
		!reflect.DeepEqual(actual["a"], expected["a"]) {
		t.Errorf("the values are %v, expected %v", actual, expected)
	}
}

func TestRenderWithAKeyPrintsNoSecretInAnyForm(t *testing.T) {
	secretUsages := formatConfigMap("plain: visible\n  a: {{ .Values.p }}\n  b: {{ .Values.p | upper }}\n" +
		"  c: {{ .Values.p | b64enc }}\n  d: {{ .Values.pin }}\n  {{ .Values.p }}: e\n  {{ .Values.p | upper }}: f")
	secrets := files{
		"apps/shop/secrets.yaml": encryptYAML(t, "p: hunter2\npin: 739"),
		"apps/shop/manifests/encrypted.yaml": encryptYAML(t,
			formatManifest("v1", "Secret", "hunter-name", "stringData: {a: hunter3}")),
	}
	keys := must(sops.ParseKeys("age", []byte(ageIdentity.String())))
	for template, expected := range map[string]string{
		secretUsages: "plain: visible",
		`{{ if ne .Values.p "hunter2" }}{{ fail "no" }}{{ end }}` + "\n" + secretUsages: "kind: ConfigMap",
	} {
		output := must(newShopRepository(template).merge(secrets).openWorkspace(t).
			RenderRedactedManifests(t.Context(), "shop", false, keys, redact.New()))
		assertContains(t, output.YAML, expected, redact.Mask, absent("hunter"), absent("HUNTER"), absent("739"),
			absent(base64.StdEncoding.EncodeToString([]byte("hunter"))))
	}
}

func TestRenderKeepsTheDeclaredNamespaceOfAnUnknownKind(t *testing.T) {
	workspace := newShopRepository(formatManifest("other.test/v1", "ClusterIssuer", "a", "---") +
		formatManifest("other.test/v1", "Issuer", "b, namespace: edge", "")).openWorkspace(t)
	keys := must(sops.ParseKeys("age", []byte(ageIdentity.String())))
	for _, output := range []YAMLOutput{
		must(workspace.RenderManifests(t.Context(), "shop", false)),
		must(workspace.RenderRedactedManifests(t.Context(), "shop", false, keys, redact.New())),
	} {
		assertContains(t, output.YAML, "kind: ClusterIssuer", "namespace: edge", absent("namespace: shop"))
	}
}

func TestGraphDrawsTiersAndNeeds(t *testing.T) {
	actual := must(newShopRepository("").merge(files{
		"cairn.yaml": `tiers: [crds, 'a"b', apps]`, "clusters/dev.yaml": "", "clusters/prod.yaml": "",
		`a"b/end/release.yaml`:   "chart: /charts/app",
		"apps/shop/release.yaml": "{chart: /charts/app, needs: [end], only: [prod]}",
	}).openWorkspace(t).RenderGraph())
	const expected = `flowchart LR
  subgraph t1["a#34;b"]
    r0["end"]
  end
  subgraph t2["apps"]
    r1["shop (prod)"]
  end
  r0 --> r1
  t1 ==> t2
`
	if actual != expected {
		t.Errorf("the graph is:\n%s\nexpected:\n%s", actual, expected)
	}
}

func TestRenderWithAKeyPrintsNoTransformedSecretInAnError(t *testing.T) {
	keys := must(sops.ParseKeys("age", []byte(ageIdentity.String())))
	secrets := files{"apps/shop/secrets.yaml": encryptYAML(t, "password: hunter/2")}
	for template, expected := range map[string]string{
		`{{ fail (print "weak password " (upper .Values.password)) }}`:          "weak password [redacted]",
		formatManifest("v1", "ConfigMap", "'{{ upper .Values.password }}'", ""): "may not contain '/'",
	} {
		_, err := newShopRepository(template).merge(secrets).openWorkspace(t).
			RenderRedactedManifests(t.Context(), "shop", false, keys, redact.New())
		assertContains(t, fmt.Sprint(err), expected, absent("HUNTER"))
	}
}
