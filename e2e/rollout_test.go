package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestDeployedReleasesAreReadableByHelm3AndHelm4(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", "message: one"))
	env.assertField("deployment/shop", ".status.availableReplicas", "1")
	env.deployFiles(files{"apps/shop/values.yaml": "message: two"})
	env.assertField("configmap/shop", ".data.value", "two")

	for _, helmBinary := range []string{"helm", "helm4"} {
		env.assertContains(env.runProgram("", helmBinary, "list", "-n", "$ID"), "shop", "deployed", "app-1.0.0")
		env.assertContains(env.runProgram("", helmBinary, "history", "shop", "-n", "$ID"), "superseded",
			"Upgrade complete (commit "+env.head[:7])
		env.assertContains(env.runProgram("", helmBinary, "get", "values", "shop", "-n", "$ID"), "message: two")
		env.assertContains(env.runProgram("", helmBinary, "get", "manifest", "shop", "-n", "$ID"),
			"# Source: app/templates/all.yaml")
	}
	env.runKubectl("wait", "-n", env.agentNamespace(), "--for=condition=Ready", "--timeout="+waitTimeout.String(),
		"sync/cairn",
		"release/shop")
	env.assertContains(env.runKubectl("get", "releases", "-n", env.agentNamespace()), "TIER", "apps", "Ready",
		"app-1.0.0")
	env.assertContains(env.runCLI("status"), "1 release ready in", "apps 1/1", "Ready  shop  app-1.0.0", absent("\x1b"))
	env.assertContains(env.runCLI("status", "-o", "json"), `"commit":"`+env.head)
}

func TestFailedUpgradeIsRolledBackAndRetriedOnlyOnRequest(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", ""))
	env.commitFiles(newAppRelease("apps/shop", "",
		"image: missing:2\nenv: {ADDED: x}\nextra: ["+newConfigMap("added", "x")+"]"))
	env.expireRollout("apps/shop", "ImagePullBackOff")
	env.waitForSyncPhase(v1alpha1.Failed, "shop rolled back: pod shop-", "ImagePullBackOff", "cairn retry shop")
	env.waitForHistory("shop", "1:superseded 2:failed 3:deployed")
	env.assertField("deployment/shop", imagePath, "app:1")
	env.assertField("deployment/shop", envPath, "")
	env.assertNotFound("configmap/added")
	env.deleteObject("deployment/shop")
	env.waitForField("deployment/shop", imagePath, "app:1")

	since := time.Now()
	env.restartAgentOnNewCommit()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertNoWrites(since)

	env.runCLI("retry", "shop")
	env.waitForHistory("shop", "1:superseded 2:failed 3:superseded 4:failed 5:deployed")
	env.deployFiles(newAppRelease("apps/shop", "", ""))
	env.waitForHistory("shop", "1:superseded 2:failed 3:superseded 4:failed 5:deployed")
}

func TestRevertCancelsAReadinessWaitAndPrunesAddedObjects(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "timeout: 1h", ""))
	env.commitFiles(files{
		"apps/shop/values.yaml": "image: missing:2\nenv: {ADDED: x}\nextra: [" + newConfigMap("added", "x") + "]",
	})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "pod shop-", "ImagePullBackOff")

	env.commitFiles(newAppRelease("apps/blog", "", ""))
	env.waitForReleasePhase("blog", v1alpha1.Ready)
	env.waitForHistory("shop", "1:deployed 2:pending-upgrade")

	env.deployFiles(files{"apps/shop/values.yaml": ""})
	env.waitForHistory("shop", "1:superseded 2:failed 3:deployed")
	env.assertField("deployment/shop", envPath, "")
	env.assertNotFound("configmap/added")
}

func TestFirstInstallAndUpgradeWithOnFailureRetryAreRetriedInPlace(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
	unblockPods := env.blockPods("shop")
	env.commitFiles(newAppRelease("apps/shop", "timeout: 1s\nonFailure: retry", "image: app:2"),
		newAppRelease("apps/shop-new", "timeout: 1s", ""))
	env.waitForSyncPhase(v1alpha1.Failed, "2 releases failed", "shop failed: deployment $ID/shop", "not ready in 1s")
	env.assertField("deployment/shop", imagePath, "app:2")
	unblockPods()
	env.waitForSyncReady()
	env.waitForHistory("shop-new", "1:deployed")
	env.waitForHistory("shop", "1:superseded 2:deployed")
}

