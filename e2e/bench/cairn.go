package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

const (
	// toolNamespace is the namespace of the measured tool's own objects, such as its custom resources and its Lease.
	toolNamespace = "cairn-system"
	// forgeToken is both the API token of the fake forge (git hosting service) and the webhook secret.
	forgeToken = "bench-token"
)

// cairnTool runs the Cairn agent. The measurement of a deployment starts before the commit is written, and ends when
// the Sync is Ready at that commit.
type cairnTool struct {
	*trialRunner
	agentArgs      []string
	listenAddress  string
	headCommit     string
	stopAgent      func()
	commitStatuses sync.Map // commitStatus by commit hash
}

func (c *cairnTool) start(ctx context.Context) (build string, err error) {
	if build, err = hashFile(c.cairnBinary); err != nil {
		return "", err
	}
	for _, name := range []string{"GOGC", "GOMEMLIMIT", "GOMAXPROCS", "GODEBUG"} {
		if value := os.Getenv(name); value != "" {
			build += " " + name + "=" + value
		}
	}
	if c.listenAddress, err = findFreeAddress(); err != nil {
		return "", err
	}
	tokenFile := filepath.Join(c.tempDir, "token")
	if err := os.WriteFile(tokenFile, []byte(forgeToken), 0o600); err != nil {
		return "", err
	}
	c.agentArgs = []string{
		"agent", "--repo", c.startFakeForge() + "/bench/fleet.git",
		"--namespace", toolNamespace, "--listen", c.listenAddress,
		"--forge", "gitea", "--forge-token-file", tokenFile, "--webhook-secret-file", tokenFile,
	}
	if c.ageKey != nil {
		c.agentArgs = append(c.agentArgs, "--key-file", c.getKeyFilePath())
	}
	if c.headCommit, err = c.repo.Commit("Start", map[string]string{"cairn.yaml": ""}); err != nil {
		return "", err
	}
	if err := c.startAgent(); err != nil {
		return "", err
	}
	return build, c.waitForCommitStatus(ctx)
}

func (c *cairnTool) startAgent() (err error) {
	cmd := c.newCommand(context.Background(), c.cairnBinary, c.agentArgs...)
	cmd.Env = append(os.Environ(), cmd.Env...)
	c.stopAgent, err = c.startServer(cmd)
	return err
}

// startFakeForge starts a server that implements Gitea's commit status API and proxies git requests to the git
// server. It returns the server's URL.
func (c *cairnTool) startFakeForge() (baseURL string) {
	mux := http.NewServeMux()
	gitURL, _ := url.Parse(c.gitServer.URL)
	mux.Handle("/bench/", http.StripPrefix("/bench", httputil.NewSingleHostReverseProxy(gitURL)))
	const repoAPI = "/api/v1/repos/bench/fleet"
	mux.HandleFunc("POST "+repoAPI+"/statuses/{commit}", func(w http.ResponseWriter, req *http.Request) {
		var status commitStatus
		// An invalid body stores an empty status, so waitForCommitStatus times out.
		_ = json.NewDecoder(req.Body).Decode(&status)
		c.commitStatuses.Store(req.PathValue("commit"), status)
		w.WriteHeader(http.StatusCreated)
	})
	mux.HandleFunc("GET "+repoAPI+"/commits/{commit}/status", func(w http.ResponseWriter, req *http.Request) {
		status, _ := c.commitStatuses.Load(req.PathValue("commit"))
		_ = json.NewEncoder(w).Encode(map[string][]any{"statuses": {status}})
	})
	server := httptest.NewServer(mux)
	c.cleanups = append(c.cleanups, server.Close)
	return server.URL
}

// commitStatus is a commit status in the format of the Gitea API.
type commitStatus struct{ Context, State, Description string }

// waitForCommitStatus waits until the agent has posted the status "success" for c.headCommit.
func (c *cairnTool) waitForCommitStatus(ctx context.Context) error {
	return pollUntilNoError(ctx, func() error {
		if status, ok := c.commitStatuses.Load(c.headCommit); !ok || status.(commitStatus).State != "success" {
			return errors.New("the commit status is not success yet")
		}
		return nil
	})
}

func (c *cairnTool) prepareDeploy(ctx context.Context, releases []*releaseSpec) (timedFunc, error) {
	files := map[string]string{}
	for _, release := range releases {
		dir := "apps/" + release.name
		spec := fmt.Sprintf("chart: %s\nrepo: %s\nversion: %s\nnamespace: %s\n",
			release.chart, c.chartServer.URL, c.chartMetadata.Version, release.namespace)
		if release.dependency != nil {
			spec += "needs: [" + release.dependency.name + "]\n"
		}
		files[dir+"/release.yaml"] = spec
		files[dir+"/values.yaml"] = c.renderValues(release.revision)
		if c.ageKey != nil {
			secrets, err := c.generateEncryptedValues()
			if err != nil {
				return nil, err
			}
			files[dir+"/secrets.yaml"] = secrets
		}
	}
	syncWatcher, err := c.startWatch(ctx, kube.NewNameQuery(apiclient.Syncs, toolNamespace, v1alpha1.SyncName))
	return func(ctx context.Context) (err error) {
		if c.headCommit, err = c.repo.Commit("Change releases", files); err != nil {
			return err
		}
		webhookURL := "http://gitea:" + forgeToken + "@" + c.listenAddress + "/webhook"
		if _, err := sendRequest(ctx, http.MethodPost, webhookURL); err != nil {
			return err
		}
		return watchUntil(ctx, syncWatcher, func(_ watch.EventType, live *unstructured.Unstructured) (bool, error) {
			status := v1alpha1.DecodeStatus[v1alpha1.SyncStatus](live)
			if status.Commit == c.headCommit && status.Phase == v1alpha1.Failed {
				return false, errors.New(status.Message)
			}
			return status.Commit == c.headCommit && status.Phase == v1alpha1.Ready, nil
		})
	}, err
}

// prepareRestart stops the agent. The returned function starts it again and waits until all releases are ready. It
// reads readiness from the metrics endpoint, because the Sync still has the previous process's status. If clearCache
// is true, the cache directory is deleted first, to simulate a new pod.
func (c *cairnTool) prepareRestart(clearCache bool) (_ timedFunc, err error) {
	c.stopAgent()
	c.serverPIDs = nil
	if clearCache {
		err = os.RemoveAll(filepath.Join(c.tempDir, "cache"))
	}
	return func(ctx context.Context) error {
		if err := c.startAgent(); err != nil {
			return err
		}
		return pollUntilNoError(ctx, func() error {
			metrics, err := sendRequest(ctx, http.MethodGet, "http://"+c.listenAddress+"/metrics")
			if err != nil {
				return err
			}
			syncReady := strings.Contains(metrics, `cairn_sync_phase{phase="Ready"} 1`)
			readyReleasesLine := fmt.Sprintf("cairn_releases{phase=\"Ready\"} %d\n", len(c.releases))
			if !syncReady || !strings.Contains(metrics, readyReleasesLine) {
				return errors.New("not all releases are ready")
			}
			return nil
		})
	}, err
}

// sendRequest sends an HTTP request without a body, and returns the response body. A status of 300 or above is an
// error.
func sendRequest(ctx context.Context, method, requestURL string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, method, requestURL, nil)
	if err != nil {
		return "", err
	}
	req.Header.Set("Accept-Encoding", "identity")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if resp.StatusCode >= http.StatusMultipleChoices {
		return "", fmt.Errorf("%s: %s: %s", req.URL.Path, resp.Status, body)
	}
	return string(body), err
}
