// Cairn is a GitOps pull agent for Helm releases, and the command-line interface that operates it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/cmd/cairn/internal/terminal"
)

// version is set by the linker in a release build. If it is empty, the module version in the build information is used.
var version string

// redactor removes secret values from all output of this process.
var redactor = redact.New()

// logLevel is Warn, except in `cairn agent`. The other commands print their progress instead of logging it.
var logLevel slog.LevelVar

// errAlreadyReported makes the process exit with status 1 and no message, after a command has printed its own errors.
var errAlreadyReported = errors.New("already reported")

func main() {
	configureLogging()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// Restore the default signal handling after the first signal, so that a second one terminates the process.
	context.AfterFunc(ctx, stop)
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		if !errors.Is(err, errAlreadyReported) {
			printError(err)
		}
		os.Exit(1)
	}
}

func configureLogging() {
	logLevel.Set(slog.LevelWarn)
	handler := slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: &logLevel})
	slog.SetDefault(slog.New(redactor.WrapHandler(handler)))
	// Library logs are discarded: Helm's logs can contain secret values, and the libraries return every relevant error.
	log.SetOutput(io.Discard)
	klog.SetLogger(logr.Discard())
	ctrllog.SetLogger(logr.Discard())
}

func printError(err error) {
	screen := terminal.NewScreen(os.Stderr, redactor)
	for line := range strings.Lines("cairn: " + redactor.RedactString(err.Error())) {
		fmt.Fprintln(os.Stderr, screen.Escape(line))
	}
}
