package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// runCLI executes commandLine, and asserts that its combined output contains each of expectedSubstrings.
func runCLI(t *testing.T, commandLine string, expectedSubstrings ...string) (string, error) {
	t.Helper()
	var output strings.Builder
	root := newRootCommand()
	root.SetArgs(strings.Fields(commandLine))
	root.SetOut(&output)
	root.SetErr(&output)
	err := root.ExecuteContext(t.Context())
	for _, expected := range expectedSubstrings {
		if !strings.Contains(output.String(), expected) {
			t.Errorf("cairn %s: expected %q in:\n%s\n%v", commandLine, expected, &output, err)
		}
	}
	return output.String(), err
}

// setUpRepository runs `cairn init` in a subdirectory of a new git working tree, commits the result, and makes that
// subdirectory the working directory.
func setUpRepository(t *testing.T) {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	t.Chdir(t.TempDir())
	if _, err := runCLI(t, "init deploy", filepath.Join("deploy", "cairn.yaml")); err != nil {
		t.Fatal(err)
	}
	for _, args := range []string{"init -q", "add .", "-c user.name=Test -c user.email=test@example.test commit -qm Start"} {
		if output, err := exec.CommandContext(t.Context(), "git", strings.Fields(args)...).CombinedOutput(); err != nil {
			t.Fatalf("git %s: %v\n%s", args, err, output)
		}
	}
	t.Chdir("deploy")
}

func writeFile(t *testing.T, path, content string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
}
