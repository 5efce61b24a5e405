package spec

import (
	"fmt"
	"strings"
	"testing"
)

func TestInvalidRootOrClusterFileIsFatal(t *testing.T) {
	const prodFile = "clusters/prod.yaml"
	for _, testCase := range []errorCase{
		{fileSet{"cairn.yaml": "<html>\n503</html>"}, "cairn.yaml:1: *not a YAML mapping"},
		{fileSet{"cairn.yaml": "version: 1\ntier: [a]"}, `cairn.yaml:2: unknown field "tier"; did you mean "tiers"?`},
		{fileSet{"cairn.yaml": "version: 2"}, "cairn.yaml:1: *upgrade Cairn"},
		{fileSet{"cairn.yaml": "tiers: []"}, "cairn.yaml:1: tiers is empty"},
		{fileSet{"cairn.yaml": "tiers:\n- apps\n- apps"}, "cairn.yaml:3: *twice"},
		{fileSet{"cairn.yaml": "tiers: [../x]"}, "cairn.yaml:1: *not a valid tier name"},
		{fileSet{"cairn.yaml": "tiers: [clusters]"}, "cairn.yaml:1: *not a valid tier name"},
		{fileSet{"cairn.yaml": "vars: {a.b: 1}"}, "cairn.yaml:1: *not a valid variable name"},
		{fileSet{"cairn.yml": ""}, "cairn.yml:1: cairn.yaml also exists"},
		{fileSet{"cairn.yaml": symlinkTo + "missing"}, "cairn.yaml: cannot be read"},
		{fileSet{prodFile: "vars: {a: {form: node/n, path: '{.x}'}}"}, prodFile + `:1: *did you mean "from"?`},
		{fileSet{prodFile: "vars: {a: {from: n, path: '{.x}'}}"}, prodFile + ":1: *kind/namespace/name"},
		{fileSet{prodFile: "vars: {a: {from: node/n, path: .x}}"}, prodFile + ":1: *not a JSONPath"},
		{fileSet{prodFile: "vars: {a: {from: node/n, path: '{.x'}}"}, prodFile + ":1: *not a JSONPath"},
		{fileSet{prodFile: "vars: {a: {from: node/n}}"}, prodFile + ":1: *no `path` field"},
		{fileSet{prodFile: "freezes:\n- {cron: 0 0 30 2 *, for: 1h}"}, prodFile + ":2: "},
		{fileSet{prodFile: "freezes:\n- {cron: 0 0 1 1 *}"}, prodFile + ":2: *both cron and for"},
		{fileSet{prodFile: "freezes:\n- {cron: 0 0 1 1 *, for: 2d}"}, prodFile + ":2: *48h"},
		{
			fileSet{prodFile: "windows:\n- {cron: 0 0 1 1 *, for: 1h, tiers: [app]}"},
			prodFile + `:2: *did you mean "apps"?`,
		},
		{fileSet{prodFile: "freezes:\n- cron: */5 * * * *\n  for: 1m"}, prodFile + ":2: *in quotes"},
		{fileSet{prodFile: "agent: {replicas: 0}"}, prodFile + ":1: *1 or more"},
		{fileSet{prodFile: "agent: {image: 'https://x'}"}, prodFile + ":1: *image reference"},
		{fileSet{"apps/team": unreadableDirectory}, "apps/team: cannot be read: object not found"},
		{fileSet{"platform": submodule}, "platform: *submodule"},
	} {
		t.Run(testCase.expected, func(t *testing.T) {
			repo := baseFiles.withFiles(testCase.overrides).loadRepo(t)
			assertErrors(t, repo.FatalErrors, testCase.expected)
			if len(repo.Releases)+len(repo.Tiers) > 0 {
				t.Errorf("expected no releases or tiers with a fatal error, actual %+v", repo)
			}
		})
	}
}

func TestUnknownRootOrClusterIsFatal(t *testing.T) {
	for _, testCase := range []struct{ root, cluster, expected string }{
		{"apps", "prod", "apps/cairn.yaml: does not exist"},
		{"missing", "prod", "missing/cairn.yaml: does not exist"},
		{"..", "prod", "..: *outside the repository"},
		{".", "prd", `clusters/prd.yaml: *did you mean "prod"?`},
		{".", "default", "clusters/default.yaml: *dev, prod"},
	} {
		fileTree, _ := baseFiles.buildTree()
		assertErrors(t, loadTree(t, &Loader{}, fileTree, testCase.root, testCase.cluster).FatalErrors, testCase.expected)
	}
}

