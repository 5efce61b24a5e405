package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/gitserver"
)

func TestValuesAreMergedAndParsedAsHelmDoes(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	_, encryptForOtherKey := env.generateAgeKey("other.key")
	layers := []struct{ path, content string }{
		{
			"shared.yaml",
			"a: shared\nb: shared\nbig: 1000000\nswitch: on\nmode: 0755\nversion: 1.10\nquoted: \"008\"\nday: 2024-01-02\n",
		},
		{
			"apps/shop/values.yml",
			"\ufeffbase: &base {x: 1, z: 2}\r\nmerged: {<<: *base, " +
				"x: 3}\r\nb: values\r\nc: values\r\nprobe: {http: null}\r\n",
		},
		{"apps/shop/secrets.yaml", "c: secret-for-all\nd: secret-for-all\n"},
		{"apps/shop/values.prod.yaml", "d: prod\ne: prod\nuntouched: '{{ x }} ${X}'\n"},
		{"apps/shop/secrets.prod.yaml", "e: secret-for-prod\n"},
	}
	repo := newChartRelease("apps/shop", "values: [/shared.yaml]",
		"{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, "+
			"data: {value: {{ printf \"%v\" .Values.AsMap | b64enc }} } }")
	repo["apps/shop/chart/values.yaml"] = "probe: {http: {path: /}, period: 5}\n"
	helmArgs := []string{"template", filepath.Join(env.tempDir, "apps/shop/chart")}
	env.writeFiles(repo)
	for _, layer := range layers {
		helmArgs = append(helmArgs, "-f", env.writeFile(layer.path, layer.content))
		repo[layer.path] = layer.content
		if strings.Contains(layer.path, "secrets") {
			repo[layer.path] = encrypt(layer.content)
		}
	}
	env.agentFlags = []string{"--cluster", "prod", "--key-file", key}
	env.deployFiles(repo, files{
		"cairn.yaml": "vars: {size: 1, domain: example.test}", "clusters/prod.yaml": "vars: {size: 2}",
		"clusters/dev.yaml":          "",
		"apps/shop/secrets.dev.yaml": encryptForOtherKey("e: not-for-prod"),
	}, newManifestRelease("apps/tools", "only: [dev]", newConfigMap("tools", "x")),
		newManifestRelease("apps/site", "", newConfigMap("site", "www.${vars.domain}:${vars.size} $${vars.x}")))

	env.assertContains(env.runHelm(helmArgs...), "value: "+env.getField("configmap/shop", ".data.value")+" ")
	env.assertField("configmap/site", ".data.value", "www.example.test:2 ${vars.x}")
	env.assertNotFound("configmap/tools")
}

func TestReleaseIsUpgradedExactlyWhenItsInputsChange(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	env.agentFlags = []string{"--key-file", key}
	env.deployFiles(appChart, newAppRelease("apps/shop", "", "replicas: 1\nmessage: one"),
		files{"apps/shop/secrets.yaml": encrypt("env: {TOKEN: hunter2222}")})
	for _, equivalentChange := range []files{
		{"apps/shop/values.yaml": "# a comment\r\nmessage: 'one'\r\nreplicas: 1\r\n"},
		{"apps/shop/secrets.yaml": encrypt("env: {TOKEN: hunter2222}")},
		{
			"README.md":              "words",
			"charts/app/README.md":   "words",
			"charts/app/.helmignore": "*.bak\n",
			"charts/app/old.bak":     "x",
		},
		{"apps/shop/release.yaml": "namespace: $ID\nchart: /charts/app\ntimeout: 9m"},
	} {
		env.deployFiles(equivalentChange)
		env.waitForHistory("shop", "1:deployed")
	}
	env.deployFiles(files{
		"apps/shop":                        deletedPath,
		"charts/app":                       deletedPath,
		"platform/team/store/secrets.yaml": encrypt("env: {TOKEN: hunter2222}"),
	},
		prefixPaths("elsewhere", appChartFiles), files{
			"platform/team/store/release.yaml": "namespace: $ID\nreleaseName: shop\nchart: /elsewhere",
			"platform/team/store/values.yml":   "replicas: 1\nmessage: one",
		})
	env.waitForHistory("shop", "1:deployed")
	env.waitForDeletion("release.cairn.dev/$ID-cairn/shop")

	env.deployFiles(files{"elsewhere/templates/more.yaml": newConfigMap("more", "the version is the same")})
	env.waitForObject("configmap/more")
	env.deployFiles(files{"platform/team/store/values.yml": deletedPath, "platform/team/store/secrets.yaml": deletedPath})
	env.assertField("configmap/shop", ".data.value", "default")
	env.assertField("deployment/shop", envPath, "")
	env.waitForHistory("shop", "1:superseded 2:superseded 3:deployed")
}

