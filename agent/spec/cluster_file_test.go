package spec

import "testing"

func TestNamingAClusterRequiresItsFile(t *testing.T) {
	for name, testCase := range map[string]struct {
		overrides     fileSet
		expectedError string
	}{
		"only, misspelt": {
			fileSet{shopReleaseFile: ociRelease + "only: [prd]"},
			shopReleaseFile + `:3: *create "clusters/prd.yaml"`,
		},
		"only, own cluster": {
			fileSet{shopReleaseFile: ociRelease + "only: [prod]"},
			shopReleaseFile + `:3: *create "clusters/prod.yaml"`,
		},
		"override": {
			fileSet{shopReleaseFile: ociRelease + "clusters: {prd: {wait: false}}"},
			shopReleaseFile + `:3: *create "clusters/prd.yaml"`,
		},
		"values, misspelt": {fileSet{"apps/shop/values.prd.yaml": ""}, `apps/shop/values.prd.yaml:1: *create "clusters/prd.yaml"`},
		"values, own cluster": {
			fileSet{"apps/shop/values.prod.yaml": ""},
			`apps/shop/values.prod.yaml:1: *create "clusters/prod.yaml"`,
		},
		"secrets": {fileSet{"apps/shop/secrets.prd.yml": ""}, `apps/shop/secrets.prd.yml:1: *create "clusters/prd.yaml"`},
	} {
		t.Run(name, func(t *testing.T) {
			repo := fileSet{"cairn.yaml": "", shopReleaseFile: ociRelease}.withFiles(testCase.overrides).loadRepo(t)
			assertErrors(t, getRelease(t, repo, "shop").ValidationErrors, testCase.expectedError)
		})
	}
}
