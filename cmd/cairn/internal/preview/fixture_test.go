package preview

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"
)

// must returns value, and panics if err is not nil.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// files maps paths to contents. writeTo removes a path whose content is the constant deleted.
type files map[string]string

const deleted = "(deleted)"

func (f files) merge(overrides files) files {
	merged := maps.Clone(f)
	maps.Copy(merged, overrides)
	return merged
}

func (f files) writeTo(t testing.TB, directory string) string {
	t.Helper()
	for name, text := range f {
		file := filepath.Join(directory, name)
		err := os.MkdirAll(filepath.Dir(file), 0o755)
		if text == deleted {
			err = os.RemoveAll(file)
		} else if err == nil {
			err = os.WriteFile(file, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return directory
}

func (f files) openWorkspace(t *testing.T) *Workspace {
	return must(Open(Options{Directory: f.writeTo(t, t.TempDir())}))
}

var ageIdentity = must(age.GenerateHybridIdentity())

func runCommand(t testing.TB, directory, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = directory
	command.Stderr = &stderr
	command.Env = append(os.Environ(),
		"SOPS_DISABLE_VERSION_CHECK=1", "SOPS_AGE_KEY="+ageIdentity.String(), "GIT_CONFIG_GLOBAL="+os.DevNull)
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s %v (`make test` puts it on PATH): %v\n%s%s", program, args, err, output, &stderr)
	}
	return string(output)
}

func encryptYAML(t *testing.T, text string, flags ...string) string {
	directory := files{"plain.yaml": text}.writeTo(t, t.TempDir())
	return runCommand(t, directory, "sops", append(flags, "-e", "--age", ageIdentity.Recipient().String(), "plain.yaml")...)
}

// commitToGit writes f to a new git repository with one commit, and returns its directory.
func (f files) commitToGit(t testing.TB) string {
	directory := f.writeTo(t, t.TempDir())
	runCommand(t, directory, "git", "init", "-q")
	runCommand(t, directory, "git", "add", ".")
	runCommand(t, directory, "git", "-c", "user.name=Test", "-c", "user.email=test@example.test", "-c", "gc.auto=0",
		"commit", "-qm", "Start")
	return directory
}

// newShopRepository returns a repository with the release shop, whose chart has one template.
func newShopRepository(template string) files {
	return files{
		"cairn.yaml":                  "",
		"apps/shop/release.yaml":      "chart: /charts/app\n",
		"charts/app/Chart.yaml":       "{apiVersion: v2, name: app, version: 1.0.0}",
		"charts/app/templates/a.yaml": template,
	}
}

// formatConfigMap returns a template whose data starts on line 5.
func formatConfigMap(data string) string {
	return "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: '{{ .Release.Name }}'}\ndata:\n  " + data + "\n"
}

func formatManifest(apiVersion, kind, name, body string) string {
	return "apiVersion: " + apiVersion + "\nkind: " + kind + "\nmetadata: {name: " + name + "}\n" + body + "\n"
}

// newManifestRelease returns a release that consists of one manifest file.
func newManifestRelease(directory, text string) files {
	return files{directory + "/release.yaml": "namespace: common\n", directory + "/manifests/a.yaml": text}
}

func formatWidgetCRD(versions string) string {
	return formatManifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.test",
		"spec: {group: example.test, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: "+versions+"}")
}

// assertFindings checks that each finding matches the regular expression with the same index.
func assertFindings(t *testing.T, actual []Finding, patterns ...string) {
	t.Helper()
	if len(actual) != len(patterns) {
		t.Fatalf("the findings are %v, expected %q", actual, patterns)
	}
	for i, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(actual[i].String()) {
			t.Errorf("the finding is %s, expected %s", actual[i], pattern)
		}
	}
}

// assertContains checks that text contains each of substrings. A substring that is wrapped in absent must not occur.
func assertContains(t *testing.T, text string, substrings ...string) {
	t.Helper()
	for _, expected := range substrings {
		if substring, isNegated := strings.CutPrefix(expected, absentPrefix); strings.Contains(text, substring) == isNegated {
			t.Errorf("expected %q in:\n%s", expected, text)
		}
	}
}

const absentPrefix = "!"

// absent marks an expected substring as one that the text must not contain.
func absent(substring string) string { return absentPrefix + substring }
