package status

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/e2e/cluster"
)

// waitTimeout is the timeout of waitUntil. Only a failing test reaches it.
const waitTimeout = 2 * time.Minute

// sharedCluster is started by the first test that needs it. The tests are sequential, because some replace the CRDs.
var sharedCluster *cluster.Cluster

func TestMain(m *testing.M) {
	m.Run()
	if sharedCluster != nil {
		sharedCluster.Stop()
	}
}

// fixture is a namespace on a real API server, in which a test can run one Writer at a time.
type fixture struct {
	t         *testing.T
	namespace string
	client    *kube.Client

	mutex sync.Mutex
	// writes lists the client's write requests, such as "PATCH releases/shop".
	writes      []string
	transitions []report.Event
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, namespace: strings.ToLower(rand.Text())}
	var err error
	if sharedCluster == nil {
		if sharedCluster, err = cluster.Start(context.Background(), cluster.Options{NoFsync: true}); err != nil {
			t.Fatalf("cannot start the control plane, whose programs `make test` installs: %v", err)
		}
	}
	config := rest.CopyConfig(sharedCluster.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeRecorder{next, f} })
	f.client, err = kube.NewClient(config)
	f.requireNoError(err)
	f.requireNoError(f.client.EnsureNamespace(t.Context(), f.namespace))
	f.requireNoError(apiclient.InstallCRDs(t.Context(), f.client))
	f.clearWritesAndTransitions()
	return f
}

// writeRecorder appends each write request to fixture.writes.
type writeRecorder struct {
	next    http.RoundTripper
	fixture *fixture
}

func (r writeRecorder) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		segments := strings.Split(request.URL.Path, "/")
		resourceAndName := strings.Join(segments[len(segments)-2:], "/")
		r.fixture.mutex.Lock()
		r.fixture.writes = append(r.fixture.writes, request.Method+" "+resourceAndName)
		r.fixture.mutex.Unlock()
	}
	return r.next.RoundTrip(request)
}

func (f *fixture) requireNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// Handle records the Writer's transitions, which are the events that it derives, such as report.ReleaseFailed.
func (f *fixture) Handle(event report.Event) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.transitions = append(f.transitions, event)
}

func (f *fixture) clearWritesAndTransitions() {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.writes = nil
	f.transitions = nil
}

func (f *fixture) listWrites() []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.writes)
}

func listTransitions[E report.Event](f *fixture) []E {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	var matching []E
	for _, event := range f.transitions {
		if typed, ok := event.(E); ok {
			matching = append(matching, typed)
		}
	}
	return matching
}

// startWriter runs a new Writer, as a new agent process does, until stop is called or the test ends.
func (f *fixture) startWriter() (writer *Writer, stop func()) {
	ctx, cancel := context.WithCancel(f.t.Context())
	var running sync.WaitGroup
	stop = func() {
		cancel()
		running.Wait()
	}
	f.t.Cleanup(stop)
	cache, err := apiclient.StartCache(ctx, f.client, f.namespace)
	f.requireNoError(err)
	writer = NewWriter(Options{
		Client:      f.client,
		Cache:       cache,
		Namespace:   f.namespace,
		Cluster:     "prod",
		Throttle:    &report.Throttle{},
		Transitions: f,
	})
	running.Go(func() {
		if err := writer.Run(ctx); err != nil {
			f.t.Error(err)
		}
	})
	return writer, stop
}

func (f *fixture) waitUntil(description string, condition func() bool) {
	f.t.Helper()
	err := wait.PollUntilContextTimeout(f.t.Context(), 10*time.Millisecond, waitTimeout, true,
		func(context.Context) (bool, error) { return condition(), nil })
	if err != nil {
		f.t.Fatalf("waiting until %s: %v", description, err)
	}
}

// publishAndWait reports that commit is Ready with the given releases, and waits until its Sync status is stored.
func (f *fixture) publishAndWait(writer *Writer, commit string, releases map[string]*v1alpha1.ReleaseStatus) {
	f.t.Helper()
	sync := v1alpha1.SyncStatus{Outcome: v1alpha1.Outcome{Phase: v1alpha1.Ready, Commit: commit}, Quiescent: true}
	writer.Handle(report.RolloutUpdated{Sync: sync, Releases: releases})
	f.waitUntil("the Sync is stored", func() bool {
		return slices.ContainsFunc(listTransitions[report.SyncStored](f), func(stored report.SyncStored) bool {
			return stored.Status.Commit == commit
		})
	})
}

// getObject returns nil if the object or its CRD does not exist.
func (f *fixture) getObject(resource kube.Resource, name string) *unstructured.Unstructured {
	f.t.Helper()
	object, err := f.client.Get(f.t.Context(), resource, f.namespace, name)
	f.requireNoError(kube.IgnoreNotFound(err))
	return object
}

func (f *fixture) getReleaseStatus(name string) v1alpha1.ReleaseStatus {
	f.t.Helper()
	if object := f.getObject(apiclient.Releases, name); object != nil {
		return v1alpha1.DecodeStatus[v1alpha1.ReleaseStatus](object)
	}
	return v1alpha1.ReleaseStatus{}
}

func newReleaseStatus(phase v1alpha1.Phase, message string) *v1alpha1.ReleaseStatus {
	return &v1alpha1.ReleaseStatus{Outcome: v1alpha1.Outcome{Phase: phase, Message: message}, Revision: 1}
}
