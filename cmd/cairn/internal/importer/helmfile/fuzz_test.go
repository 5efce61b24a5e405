package helmfile

import (
	"encoding/json"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

// FuzzImport checks that an import either writes nothing or writes a valid repository.
func FuzzImport(f *testing.F) {
	f.Add(platformHelmfile, "")
	f.Add(buildHelmfile("values: [v.yaml, {a: [1, {b: ~}]}], set: [{name: 'a[1].b', value: c}]"), "a: &a [x]\nb: *a\n")
	f.Add(buildHelmfile("secrets: [v.yaml], jsonPatches: [v.yaml]"), "sops: {mac: 'ENC[AES256_GCM,'}")
	f.Add(buildHelmfile("strategicMergePatches: [v.yaml, {1: 2}], values: [v.yaml, 3, ~]"), "---\n---\non: 1\nyes: 2\n")
	f.Add("#  Source: absent\nreleases: [~]\nrenderedvalues: {}", "")
	f.Add("releases: &r [*r]", "")
	f.Fuzz(func(t *testing.T, helmfile, values string) {
		if strings.Contains(helmfile, "..") || strings.ContainsAny(helmfile, `\!`) || absolutePathPattern.MatchString(helmfile) {
			return // The helmfile could reference a file outside the test's directory.
		}
		env := newTestEnv(t, fileMap{"helmfile.yaml": helmfile, "v.yaml": values})
		if result, err := env.runImport(Options{Cluster: "prod"}); err != nil || len(result.Releases) == 0 {
			env.assertEqual(env.dumpRepository(), "")
		} else {
			env.assertEqual(len(env.loadReleases("prod")), len(result.Releases))
		}
		entries, err := os.ReadDir(env.rootDir)
		env.requireNoError(err)
		for _, entry := range entries {
			env.assertContains("source output", entry.Name())
		}
	})
}

// FuzzStringRoundTrip checks that any string is imported unchanged, both as a key and as a value.
func FuzzStringRoundTrip(f *testing.F) {
	for _, text := range []string{
		"on", "n", "~", "<<", "=", "1e3", "0o7", "0b1", "1_000", "12:30", "2020-01-01", ".inf", "*a", "!!int 1", "a: b # c",
		"\n", "\n\nx", " a\nb", "\ta\nb\n", "a\n---\nb", "a\r\nb", "a\u0085b",
		"\u2028", "\x00\x1b", "${vars.a}", "$$${vars.", "é",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !utf8.ValidString(text) || len(text) > 100 || strings.Contains(text, "{{") || strings.Contains(text, "ENC[") {
			return // The text is not a short UTF-8 string, or looks like a template action or a SOPS value.
		}
		literal := strconv.QuoteToASCII(text)
		env := newTestEnv(t, fileMap{"helmfile.yaml": buildHelmfile("values: [{" + literal + ": [" + literal + "]}]")})
		env.requireImport(Options{})
		expected, err := json.Marshal(map[string][]string{text: {text}})
		env.requireNoError(err)
		env.assertEqual(env.getValuesJSON("any", "a"), string(expected))
	})
}

var absolutePathPattern = regexp.MustCompile(`(^|[^\w.:/])/`)
