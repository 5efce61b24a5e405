package action

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/source/tree"
	"cairn.dev/cairn/e2e/cluster"
)

const (
	agentNamespace = "cairn-system"
	// waitTimeout is the release timeout and the limit of every wait. No test expects it to expire.
	waitTimeout = 2 * time.Minute
)

// All tests share one control plane and one Engine. Each test has a namespace of its own.
var (
	testCluster    *cluster.Cluster
	testEngine     *Engine
	testCharts     *chart.Store
	adminClient    *kube.Client
	agentRequests  requestLog
	namespaceCount atomic.Int32
)

func TestMain(m *testing.M) {
	if err := runWithCluster(m); err != nil {
		log.Fatal(err)
	}
}

func runWithCluster(m *testing.M) (err error) {
	if testCluster, err = cluster.Start(context.Background(), cluster.Options{NoFsync: true}); err != nil {
		return err
	}
	defer testCluster.Stop()
	ctx, stopWatches := context.WithCancel(context.Background())
	defer stopWatches()
	if adminClient, err = kube.NewClient(testCluster.Config); err != nil {
		return err
	}
	agentClient, err := newLoggedClient(&agentRequests)
	if err != nil {
		return err
	}
	trust, err := storage.LoadTrust(ctx, agentClient, agentNamespace, storage.NewSigningKey())
	if err != nil {
		return err
	}
	store, err := storage.OpenStore(ctx, agentClient, agentNamespace, trust, func(kube.Release) {})
	if err != nil {
		return err
	}
	clusterCache := informer.NewCluster(agentClient)
	err = clusterCache.Start(ctx, informer.Listener{
		OnObjectChange: func(informer.Change[informer.ObjectSummary]) {},
		OnRecheck:      func(kube.Key) {},
		OnKindsChange:  func() {},
	})
	if err != nil {
		return err
	}
	testCharts = chart.NewStore(chart.Options{})
	testEngine = NewEngine(store, clusterCache, apply.NewWriter(clusterCache), testCharts, redact.New())
	m.Run()
	return nil
}

// requestLog records API requests as "METHOD path". It is safe for concurrent use.
type requestLog struct {
	mutex    sync.Mutex
	requests []string
}

func (l *requestLog) listRequests() []string {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return slices.Clone(l.requests)
}

type loggingTransport struct {
	log  *requestLog
	next http.RoundTripper
}

func (t loggingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	t.log.mutex.Lock()
	t.log.requests = append(t.log.requests, request.Method+" "+request.URL.Path)
	t.log.mutex.Unlock()
	return t.next.RoundTrip(request)
}

// newLoggedClient returns a client of the test cluster that records its requests in requests.
func newLoggedClient(requests *requestLog) (*kube.Client, error) {
	config := rest.CopyConfig(testCluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return loggingTransport{log: requests, next: next} })
	return kube.NewClient(config)
}

// fakePeers is an OwnershipIndex with fixed results.
type fakePeers struct {
	declaredKeys      []kube.Key
	hasPendingRenders bool
}

func (p fakePeers) IsDeclaredByOther(key kube.Key, _ kube.Release) bool {
	return slices.Contains(p.declaredKeys, key)
}
func (p fakePeers) HasPendingRenders() bool  { return p.hasPendingRenders }
func (p fakePeers) HasReleaseIn(string) bool { return false }

// eventRecorder implements Events, and records the retained objects.
type eventRecorder struct {
	retainedKeys sync.Map
}

func (*eventRecorder) OnFirstWrite()                   {}
func (*eventRecorder) OnWait(string, bool)             {}
func (*eventRecorder) OnCRDDowngradeSkipped(kube.Key)  {}
func (e *eventRecorder) OnObjectRetained(key kube.Key) { e.retainedKeys.Store(key, true) }

// testRelease runs actions on one release, named shop, in a namespace that does not exist at first.
type testRelease struct {
	t      *testing.T
	id     kube.Release
	client *kube.Client
	peers  fakePeers
	events eventRecorder
	// desired identifies the chart of the last call of renderChart.
	desired storage.DesiredRevision
}

// newTestRelease returns a release in a new namespace, and marks t as parallel.
func newTestRelease(t *testing.T) *testRelease {
	t.Parallel()
	return &testRelease{
		t:       t,
		id:      kube.Release{Namespace: fmt.Sprintf("test-%03d", namespaceCount.Add(1)), Name: "shop"},
		desired: storage.DesiredRevision{Options: storage.RolloutOptions{Timeout: waitTimeout, Wait: true}},
	}
}

// chartFiles maps the paths of a chart's files to their contents.
type chartFiles map[string]string

func newChartFiles(templates ...string) chartFiles {
	return chartFiles{
		"Chart.yaml":             "{apiVersion: v2, name: app, version: 1.0.0}",
		"templates/objects.yaml": strings.Join(templates, "\n---\n"),
	}
}

