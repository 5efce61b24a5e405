package redact

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestLineMasksSerializedObjectsAndPreservesTheCause(t *testing.T) {
	for input, expected := range map[string]string{
		`cannot patch "db" with kind Secret: patch: Invalid value: ` +
			`"{\"data\":{\"a\":\"R2Vu\",\"b\":\"!\"}}": ` +
			`illegal base64 data at input byte 0`: `cannot patch "db" with kind Secret: patch: Invalid value: _: ` +
			`illegal base64 data at input byte 0`,

		`Invalid value: "map[data:map[a:R2Vu b:1]]": cannot convert`:                `Invalid value: _: cannot convert`,
		`Invalid value: {"a":"x}\"y"}: immutable, and {"b":[{"c":1}]}: too`:         `Invalid value: _: immutable, and _: too`,
		`Invalid value: core.Spec{Env:[]core.Var{core.Var{Value:"}x"}}}: immutable`: `Invalid value: core.Spec_: immutable`,
		`got map[string]interface {}{"a":"gen"}, no`:                                `got map[string]interface {}_, no`,
		`expected string, got &value.valueUnstructured{Value:4711}`:                 `expected string, got &value.valueUnstructured_`,
		`bad map[a:x]y b:gen] here`:                                                 `bad _ here`,
		`bad {Name:db Password:x}y} here`:                                           `bad _ here`,
		`patch [{"op":"add","value":"gen"}] failed`:                                 `patch [_] failed`,
		"body {\n  \"a\": \"gen\"\n} failed":                                        `body _ failed`,
		`data [103 101 110 101 114 97 116 101 100] failed`:                          `data _ failed`,
		`truncated {"a":{"b":"c"},"d":"gen`:                                         `truncated _`,
		`truncated map[a:map[b:c] d:gen`:                                            `truncated _`,
	} {
		if actual := New().RedactLine(input, 0); actual != strings.ReplaceAll(expected, "_", Mask) {
			t.Errorf("%s\n actual %s\nexpected %s", input, actual, expected)
		}
	}
}

func TestLinePreservesBracesThatAreNotSerializedObjects(t *testing.T) {
	for _, input := range []string{
		`values.yaml:3: ${vars.domain} is undefined in "x-{{ .Values.a }}"`,
		`path "{.data.nodeRole}" found nothing; write drift: {mode: warn}`,
		`cannot unmarshal string into Go value of type map[string]interface {}`,
		`nil pointer evaluating interface {}.host at spec.containers[0].env[name=A]`,
	} {
		if actual := New().RedactLine(input, 0); actual != input {
			t.Errorf("actual %[2]s, expected the unchanged input %[1]s", input, actual)
		}
	}
}

func TestUnknownSecretsAreMaskedInEverySerializationFormat(t *testing.T) {
	type object struct{ Data map[string]any }
	random := rand.New(rand.NewPCG(5, 5))
	for range 500 {
		generateNoise := func() string { return generateText(random, `{}[]"\: a`, random.IntN(6)) }
		data := map[string]any{
			"a": generateNoise() + "HIDDEN" + generateNoise(),
			"b": []any{map[string]any{"c": generateNoise() + "HIDDEN"}},
		}
		asJSON, _ := json.Marshal(data)
		for _, serialized := range []string{
			string(asJSON), fmt.Sprintf("%q", asJSON), fmt.Sprintf("%q", fmt.Sprintf("bad %q", asJSON)),
			fmt.Sprint(data), fmt.Sprintf("%q", fmt.Sprint(data)), fmt.Sprintf("%#v", data),
			fmt.Sprint(&object{data}), fmt.Sprintf("%+v", object{data}), fmt.Sprintf("%#v", &object{data}),
		} {
			actual := New().RedactLine("failed: "+serialized+": why", 0)
			if strings.Contains(actual, "HIDDEN") || !strings.HasPrefix(actual, "failed: ") {
				t.Fatalf("%s became %s, expected the prefix \"failed: \" and no HIDDEN", serialized, actual)
			}
		}
	}
}

func TestLineRemovesControlCharactersAndTruncatesAfterMasking(t *testing.T) {
	redactor := newRedactorWith("correct horse battery", `pre{"x":1}post`, `{"user":`)
	for _, testCase := range []struct {
		input    string
		maxRunes int
		expected string
	}{
		{" a\r\n\tb\x1b[0m\u2028c\u202ed\n", 0, "a b [0m c d"},
		{"ééééé", 5, "ééééé"},
		{"éééééé", 5, "éééé…"},
		{"is correct horse battery", 12, "is [redacte…"},
		{"correct horse\n  battery", 0, Mask},
		{`pre{"x":1}post`, 0, Mask},
		{`{"user":"generated"}`, 0, Mask},
	} {
		if actual := redactor.RedactLine(testCase.input, testCase.maxRunes); actual != testCase.expected {
			t.Errorf("%q: actual %q, expected %q", testCase.input, actual, testCase.expected)
		}
	}
	random := rand.New(rand.NewPCG(6, 6))
	fragments := []string{"{", "}", "[", "]", "map[", `"`, `\`, "&", "A", ":", "\n", "\xff", "interface {}"}
	for range 20000 {
		var input string
		for range random.IntN(12) {
			input += fragments[random.IntN(len(fragments))]
		}
		actual := redactor.RedactLine(input, 10)
		if utf8.RuneCountInString(actual) > 10 || !utf8.ValidString(actual) || strings.Contains(actual, "\n") {
			t.Fatalf("%q became %q, expected one valid UTF-8 line of at most 10 runes", input, actual)
		}
	}
}
