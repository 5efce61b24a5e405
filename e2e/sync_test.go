package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestVerifiedWebhookToTheLeaderOrAStandbyTriggersAPoll(t *testing.T) {
	env := newForgeTestEnv(t)
	env.commitFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "first")))
	env.startAgent("--poll", "1h", "--webhook-secret-file", env.writeFile("webhook-secret", "webhook-secret-value\n"))
	env.waitForSyncReady()
	standby := env.startStandbyAgent()
	env.assertContains(standby.getMetrics(), "cairn_leader 0")

	for _, agent := range []*testEnv{env.testEnv, standby} {
		previousValue := env.getField("configmap/shop", ".data.value")
		env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", agent.listenAddress)))
		if code := env.sendWebhook(agent.listenAddress, "another secret"); code != http.StatusUnauthorized {
			t.Errorf("a webhook with the wrong secret returned %d, expected %d", code, http.StatusUnauthorized)
		}
		env.waitForDriftProbeCorrection()
		env.assertField("configmap/shop", ".data.value", previousValue)
		if code := env.sendWebhook(agent.listenAddress, "webhook-secret-value"); code != http.StatusAccepted {
			t.Errorf("a webhook with the right secret returned %d, expected %d", code, http.StatusAccepted)
		}
		env.waitForSyncReady()
	}
}

func TestSyncWaitsForACommitOrItsDescendant(t *testing.T) {
	env := newForgeTestEnv(t)
	oldCommit := env.commitFiles(appChart, newAppRelease("apps/shop", "", ""))
	env.startAgent("--poll", "1h")
	env.waitForSyncReady()

	stalledCommit := env.commitFiles(files{"apps/shop/values.yaml": "image: missing"})
	waitForStalled := env.startSyncWait("--commit", stalledCommit)
	env.waitForSyncPhase(v1alpha1.Progressing)
	skippedCommit := env.commitFiles(files{"README.md": "between two polls"})
	env.commitFiles(files{"apps/shop/values.yaml": "image: app:2"})
	for _, waitForSync := range []func() (string, error){
		env.startSyncWait("--commit", skippedCommit[:7]),
		env.startSyncWait("--commit", env.head),
		env.startSyncWait(),
		env.startSyncWait(),
		waitForStalled,
		env.startSyncWait("--commit", oldCommit),
	} {
		output, err := waitForSync()
		env.assertContains(output, env.head[:7], "1 release ready")
		if err != nil {
			t.Errorf("sync returned %v, expected success: %s", err, output)
		}
	}
}

func TestSyncFailsWithTheCause(t *testing.T) {
	env := newForgeTestEnv(t)
	env.commitFiles(driftProbeRelease)
	env.startAgent("--poll", "1h")
	env.waitForSyncReady()
	assertSyncFails := func(expected string, flags ...string) {
		t.Helper()
		output, err := env.startSyncWait(flags...)()
		env.assertContains(output, expected)
		if err == nil {
			t.Errorf("sync %v succeeded, expected an error: %s", flags, output)
		}
	}
	env.commitFiles(newManifestRelease("apps/shop", "timeout: 1s", newDeployment("shop", "image: missing")))
	assertSyncFails("cairn: commit "+env.head[:7]+": shop failed", "--commit", env.head)
	// If the timeout expires during the first request, the error is a different one, so the command is repeated.
	env.waitUntilNoError(func() error {
		output := env.runCLIExpectError("sync", "--wait", "--commit", strings.Repeat("5", 40), "--timeout", "1s")
		return checkContains(output, "timed out after 1s")
	})
	assertSyncFails("--commit must be a hash", "--commit", "main")
	env.repo.SetDown(true)
	assertSyncFails("cannot read the repository")
	env.stopAgent()
	env.assertCLITimesOut([]string{"sync", "--wait"}, "No agent is running")
}

func TestSyncIsNotSatisfiedByAPollThatBeganBeforeIt(t *testing.T) {
	env := newForgeTestEnv(t)
	env.commitFiles(driftProbeRelease)
	env.startAgent("--poll", "1h")
	env.waitForSyncReady()
	// This poll caches the ancestors of the head, so that each later poll is one request.
	env.runCLI("sync", "--wait")
	getPollRequest := func() string {
		return env.getField("sync.cairn.dev/$ID-cairn/cairn", `.metadata.annotations.cairn\.dev/poll`)
	}

	// Block the response to an earlier poll, which has read the old head, and the response to the next poll.
	firstResponse, secondResponse := env.blockNextGitResponse(), env.blockNextGitResponse()
	env.runCLI("sync")
	deliver := <-firstResponse
	earlierRequest := getPollRequest()
	env.commitFiles(files{"README.md": "new"})
	waitForSync := env.startSyncWait()
	env.waitUntilNoError(func() error { return checkContains(getPollRequest(), absent(earlierRequest)) })
	ownRequest := getPollRequest()
	deliver()
	deliver = <-secondResponse
	env.waitUntilNoError(func() error { return checkContains(env.getSyncStatus().Poll.Request, earlierRequest) })
	// The command repeats its request when it has read the result of the earlier poll and has not accepted it.
	env.waitUntilNoError(func() error { return checkContains(getPollRequest(), absent(ownRequest)) })
	deliver()

	output, err := waitForSync()
	env.requireNoError(err)
	env.assertContains(output, "default  "+env.head[:7])
}

// startSyncWait starts `cairn sync --wait` and returns a function that waits for its output and error.
func (env *forgeTestEnv) startSyncWait(flags ...string) func() (string, error) {
	getResult := sync.OnceValues(func() (string, error) {
		return env.tryCLI(slices.Concat([]string{"sync", "--wait", "--timeout", waitTimeout.String()}, flags)...)
	})
	go func() { _, _ = getResult() }()
	return getResult
}

// sendWebhook sends a push event signed with secret to address and returns the HTTP status code.
func (env *forgeTestEnv) sendWebhook(address, secret string) int {
	env.Helper()
	const payload = `{"ref": "refs/heads/main"}`
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write([]byte(payload))
	request, err := http.NewRequest(http.MethodPost, "http://"+address+"/webhook", strings.NewReader(payload))
	env.requireNoError(err)
	request.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	response, err := http.DefaultClient.Do(request)
	env.requireNoError(err)
	defer response.Body.Close()
	return response.StatusCode
}

func TestCommandsReportThatNoAgentIsRunning(t *testing.T) {
	env := newTestEnv(t)
	env.runKubectl("create", "namespace", env.agentNamespace())
	env.assertContains(env.runCLIExpectError("teardown", "--yes"), "there is no agent")
	env.assertContains(env.runCLIExpectError("pause", "canary"), "no agent status found")
	env.deployFiles(driftProbeRelease)
	env.stopAgent()
	env.assertContains(env.runCLI("pause", "canary"), "No agent is running")
	env.assertContains(env.runCLI("sync"), "No agent is running")

	// The pause also applies to an agent that starts later.
	env.commitFiles(newManifestRelease("apps/canary", "", newConfigMap("canary", "later")))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Waiting, "paused")
	env.assertCLITimesOut([]string{"sync", "--wait"}, "is still Waiting", "paused")
	env.assertField("configmap/canary", ".data.value", "ok")
}
