package e2e

import (
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func newHookConfigMap(name, annotations string) string {
	return strings.Replace(newConfigMap(name, "hook"), "}", ", annotations: {"+annotations+"} }", 1)
}

func TestHookReplacesOnlyItsOwnObjects(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease)
	env.applyManifest(newConfigMap("manual", "manual"))
	env.commitFiles(newChartRelease("apps/shop", "", newHookConfigMap("manual", "helm.sh/hook: pre-install")))
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/manual exists and is not a hook of this release")
	env.assertField("configmap/manual", ".data.value", "manual")

	env.deployFiles(newChartRelease("apps/shop", "", newHookConfigMap("promoted", "helm.sh/hook: pre-install"),
		newHookConfigMap("kept",
			"helm.sh/hook: pre-install, helm.sh/hook-delete-policy: hook-succeeded, helm.sh/resource-policy: keep")))
	env.assertField("configmap/kept", ".data.value", "hook")
	uid := env.getUID("configmap/promoted")
	env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("promoted", "regular")))
	env.assertField("configmap/promoted", ".metadata.uid", uid)
	env.waitForDriftCorrection("promoted", "regular")
}

func TestHookWithGenerateNameRunsOnceForEachRollout(t *testing.T) {
	env := newTestEnv(t)
	runCount := env.countPodStarts("migrate-")
	newRelease := func(value, policy string) files {
		hook := newJob("migrate-", "job",
			`helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-delete-policy: `+policy, "")
		return newChartRelease("apps/shop", "", newConfigMap("shop", value),
			strings.Replace(hook, "{name: migrate-", "{generateName: migrate-", 1))
	}
	env.deployFiles(newRelease("one", "hook-failed"))
	env.deployFiles(newRelease("two", "hook-succeeded"))
	if jobs := strings.Fields(env.runKubectl("get", "jobs", "-o", "name")); runCount.Load() != 2 || len(jobs) != 1 {
		t.Errorf("the hook ran %d times and left %v, expected 2 runs and the Job of the first", runCount.Load(), jobs)
	}
}

func TestUninstallListsHookObjectsAndALeftoverAggregatedRoleBlocksNoInstall(t *testing.T) {
	env := newTestEnv(t)
	const role = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}"
	shop := newChartRelease("apps/shop", "",
		role+", aggregationRule: {clusterRoleSelectors: [{matchLabels: {for: $ID} }]} }",
		"{apiVersion: admissionregistration.k8s.io/v1, kind: MutatingWebhookConfiguration, metadata: {name: $ID, "+
			"annotations: {helm.sh/hook: post-install} } }")
	env.deployFiles(driftProbeRelease, shop)
	env.deployFiles(files{"apps/shop": deletedPath})
	env.assertContains(env.runCLI("status"), "mutatingwebhookconfiguration $ID, of shop")
	// Simulate a write of the aggregation controller that arrives just after the deletion.
	env.applyManifest(role+", rules: []}", "--server-side", "--field-manager=clusterrole-aggregation-controller")
	env.deployFiles(shop)
	env.assertField("clusterrole/$ID", ".aggregationRule.clusterRoleSelectors[0].matchLabels.for", "$ID")
}
