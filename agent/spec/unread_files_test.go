package spec

import "testing"

func TestObjectsThatNothingAppliesFailTheirRelease(t *testing.T) {
	const moveFix = ":1: nothing applies the Kubernetes object*move the file into apps/shop/manifests/"
	for _, testCase := range []struct{ file, content, expectedError string }{
		{"apps/shop/ingress.yaml", configMap, moveFix},
		{"apps/shop/secret.yaml", configMap, moveFix},
		{"apps/shop/secrets.db.yaml", configMap, moveFix},
		{"apps/shop/second.yml", "# comment\n---\na: 1\n---\n" + configMap, moveFix},
		{"apps/shop/list.json", `{"apiVersion": "v1", "kind": "List", "items": []}`, moveFix},
		{
			"apps/shop/encrypted.yaml",
			"apiVersion: ENC[AES256_GCM,data:a]\nkind: ENC[AES256_GCM,data:b]\nsops: {}",
			moveFix,
		},
		{"apps/shop/k8s/base/policy.yaml", configMap, moveFix},
		{"apps/shop/templates/extra.yaml", "{{- if .Values.extra }}\n" + configMap + "{{- end }}", moveFix},
		{"apps/shop/linked.yaml", symlinkTo + "../../shared/object.yaml", moveFix},
		{"apps/shop/kustomization.yaml", "resources: []", ":1: Cairn does not run Kustomize*apps/shop/manifests/"},
	} {
		t.Run(testCase.file, func(t *testing.T) {
			repo := baseFiles.withFiles(fileSet{testCase.file: testCase.content, "shared/object.yaml": configMap}).loadRepo(t)
			assertErrors(t, getRelease(t, repo, "shop").ValidationErrors, testCase.file+testCase.expectedError)
			assertErrors(t, repo.RepositoryErrors)
		})
	}
}

func TestObjectsOutsideEveryReleaseAreValidationErrors(t *testing.T) {
	const objectError = ":1: nothing applies the Kubernetes object*next to a release.yaml"
	const kustomizeError = ":1: Cairn does not run Kustomize*kustomize build"
	for _, testCase := range []struct{ file, content, expectedError string }{
		{"apps/namespace.yaml", configMap, objectError},
		{"apps/blog/deployment.yaml", configMap, objectError},
		{"apps/blog/manifests/web/deployment.yaml", configMap, objectError},
		{"apps/blog/kustomization.yml", "resources: [../../base]", kustomizeError},
		{"platform/dns/overlays/prod/Kustomization", "resources: [../../base]", kustomizeError},
	} {
		t.Run(testCase.file, func(t *testing.T) {
			repo := baseFiles.withFiles(fileSet{testCase.file: testCase.content}).loadRepo(t)
			assertErrors(t, repo.RepositoryErrors, testCase.file+testCase.expectedError)
			assertErrors(t, getRelease(t, repo, "shop").ValidationErrors)
		})
	}
}

func TestReferencedObjectFilesAndOtherFilesAreAccepted(t *testing.T) {
	requireValid(t, baseFiles.withFiles(fileSet{
		shopReleaseFile:                     "chart: ./chart\nvalues: [object.yaml]\nclusters: {dev: {values: [../dev.yaml]}}",
		shopValuesFile:                      configMap,
		"apps/shop/values.dev.yaml":         configMap,
		"apps/shop/object.yaml":             configMap,
		"apps/dev.yaml":                     configMap,
		"apps/shop/chart/Chart.yaml":        "",
		"apps/shop/chart/ci/object.yaml":    configMap,
		"apps/shop/chart/templates/a.yaml":  symlinkTo + "../../../common/template.yaml",
		"apps/common/template.yaml":         configMap,
		"apps/shop/manifests/policies":      symlinkTo + "../../common/policies",
		"apps/common/policies/deny/a.yaml":  configMap,
		"apps/dev-only/release.yaml":        "only: [dev]",
		"apps/dev-only/manifests/a.yaml":    symlinkTo + "../../common/dev.yaml",
		"apps/common/dev.yaml":              configMap,
		"apps/inline/release.yaml":          "chart: .",
		"apps/inline/Chart.yaml":            "",
		"apps/inline/read-by-template.yaml": configMap,
		"apps/shop/catalog-info.yaml":       "apiVersion: backstage.io/v1alpha1\nkind: Component",
		"apps/shop/notes.yaml":              "example: {apiVersion: v1, kind: Pod}",
		"apps/shop/README.md":               configMap,
		"apps/shop/.examples/a.yaml":        configMap,
		"legacy/kustomization.yaml":         "resources: []",
	}).loadRepo(t))
}

func TestALinkedReleaseDirectoryDoesNotExemptItsObjects(t *testing.T) {
	repo := baseFiles.withFiles(fileSet{
		"apps/blog":                 symlinkTo + "../library/blog",
		"library/blog/release.yaml": ociRelease,
		"library/blog/a.yaml":       configMap,
	}).loadRepo(t)
	assertErrors(t, repo.ListValidationErrors(), "apps/blog/a.yaml:1: nothing applies")
}
