package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAutoscaledReplicasSurviveDriftCorrectionAndUpgrades(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", "replicas: 1"))
	since := time.Now()
	env.runKubectl("autoscale", "deployment/shop", "--min=3", "--max=5")
	env.waitForField("deployment/shop", ".spec.replicas", "3")
	env.assertNoWrites(since)

	env.runKubectl("set", "image", "deployment/shop", "app=app:9")
	env.waitForField("deployment/shop", imagePath, "app:1")
	generation := env.getObject("deployment/shop").GetGeneration()
	env.deployFiles(files{"apps/shop/values.yaml": "replicas: 2\nimage: app:2"})
	env.assertField("deployment/shop", ".spec.replicas", "3")
	// The generation increases only once, so the replica count was never lowered.
	env.assertField("deployment/shop", ".metadata.generation", fmt.Sprint(generation+1))
	env.assertNoWritesAcrossRestart()

	env.deleteObject("horizontalpodautoscaler/shop")
	env.waitForField("deployment/shop", ".spec.replicas", "2")
}

func TestScalingIsNotDriftWhenReplicasAreUndeclared(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		strings.Replace(newDeployment("shop", "image: app"), "replicas: 1,", "", 1)))
	env.runKubectl("scale", "deployment/shop", "--replicas=0")
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/shop", ".spec.replicas", "0")
}

const autoscalerFormat = `{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: %s},
  spec: {minReplicas: %d, maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`

func TestKEDAPauseIsKeptAfterKEDADeletesItsAutoscaler(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newDeployment("web", "image: app:1")))
	env.applyManifest(fmt.Sprintf(autoscalerFormat, "keda-hpa-web", 2))
	env.waitForField("deployment/web", ".spec.replicas", "2")
	since := time.Now()
	env.patchObject("keda", "deployment/web", `{"spec":{"replicas":0}}`, "scale")
	env.deleteObject("horizontalpodautoscaler/keda-hpa-web")
	env.assertNoWrites(since)
	env.deployFiles(newManifestRelease("apps/shop", "", newDeployment("web", "image: app:2")))
	env.assertField("deployment/web", ".spec.replicas", "0")

	env.runKubectl("scale", "deployment/web", "--replicas=5")
	env.waitForField("deployment/web", ".spec.replicas", "1")
}

func TestScaledObjectOwnsTheReplicasOfItsTargetUntilItIsDeleted(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newDeployment("web", "image: app")))
	env.applyManifest(strings.ReplaceAll(newCRD("ScaledObject",
		"scaleTargetRef: {type: object, properties: {name: {type: string}}}"), "$ID.example.test", "keda.sh"))
	env.runKubectl("wait", "--for=condition=Established", "customresourcedefinition/scaledobjects.keda.sh")
	env.applyManifest("{apiVersion: keda.sh/v1, kind: ScaledObject, metadata: {name: web}, " +
		"spec: {scaleTargetRef: {name: web}}}")
	env.applyManifest(fmt.Sprintf(autoscalerFormat, "custom-name", 3))
	env.waitForField("deployment/web", ".spec.replicas", "3")
	env.assertNoWrites(time.Now())
	env.deleteObject("horizontalpodautoscaler/custom-name")
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/web", ".spec.replicas", "3")

	env.deleteObject("scaledobject.keda.sh/web")
	env.waitForField("deployment/web", ".spec.replicas", "1")
}