func TestFailedFirstInstallKeepsItsDataAndIsRetriedAsAnInstall(t *testing.T) {
	env := newTestEnv(t)
	hookRunCount := env.countPodStarts("seed")
	newRelease := func(image string) files {
		return newChartRelease("apps/shop", "", newPVC("data"),
			newDeployment("shop", "image: "+image),
			"{{ if .Release.IsInstall }}\n"+newConfigMap("first", "x")+"\n{{ end }}",
			newJob("seed", "seed", "helm.sh/hook: post-install", ""))
	}
	env.commitFiles(newRelease("missing"))
	env.startAgent()
	env.expireRollout("apps/shop", "ImagePullBackOff")
	env.waitForSyncPhase(v1alpha1.Failed, "shop failed", "ImagePullBackOff")
	claimUID := env.getUID("persistentvolumeclaim/data")

	env.deployFiles(newRelease("app"))
	env.assertField("persistentvolumeclaim/data", ".metadata.uid", claimUID)
	env.waitForObject("configmap/first")
	if hookRunCount.Load() != 1 {
		t.Errorf("the install hook ran %d times, expected once", hookRunCount.Load())
	}
}

func TestHooksRunInWeightOrderAndOnlyDuringRollouts(t *testing.T) {
	env := newTestEnv(t)
	getTrace := env.traceJobs("hook-", "main")
	newRelease := func(value string) files {
		return newChartRelease("apps/shop", "", newConfigMap("main", value),
			newJob("hook-a", "job", `helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-weight: "2"`, ""),
			newJob("hook-b", "job",
				`helm.sh/hook: "pre-install,pre-upgrade", helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded`,
				""),
			newJob("hook-c", "job", "helm.sh/hook: post-upgrade", "ttlSecondsAfterFinished: 0,"),
			newJob("hook-d", "job", "helm.sh/hook: test", ""))
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	env.deployFiles(newRelease("two"))
	env.assertNotFound("job/hook-b")
	env.deleteObject("configmap/main")
	env.waitForObject("configmap/main")
	since := time.Now()
	env.deleteObject("job/hook-a")
	env.assertNoWrites(since)

	const expected = "hook-b=(absent) hook-a=(absent) hook-b=one hook-a=one hook-c=two"
	if actual := getTrace(); actual != expected {
		t.Errorf("hooks ran as %s, expected %s", actual, expected)
	}
}

func TestFailedHookRollsBackAndItsJobDoesNotBlockTheNextUpgrade(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value, image string) files {
		return newChartRelease("apps/shop", "", newConfigMap("main", value),
			newJob("migrate", image, "helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded", ""))
	}
	env.deployFiles(newRelease("one", "job"))
	env.commitFiles(newRelease("two", "crash"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: pre-upgrade hook: pod migrate-")
	env.assertField("configmap/main", ".data.value", "one")
	env.waitForObject("job/migrate")
	env.deployFiles(newRelease("two", "job"))
	env.assertField("configmap/main", ".data.value", "two")
}

func TestReleaseIsReadyOnlyWhenItsObjectsAreHealthy(t *testing.T) {
	env := newTestEnv(t)
	unblockPods := env.blockPods("single-replica")
	singleReplica := strings.Replace(newDeployment("single-replica", "image: app"), "replicas: 1,",
		"replicas: 1, strategy: {rollingUpdate: {maxUnavailable: 1} },", 1)
	env.commitFiles(newManifestRelease("apps/single-replica", "", singleReplica),
		newManifestRelease("apps/widgets", "", readyConditionCRD, newCustomResource("Widget", "w", "size: 1")),
		newManifestRelease("apps/no-wait", "wait: false", newDeployment("no-wait", "image: missing")),
		newManifestRelease("apps/unbound", "",
			strings.Replace(newPVC("later"), "spec: {", "spec: {storageClassName: first-consumer, ", 1)))
	env.startAgent()
	env.waitForReleasePhase("no-wait", v1alpha1.Ready)
	env.waitForReleasePhase("unbound", v1alpha1.Ready)
	env.waitForReleasePhase("single-replica", v1alpha1.Progressing, "deployment $ID/single-replica")
	env.waitForReleasePhase("widgets", v1alpha1.Progressing, "widget $ID/w: no Ready condition yet")

	conditionFormat := `{"status":{"conditions":[{"type":"Ready","status":%q,"observedGeneration":%d,` +
		`"reason":"Checked","message":"no quota"}]}}`
	env.patchObject("operator", widgetRefPrefix+"w", fmt.Sprintf(conditionFormat, "False", 1), "status")
	env.waitForReleasePhase("widgets", v1alpha1.Progressing, "no quota")
	env.patchObject("operator", widgetRefPrefix+"w", fmt.Sprintf(conditionFormat, "True", 1), "status")
	unblockPods()
	env.waitForSyncReady()

	env.commitFiles(newManifestRelease("apps/widgets", "", readyConditionCRD,
		newCustomResource("Widget", "w", "size: 2")))
	env.waitForReleasePhase("widgets", v1alpha1.Progressing, "has not observed the latest generation")
	env.patchObject("operator", widgetRefPrefix+"w", fmt.Sprintf(conditionFormat, "True", 2), "status")
	env.waitForSyncReady()
}

func TestObjectDeletedDuringTheWaitDoesNotFailTheRollout(t *testing.T) {
	env := newTestEnv(t)
	unblockPods := env.blockPods("shop")
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""))
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment")
	env.deleteObject("deployment/shop")
	env.deleteObject("configmap/shop")
	unblockPods()
	env.waitForSyncReady()
	env.waitForObject("configmap/shop")
	env.waitForHistory("shop", "1:deployed")
}

