package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"testing"

	"cairn.dev/cairn/e2e/cluster"
	"cairn.dev/cairn/e2e/gitserver"
)

func TestMain(m *testing.M) {
	// The tests are I/O-bound, so their parallelism exceeds the number of cores.
	_ = flag.Set("test.parallel", "6")
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) error {
	if cairnBinary == "" {
		return errors.New("run these tests with `make test`, which sets CAIRN to the built binary")
	}
	directory, err := os.MkdirTemp("", "cairn-e2e-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(directory)
	if gitServer, err = gitserver.Start(directory, gitserver.Options{}); err != nil {
		return err
	}
	defer gitServer.Close()
	if sharedCluster, err = cluster.Start(context.Background(), cluster.Options{NoFsync: true}); err != nil {
		return err
	}
	defer sharedCluster.Stop()
	if m.Run() != 0 {
		return errors.New("some tests failed")
	}
	return nil
}
