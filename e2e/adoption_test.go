package e2e

import (
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

// A record is the Secret in which Helm stores a revision. A foreign release is one that the agent has not installed or
// adopted.

func TestHelm3AndHelm4ReleasesAreAdoptedWithoutPodRestartsAndStayUsableByHelm(t *testing.T) {
	for name, installer := range map[string]struct{ helm, manager string }{
		"Helm 3": {"helm", ""}, "Helm 4": {"helm4", ""},
		"Terraform": {"helm", "terraform-provider-helm_v2.17.0_x5"}, "Pulumi": {"helm", "pulumi-resource-kubernetes"},
		"custom program": {"helm", "deployer"},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			// If .Values.random is true, each render generates a new pod annotation, as a password checksum would.
			chart := prefixPaths("charts/app", appChartFiles)
			chart["charts/app/templates/all.yaml"] = strings.Replace(chart["charts/app/templates/all.yaml"],
				"metadata: {labels: {app: {{ .Release.Name }}}}",
				"metadata: {labels: {app: {{ .Release.Name }}}, "+
					"annotations: {sum: {{ if .Values.random }}x{{ randAlpha 9 }}{{ else }}fixed{{ end }} } }", 1)
			env.writeFiles(chart)
			const sameValues = "random: true\nenv: {OLD: x}"
			const differentValues = "env: {OLD: x}\nunused: 1"
			for release, values := range map[string]string{"same": sameValues, "different": differentValues} {
				env.runProgram("", installer.helm, "install", release, env.tempDir+"/charts/app", "-n", "$ID",
					"--create-namespace", "-f", env.writeFile("values.yaml", values))
				env.waitForField("deployment/"+release, ".status.availableReplicas", "1")
				// The Helm library uses the name of the calling program as the field manager.
				if installer.manager != "" {
					managedFields := strings.ReplaceAll(env.getField("deployment/"+release, ".metadata.managedFields"),
						`"manager":"helm"`, `"manager":"`+installer.manager+`"`)
					env.patchObject("test", "deployment/"+release, `{"metadata":{"managedFields":`+managedFields+`}}`)
				}
			}
			podsBefore := env.listPods()
			env.deployFiles(chart, driftProbeRelease, newAppRelease("apps/same", "", sameValues),
				newAppRelease("apps/different", "", "env: {OLD: x}"))
			env.waitForHistory("same", "1:deployed")
			env.waitForHistory("different", "1:superseded 2:deployed")
			env.assertNoWritesAcrossRestart()
			if podsAfter := env.listPods(); podsAfter != podsBefore {
				t.Errorf("the pods are %s, expected %s", podsAfter, podsBefore)
			}

			env.deployFiles(files{"apps/same/values.yaml": "", "apps/different/values.yaml": "env: {NEW: x}"})
			env.assertField("deployment/same", envPath, "")
			env.assertField("deployment/different", envPath, "NEW")

			env.stopAgent()
			env.runProgram("", installer.helm, "upgrade", "different", env.tempDir+"/charts/app", "-n", "$ID",
				"--reset-values", "--set", "image=app:2")
			env.assertField("deployment/different", imagePath, "app:2")
			env.assertField("deployment/different", envPath, "")
		})
	}
}

func TestForeignReleaseIsNeitherReplacedNorUninstalled(t *testing.T) {
	env := newTestEnv(t)
	env.writeFiles(appChart)
	env.runHelm("install", "shop", env.tempDir+"/charts/app", "--create-namespace")
	env.commitFiles(driftProbeRelease, newChartRelease("apps/shop", "", newConfigMap("other", "x")))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "exists with the chart app, not shop")

	otherEnv := newTestEnvOnCluster(t, env.cluster)
	otherEnv.commitFiles(files{
		"apps/canary/release.yaml":     "namespace: " + env.id,
		"apps/canary/manifests/a.yaml": newConfigMap("canary", "theirs"),
	})
	otherEnv.startAgent()
	otherEnv.waitForSyncPhase(v1alpha1.Failed, "the agent in the namespace "+env.agentNamespace())
	otherEnv.deployFiles(files{"apps": deletedPath})

	env.deployFiles(files{"apps/shop": deletedPath})
	env.waitForHistory("shop", "1:deployed")
	env.assertField("configmap/canary", ".data.value", "ok")
	if record := env.getObject("secret/sh.helm.release.v1.shop.v1"); kube.GetAnnotation(record, "cairn.dev/note") != "" {
		t.Error("the record of a foreign release has the annotation cairn.dev/note, expected none")
	}
}

func TestAdoptionAppliesAChangeInAnObjectWithARandomValue(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value string) files {
		return newChartRelease("apps/shop", "",
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: shop}, data: {random: x{{ randAlpha 9 }}, value: "+
				value+"} }")
	}
	env.writeFiles(newRelease("old"))
	env.runHelm("install", "shop", env.tempDir+"/apps/shop/chart", "--create-namespace")
	env.deployFiles(newRelease("new"))
	env.assertField("configmap/shop", ".data.value", "new")
}

func TestInPlaceAdoptionDoesNotRenderAsAnUpgrade(t *testing.T) {
	env := newTestEnv(t)
	chart := newChartRelease("apps/shop", "", `{{ if .Release.IsUpgrade }}{{ fail "a password is required" }}{{ end }}`,
		newConfigMap("shop", "git"))
	env.writeFiles(chart)
	env.runHelm("install", "shop", env.tempDir+"/apps/shop/chart", "--create-namespace")
	env.deployFiles(chart)
	env.waitForHistory("shop", "1:deployed")
}
