//go:build node && linux

package node

import (
	"bytes"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"filippo.io/age"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cairn.dev/cairn/e2e/gitserver"
)

const agentNamespace = "cairn-system"

// diagnosticsScript prints the state of the cluster after a failed step.
const diagnosticsScript = "kubectl get pods -A; " +
	"helm -n " + agentNamespace + " history cairn; " +
	"kubectl -n " + agentNamespace + " logs --prefix --tail=30 -l app.kubernetes.io/name=cairn"

// lifecycleTest is the state shared by the steps that take one cluster from bootstrap to teardown.
type lifecycleTest struct {
	*testNode
	repo    *gitserver.Repo
	repoURL string
	caFile  string
	token   atomic.Value // the token that the git server requires
}

func TestLifecycleFromBootstrapToTeardown(t *testing.T) {
	l := &lifecycleTest{testNode: startNode(t)}
	l.startGitServer()
	l.loadAgentImage("node.test/cairn:1", os.Getenv("CAIRN"))
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"bootstrap reports why the agent pod fails and can be resumed", l.testBootstrap},
		{"a commit runs a hook Job", l.testHookJob},
		{"a crashing container is rolled back", l.testCrashRollback},
		{"a rotated token and an added key need no restart", l.testCredentialRotation},
		{"a standby replica becomes leader after SIGTERM and SIGKILL", l.testLeaderFailover},
		{"the agent upgrades itself and then its chart", l.testSelfUpgrade},
		{"an upgrade to a missing image keeps the old pods running", l.testFailedSelfUpgrade},
		{"teardown removes the releases in reverse order, then the agent", l.testTeardown},
		{"the released agent upgrades itself and changes no release", l.testUpgradeFromReleasedAgent},
	} {
		passed := t.Run(step.name, func(t *testing.T) {
			l.T = t
			step.run()
		})
		if !passed {
			state, _ := l.runCommand("sh", "-c", diagnosticsScript)
			t.Fatal(state)
		}
	}
}

// startGitServer starts a git server behind a proxy that listens on nodeIP, where pods can reach it. The proxy
// terminates TLS and requires l.token.
func (l *lifecycleTest) startGitServer() {
	gitServer, err := gitserver.Start(filepath.Join(l.dir, "git"), gitserver.Options{})
	l.requireNoError(err)
	l.Cleanup(gitServer.Close)
	l.repo, err = gitServer.NewRepo("platform")
	l.requireNoError(err)
	backendURL, err := url.Parse(gitServer.URL)
	l.requireNoError(err)
	proxy := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, _ := r.BasicAuth(); token != l.token.Load() {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		httputil.NewSingleHostReverseProxy(backendURL).ServeHTTP(w, r)
	}))
	proxy.Listener, err = net.Listen("tcp", nodeIP+":0")
	l.requireNoError(err)
	cert, ca := l.cluster.ServingCert()
	proxy.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	proxy.StartTLS()
	l.Cleanup(proxy.Close)
	l.repoURL = strings.Replace(l.repo.URL, gitServer.URL, proxy.URL, 1)
	l.caFile = l.writeFile("ca.pem", string(ca))
}

func (l *lifecycleTest) commitFiles(files map[string]string) string {
	hash, err := l.repo.Commit("Change the platform", files)
	l.requireNoError(err)
	return hash
}

func (l *lifecycleTest) runCLI(args ...string) string {
	l.Helper()
	return l.mustRunCommand(os.Getenv("CAIRN"), args...)
}

func (l *lifecycleTest) runCLIExpectError(args ...string) string {
	l.Helper()
	output, err := l.runCommand(os.Getenv("CAIRN"), args...)
	if err == nil {
		l.Fatalf("cairn %s succeeded, expected it to fail:\n%s", args, output)
	}
	return output
}

