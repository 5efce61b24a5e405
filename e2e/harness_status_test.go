package e2e

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

// getStatusObject returns a Sync or Release of the agent, or nil if the object or its CRD does not exist.
func (env *testEnv) getStatusObject(resource kube.Resource, name string) *unstructured.Unstructured {
	env.Helper()
	return env.readOrNil(resource.Kind+"/"+name, func() (*unstructured.Unstructured, error) {
		return env.client.Get(context.Background(), resource, env.agentNamespace(), name)
	})
}

// getSyncStatus returns the zero value if the Sync does not exist.
func (env *testEnv) getSyncStatus() v1alpha1.SyncStatus {
	env.Helper()
	live := env.getStatusObject(apiclient.Syncs, v1alpha1.SyncName)
	if live == nil {
		return v1alpha1.SyncStatus{}
	}
	return v1alpha1.DecodeStatus[v1alpha1.SyncStatus](live)
}

// getReleaseStatus waits until the Release has a status, so that a check for absent text cannot pass without one.
func (env *testEnv) getReleaseStatus(name string) (status v1alpha1.ReleaseStatus) {
	env.Helper()
	env.waitUntil("the release "+name+" has a status", func() bool {
		if live := env.getStatusObject(apiclient.Releases, name); live != nil {
			status = v1alpha1.DecodeStatus[v1alpha1.ReleaseStatus](live)
		}
		return status.Phase != ""
	})
	return status
}

func (env *testEnv) checkOutcome(actual v1alpha1.Outcome, phase v1alpha1.Phase, substrings []string) error {
	if actual.Phase != phase {
		return fmt.Errorf("the phase is %q (%s), expected %s", actual.Phase, actual.Message, phase)
	}
	return env.checkExpandedContains(actual.Message, substrings...)
}

// waitForSyncPhase waits until the Sync reports the latest commit with phase and a message that matches substrings.
func (env *testEnv) waitForSyncPhase(phase v1alpha1.Phase, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		status := env.getSyncStatus()
		if status.Commit != env.head {
			return fmt.Errorf("the Sync is at %q (%s), expected %s", status.Commit, status.Message, env.head)
		}
		return env.checkOutcome(status.Outcome, phase, substrings)
	})
}

func (env *testEnv) waitForSyncReady() {
	env.Helper()
	env.waitForSyncPhase(v1alpha1.Ready)
}

func (env *testEnv) waitForReleasePhase(name string, phase v1alpha1.Phase, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error { return env.checkOutcome(env.getReleaseStatus(name).Outcome, phase, substrings) })
}

func (env *testEnv) getWarnings(release string) string {
	return strings.Join(env.getReleaseStatus(release).Warnings, "\n")
}

func (env *testEnv) assertWarnings(releaseName string, substrings ...string) {
	env.Helper()
	env.assertContains(env.getWarnings(releaseName), substrings...)
}

// waitForWarnings waits until the warnings in the status of release match substrings.
func (env *testEnv) waitForWarnings(release string, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		return checkContains(env.getWarnings(release), substrings...)
	})
}

// getHistory returns the statuses of a release's revisions, oldest first, as "1:superseded 2:deployed".
func (env *testEnv) getHistory(name string) string {
	env.Helper()
	var secrets []*unstructured.Unstructured
	query := kube.Query{Resource: kube.Secrets, Namespace: env.id, LabelSelector: "owner=helm,name=" + name}
	env.waitUntilNoError(func() error {
		secrets = nil
		_, err := env.client.MetadataOnly().List(context.Background(), query, func(secret *unstructured.Unstructured) {
			secrets = append(secrets, secret)
		})
		return err
	})
	var revisions []string
	for _, secret := range secrets {
		revisions = append(revisions, secret.GetLabels()["version"]+":"+secret.GetLabels()["status"])
	}
	// Comparing the number of digits first gives numeric order.
	slices.SortFunc(revisions, func(a, b string) int {
		return cmp.Or(strings.Index(a, ":")-strings.Index(b, ":"), strings.Compare(a, b))
	})
	return strings.Join(revisions, " ")
}

func (env *testEnv) waitForHistory(name, expected string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		if actual := env.getHistory(name); actual != expected {
			return fmt.Errorf("the history of %s is %q, expected %q", name, actual, expected)
		}
		return nil
	})
}

func (env *testEnv) getEvents() string {
	env.Helper()
	return env.runKubectl("get", "events", "-n", env.agentNamespace(),
		"-o", `jsonpath={range .items[*]}{.reason} {.message}{"\n"}{end}`)
}
