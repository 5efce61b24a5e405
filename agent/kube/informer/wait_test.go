package informer

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
)

const waitTimeout = time.Minute

var widgets = kube.Resource{Group: "example.test", Version: "v1", Kind: "Widget", Plural: "widgets", Namespaced: true}

// newObjectWithCondition returns an object called web that has one status condition.
func newObjectWithCondition(resource kube.Resource, conditionType, status, message string) *unstructured.Unstructured {
	object := resource.NewObject(testNamespace, "web")
	object.SetUID("first")
	condition := map[string]any{"type": conditionType, "status": status, "message": message}
	object.Object["status"] = map[string]any{"conditions": []any{condition}}
	return object
}

// runWait calls wait with waitTimeout. It requires that wait blocks, then calls change, and returns wait's result.
func runWait(t *testing.T, wait func(context.Context) error, change func()) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), waitTimeout)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- wait(ctx) }()
	advanceClock(waitTimeout / 2)
	if len(result) > 0 {
		t.Fatalf("the wait returned %v before the change", <-result)
	}
	change()
	return <-result
}

// assertWaitError requires that err contains expected, or is nil if expected is empty.
func assertWaitError(t *testing.T, err error, expected string) {
	t.Helper()
	if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
		t.Errorf("the error is %v, expected %q", err, expected)
	}
}

func TestWaitForReady(t *testing.T) {
	for name, testCase := range map[string]struct {
		change        func(*fakeServer)
		expectedError string
		isMissing     bool
	}{
		"the object becomes ready": {
			change: func(server *fakeServer) { server.storeObject(newObjectWithCondition(widgets, "Ready", "True", "")) },
		},
		"a timeout returns the last cause": {
			change: func(server *fakeServer) {
				server.storeObject(newObjectWithCondition(widgets, "Ready", "False", "no quota"))
			},
			expectedError: "widget shop/web: no quota",
		},
		"a deletion is a transient error": {
			change:        func(server *fakeServer) { server.deleteObject("web") },
			expectedError: "widget shop/web",
			isMissing:     true,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cluster := newFakeCluster(t)
				server.storeObject(newObjectWithCondition(widgets, "Ready", "False", "provisioning"))
				assertWaitError(t, cluster.GetObjectCache(widgets).WaitForSync(t.Context()), "")
				var reportedCauses []string
				wait := func(ctx context.Context) error {
					return cluster.WaitForReady(ctx, widgets, widgets.NewKey(testNamespace, "web"), func(cause string) {
						reportedCauses = append(reportedCauses, cause)
					})
				}
				err := runWait(t, wait, func() { testCase.change(server) })
				assertWaitError(t, err, testCase.expectedError)
				if errors.Is(err, ErrMissing) != testCase.isMissing || retry.IsTransient(err) != testCase.isMissing {
					t.Errorf("%v: expected missing and transient to be %t", err, testCase.isMissing)
				}
				if len(reportedCauses) == 0 || reportedCauses[0] != "widget shop/web: provisioning" {
					t.Errorf("the reported causes are %q, expected the first to be the provisioning message", reportedCauses)
				}
			})
		})
	}
}

func TestRunAndWaitForCompletion(t *testing.T) {
	for name, testCase := range map[string]struct {
		finalCondition string
		expectedError  string
	}{
		"a completed Job succeeds although its TTL deletes it": {finalCondition: "Complete"},
		"a failed Job returns its cause":                       {finalCondition: "Failed", expectedError: "backoff limit"},
		"an unfinished Job fails when it is deleted":           {expectedError: "deleted before it finished"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cluster := newFakeCluster(t)
				createJob := func() (types.UID, error) {
					time.Sleep(time.Second) // lets the watch open, because fakeServer does not replay changes
					job := newObjectWithCondition(kube.Jobs, "Complete", "False", "")
					server.storeObject(job)
					return job.GetUID(), nil
				}
				wait := func(ctx context.Context) error {
					_, err := cluster.RunAndWaitForCompletion(ctx, kube.Jobs, kube.Jobs.NewKey(testNamespace, "web"), nil, createJob)
					return err
				}
				err := runWait(t, wait, func() {
					if testCase.finalCondition != "" {
						server.storeObject(newObjectWithCondition(kube.Jobs, testCase.finalCondition, "True", "backoff limit"))
					}
					server.deleteObject("web")
				})
				assertWaitError(t, err, testCase.expectedError)
			})
		})
	}
}

func TestWaitForDeletion(t *testing.T) {
	for name, testCase := range map[string]struct {
		change        func(*fakeServer)
		expectedError string
	}{
		"the object is deleted": {change: func(server *fakeServer) { server.deleteObject("web") }},
		"the object is replaced by one with another UID": {
			change: func(server *fakeServer) {
				replacement := widgets.NewObject(testNamespace, "web")
				replacement.SetUID("second")
				server.storeObject(replacement)
			},
		},
		"a timeout names the finalizer": {change: func(*fakeServer) {}, expectedError: "finalizer example.test/cleanup"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server, cluster := newFakeCluster(t)
				object := widgets.NewObject(testNamespace, "web")
				object.SetUID("first")
				object.SetFinalizers([]string{"example.test/cleanup"})
				server.storeObject(object)
				wait := func(ctx context.Context) error {
					return cluster.WaitForDeletion(ctx, widgets, widgets.NewKey(testNamespace, "web"), "first", func(string) {})
				}
				err := runWait(t, wait, func() { testCase.change(server) })
				assertWaitError(t, err, testCase.expectedError)
				if err != nil && !retry.IsTransient(err) {
					t.Errorf("the error is %v, expected a transient error", err)
				}
			})
		})
	}
}