// commitAndGetSyncArgs commits files, and returns the CLI arguments that wait for that commit.
func (l *lifecycleTest) commitAndGetSyncArgs(files map[string]string) []string {
	return []string{"sync", "--timeout=3m", "--commit", l.commitFiles(files)}
}

// getJSONPath returns the output of `kubectl get` for resource, formatted with the JSONPath template.
func (l *lifecycleTest) getJSONPath(namespace, resource, template string) string {
	l.Helper()
	return l.mustRunCommand("kubectl", "-n", namespace, "get", resource, "-o", "jsonpath="+template)
}

// listAgentPods returns the agent's pods as space-separated "name:restartCount" entries.
func (l *lifecycleTest) listAgentPods() string {
	return l.getJSONPath(agentNamespace, "pods",
		"{range .items[*]}{.metadata.name}:{.status.containerStatuses[0].restartCount} {end}")
}

// waitForTwoAgentPods waits until exactly two agent pods exist, and returns the result of listAgentPods.
func (l *lifecycleTest) waitForTwoAgentPods() string {
	l.waitUntil("exactly two agent pods exist", func() bool { return len(strings.Fields(l.listAgentPods())) == 2 })
	return l.listAgentPods()
}

// encryptWithNewKey generates an age key, and returns the path of its key file and values encrypted for it.
func (l *lifecycleTest) encryptWithNewKey(values string) (keyFile, encrypted string) {
	key, err := age.GenerateHybridIdentity()
	l.requireNoError(err)
	keyFile = l.writeFile("age.key", key.String())
	encrypted = l.mustRunCommand("sops", "encrypt", "--age", key.Recipient().String(),
		l.writeFile("plain.yaml", values))
	return keyFile, encrypted
}

// setGitToken makes the git server require token, and returns the path of a file that contains it.
func (l *lifecycleTest) setGitToken(token string) string {
	l.token.Store(token)
	return l.writeFile("token", token+"\n")
}

