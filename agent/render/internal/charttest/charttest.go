// Package charttest provides the fixtures and assertions that the tests of the chart packages share.
package charttest

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"
	"sigs.k8s.io/yaml"
)

// Files maps paths to contents. The content "-> target" denotes a symbolic link.
type Files map[string]string

// Merge returns a copy of f with overrides added.
func (f Files) Merge(overrides Files) Files {
	merged := maps.Clone(f)
	maps.Copy(merged, overrides)
	return merged
}

// MoveTo returns a copy of f whose paths are inside directory.
func (f Files) MoveTo(directory string) Files {
	moved := Files{}
	for name, content := range f {
		moved[directory+"/"+name] = content
	}
	return moved
}

// WriteTempDir writes f to a temporary directory, and returns its path.
func (f Files) WriteTempDir(t testing.TB) string {
	t.Helper()
	directory := t.TempDir()
	for name, content := range f {
		file := filepath.Join(directory, name)
		RequireNoError(t, os.MkdirAll(filepath.Dir(file), 0o755))
		if target, ok := strings.CutPrefix(content, "-> "); ok {
			RequireNoError(t, os.Symlink(target, file))
		} else {
			RequireNoError(t, os.WriteFile(file, []byte(content), 0o644))
		}
	}
	return directory
}

// WriteTempFile writes content to a temporary file, and returns its path.
func WriteTempFile(t testing.TB, content string) string {
	t.Helper()
	return filepath.Join(Files{"file": content}.WriteTempDir(t), "file")
}

// FormatMetadata returns the content of a Chart.yaml.
func FormatMetadata(name, version string, extraLines ...string) string {
	return "apiVersion: v2\nname: " + name + "\nversion: " + version + "\n" + strings.Join(extraLines, "\n")
}

// NewChart returns a chart with one ConfigMap, whose data.out is template.
func NewChart(name, version, template string) Files {
	const header = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Chart.Name }}\ndata:\n  out: "
	return Files{"Chart.yaml": FormatMetadata(name, version), "templates/cm.yaml": header + template + "\n"}
}

// DecodeYAML returns the map in text.
func DecodeYAML(t testing.TB, text string) (decoded map[string]any) {
	t.Helper()
	RequireNoError(t, yaml.Unmarshal([]byte(text), &decoded))
	return decoded
}

// LookupAction is a template action that calls lookup and has no output.
const LookupAction = `{{ $_ := lookup "v1" "Secret" "web" "none" }}`

// SecretLookup is an engine.Lookup that serves the Secret web/db, or returns Err if that is set.
type SecretLookup struct{ Err error }

// GetClientFor implements engine.Lookup.
func (l SecretLookup) GetClientFor(string, string) (dynamic.NamespaceableResourceInterface, bool, error) {
	secret := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": "db", "namespace": "web"}, "type": "kept",
	}}
	client := fake.NewSimpleDynamicClient(runtime.NewScheme(), secret)
	return client.Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}), true, l.Err
}

// CallbackLookup is an engine.Lookup that calls a function whenever a template calls lookup.
type CallbackLookup func()

// GetClientFor implements engine.Lookup.
func (callback CallbackLookup) GetClientFor(string, string) (dynamic.NamespaceableResourceInterface, bool, error) {
	callback()
	return SecretLookup{}.GetClientFor("", "")
}

// RequireNoError stops the test if err is not nil.
func RequireNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// AssertErrorContains is AssertContains for the message of err. It stops the test if err is nil.
func AssertErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, expected one with %q", substrings)
	}
	AssertContains(t, err.Error(), substrings...)
}

// AssertContains checks that text contains each of substrings. The prefix "!" negates a check.
func AssertContains(t testing.TB, text string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if substring, isNegated := strings.CutPrefix(expected, "!"); strings.Contains(text, substring) == isNegated {
			t.Errorf("expected %q in:\n%s", expected, text)
		}
	}
}