func TestMisnamedClustersDirectoryIsFatal(t *testing.T) {
	files := fileSet{"cairn.yaml": "", shopReleaseFile: ociRelease}
	assertErrors(t, files.withFiles(fileSet{"Clusters/dev.yaml": ""}).loadRepo(t).FatalErrors,
		`Clusters: *rename it to "clusters"`)
	assertErrors(t, files.withFiles(fileSet{"cluster/prod.yml": ""}).loadRepo(t).FatalErrors,
		`cluster: *rename it to "clusters"`)
	requireValid(t, files.withFiles(fileSet{"cluster/main.tf": ""}).loadRepo(t))
	requireValid(t, baseFiles.withFiles(fileSet{"cluster/prod.yaml": ""}).loadRepo(t))
}

func TestRepositoryErrorDoesNotInvalidateReleases(t *testing.T) {
	for _, testCase := range []errorCase{
		{fileSet{"app/x/release.yaml": ociRelease}, `app/x/release.yaml:1: *outside every tier; did you mean "apps"?`},
		{fileSet{"release.yml": ociRelease}, "release.yml:1: *outside every tier"},
		{fileSet{"apps/release.yaml": ociRelease}, "apps/release.yaml:1: a tier cannot itself be a release"},
		{fileSet{"apps/x/values.yaml": ""}, "apps/x/values.yaml:1: *no release.yaml"},
		{fileSet{"apps/x/manifests/a.yaml": "", "apps/x/manifests/b.yaml": ""}, "apps/x/manifests: *no release.yaml"},
		{fileSet{"apps/x/Release.yaml": ociRelease}, `apps/x/Release.yaml:1: *did you mean "release.yaml"?`},
		{fileSet{"apps/x/relase.YAML": ociRelease}, `apps/x/relase.YAML:1: *did you mean "release.yaml"?`},
		{fileSet{"apps/My_App/release.yaml": ociRelease}, "apps/My_App/release.yaml:1: *rename the directory"},
		{fileSet{"apps/\x1b[2J\n/release.yaml": ociRelease}, "apps/ [2J /release.yaml:1: *rename"},
		{fileSet{"apps/x": submodule}, "apps/x: *submodule"},
		{fileSet{"apps/x": symlinkTo + "../../elsewhere"}, "apps/x: *outside the repository"},
		{fileSet{"apps/x": symlinkTo + "x"}, "apps/x: *loop"},
		{fileSet{"apps/x/y": symlinkTo + ".."}, "apps/x/y: *loop"},
		{fileSet{"apps/x": symlinkTo + ".."}, "apps/x: *loop"},
		{fileSet{"apps/" + strings.Repeat("d/", 70) + "release.yaml": ociRelease}, "apps/d/*64 levels deep"},
		{fileSet{"app/x/release.yaml": "chart: .", "app/x/Chart.yaml": ""}, "app/x/release.yaml:1: *outside every tier"},
		{fileSet{"app/x/release.yaml": ociRelease, "app/x/cairn.yaml": ""}, "app/x/release.yaml:1: *outside every tier"},
		{fileSet{"app/x/release.yaml": ociRelease, "app/Chart.yaml": ""}, "app/x/release.yaml:1: *outside every tier"},
		{
			fileSet{"clusters/prod/x/release.yaml": ociRelease, "clusters/release.yaml": ""},
			"clusters/prod/x/release.yaml:1: *outside every tier",
		},
		{fileSet{"crds/cairn.yaml": "", "crds/x/release.yaml": ociRelease}, "crds/cairn.yaml:1: *hides"},
		{fileSet{"apps/x/cairn.yml": "", "apps/x/release.yaml": ociRelease}, "apps/x/cairn.yml:1: *hides"},
		{
			fileSet{"apps/team/cairn.yaml": "", "apps/team/x/release.yaml": ociRelease},
			"apps/team/cairn.yaml:1: *hides apps/team/x/release.yaml",
		},
		{
			fileSet{"apps/team/cairn.yaml": "tiers: [a]", "apps/team/apps/b/x/release.yaml": ociRelease},
			"apps/team/cairn.yaml:1: *hides apps/team/apps/b/x/",
		},
		{
			fileSet{"apps/x/Chart.yaml": "", "apps/x/values.yaml": "", "apps/x/releases.yaml": ""},
			`apps/x/releases.yaml:1: *did you mean "release.yaml"?`,
		},
		{
			fileSet{"apps/x/Chart.yaml": "", "apps/x/y/release.yaml": ociRelease},
			"apps/x/y/release.yaml:1: *inside the chart apps/x",
		},
		{
			fileSet{"apps/x/Chart.yaml": "", "apps/x/release.yaml": "chart: .", "apps/x/y/release.yaml": ociRelease},
			"apps/x/y/release.yaml:1: *inside the chart apps/x",
		},
		{
			fileSet{"apps/shop/x/Chart.yaml": "", "apps/shop/x/release.yaml": "chart: ."},
			"apps/shop/x/release.yaml:1: *inside the release apps/shop",
		},
		{fileSet{"src": unreadableDirectory}, "src: cannot be searched"},
	} {
		t.Run(testCase.expected, func(t *testing.T) {
			repo := baseFiles.withFiles(testCase.overrides).loadRepo(t)
			assertErrors(t, repo.RepositoryErrors, testCase.expected)
			assertErrors(t, getRelease(t, repo, "shop").ValidationErrors)
		})
	}
}

