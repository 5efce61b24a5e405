package e2e

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ssh"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/gitserver"
)

// agentDeploymentRef is the Deployment that `cairn bootstrap` installs. The test cluster runs no containers, so a local
// agent process replaces its pod. Package node tests real pods.

const agentDeploymentRef = "deployment/$ID-cairn/cairn"

// runBootstrap runs `cairn bootstrap`. If no agent is running, it starts one first, because the command waits for the
// agent's status.
func (env *testEnv) runBootstrap(flags ...string) string {
	env.Helper()
	if env.agentCmd == nil {
		env.startAgent()
		env.waitForSyncReady()
		flags = append([]string{"--repo", env.repo.URL, "--image=cairn:1"}, flags...)
	}
	return env.runCLI(append([]string{"bootstrap", "--timeout=" + waitTimeout.String()}, flags...)...)
}

// restartAgentAsPod restarts the agent with the environment variables of a pod that runs image, and with extraEnvVars.
func (env *testEnv) restartAgentAsPod(image string, extraEnvVars ...string) {
	env.stopAgent()
	env.agentEnvVars = append([]string{"CAIRN_IMAGE=" + image}, extraEnvVars...)
	env.startAgent()
}

func (env *testEnv) listAgentResourceVersions() string {
	return env.runProgram("", "kubectl", "-n", env.agentNamespace(), "get", "secrets,deployments",
		"-o", "jsonpath={range .items[*]}{.metadata.name}@{.metadata.resourceVersion} {end}")
}

func TestBootstrapValidatesAllInputsBeforeAnyWrite(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("right.key")
	wrongKey, _ := env.generateAgeKey("wrong.key")
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""),
		files{"apps/shop/secrets.yaml": encrypt("message: a-secret-message")})
	bootstrapExpectError := func(flags ...string) string {
		return env.runCLIExpectError(append([]string{"bootstrap", "--repo", env.repo.URL, "--image=cairn:1"},
			flags...)...)
	}
	env.assertContains(bootstrapExpectError("--key-file", wrongKey), "Cluster: context", "apps/shop/secrets.yaml",
		"no key matches")
	env.assertContains(bootstrapExpectError("--repo", gitServer.URL+"/absent.git"), "cannot use")
	env.assertContains(bootstrapExpectError("--repo", env.repo.Dir), "a pod cannot read")
	env.assertContains(bootstrapExpectError("--git-token-file", "ghp_pasted"), "--git-token-file", absent("ghp_pasted"))
	env.assertContains(bootstrapExpectError("--key-file", key, "--image="), "--image is required")
	env.assertContains(bootstrapExpectError("--key-file", key, "--values", env.writeFile("values.yaml", "replica: 2")),
		"--values", "replica")
	config, err := clientcmd.LoadFromFile(env.agentKubeconfig)
	env.requireNoError(err)
	for _, user := range config.AuthInfos {
		user.Impersonate = "nobody"
	}
	env.requireNoError(clientcmd.WriteToFile(*config, env.writeFile("nobody", "")))
	env.assertContains(bootstrapExpectError("--kubeconfig", env.tempDir+"/nobody"), "not cluster-admin")
	env.commitFiles(files{"apps/shop/release.yaml": "chrat: /charts/app"})
	env.assertContains(bootstrapExpectError("--key-file", key), "apps/shop/release.yaml:1")
	env.assertNotFound("namespace/$ID-cairn")
}

func TestRepeatedBootstrapChangesOnlyGivenFlagsAndKeepsEveryKey(t *testing.T) {
	env := newTestEnv(t)
	firstKey, encrypt := env.generateAgeKey("keys/a.key")
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""),
		files{"apps/shop/secrets.yaml": encrypt("message: a-secret-message")})
	env.agentFlags = []string{"--key-file", firstKey}
	env.assertContains(env.runBootstrap("--key-file", firstKey, "--poll=1m",
		"--webhook-secret-file", env.writeFile("hook", "a-webhook-secret")), "apps 1/1", "1 release ready", absent("\x1b"))
	env.assertContains(env.runProgram("", "helm", "-n", env.agentNamespace(), "get", "all", "cairn"), "--poll=1m",
		absent("AGE-SECRET-KEY"), absent("a-webhook-secret"))
	env.assertContains(env.runProgram("", "sh",
		"-c", "kubectl label --dry-run=server namespace $ID-cairn pod-security.kubernetes.io/enforce=restricted 2>&1"),
		"labeled", absent("violate"))

	versionsBefore := env.listAgentResourceVersions()
	env.assertContains(env.runBootstrap(), "already up to date")
	env.runBootstrap("--repo", env.repo.URL, "--image=cairn:1", "--key-file", firstKey)
	env.assertContains(env.listAgentResourceVersions(), versionsBefore)

	secondKey, _ := env.generateAgeKey("keys/a.key")
	env.assertContains(env.runBootstrap("--key-file", secondKey, "--ref=main", "--webhook-secret-file="),
		"holds the key for age1", " as key-")
	env.assertContains(env.getField(agentDeploymentRef, ".spec.template.spec.containers[0]"), "--poll=1m", "--ref=main",
		"cairn:1", absent("webhook"))
	if keys := env.getField("secret/$ID-cairn/cairn-keys", ".data"); strings.Count(keys, "key-") != 2 {
		t.Errorf("expected 2 keys, actual: %d", strings.Count(keys, "key-"))
	}
}

