package spec

import "testing"

func TestUnknownValuesIncludeThoseSetByLiveVariables(t *testing.T) {
	files := fileSet{
		"cairn.yaml":          "vars: {ip: {from: service/a/b, path: '{.spec.clusterIP}'}, fixed: 1}",
		"apps/a/release.yaml": "{chart: oci://example.test/a, version: 1.0.0}",
		"apps/a/values.yaml":  "a: {b.c: 'x${vars.ip}', d: '${vars.fixed}'}\ne: [{f: '${vars.ip}'}]\ng: ${vars.ip}",
	}
	repo := files.withFiles(fileSet{"apps/a/values.prod.yaml": "g: known", "clusters/prod.yaml": ""}).loadRepo(t)
	assertJSON(t, getRelease(t, repo, "a").ListUnknownValuePaths(), `[["a","b.c"],["e"]]`)
}