func TestOneChartServesReleasesInTheirOwnNamespacesWithTheirOwnSubcharts(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(files{
		"charts/parent/Chart.yaml": newChartYAML("parent",
			"1.0.0") + "dependencies: [{name: sub, version: 1.0.0, repository: file://../sub, condition: sub.enabled}]",
		"charts/parent/templates/cm.yaml": gitserver.NewSymlinkContent("../../../common/cm.yaml"),
		"common/cm.yaml":                  newConfigMap("parent", "x"),
		"charts/sub/Chart.yaml":           newChartYAML("sub", "1.0.0"),
		"charts/sub/templates/cm.yaml":    newConfigMap("sub", "x"),
		"apps/$ID-a/release.yaml":         "chart: /charts/parent", "apps/$ID-a/values.yaml": "sub: {enabled: false}",
		"apps/$ID-b/release.yaml": "chart: /charts/parent\nneeds: [$ID-a]",
	})
	env.waitForObject("configmap/$ID-a/parent")
	env.assertNotFound("configmap/$ID-a/sub")
	env.waitForObject("configmap/$ID-b/sub")
	env.assertNotFound("configmap/default/parent")
}

func TestGeneratedPasswordsSurviveDriftCorrectionUpgradesAndRestarts(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newChartRelease("apps/db", "",
		`{{ $old := lookup "v1" "Secret" .Release.Namespace "with-lookup" }}
{apiVersion: v1, kind: Secret, metadata: {name: with-lookup},
  data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $old | quote }} } }`,
		`{apiVersion: v1, kind: Secret, metadata: {name: without-lookup}, `+
			`stringData: {password: {{ randAlphaNum 20 | quote }} } }`,
		`{apiVersion: v1, kind: ConfigMap, metadata: {name: lookup-result}, `+
			`data: {value: "{{ len (lookup "v1" "Secret" .Release.Namespace "").items | min 1 }}{{ .Values.x }}"} }`))
	passwordWithLookup := env.getField("secret/with-lookup", ".data.password")
	passwordWithoutLookup := env.getField("secret/without-lookup", ".data.password")

	env.killAgent()
	env.deleteObject("secret/without-lookup")
	env.startAgent()
	env.waitForField("secret/without-lookup", ".data.password", passwordWithoutLookup)
	env.waitForHistory("db", "1:deployed")

	env.deployFiles(files{"apps/db/values.yaml": "x: new"})
	env.assertField("secret/with-lookup", ".data.password", passwordWithLookup)
	env.assertField("configmap/lookup-result", ".data.value", "1new")
}

func TestValidationErrorFailsOneReleaseOrRejectsTheCommitAndDeletesNothing(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""), newAppRelease("apps/blog", "", ""),
		newAppRelease("apps/old", "", ""))
	env.commitFiles(files{
		"apps/shop/release.yaml": "chart: /charts/app\nnamspace: $ID",
		"apps/blog/values.yaml":  "message: new",
		"apps/old":               deletedPath,
	})
	env.waitForSyncPhase(v1alpha1.Failed, "apps/shop/release.yaml:2", "namespace")
	env.assertField("configmap/blog", ".data.value", "new")
	env.waitForReleasePhase("old", v1alpha1.Waiting, "validation error")

	for _, test := range []struct {
		change files
		cause  string
	}{
		{files{"apps/shop/release.yaml": ""}, "apps/shop/release.yaml"},
		{files{"apps/shop/release.yaml": deletedPath}, "apps/shop"},
		{newAppRelease("apps/shop", "needs: [shop]", ""), "apps/shop/release.yaml:3"},
		{newAppRelease("apps/shop", "values: [../../../etc/passwd]", ""), "outside the repository"},
		{files{"cairn.yaml": "tiers: 3"}, "refused: cairn.yaml:1"},
		{files{"cairn.yaml": deletedPath}, "refused: cairn.yaml"},
	} {
		env.commitFiles(test.change)
		env.waitForSyncPhase(v1alpha1.Failed, test.cause)
		for _, name := range []string{"shop", "old"} {
			env.deleteObject("configmap/" + name)
			env.waitForObject("configmap/" + name)
			env.waitForHistory(name, "1:deployed")
		}
	}
	env.deployFiles(files{"cairn.yaml": ""}, newAppRelease("apps/shop", "", ""))
	env.waitForHistory("shop", "1:deployed")
	env.assertNotFound("configmap/old")
}

