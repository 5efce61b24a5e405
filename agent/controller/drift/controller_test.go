package drift

import (
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/e2e/cluster"
)

// channelReporter is a Reporter that sends each finding on the channel, or drops the finding if the buffer is full.
type channelReporter chan v1alpha1.Drift

func (r channelReporter) ReportDrift(_ string, finding v1alpha1.Drift) {
	select {
	case r <- finding:
	default:
	}
}

func (channelReporter) ResolveDrift(string, string) {}

func requireNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestDriftIsCorrectedWithTheClientOfTheRelease(t *testing.T) {
	controlPlane, err := cluster.Start(t.Context(), cluster.Options{NoFsync: true, NoSimulator: true})
	requireNoError(t, err)
	t.Cleanup(controlPlane.Stop)
	agentClient, err := kube.NewClient(controlPlane.Config)
	requireNoError(t, err)
	restrictedConfig := rest.CopyConfig(controlPlane.Config)
	restrictedConfig.Impersonate.UserName = "unprivileged"
	restrictedClient, err := kube.NewClient(restrictedConfig)
	requireNoError(t, err)

	findings := make(channelReporter, 16)
	watches := informer.NewCluster(agentClient)
	controller := NewController(watches, apply.NewWriter(watches), findings)
	listener := informer.Listener{
		OnObjectChange: controller.HandleChange,
		OnRecheck:      controller.RecheckObject,
		OnKindsChange:  func() {},
	}
	requireNoError(t, watches.Start(t.Context(), listener))
	// An object whose watch is slow to start would be reported as a failure.
	requireNoError(t, watches.GetObjectCache(kube.ConfigMaps).WaitForSync(t.Context()))
	runResult := make(chan error, 1)
	go func() { runResult <- controller.Run(t.Context()) }()
	t.Cleanup(func() { requireNoError(t, <-runResult) })

	// The ConfigMap does not exist, so the controller must create it.
	release := kube.Release{Namespace: "default", Name: "shop"}
	objects, err := object.Parse("{apiVersion: v1, kind: ConfigMap, metadata: {name: app}}", release.Namespace)
	requireNoError(t, err)
	policy := spec.Drift{Mode: spec.DriftCorrect}
	controller.SetDesiredObjectsWithClient(release, "shop", objects, policy, restrictedClient)
	if finding := <-findings; finding.Action != v1alpha1.DriftActionFailed || !strings.Contains(finding.Detail, "unprivileged") {
		t.Fatalf("finding is %+v, expected a failure that names the impersonated user", finding)
	}
	controller.SetDesiredObjectsWithClient(release, "shop", objects, policy, nil)
	if finding := <-findings; finding.Action != v1alpha1.DriftActionCorrected {
		t.Fatalf("finding is %+v, expected a correction with the agent's client", finding)
	}
}