func formatConfigMap(name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {value: '%s'}", name, value)
}

// formatHookPod returns a Pod that is a hook for events. It fails if image is "crash".
func formatHookPod(name, events, image string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata: {name: %s, annotations: {helm.sh/hook: "%s"}}
spec: {restartPolicy: Never, containers: [{name: main, image: %s}]}`, name, events, image)
}

// formatJob returns a Job that is not retried. It fails if image is "crash".
func formatJob(name, image string) string {
	return fmt.Sprintf(`apiVersion: batch/v1
kind: Job
metadata: {name: %s}
spec:
  backoffLimit: 0
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: %s}]}}`, name, image)
}

func (r *testRelease) requireNoError(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

// writeChart returns the temporary directory to which it has written files.
func (r *testRelease) writeChart(files chartFiles) string {
	r.t.Helper()
	directory := r.t.TempDir()
	for path, content := range files {
		path = filepath.Join(directory, path)
		r.requireNoError(os.MkdirAll(filepath.Dir(path), 0o700))
		r.requireNoError(os.WriteFile(path, []byte(content), 0o600))
	}
	return directory
}

func (r *testRelease) getHistory() storage.History { return testEngine.Store.GetHistory(r.id) }

func (r *testRelease) newRequest() Request {
	return Request{
		ID:      r.id,
		Client:  r.client,
		History: r.getHistory(),
		Desired: r.desired,
		Policy:  storage.Policy{Name: r.id.Name},
		Commit:  "0123456789abcdef",
		Peers:   r.peers,
		Events:  &r.events,
	}
}

func (r *testRelease) renderChart(files chartFiles) *RenderedRelease {
	r.t.Helper()
	source, err := testCharts.LoadLocalSource(tree.FromDir(r.writeChart(files)), ".")
	r.requireNoError(err)
	r.desired.Inputs = storage.Inputs{Chart: source.Key}
	content := Content{Source: source, Request: func() (engine.Request, error) {
		return engine.Request{Name: r.id.Name, Namespace: r.id.Namespace}, nil
	}}
	rendered, err := testEngine.Render(r.t.Context(), r.newRequest(), content, true /* createCRDs */)
	r.requireNoError(err)
	return rendered
}

// deploy deploys a chart with the given templates.
func (r *testRelease) deploy(templates ...string) (Result, error) {
	r.t.Helper()
	rendered := r.renderChart(newChartFiles(templates...))
	return testEngine.Deploy(r.t.Context(), r.newRequest(), rendered)
}

func (r *testRelease) mustDeploy(templates ...string) Result {
	r.t.Helper()
	result, err := r.deploy(templates...)
	r.requireNoError(err)
	return result
}

// getObject returns the named object of the release's namespace, or nil if it does not exist.
func (r *testRelease) getObject(resource kube.Resource, name string) *unstructured.Unstructured {
	r.t.Helper()
	live, err := adminClient.Get(r.t.Context(), resource, r.id.Namespace, name)
	r.requireNoError(kube.IgnoreNotFound(err))
	return live
}

// assertConfigMaps checks the value of each named ConfigMap. An expected value of "" means that the ConfigMap
// must not exist.
func (r *testRelease) assertConfigMaps(expectedValues map[string]string) {
	r.t.Helper()
	for name, expected := range expectedValues {
		actual := ""
		if live := r.getObject(kube.ConfigMaps, name); live != nil {
			actual = kube.NestedString(live.Object, "data", "value")
		}
		if actual != expected {
			r.t.Errorf("configmap %s has the value %q, expected %q", name, actual, expected)
		}
	}
}

// assertHistory reads the records from the API server, and checks their numbers and statuses, such as "1 deployed".
func (r *testRelease) assertHistory(expected ...string) {
	r.t.Helper()
	var actual []string
	for _, revision := range r.getHistory() {
		record, err := testEngine.Store.LoadRecord(r.t.Context(), r.id, revision.Version)
		r.requireNoError(err)
		actual = append(actual, fmt.Sprint(record.Version, " ", record.Info.Status))
	}
	if !slices.Equal(actual, expected) {
		r.t.Fatalf("the history is %q, expected %q", actual, expected)
	}
}

func (r *testRelease) assertErrorContains(err error, substrings ...string) {
	r.t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			r.t.Fatalf("the error is %v, expected it to contain %q", err, substring)
		}
	}
}

// onPodStart calls callback for each pod that starts in the release's namespace. An error fails the pod.
func (r *testRelease) onPodStart(callback func(name string) error) {
	r.t.Cleanup(testCluster.OnPod(func(pod *corev1.Pod) error {
		if pod.Namespace != r.id.Namespace {
			return nil
		}
		return callback(pod.Name)
	}))
}
