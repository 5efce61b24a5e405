package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestRemovedObjectsArePrunedAfterTheNewPodsAreReady(t *testing.T) {
	env := newTestEnv(t)
	policy := "{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {} } }"
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("config-1", "x"), policy,
		newDeployment("shop", "image: app:1")))
	unblockPods := env.blockPods("shop")
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("config-2", "x"),
		newDeployment("shop", "image: app:2")))
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment $ID/shop")
	env.assertNotFound("networkpolicy/deny")
	env.assertField("configmap/config-1", ".data.value", "x")
	unblockPods()
	env.waitForSyncReady()
	env.assertNotFound("configmap/config-1")
}

func TestRemovedObjectIsPrunedEarlyOnlyIfItConflictsWithItsReplacement(t *testing.T) {
	env := newTestEnv(t)
	newService := func(name, ports string) string {
		return fmt.Sprintf("{apiVersion: v1, kind: Service, metadata: {name: %s}, spec: {type: NodePort, ports: [%s]} }",
			name, ports)
	}
	env.deployFiles(newManifestRelease("apps/shop", "", newService("web", "{port: 80}")))
	uid := env.getUID("service/web")
	nodePort := env.getField("service/web", ".spec.ports[0].nodePort")
	env.commitFiles(newManifestRelease("apps/shop", "", newService("front", "{port: 99999}")))
	env.waitForSyncPhase(v1alpha1.Failed, "service $ID/front")
	env.assertField("service/web", ".metadata.uid", uid)
	env.deployFiles(newManifestRelease("apps/shop", "", newService("front", "{port: 80, nodePort: "+nodePort+"}")))
	env.assertNotFound("service/web")

	quota := "{apiVersion: v1, kind: ResourceQuota, metadata: {name: pods}, spec: {hard: {pods: 1} } }"
	env.deployFiles(newManifestRelease("apps/shop", "", quota))
	env.waitForField("resourcequota/pods", ".status.used.pods", "0")
	env.deployFiles(newManifestRelease("apps/shop", "", quota, newDeployment("old", "image: app")))
	env.waitForField("resourcequota/pods", ".status.used.pods", "1")
	env.deployFiles(newManifestRelease("apps/shop", "", quota, newDeployment("new", "image: app")))
	env.assertNotFound("deployment/old")
}

func TestReleaseWhosePruneListExceedsTheAnnotationLimitCanShrinkAndBeUninstalled(t *testing.T) {
	// This test is not parallel, because its requests would slow down the other tests.
	env := newTestEnvOnCluster(t, sharedCluster)
	// The list of objects to prune is stored in an annotation. 900 object keys of 300 bytes exceed its limit of 256 KiB,
	// as 2,500 keys of typical length do.
	newRelease := func(directory string, count int) files {
		return newChartRelease(directory, "", fmt.Sprintf("{{ range until %d }}\n---\n%s\n{{ end }}", count,
			newConfigMap("{{ $.Release.Name }}-{{ . }}-"+strings.Repeat("x", 240), "x")))
	}
	env.commitFiles(driftProbeRelease, newRelease("apps/shrunk", 900), newRelease("apps/removed", 900))
	env.startAgent()
	env.waitForObject("configmap/shrunk-0-" + strings.Repeat("x", 240))
	env.waitForHistory("shrunk", "1:deployed")
	env.waitForSyncReady()
	env.commitFiles(newRelease("apps/shrunk", 1), files{"apps/removed": deletedPath})
	env.waitForHistory("shrunk", "1:superseded 2:deployed")
	env.waitForSyncReady()
	names := strings.Fields(env.runKubectl("get", "configmaps", "-l", "app.kubernetes.io/managed-by=Helm", "-o", "name"))
	if len(names) != 2 {
		t.Errorf("%d ConfigMaps are left, expected 2", len(names))
	}
}
