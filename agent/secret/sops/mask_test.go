package sops

import (
	"encoding/base64"
	"strings"
	"testing"
)

func assertMasked(t *testing.T, encrypted, expected string) string {
	t.Helper()
	actual, err := Mask([]byte(encrypted))
	requireNoError(t, err)
	expected = strings.ReplaceAll(expected, "STR", Placeholder)
	if !hasEqualDocuments(actual, must(parseDocuments([]byte(expected)))) || strings.Contains(string(actual), "ENC[") {
		t.Fatalf("actual\n%s\nexpected\n%s", actual, expected)
	}
	return string(actual)
}

func TestMaskPreservesStructureTypesAndLines(t *testing.T) {
	encrypted := newSopsCLI(t).encrypt(sampleYAML)
	for _, data := range []string{encrypted, addBOMAndCRLF(encrypted)} {
		masked := assertMasked(t, data, `{password: STR, count: 1, ratio: 1.5, enabled: false, bare: STR, day: 2000-01-01T00:00:00Z,
			empty: "", nothing: null, list: [STR, {name: STR, tags: []}], base: {key: STR}, copy: {key: STR},
			note_unencrypted: visible}`+
			"\n---\nsecond: STR")
		for _, key := range []string{"password:", "name:", "copy:", "second:"} {
			findLine := func(text string) int {
				before, _, _ := strings.Cut(text, key)
				return strings.Count(before, "\n")
			}
			if findLine(masked) != findLine(data) {
				t.Errorf("%s moved from line %d to %d", key, findLine(data), findLine(masked))
			}
		}
	}
	_, err := base64.StdEncoding.Strict().DecodeString(Placeholder)
	requireNoError(t, err)
}

func TestMaskHandlesOtherLayouts(t *testing.T) {
	cli := newSopsCLI(t)
	assertMasked(t, cli.encrypt("a: [1, x]", "--output-type", "json"), "a: [1, STR]")
	assertMasked(t, cli.encrypt("{}\n---\na: x\n"), "{}\n---\na: STR")
	assertMasked(t, cli.encrypt("a_unencrypted: |+\n  x\n\n"), `a_unencrypted: "x\n\n"`)
	assertMasked(t, strings.Replace(strings.Replace(cli.encrypt("a: 5"), "ENC", `"ENC`, 1), "]", `]"`, 1), "a: 1")
}

func TestMaskRejectsFilesThatCouldNotBeDecrypted(t *testing.T) {
	validFile := newSopsCLI(t).encrypt("a: hunter2\n")
	body, _, _ := strings.Cut(validFile, "sops:")
	_, err := Mask([]byte(body))
	assertError(t, err, "no sops block")
	_, err = Mask([]byte(strings.Replace(validFile, "type:str", "type:bytes", 1)))
	assertError(t, err, "line 1 is corrupt")
}
