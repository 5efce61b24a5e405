package apply

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/retry"
)

var widgetResource = kube.Resource{Group: "example.test", Version: "v1", Kind: "Widget", Plural: "widgets"}

const storedWidget = `{"apiVersion": "example.test/v1", "kind": "Widget", "a": "x",
  "metadata": {"name": "w", "resourceVersion": "1", "managedFields": [
    {"manager": "cairn", "operation": "Apply", "apiVersion": "example.test/v1",
     "fieldsType": "FieldsV1", "fieldsV1": {"f:a": {}}}]}}`

const storedCRDList = `{"metadata": {"resourceVersion": "1"},
  "items": [{"metadata": {"name": "widgets.example.test", "resourceVersion": "1"}}]}`

// recordWidgetCRDChange records a change of the Widget CRD that is older than informer.SchemaPropagationDelay.
func recordWidgetCRDChange(cluster *informer.Cluster) {
	cluster.Mapper.SetCRD("widgets.example.test", &kube.CRDInfo{
		ServedResources: []kube.Resource{widgetResource},
		SpecChangedAt:   time.Now().Add(-time.Minute),
	})
}

// newWidgetWriter returns a Writer whose Widget CRD has crdFields, and whose API server drops the field b.
func newWidgetWriter(t *testing.T, crdFields string, onMergePatch func(*informer.Cluster)) *Writer {
	t.Helper()
	var cluster *informer.Cluster
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set("Content-Type", "application/json")
		sendError := func(code int, message string) {
			response.WriteHeader(code)
			const format = `{"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": %d, "message": %q}`
			_, _ = fmt.Fprintf(response, format, code, message)
		}
		switch {
		case request.URL.Query().Has("watch"):
			<-request.Context().Done()
		case request.URL.Path == "/apis/apiextensions.k8s.io/v1/customresourcedefinitions":
			_, _ = fmt.Fprint(response, storedCRDList)
		case request.Method == http.MethodPost:
			sendError(http.StatusBadRequest, `strict decoding error: unknown field "b"`)
		case request.Header.Get("Content-Type") == "application/apply-patch+yaml":
			const message = "failed to create typed patch object: .b: field not declared in schema"
			sendError(http.StatusInternalServerError, message)
		default:
			if request.Method == http.MethodPatch {
				onMergePatch(cluster)
			}
			_, _ = fmt.Fprint(response, storedWidget)
		}
	}))
	t.Cleanup(server.Close)
	client, err := kube.NewClient(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	cluster = informer.NewCluster(client)
	summary := informer.CRDSummary{Schema: kube.BuildSchemaIndex(buildCRD(t, crdFields).Decode())}
	summarize := func(*unstructured.Unstructured) informer.CRDSummary { return summary }
	cluster.CRDs = informer.StartCache(t.Context(), client, kube.Query{Resource: kube.CRDs}, summarize, nil)
	if err := cluster.CRDs.WaitForSync(t.Context()); err != nil {
		t.Fatal(err)
	}
	recordWidgetCRDChange(cluster)
	return NewWriter(cluster)
}

func TestADroppedFieldIsAcceptedOnlyIfTheCurrentCRDLacksIt(t *testing.T) {
	keepCRDUnchanged := func(*informer.Cluster) {}
	for name, testCase := range map[string]struct {
		crdFields             string
		onMergePatch          func(*informer.Cluster)
		isTransient, isInSync bool
	}{
		"the CRD lacks the field":                 {"a", keepCRDUnchanged, false, true},
		"the API server uses the previous schema": {"ab", keepCRDUnchanged, true, false},
		"the CRD changes during the request":      {"a", recordWidgetCRDChange, false, false},
	} {
		writer := newWidgetWriter(t, testCase.crdFields, testCase.onMergePatch)
		const manifest = "{apiVersion: example.test/v1, kind: Widget, metadata: {name: w}, a: x, b: x}"
		desired := DesiredObject{Rendered: parseObject(t, manifest)}
		live := object.Decode([]byte(storedWidget))
		request := newUpdateRequest(widgetResource, writer.pinSchemaState(desired), live)
		_, err := writer.correctFields(t.Context(), request, false)
		if (err != nil) != testCase.isTransient || retry.IsTransient(err) != testCase.isTransient {
			t.Errorf("%s: error is %v, expected a transient error: %t", name, err, testCase.isTransient)
		}
		summary := informer.ObjectSummary{Fingerprint: managedfields.ComputeFingerprint(live)}
		if actual := writer.IsKnownInSync(desired, summary); actual != testCase.isInSync {
			t.Errorf("%s: IsKnownInSync is %t, expected %t", name, actual, testCase.isInSync)
		}
	}
}
