// Package preview implements cairn check, diff, render and graph, which need no cluster and no decryption key.
//
// It compiles and renders a working directory with the agent's code. Dummy values, called placeholders, replace the
// values that require a key or a cluster.
package preview

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/git"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

const defaultCluster = "default"

// Options configure a Workspace.
type Options struct {
	// Directory contains cairn.yaml. If it is inside a git work tree, paths and symbolic links can refer to the entire
	// work tree.
	Directory string
	// Cluster selects one cluster. The empty string selects all.
	Cluster string
	// KubeVersion is the value of .Capabilities.KubeVersion. The empty string selects Helm's default.
	KubeVersion string
	Charts      chart.Options
}

// Workspace is a working directory, which must not change while it is in use. The paths in all results are relative to
// the root of its git work tree.
type Workspace struct {
	options Options
	// root is the directory of cairn.yaml, relative to the root of the work tree.
	root     string
	workTree *revision
	// checkout is nil if every file on disk is read. gitErr is set if checkout is nil because a git command failed.
	checkout    *checkout
	gitErr      error
	charts      *chart.Store
	builtInAPIs *apiCatalog

	cacheMutex sync.Mutex
	// outputCache is keyed by a release's inputs. A key has several outputs if they depend on the cluster's APIs.
	outputCache map[string][]*renderOutput
}

// revision is the working tree or a commit.
type revision struct {
	tree     *tree.Tree
	compiler plan.Compiler
}

// Open determines which files belong to the repository. It reads none of them.
func Open(options Options) (*Workspace, error) {
	directory, err := filepath.Abs(options.Directory)
	if err == nil {
		directory, err = filepath.EvalSymlinks(directory)
	}
	if info, statErr := os.Stat(directory); err != nil || statErr != nil || !info.IsDir() {
		return nil, fmt.Errorf("%s is not a directory; specify the directory that contains cairn.yaml", options.Directory)
	}
	workTreeRoot, err := git.FindWorkTree(directory)
	isInClone := err == nil
	if !isInClone {
		workTreeRoot = directory
	}
	root, err := filepath.Rel(workTreeRoot, directory)
	if err != nil {
		return nil, err
	}
	workspace := &Workspace{
		options: options, root: filepath.ToSlash(root), charts: chart.NewStore(options.Charts),
		outputCache: map[string][]*renderOutput{},
	}
	if isInClone {
		if err := workspace.loadCheckout(workTreeRoot); err != nil {
			return nil, err
		}
	}
	files := tree.FromDir(workTreeRoot)
	if workspace.checkout != nil {
		files = tree.New(workspace.checkout, ".")
	}
	workspace.workTree = workspace.newRevision(files, sops.MaskContext)
	workspace.builtInAPIs, err = newBuiltInCatalog(options.KubeVersion)
	return workspace, err
}

// loadCheckout restricts the workspace to the files that git would commit. It does nothing if git ignores all of
// w.root, because that directory is then not part of the enclosing clone.
func (w *Workspace) loadCheckout(workTreeRoot string) error {
	var opened *checkout
	opened, w.gitErr = openCheckout(workTreeRoot)
	if w.gitErr != nil || opened.directories[w.root] == nil {
		return nil //nolint:nilerr // Check reports gitErr as a note.
	}
	for _, name := range opened.sparseExcludedFiles {
		if isYAML(name) && (w.root == "." || strings.HasPrefix(name, w.root+"/")) {
			return fmt.Errorf("the sparse checkout does not include %s, so it would be treated as deleted; "+
				"add its directory with `git sparse-checkout add`", escapeControlCharacters(name))
		}
	}
	w.checkout = opened
	return nil
}

func isYAML(name string) bool { return path.Ext(name) == ".yaml" || path.Ext(name) == ".yml" }

func (w *Workspace) newRevision(files *tree.Tree, decrypt spec.DecryptFunc) *revision {
	return &revision{files, plan.Compiler{Loader: &spec.Loader{Decrypt: decrypt}, Charts: w.charts}}
}

// ListClusters returns the names of the clusters in clusters/, or the default cluster if there are none.
func (w *Workspace) ListClusters() []string { return w.listClustersAt(w.workTree) }

func (w *Workspace) listClustersAt(revision *revision) []string {
	if names, _ := spec.ListClusters(revision.tree, w.root); len(names) > 0 { // Compilation reports the error.
		return names
	}
	return []string{defaultCluster}
}

// listSelectedClusters returns the clusters of the working tree that Options.Cluster selects.
func (w *Workspace) listSelectedClusters() []string {
	if w.options.Cluster != "" {
		return []string{w.options.Cluster}
	}
	return w.listClustersAt(w.workTree)
}

// ListReleaseNames returns the sorted names of the releases of the selected clusters.
func (w *Workspace) ListReleaseNames() []string {
	var names []string
	for _, clusterName := range w.listSelectedClusters() {
		repository, err := w.workTree.compiler.Loader.Load(context.Background(), w.workTree.tree, w.root, clusterName)
		if err != nil {
			continue
		}
		for _, release := range repository.Releases {
			names = append(names, release.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// forEachParallel calls run for each index from 0 to count-1. The concurrency exceeds the number of cores, because
// some calls wait for a download.
func forEachParallel(count int, run func(i int)) {
	const extraGoroutineCount = 4
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0) + extraGoroutineCount)
	for i := range count {
		group.Go(func() error {
			run(i)
			return nil
		})
	}
	_ = group.Wait()
}
