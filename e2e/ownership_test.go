package e2e

import (
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestAdditionIsRemovedAfterAnInterruptedDriftCorrection(t *testing.T) {
	env := newTestEnv(t)
	var remainingFailures atomic.Int32
	webhook := env.startAdmissionWebhook("", "configmaps", func(object []byte) (string, bool) {
		return "", strings.Contains(string(object), `"added"`) || remainingFailures.Add(-1) < 0
	})
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x")),
		newManifestRelease("apps/hook", "needs: [shop]", webhook))
	env.waitUntil("the webhook is called", func() bool {
		env.runKubectl("create", "configmap", "probe", "--dry-run=server")
		return remainingFailures.Load() < 0
	})
	remainingFailures.Store(2)
	env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"added":"x"}}`)
	env.waitForField("configmap/shop", ".data", `{"value":"x"}`)
}

func TestObjectRecreatedByARestoreToolLosesNoData(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(label string) files {
		return newManifestRelease("apps/shop", "",
			"{apiVersion: v1, kind: Secret, metadata: {name: tls, labels: {v: "+label+"}}, data: {cert: ''}}")
	}
	env.deployFiles(newRelease("one"))
	env.killAgent()
	env.deleteObject("secret/tls")
	env.runProgram(`{apiVersion: v1, kind: Secret,
  metadata: {name: tls, finalizers: [example.test/guard], labels: {v: one, app.kubernetes.io/managed-by: Helm},
  annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: $ID}},
    stringData: {cert: filled, extra: generated}}`,
		"kubectl", "-n", "$ID", "create", "--field-manager=backup-tool", "-f-")
	env.deployFiles(newRelease("two"))
	env.assertField("secret/tls", ".metadata.labels.v", "two")
	env.assertField("secret/tls", ".data.cert", encodeBase64("filled"))
	env.assertField("secret/tls", ".data.extra", encodeBase64("generated"))
	env.assertField("secret/tls", ".metadata.finalizers[0]", "example.test/guard")
}

func TestIgnoredFieldKeepsItsLiveValueButNotAValueFromARolledBackUpgrade(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value, image string) files {
		return newManifestRelease("apps/shop",
			getShortTimeoutIfImageIsMissing(image)+"drift: {ignore: [{name: scratch}, {name: main, paths: [/data/value]}]}",
			newConfigMap("scratch", "seed"), newConfigMap("main", value), newDeployment("shop", "image: "+image))
	}
	env.deployFiles(newRelease("good", "app:1"))
	env.patchObject("the-app", "configmap/scratch", `{"data":{"value":"state"}}`)
	env.deployFiles(newRelease("good", "app:2"))
	env.commitFiles(newRelease("bad", "missing"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertField("configmap/scratch", ".data.value", "state")
	env.assertField("configmap/main", ".data.value", "good")
}

func TestUpgradeOverwritesDeclaredFieldsThatItsPreUpgradeHookChanged(t *testing.T) {
	env := newTestEnv(t)
	env.registerPodHandler("quiesce", func(*corev1.Pod) error {
		return env.tryPatchObject("kubectl-patch", "deployment/shop",
			`{"spec":{"replicas":0},"metadata":{"labels":{"migrated":"yes"}}}`)
	})
	newRelease := func(value string) files {
		return newChartRelease("apps/shop", "", newConfigMap("shop", value), newDeployment("shop", "image: app"),
			newJob("quiesce", "job", "helm.sh/hook: pre-upgrade", ""))
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	env.deployFiles(newRelease("two"))
	env.assertField("deployment/shop", ".spec.replicas", "1")
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/shop", ".metadata.labels.migrated", "yes")
}

func TestRemovedServiceAccountNameIsClearedAndEnablingAutoscalingKeepsReplicas(t *testing.T) {
	env := newTestEnv(t)
	webDeployment := newDeployment("web", "image: app")
	env.deployFiles(driftProbeRelease,
		newManifestRelease("apps/shop", "", "{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}",
			strings.NewReplacer("replicas: 1", "replicas: 4", "spec: {containers",
				"spec: {serviceAccountName: web, containers").Replace(webDeployment)))
	env.deployFiles(newManifestRelease("apps/shop", "", strings.Replace(webDeployment, "replicas: 1,", "", 1),
		"{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {minReplicas: 1, "+
			"maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}"))
	env.assertField("deployment/web", ".spec.template.spec.serviceAccountName", "")
	env.deleteObject("horizontalpodautoscaler/web")
	env.waitForObject("horizontalpodautoscaler/web")
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/web", ".spec.replicas", "4")
}

func TestControllerListItemSurvivesTheMergePatchFallback(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		newDeployment("shop", "image: app, env: [{name: A, value: a}, {name: A, value: b}]")))
	env.runKubectl("patch", "deployment/shop", "--field-manager=reloader", "--type=json",
		"-p", `[{"op":"add","path":"/spec/template/spec/containers/0/env/-","value":{"name":"HASH","value":"1"}}]`)
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/shop", envPath, "A A HASH")
}

func TestDriftCorrectionHandlesANewAPIVersionAndAnUnknownOwnerAnnotation(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1", true, true, sizeProperty),
		newCRDVersion("v2", false, false, sizeProperty)))
	env.deployFiles(newManifestRelease("apps/shop", "", newCustomResource("Widget", "w", "size: 1"),
		newConfigMap("shop", "x")))
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1", false, false, sizeProperty),
		newCRDVersion("v2", true, true, sizeProperty)))
	env.waitUntilNoError(func() error {
		if err := env.mapper.Discover(); err != nil {
			return err
		}
		return env.tryPatchObject("kubectl-edit", widgetRefPrefix+"w", `{"spec":{"size":2}}`)
	})
	env.waitForField(widgetRefPrefix+"w", ".spec.size", "1")

	env.patchObject("a-script", "configmap/shop",
		`{"metadata":{"annotations":{"meta.helm.sh/release-name":"nobody"}},"data":{"value":"y"}}`)
	env.waitForField("configmap/shop", ".data.value", "x")
}
