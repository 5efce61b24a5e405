package e2e

import (
	"slices"
	"testing"
	"time"
)

func TestCommitStatusIsPendingThenSuccessAndIsNotPostedTwice(t *testing.T) {
	env := newForgeTestEnv(t)
	unblockPods := env.blockPods("operator")
	env.commitFiles(appChart, newAppRelease("platform/operator", "", ""), newAppRelease("apps/shop", "", ""))
	env.startAgent("--cluster", "prod")
	env.waitForCommitStatus(env.head, "cairn/prod pending platform 0/1: waiting for operator")
	unblockPods()
	env.waitForCommitStatus(env.head, "cairn/prod success 2 releases ready in ")
	firstCommit := env.head
	expectedStatuses := env.listCommitStatuses(env.head)

	env.stopAgent()
	env.startAgent()
	env.runCLI("sync", "--wait")
	env.deployFiles(files{"README.md": "later"})
	env.waitForCommitStatus(env.head, "success")
	if actual := env.listCommitStatuses(firstCommit); !slices.Equal(actual, expectedStatuses) {
		t.Errorf("after a restart the commit statuses are %q, expected %q", actual, expectedStatuses)
	}
}

func TestCommitStatusReportsTheFailureCauseAndSucceedsAfterRecovery(t *testing.T) {
	env := newForgeTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
	env.commitFiles(newAppRelease("apps/shop", "", "image: missing"))
	brokenCommit := env.expireRollout("apps/shop", "ImagePullBackOff")
	env.waitForCommitStatus(brokenCommit, "failure shop rolled back: pod shop-", "ImagePullBackOff")

	unblockPods := env.blockPods("shop")
	slowCommit := env.commitFiles(newAppRelease("apps/shop", "timeout: 1s\nonFailure: retry", "image: app:2"))
	env.waitForCommitStatus(slowCommit, "failure shop failed: ", "not ready in 1s")
	unblockPods()
	env.waitForCommitStatus(slowCommit, "success 1 release ready")
	env.waitForCommitStatus(brokenCommit, "failure shop rolled back")
}

func TestCommitStatusReportsTheFileAndLineOfAValidationError(t *testing.T) {
	env := newForgeTestEnv(t)
	env.deployFiles(driftProbeRelease)
	since := time.Now()
	invalidCommit := env.commitFiles(files{"cairn.yaml": "version: 1\nteirs: [apps]"},
		newManifestRelease("apps/shop", "", newConfigMap("shop", "x")))
	env.waitForCommitStatus(invalidCommit, "failure refused: cairn.yaml:2: ", `"tiers"`)
	env.assertNotFound("configmap/shop")
	for _, request := range env.listWrites(since) {
		if request.Namespace != env.agentNamespace() {
			t.Errorf("unexpected write by the agent: %s %s", request.Verb, request.URI)
		}
	}
	env.waitForCommitStatus(env.commitFiles(files{"cairn.yaml": ""},
		newManifestRelease("apps/shop", "tiemout: 1m", newConfigMap("shop", "x"))), "failure",
		"apps/shop/release.yaml:2: ")
	env.waitForCommitStatus(env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x"))), "success")
	env.waitForCommitStatus(invalidCommit, "failure refused")
}

func TestSupersededAndSkippedCommitsGetTheStatusOfTheSupersedingCommit(t *testing.T) {
	env := newForgeTestEnv(t)
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""))
	env.startAgent("--poll", "1h")
	env.waitForCommitStatus(env.head, "success")
	interruptedCommit := env.commitFiles(files{"apps/shop/values.yaml": "image: missing"})
	env.runCLI("sync")
	env.waitForCommitStatus(interruptedCommit, "pending")

	supersededCommits := []string{
		interruptedCommit,
		env.commitFiles(files{"README.md": "one"}),
		env.commitFiles(files{"README.md": "two"}),
	}
	supersedingCommit := env.commitFiles(files{"apps/shop/values.yaml": "image: app:2"})
	env.runCLI("sync")
	env.waitForCommitStatus(supersedingCommit, "success 1 release ready")
	for _, commit := range supersededCommits {
		env.waitForCommitStatus(commit, "success superseded by "+supersedingCommit[:7]+": 1 release ready")
	}
}

func TestRestartLeavesNoCommitStatusPending(t *testing.T) {
	for _, checkpoint := range []string{"kept", "lost"} {
		t.Run("checkpoint "+checkpoint, func(t *testing.T) {
			env := newForgeTestEnv(t)
			env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
			pendingCommit := env.commitFiles(files{"apps/shop/values.yaml": "image: missing"})
			env.waitForCommitStatus(pendingCommit, "pending")
			env.killAgent()
			if checkpoint == "lost" {
				env.deleteObject("configmap/$ID-cairn/cairn-forge")
			}
			skippedCommit := env.commitFiles(files{"README.md": "while it was down"})
			env.deployFiles(files{"apps/shop/values.yaml": "image: app:2"})
			for _, commit := range []string{pendingCommit, skippedCommit} {
				env.waitForCommitStatus(commit, "success superseded by "+env.head[:7])
			}
		})
	}
}

func TestInvalidForgeTokenIsReportedUntilItsFileIsUpdated(t *testing.T) {
	env := newForgeTestEnv(t)
	env.writeFile("forge-token", "expired-token\n")
	env.deployFiles(driftProbeRelease)
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status"), "forge: ", "put a new one in --forge-token-file")
	})
	env.assertContains(env.runCLI("status")+env.readAgentLog(), absent("expired-token"))

	env.writeFile("forge-token", fakeForgeToken)
	env.waitForCommitStatus(env.head, "success")
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status"), absent("forge: ")) })
}

func TestUnresponsiveForgeDelaysNoRolloutAndReceivesTheStatusesLater(t *testing.T) {
	env := newForgeTestEnv(t)
	env.outageLock.Lock()
	var commits []string
	for _, value := range []string{"one", "two", "three"} {
		env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", value)))
		commits = append(commits, env.head)
	}
	env.outageLock.Unlock()
	for _, commit := range commits {
		env.waitForCommitStatus(commit, "success 1 release ready")
	}
}