func TestLiveVariablesWaitForTheirObjectTrackItsChangesAndAreRedacted(t *testing.T) {
	env := newTestEnv(t)
	vars := `needs: [dns]
vars:
  ip: {from: service/$ID/dns, path: "{.spec.clusterIP}"}
  role: {from: configmap/$ID/outputs, path: "{.data.role}"}
  size: {from: deployment/$ID/dns, path: "{.spec.replicas}"}
  token: {from: secret/$ID/outputs, path: "{.data.token}"}`
	env.commitFiles(appChart, newAppRelease("apps/dns", "", ""),
		newAppRelease("apps/shop", vars, "message: ${vars.ip} ${vars.role} ${vars.token}\nreplicas: ${vars.size}"))
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "variable role: configmap $ID/outputs does not exist")
	env.runKubectl("create", "configmap", "outputs", "--from-literal=role=one")
	env.runKubectl("create", "secret", "generic", "outputs", "--from-literal=token=Not_A_Label_Value!")
	env.waitForSyncReady()
	ip := env.getField("service/dns", ".spec.clusterIP")
	env.assertField("configmap/shop", ".data.value", ip+" one Not_A_Label_Value!")

	env.patchObject("terraform", "configmap/outputs", `{"data":{"unrelated":"x"}}`)
	env.patchObject("terraform", "configmap/outputs", `{"data":{"role":"two"}}`)
	env.waitForField("configmap/shop", ".data.value", ip+" two Not_A_Label_Value!")
	env.waitForHistory("shop", "1:superseded 2:deployed")

	env.commitFiles(files{
		"apps/shop/values.yaml": "extra: [{apiVersion: v1, kind: ConfigMap, metadata: {name: x, " +
			"labels: {a: '${vars.token}'}}}]",
	})
	env.waitForSyncPhase(v1alpha1.Failed, "[redacted]", absent("Not_A_Label"))
}

func TestLiveVariableChangeWaitsUntilDependenciesAreReady(t *testing.T) {
	env := newTestEnv(t)
	newDNSRelease := func(version string) files {
		return newAppRelease("apps/dns", "", "message: v"+version+"\nimage: app:"+version)
	}
	env.deployFiles(appChart, newDNSRelease("1"),
		newAppRelease("apps/shop", "needs: [dns]\nvars: {dns: {from: configmap/$ID/dns, path: '{.data.value}'}}",
			"message: ${vars.dns}"))
	unblockPods := env.blockPods("dns")
	env.commitFiles(newDNSRelease("2"))
	env.waitForField("configmap/dns", ".data.value", "v2")
	env.waitForReleasePhase("shop", v1alpha1.Waiting, "dns")
	env.assertField("configmap/shop", ".data.value", "v1")
	unblockPods()
	env.waitForField("configmap/shop", ".data.value", "v2")
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:superseded 2:deployed")
}

func TestPatchesApplyAfterRenderingAndToDriftCorrection(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value string) files {
		return newAppRelease("apps/shop",
			"patches: [{target: {kind: ConfigMap}, patch: [{op: replace, path: /data/value, value: "+value+"}]}]", "")
	}
	env.deployFiles(appChart, newRelease("one"))
	env.deployFiles(newRelease("two"))
	env.deleteObject("configmap/shop")
	env.waitForField("configmap/shop", ".data.value", "two")
}

