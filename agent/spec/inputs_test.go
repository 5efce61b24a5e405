package spec

import (
	"strings"
	"testing"
)

func TestVariablesAreSubstitutedAfterParsing(t *testing.T) {
	for text, expected := range map[string]string{
		"${vars.n}":               `3`,
		`"${vars.n}"`:             `3`,
		"${vars.on}":              `true`,
		"${vars.quoted}":          `"007"`,
		"${vars.none}":            `null`,
		"${vars.map}":             `{"a":[1,"x"]}`,
		"v${vars.tag}-${vars.n}":  `"v1.10-3"`,
		"${vars.yaml}":            `"x\ny: [z"`,
		"a ${vars.nested}":        `"a ${vars.n}"`,
		"$${vars.n} $${vars.no":   `"${vars.n} ${vars.no"`,
		`"{{ x }} ${X} $$ $${X}"`: `"{{ x }} ${X} $$ $${X}"`,
		`{"k${vars.n}": [a]}`:     `{"k3":["a"]}`,
		"${vars.who}${vars.what}": `"releasecluster"`,
		"a # ${vars.undefined}":   `"a"`,
		"ENC[datadog_handle]":     `"ENC[datadog_handle]"`,
	} {
		inputs := loadShopInputs(t, fileSet{
			"cairn.yaml": `vars: {n: 3, on: yes, quoted: "007", none: , map: {a: [1, x]}, ` +
				`tag: 1.10, yaml: "x\ny: [z", nested: "${vars.n}", who: root, what: root}`,
			"clusters/prod.yaml": "vars: {who: cluster, what: cluster}",
			shopReleaseFile:      ociRelease + "vars: {who: release}",
			shopValuesFile:       "v: " + text,
			shopManifestFile:     configMap + "v: " + text,
		})
		assertJSON(t, inputs.Values["v"], expected)
		assertJSON(t, inputs.Manifests[0].Object["v"], expected)
	}
}

func TestOnlyReferencedLiveVariablesAreRequired(t *testing.T) {
	release := loadShopRelease(t, fileSet{
		"clusters/prod.yaml": `vars:
  ip: {from: service/dns/coredns, path: "{.spec.clusterIP}"}
  port: {from: clusterrole/system:x, path: "{.a}"}
  unused: {from: node/n, path: "{.a}"}`,
		shopValuesFile: "a: ${vars.ip}:${vars.port}\nb: ${vars.port}",
	})
	assertJSON(t, release.LiveVars,
		`[{"Name":"ip","Kind":"service","Namespace":"dns","Object":"coredns","Path":"{.spec.clusterIP}"},`+
			`{"Name":"port","Kind":"clusterrole","Namespace":"","Object":"system:x","Path":"{.a}"}]`)
	inputs := getInputs(t, release, map[string]any{"ip": "10.0.0.1", "port": int64(1000000)})
	if inputs.Values["a"] != "10.0.0.1:1000000" || inputs.Values["b"] != float64(1000000) {
		t.Errorf("the values are %#v, expected a: 10.0.0.1:1000000 and b: float64(1000000)", inputs.Values)
	}
	for _, liveValues := range []map[string]any{{"ip": "x"}, {"ip": []any{"x"}, "port": 1}, {"ip": nil, "port": 1}} {
		if _, err := release.BuildInputs(liveValues); err == nil {
			t.Errorf("BuildInputs(%v) succeeded, expected an error", liveValues)
		}
	}
}

