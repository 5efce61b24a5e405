package sops

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestOnlyANewDataKeyCountsAsReencryption(t *testing.T) {
	cli := newSopsCLI(t)
	before := cli.encrypt("a: hunter1")
	cli.writeFile("file.yaml", before)
	cli.runSops("set", "file.yaml", `["a"]`, `"hunter2"`)
	edited := must(os.ReadFile(filepath.Join(cli.directory, "file.yaml")))
	if IsReencrypted([]byte(before), edited) || IsReencrypted(nil, edited) {
		t.Error("an edit or a new file is reported as re-encryption")
	}
	if !IsReencrypted([]byte(before), []byte(cli.encrypt("a: hunter1"))) {
		t.Error("encrypting the file again is not reported as re-encryption")
	}
}

func TestChangedListsThePathsThatSopsEdited(t *testing.T) {
	cli := newSopsCLI(t)
	before := cli.encrypt(sampleYAML)
	cli.writeFile("edited.yaml", before)
	cli.runSops("set", "edited.yaml", `["base"]["key"]`, `"new"`)
	cli.runSops("set", "edited.yaml", `["added"]`, `"x"`)
	cli.runSops("unset", "edited.yaml", `["count"]`)
	after := string(must(os.ReadFile(filepath.Join(cli.directory, "edited.yaml"))))
	for _, change := range []struct {
		before, after string
		expected      []string
	}{
		{before, after, []string{"added", "base.key", "count"}},
		{before, addBOMAndCRLF(before), nil},
		{"", cli.encrypt("l:\n  # comment\n  - x\n---\nb: {}"), []string{"#2.b", "l[0]"}},
		{"a: {b: 1}\na.b: 2\nc: 1", "a: {b: 3}\na.b: 2\nc: '1'", []string{"a.b", "c"}},
	} {
		actual, err := ListChangedPaths([]byte(change.before), []byte(change.after))
		if err != nil || !slices.Equal(actual, change.expected) {
			t.Errorf("actual %q, %v, expected %q", actual, err, change.expected)
		}
	}
}
