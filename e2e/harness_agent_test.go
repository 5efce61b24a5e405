package e2e

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"cairn.dev/cairn/e2e/process"
)

func (env *testEnv) agentNamespace() string { return env.id + "-cairn" }

func (env *testEnv) getAgentArgs(extraFlags ...string) []string {
	args := []string{
		"agent",
		"--repo", env.repo.URL,
		"--kubeconfig", env.agentKubeconfig,
		"--namespace", env.agentNamespace(),
		"--listen", env.listenAddress,
		"--poll", "200ms",
	}
	return append(append(args, env.agentFlags...), extraFlags...)
}

// startAgent starts the agent. It appends flags to agentFlags, so they also apply to later starts.
func (env *testEnv) startAgent(flags ...string) {
	env.Helper()
	env.agentFlags = append(env.agentFlags, flags...)
	env.startAgentBinary(cairnBinary)
}

func (env *testEnv) startAgentBinary(binary string) {
	env.Helper()
	logFile, err := os.OpenFile(filepath.Join(env.tempDir, "agent.log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	env.requireNoError(err)
	defer logFile.Close()
	cmd := env.newCommand(binary, env.getAgentArgs()...)
	cmd.Env = append(cmd.Env, env.agentEnvVars...)
	cmd.Stdout, cmd.Stderr = logFile, logFile
	env.agentExited, err = process.Launch(cmd)
	env.requireNoError(err)
	env.agentCmd = cmd
}

// startStandbyAgent starts a second agent and waits until it has observed the leader.
func (env *testEnv) startStandbyAgent() *testEnv {
	standby := *env
	standby.tempDir = env.TempDir()
	standby.listenAddress = env.getFreeAddress()
	standby.startAgent()
	env.Cleanup(standby.killAgent)
	env.waitUntilNoError(func() error { return checkContains(standby.readAgentLog(), "standing by") })
	return &standby
}

// runAgentOnce runs the agent with --once and returns its combined output.
func (env *testEnv) runAgentOnce(flags ...string) (string, error) {
	output, err := env.newCommand(cairnBinary, append(env.getAgentArgs(flags...), "--once")...).CombinedOutput()
	return string(output), err
}

// restartAgentOnNewCommit kills the agent and starts it on a commit that changes no release. A status with that commit
// can only have been written by the new process.
func (env *testEnv) restartAgentOnNewCommit() {
	env.Helper()
	env.killAgent()
	env.commitFiles(files{"README.md": "after " + env.head})
	env.startAgent()
}

func (env *testEnv) hasAgentExited() bool {
	select {
	case <-env.agentExited:
		return true
	default:
		return false
	}
}

func (env *testEnv) killAgent() { env.terminateAgent(syscall.SIGKILL) }

func (env *testEnv) stopAgent() { env.terminateAgent(syscall.SIGTERM) }

func (env *testEnv) terminateAgent(signal syscall.Signal) {
	if env.agentCmd != nil {
		// Signal fails if the process has already exited.
		_ = env.agentCmd.Process.Signal(signal)
		<-env.agentExited
		env.agentCmd = nil
	}
}

func (env *testEnv) readAgentLog() string { return env.readFile("agent.log") }

// getAgentEndpoint sends a GET request for path to the agent's HTTP server.
func (env *testEnv) getAgentEndpoint(path string) (code int, body string) {
	env.Helper()
	response, err := http.Get("http://" + env.listenAddress + path)
	env.requireNoError(err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	env.requireNoError(err)
	return response.StatusCode, string(data)
}

func (env *testEnv) getMetrics() string {
	env.Helper()
	_, body := env.getAgentEndpoint("/metrics")
	return body
}

// waitForPolls waits until the git server has received count more requests.
func (env *testEnv) waitForPolls(count int) {
	env.Helper()
	expectedCount := len(env.repo.ListRequests()) + count
	env.waitUntil("the agent has polled again", func() bool { return len(env.repo.ListRequests()) >= expectedCount })
}

// restartAgentIfExited restarts the agent as a kubelet would. The only permitted cause of an exit is a lost Lease.
func (env *testEnv) restartAgentIfExited() {
	env.Helper()
	if env.hasAgentExited() {
		lines := strings.Split(strings.TrimSpace(env.readAgentLog()), "\n")
		env.assertContains(lines[len(lines)-1], "lost the lease")
		env.startAgent()
	}
}
