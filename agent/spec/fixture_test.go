package spec

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/source/tree"
)

// fileSet maps the paths of a test repository to their contents.
type fileSet map[string]string

// The following contents in a fileSet produce entries that are not regular files.
const (
	// symlinkTo is followed by the target of the link.
	symlinkTo           = "\x00link:"
	submodule           = "\x00submodule"
	unreadableDirectory = "\x00unreadable"
)

const (
	ociRelease = "chart: oci://registry.test/app\nversion: 1.0.0\n"
	configMap  = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: settings\n"

	shopReleaseFile  = "apps/shop/release.yaml"
	shopValuesFile   = "apps/shop/values.yaml"
	shopManifestFile = "apps/shop/manifests/a.yaml"
)

// baseFiles is a valid repository with the clusters prod and dev, and the release shop.
var baseFiles = fileSet{"cairn.yaml": "", "clusters/prod.yaml": "", "clusters/dev.yaml": "", shopReleaseFile: ociRelease}

// fakeStore is a content-addressed object store, like that of Git. It counts the calls of its methods.
type fakeStore struct {
	directories          map[string][]tree.Entry
	blobs                map[string]string
	listCount, readCount int
}

func (s *fakeStore) List(id string) ([]tree.Entry, error) {
	s.listCount++
	if entries, ok := s.directories[id]; ok {
		return slices.Clone(entries), nil
	}
	return nil, errors.New("object not found")
}

func (s *fakeStore) Read(id string) ([]byte, error) {
	s.readCount++
	return []byte(s.blobs[id]), nil
}

// addDirectory stores files as a directory, and returns its ID.
func (s *fakeStore) addDirectory(files fileSet) string {
	var entries []tree.Entry
	subdirectories := map[string]fileSet{}
	for name, content := range files {
		if directory, subpath, ok := strings.Cut(name, "/"); ok {
			if subdirectories[directory] == nil {
				subdirectories[directory] = fileSet{}
			}
			subdirectories[directory][subpath] = content
			continue
		}
		entry := tree.Entry{Name: name, ID: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
		switch {
		case strings.HasPrefix(content, symlinkTo):
			entry.Kind = tree.Symlink
			content = strings.TrimPrefix(content, symlinkTo)
		case content == submodule:
			entry.Kind = tree.Submodule
		case content == unreadableDirectory:
			entry.Kind = tree.Dir
		}
		s.blobs[entry.ID] = content
		entries = append(entries, entry)
	}
	for name, subdirectory := range subdirectories {
		entries = append(entries, tree.Entry{Name: name, Kind: tree.Dir, ID: s.addDirectory(subdirectory)})
	}
	slices.SortFunc(entries, func(a, b tree.Entry) int { return strings.Compare(a.Name, b.Name) })
	id := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, entries)))
	s.directories[id] = entries
	return id
}

func (f fileSet) buildTree() (*tree.Tree, *fakeStore) {
	store := &fakeStore{directories: map[string][]tree.Entry{}, blobs: map[string]string{}}
	return tree.New(store, store.addDirectory(f)), store
}

// withFiles returns a copy of f in which overrides are added or replaced.
func (f fileSet) withFiles(overrides fileSet) fileSet {
	merged := maps.Clone(f)
	maps.Copy(merged, overrides)
	return merged
}

// loadRepo loads f for the cluster prod, without a decryption key.
func (f fileSet) loadRepo(t testing.TB) *Repo {
	t.Helper()
	return f.loadRepoWith(t, &Loader{})
}

// loadRepoWith loads f for the cluster prod.
func (f fileSet) loadRepoWith(t testing.TB, loader *Loader) *Repo {
	t.Helper()
	fileTree, _ := f.buildTree()
	return loadTree(t, loader, fileTree, ".", "prod")
}

func loadTree(t testing.TB, loader *Loader, fileTree *tree.Tree, root, cluster string) *Repo {
	t.Helper()
	repo, err := loader.Load(t.Context(), fileTree, root, cluster)
	if err != nil {
		t.Fatal(err)
	}
	return repo
}

// requireValid fails the test if repo has a validation error, and otherwise returns repo.
func requireValid(t *testing.T, repo *Repo) *Repo {
	t.Helper()
	if validationErrors := repo.ListValidationErrors(); len(validationErrors) > 0 {
		t.Fatalf("the validation errors are %v, expected none", validationErrors)
	}
	return repo
}

func getRelease(t *testing.T, repo *Repo, name string) *Release {
	t.Helper()
	for _, release := range repo.Releases {
		if release.Name == name {
			return release
		}
	}
	t.Fatalf("release %s not found; validation errors: %v", name, repo.ListValidationErrors())
	return nil
}

// joinReleaseNames returns the names of the releases, separated by spaces.
func joinReleaseNames(repo *Repo) string {
	var names []string
	for _, release := range repo.Releases {
		names = append(names, release.Name)
	}
	return strings.Join(names, " ")
}

// loadShopRelease returns the release shop of baseFiles with overrides, which must be a valid repository.
func loadShopRelease(t *testing.T, overrides fileSet) *Release {
	t.Helper()
	return getRelease(t, requireValid(t, baseFiles.withFiles(overrides).loadRepo(t)), "shop")
}

func loadShopInputs(t *testing.T, overrides fileSet) Inputs {
	t.Helper()
	return getInputs(t, loadShopRelease(t, overrides), nil)
}

func getInputs(t *testing.T, release *Release, liveValues map[string]any) Inputs {
	t.Helper()
	inputs, err := release.BuildInputs(liveValues)
	if err != nil {
		t.Fatal(err)
	}
	return inputs
}

// errorCase is a set of overrides for baseFiles, and the pattern of the one validation error that they cause.
type errorCase struct {
	overrides fileSet
	expected  string
}

// assertErrors requires one pattern for each validation error. A pattern must match a prefix of the error's
// text, and * in it matches any substring.
func assertErrors(t *testing.T, actual []ValidationError, patterns ...string) {
	t.Helper()
	if len(actual) != len(patterns) {
		t.Fatalf("expected %d validation errors, actual %d: %q", len(patterns), len(actual), actual)
	}
	for i, pattern := range patterns {
		fragments := strings.Split(pattern, "*")
		remainder, ok := strings.CutPrefix(actual[i].Error(), fragments[0])
		for _, fragment := range fragments[1:] {
			if ok {
				_, remainder, ok = strings.Cut(remainder, fragment)
			}
		}
		if !ok {
			t.Errorf("\nexpected %s\nactual   %s", pattern, actual[i].Error())
		}
	}
}

func assertJSON(t *testing.T, actual any, expected string) {
	t.Helper()
	if data, err := json.Marshal(actual); err != nil || string(data) != expected {
		t.Errorf("\nexpected %s\nactual   %s (error: %v)", expected, data, err)
	}
}

// runCommand runs program in directory, and returns its standard output.
func runCommand(t *testing.T, directory, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir = directory
	command.Stderr = &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("%s, which `make test` adds to PATH: %v\n%s", program, err, &stderr)
	}
	return string(output)
}
