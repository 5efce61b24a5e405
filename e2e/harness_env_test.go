package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/e2e/cluster"
	"cairn.dev/cairn/e2e/gitserver"
	"cairn.dev/cairn/e2e/process"
)

var (
	// sharedCluster is used by every test that does not disrupt the whole cluster.
	sharedCluster *cluster.Cluster
	gitServer     *gitserver.Server
	cairnBinary   = os.Getenv("CAIRN")
	envCount      atomic.Int32
)

// testEnv is the git repository, agent and namespace of one test. Its methods replace $ID with id in the text that
// they receive.
type testEnv struct {
	*testing.T
	// id is unique to the test. It is the namespace of the releases, and the agent's user name in the audit log.
	id      string
	tempDir string
	cluster *cluster.Cluster
	client  *kube.Client
	mapper  *kube.ResourceMapper
	repo    *gitserver.Repo
	// head is the hash of the latest commit.
	head string

	agentKubeconfig string
	listenAddress   string
	agentFlags      []string
	agentEnvVars    []string
	// agentCmd is nil before the agent is started and after it is stopped.
	agentCmd    *exec.Cmd
	agentExited <-chan struct{}
}

// files maps each path to the content of the file.
type files = map[string]string

// deletedPath is the content that deletes a path in a commit.
const deletedPath = gitserver.DeletionMarker

// newTestEnv marks t as parallel and returns an environment on sharedCluster.
func newTestEnv(t *testing.T) *testEnv {
	t.Parallel()
	return newTestEnvOnCluster(t, sharedCluster)
}

// newIsolatedTestEnv marks t as parallel and returns an environment on a dedicated cluster.
func newIsolatedTestEnv(t *testing.T) *testEnv {
	t.Parallel()
	return newTestEnvOnCluster(t, startIsolatedCluster(t))
}

func startIsolatedCluster(t *testing.T) *cluster.Cluster {
	testCluster, err := cluster.Start(context.Background(), cluster.Options{NoFsync: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(testCluster.Stop)
	return testCluster
}

func newTestEnvOnCluster(t *testing.T, testCluster *cluster.Cluster) *testEnv {
	env := &testEnv{T: t, id: fmt.Sprintf("t%03d", envCount.Add(1)), tempDir: t.TempDir(), cluster: testCluster}
	var err error
	env.repo, err = gitServer.NewRepo(env.id)
	env.requireNoError(err)
	env.agentKubeconfig, err = testCluster.WriteKubeconfig(env.id)
	env.requireNoError(err)
	env.client, err = kube.NewClient(testCluster.Config)
	env.requireNoError(err)
	env.mapper = kube.NewResourceMapper(env.client)
	env.listenAddress = env.getFreeAddress()
	env.commitFiles(files{"cairn.yaml": ""})
	t.Cleanup(func() {
		if t.Failed() {
			status, _ := env.tryCLI("status")
			t.Logf("cairn status:\n%s\nthe agent's log:\n%s", status, env.readAgentLog())
		}
		if os.Getenv("GOCOVERDIR") != "" {
			// A killed process does not write its coverage counters.
			env.stopAgent()
		}
		env.killAgent()
	})
	return env
}

func (env *testEnv) expandID(text string) string { return strings.ReplaceAll(text, "$ID", env.id) }

func (env *testEnv) getFreeAddress() string {
	port, err := process.FindFreePort("127.0.0.1")
	env.requireNoError(err)
	return "127.0.0.1:" + port
}

// commitFiles commits all fileSets in one commit and returns its hash.
func (env *testEnv) commitFiles(fileSets ...files) string {
	env.Helper()
	var err error
	env.head, err = env.repo.Commit("Change the platform", env.mergeFiles(fileSets))
	env.requireNoError(err)
	return env.head
}

// mergeFiles returns the union of fileSets. For a duplicate path, the later set takes precedence.
func (env *testEnv) mergeFiles(fileSets []files) files {
	merged := files{}
	for _, fileSet := range fileSets {
		for path, content := range fileSet {
			merged[env.expandID(path)] = env.expandID(content)
		}
	}
	return merged
}

// deployFiles commits fileSets, starts the agent if it is not running, and waits until the commit is Ready.
func (env *testEnv) deployFiles(fileSets ...files) {
	env.Helper()
	env.commitFiles(fileSets...)
	if env.agentCmd == nil {
		env.startAgent()
	}
	env.waitForSyncReady()
}

// writeFile writes content to name under tempDir and returns the absolute path.
func (env *testEnv) writeFile(name, content string) string {
	env.Helper()
	path := filepath.Join(env.tempDir, name)
	env.requireNoError(os.MkdirAll(filepath.Dir(path), 0o700))
	env.requireNoError(os.WriteFile(path, []byte(env.expandID(content)), 0o600))
	return path
}

func (env *testEnv) writeFiles(fileSet files) {
	env.Helper()
	for name, content := range fileSet {
		env.writeFile(name, content)
	}
}

// readFile returns the current content of name under tempDir, or "" if the file does not exist.
func (env *testEnv) readFile(name string) string {
	env.Helper()
	data, err := os.ReadFile(filepath.Join(env.tempDir, name))
	if !errors.Is(err, os.ErrNotExist) {
		env.requireNoError(err)
	}
	return string(data)
}