func TestImmutableFieldChangeIsReportedAndAppliedOnlyWithRecreate(t *testing.T) {
	env := newTestEnv(t)
	newDeploymentWithSelector := func(label string) string {
		return strings.ReplaceAll(newDeployment("web", "image: app"), "{app: web}", "{app: "+label+"}")
	}
	env.deployFiles(newManifestRelease("apps/shop", "", newDeploymentWithSelector("one"),
		newStatefulSet("db", "1Gi", ""), newJob("task", "job:1", "", ""), newPVC("data")))
	env.waitForObject("pod/db-0")
	deploymentUID := env.getUID("deployment/web")
	podUID := env.getUID("pod/db-0")
	claimUID := env.getUID("persistentvolumeclaim/data")
	changed := []string{
		newDeploymentWithSelector("two"),
		newStatefulSet("db", "2Gi", ""),
		newJob("task", "job:2", "", ""),
		newPVC("data"),
	}
	env.commitFiles(newManifestRelease("apps/shop", "", changed...))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: deployment $ID/web", "recreate: true", "spec.selector")

	env.commitFiles(newManifestRelease("apps/shop", "recreate: true",
		strings.Replace(changed[0], "image: app", "image: ''", 1), newPVC("data"), newStatefulSet("db", "1Gi", "")))
	env.waitForSyncPhase(v1alpha1.Failed, "image: Required")
	env.assertField("deployment/web", ".metadata.uid", deploymentUID)

	env.deployFiles(newManifestRelease("apps/shop", "recreate: true", changed...))
	env.assertField("deployment/web", ".spec.selector.matchLabels.app", "two")
	env.assertField("statefulset/db", ".spec.volumeClaimTemplates[0].spec.resources.requests.storage", "2Gi")
	env.assertField("job/task", imagePath, "job:2")
	env.assertField("pod/db-0", ".metadata.uid", podUID)

	changed[3] = strings.Replace(changed[3], "ReadWriteOnce", "ReadWriteMany", 1)
	env.commitFiles(newManifestRelease("apps/shop", "recreate: true", changed...))
	env.waitForSyncPhase(v1alpha1.Failed, "persistentvolumeclaim $ID/data")
	env.assertField("persistentvolumeclaim/data", ".metadata.uid", claimUID)
}

func TestRevertPrunesTheAdditionsOfSeveralFailedRevisions(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "onFailure: retry", ""))
	for _, name := range []string{"second", "third"} {
		env.commitFiles(newAppRelease("apps/shop", "onFailure: retry\ntimeout: 1s",
			"image: missing\nenv: {"+name+": x}\nextra: ["+newConfigMap(name, "x")+"]"))
		env.waitForSyncPhase(v1alpha1.Failed, "shop failed")
		env.waitForObject("configmap/" + name)
	}
	env.deployFiles(newAppRelease("apps/shop", "onFailure: retry", ""))
	env.assertField("deployment/shop", imagePath, "app:1")
	env.assertField("deployment/shop", envPath, "")
	env.assertNotFound("configmap/second")
	env.assertNotFound("configmap/third")
}

func TestHookTimeoutFailsTheUpgradeAndAppliesTheDeletePolicy(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "one")))
	env.blockPods("migrate")
	env.commitFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "two"),
		newJob("migrate", "app", "helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-failed", "")))
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "job $ID/migrate")
	env.commitReleaseTimeout("apps/shop", "2s")
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back", "not finished in 2s")
	env.assertField("configmap/shop", ".data.value", "one")
	env.waitForDeletion("job/migrate")
}

func TestFailedInstallKeepsItsPasswordsWhenItsTimeoutIsRaised(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(timeout string) files {
		return newChartRelease("apps/db", "timeout: "+timeout, newConfigMap("db", "{{ randAlphaNum 16 }}"),
			newDeployment("db", "image: db"))
	}
	unblockPods := env.blockPods("db")
	env.commitFiles(newRelease("1s"))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed)
	password := env.getField("configmap/db", ".data.value")
	env.commitFiles(newRelease("1h"))
	env.waitForSyncPhase(v1alpha1.Progressing)
	unblockPods()
	env.waitForSyncReady()
	env.assertField("configmap/db", ".data.value", password)
	env.waitForHistory("db", "1:deployed")
}
