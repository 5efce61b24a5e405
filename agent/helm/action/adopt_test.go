package action

import (
	"context"
	"os/exec"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"cairn.dev/cairn/agent/kube"
)

// installWithHelmCLI returns once the store has observed the release as deployed.
func (r *testRelease) installWithHelmCLI(files chartFiles) {
	r.t.Helper()
	command := exec.CommandContext(r.t.Context(), "helm", "install", r.id.Name, r.writeChart(files),
		"--namespace", r.id.Namespace, "--create-namespace", "--kubeconfig", testCluster.Kubeconfig)
	command.Env = []string{"HOME=" + r.t.TempDir()}
	if output, err := command.CombinedOutput(); err != nil {
		r.t.Fatalf("helm install failed with %v: %s", err, output)
	}
	isDeployed := func(context.Context) (bool, error) { return r.getHistory().FindLastSuccessful() != nil, nil }
	r.requireNoError(wait.PollUntilContextTimeout(r.t.Context(), 10*time.Millisecond, waitTimeout, true, isDeployed))
}

func TestAdoptionOfAMatchingReleaseCreatesNoRevisionAndKeepsRandomValues(t *testing.T) {
	shop := newTestRelease(t)
	templates := []string{formatConfigMap("random", "{{ randAlpha 16 }}"), formatHookPod("migrate", "pre-upgrade", "crash")}
	shop.installWithHelmCLI(newChartFiles(templates...))
	randomValue := kube.NestedString(shop.getObject(kube.ConfigMaps, "random").Object, "data", "value")
	shop.mustDeploy(templates...)

	shop.assertHistory("1 deployed")
	shop.assertConfigMaps(map[string]string{"random": randomValue})
	if !testEngine.Store.IsManaged(shop.id) || shop.getHistory().FindCurrentDeployed() == nil {
		t.Error("the adopted release is unmanaged or unauthentic, expected it to be managed with an authentic revision")
	}
}

func TestAdoptionOfADifferentReleaseUpgradesIt(t *testing.T) {
	shop := newTestRelease(t)
	shop.installWithHelmCLI(newChartFiles(formatConfigMap("changed", "old"), formatConfigMap("dropped", "old")))
	shop.mustDeploy(formatConfigMap("changed", "new"))
	shop.assertHistory("1 superseded", "2 deployed")
	shop.assertConfigMaps(map[string]string{"changed": "new", "dropped": ""})
}

func TestFailedUpgradeOfAnAdoptedReleaseCanBeRolledBack(t *testing.T) {
	shop := newTestRelease(t)
	shop.installWithHelmCLI(newChartFiles(formatConfigMap("settings", "old")))
	_, err := shop.deploy(formatConfigMap("settings", "new"), formatHookPod("check", "post-upgrade", "crash"))
	shop.assertErrorContains(err, "post-upgrade hook")

	_, err = testEngine.RollBack(t.Context(), shop.newRequest(), 1, nil, nil)
	shop.requireNoError(err)
	shop.assertHistory("1 superseded", "2 failed", "3 deployed")
	shop.assertConfigMaps(map[string]string{"settings": "old"})
}

func TestReleaseOfAnotherChartIsNotAdopted(t *testing.T) {
	shop := newTestRelease(t)
	files := newChartFiles(formatConfigMap("settings", "old"))
	files["Chart.yaml"] = "{apiVersion: v2, name: other, version: 1.0.0}"
	shop.installWithHelmCLI(files)

	_, err := shop.deploy(formatConfigMap("settings", "new"))
	shop.assertErrorContains(err, "the chart other, not app")
	shop.assertConfigMaps(map[string]string{"settings": "old"})
	if testEngine.Store.IsManaged(shop.id) {
		t.Error("the release is managed, expected it to be unchanged")
	}
}
