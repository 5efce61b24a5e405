package preview

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func checkDirectory(t *testing.T, directory string) *Report {
	return must(must(Open(Options{Directory: directory})).Check(t.Context()))
}

func cloneRepository(t *testing.T, origin string, flags ...string) string {
	directory := t.TempDir()
	runCommand(t, directory, "git", slices.Concat([]string{"clone", "-q"}, flags, []string{"file://" + origin, "."})...)
	return directory
}

// lineEndingRepository is a repository whose objects show the line endings of a chart's file.
var lineEndingRepository = newShopRepository(formatConfigMap(`a: {{ .Files.Get "a.conf" | quote }}`)).
	merge(files{"charts/app/a.conf": "one\n"})

func TestLineEndingsAreNormalizedAsInGit(t *testing.T) {
	for name, testCase := range map[string]struct {
		repository         files
		autocrlf, expected string
	}{
		"autocrlf":            {lineEndingRepository, "true", "+     two\n"},
		"eol":                 {lineEndingRepository.merge(files{".gitattributes": "* eol=crlf"}), "false", "+     two\n"},
		"text=auto":           {lineEndingRepository.merge(files{".gitattributes": "* text=auto"}), "false", "+     two\n"},
		"no conversion":       {lineEndingRepository, "false", `"two\r\n"`},
		"-text":               {lineEndingRepository.merge(files{".gitattributes": "*.conf -text"}), "true", `"two\r\n"`},
		"committed with CRLF": {lineEndingRepository.merge(files{"charts/app/a.conf": "one\r\n"}), "true", `"two\r\n"`},
	} {
		t.Run(name, func(t *testing.T) {
			directory := cloneRepository(t, testCase.repository.commitToGit(t), "-c", "core.autocrlf="+testCase.autocrlf)
			assertContains(t, diffDirectory(t, directory).FormatSummary(), "No changes.")
			assertContains(t, diffDirectory(t, files{"charts/app/a.conf": "two\r\n"}.writeTo(t, directory)).FormatMarkdown(),
				testCase.expected)
		})
	}
}

func TestIgnoredFilesAreSkippedAndReported(t *testing.T) {
	directory := files{
		".gitignore":                       "*.dec.yaml\n.DS_Store\nnode_modules/\nvalues.yaml\n",
		"apps/shop/manifests/key.dec.yaml": formatManifest("v1", "ConfigMap", "key", "data: {a: hunter2}"),
		"charts/app/.DS_Store":             "",
		"node_modules/a/release.yaml":      "",
	}.writeTo(t, newShopRepository(formatConfigMap("a: {{ .Values.a }}")).
		merge(files{"apps/shop/values.yaml": "a: tracked"}).commitToGit(t))
	assertContains(t, diffDirectory(t, directory).FormatSummary(), "No changes.")
	assertContains(t, must(must(Open(Options{Directory: directory})).RenderManifests(t.Context(), "shop", false)).YAML,
		"a: tracked", absent("hunter2"))
	report := checkDirectory(t, directory)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "^apps/shop/manifests: git ignores", "^apps/shop/manifests/key.dec.yaml: git ignores")

	report = checkDirectory(t, newShopRepository("").merge(files{".gitignore": "charts/"}).commitToGit(t))
	assertFindings(t, report.Errors, "^apps/shop/release.yaml:1: .*charts/app")
	assertFindings(t, report.Notes, "^charts: git ignores")
}

func TestAnIgnoredFileThatIsNotYAMLIsReportedOnlyIfItsAbsenceCausesAnError(t *testing.T) {
	repository := newShopRepository("").merge(files{".gitignore": "*.log\nChart.lock", "charts/app/build.log": "", "app.log": ""})
	report := checkDirectory(t, repository.merge(files{"apps/other/release.yaml": "app.log: 1"}).commitToGit(t))
	assertFindings(t, report.Notes)

	const dependencies = "dependencies: [{name: db, repository: 'http://127.0.0.1', version: %s}]"
	report = checkDirectory(t, newShopRepository("").merge(files{
		".gitignore":            "*.log\nChart.lock",
		"app.log":               "",
		"charts/app/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n" + fmt.Sprintf(dependencies, "1.x"),
		"charts/app/Chart.lock": fmt.Sprintf(dependencies, "1.0.0"),
	}).commitToGit(t))
	assertFindings(t, report.Notes, "^charts/app/Chart.lock: git ignores")

	report = checkDirectory(t, newShopRepository("").merge(files{
		".gitignore":                       "config.tpl",
		"charts/app/templates/config.tpl":  "",
		"charts/app/templates/import.yaml": `{{ include (print $.Template.BasePath "/config.tpl") . }}`,
	}).commitToGit(t))
	assertFindings(t, report.Notes, "^charts/app/templates/config.tpl: git ignores")
}

