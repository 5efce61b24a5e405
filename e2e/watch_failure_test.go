package e2e

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// This test needs a dedicated cluster, because a broken conversion webhook also stalls the garbage collector.
func TestListFailureIsReportedOnceAndAnAPIServerRestartIsNotReported(t *testing.T) {
	env := newIsolatedTestEnv(t)
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1", true, false, sizeProperty),
		newCRDVersion("v1beta1", true, true, sizeProperty)))
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newCustomResource("Widget", "first", "size: 1"),
		newCustomResource("Widget", "second", "size: 1")))

	// The API server does not trust this server's certificate, so every conversion fails.
	webhook := httptest.NewUnstartedServer(http.NotFoundHandler())
	webhook.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	webhook.StartTLS()
	defer webhook.Close()
	env.patchObject("operator", widgetCRDRef, fmt.Sprintf(
		`{"spec":{"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],`+
			`"clientConfig":{"url":%q}}}}}`, webhook.URL))
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "drift cannot be detected", "conversion webhook")
	})
	env.runKubectl("patch", "widgets.v1beta1.$ID.example.test/second", "--type=merge", "-p", `{"spec":{"size":2}}`)

	env.patchObject("operator", widgetCRDRef, `{"spec":{"conversion":{"strategy":"None","webhook":null}}}`)
	env.waitForField(widgetRefPrefix+"second", ".spec.size", "1")
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status", "shop"), absent("drift cannot be detected")) })
	if count := strings.Count(env.readAgentLog(), `msg="watch failed"`); count != 1 {
		t.Errorf("the outage was logged %d times, expected once", count)
	}

	env.requireNoError(env.cluster.RestartAPIServer(t.Context()))
	env.patchObject("kubectl-edit", "configmap/canary", `{"data":{"value":"edited"}}`)
	env.waitUntilNoError(func() error {
		// The agent exits if its Lease expires during the restart.
		if env.hasAgentExited() {
			env.startAgent()
		}
		return checkContains(env.getEvents(), "DriftHealed configmap")
	})
	if events := env.getEvents(); strings.Count(events, "DriftStuck") != 1 {
		t.Errorf("expected one DriftStuck event, actual:\n%s", events)
	}
}

// waitForLeaseRenewal waits until the Lease is renewed, and restarts an agent that has lost it.
func (env *testEnv) waitForLeaseRenewal() {
	env.Helper()
	const leaseRef = "lease/$ID-cairn/cairn"
	previous := env.getField(leaseRef, ".spec.renewTime")
	env.waitUntil("the Lease is renewed", func() bool {
		env.restartAgentIfExited()
		return env.getField(leaseRef, ".spec.renewTime") != previous
	})
}

// suspendAgent sends SIGSTOP to the agent between two Lease renewals, so that it keeps the Lease through an outage of
// any duration. On a slow machine the signal can interrupt a renewal, and the agent then exits when it is resumed. For
// that case, resume restarts it, and returns only when an agent holds the Lease.
func (env *testEnv) suspendAgent() (resume func()) {
	env.Helper()
	env.waitForLeaseRenewal()
	// After this round trip, the agent has been scheduled since the API server responded to the renewal.
	env.getAgentEndpoint("/healthz")
	env.requireNoError(env.agentCmd.Process.Signal(syscall.SIGSTOP))
	return func() {
		env.Helper()
		env.requireNoError(env.agentCmd.Process.Signal(syscall.SIGCONT))
		// The first renewal may be the interrupted one. A second shows that the agent still leads.
		env.waitForLeaseRenewal()
		env.waitForLeaseRenewal()
	}
}

func TestAgentConvergesAndSyncWaitsAfterAnEtcdRestore(t *testing.T) {
	env := newIsolatedTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "old")))
	oldCommit := env.head
	env.runCLI("sync", "--wait")
	snapshot := filepath.Join(env.tempDir, "snapshot")
	resume := env.suspendAgent()
	env.requireNoError(env.cluster.SnapshotEtcd(t.Context(), snapshot))
	resume()

	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "new"), newConfigMap("added", "new")))
	unblockPods := env.blockPods("slow")
	env.commitFiles(newManifestRelease("apps/slow", "", newDeployment("slow", "image: app")))
	env.waitForSyncPhase(v1alpha1.Progressing)
	previousRequest := env.getSyncStatus().Poll.Request
	waitForSync := sync.OnceValues(func() (string, error) { return env.tryCLI("sync", "--wait", "--timeout=10m") })
	go func() { _, _ = waitForSync() }()
	env.waitUntil("the agent has acknowledged the poll request", func() bool {
		request := env.getSyncStatus().Poll.Request
		return request != "" && request != previousRequest
	})

	resume = env.suspendAgent()
	env.requireNoError(env.cluster.RestoreEtcd(t.Context(), snapshot))
	env.assertField("configmap/shop", ".data.value", "old")
	if output, err := env.tryCLI("sync", "--commit", oldCommit, "--timeout=2s"); err == nil {
		t.Errorf("sync accepted a status that no agent confirmed, expected an error: %s", output)
	}
	resume()

	env.waitForField("configmap/shop", ".data.value", "new")
	env.waitForObject("configmap/added")
	env.waitForHistory("shop", "1:superseded 2:deployed")
	unblockPods()
	env.waitForSyncReady()
	output, err := waitForSync()
	if err != nil {
		t.Fatalf("sync --wait: %v: %s", err, output)
	}
	env.assertContains(output, env.head[:7], "3 releases ready")
	env.assertContains(env.getEvents(), absent("DriftStuck"))

	since := time.Now()
	env.waitForPolls(10)
	env.waitForDriftProbeCorrection()
	for _, request := range env.listRequests(since) {
		if request.Verb == "list" {
			t.Errorf("expected no list request in steady state, actual: %s", request.URI)
		}
	}
}
