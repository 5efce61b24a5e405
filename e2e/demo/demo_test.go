package main

import (
	"os"
	"strings"
	"testing"
)

func TestNonInteractiveDemoCompletesAndRemovesItsFiles(t *testing.T) {
	homeDir := t.TempDir()
	tempDir := t.TempDir()
	t.Chdir("../..")
	t.Setenv("HOME", homeDir)
	t.Setenv("TMPDIR", tempDir)
	t.Setenv("KUBECONFIG", homeDir+"/kubeconfig")

	var output strings.Builder
	const isTerminal = false
	if err := runDemo(t.Context(), &output, isTerminal); err != nil {
		t.Fatalf("runDemo returned %v, expected no error; output:\n%s", err, &output)
	}
	for _, expected := range []string{"kubelet simulator", "5 releases ready", "All steps were verified"} {
		if !strings.Contains(output.String(), expected) {
			t.Errorf("expected %q in:\n%s", expected, &output)
		}
	}
	if strings.Contains(output.String(), "\x1b") {
		t.Errorf("expected no ANSI escape sequences in the output: %q", output.String())
	}
	for _, dir := range []string{homeDir, tempDir} {
		if entries, err := os.ReadDir(dir); err != nil || len(entries) > 0 {
			t.Errorf("expected %s to be empty, actual entries: %v, error: %v", dir, entries, err)
		}
	}
}