func TestAnEntirelyIgnoredDirectoryIsReadFromDisk(t *testing.T) {
	directory := newShopRepository(`{{ fail "reached" }}`).
		writeTo(t, filepath.Join(files{".gitignore": "scratch"}.commitToGit(t), "scratch"))
	assertFindings(t, checkDirectory(t, directory).Errors, "reached")
}

func TestWithoutGitAllFilesAreReadWithANote(t *testing.T) {
	directory := newShopRepository("").merge(files{".gitignore": "charts/"}).commitToGit(t)
	t.Setenv("PATH", t.TempDir())
	report := checkDirectory(t, directory)
	assertFindings(t, report.Errors)
	assertFindings(t, report.Notes, "files that git ignores were checked too, because listing them failed: .*not found")
}

func TestAChartInASubmoduleIsRejected(t *testing.T) {
	directory := files{"cairn.yaml": "", "apps/shop/release.yaml": "chart: /vendor/charts/app"}.commitToGit(t)
	runCommand(t, directory, "git", "clone", "-q", newShopRepository("").commitToGit(t), "vendor")
	assertFindings(t, checkDirectory(t, directory).Errors, "is a git submodule")
	runCommand(t, directory, "git", "add", "vendor")
	assertFindings(t, checkDirectory(t, directory).Errors, "is a git submodule")
}

func TestAFileInLFSOrGitCryptIsRejected(t *testing.T) {
	directory := newShopRepository("").commitToGit(t)
	for _, filter := range []string{"lfs", "git-crypt"} {
		files{
			".gitattributes":        "values.yaml filter=" + filter,
			"apps/shop/values.yaml": "a: b",
			"unused/values.yaml":    "",
		}.writeTo(t, directory)
		assertFindings(t, checkDirectory(t, directory).Errors, "^apps/shop/values.yaml: .*Git LFS or git-crypt")
	}
}

func TestEachKindOfCloneGivesTheSameDiff(t *testing.T) {
	nestedRepository := files{"other/a.yaml": ""}
	for name, text := range newShopRepository(formatConfigMap("a: {{ .Values.a }}")) {
		nestedRepository["déploy [1]/"+name] = text
	}
	origin := nestedRepository.commitToGit(t)
	linked := filepath.Join(t.TempDir(), "linked")
	runCommand(t, origin, "git", "worktree", "add", "-q", linked)
	sparse := cloneRepository(t, origin, "--sparse")
	runCommand(t, sparse, "git", "sparse-checkout", "add", "--skip-checks", "déploy [1]")
	for _, workTreeRoot := range []string{origin, linked, cloneRepository(t, origin, "--depth=1"), sparse} {
		directory := files{"apps/shop/values.yaml": "a: two"}.writeTo(t, filepath.Join(workTreeRoot, "déploy [1]"))
		if err := os.Mkdir(filepath.Join(directory, "clusters"), 0o755); err != nil { // Git does not track empty directories.
			t.Fatal(err)
		}
		assertContains(t, diffDirectory(t, directory).FormatMarkdown(),
			"0 added, 1 changed, 0 removed", "+   a: two", absent("**error**"))
	}
}

func TestASparseCheckoutThatOmitsYAMLIsRejected(t *testing.T) {
	_, err := Open(Options{Directory: cloneRepository(t, newShopRepository("").commitToGit(t), "--sparse")})
	assertContains(t, fmt.Sprint(err), "sparse checkout does not include apps/shop/release.yaml")
}
