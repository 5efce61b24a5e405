package e2e

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/cluster"
)

// listRequests returns the agent's requests received at or after since, except watches and Lease requests.
func (env *testEnv) listRequests(since time.Time) []cluster.Request {
	env.Helper()
	requests, err := env.cluster.ListAuditRequests(env.id, since)
	env.requireNoError(err)
	return slices.DeleteFunc(requests, func(request cluster.Request) bool {
		return request.Resource == "leases" || request.Verb == "watch"
	})
}

// listWrites returns the agent's writes received at or after since, except writes to Sync and Release objects, events
// and the ConfigMap of driftProbeRelease.
func (env *testEnv) listWrites(since time.Time) []cluster.Request {
	env.Helper()
	return slices.DeleteFunc(env.listRequests(since), func(request cluster.Request) bool {
		return !request.IsWrite() || request.Group == apiclient.Syncs.Group || request.Resource == "events" ||
			request.Name == "canary"
	})
}

// driftProbeRelease is a release in which a test causes drift, to show that the agent is running and corrects drift.
var driftProbeRelease = newManifestRelease("apps/canary", "", newConfigMap("canary", "ok"))

// waitForDriftCorrection edits the value of a ConfigMap and waits until the agent restores expectedValue.
func (env *testEnv) waitForDriftCorrection(configMapName, expectedValue string) {
	env.Helper()
	env.patchObject("kubectl-edit", "configmap/"+configMapName, `{"data":{"value":"edited"}}`)
	env.waitForField("configmap/"+configMapName, ".data.value", expectedValue)
}

// waitForDriftProbeCorrection is the barrier before a check that the agent did not do something. It causes drift in
// driftProbeRelease, and waits until the audit log has the correction and then the status write that reports it. The agent
// has then processed a change that is later than all previous changes of the test, and the audit log is current.
// The repository must contain driftProbeRelease.
func (env *testEnv) waitForDriftProbeCorrection() {
	env.Helper()
	since := time.Now()
	env.waitForDriftCorrection("canary", "ok")
	env.waitUntil("the audit log has the correction of the canary and its status write", func() bool {
		isCorrected := false
		for _, request := range env.listRequests(since) {
			if !request.IsWrite() || request.Name != "canary" {
				continue
			}
			if isCorrected && request.Resource == apiclient.Releases.Plural {
				return true
			}
			isCorrected = isCorrected || request.Resource == "configmaps"
		}
		return false
	})
}

// assertNoWrites checks that the agent is running and that listWrites(since) is empty. The repository must contain
// driftProbeRelease.
func (env *testEnv) assertNoWrites(since time.Time) {
	env.Helper()
	env.waitForDriftProbeCorrection()
	for _, request := range env.listWrites(since) {
		env.Errorf("unexpected write by the agent: %s %s", request.Verb, request.URI)
	}
}

// assertNoWritesAcrossRestart checks that the agent writes nothing, before and after a restart.
func (env *testEnv) assertNoWritesAcrossRestart() {
	env.Helper()
	since := time.Now()
	env.assertNoWrites(since)
	isReady := env.getSyncStatus().Phase == v1alpha1.Ready
	env.killAgent()
	// With --once, the agent exits only after it has reconciled every release and checked every object for drift.
	if output, err := env.runAgentOnce(); (err == nil) != isReady {
		env.Fatalf("after a restart the agent returned %v, expected success: %t:\n%s", err, isReady, output)
	}
	env.startAgent()
	env.assertNoWrites(since)
}
