package preview

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// The benchmarks time the cairn executable at the path in $CAIRN, from start to exit. $CHART optionally names another
// chart's directory, which must render with its default values and give each release objects of its own.

// createBenchmarkRepository commits releaseCount releases of one chart, both as a Cairn repository and as a helmfile.
func createBenchmarkRepository(b *testing.B, releaseCount int) (directory, executable string) {
	executable = os.Getenv("CAIRN")
	if executable == "" {
		b.Fatal("set CAIRN to the absolute path of the built program")
	}
	b.Setenv("XDG_CACHE_HOME", b.TempDir())
	repository := files{"cairn.yaml": "", "helmfile.yaml": "releases:\n"}
	chartDirectory := cmp.Or(os.Getenv("CHART"), "testdata/service")
	if err := filepath.WalkDir(chartDirectory, func(name string, entry os.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			repository["charts/app/"+must(filepath.Rel(chartDirectory, name))] = string(must(os.ReadFile(name)))
		}
		return err
	}); err != nil {
		b.Fatal(err)
	}
	for i := range releaseCount {
		name := fmt.Sprint("app-", i)
		repository["apps/"+name+"/release.yaml"] = "chart: /charts/app\nnamespace: " + name + "\n"
		repository["apps/"+name+"/values.yaml"] = "replicaCount: 2\npodAnnotations: {owner: " + name + "}\n"
		repository["helmfile.yaml"] += fmt.Sprintf(
			"- {name: %s, namespace: %[1]s, chart: ./charts/app, values: [apps/%[1]s/values.yaml]}\n", name)
	}
	return repository.commitToGit(b), executable
}

func BenchmarkCheckOf100ReleasesAgainstHelmfile(b *testing.B) {
	directory, executable := createBenchmarkRepository(b, 100)
	startTime := time.Now()
	rendered := runCommand(b, directory, "helmfile", "template", "--skip-deps")
	helmfileDuration := time.Since(startTime)
	if !strings.Contains(rendered, "app-99") {
		b.Fatal("helmfile did not render the releases")
	}
	for b.Loop() {
		if output := runCommand(b, directory, executable, "check"); !strings.Contains(output, "No errors in 100 releases") {
			b.Fatal(output)
		}
	}
	b.ReportMetric(helmfileDuration.Seconds(), "helmfile-s")
	b.ReportMetric(helmfileDuration.Seconds()*float64(b.N)/b.Elapsed().Seconds(), "times-as-fast")
}

func BenchmarkDiffOfOneIn1000(b *testing.B) {
	directory, executable := createBenchmarkRepository(b, 1000)
	files{"apps/app-500/values.yaml": "replicaCount: 3\n"}.writeTo(b, directory)
	for b.Loop() {
		if output := runCommand(b, directory, executable, "diff", "--base", "HEAD"); !strings.Contains(output,
			"0 added, 1 changed, 0 removed") {
			b.Fatal(output)
		}
	}
}
