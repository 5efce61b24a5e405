package spec

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/source/tree"
)

// assertValuesMatchHelm checks that a release with the given values files has the same values that a chart
// receives from helm template, with one -f flag for each file.
func assertValuesMatchHelm(t *testing.T, valuesFiles ...string) {
	t.Helper()
	directory := t.TempDir()
	args := []string{"template", "./chart"}
	valuesList := ""
	files := fileSet{
		"cairn.yaml": "", "chart/Chart.yaml": "apiVersion: v2\nname: echo\nversion: 1.0.0",
		"chart/templates/a.yaml": "values: {{ toJson .Values | b64enc }}",
	}
	for i, text := range valuesFiles {
		name := fmt.Sprintf("values-%d.yaml", i)
		files[name] = text
		args = append(args, "-f", name)
		valuesList += "\n- /" + name
	}
	files[shopReleaseFile] = "chart: /chart\nvalues:" + valuesList
	for name, text := range files {
		file := filepath.Join(directory, name)
		if err := os.MkdirAll(filepath.Dir(file), 0o750); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	_, encoded, _ := strings.Cut(runCommand(t, directory, "helm", args...), "values: ")
	var data []byte
	var expected map[string]any
	if err := json.Unmarshal([]byte(`"`+strings.TrimSpace(encoded)+`"`), &data); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(data, &expected); err != nil {
		t.Fatal(err)
	}
	actual := getInputs(t, requireValid(t, loadTree(t, &Loader{}, tree.FromDir(directory), ".", "prod")).Releases[0], nil).Values
	if len(actual) != len(expected) || len(expected) == 0 {
		t.Errorf("expected %d keys, actual %d", len(expected), len(actual))
	}
	for key := range expected {
		if value, ok := actual[key]; !ok || !reflect.DeepEqual(value, expected[key]) {
			t.Errorf("%s: expected %#v, actual %#v", key, expected[key], value)
		}
	}
}

var ambiguousScalars = []string{
	"1000000", "9007199254740993", "18446744073709551616", "on", "no", "Y", "0755", "0o17", "0x1F",
	"008", `"008"`, "1.10", "12345e2", "12_34", "2024-01-02", "2024-01-02T03:04:05Z", "1:30", "null", "~",
	`""`, `'true'`, "!!str 1", "!!float 1", "!!binary aGk=", "é😀", `"<a>\t&"`, "-0", "+1", ".5",
}

func TestScalarsAnchorsAndNullsParseAsInHelm(t *testing.T) {
	assertValuesMatchHelm(t,
		"all:\n- "+strings.Join(ambiguousScalars, "\n- ")+"\nkeys: {y: 1, off: 2, 0x10: 3, 1.10: 4, 2024-01-02: 5}\n"+
			"probe: {httpGet: {path: /}, port: 1}\nfolded: >\n  a\n  b\n\n   c\n",
		"# only a comment\n", "",
		"base: &b {a: 1, b: 2}\nafter: {<<: *b, a: 9}\nbefore: {a: 9, <<: *b}\nmany: {<<: [{a: 0}, *b]}\n---\n",
		"\uFEFF---\r\nprobe:\r\n  httpGet: null\r\n  exec: {}\r\ntop:\r\n")
}

func TestVariablesHaveTheSameTypesAsValues(t *testing.T) {
	list := "\n  - " + strings.Join(ambiguousScalars, "\n  - ")
	inputs := loadShopInputs(t,
		fileSet{"cairn.yaml": "vars:\n  all:" + list, shopValuesFile: "actual: ${vars.all}\nexpected:" + list})
	if !reflect.DeepEqual(inputs.Values["actual"], inputs.Values["expected"]) {
		t.Errorf("the variable is %v, expected %v", inputs.Values["actual"], inputs.Values["expected"])
	}
}

func TestRandomValuesFilesMergeAsInHelm(t *testing.T) {
	random := rand.New(rand.NewPCG(42, 44))
	var generateValue func(depth int) string
	generateValue = func(depth int) string {
		switch choice := random.IntN(6); {
		case depth == 0 || choice == 0:
			return ambiguousScalars[random.IntN(len(ambiguousScalars))]
		case choice == 1:
			return "[" + generateValue(depth-1) + "]"
		}
		var entries []string
		for _, i := range random.Perm(4)[:random.IntN(5)] {
			entries = append(entries, []string{"a", "b.c", "yes", "7"}[i]+": "+generateValue(depth-1))
		}
		return "{" + strings.Join(entries, ", ") + "}"
	}
	valuesFiles := make([]string, 4)
	for i := range valuesFiles {
		for _, key := range random.Perm(400)[:300] {
			valuesFiles[i] += fmt.Sprintf("case%d: %s\n", key, generateValue(3))
		}
	}
	assertValuesMatchHelm(t, valuesFiles...)
}
