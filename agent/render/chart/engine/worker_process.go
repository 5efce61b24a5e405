package engine

import (
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"cairn.dev/cairn/agent/retry"
)

// inheritedEnvVariables are the only variables that a worker inherits from the parent's environment, which may hold
// credentials.
var inheritedEnvVariables = []string{"TZ", "ZONEINFO", "GODEBUG"}

// workerProcess is the parent's handle of one worker.
type workerProcess struct {
	command *exec.Cmd
	encoder *gob.Encoder
	decoder *gob.Decoder
	// startErr is set, and the other fields are not, if the process did not start.
	startErr error
}

// startWorkerProcess returns once the worker can accept a job.
func startWorkerProcess() (*workerProcess, error) {
	executable, err := getOwnExecutable()
	if err != nil {
		return nil, err
	}
	command := exec.Command(executable)
	command.Args = []string{"cairn-render-worker"}
	// One thread renders. The other runs the usage monitor and the garbage collector.
	command.Env = []string{workerEnvVariable + "=1", "GOTRACEBACK=none", "GOMAXPROCS=2"}
	for _, name := range inheritedEnvVariables {
		if value, isSet := os.LookupEnv(name); isSet {
			command.Env = append(command.Env, name+"="+value)
		}
	}
	input, inputErr := command.StdinPipe()
	output, outputErr := command.StdoutPipe()
	if err := errors.Join(inputErr, outputErr); err != nil {
		return nil, err
	}
	if err := command.Start(); err != nil {
		return nil, err
	}
	worker := &workerProcess{command: command, encoder: gob.NewEncoder(input), decoder: gob.NewDecoder(output)}
	if err := worker.decoder.Decode(&workerMessage{}); err != nil {
		worker.terminateProcess()
		return nil, fmt.Errorf("%s: %w", command.ProcessState, err)
	}
	return worker, nil
}

// getOwnExecutable returns, on Linux, a path that stays valid when the program's file is replaced.
func getOwnExecutable() (string, error) {
	if runtime.GOOS == "linux" {
		return "/proc/self/exe", nil
	}
	return os.Executable()
}

// killProcess may be called concurrently with runJob.
func (w *workerProcess) killProcess() {
	if w.command != nil {
		_ = w.command.Process.Kill() // Kill fails only if the process has exited.
	}
}

// terminateProcess kills the process and waits for it. It may be called repeatedly.
func (w *workerProcess) terminateProcess() {
	if w.command != nil && w.command.ProcessState == nil {
		w.killProcess()
		_ = w.command.Wait() // ProcessState has the exit status.
	}
}

// runJob serves the job's lookups with lookup, and passes its usage reports to onUsage. After an error the
// process has ended.
func (w *workerProcess) runJob(job *renderJob, lookup lookupFunc, onUsage func(resourceUsage)) (*renderResult, error) {
	if w.startErr != nil {
		return nil, retry.MarkTransient(fmt.Errorf("starting a render worker: %w", w.startErr))
	}
	err := w.encoder.Encode(job)
	for err == nil {
		var message workerMessage
		if w.decoder.Decode(&message) != nil {
			break
		}
		switch {
		case message.Result != nil:
			return message.Result, nil
		case message.Usage != nil:
			onUsage(*message.Usage)
		case message.Lookup != nil:
			err = w.serveLookup(*message.Lookup, lookup)
		}
	}
	w.terminateProcess()
	return nil, newWorkerExitError(w.command.ProcessState, job.Limits)
}

func (w *workerProcess) serveLookup(query lookupQuery, lookup lookupFunc) error {
	var response lookupResponse
	if object, err := lookup(query); err == nil {
		response.ObjectJSON, _ = json.Marshal(object) // The object was decoded from JSON.
	}
	return w.encoder.Encode(response)
}

// newWorkerExitError explains why a worker ended without a result. The exit codes are defined in worker_main.go. A
// signal comes from outside the render, so that error is transient.
func newWorkerExitError(state *os.ProcessState, limits renderLimits) error {
	switch {
	case state == nil || !state.Exited():
		return retry.MarkTransient(fmt.Errorf("the render worker was terminated (%s)", state))
	case state.ExitCode() == exitCodeMemoryLimit:
		return limitError(fmt.Sprintf("exceeds the render memory limit of %d MiB", limits.MemoryBytes>>20))
	case state.ExitCode() == exitCodeCPULimit:
		return limitError(fmt.Sprintf("exceeds the render CPU time limit of %s", limits.CPUTime))
	}
	// The Go runtime exits with another code after a fatal error, such as a stack overflow from endless recursion.
	return limitError("crashes the renderer")
}
