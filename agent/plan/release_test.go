package plan

import (
	"os"
	"path/filepath"
	"testing"

	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// writeTree writes files, which maps paths to contents, to a temporary directory.
func writeTree(t *testing.T, files map[string]string) *tree.Tree {
	t.Helper()
	directory := t.TempDir()
	for name, content := range files {
		file := filepath.Join(directory, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return tree.FromDir(directory)
}

// The digest is stored in clusters. If this test fails, upgrading the agent would upgrade every release.
func TestDigestIsStable(t *testing.T) {
	const expected = "87a3150720d14717317a3eda3b287d6f"
	files := writeTree(t, map[string]string{
		"cairn.yaml": "vars: {domain: example.test, tag: 1.10, ports: [80, 443]}",
		"apps/shop/release.yaml": `
chart: oci://registry.test/app
version: 1.0.0
patches:
  - target: {kind: Deployment, name: web, labelSelector: a=b}
    patch: [{op: add, path: /spec/replicas, value: 2}]
  - patch: |
      # This comment is not part of the digest.
      kind: Service
      metadata: {name: web, labels: &labels {a: "1"}, annotations: *labels}
`,
		"apps/shop/values.yaml":      "host: shop.${vars.domain}\ntag: v${vars.tag}\nports: ${vars.ports}\nunset: null",
		"apps/shop/manifests/a.yaml": "{apiVersion: v1, kind: Service, metadata: {name: z}, size: 9007199254740993}",
		"apps/shop/manifests/b.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}",
	})
	compiler := &Compiler{Loader: &spec.Loader{}}
	compiled, err := compiler.Compile(t.Context(), files, ".", "prod")
	if err != nil {
		t.Fatal(err)
	}
	if actual, err := compiled.Releases[0].ComputeDigest(nil); err != nil || actual != expected {
		t.Errorf("expected digest %s, actual %s, error %v", expected, actual, err)
	}
}
