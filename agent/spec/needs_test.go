package spec

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestDependencyCycleErrorIncludesItsPath(t *testing.T) {
	repo := baseFiles.withFiles(fileSet{
		"apps/a/release.yaml": ociRelease + "needs: [b]",
		"apps/b/release.yaml": ociRelease + "needs: [c]",
		"apps/c/release.yaml": ociRelease + "needs: [a]",
		shopReleaseFile:       ociRelease + "needs: [a]",
	}).loadRepo(t)
	assertErrors(t, repo.ListValidationErrors(), "apps/a/*:3: *a -> b -> c -> a", "apps/b/*:3: *b -> c -> a -> b",
		"apps/c/*:3: *c -> a -> b -> c")
}

func TestNeedsAreAcyclicAndOmittedOnlyWithValidationError(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 200 {
		files := fileSet{"cairn.yaml": ""}
		declaredNeedCount := map[string]int{}
		for i := range 8 {
			var needs []string
			for _, j := range random.Perm(9)[:random.IntN(3)] {
				needs = append(needs, fmt.Sprint("r", j))
			}
			declaredNeedCount[fmt.Sprint("r", i)] = len(needs)
			tier := []string{"crds", "apps", "apps"}[random.IntN(3)]
			files[fmt.Sprintf("%s/r%d/release.yaml", tier, i)] = ociRelease + "needs: [" + strings.Join(needs, ",") + "]"
		}
		repo := files.loadRepo(t)
		isOrdered := map[string]bool{}
		for range repo.Releases {
			for _, release := range repo.Releases {
				isOrdered[release.Name] = true
				for _, need := range release.Needs {
					isOrdered[release.Name] = isOrdered[release.Name] && isOrdered[need] && need != release.Name
				}
			}
		}
		for _, release := range repo.Releases {
			isNeedSilentlyOmitted := len(release.ValidationErrors) == 0 && len(release.Needs) != declaredNeedCount[release.Name]
			if !isOrdered[release.Name] || isNeedSilentlyOmitted {
				t.Fatalf("%s has needs %v and validation errors %v in %v; expected no cycle, and an error for an omitted need",
					release.Name, release.Needs, release.ValidationErrors, files)
			}
		}
	}
}
