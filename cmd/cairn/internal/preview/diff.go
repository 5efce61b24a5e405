package preview

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"cairn.dev/cairn/agent/secret/sops"
	"cairn.dev/cairn/agent/source/git"
)

// Diff is the difference between a commit and the working tree. It contains no secret value.
type Diff struct {
	// Base is the git revision of the commit.
	Base string
	// Clusters has only the clusters with changes.
	Clusters []ClusterDiff
	// Errors holds the validation errors of the working tree. It includes render errors only for the releases that
	// Workspace.Diff rendered.
	Errors []Finding
}

// FormatSummary returns a sentence with the numbers of added, changed and removed releases in all clusters.
func (d *Diff) FormatSummary() string {
	counts := map[Action]int{}
	for _, cluster := range d.Clusters {
		for _, release := range cluster.Releases {
			counts[release.Action]++
		}
	}
	switch {
	case len(d.Clusters) > 0:
		return fmt.Sprintf("Releases, counted per cluster: %d added, %d changed, %d removed.",
			counts[ActionAdded], counts[ActionChanged], counts[ActionRemoved])
	case len(d.Errors) > 0:
		return "No changes found, but validation errors prevented a complete comparison."
	}
	return "No changes."
}

// ClusterDiff holds the changes to one cluster.
type ClusterDiff struct {
	Name string
	// Notes describe changes to cairn.yaml and to the cluster's file, clusters/NAME.yaml.
	Notes    []string
	Releases []ReleaseDiff
}

// Action is the type of a change to a release or an object.
type Action string

// These are the values of Action.
const (
	ActionAdded   Action = "added"
	ActionChanged Action = "changed"
	ActionRemoved Action = "removed"
)

// GetSign returns the character that marks the action in a diff.
func (a Action) GetSign() string {
	return map[Action]string{ActionAdded: "+", ActionChanged: "~", ActionRemoved: "-"}[a]
}

// ReleaseDiff holds the changes to one release.
type ReleaseDiff struct {
	Name     string
	Action   Action
	Warnings []Warning
	// Notes describe changed settings and changed keys of encrypted files. They also list the secrets and cluster data
	// that were replaced by dummy values for the render.
	Notes   []string
	Objects []ObjectDiff
}

// ObjectDiff holds the changes to one object.
type ObjectDiff struct {
	Title  string
	Action Action
	// Lines is a unified diff of the object's YAML, with secrets masked and control characters escaped.
	Lines []string
}

// WarningCategory is the category of a Warning.
type WarningCategory string

// These are the values of WarningCategory.
const (
	// WarningRemoval means that a release or an object is removed.
	WarningRemoval WarningCategory = "removal"
	// WarningBlocked means that the agent will not apply the change without a further action, such as an approval.
	WarningBlocked WarningCategory = "held"
	// WarningCRD means that a CRD is added or changed.
	WarningCRD WarningCategory = "CRD"
	// WarningImmutable means that an immutable field changes.
	WarningImmutable WarningCategory = "immutable"
)

// Warning describes a change that a reviewer should check.
type Warning struct {
	Category WarningCategory
	Text     string
}

// Diff compares the working tree with the git revision base. It renders only the releases whose inputs differ, and the
// releases that provide or check for the affected APIs.
func (w *Workspace) Diff(ctx context.Context, base string) (*Diff, error) {
	baseTree, err := git.OpenRevision(w.options.Directory, base)
	if err != nil {
		return nil, err
	}
	baseRevision := w.newRevision(baseTree, sops.MaskContext)
	var oldNames, newNames []string
	runConcurrently(
		func() { oldNames = w.listClustersAt(baseRevision) },
		func() { newNames = w.listClustersAt(w.workTree) },
	)
	deletedNames := subtractStrings(oldNames, newNames)
	clusterNames := slices.Concat(newNames, deletedNames)
	if w.options.Cluster != "" {
		clusterNames = []string{w.options.Cluster}
	}
	diff := &Diff{Base: base}
	validationErrors := findingSet{}
	for _, name := range clusterNames {
		comparison, err := w.newClusterComparison(ctx, baseRevision, name)
		if err != nil {
			return nil, err
		}
		clusterDiff := ClusterDiff{Name: name}
		switch {
		case len(comparison.after.FatalErrors) == 0:
			clusterDiff = comparison.diffCluster(ctx)
			validationErrors.addFindings(name, comparison.listValidationErrors()...)
		case !slices.Contains(deletedNames, name):
			validationErrors.addFindings(name, comparison.after.FatalErrors...)
		// The cluster is in deletedNames, and was valid at the base revision.
		case len(comparison.before.FatalErrors) == 0:
			clusterDiff.Notes = []string{"the cluster's file is deleted, so its agent will reject the commit " +
				"and uninstall nothing"}
		}
		if len(clusterDiff.Notes)+len(clusterDiff.Releases) > 0 {
			diff.Clusters = append(diff.Clusters, clusterDiff)
		}
	}
	diff.Errors = validationErrors.listFindings()
	return diff, ctx.Err()
}

func (w *Workspace) newClusterComparison(ctx context.Context, base *revision, name string) (*clusterComparison, error) {
	comparison := &clusterComparison{}
	var beforeErr, afterErr error
	runConcurrently(
		func() { comparison.before, beforeErr = w.compileCluster(ctx, base, name) },
		func() { comparison.after, afterErr = w.compileCluster(ctx, w.workTree, name) },
	)
	return comparison, errors.Join(beforeErr, afterErr)
}

func runConcurrently(first, second func()) {
	var group sync.WaitGroup
	group.Go(first)
	second()
	group.Wait()
}
