package spec

import (
	"strings"
	"testing"
)

func FuzzFiles(f *testing.F) {
	filePaths := []string{"cairn.yaml", "clusters/prod.yaml", shopReleaseFile, shopValuesFile, shopManifestFile}
	for _, seed := range []string{
		"", "a: &a [*a]", "a: &a {<<: *a}", "? [a]\n: b", "\xff\xfea", "%YAML 1.1\n---\na: 1", "a: !!binary JHt2YXJzLng=",
		"version: 1\ntiers: [apps]\nvars: {a: {b: [1]}}\nremove: [x]",
		"vars: {a: {from: a/b/c, path: '{.a[?(@.b==\"c\")].d}'}}\n" +
			"windows: [{cron: '0 9 * * 1', for: 1h, tiers: [apps]}]\nagent: {replicas: 1}",
		ociRelease + "needs: [shop]\nvalues: [../x]\nclusters: {prod: {drift: {ignore: [{paths: [/a]}]}}}\n" +
			"patches: [{target: {kind: A}, patch: {a: 1}}]",
		configMap + "data: {'${vars.a}': '$${vars.b}'}\n---\nkind: List\nitems: [{}]",
	} {
		for i := range filePaths {
			f.Add(uint8(i), seed)
		}
	}
	f.Fuzz(func(t *testing.T, fileIndex uint8, text string) {
		if strings.HasPrefix(text, "\x00") {
			text = " " + text // A leading NUL would select one of the special entries of fileSet.
		}
		repo := baseFiles.withFiles(fileSet{
			"cairn.yaml":                             "vars: {a: 1}",
			filePaths[int(fileIndex)%len(filePaths)]: text,
		}).loadRepo(t)
		for _, validationError := range repo.ListValidationErrors() {
			if validationError.File == "" || validationError.Message == "" || strings.Contains(validationError.Error(), "\n") {
				t.Errorf("malformed validation error: %#v", validationError)
			}
		}
		if len(repo.Releases)+len(repo.ListValidationErrors()) == 0 && !strings.Contains(text, "only") {
			t.Error("the release was omitted without a validation error")
		}
		for _, release := range repo.Releases {
			if _, err := release.BuildInputs(nil); err == nil && len(release.ValidationErrors) > 0 {
				t.Error("an invalid release has inputs")
			}
		}
	})
}

func FuzzReferences(f *testing.F) {
	for _, seed := range []string{
		"", "${vars.a}", "a${vars.b-c}$${vars.d}", "$$${vars.a}", "${vars.", "${vars.${vars.a}}", "${X} {{ y }}",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		escapeReferences := func(text string) string { return strings.ReplaceAll(text, referencePrefix, "$"+referencePrefix) }
		tokens, err := tokenizeReferences(escapeReferences(text))
		if actual, _ := new(substituter).joinTokens(tokens); err != nil || actual != text {
			t.Errorf("after escaping and substitution the text is %q, error %v; expected %q", actual, err, text)
		}
		if tokens, err = tokenizeReferences(text); err != nil {
			return
		}
		var reassembled strings.Builder
		for _, token := range tokens {
			if token.isVariable {
				reassembled.WriteString(referencePrefix + token.text + "}")
			} else {
				reassembled.WriteString(escapeReferences(token.text))
			}
		}
		if reassembled.String() != text {
			t.Errorf("the tokens %v reassemble to %q, expected %q", tokens, reassembled.String(), text)
		}
	})
}
