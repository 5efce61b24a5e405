package examples

import (
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/agent/spec"
)

func TestExamplesAreValidAndHaveExpectedReleasesOnEachCluster(t *testing.T) {
	const allPlatformReleases = "karpenter-crd cert-manager ingress-nginx issuers karpenter monitoring node-pools api storefront"
	for example, expectedReleases := range map[string]map[string]string{
		"demo": {"demo": "route-crds gateway api blog shop"},
		"platform": {
			"dev":     "cert-manager ingress-nginx issuers monitoring api storefront",
			"staging": allPlatformReleases,
			"prod":    allPlatformReleases,
		},
	} {
		files := tree.FromDir(example)
		clusters, err := spec.ListClusters(files, ".")
		if err != nil || len(clusters) != len(expectedReleases) {
			t.Fatalf("%s: expected %d clusters, actual %v and error %v", example, len(expectedReleases), clusters, err)
		}
		for _, cluster := range clusters {
			t.Run(example+"/"+cluster, func(t *testing.T) {
				repo, err := new(spec.Loader).Load(t.Context(), files, ".", cluster)
				if err != nil {
					t.Fatal(err)
				}
				for _, validationError := range slices.Concat(repo.FatalErrors, repo.RepositoryErrors) {
					t.Error(validationError)
				}
				var names []string
				for _, release := range repo.Releases {
					names = append(names, release.Name)
					liveValues := map[string]any{}
					for _, variable := range release.LiveVars {
						liveValues[variable.Name] = "from-the-cluster"
					}
					if _, err := release.BuildInputs(liveValues); err != nil {
						t.Error(err)
					}
				}
				if actual := strings.Join(names, " "); actual != expectedReleases[cluster] {
					t.Errorf("expected the releases %s, actual %s", expectedReleases[cluster], actual)
				}
			})
		}
	}
}
