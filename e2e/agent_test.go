package e2e

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/cluster"
)

func TestOnceCorrectsDriftAndExitsWithTheSyncResult(t *testing.T) {
	env := newTestEnv(t)
	env.agentFlags = []string{"--repo", env.repo.Dir}
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""))
	for range 2 {
		output, err := env.runAgentOnce()
		if err != nil {
			t.Fatal(err, output)
		}
		env.assertField("configmap/shop", ".data.value", "default")
		env.deleteObject("configmap/shop")
	}
	env.assertContains(env.runCLI("status"), "No agent is running")
	env.commitFiles(newAppRelease("apps/shop", "timeout: 2s", "image: missing"))
	if output, err := env.runAgentOnce(); err == nil || !strings.Contains(output, "is Failed: shop rolled back") {
		t.Errorf("expected a failure that names the release, actual: %v: %s", err, output)
	}
	env.commitFiles(newAppRelease("apps/shop", "paused: true", "message: later"))
	if output, err := env.runAgentOnce(); err == nil || !strings.Contains(output, "paused") {
		t.Errorf("expected a failure for a commit that waits, actual: %v: %s", err, output)
	}
}

func TestLeaderResumedAfterLeaseExpiryWritesNothing(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "one")))
	env.requireNoError(env.agentCmd.Process.Signal(syscall.SIGSTOP))
	successor := newTestEnvOnCluster(t, env.cluster)
	successor.startAgent("--repo", env.repo.URL, "--namespace", env.agentNamespace())
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "two")))

	since := time.Now()
	env.requireNoError(env.agentCmd.Process.Signal(syscall.SIGCONT))
	<-env.agentExited
	env.assertContains(env.readAgentLog(), "lost the lease")
	for _, request := range env.listRequests(since) {
		if request.IsWrite() {
			t.Errorf("the old leader sent %s %s, expected no writes", request.Verb, request.URI)
		}
	}
	env.assertField("configmap/shop", ".data.value", "two")
}

func TestSourceChangeRequiresTheSwitchSourceFlag(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "x")),
		prefixPaths("other", driftProbeRelease), files{"other/cairn.yaml": ""})
	env.stopAgent()
	for _, flags := range [][]string{{"--path", "other"}, {"--cluster", "prod"}, {"--repo", env.repo.URL + "-fork"}} {
		if output, err := env.runAgentOnce(flags...); err == nil || !strings.Contains(output, "--switch-source") {
			t.Errorf("%v: expected an error, actual: %v: %s", flags, err, output)
		}
	}
	env.waitForObject("configmap/shop")
	env.startAgent("--path", "other", "--switch-source")
	env.waitForDeletion("configmap/shop")
}

func TestInvalidSourceIsNotRecorded(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(driftProbeRelease, files{"clusters/default.yaml": ""})
	runWithMistypedSources := func(flags ...string) {
		t.Helper()
		for _, mistypedFlags := range [][]string{
			{"--path", "typo"}, {"--cluster", "typo"}, {"--repo", env.repo.URL + "-typo"},
		} {
			if output, err := env.runAgentOnce(append(mistypedFlags, flags...)...); err == nil {
				t.Errorf("the agent succeeded with %v, expected an error: %s", mistypedFlags, output)
			}
		}
		if output, err := env.runAgentOnce(); err != nil {
			t.Fatalf("the agent returned %v for the valid source, expected success: %s", err, output)
		}
	}
	runWithMistypedSources()
	runWithMistypedSources("--switch-source")
	env.waitForHistory("canary", "1:deployed")
}

