package informer

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/kube"
)

const testNamespace = "shop"

func TestMain(m *testing.M) {
	// One default handler rate-limits the reflector's errors relative to the process's real start time. On the
	// simulated clock, which starts in 2000, it would sleep for decades.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// fakeServer serves list and watch requests for one resource without a socket, so that tests can run on the
// simulated clock of testing/synctest. It ignores selectors, and its watches deliver only subsequent changes.
type fakeServer struct {
	mu              sync.Mutex
	objects         map[string]*unstructured.Unstructured // by name
	resourceVersion int
	streams         []*io.PipeWriter
	// failureCode and connectionErr, if set, are the result of every request.
	failureCode   int
	connectionErr error
}

// newFakeCluster returns a server and a Cluster that uses it. The Cluster runs no discovery.
func newFakeCluster(t *testing.T) (*fakeServer, *Cluster) {
	t.Helper()
	server := &fakeServer{objects: map[string]*unstructured.Unstructured{}, resourceVersion: 100}
	client, err := kube.NewClient(&rest.Config{Host: "http://cluster.test", Transport: server})
	if err != nil {
		t.Fatal(err)
	}
	cluster := NewCluster(client)
	cluster.ctx = t.Context()
	cluster.listener = Listener{OnObjectChange: func(Change[ObjectSummary]) {}, OnRecheck: func(kube.Key) {}}
	return server, cluster
}

func (s *fakeServer) RoundTrip(request *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	recorder := httptest.NewRecorder()
	recorder.Header().Set("Content-Type", "application/json")
	switch {
	case s.connectionErr != nil:
		return nil, s.connectionErr
	case s.failureCode != 0:
		recorder.WriteHeader(s.failureCode)
		return recorder.Result(), nil
	case request.URL.Query().Get("watch") == "true":
		reader, writer := io.Pipe()
		s.streams = append(s.streams, writer)
		return &http.Response{StatusCode: http.StatusOK, Header: recorder.Header(), Body: reader}, nil
	}
	var items []any
	for _, object := range s.objects {
		items = append(items, object.Object)
	}
	metadata := map[string]any{"resourceVersion": strconv.Itoa(s.resourceVersion)}
	err := json.NewEncoder(recorder).Encode(map[string]any{"metadata": metadata, "items": items})
	return recorder.Result(), err
}

// storeObject creates or replaces object.
func (s *fakeServer) storeObject(object *unstructured.Unstructured) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.objects[object.GetName()] = object
	s.publishChange(watch.Modified, object)
}

func (s *fakeServer) deleteObject(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.publishChange(watch.Deleted, s.objects[name])
	delete(s.objects, name)
}

// publishChange assigns the next resource version to object, and sends it to the open watches. The caller must
// hold s.mu.
func (s *fakeServer) publishChange(eventType watch.EventType, object *unstructured.Unstructured) {
	s.resourceVersion++
	object.SetResourceVersion(strconv.Itoa(s.resourceVersion))
	s.streams = slices.DeleteFunc(s.streams, func(stream *io.PipeWriter) bool {
		return json.NewEncoder(stream).Encode(map[string]any{"type": eventType, "object": object.Object}) != nil
	})
}

// setFailure closes the open watches, and makes requests fail with connectionErr or with the HTTP status
// failureCode.
func (s *fakeServer) setFailure(failureCode int, connectionErr error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failureCode = failureCode
	s.connectionErr = connectionErr
	for _, stream := range s.streams {
		_ = stream.Close()
	}
	s.streams = nil
}

// clearFailure closes the open watches, and makes requests succeed again.
func (s *fakeServer) clearFailure() { s.setFailure(0, nil) }

// advanceClock advances the simulated clock by duration, and then waits until all other goroutines are blocked.
func advanceClock(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}
