// Package process runs servers as child processes that are killed when their parent exits.
package process

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"
)

// startTimeout limits the wait for a process to become ready. It is long enough for a machine under heavy CPU load.
const startTimeout = 3 * time.Minute

// inheritUserID is the user ID with which a child process keeps the user and group of this process.
const inheritUserID = 0

// Command describes a program to run.
type Command struct {
	// Dir is the working directory. The program's output is appended to NAME.log in it.
	Dir string
	// Name is the path of the executable, or a name to look up in PATH.
	Name string
	// Args are the command-line arguments.
	Args []string
	// Env is the environment, in addition to PATH and GOGC. No other variable is inherited.
	Env []string
	// User is the user ID and group ID of the process, or 0 to inherit them. Setting it requires root on Linux.
	User int
}

// Process is a child process whose output is written to a log file.
type Process struct {
	name    string
	logPath string
	cmd     *exec.Cmd
	exited  chan struct{}
}

// Start starts command and returns without waiting for it.
func Start(command Command) (*Process, error) {
	path, err := exec.LookPath(command.Name)
	if err != nil {
		return nil, fmt.Errorf("%w: run `make tools` and put bin/tools on PATH", err)
	}
	child := &Process{name: command.Name, logPath: filepath.Join(command.Dir, filepath.Base(command.Name)+".log")}
	logFile, err := os.OpenFile(child.logPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer logFile.Close()

	child.cmd = exec.Command(path, command.Args...)
	child.cmd.Dir = command.Dir
	child.cmd.Stdout, child.cmd.Stderr = logFile, logFile
	// The environment is not inherited, so that ETCD_* and proxy variables have no effect. GOGC=200 reduces CPU usage
	// at the cost of memory.
	child.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "GOGC=200"}, command.Env...)
	child.exited, err = launchAsUser(child.cmd, command.User)
	return child, err
}

// Launch starts cmd as a child process that is killed when this process exits. The channel exited is closed when the
// child has exited and cmd.ProcessState is set.
func Launch(cmd *exec.Cmd) (exited <-chan struct{}, err error) {
	return launchAsUser(cmd, inheritUserID)
}

// launchAsUser is like Launch, but runs cmd with userID as its user ID and group ID.
func launchAsUser(cmd *exec.Cmd, userID int) (chan struct{}, error) {
	setProcessAttributes(cmd, userID)
	started := make(chan error)
	exited := make(chan struct{})
	go func() {
		// Linux sends the parent-death signal when the forking thread exits, so the goroutine stays locked to that
		// thread until the child exits: https://go.dev/issue/27505.
		runtime.LockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	return exited, <-started
}

// Run runs command to completion, and returns an error if it fails. The process is killed if ctx is canceled.
func Run(ctx context.Context, command Command) error {
	child, err := Start(command)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, child.Kill)()
	<-child.exited
	if !child.cmd.ProcessState.Success() {
		return child.newExitError()
	}
	return nil
}

// Kill sends SIGKILL and waits until the process has exited.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// WaitUntilReady polls checkReady until it returns nil. It returns an error as soon as the process exits, ctx is
// canceled or startTimeout elapses.
func (p *Process) WaitUntilReady(ctx context.Context, checkReady func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := checkReady(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-p.exited:
			return p.newExitError()
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w: %w; last log lines:\n%s", p.name, ctx.Err(), err, p.readLogTail())
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (p *Process) newExitError() error {
	return fmt.Errorf("%s exited (%s); last log lines:\n%s", p.name, p.cmd.ProcessState, p.readLogTail())
}

func (p *Process) readLogTail() string {
	content, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	const maxLineCount = 10
	lines := strings.Split(strings.TrimSpace(string(content)), "\n")
	return strings.Join(lines[max(0, len(lines)-maxLineCount):], "\n")
}

// allocatedPorts is the set of ports that FindFreePort has tried or returned. A returned port can be unbound while
// its server is starting or restarting, so it must not be returned again.
var allocatedPorts sync.Map

// FindFreePort returns an unused TCP port on host. The port is below the ephemeral range, so that no outgoing
// connection binds it before its server starts or while the server restarts.
func FindFreePort(host string) (port string, err error) {
	const (
		minPort     = 12000
		portCount   = 18000
		maxAttempts = 100
	)
	for range maxAttempts {
		port = strconv.Itoa(minPort + rand.IntN(portCount))
		if _, allocated := allocatedPorts.LoadOrStore(port, true); allocated {
			continue
		}
		var listener net.Listener
		if listener, err = net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			return port, listener.Close()
		}
	}
	return "", errors.Join(fmt.Errorf("no free port on %s after %d attempts", host, maxAttempts), err)
}
