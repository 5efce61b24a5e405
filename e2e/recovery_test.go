package e2e

import (
	"context"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestInstallUpgradeAndRollbackResumeAfterSIGKILL(t *testing.T) {
	env := newTestEnv(t)
	restartAgentAtHistory := func(history string) {
		t.Helper()
		env.waitForHistory("shop", history)
		env.killAgent()
		env.startAgent()
	}
	unblockPods := env.blockPods("shop")
	env.commitFiles(appChart, newAppRelease("apps/shop", "", "extra: ["+newPVC("data")+"]"))
	env.startAgent()
	env.waitForObject("deployment/shop")
	deploymentUID := env.getUID("deployment/shop")
	restartAgentAtHistory("1:pending-install")
	unblockPods()
	env.waitForSyncReady()

	unblockPods = env.blockPods("shop")
	env.commitFiles(files{"apps/shop/values.yaml": "image: app:2"})
	restartAgentAtHistory("1:deployed 2:pending-upgrade")
	unblockPods()
	env.waitForSyncReady()

	unblockPods = env.blockPods("undo")
	env.deployFiles(files{"charts/app/templates/hook.yaml": newJob("undo", "job", "helm.sh/hook: pre-rollback", "")})
	// A Job fails the upgrade, because a short timeout would also apply to the rollback's hook.
	env.commitFiles(newAppRelease("apps/shop", "", "image: missing\nextra: ["+newJob("shop-check", "crash", "", "")+"]"))
	restartAgentAtHistory("1:superseded 2:superseded 3:deployed 4:failed 5:pending-rollback")
	unblockPods()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: pod shop-")
	env.waitForHistory("shop", "1:superseded 2:superseded 3:superseded 4:failed 5:deployed")
	env.assertField("deployment/shop", imagePath, "app:2")
	env.assertField("deployment/shop", ".metadata.uid", deploymentUID)
}

func TestHookRunsOnceAcrossRestartsAndSIGTERMLeavesNoPendingRecord(t *testing.T) {
	env := newTestEnv(t)
	runCount := env.countPodStarts("migrate")
	unblockPods := env.blockPods("migrate")
	newRelease := func(value string) files {
		return newChartRelease("apps/shop", "", newConfigMap("shop", value),
			newJob("migrate", "job", "helm.sh/hook: pre-upgrade, helm.sh/hook-delete-policy: hook-succeeded", ""))
	}
	env.deployFiles(newRelease("one"))
	env.commitFiles(newRelease("two"))
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "job $ID/migrate")
	env.stopAgent()
	env.waitForHistory("shop", "1:deployed 2:failed")
	env.startAgent()
	env.waitForHistory("shop", "1:deployed 2:pending-upgrade")
	env.killAgent()
	env.startAgent()
	unblockPods()
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:superseded 2:deployed")
	env.assertNotFound("job/migrate")
	if runCount.Load() != 1 {
		t.Errorf("the migration ran %d times, expected once", runCount.Load())
	}
}

func TestForeignPendingRecordBlocksTheReleaseUntilTheTimeout(t *testing.T) {
	env := newTestEnv(t)
	env.writeFiles(appChart)
	helmCommand := env.newCommand("helm", "install", "shop", env.tempDir+"/charts/app", "-n", "$ID",
		"--create-namespace", "--wait", "--set", "image=missing")
	env.requireNoError(helmCommand.Start())
	env.waitForObject("deployment/shop")
	env.requireNoError(helmCommand.Process.Kill())
	// Wait returns an error because the process was killed.
	_ = helmCommand.Wait()
	env.commitFiles(appChart, newAppRelease("apps/shop", "timeout: 1h", ""))
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "another Helm client")
	env.waitForHistory("shop", "1:pending-install")
	env.commitFiles(newAppRelease("apps/shop", "timeout: 5s", ""))
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:failed 2:deployed")
}

