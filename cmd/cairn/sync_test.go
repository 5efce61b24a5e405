package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
)

const kubeconfigFormat = `{apiVersion: v1, kind: Config, current-context: test,
  clusters: [{name: test, cluster: {server: %q}}], contexts: [{name: test, context: {cluster: test}}]}`

func TestSyncWaitFlagAcceptsOptionalBooleanValue(t *testing.T) {
	for waitFlag, expectedWait := range map[string]bool{"": false, "--wait": true, "--wait=true": true, "--wait=false": false} {
		t.Run("sync "+waitFlag, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			// Only a waiting command lists or watches Release objects. The server cancels ctx on that request.
			var actualWait atomic.Bool
			server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
				if strings.HasSuffix(request.URL.Path, "/releases") {
					actualWait.Store(true)
					cancel()
				}
				response.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(response, `{"apiVersion": "cairn.dev/v1alpha1", "kind": "Sync"}`)
			}))
			defer server.Close()
			kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
			writeFile(t, kubeconfig, fmt.Sprintf(kubeconfigFormat, server.URL))

			root := newRootCommand()
			root.SetOut(io.Discard)
			root.SetArgs(append([]string{"sync", "--kubeconfig", kubeconfig}, strings.Fields(waitFlag)...))
			err := root.ExecuteContext(ctx)
			if actualWait.Load() != expectedWait || (err != nil) != expectedWait {
				t.Errorf("expected wait %t, actual wait %t and error %v", expectedWait, actualWait.Load(), err)
			}
		})
	}
}