func TestStandbyIsReadyWritesNothingAndResumesTheLeadersRollout(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
	standbyUser := env.id + "-standby"
	var err error
	env.agentKubeconfig, err = env.cluster.WriteKubeconfig(standbyUser)
	env.requireNoError(err)
	standby := env.startStandbyAgent()
	for _, agent := range []*testEnv{env, standby} {
		for path, expected := range map[string]int{
			"/healthz": http.StatusOK,
			"/readyz":  http.StatusOK,
			"/webhook": http.StatusNotFound,
		} {
			if code, body := agent.getAgentEndpoint(path); code != expected {
				t.Errorf("%s returned %d, expected %d: %s", path, code, expected, body)
			}
		}
	}

	unblockPods := env.blockPods("shop")
	env.commitFiles(files{"apps/shop/values.yaml": "image: app:2"})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment")
	requests, err := env.cluster.ListAuditRequests(standbyUser, time.Time{})
	env.requireNoError(err)
	if len(requests) == 0 || slices.ContainsFunc(requests, cluster.Request.IsWrite) {
		t.Errorf("expected reads and no write from the standby, actual: %v", requests)
	}

	env.stopAgent()
	unblockPods()
	env.waitForSyncReady()
	env.assertContains(standby.getMetrics(), "cairn_leader 1")
	env.waitForHistory("shop", "1:superseded 2:deployed")
}

func TestRetryAfterHeaderIsHonouredAndFailsNoRelease(t *testing.T) {
	env := newTestEnv(t)
	serverURL, err := url.Parse(env.cluster.Config.Host)
	env.requireNoError(err)
	proxy := httputil.NewSingleHostReverseProxy(serverURL)
	proxy.ErrorHandler = func(writer http.ResponseWriter, _ *http.Request, _ error) {
		writer.WriteHeader(http.StatusBadGateway)
	}
	proxy.Transport, err = rest.TransportFor(env.cluster.Config)
	env.requireNoError(err)
	var mu sync.Mutex
	var attemptTimes []time.Time
	throttlingProxy := httptest.NewServer(http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if request.Method != http.MethodGet && strings.Contains(request.URL.Path, "/"+env.id+"/configmaps") {
			mu.Lock()
			defer mu.Unlock()
			attemptTimes = append(attemptTimes, time.Now())
			if len(attemptTimes) < 3 {
				writer.Header().Set("Retry-After", "1")
				writer.WriteHeader(http.StatusTooManyRequests)
				return
			}
		}
		proxy.ServeHTTP(writer, request)
	}))
	defer throttlingProxy.Close()
	defer env.killAgent()
	env.agentFlags = []string{"--context", "throttled", "--kubeconfig",
		env.writeFile("kubeconfig", `{apiVersion: v1, kind: Config,
  clusters: [{name: throttled, cluster: {server: "`+throttlingProxy.URL+
			`"}}], contexts: [{name: throttled, context: {cluster: throttled}}]}`)}
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x")))
	env.waitForHistory("shop", "1:deployed")
	mu.Lock()
	defer mu.Unlock()
	if len(attemptTimes) != 3 || attemptTimes[2].Sub(attemptTimes[0]) < 2*time.Second {
		t.Errorf("expected three attempts at least 1s apart, actual: %v", attemptTimes)
	}
}

func TestAgentAndBootstrapFlagDefaults(t *testing.T) {
	t.Parallel()
	for command, commandDefaults := range map[string]map[string]string{
		"agent":     {"listen": "127.0.0.1:8080", "once": ""},
		"bootstrap": {"image": "", "export": ""},
	} {
		defaults := map[string]string{"path": ".", "cluster": "default", "poll": "15s", "namespace": "cairn-system"}
		for name := range strings.FieldsSeq(`repo ref key-file git-token-file ssh-key-file known-hosts
			ca-file registry-config allowed-signers forge forge-url forge-token-file
			webhook-secret-file kubeconfig context switch-source`) {
			defaults[name] = ""
		}
		maps.Copy(defaults, commandDefaults)
		cmd := exec.Command(cairnBinary, command, "--help")
		// The defaults depend on environment variables that are set only in a pod.
		cmd.Env = []string{}
		help, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		for name, expected := range defaults {
			match := regexp.MustCompile(`(?m)^ +(?:-\w, )?--` + name +
				`[ \[].*?(?:\(default "(.*)"\))?$`).FindSubmatch(help)
			if match == nil || string(match[1]) != expected {
				t.Errorf("cairn %s: expected --%s with the default %q, actual: %q", command, name, expected, match)
			}
		}
	}
}
