package apply

import (
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cairn.dev/cairn/agent/kube"
)

func TestWithClientSendsEveryRequestWithThatClient(t *testing.T) {
	env := newTestEnv(t)
	client, log := env.newClient(noImpersonation)
	env.writer = env.writer.WithClient(client)
	deployed := env.buildDesired(kube.ConfigMaps, "", "data: {a: one}")
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, deployed, false))
	assertRequests(t, log, "PATCH")

	deployed.Previous = deployed.Body
	env.patchLiveObject(kube.ConfigMaps, "kubectl-edit", `{"data": {"added": "x"}}`)
	expected := Drift{Paths: []string{"data.added"}, FieldManager: "kubectl-edit"}
	env.assertDrift(deployed, true, expected)
	assertRequests(t, log, "GET", "PATCH dry-run")
	// The first patch takes ownership of the added key, and the second removes it.
	env.assertDrift(deployed, false, expected)
	assertRequests(t, log, "GET", "PATCH", "PATCH")
	env.assertData(`{"a":"one"}`)

	_, err := env.writer.Delete(t.Context(), deployed.Key, env.release, false)
	env.requireNoError(err)
	assertRequests(t, log, "GET", "DELETE")
	assertRequests(t, env.log)
}

func TestWithClientHasThePermissionsOfThatClientAndSharesTheCaches(t *testing.T) {
	env := newTestEnv(t)
	client, log := env.newClient("unprivileged")
	restricted := env.writer.WithClient(client)
	deployed := env.install(kube.ConfigMaps, "", "data: {a: one}")
	env.requireNoError(restricted.Apply(t.Context(), kube.ConfigMaps, deployed, false))
	assertRequests(t, log)

	upgrade := env.buildUpgrade(deployed, kube.ConfigMaps, "data: {a: two}")
	if err := restricted.Apply(t.Context(), kube.ConfigMaps, upgrade, false); !apierrors.IsForbidden(err) {
		t.Errorf("Apply returned %v, expected Forbidden", err)
	}
	env.assertData(`{"a":"one"}`)
	env.requireNoError(env.writer.Apply(t.Context(), kube.ConfigMaps, upgrade, false))
	env.assertData(`{"a":"two"}`)
}