func TestBootstrapReportsAPodStartFailureAndResumes(t *testing.T) {
	env := newTestEnv(t)
	env.assertCLITimesOut([]string{"bootstrap", "--repo", env.repo.URL, "--image=missing:1"},
		"ImagePullBackOff", "check --image")
	env.assertField("namespace/$ID-cairn", `.metadata.labels.pod-security\.kubernetes\.io/enforce`, "restricted")
	env.runBootstrap()
	env.assertCLITimesOut([]string{"bootstrap", "--image=missing:2"}, "ImagePullBackOff",
		"rolled back")
	env.assertField(agentDeploymentRef, imagePath, "cairn:1")
}

func TestBootstrapRequiresSwitchSourceAndSendsNoTokenToTheNewHost(t *testing.T) {
	env := newTestEnv(t)
	env.runBootstrap("--git-token-file", env.writeFile("token", "a-git-token"))
	var wasRequested, hadToken atomic.Bool
	otherHost := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		wasRequested.Store(true)
		hadToken.CompareAndSwap(false, request.Header.Get("Authorization") != "")
		writer.WriteHeader(http.StatusUnauthorized)
	}))
	defer otherHost.Close()
	versionsBefore := env.listAgentResourceVersions()
	env.assertContains(env.runCLIExpectError("bootstrap", "--repo", otherHost.URL+"/other.git"), "--switch-source")
	env.assertContains(env.runCLIExpectError("bootstrap", "--cluster=other"), "--switch-source")
	env.assertContains(env.runCLIExpectError("bootstrap", "--repo", otherHost.URL+"/other.git", "--switch-source"),
		"--git-token-file")
	if !wasRequested.Load() || hadToken.Load() {
		t.Errorf("the new host received a request: %t, with a token: %t; expected a request without a token",
			wasRequested.Load(), hadToken.Load())
	}
	env.assertContains(env.listAgentResourceVersions(), versionsBefore)

	env.runBootstrap("--cluster=other", "--switch-source")
	env.assertField("configmap/$ID-cairn/cairn-source", ".data.cluster", "other")
	env.assertContains(env.getField(agentDeploymentRef, ".spec.template.spec.containers[0].args"), "--cluster=other",
		absent("switch-source"))
}

func TestBootstrapOverSSHConfirmsTheHostKeyAndGeneratesADeployKey(t *testing.T) {
	env := newTestEnv(t)
	server, err := gitserver.Start(env.tempDir+"/git", gitserver.Options{})
	env.requireNoError(err)
	defer server.Close()
	env.repo, err = server.NewRepo(env.id)
	env.requireNoError(err)
	env.commitFiles(files{"cairn.yaml": ""})
	sshServer, err := server.StartSSH()
	env.requireNoError(err)
	args := []string{
		"bootstrap", "--repo", sshServer.URL(env.repo), "--image=cairn:1", "--namespace", env.agentNamespace(),
	}
	env.assertContains(env.runCLIExpectError(args...), ssh.FingerprintSHA256(sshServer.HostKeys[0]), "not confirmed",
		"--known-hosts")
	env.assertNotFound("namespace/$ID-cairn")

	confirmedCommand := env.newCommand(cairnBinary, args...)
	confirmedCommand.Stdin = strings.NewReader("yes\n")
	output, _ := confirmedCommand.CombinedOutput()
	authorizedKey := regexp.MustCompile(`ssh-ed25519 \S+ cairn-default`).Find(output)
	key, _, _, _, err := ssh.ParseAuthorizedKey(authorizedKey)
	if err != nil {
		t.Fatalf("expected a deploy key in:\n%s", output)
	}
	env.assertContains(env.runCLIExpectError(args...), string(authorizedKey), absent("is not in known_hosts"), absent("PRIVATE"))
	sshServer.Authorize(key)
	env.runBootstrap("--repo", sshServer.URL(env.repo))
	env.assertContains(env.getField(agentDeploymentRef, ".spec.template.spec.containers[0].args"), "--ssh-key-file=",
		"--known-hosts=")
}

