package scaffold

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/cmd/cairn/internal/preview"
)

var schemaCommentPattern = regexp.MustCompile(`^# yaml-language-server: \$schema=(.*)`)

func TestNewRepositoryPassesCheckAndMatchesItsSchemas(t *testing.T) {
	outputDir := filepath.Join(t.TempDir(), "new")
	names := mustSucceed(WriteRepository(outputDir))
	report := mustSucceed(mustSucceed(preview.Open(preview.Options{Directory: outputDir})).Check(t.Context()))
	if report.ReleaseCount != 2 || len(report.Errors)+len(report.Notes) > 0 {
		t.Errorf("expected 2 releases and no findings, actual %+v", report)
	}
	schemaCommentCount := 0
	for _, name := range names {
		document := mustSucceed(os.ReadFile(filepath.Join(outputDir, name)))
		match := schemaCommentPattern.FindSubmatch(document)
		if match == nil {
			continue
		}
		schemaCommentCount++
		schemaJSON := mustSucceed(os.ReadFile(filepath.Join(outputDir, filepath.Dir(name), string(match[1]))))
		if err := validateAgainstSchema(schemaJSON, document); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
	if schemaCommentCount != 4 {
		t.Errorf("expected 4 files that reference a schema, actual %d", schemaCommentCount)
	}
}

func TestWriteRepositoryDoesNotOverwriteExistingFiles(t *testing.T) {
	const existingContent = "existing"
	for _, name := range []string{"cairn.yaml", "cairn.yml", "apps/hello/values.yaml", editorSettingsPath} {
		outputDir := t.TempDir()
		existingPath := filepath.Join(outputDir, name)
		if err := os.MkdirAll(filepath.Dir(existingPath), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(existingPath, []byte(existingContent), 0o644); err != nil {
			t.Fatal(err)
		}
		writtenFiles, err := WriteRepository(outputDir)
		switch {
		case string(mustSucceed(os.ReadFile(existingPath))) != existingContent:
			t.Errorf("%s was overwritten, expected it to still contain %q", name, existingContent)
		case name == editorSettingsPath:
			if err != nil || slices.Contains(writtenFiles, name) {
				t.Errorf("expected only %s to be skipped, actual files %v and error %v", name, writtenFiles, err)
			}
		case err == nil || !strings.Contains(err.Error(), existingPath) || len(mustSucceed(os.ReadDir(outputDir))) != 1:
			t.Errorf("expected an error that names %s and no new files, actual error %v", name, err)
		}
	}
}
