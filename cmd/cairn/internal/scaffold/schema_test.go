package scaffold

import (
	"bytes"
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"sigs.k8s.io/yaml"
)

var updateSchemas = flag.Bool("update", false, "rewrite the schemas in docs/schemas")

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func validateAgainstSchema(schemaJSON, documentYAML []byte) error {
	compiler := jsonschema.NewCompiler()
	schema := mustSucceed(jsonschema.UnmarshalJSON(bytes.NewReader(schemaJSON)))
	if err := compiler.AddResource("schema.json", schema); err != nil {
		return err
	}
	document := mustSucceed(jsonschema.UnmarshalJSON(bytes.NewReader(mustSucceed(yaml.YAMLToJSON(documentYAML)))))
	return mustSucceed(compiler.Compile("schema.json")).Validate(document)
}

func TestCommittedSchemasAreUpToDate(t *testing.T) {
	for name, expected := range generateSchemas() {
		schemaPath := filepath.Join("../../../../docs/schemas", name)
		if *updateSchemas {
			if err := os.WriteFile(schemaPath, expected, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if actual, _ := os.ReadFile(schemaPath); !bytes.Equal(actual, expected) {
			t.Errorf("%s is out of date; run go test ./cmd/cairn/internal/scaffold -update", schemaPath)
		}
	}
}

func TestSchemasAcceptOnlyValidDocuments(t *testing.T) {
	for _, testCase := range []struct {
		schemaName, document string
		expectedValid        bool
	}{
		{"release", "", true},
		{"release", "{chart: a, version: 1.10, wait: false, clusters: {dev: {version: null, onFailure: null}}}", true},
		{"release", "patches: [{target: {kind: A}, patch: [{op: remove, path: /a}]}, {patch: text}]", true},
		{"release", "vars: {a: [1], b: {c: d}, e: null, f: {from: a/b, path: '{.c}'}}", true},
		{"release", "unknownField: 1", false},
		{"release", "onFailure: ignore", false},
		{"release", "clusters: {dev: {only: [a]}}", false},
		{"release", "vars: {f: {from: a/b}}", false},
		{"cluster", "{windows: [{cron: '0 9 * * *', for: 7h}], agent: {replicas: 2}, sops: {mac: x}}", true},
		{"cluster", "freezes: [{cron: '0 9 * * *'}]", false},
		{"cairn", "{version: 1, remove: [a]}", true},
		{"cairn", "tiers: apps", false},
	} {
		err := validateAgainstSchema(generateSchemas()[testCase.schemaName+".json"], []byte(testCase.document))
		if (err == nil) != testCase.expectedValid {
			t.Errorf("%s document %q: expected valid=%t, actual error %v",
				testCase.schemaName, testCase.document, testCase.expectedValid, err)
		}
	}
}