// tryStopAPIServerDuringUpgrade upgrades the release shop with timeout, and stops the API server while the upgrade
// waits for its Deployment. If timeout may have expired first, it returns false and leaves the API server running.
func (env *testEnv) tryStopAPIServerDuringUpgrade(timeout time.Duration) bool {
	env.Helper()
	deadline := time.Now().Add(timeout)
	isExpired := func() bool { return time.Now().After(deadline) }
	env.commitFiles(newAppRelease("apps/shop", "timeout: "+timeout.String(), "image: app:2"))
	env.waitUntilNoErrorWithin(timeout+waitTimeout, func() error {
		if isExpired() {
			return nil
		}
		return env.checkOutcome(env.getReleaseStatus("shop").Outcome, v1alpha1.Progressing, []string{"deployment"})
	})
	if isExpired() {
		return false
	}
	env.cluster.StopAPIServer()
	if isExpired() {
		env.requireNoError(env.cluster.StartAPIServer(env.Context()))
		return false
	}
	return true
}

func TestAPIServerOutageFailsNoRolloutAndDriftIsStillCorrected(t *testing.T) {
	t.Parallel()
	testCluster := startIsolatedCluster(t)
	var env *testEnv
	var unblockPods func()
	timeout := 4 * time.Second
	// The outage must begin before the release timeout expires. If the machine is too slow for that, the setup is
	// repeated in a new namespace with a doubled timeout.
	for ; ; timeout *= 2 {
		env = newTestEnvOnCluster(t, testCluster)
		env.deployFiles(appChart, newAppRelease("apps/shop", "", ""), newAppRelease("apps/blog", "", ""))
		unblockPods = env.blockPods("shop")
		if env.tryStopAPIServerDuringUpgrade(timeout) {
			break
		}
		env.killAgent()
		if timeout > waitTimeout {
			t.Fatalf("the upgrade did not start to wait for its Deployment within %s", timeout)
		}
	}
	// The duration of the outage is the test input: it includes the expiry of the release timeout.
	time.Sleep(timeout)
	env.requireNoError(env.cluster.StartAPIServer(context.Background()))
	unblockPods()
	env.deleteObject("service/blog")
	env.patchObject("kubectl-edit", "configmap/blog", `{"data":{"value":"while the watch was broken"}}`)
	env.waitUntilNoErrorWithin(3*time.Minute, func() error {
		// The agent may have lost its Lease. The next agent restarts the release timeout, which is shorter than the
		// time that the cluster's controllers need to reconnect, so it is started after the Deployment is ready.
		if env.hasAgentExited() {
			env.requireNoError(env.newCommand("kubectl", "rollout", "status", "deployment/shop", "-n", "$ID",
				"--timeout=2m").Run())
			env.startAgent()
		}
		return env.checkField("configmap/blog", ".data.value", "default")
	})
	env.waitForObject("service/blog")
	env.waitUntilNoErrorWithin(2*time.Minute, func() error { return checkContains(env.getHistory("shop"), absent("pending")) })
	env.waitForHistory("shop", "1:superseded 2:deployed")
}

func TestUninstallReportsADeniedDeleteAndResumesWhenItIsAllowed(t *testing.T) {
	env := newTestEnv(t)
	shop := newManifestRelease("apps/shop", "", newConfigMap("shop", "x"), newConfigMap("guarded", "x"))
	env.deployFiles(driftProbeRelease, shop)
	env.applyManifest(`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy,
  metadata: {name: $ID}, spec: {
  validations: [{expression: "oldObject.metadata.name != 'guarded'", message: deletion is denied}],
  matchConstraints: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: $ID}},
    resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [DELETE]}]}}}
---
{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: $ID},
  spec: {policyName: $ID, validationActions: [Deny]}}`)
	env.waitForRejection("deletion is denied", "delete", "configmap/guarded")
	guardedUID := env.getUID("configmap/guarded")
	env.commitFiles(files{"apps/shop": deletedPath})
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/guarded", "deletion is denied")
	env.deployFiles(shop)
	env.assertField("configmap/shop", ".data.value", "x")
	env.assertField("configmap/guarded", ".metadata.uid", guardedUID)

	env.commitFiles(files{"apps/shop": deletedPath})
	env.waitForSyncPhase(v1alpha1.Failed, "deletion is denied")
	env.deleteObject("validatingadmissionpolicybinding/$ID")
	env.waitForSyncReady()
	env.assertNotFound("configmap/guarded")
	env.waitForHistory("shop", "")
}
