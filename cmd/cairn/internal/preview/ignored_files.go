package preview

import (
	"context"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

// ignoredFileCheck finds the paths that git ignores and that a user may expect the agent to read: YAML files,
// directories inside a tier (a top-level directory of releases), and files whose absence may cause a validation error.
type ignoredFileCheck struct {
	workspace *Workspace
	// ignoredPaths excludes paths with a component that starts with a dot. A directory ends in a slash.
	ignoredPaths []string
	isRelevant   map[string]bool
	gitErr       error
}

func (w *Workspace) newIgnoredFileCheck() *ignoredFileCheck {
	check := &ignoredFileCheck{workspace: w, isRelevant: map[string]bool{}, gitErr: w.gitErr}
	if w.checkout != nil {
		check.ignoredPaths, check.gitErr = w.checkout.listIgnoredPaths(w.root)
	}
	check.ignoredPaths = slices.DeleteFunc(check.ignoredPaths, func(name string) bool {
		return strings.Contains("/"+strings.TrimPrefix(name, w.root+"/"), "/.")
	})
	return check
}

// inspectCluster marks the ignored paths that are relevant to cluster.
func (c *ignoredFileCheck) inspectCluster(ctx context.Context, cluster *compiledCluster) {
	if len(c.ignoredPaths) == 0 {
		return
	}
	requiredFiles := c.findRequiredFiles(ctx, cluster)
	for _, name := range c.ignoredPaths {
		isDirectory := strings.HasSuffix(name, "/")
		isInTier := slices.ContainsFunc(cluster.Tiers, func(tier string) bool {
			return strings.HasPrefix(name, path.Join(c.workspace.root, tier)+"/")
		})
		diskPath := c.workspace.checkout.getDiskPath(name)
		isRequired := slices.ContainsFunc(requiredFiles, func(file string) bool { return isWithinPath(file, diskPath) })
		if isYAML(name) || isDirectory && isInTier || isRequired {
			c.isRelevant[name] = true
		}
	}
}

// inspectRenderErrors marks the ignored paths whose file name appears in a render error, such as the name of a missing
// template.
func (c *ignoredFileCheck) inspectRenderErrors(renderErrors []spec.ValidationError) {
	for _, renderError := range renderErrors {
		for _, name := range c.ignoredPaths {
			if strings.Contains(renderError.Message, path.Base(name)) {
				c.isRelevant[name] = true
			}
		}
	}
}

// findRequiredFiles compiles cluster again, from all files on disk. If that resolves one of its validation errors, it
// returns the disk paths of the files that were read.
func (c *ignoredFileCheck) findRequiredFiles(ctx context.Context, cluster *compiledCluster) []string {
	compileErrors := cluster.listCompileErrors()
	if len(compileErrors) == 0 {
		return nil
	}
	disk := &recordingStore{Store: tree.DiskStore{}}
	// The compiler gets an empty chart store, because the files of a cached chart would not be read.
	compiler := plan.Compiler{Loader: &spec.Loader{Decrypt: sops.MaskContext}, Charts: chart.NewStore(chart.Options{})}
	diskRevision := &revision{tree.New(disk, c.workspace.checkout.workTreeRoot), compiler}
	diskCluster, err := c.workspace.compileCluster(ctx, diskRevision, cluster.name)
	if err != nil {
		return nil
	}
	diskErrors := diskCluster.listCompileErrors()
	for _, compileError := range compileErrors {
		if !slices.Contains(diskErrors, compileError) {
			return disk.readIDs
		}
	}
	return nil
}

func (c *ignoredFileCheck) listNotes() []spec.ValidationError {
	if c.gitErr != nil {
		message := "files that git ignores were checked too, because listing them failed: " + c.gitErr.Error()
		return []spec.ValidationError{{File: ".git", Message: message}}
	}
	var notes []spec.ValidationError
	for name := range c.isRelevant {
		notes = append(notes, spec.ValidationError{
			File:    path.Clean(name),
			Message: "git ignores this path, so the agent will not read it",
			Fix:     "if the agent needs it, commit it with git add --force",
		})
	}
	return notes
}

// isWithinPath reports whether the disk path file is equal to parent or inside it.
func isWithinPath(file, parent string) bool {
	return file == parent || strings.HasPrefix(file, parent+string(filepath.Separator))
}

// recordingStore records the ID of each file that is read.
type recordingStore struct {
	tree.Store
	mutex   sync.Mutex
	readIDs []string
}

func (s *recordingStore) Read(id string) ([]byte, error) {
	s.mutex.Lock()
	s.readIDs = append(s.readIDs, id)
	s.mutex.Unlock()
	return s.Store.Read(id)
}