func TestCRLFAndByteOrderMarksCreateNoRevision(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	env.agentFlags = []string{"--cluster", "prod", "--key-file", key}
	unixFiles := env.mergeFiles([]files{appChart,
		newAppRelease("apps/shop", "values:\n  - /shared.yaml\n", "message: |\n  café\n  ${vars.domain}\n"),
		newManifestRelease("apps/site", "",
			"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: site\ndata:\n  value: |\n    one\n    ${vars.size}\n",
			newConfigMap("second", "x")),
		{
			"cairn.yaml": "vars:\n  domain: example.test\n", "clusters/prod.yaml": "vars:\n  size: 2\n",
			"shared.yaml":                 "replicas: ${vars.size}\n",
			"apps/shop/secrets.prod.yaml": encrypt("env:\n  TOKEN: a-secret-token\n"),
		}})
	env.deployFiles(unixFiles)
	env.assertField("configmap/shop", ".data.value", "café\nexample.test\n")
	env.assertField("configmap/site", ".data.value", "one\n2\n")

	const template = "charts/app/templates/all.yaml"
	convertToWindowsText := func(text string) string { return "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n") }
	windowsFiles := files{}
	for name, content := range unixFiles {
		windowsFiles[name] = convertToWindowsText(content)
	}
	env.writeFile("age.key", convertToWindowsText(env.readFile("age.key")))
	env.killAgent()
	env.deployFiles(windowsFiles, files{template: unixFiles[template]})
	env.waitForHistory("shop", "1:deployed")
	env.waitForHistory("site", "1:deployed")

	// Converting a template changes the chart's content, which a template may print or hash. The rendered objects stay
	// the same.
	original := env.getObject("configmap/shop")
	pods := env.listPods()
	env.deployFiles(windowsFiles)
	env.assertField("configmap/shop", ".metadata.resourceVersion", original.GetResourceVersion())
	env.assertContains(env.listPods(), pods)
	env.assertField("deployment/shop", `.metadata.annotations.deployment\.kubernetes\.io/revision`, "1")
}

func TestFormattingChangeCreatesNoRevisionAndSemanticChangeCreatesOne(t *testing.T) {
	env := newTestEnv(t)
	newPatchSpec := func(patch string) string {
		return "patches:\n- target: {name: a}\n  patch: |\n    " + strings.ReplaceAll(patch, "\n", "\n    ")
	}
	firstObject, secondObject := newConfigMap("a", "x"), newConfigMap("b", "x")
	env.deployFiles(newChartRelease("apps/shop", newPatchSpec("[{op: add, path: /data/more, value: one}]"),
		newConfigMap("shop", "x")), files{"apps/shop/manifests/1.yaml": firstObject + "\n---\n" + secondObject})
	env.deployFiles(newChartRelease("apps/shop",
		newPatchSpec("# why\n- op: add # how\n  path: /data/more\n  value: one"), newConfigMap("shop", "x")),
		files{"apps/shop/manifests/1.yaml": secondObject, "apps/shop/manifests/2.yaml": firstObject})
	env.waitForHistory("shop", "1:deployed")

	env.deployFiles(newChartRelease("apps/shop", newPatchSpec("[{op: add, path: /data/more, value: two}]"),
		newConfigMap("shop", "x")))
	env.assertField("configmap/a", ".data.more", "two")
	for _, values := range []string{"key: null", "key: ''", "key: {}", "key: []", ""} {
		previousRevision := env.getReleaseStatus("shop").Revision
		env.deployFiles(files{"apps/shop/values.yaml": values})
		if revision := env.getReleaseStatus("shop").Revision; revision != previousRevision+1 {
			t.Errorf("with the values %q, the revision is %d, expected %d", values, revision, previousRevision+1)
		}
	}
}

func TestUnknownClusterNameInOnlyUninstallsNothing(t *testing.T) {
	env := newTestEnv(t)
	env.agentFlags = []string{"--cluster", "prod"}
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "running")),
		newManifestRelease("apps/blog", "", newConfigMap("blog", "one")))

	env.commitFiles(newManifestRelease("apps/shop", "only: [prd]", newConfigMap("shop", "running")),
		newManifestRelease("apps/blog", "", newConfigMap("blog", "two")))
	env.waitForSyncPhase(v1alpha1.Failed, "apps/shop/release.yaml", "clusters/prd.yaml")
	env.waitForField("configmap/blog", ".data.value", "two")
	env.assertField("configmap/shop", ".data.value", "running")
	env.waitForHistory("shop", "1:deployed")
}

func TestManifestOutsideAManifestsDirectoryFailsTheCommit(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "running")))

	env.commitFiles(files{"apps/shop/extra.yaml": newConfigMap("extra", "x")})
	env.waitForSyncPhase(v1alpha1.Failed, "apps/shop/extra.yaml", "apps/shop/manifests/")
	env.commitFiles(files{"apps/shop/extra.yaml": deletedPath, "apps/blog/kustomization.yaml": "resources: [../../base]"})
	env.waitForSyncPhase(v1alpha1.Failed, "apps/blog/kustomization.yaml", "kustomize build")

	env.deployFiles(files{
		"apps/blog/kustomization.yaml":   deletedPath,
		"apps/shop/manifests/extra.yaml": newConfigMap("extra", "x"),
	})
	env.assertField("configmap/extra", ".data.value", "x")
}