func TestInvalidReleaseIsListedAndDoesNotAffectOthers(t *testing.T) {
	newReleaseCase := func(text, expected string) errorCase {
		return errorCase{fileSet{shopReleaseFile: text}, shopReleaseFile + expected}
	}
	newFileCase := func(name, text, expected string) errorCase { return errorCase{fileSet{name: text}, name + expected} }
	aliasBomb := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		aliasBomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for _, testCase := range []errorCase{
		newReleaseCase("", ":1: *neither a chart nor"),
		newReleaseCase("# soon\n", ":1: *neither a chart nor"),
		{fileSet{shopReleaseFile: "", shopManifestFile: "# nothing"}, shopReleaseFile + ":1: *neither a chart nor"},
		{
			fileSet{shopReleaseFile: "", shopManifestFile: configMap, shopValuesFile: "a: 1"},
			shopReleaseFile + ":1: *no chart to use them",
		},
		newReleaseCase(ociRelease+"drift:\n  mode: heal\n ignore: []\n", ":5: invalid YAML"),
		newReleaseCase(ociRelease+"drift:\n\tmode: heal\n", ":4: *spaces, not tabs"),
		newReleaseCase("<<<<<<< HEAD\n"+ociRelease+"=======\n>>>>>>> x\n", "*merge conflict"),
		newReleaseCase("```yaml\n"+ociRelease+"```", ":1: *Markdown fence"),
		newReleaseCase("wait:\u00a0false\n"+ociRelease, ":2: *no-break space"),
		newReleaseCase(ociRelease+"needs: *missing", ":3: *unknown anchor"),
		newReleaseCase(ociRelease+"# caf\xe9\n", ":3: *save the file as UTF-8"),
		newReleaseCase(ociRelease+"---\npaused: true", ":4: another YAML document"),
		newReleaseCase(ociRelease+"version: 2.0.0", `:3: the key "version" is already defined on line 2`),
		newReleaseCase("chart: oci://r.test/app\nvresion: 1.0.0", `:2: unknown field "vresion"; did you mean "version"?`),
		newReleaseCase(ociRelease+"clusters: {dev: {only: [dev]}}", `:3: unknown field "only"`),
		newReleaseCase(ociRelease+"needs: db", ":3: needs must be a list"),
		newReleaseCase(ociRelease+"needs:\n-\n", ":4: an item of needs is empty"),
		newReleaseCase(ociRelease+"values: {replicas: 2}", ":3: *in values.yaml"),
		newReleaseCase(ociRelease+"wait: maybe", ":3: *true or false"),
		newReleaseCase(ociRelease+"onFailure: Retry", `:3: *did you mean "retry"?`),
		newReleaseCase(ociRelease+"timeout: 300", ":3: *90s"),
		newReleaseCase(ociRelease+"namespace: a.b", ":3: *not a valid namespace name"),
		newReleaseCase(ociRelease+"releaseName: "+strings.Repeat("x", 54), ":3: *at most 53"),
		newReleaseCase(ociRelease+"only: [prd]", `:3: *did you mean "prod"?`),
		newReleaseCase(ociRelease+"only: dev", ":3: only must be a list"),
		newReleaseCase(ociRelease+"only: []", ":3: the `only` field lists no cluster"),
		newReleaseCase(ociRelease+"only:\n# - dev", ":3: the `only` field lists no cluster"),
		newReleaseCase(ociRelease+"only: [dev]\nonly: [prod]", ":4: *already defined"),
		newReleaseCase(ociRelease+"clusters:\n  prd: {}", `:4: *did you mean "prod"?`),
		newReleaseCase(ociRelease+"clusters:\n  prod:\n    version: ^1.0", ":5: *not an exact version"),
		newReleaseCase("chart: oci://r.test/app\nversion: 1.x", ":2: *not an exact version"),
		newReleaseCase("chart: oci://r.test/app\nversion: '>=1.0.0 <2'", ":2: *not an exact version"),
		newReleaseCase("chart: oci://r.test:5000/app", ":1: the chart has no version"),
		newReleaseCase("chart: oci://r.test/app:1.0.0", ":1: *a tag or a digest"),
		newReleaseCase("chart: oci://r.test/app@sha256:00", ":1: *a tag or a digest"),
		newReleaseCase("chart: oci://me:hunter2@r.test/app", ":1: the URL in chart contains a credential"),
		newReleaseCase("chart: app\nrepo: https://hunter2@r.test", ":2: the URL in repo contains a credential"),
		newReleaseCase("chart: app\nrepo: https://me:hunter2/x@r.test", ":2: repo is not"),
		newReleaseCase("chart: app\nrepo: https://r.test?token=hunter2", ":2: *query"),
		newReleaseCase("chart: app\nrepo: oci://r.test", ":2: *oci://HOST/PATH/app"),
		newReleaseCase("chart: app", ":1: *has no repo"),
		newReleaseCase("chart: bitnami/redis\nversion: 1.0.0", ":1: *only the name"),
		newReleaseCase("chart: /charts/app\nversion: 1.0.0", ":2: version has no effect"),
		newReleaseCase("chart: /charts/ap", `:1: *does not exist; did you mean "/charts/app"?`),
		newReleaseCase("chart: /charts", ":1: *Chart.yaml"),
		newReleaseCase("chart: ../../../chart", ":1: *outside the repository"),
		newReleaseCase(ociRelease+"values: [charts/app/Chart.yaml]", `:3: *did you mean "/charts/app/Chart.yaml"?`),
		newReleaseCase(ociRelease+"values: [/../etc/passwd]", ":3: *outside the repository"),
		newReleaseCase(ociRelease+"values: ['https://me:hunter2@x.test/v.yaml']", ":3: *URL"),
		newReleaseCase(ociRelease+"drift: {ignore: [{}]}", ":3: *ignore all drift"),
		newReleaseCase(ociRelease+"drift: {ignore: [{paths: [spec.replicas]}]}", ":3: *not a JSON pointer"),
		newReleaseCase(ociRelease+"drift: {ignore: [{paths: [/a~b]}]}", ":3: *not a JSON pointer"),
		newReleaseCase(ociRelease+"patches: [{patch: [{op: remove, path: /a}]}]", ":3: *add a target"),
		newReleaseCase(ociRelease+"patches: [{target: {}, patch: [{op: delete, path: /a}]}]", ":3: *JSON patch"),
		newReleaseCase(ociRelease+"patches: [{target: {}, patch: fix.yaml}]", ":3: *not as a file name"),
		newReleaseCase(ociRelease+"patches: [{target: {}, patch: 'a: ['}]", ":3: in this patch, invalid YAML"),
		newReleaseCase(ociRelease+"patches: [{target: {}, patch: 'a: ${vars.a}'}]", ":3: *not substituted in patches"),
		newReleaseCase(ociRelease+"patches: [{target: {name: '*'}, patch: {a: 1}}]", ":3: *regular expression"),
		newReleaseCase(ociRelease+"patches: [{target: {labelSelector: 'a b'}, patch: {a: 1}}]",
			":3: *not a valid selector"),
		newReleaseCase(ociRelease+"needs: [othre]", `:3: *did you mean "other"?`),
		newReleaseCase(ociRelease+"needs: [shop]", ":3: *cycle: shop -> shop"),
		{
			fileSet{shopReleaseFile: ociRelease + "needs: [x]", "apps/x/release.yaml": "only: [dev]"},
			shopReleaseFile + `:3: *does not run on the cluster "prod"`,
		},
		{
			fileSet{"cairn.yaml": "tiers: [apps, crds]", shopReleaseFile: ociRelease + "needs: [other]"},
			shopReleaseFile + ":3: *later tier crds",
		},
		{
			fileSet{"apps/x/shop/release.yaml": "only: [dev]"},
			shopReleaseFile + ":1: *also used by apps/x/shop/release.yaml",
		},
		newReleaseCase(symlinkTo+"/etc/passwd", ": *outside the repository"),
		newReleaseCase("version https://git-lfs.github.com/spec/v1\n", ": *LFS"),
		newFileCase("apps/shop/release.yml", ociRelease, ":1: release.yaml also exists"),
		{fileSet{shopValuesFile: "", "apps/shop/values.yml": ""}, "apps/shop/values.yml:1: values.yaml also exists"},
		newFileCase("apps/shop/values.prd.yaml", "", `:1: *did you mean "prod"?`),
		newFileCase("apps/shop/values-prod.yaml", "", `:1: *did you mean "values.prod.yaml"?`),
		newFileCase("apps/shop/prod-values.yaml", "", `:1: *did you mean "values.prod.yaml"?`),
		newFileCase("apps/shop/dev.secrets.yml", "", `:1: *did you mean "secrets.dev.yaml"?`),
		newFileCase("apps/shop/secrets.prod.json", "", `:1: *did you mean "secrets.prod.yaml"?`),
		newFileCase("apps/shop/values.yaml.txt", "", `:1: *did you mean "values.yaml"?`),
		newFileCase("apps/shop/secret.yaml", "", `:1: *did you mean "secrets.yaml"?`),
		newFileCase("apps/shop/values.prd.yaml", symlinkTo+"../../charts/app/Chart.yaml", `:1: *did you mean "prod"?`),
		{
			fileSet{
				shopReleaseFile: ociRelease + "values: [/secrets.yaml]",
				"secrets.yaml":  symlinkTo + "plain.yaml",
				"plain.yaml":    "a: 1",
			},
			"plain.yaml:1: *must be encrypted",
		},
		newFileCase("apps/shop/secrets.sops.yaml", "", `:1: *did you mean "secrets.yaml"?`),
		{fileSet{"apps/shop/manifest/a.yaml": configMap}, `apps/shop/manifest*did you mean "manifests"?`},
		newFileCase("apps/shop/secrets.yaml", "password: hunter2", ":1: *must be encrypted"),
		newFileCase("apps/shop/secrets.prod.yml", "", ":1: *must be encrypted"),
		newFileCase("apps/shop/manifests/secrets.yaml", configMap, ":1: *must be encrypted"),
		newFileCase(shopValuesFile, symlinkTo+"../../../values.yaml", ": *outside the repository"),
		newFileCase(shopValuesFile, "a: 1\n---\nb: 2", ":3: another YAML document"),
		newFileCase(shopValuesFile, "---\n---\nb: 2", ":3: another YAML document"),
		newFileCase(shopValuesFile, "image:\n\u00a0\u00a0tag: v1", ":2: *invisible*no-break space"),
		newFileCase(shopValuesFile, "a: 1\n\ufeffb: 2", ":2: *invisible*byte order mark"),
		newFileCase(shopManifestFile, configMap+"\ufeff---\n"+configMap, "*byte order mark"),
		newFileCase(shopValuesFile, "a: 1\r\nb:\t2\nc: \x1b[1m", ":3: *control characters*escapes"),
		newFileCase(shopValuesFile, "%YAML 1.2\n---\na: 1", ":1: *remove the %YAML line"),
		newFileCase(shopManifestFile, "%YAML 1.1\n---\n"+configMap, "*remove the %YAML line"),
		newFileCase(shopManifestFile, configMap+"data: &d {}\n---\n"+configMap+"data: *d", ":11: *same document"),
		newFileCase("apps/shop/manifests/a.json", `{"a": "\ud83d\ude00"}`, ":1: *the character itself"),
		newFileCase(shopValuesFile, "- a", ":1: the file contains a list"),
		newFileCase(shopValuesFile, "a:\n  b: 1\n  b: 2", ":3: *already defined on line 2"),
		newFileCase(shopValuesFile, "'true': 1\non: 2", ":2: *parses it as true"),
		newFileCase(shopValuesFile, "a: 1\nb: {{ .Values.a }}", ":2: *put it in quotes"),
		newFileCase(shopValuesFile, "a: 1\nb: [${vars.a}]", ":2: *in quotes"),
		newFileCase(shopValuesFile, "a: 1\nb: .inf", ":2: *infinity"),
		newFileCase(shopValuesFile, "a: 1\nb: !!int x", ":*invalid YAML"),
		newFileCase(shopValuesFile, "a: {<<: 1}", ":1: << cannot merge"),
		newFileCase(shopValuesFile, aliasBomb, ": *500000 keys and values"),
		newFileCase(shopValuesFile, "a: &a "+strings.Repeat("x", 1<<20)+"\nb: ["+strings.Repeat("*a,", 40)+"]",
			": *32 MiB of text"),
		newFileCase(shopValuesFile, "a: ["+strings.Repeat("x,", 1_000_000)+"]", ": the file is too large to parse"),
		{
			fileSet{
				shopReleaseFile: ociRelease + "values: [" + strings.Repeat("/big.yaml,", 1000) + "]",
				"big.yaml":      "a: [" + strings.Repeat("x,", 1000) + "]",
			},
			"big.yaml: *split the release",
		},
		newFileCase(shopValuesFile, "a: 1\nhost: *.example.test", ":2: *in quotes"),
		newFileCase(shopValuesFile, "a: 1\nb:\n- @daily", ":3: *in quotes"),
		newReleaseCase("chart: oci://r.test/app\nversion: >=1.0", ":2: *in quotes"),
		newFileCase(shopValuesFile, "a: &a [*a]", ":1: *200 levels"),
		newFileCase(shopValuesFile, "a: "+strings.Repeat("[", 300)+strings.Repeat("]", 300), ":1: *200 levels"),
		newFileCase(shopValuesFile, "a: 1\nb: ${vars.domian}",
			`:2: the variable "domian" is not defined*did you mean "domain"?`),
		newFileCase(shopValuesFile, "a: ${vars.domain", ":1: *malformed"),
		newFileCase(shopValuesFile, "a: x${vars.list}", ":1: *is a list, a mapping or null"),
		newFileCase(shopValuesFile, "${vars.list}: a", ":1: *is a list, a mapping or null"),
		newFileCase(shopManifestFile, configMap+"---\nkind: Secret\n", ":6: *apiVersion is missing"),
		newFileCase(shopManifestFile, strings.Replace(configMap, "settings", "123", 1), ":1: *metadata.name*in quotes"),
		newFileCase(shopManifestFile, configMap+"  namespace: no", ":1: *namespace is not a string"),
		newFileCase(shopManifestFile, "apiVersion: v1beta1\nkind: Kustomization", ":1: *does not run Kustomize"),
		newFileCase(shopManifestFile, "- a", ":1: *not a Kubernetes object"),
		newFileCase(shopManifestFile, "kind: List\nitems: 3", ":1: *is not a list"),
		newFileCase(shopManifestFile, configMap+"---\n"+configMap+"  namespace: shop",
			":6: *also declared at "+shopManifestFile+":1"),
		newFileCase(shopManifestFile, strings.ReplaceAll(configMap+"---\n"+configMap, "\n", "\r"),
			":6: *no separator that kubectl recognizes"),
		newFileCase("apps/shop/manifests/sub", submodule, ": *submodule"),
		newFileCase("apps/shop/manifests/sub", unreadableDirectory, ": cannot be read"),
		newFileCase("apps/shop/manifests/up", symlinkTo+"..", ": *loop"),
	} {
		t.Run(testCase.expected, func(t *testing.T) {
			files := baseFiles.withFiles(fileSet{
				"clusters/prod.yaml":      "vars: {domain: x, list: [1]}",
				"crds/other/release.yaml": ociRelease,
				"charts/app/Chart.yaml":   "",
			})
			repo := files.withFiles(testCase.overrides).loadRepo(t)
			assertErrors(t, repo.ListValidationErrors(), testCase.expected)
			assertErrors(t, getRelease(t, repo, "other").ValidationErrors)
			if _, err := getRelease(t, repo, "shop").BuildInputs(nil); err == nil || strings.Contains(err.Error(), "hunter2") {
				t.Errorf("expected an error without the secret, actual %v", err)
			}
		})
	}
}

