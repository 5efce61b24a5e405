// Demo runs the agent on a temporary local cluster, and shows a tour: a sequence of steps whose results it verifies.
// If standard output is a terminal, it then keeps running until it is interrupted. Run it with `make demo`.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"

	"cairn.dev/cairn/agent/retry"
)

func main() {
	// The signal handler is never removed, so that a second Ctrl-C does not interrupt the cleanup.
	ctx, _ := signal.NotifyContext(context.Background(),
		os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	if err := runDemo(ctx, os.Stdout, term.IsTerminal(int(os.Stdout.Fd()))); err != nil {
		fmt.Fprintln(os.Stderr, "\ndemo:", err)
		os.Exit(1)
	}
}

// runDemo runs the tour and prints it to out. If isTerminal is true, it then blocks until ctx is canceled.
func runDemo(ctx context.Context, out io.Writer, isTerminal bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go cancelOnParentExit(ctx, cancel)

	output := &printer{out: out, useColor: isTerminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"}
	output.printTitle("Cairn demo")
	output.printInfo("The cluster is a real etcd, kube-apiserver and kube-controller-manager, listening on loopback.")
	output.printInfo("No container runs: a kubelet simulator marks each pod ready after one second.")
	env := &environment{}
	defer env.close()
	if err := env.setUp(ctx, cancel); err != nil {
		return describeFailure(ctx, env, err)
	}
	if err := (tour{env, output}).runSteps(ctx); err != nil {
		return describeFailure(ctx, env, err)
	}
	if !isTerminal {
		output.printTitle("All steps were verified. In a terminal, the demo keeps running so that you can try it.")
		return nil
	}
	printNextSteps(output, env)
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), errAgentExited) {
		return describeFailure(ctx, env, nil)
	}
	return nil
}

// describeFailure returns the error to report for err, or for the cancellation of ctx. It includes the agent's log,
// because the log file is deleted when the demo exits.
func describeFailure(ctx context.Context, env *environment, err error) error {
	if cause := context.Cause(ctx); errors.Is(cause, errAgentExited) {
		err = cause
	} else if cause != nil {
		return errors.New("interrupted before the tour finished")
	}
	if log := env.readAgentLog(); log != "" {
		return fmt.Errorf("%w\n\nAgent log:\n%s", err, log)
	}
	return err
}

// cancelOnParentExit calls cancel when the parent process exits, because make cannot forward SIGKILL.
func cancelOnParentExit(ctx context.Context, cancel context.CancelCauseFunc) {
	parentPID := os.Getppid()
	for os.Getppid() == parentPID {
		if retry.Sleep(ctx, 250*time.Millisecond) != nil {
			return
		}
	}
	cancel(nil)
}

// printNextSteps prints commands that the user can run against the demo cluster.
func printNextSteps(output *printer, env *environment) {
	output.printTitle("Try it in another terminal")
	output.printSuggestion("Set KUBECONFIG and PATH, change to the git clone, and inspect the cluster:",
		". "+quoteShellWord(env.getPath("env")),
		"cairn status",
		"kubectl get deployments,routes -A")
	output.printSuggestion("Push a change, and wait for its rollout:",
		"echo 'replicas: 3' >> apps/blog/values.yaml",
		"git commit -am 'Scale the blog' && git push",
		"cairn sync --wait")
	output.printSuggestion("Delete an object manually, and see the drift correction:",
		"kubectl -n shop delete service shop",
		"cairn status shop")
	output.printBlankLine()
	output.printInfo(`To see a rollback, give the blog an image with "missing" in its name, and push.`)
	output.printInfo("The agent logs to " + env.getPath("agent.log") + ".")
	output.printInfo("Press Ctrl-C here to stop the demo and delete its cluster, repository and key.")
}