const shopTemplate = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: shop}
spec:
  selector: {matchLabels: {app: shop}}
  template:
    metadata: {labels: {app: shop}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: shop
          image: ` + busyboxImage + `
          args: {{ toJson .Values.args }}
          readinessProbe: {tcpSocket: {port: 80}, periodSeconds: 1}
---
apiVersion: v1
kind: Secret
metadata: {name: shop}
stringData: {password: {{ quote .Values.password }}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: migrate, image: ` + busyboxImage + `, args: [echo, migrated to {{ .Release.Revision }}]}]
`

func (l *lifecycleTest) testBootstrap() {
	keyFile, secrets := l.encryptWithNewKey("password: first-password\n")
	l.commitFiles(map[string]string{
		"cairn.yaml": "",
		// The time zone verifies that the agent does not need zoneinfo files, which its image does not contain.
		"clusters/prod.yaml":                  "windows: [{cron: '* * * * *', for: 1h, timezone: Europe/London}]",
		"platform/base/release.yaml":          "",
		"platform/base/manifests/config.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: base}}",
		"apps/shop/release.yaml":              "chart: ./chart\ntimeout: 1m\n",
		"apps/shop/values.yaml":               "args: [httpd, -f]\n",
		"apps/shop/secrets.yaml":              secrets,
		"apps/shop/chart/Chart.yaml":          "{apiVersion: v2, name: shop, version: 1.0.0}",
		"apps/shop/chart/templates/all.yaml":  shopTemplate,
	})
	failingArgs := []string{
		"bootstrap", "--repo", l.repoURL, "--cluster=prod", "--key-file", keyFile, "--ca-file", l.caFile,
		"--git-token-file", l.setGitToken("first-token"),
		"--values", l.writeFile("values.yaml", "{replicas: 2}"),
		"--image", busyboxImage, "--timeout=15s",
	}
	// On a slow machine, bootstrap can time out before the container has started, so it is repeated.
	l.waitUntil("bootstrap reports the output of the failing container", func() bool {
		output := l.runCLIExpectError(failingArgs...)
		l.Log(output)
		return strings.Contains(output, "the container exited with the message: agent: applet not found")
	})
	output := l.runCLI("bootstrap", "--image=node.test/cairn:1")
	l.Log(output)
	l.requireContains(output, "2 releases ready")
	l.requireContains(l.getJSONPath("shop", "secret/shop", "{.data.password}"),
		base64.StdEncoding.EncodeToString([]byte("first-password")))
	l.waitForTwoAgentPods()
	_, containerID := l.waitForLeader()
	l.requireContains(l.mustRunCommand("ctr", "containers", "info", containerID), "GOMEMLIMIT=1024000000",
		`"readonly": true`)
}

func (l *lifecycleTest) testHookJob() {
	l.runCLI(l.commitAndGetSyncArgs(map[string]string{"apps/shop/values.yaml": "args: [httpd, -f, -v]\n"})...)
	l.requireContains(l.mustRunCommand("kubectl", "-n", "shop", "logs", "job/migrate"), "migrated to 2")
}

func (l *lifecycleTest) testCrashRollback() {
	output := l.runCLIExpectError(l.commitAndGetSyncArgs(map[string]string{
		"apps/shop/values.yaml": "args: ['false']\n",
	})...)
	l.requireContains(output, "shop rolled back: pod shop-")
	const argAndReadyReplicas = "{.spec.template.spec.containers[0].args[0]} {.status.readyReplicas}"
	l.requireContains(l.getJSONPath("shop", "deployment/shop", argAndReadyReplicas), "httpd 1")
	l.runCLI(l.commitAndGetSyncArgs(map[string]string{"apps/shop/values.yaml": "args: [httpd, -f, -v]\n"})...)
}

func (l *lifecycleTest) testCredentialRotation() {
	podsBefore := l.waitForTwoAgentPods()
	keyFile, secrets := l.encryptWithNewKey("note: for the second key\n")
	l.commitFiles(map[string]string{"apps/shop/secrets.prod.yaml": secrets})
	output := l.runCLI("bootstrap", "--key-file", keyFile, "--git-token-file", l.setGitToken("second-token"))
	l.requireContains(output, "2 releases ready")
	l.requireContains(l.listAgentPods(), podsBefore)
}

// getLeaseHolder returns the name of the pod that holds the leader lease, or "" if the lease is released.
func (l *lifecycleTest) getLeaseHolder() string {
	leases := kubernetes.NewForConfigOrDie(l.cluster.Config).CoordinationV1().Leases(agentNamespace)
	lease, err := leases.Get(l.Context(), "cairn", metav1.GetOptions{})
	l.requireNoError(err)
	pod, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
	return pod
}

// waitForLeader waits until a pod holds the leader lease, and returns its name and the ID of its container.
func (l *lifecycleTest) waitForLeader() (pod, containerID string) {
	l.waitUntil("a pod holds the leader lease", func() bool {
		pod = l.getLeaseHolder()
		return pod != ""
	})
	containerURL := l.getJSONPath(agentNamespace, "pod/"+pod, "{.status.containerStatuses[0].containerID}")
	return pod, strings.TrimPrefix(containerURL, "containerd://")
}

func (l *lifecycleTest) testLeaderFailover() {
	for _, signal := range []string{"SIGTERM", "SIGKILL"} {
		l.mustRunCommand("kubectl", "-n", agentNamespace, "rollout", "status", "deployment/cairn")
		l.waitForTwoAgentPods()
		pod, containerID := l.waitForLeader()
		if signal == "SIGKILL" {
			// SIGSTOP prevents the agent from handling the SIGTERM that the pod's deletion sends.
			l.mustRunCommand("ctr", "tasks", "kill", "--signal=SIGSTOP", containerID)
		}
		start := time.Now()
		l.mustRunCommand("kubectl", "-n", agentNamespace, "delete", "pod", pod, "--wait=false")
		if signal == "SIGKILL" {
			l.mustRunCommand("ctr", "tasks", "kill", "--signal=SIGKILL", containerID)
		}
		l.waitUntil("another pod holds the leader lease", func() bool {
			leaseHolder := l.getLeaseHolder()
			return leaseHolder != "" && leaseHolder != pod
		})
		l.Logf("failover after %s took %.1f s", signal, time.Since(start).Seconds())
		configMap := "{apiVersion: v1, kind: ConfigMap, metadata: {name: " + strings.ToLower(signal) + "}}"
		l.runCLI(l.commitAndGetSyncArgs(map[string]string{"platform/base/manifests/after.yaml": configMap})...)
	}
}

// newAgentImageFiles returns the repository files that set the agent's image.
func newAgentImageFiles(image string) map[string]string {
	return map[string]string{"clusters/prod.yaml": fmt.Sprintf("agent: {image: %q}", image)}
}

func (l *lifecycleTest) testSelfUpgrade() {
	binary, err := os.ReadFile(os.Getenv("CAIRN"))
	l.requireNoError(err)
	// The new version is the binary under test with one line of its embedded chart changed.
	patched := bytes.Replace(binary, []byte("revisionHistoryLimit: 2\n"), []byte("revisionHistoryLimit: 3\n"), 1)
	l.loadAgentImage("node.test/cairn:2", l.writeFile("cairn-2", string(patched)))
	l.runCLI(l.commitAndGetSyncArgs(newAgentImageFiles("node.test/cairn:2"))...)
	l.waitUntil("the new agent has applied its embedded chart", func() bool {
		return l.getJSONPath(agentNamespace, "deployment/cairn", "{.spec.revisionHistoryLimit}") == "3"
	})
	podsBefore := l.waitForTwoAgentPods()
	l.requireContains(l.getJSONPath(agentNamespace, "pods", "{.items[*].spec.containers[0].image}"),
		"node.test/cairn:2 node.test/cairn:2")
	l.requireContains(l.runCLI("bootstrap"), "already up to date", "3 releases ready")
	l.requireContains(l.listAgentPods(), podsBefore)
	l.runCLI("bootstrap", "--poll=20s")
	l.requireContains(l.getJSONPath(agentNamespace, "deployment/cairn", "{.spec.template.spec.containers[0]}"),
		"--poll=20s", "node.test/cairn:2")
}

func (l *lifecycleTest) testFailedSelfUpgrade() {
	// Only this step lowers upgradeTimeout, because a successful self-upgrade on a slow machine could exceed it.
	l.runCLI("bootstrap", "--values", l.writeFile("values.yaml", "{upgradeTimeout: 45s}"))
	podsBefore := l.waitForTwoAgentPods()
	output := l.runCLIExpectError(l.commitAndGetSyncArgs(newAgentImageFiles("node.test/cairn:absent"))...)
	l.requireContains(output, "cairn rolled back: pod cairn-")
	l.requireContains(l.waitForTwoAgentPods(), podsBefore)
	l.runCLI(l.commitAndGetSyncArgs(newAgentImageFiles("node.test/cairn:2"))...)
	l.requireContains(l.listAgentPods(), podsBefore)
}

func (l *lifecycleTest) testTeardown() {
	output := l.runCLI("teardown", "--yes")
	l.Log(output)
	_, outputAfterShop, _ := strings.Cut(output, "Removed shop.")
	l.requireContains(outputAfterShop, "Removed base.", "Removed the agent.", "secret cairn-system/cairn-keys")
	remaining := l.getJSONPath(agentNamespace, "pods,deployments,services", "{.items[*].metadata.name}") +
		l.getJSONPath("shop", "deployments", "{.items[*].metadata.name}") +
		l.mustRunCommand("helm", "list", "-Aaq")
	if remaining != "" {
		l.Errorf("expected no objects or releases after teardown, actual: %s", remaining)
	}
}