func TestSubstitutionResultIsValidated(t *testing.T) {
	for expected, overrides := range map[string]fileSet{
		"two keys":      {shopValuesFile: "${vars.n}: 1\n'1': 2"},
		"metadata.name": {shopManifestFile: strings.Replace(configMap, "settings", "${vars.n}", 1)},
		"500000 keys":   {shopValuesFile: "a:" + strings.Repeat("\n- ${vars.list}", 1000)},
		"32 MiB":        {shopValuesFile: "a: " + strings.Repeat("${vars.big}", 1000)},
	} {
		overrides["cairn.yaml"] = "vars: {n: 1, list: [" + strings.Repeat("1,", 1000) + "], big: " +
			strings.Repeat("x", 100_000) + "}"
		if _, err := loadShopRelease(t, overrides).BuildInputs(nil); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("expected an error that contains %q, actual %v", expected, err)
		}
	}
}

func TestValuesFilesMergeInOrderAndReportTheirSources(t *testing.T) {
	release := loadShopRelease(t, fileSet{
		"cairn.yaml":                 "vars: {m: {p: 1, q: 1}}",
		shopReleaseFile:              ociRelease + "values: [/one.yaml, ../../two.yaml]",
		"one.yaml":                   "a: 1\nb: 1\nc: 1\nm: ${vars.m}\ndeleted: {x: 1}",
		"two.yaml":                   "b: 2\nc: 2\nlist: [1, 2]",
		shopValuesFile:               "c: 3\nd: 3\nm: {q: 3}\ndeleted: null\nk.8s: {}",
		"apps/shop/values.prod.yaml": "d: 4\nlist: [4]\nm: {}",
		"apps/shop/values.dev.yaml":  "d: 5",
	})
	getInputs(t, release, nil).Values["m"].(map[string]any)["p"] = "changed by an earlier caller"
	assertJSON(t, getInputs(t, release, nil).Values,
		`{"a":1,"b":2,"c":3,"d":4,"deleted":null,"k.8s":{},"list":[4],"m":{"p":1,"q":3}}`)
	sources, err := release.GetValueSources(nil)
	if err != nil {
		t.Fatal(err)
	}
	assertJSON(t, sources, `{"a":"one.yaml","b":"two.yaml","c":"apps/shop/values.yaml",`+
		`"d":"apps/shop/values.prod.yaml","deleted":"apps/shop/values.yaml",`+
		`"k\\.8s":"apps/shop/values.yaml","list":"apps/shop/values.prod.yaml","m.p":"one.yaml","m.q":"apps/shop/values.yaml"}`)
}

func TestManifestsAreSplitIntoObjectsWithExactIntegers(t *testing.T) {
	inputs := loadShopInputs(t, fileSet{
		shopReleaseFile: "# only manifests\nvars: {big: 9007199254740993}",
		shopManifestFile: "# top\n---\n---\n" + configMap + "a: 9007199254740993\nb: ${vars.big}\nc: |\n  ---\n---\n# none\n---\n" +
			"kind: List\nitems:\n- {apiVersion: v1, kind: A, metadata: {name: a}}\n" +
			"- kind: RoleList\n  items: [{apiVersion: v1, kind: Role, metadata: {name: b}}]\n" +
			"---\n{apiVersion: x/v1, kind: AllowList, metadata: {name: c}, items: [1]}\n---\nkind: List\nitems: []",
		"apps/shop/manifests/more":             symlinkTo + "../../../lib",
		"apps/shop/manifests/secretstore.yaml": "",
		"lib/b.json":                           "{\n\t\"apiVersion\": \"v1\", \"kind\": \"B\", \"metadata\": {\"name\": \"b\"}\n}",
	})
	var actual []any
	for _, manifest := range inputs.Manifests {
		actual = append(actual, manifest.Object["kind"], manifest.Line)
	}
	assertJSON(t, append(actual, inputs.Manifests[4].File),
		`["ConfigMap",4,"A",17,"Role",19,"AllowList",21,"B",1,"apps/shop/manifests/more/b.json"]`)
	first := inputs.Manifests[0].Object
	if first["a"] != int64(9007199254740993) || first["b"] != first["a"] || first["c"] != "---\n" {
		t.Errorf("the first object is %#v, expected int64(9007199254740993) in a and b, and a document marker in c", first)
	}
}
