package chart

import (
	"bytes"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/charttest"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/e2e/chartserver"
)

func TestMain(m *testing.M) {
	log.SetOutput(io.Discard) // Helm logs warnings about values.
	os.Exit(m.Run())
}

func buildArchive(files charttest.Files) string { return string(chartserver.PackageChart(files)) }

// declareDependencies returns the Chart.yaml of the chart app. Each of dependencies is a YAML map.
func declareDependencies(dependencies ...string) charttest.Files {
	line := "dependencies: [" + strings.Join(dependencies, ", ") + "]"
	return charttest.Files{"Chart.yaml": charttest.FormatMetadata("app", "1.0.0", line)}
}

func loadLocalChart(t testing.TB, store *Store, directory string) (*Chart, error) {
	source, err := store.LoadLocalSource(tree.FromDir(directory), ".")
	if err != nil {
		return nil, err
	}
	return store.Load(t.Context(), source)
}

func loadChart(t testing.TB, files charttest.Files) *Chart {
	t.Helper()
	chart, err := loadLocalChart(t, NewStore(Options{}), files.WriteTempDir(t))
	charttest.RequireNoError(t, err)
	return chart
}

func renderChart(t testing.TB, files charttest.Files, request engine.Request) (*engine.Rendered, error) {
	t.Helper()
	return NewStore(Options{}).Render(t.Context(), loadChart(t, files), request)
}

func startServer(t testing.TB, charts ...charttest.Files) *chartserver.Server {
	t.Helper()
	server := chartserver.Start()
	t.Cleanup(server.Close)
	for _, files := range charts {
		publishChart(t, server, files)
	}
	return server
}

func publishChart(t testing.TB, server *chartserver.Server, files charttest.Files) {
	t.Helper()
	_, err := server.Add(chartserver.PackageChart(files))
	charttest.RequireNoError(t, err)
}

func runHelm(t testing.TB, args ...string) string {
	t.Helper()
	home := t.TempDir()
	command := exec.CommandContext(t.Context(), "helm", args...)
	command.Env = []string{"HOME=" + home, "KUBECONFIG=" + filepath.Join(home, "none")}
	var stderr bytes.Buffer
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("helm %s (make test puts helm on PATH): %v\n%s", args[0], err, &stderr)
	}
	return string(output)
}

// formatAsHelmTemplate returns rendered in the output format of helm template.
func formatAsHelmTemplate(rendered *engine.Rendered) string {
	text := strings.TrimSpace(rendered.Manifest) + "\n"
	for _, hook := range rendered.Hooks {
		text += "---\n# Source: " + hook.Path + "\n" + hook.Manifest + "\n"
	}
	return text
}
