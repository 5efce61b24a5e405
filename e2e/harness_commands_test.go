package e2e

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

func (env *testEnv) newCommand(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program)
	for _, arg := range args {
		cmd.Args = append(cmd.Args, env.expandID(arg))
	}
	cmd.Env = append(os.Environ(), "KUBECONFIG="+env.cluster.Kubeconfig, "HOME="+env.tempDir,
		"XDG_CACHE_HOME="+env.tempDir, "XDG_CONFIG_HOME="+env.tempDir)
	return cmd
}

// tryCLI runs a cairn command against the agent's namespace and returns its combined output.
func (env *testEnv) tryCLI(args ...string) (string, error) {
	output, err := env.newCommand(cairnBinary, append(args, "--namespace", env.agentNamespace())...).CombinedOutput()
	return string(output), err
}

// runCLI runs a cairn command that must succeed and returns its standard output.
func (env *testEnv) runCLI(args ...string) string {
	env.Helper()
	return env.runProgram("", cairnBinary, append(args, "--namespace", env.agentNamespace())...)
}

// runCLIExpectError runs a cairn command that must fail and returns its combined output.
func (env *testEnv) runCLIExpectError(args ...string) string {
	env.Helper()
	output, err := env.tryCLI(args...)
	if err == nil {
		env.Fatalf("cairn %s succeeded, expected an error:\n%s", args, output)
	}
	return output
}

// runFailingOfflineCommand runs a cairn command on the files in tempDir, requires exit code 1, and returns the output.
func (env *testEnv) runFailingOfflineCommand(args ...string) string {
	env.Helper()
	command := env.newCommand(cairnBinary, append(args, "--dir", env.tempDir)...)
	output, err := command.CombinedOutput()
	if command.ProcessState.ExitCode() != 1 {
		env.Fatalf("cairn %s returned %v, expected exit code 1:\n%s", args, err, output)
	}
	return string(output)
}

// runProgram runs a program that must succeed and returns its standard output.
func (env *testEnv) runProgram(stdin, program string, args ...string) string {
	env.Helper()
	var stderr bytes.Buffer
	cmd := env.newCommand(program, args...)
	cmd.Stdin = strings.NewReader(env.expandID(stdin))
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		env.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return string(output)
}

func (env *testEnv) runKubectl(args ...string) string {
	env.Helper()
	return env.runProgram("", "kubectl", append([]string{"-n", env.id}, args...)...)
}

func (env *testEnv) applyManifest(manifest string, flags ...string) {
	env.Helper()
	env.runProgram(manifest, "kubectl", append([]string{"-n", env.id, "apply", "-f-"}, flags...)...)
}

func (env *testEnv) runHelm(args ...string) string {
	env.Helper()
	return env.runProgram("", "helm", append([]string{"-n", env.id}, args...)...)
}

// waitForRejection repeats kubectl with args as a server-side dry run, until it fails with substring in its output.
// An admission webhook or policy becomes active some time after it is applied.
func (env *testEnv) waitForRejection(substring string, args ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		output, err := env.newCommand("kubectl", append(args, "-n", env.id, "--dry-run=server")...).CombinedOutput()
		if err == nil {
			return fmt.Errorf("kubectl %s succeeded, expected a rejection: %s", args, output)
		}
		return checkContains(string(output), substring)
	})
}