func TestAllValidationErrorsAreReportedInOneLoad(t *testing.T) {
	repo := baseFiles.withFiles(fileSet{
		shopReleaseFile: ociRelease + "wiat: true\ntimeout: soon\nneeds: [db]", shopValuesFile: "a: ${vars.a}\na: 2",
		"apps/shop/inner/release.yaml": ociRelease, "apps/missing/values.yaml": "",
	}).loadRepo(t)
	assertErrors(t, repo.ListValidationErrors(), "apps/missing/values.yaml:1:",
		"apps/shop/inner/release.yaml:1: *inside the release apps/shop",
		shopReleaseFile+":3:", shopReleaseFile+":4:", shopReleaseFile+":5:", shopValuesFile+":2:")
}

func TestErrorCountPerReleaseIsLimited(t *testing.T) {
	for _, overrides := range []fileSet{
		{shopValuesFile: "a:" + strings.Repeat("\n- ${vars.missing}", 1000)},
		{shopReleaseFile: ociRelease + "needs:" + strings.Repeat("\n- missing", 1000)},
		{shopManifestFile: strings.Repeat("---\n"+configMap, 1000)},
	} {
		if actual := len(baseFiles.withFiles(overrides).loadRepo(t).ListValidationErrors()); actual != maxErrorCount {
			t.Errorf("expected %d validation errors, actual %d", maxErrorCount, actual)
		}
	}
}

