package apply

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/e2e/cluster"
)

var (
	// adminConfig connects to the API server that all tests of the package share.
	adminConfig *rest.Config
	// namespaceCount makes the namespace of each test unique.
	namespaceCount atomic.Int32
)

func TestMain(m *testing.M) {
	controlPlane, err := cluster.Start(context.Background(), cluster.Options{NoFsync: true, NoSimulator: true})
	if err != nil {
		fmt.Fprintln(os.Stderr, "starting the control plane:", err)
		os.Exit(1)
	}
	defer controlPlane.Stop()
	adminConfig = controlPlane.Config
	m.Run()
}

// requestLog records the requests of one client for objects in one namespace. That excludes the watches and discovery.
type requestLog struct {
	mu       sync.Mutex
	requests []string
}

// takeRequests returns and clears the recorded requests. Each is an HTTP method, followed by " dry-run" for a dry run.
func (l *requestLog) takeRequests() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	requests := l.requests
	l.requests = nil
	return requests
}

func (l *requestLog) recordRequest(request *http.Request) {
	description := request.Method
	if request.URL.Query().Has("dryRun") {
		description += " dry-run"
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.requests = append(l.requests, description)
}

type roundTripperFunc func(*http.Request) (*http.Response, error)

func (f roundTripperFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// testEnv is a Writer with its own watches and its own namespace.
type testEnv struct {
	t       *testing.T
	release kube.Release
	writer  *Writer
	// log records the requests of writer.
	log *requestLog
	// admin is independent of writer, and is not recorded.
	admin *dynamic.DynamicClient
}

func newTestEnv(t *testing.T) *testEnv {
	t.Helper()
	t.Parallel()
	env := &testEnv{
		t:       t,
		release: kube.Release{Namespace: fmt.Sprint("test-", namespaceCount.Add(1)), Name: "shop"},
		admin:   dynamic.NewForConfigOrDie(adminConfig),
	}
	client, log := env.newClient(noImpersonation)
	env.requireNoError(client.EnsureNamespace(t.Context(), env.release.Namespace))
	watches := informer.NewCluster(client)
	env.requireNoError(watches.Start(t.Context(), informer.Listener{
		OnObjectChange: func(informer.Change[informer.ObjectSummary]) {},
		OnRecheck:      func(kube.Key) {},
		OnKindsChange:  func() {},
	}))
	env.writer = NewWriter(watches)
	env.log = log
	return env
}

// noImpersonation is the userName for a client that has the administrator's permissions.
const noImpersonation = ""

// newClient returns a client and the log of its requests. If userName is not empty, the client impersonates that user.
func (e *testEnv) newClient(userName string) (*kube.Client, *requestLog) {
	e.t.Helper()
	log := &requestLog{}
	config := rest.CopyConfig(adminConfig)
	config.Impersonate.UserName = userName
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripperFunc(func(request *http.Request) (*http.Response, error) {
			if strings.Contains(request.URL.Path, "/namespaces/"+e.release.Namespace+"/") {
				log.recordRequest(request)
			}
			return next.RoundTrip(request)
		})
	})
	client, err := kube.NewClient(config)
	e.requireNoError(err)
	return client, log
}

func (e *testEnv) requireNoError(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

// buildDesired returns the object "app" of e.release. metadata and fields are the contents of YAML flow mappings.
func (e *testEnv) buildDesired(resource kube.Resource, metadata, fields string) DesiredObject {
	e.t.Helper()
	const format = "{apiVersion: %s, kind: %s, metadata: {name: app, %s}, %s}"
	manifest := fmt.Sprintf(format, resource.APIVersion(), resource.Kind, metadata, fields)
	objects, err := object.Parse(manifest, e.release.Namespace)
	e.requireNoError(err)
	return DesiredObject{Rendered: objects[0], Owner: e.release}
}

// install applies the result of buildDesired and clears e.log. It returns the desired state of the deployed object.
func (e *testEnv) install(resource kube.Resource, metadata, fields string) DesiredObject {
	e.t.Helper()
	desired := e.buildDesired(resource, metadata, fields)
	e.requireNoError(e.writer.Apply(e.t.Context(), resource, desired, false))
	e.log.takeRequests()
	desired.Previous = desired.Body
	return desired
}

// buildUpgrade returns the desired state that replaces deployed in the next revision.
func (e *testEnv) buildUpgrade(deployed DesiredObject, resource kube.Resource, fields string) DesiredObject {
	e.t.Helper()
	upgrade := e.buildDesired(resource, "", fields)
	upgrade.Previous = deployed.Body
	return upgrade
}

// getAdminClient returns e.admin for the objects of resource in the test's namespace.
func (e *testEnv) getAdminClient(resource kube.Resource) dynamic.ResourceInterface {
	groupVersion := schema.GroupVersion{Group: resource.Group, Version: resource.Version}
	return e.admin.Resource(groupVersion.WithResource(resource.Plural)).Namespace(e.release.Namespace)
}

// getLiveObject returns the object "app", or nil if it does not exist.
func (e *testEnv) getLiveObject(resource kube.Resource) *unstructured.Unstructured {
	e.t.Helper()
	live, err := e.getAdminClient(resource).Get(e.t.Context(), "app", metav1.GetOptions{})
	e.requireNoError(kube.IgnoreNotFound(err))
	return live
}

// patchLiveObject sends a JSON merge patch for the object "app" as fieldManager, and returns the result.
func (e *testEnv) patchLiveObject(resource kube.Resource, fieldManager, patch string) *unstructured.Unstructured {
	e.t.Helper()
	options := metav1.PatchOptions{FieldManager: fieldManager}
	live, err := e.getAdminClient(resource).Patch(e.t.Context(), "app", types.MergePatchType, []byte(patch), options)
	e.requireNoError(err)
	return live
}

// assertData checks that the data of the ConfigMap "app" encodes to expectedJSON.
func (e *testEnv) assertData(expectedJSON string) {
	e.t.Helper()
	live := e.getLiveObject(kube.ConfigMaps)
	if live == nil {
		e.t.Fatal("the ConfigMap does not exist, expected the data " + expectedJSON)
	}
	if actual := string(encodeJSON(live.Object["data"])); actual != expectedJSON {
		e.t.Errorf("data is %s, expected %s", actual, expectedJSON)
	}
}

// assertNotDeleted checks that the object "app" still has expectedUID and is not terminating.
func (e *testEnv) assertNotDeleted(resource kube.Resource, expectedUID types.UID) {
	e.t.Helper()
	live := e.getLiveObject(resource)
	if live == nil || live.GetUID() != expectedUID || live.GetDeletionTimestamp() != nil {
		e.t.Errorf("the live %s is %v, expected the UID %s and no deletionTimestamp", resource.Kind, live, expectedUID)
	}
}

// assertRequests checks that log has recorded exactly the expected requests since it was last cleared.
func assertRequests(t *testing.T, log *requestLog, expected ...string) {
	t.Helper()
	if actual := log.takeRequests(); !slices.Equal(actual, expected) {
		t.Errorf("requests are %q, expected %q", actual, expected)
	}
}
