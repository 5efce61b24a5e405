package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cairn.dev/cairn/e2e/process"
)

// processSet tracks the child processes of a trial, which is one run of a scenario with one deployment tool.
type processSet struct {
	// tempDir is the trial's temporary directory.
	tempDir string
	// abort cancels the trial.
	abort context.CancelCauseFunc
	// cleanups run in reverse order when the trial ends.
	cleanups []func()
	// hostDescription describes the machine and the control plane's versions.
	hostDescription string

	controlPlanePIDs []int
	// mu guards appends to serverPIDs against the memory sampler.
	mu sync.Mutex
	// serverPIDs are the tool's long-running processes.
	serverPIDs []int
	// timedCommandPID is the process ID of the command that runTimedCommand is running, or 0.
	timedCommandPID atomic.Int64
	// timedCommandCPUTime is the total CPU time of the timed commands that have exited.
	timedCommandCPUTime time.Duration
}

// newCommand returns a command that is isolated from the user's environment and configuration files.
func (r *trialRunner) newCommand(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.WaitDelay = time.Second
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		"HOME=" + r.tempDir,
		"XDG_CACHE_HOME=" + filepath.Join(r.tempDir, "cache"),
		"KUBECONFIG=" + r.kubeconfig,
		"HELMFILE_UPGRADE_NOTICE_DISABLED=1",
	}
	return cmd
}

// runUntimedCommand runs a command that is not measured, and returns its standard output.
func (r *trialRunner) runUntimedCommand(ctx context.Context, name string, args ...string) (string, error) {
	return r.runUntimedCommandWithInput(ctx, "", name, args...)
}

// runUntimedCommandWithInput is like runUntimedCommand, but writes stdin to the command's standard input.
func (r *trialRunner) runUntimedCommandWithInput(
	ctx context.Context, stdin, name string, args ...string,
) (string, error) {
	var stderr bytes.Buffer
	cmd := r.newCommand(ctx, name, args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", name, err, truncateOutput(stderr.String()))
	}
	return strings.TrimSpace(string(stdout)), nil
}

// runTimedCommand runs cmd to completion, and attributes its CPU time and memory to the tool.
func (r *trialRunner) runTimedCommand(cmd *exec.Cmd) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	exited, err := process.Launch(cmd)
	if err != nil {
		return err
	}
	r.timedCommandPID.Store(int64(cmd.Process.Pid))
	<-exited
	r.timedCommandPID.Store(0)
	r.timedCommandCPUTime += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %s: %s", filepath.Base(cmd.Path), cmd.ProcessState, truncateOutput(stderr.String()))
	}
	return nil
}

// startServer starts cmd as a long-running process of the tool. If it exits before stop is called, the trial is
// aborted.
func (r *trialRunner) startServer(cmd *exec.Cmd) (stop func(), err error) {
	name := filepath.Base(cmd.Path)
	logFile, err := os.OpenFile(filepath.Join(r.tempDir, name+".log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer logFile.Close()
	cmd.Stdout, cmd.Stderr = logFile, logFile
	exited, err := process.Launch(cmd)
	if err != nil {
		return nil, err
	}
	var stopping atomic.Bool
	go func() {
		<-exited
		if !stopping.Load() {
			r.abort(fmt.Errorf("%s exited unexpectedly: %s", name, cmd.ProcessState))
		}
	}()
	stop = sync.OnceFunc(func() {
		stopping.Store(true)
		_ = cmd.Process.Signal(syscall.SIGTERM)
		killTimer := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		defer killTimer.Stop()
		<-exited
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serverPIDs = append(r.serverPIDs, cmd.Process.Pid)
	r.cleanups = append(r.cleanups, stop)
	return stop, nil
}

// truncateOutput returns the last maxBytes of text, with surrounding whitespace trimmed.
func truncateOutput(text string) string {
	const maxBytes = 400
	return strings.TrimSpace(text[max(0, len(text)-maxBytes):])
}

// hashFile returns a short SHA-256 prefix of the file at path, which identifies a build of an executable.
func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, file)
	return fmt.Sprintf("%.4x", hash.Sum(nil)), err
}

func findFreeAddress() (string, error) {
	port, err := process.FindFreePort("127.0.0.1")
	return "127.0.0.1:" + port, err
}
