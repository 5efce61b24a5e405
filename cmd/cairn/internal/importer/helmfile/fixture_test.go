package helmfile

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// fileMap holds file contents by path.
type fileMap = map[string]string

// testEnv is a temporary directory with the helmfile's files in source/ and the imported repository in output/.
type testEnv struct {
	*testing.T
	rootDir     string
	ageIdentity *age.HybridIdentity
}

// echoChart is a chart that renders its values as JSON.
var echoChart = fileMap{
	"source/echo/Chart.yaml":         "apiVersion: v2\nname: echo\nversion: 1.0.0\n",
	"source/echo/templates/all.yaml": "kind: Echo\napiVersion: v1\nmetadata: {name: echo}\nvalues: {{ toJson .Values }}\n",
}

// buildHelmfile returns a helmfile with one release of echoChart, named "a", with extraFields added.
func buildHelmfile(extraFields string) string {
	return "releases:\n- {name: a, namespace: ns, chart: ./echo, " + extraFields + "}\n"
}

// newTestEnv writes echoChart and sourceFiles, whose paths are relative to source/.
func newTestEnv(t *testing.T, sourceFiles fileMap) *testEnv {
	env := &testEnv{T: t, rootDir: t.TempDir()}
	identity, err := age.GenerateHybridIdentity()
	env.requireNoError(err)
	env.ageIdentity = identity
	env.writeFiles(echoChart)
	for name, content := range sourceFiles {
		env.writeFiles(fileMap{"source/" + name: content})
	}
	return env
}

func (e *testEnv) requireNoError(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *testEnv) resolvePath(name string) string { return filepath.Join(e.rootDir, name) }

func (e *testEnv) writeFiles(files fileMap) {
	for name, content := range files {
		e.requireNoError(os.MkdirAll(filepath.Dir(e.resolvePath(name)), 0o700))
		e.requireNoError(os.WriteFile(e.resolvePath(name), []byte(content), 0o600))
	}
}

// runCommand runs program in source/, with the test secret "hunter2" in $TOKEN, and returns its standard output.
func (e *testEnv) runCommand(program string, args ...string) string {
	e.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir = e.resolvePath("source")
	cmd.Stderr = &stderr
	cmd.Env = append(os.Environ(),
		"HOME="+e.rootDir, "XDG_CACHE_HOME="+e.rootDir, "XDG_CONFIG_HOME="+e.rootDir, "KUBECONFIG="+e.resolvePath("none"),
		"HELMFILE_UPGRADE_NOTICE_DISABLED=1", "SOPS_AGE_KEY="+e.ageIdentity.String(), "TOKEN=hunter2")
	output, err := cmd.Output()
	if err != nil {
		e.Fatalf("%s (which `make test` puts on PATH): %v\n%s", cmd, err, &stderr)
	}
	return string(output)
}

func (e *testEnv) encryptFile(name string, extraFlags ...string) {
	args := append([]string{"encrypt", "--in-place", "--age", e.ageIdentity.Recipient().String()}, extraFlags...)
	e.runCommand("sops", append(args, name)...)
}

// runHelmfileBuild saves the output of `helmfile build` outside the helmfile's directory, and returns its path.
func (e *testEnv) runHelmfileBuild(outputName string, extraFlags ...string) string {
	e.writeFiles(fileMap{outputName: e.runCommand("helmfile", append([]string{"build"}, extraFlags...)...)})
	return e.resolvePath(outputName)
}

// runImport imports into output/. options.File is relative to source/, and defaults to helmfile.yaml.
func (e *testEnv) runImport(options Options) (*Result, error) {
	options.Dir = e.resolvePath("output")
	if options.File == "" {
		options.File = "helmfile.yaml"
	}
	if !filepath.IsAbs(options.File) {
		options.File = e.resolvePath("source/" + options.File)
	}
	return Import(options)
}

var severityNames = map[Severity]string{SeveritySkipped: "skipped", SeverityPaused: "paused", SeverityInfo: "info"}

// requireImport calls runImport, fails the test on an error, and returns one line per diagnostic.
func (e *testEnv) requireImport(options Options) string {
	e.Helper()
	result, err := e.runImport(options)
	e.requireNoError(err)
	var lines strings.Builder
	for _, diagnostic := range result.Diagnostics {
		fmt.Fprintf(&lines, "%s %s: %s\n", severityNames[diagnostic.Severity], diagnostic.Subject, diagnostic.Message)
	}
	return lines.String()
}

// loadReleases loads and decrypts the imported repository as the agent of cluster does, and returns its releases by name.
func (e *testEnv) loadReleases(cluster string) map[string]*spec.Release {
	e.Helper()
	keys, err := sops.ParseKeys("key", []byte(e.ageIdentity.String()))
	e.requireNoError(err)
	loader := spec.Loader{Decrypt: func(ctx context.Context, data []byte) ([]byte, error) {
		plaintext, err := keys.Decrypt(ctx, data)
		return plaintext.YAML, err
	}}
	repo, err := loader.Load(e.Context(), tree.FromDir(e.resolvePath("output")), ".", cluster)
	if err != nil {
		e.Fatal(err)
	}
	for _, validationError := range repo.ListValidationErrors() {
		e.Fatal(validationError)
	}
	releases := map[string]*spec.Release{}
	for _, release := range repo.Releases {
		releases[release.Name] = release
	}
	return releases
}

// getValuesJSON returns the merged values of an imported release.
func (e *testEnv) getValuesJSON(cluster, releaseName string) string {
	e.Helper()
	inputs, err := e.loadReleases(cluster)[releaseName].BuildInputs(nil)
	e.requireNoError(err)
	valuesJSON, err := json.Marshal(inputs.Values)
	e.requireNoError(err)
	return string(valuesJSON)
}

// dumpRepository returns the path and the content of every file in output/.
func (e *testEnv) dumpRepository() string {
	var dump strings.Builder
	_ = fs.WalkDir(os.DirFS(e.resolvePath("output")), ".", func(name string, _ fs.DirEntry, _ error) error {
		if data, err := os.ReadFile(e.resolvePath("output/" + name)); err == nil {
			fmt.Fprintf(&dump, "== %s\n%s", name, data)
		}
		return nil
	})
	return dump.String()
}

// assertEqual compares the fmt.Sprint output of actual and expected.
func (e *testEnv) assertEqual(actual, expected any) {
	e.Helper()
	if fmt.Sprint(actual) != fmt.Sprint(expected) {
		e.Errorf("expected %v\nactual   %v", expected, actual)
	}
}

// assertContains asserts that fmt.Sprint(actual) contains each of expectedSubstrings. A substring that is
// wrapped in absent must not occur instead.
func (e *testEnv) assertContains(actual any, expectedSubstrings ...string) {
	e.Helper()
	for _, expected := range expectedSubstrings {
		substring, mustBeAbsent := strings.CutPrefix(expected, absentPrefix)
		if strings.Contains(fmt.Sprint(actual), substring) == mustBeAbsent {
			e.Errorf("expected the presence of %q to be %t in:\n%v", substring, !mustBeAbsent, actual)
		}
	}
}

const absentPrefix = "!"

// absent marks an expected substring as one that the text must not contain.
func absent(substring string) string { return absentPrefix + substring }
