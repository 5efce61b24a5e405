package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/process"
)

func TestDeletedStatusObjectsAreRecreatedWithoutOtherWrites(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "x")))
	since := time.Now()
	env.deleteObject("release.cairn.dev/$ID-cairn/shop")
	env.deleteObject("sync.cairn.dev/$ID-cairn/cairn")
	env.waitForReleasePhase("shop", v1alpha1.Ready)
	env.waitForSyncReady()
	env.assertNoWrites(since)
}

func TestEventsMetricsAndLogsReportChangesAndSteadyStateLogsNothing(t *testing.T) {
	env := newForgeTestEnv(t)
	waitForEvents := func(substrings ...string) {
		t.Helper()
		env.waitUntilNoError(func() error {
			return checkContains(env.runKubectl("get", "events", "-n", env.agentNamespace(),
				"-o", `jsonpath={range .items[*]}{.type} {.reason} {.involvedObject.name} {.message}{"\n"}{end}`),
				substrings...)
		})
	}
	env.deployFiles(driftProbeRelease)
	waitForEvents("Normal Ready cairn " + env.head[:7] + ": 1 release ready")
	env.assertContains(env.getMetrics(), "cairn_leader 1", `cairn_sync_phase{phase="Ready"} 1`,
		"cairn_commit_to_ready_seconds_count 1")

	env.patchObject("kubectl-edit", "configmap/canary", `{"data":{"value":"manual-value"}}`)
	waitForEvents("Normal DriftHealed canary ", "by kubectl-edit", absent("manual-value"))
	env.commitFiles(newManifestRelease("apps/shop", "tiemout: 1m", newConfigMap("shop", "x")))
	waitForEvents("Warning Failed shop apps/shop/release.yaml:2", "Warning Failed cairn "+env.head[:7])
	env.assertContains(env.runKubectl("describe", "release", "shop", "-n", env.agentNamespace()), "Warning")
	env.assertContains(env.getMetrics(), `cairn_releases{phase="Failed"} 1`, `cairn_releases{phase="Ready"} 1`,
		"cairn_release_failures_total 1",
		`release="canary",writer="kubectl-edit"} 1`)
	env.waitForCommitStatus(env.head, "failure")

	logBefore := env.readAgentLog()
	env.assertContains(logBefore, `msg="release ready" release=canary revision=1`, "action=Healed",
		`msg="release failed" release=shop`, `msg="sync finished"`)
	env.waitForPolls(8)
	if env.readAgentLog() != logBefore {
		t.Errorf("expected no log output in steady state, actual: %s", strings.TrimPrefix(env.readAgentLog(), logBefore))
	}
	env.repo.SetDown(true)
	env.waitForPolls(5)
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status"), "git: ") })
	env.assertContains(env.getMetrics(), absent("cairn_poll_failures_total 0"))
	env.repo.SetDown(false)
	env.waitUntilNoError(func() error { return checkContains(env.readAgentLog(), "git poll recovered") })
	if outageLog := strings.TrimPrefix(env.readAgentLog(), logBefore); strings.Count(outageLog, "\n") != 2 {
		t.Errorf("expected one line for the start of an outage and one for its end, actual: %s", outageLog)
	}
}

func TestSyncFailsOnlyWhenNoReleaseIsProgressingAndConditionsAndWatchReportIt(t *testing.T) {
	env := newTestEnv(t)
	const syncRef = "sync.cairn.dev/$ID-cairn/cairn"
	const conditionPath = `.status.conditions[?(@.type=="Ready")].status`
	env.deployFiles(driftProbeRelease)
	outputFile, err := os.Create(filepath.Join(env.tempDir, "watch-output"))
	env.requireNoError(err)
	defer outputFile.Close()
	watchCommand := env.newCommand(cairnBinary, "status", "--watch", "--namespace", env.agentNamespace())
	watchCommand.Stdout, watchCommand.Stderr = outputFile, outputFile
	exited, err := process.Launch(watchCommand)
	env.requireNoError(err)
	defer func() {
		_ = watchCommand.Process.Kill()
		<-exited
	}()
	waitForOutput := func(substrings ...string) {
		t.Helper()
		env.waitUntilNoError(func() error { return checkContains(env.readFile("watch-output"), substrings...) })
	}
	waitForOutput("1 release ready")

	unblockPods := env.blockPods("slow")
	env.commitFiles(newManifestRelease("apps/slow", "", newDeployment("slow", "image: app")),
		newChartRelease("apps/broken", "", `{{ fail "no licence" }}`))
	env.waitForReleasePhase("broken", v1alpha1.Failed, "no licence")
	env.waitForReleasePhase("slow", v1alpha1.Progressing, "deployment")
	waitForOutput("waiting for slow", "no licence")
	env.requireNoError(env.checkOutcome(env.getSyncStatus().Outcome, v1alpha1.Progressing, nil))
	env.assertContains(env.getField(syncRef, conditionPath), absent("True"))
	unblockPods()
	env.waitForSyncPhase(v1alpha1.Failed, "broken failed")
	env.assertField(syncRef, conditionPath, "False")
	env.assertField("release.cairn.dev/$ID-cairn/broken", conditionPath, "False")
	env.assertContains(env.runCLI("status", "broken", "-o", "json"), `"phase":"Failed"`, absent("slow"))
	waitForOutput("broken failed", absent("\x1b"))
}
