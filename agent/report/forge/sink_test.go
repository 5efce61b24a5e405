package forge

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/report/commitstatus"
)

func TestCheckpointIsWrittenAtShutdownOnlyIfTheWriteFenceAllowsIt(t *testing.T) {
	for name, fenceErr := range map[string]error{"valid lease": nil, "lost lease": errors.New("the lease is lost")} {
		t.Run(name, func(t *testing.T) {
			// One test server mocks both the forge and the API server.
			var isCheckpointWritten atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
				response.Header().Set("Content-Type", "application/json")
				if request.URL.Path == "/api/v1/namespaces/cairn/configmaps/cairn-forge" {
					isCheckpointWritten.Store(true)
				}
				_, _ = io.WriteString(response, "{}")
			}))
			defer server.Close()
			sink := newTestSink(t, server.URL)
			outcome := v1alpha1.Outcome{Phase: v1alpha1.Ready, Commit: "0123456789012345678901234567890123456789"}
			sink.Handle(report.SyncStored{Status: v1alpha1.SyncStatus{Outcome: outcome}})

			ctx, cancel := context.WithCancel(kube.WithWriteFence(t.Context(), func() error { return fenceErr }))
			cancel()
			resultCount := 0
			sink.Run(ctx, func(error) { resultCount++ })
			if resultCount == 0 || isCheckpointWritten.Load() != (fenceErr == nil) {
				t.Errorf("%d results and isCheckpointWritten %t, expected at least 1 and %t",
					resultCount, isCheckpointWritten.Load(), fenceErr == nil)
			}
		})
	}
}

func newTestSink(t *testing.T, serverURL string) *Sink {
	tokenFile := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(tokenFile, []byte("test-token"), 0o600); err != nil {
		t.Fatal(err)
	}
	forge, err := commitstatus.New(commitstatus.Config{
		Kind:      "gitea",
		Repo:      serverURL + "/ops/fleet.git",
		Cluster:   "prod",
		TokenFile: tokenFile,
	})
	if err != nil {
		t.Fatal(err)
	}
	client, err := kube.NewClient(&rest.Config{Host: serverURL})
	if err != nil {
		t.Fatal(err)
	}
	return NewSink(Options{
		Client:        client,
		Namespace:     "cairn",
		Forge:         forge,
		ListAncestors: func(context.Context, string, string, int) ([]string, error) { return nil, nil },
		GetRef:        func() string { return "main" },
		FlushTimeout:  time.Minute,
	})
}