func TestExportedManifestsApplyAndContainNoSecret(t *testing.T) {
	env := newTestEnv(t)
	key, _ := env.generateAgeKey("age.key")
	manifests := env.runCLI("bootstrap", "--export", "--kubeconfig", os.DevNull, "--repo", env.repo.URL,
		"--image=cairn:1", "--key-file", key, "--git-token-file", env.writeFile("token", "a-git-token"))
	env.assertContains(manifests, "--git-token-file=", absent("kind: Secret"), absent("AGE-SECRET-KEY"), absent("a-git-token"),
		absent(encodeBase64("a-git-token")))
	env.runProgram(manifests, "kubectl", "apply", "-f-")
	env.waitForField(agentDeploymentRef, ".status.readyReplicas", "1")
	// The agent does not upgrade itself if another tool applied its manifests.
	env.commitFiles(files{"clusters/default.yaml": "agent: {image: 'cairn:2'}"})
	env.restartAgentAsPod("cairn:1")
	env.waitForSyncReady()
	env.assertField(agentDeploymentRef, imagePath, "cairn:1")
	env.stopAgent()
	env.assertContains(env.runCLI("teardown", "--yes"), "Not deleted:\n  deployment $ID-cairn/cairn")
}

func TestAgentUpgradesItselfAndNeverUninstallsItself(t *testing.T) {
	env := newTestEnv(t)
	newClusterFile := func(text string) files { return files{"clusters/default.yaml": text} }
	env.runBootstrap()
	uid := env.getUID(agentDeploymentRef)
	env.restartAgentAsPod("cairn:1")

	env.commitFiles(newClusterFile("agent: {image: 'missing:1'}"))
	env.waitForReleasePhase("cairn", v1alpha1.Progressing, "ImagePullBackOff")
	env.restartAgentAsPod("cairn:1", "CAIRN_UPGRADE_TIMEOUT="+expiringTimeout)
	env.waitForSyncPhase(v1alpha1.Failed, "cairn rolled back", "ImagePullBackOff")
	env.assertField(agentDeploymentRef, imagePath, "cairn:1")

	// Removing the agent section during a failing upgrade cancels the upgrade.
	env.stopAgent()
	env.commitFiles(newClusterFile("agent: {image: 'missing:2'}"))
	env.restartAgentAsPod("cairn:1")
	env.waitForField(agentDeploymentRef, imagePath, "missing:2")
	env.deployFiles(newClusterFile(""))
	env.assertField(agentDeploymentRef, imagePath, "cairn:1")

	// The new agent resumes the upgrade that the old agent started.
	blocked, unblockPods := context.WithCancel(t.Context())
	env.Cleanup(env.cluster.OnPod(func(pod *corev1.Pod) error {
		if pod.Namespace == env.agentNamespace() {
			<-blocked.Done()
		}
		return nil
	}))
	env.commitFiles(newClusterFile("agent: {image: 'cairn:2', replicas: 2}"))
	env.waitForField(agentDeploymentRef, imagePath, "cairn:2")
	env.stopAgent()
	env.assertContains(env.runProgram("", "helm", "-n", env.agentNamespace(), "history", "cairn"), "Interrupted",
		absent("pending"))
	unblockPods()
	env.restartAgentAsPod("cairn:2")
	env.waitForSyncReady()
	env.assertField(agentDeploymentRef, ".status.readyReplicas", "2")

	// The self-upgrade and `cairn bootstrap` preserve each other's settings.
	env.runBootstrap("--poll=1m")
	env.restartAgentAsPod("cairn:2")
	env.deployFiles(driftProbeRelease)
	env.assertContains(env.getField(agentDeploymentRef, ".spec.template.spec.containers[0]"), "--poll=1m", "cairn:2")

	env.commitFiles(files{"apps/cairn/release.yaml": "namespace: $ID-cairn"}, newClusterFile(""),
		files{"apps/cairn/manifests/a.yaml": newConfigMap("a", "a")})
	env.waitForSyncPhase(v1alpha1.Failed, "is the agent's own release")
	env.deployFiles(files{"apps/cairn": deletedPath})
	env.assertField(agentDeploymentRef, ".metadata.uid", uid)
	env.assertField(agentDeploymentRef, imagePath, "cairn:2")
	env.waitForObject("clusterrolebinding/cairn:" + env.agentNamespace())
}

func TestFailedOrRepeatedBootstrapPreservesTheRunningAgentsConfiguration(t *testing.T) {
	env := newForgeTestEnv(t)
	env.runBootstrap(append(env.agentFlags, "--webhook-secret-file", env.writeFile("hook", "the-old-secret"))...)
	env.assertCLITimesOut([]string{
		"bootstrap", "--image=missing:2", "--cluster=other", "--switch-source",
		"--webhook-secret-file", env.writeFile("hook", "the-new-secret"),
	}, "rolled back")
	env.assertField("secret/$ID-cairn/cairn-credentials", ".data.webhook-secret", encodeBase64("the-old-secret"))
	env.assertField("configmap/$ID-cairn/cairn-source", ".data.cluster", "default")
	env.assertContains(env.runCLIExpectError("bootstrap", "--forge-url=http://127.0.0.1:1"),
		"pass --forge-token-file again")

	env.deployFiles(files{"clusters/default.yaml": "agent: {image: cairn:1}"})
	env.assertContains(env.runBootstrap("--image=cairn:0"), "takes precedence over --image")
	env.assertField(agentDeploymentRef, imagePath, "cairn:1")
}