func TestPartiallyDecodedReleaseGetsNoDefaultNamespace(t *testing.T) {
	release := getRelease(t,
		baseFiles.withFiles(fileSet{shopReleaseFile: ociRelease + "namespce: web\nreleaseName: store"}).loadRepo(t),
		"shop")
	assertJSON(t, []string{release.Namespace, release.ReleaseName}, `["","store"]`)
}

func TestDuplicateReleasesAreBothInvalid(t *testing.T) {
	repo := baseFiles.withFiles(fileSet{"crds/shop/release.yaml": ociRelease}).loadRepo(t)
	assertErrors(t, getRelease(t, repo, "shop").ValidationErrors, shopReleaseFile+"*crds/shop/release.yaml",
		"crds/shop/release.yaml*"+shopReleaseFile)
	assertJSON(t, joinReleaseNames(repo), `"shop"`)

	conflictingRelease := ociRelease + "namespace: shop\nreleaseName: shop\n"
	repo = baseFiles.withFiles(fileSet{"apps/duplicate/release.yaml": conflictingRelease}).loadRepo(t)
	assertErrors(t, getRelease(t, repo, "shop").ValidationErrors, shopReleaseFile+":1: *shop/shop*apps/duplicate/release.yaml")
	assertErrors(t, getRelease(t, repo, "duplicate").ValidationErrors,
		"apps/duplicate/release.yaml:4: *shop/shop*"+shopReleaseFile)
	requireValid(t,
		baseFiles.withFiles(fileSet{"apps/duplicate/release.yaml": conflictingRelease + "only: [dev]"}).loadRepo(t))
}

func TestExceedingRepositoryLimitsIsFatal(t *testing.T) {
	files := fileSet{"cairn.yaml": ""}
	for i := range maxReleaseCount + 1 {
		files[fmt.Sprintf("apps/r%d/release.yaml", i)] = ""
	}
	assertErrors(t, files.loadRepo(t).FatalErrors, ".: *more than 20000 releases")

	files = fileSet{"cairn.yaml": "", "apps": symlinkTo + "d0", "d25/x": ""}
	for i := range 25 {
		// Two links to the next directory double the number of paths at each level.
		link := symlinkTo + fmt.Sprint("../d", i+1)
		files[fmt.Sprintf("d%d/a", i)] = link
		files[fmt.Sprintf("d%d/b", i)] = link
	}
	assertErrors(t, files.loadRepo(t).FatalErrors, ".: *more than 200000 directories")
}
