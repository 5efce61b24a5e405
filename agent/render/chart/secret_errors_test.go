package chart

import (
	"encoding/base64"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/render/internal/charttest"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/fake"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/secret/sops"
)

const secretPassword = "hunter2 <&> horse: battery"

func newSecretRequest() engine.Request {
	return engine.Request{
		Values: map[string]any{"password": secretPassword, "user": "admin"},
		GetMaskedValues: func() (map[string]any, error) {
			return map[string]any{"password": sops.Placeholder, "user": "admin"}, nil
		},
	}
}

func assertErrorEndsWith(t *testing.T, err error, expectedSuffix string) {
	t.Helper()
	if err == nil || !strings.HasSuffix(err.Error(), expectedSuffix) {
		t.Errorf("the error is %v, expected an error that ends with %q", err, expectedSuffix)
	}
}

func TestNoTransformOfASecretIsInARenderError(t *testing.T) {
	for _, transform := range []string{
		"upper", "substr 2 9", "html", "b32enc", "nospace", "sha256sum", "nospace | shuffle", "urlquery",
		"len", `replace "e" "3"`, `splitList "" | join " "`,
	} {
		template := `{{ fail (printf "password %v of %s is weak" (.Values.password | ` + transform + `) .Values.user) }}`
		_, err := renderChart(t, charttest.NewChart("app", "1.0.0", template), newSecretRequest())
		assertErrorEndsWith(t, err, "(app/templates/cm.yaml:6:10): password [redacted] of admin is weak")
	}
}

func TestAnErrorThatDependsOnASecretKeepsItsLocation(t *testing.T) {
	const redactedSuffix = ": [redacted] (the message may contain a secret)"
	// secretPassword contains a space, and its placeholder does not.
	const ifRealSecret = `{{ if contains " " .Values.password }}`
	for _, testCase := range []struct{ template, expectedSuffix string }{
		{ifRealSecret + `{{ fail (upper .Values.password) }}{{ end }}`, "cm.yaml:6:48)" + redactedSuffix},
		{ifRealSecret + `{{ fail (upper .Values.password) }}{{ end }}{{ fail "elsewhere" }}`, "cm.yaml:6:48)" + redactedSuffix},
		{ifRealSecret + `{{ fail "the password contains a space" }}{{ end }}`, "cm.yaml:6:48): the password contains a space"},
		{ifRealSecret + `{{ include (upper .Values.password) . }}{{ end }}`, "error calling include" + redactedSuffix},
		{`{{ upper .Values.password }}`, "cm.yaml renders to an invalid object: line 6" + redactedSuffix},
		{`{{ .Values.missing.field }}`, "nil pointer evaluating interface {}.field"},
		{`{{ required (print "set the host of " .Values.user) .Values.host }}{{ .Values.password}}`, "set the host of admin"},
		{`{{ noSuchFunction }}`, `function "noSuchFunction" not defined`},
	} {
		_, err := renderChart(t, charttest.NewChart("app", "1.0.0", testCase.template), newSecretRequest())
		assertErrorEndsWith(t, err, testCase.expectedSuffix)
	}
}

func TestMaskedValuesAreNotValidatedAgainstTheSchema(t *testing.T) {
	_, err := renderChart(t, charttest.NewChart("app", "1.0.0",
		`{{ fail (print "weak: " (upper .Values.password)) }}`).Merge(charttest.Files{
		"values.schema.json": `{"properties": {"password": {"pattern": "^hunter"}}}`,
	}), newSecretRequest())
	assertErrorEndsWith(t, err, "weak: [redacted]")
}

// passwordLookup serves the Secret web/db, whose data.password is secretPassword.
type passwordLookup struct{}

func (passwordLookup) GetClientFor(string, string) (dynamic.NamespaceableResourceInterface, bool, error) {
	secret := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "Secret", "metadata": map[string]any{"name": "db", "namespace": "web"},
		"data": map[string]any{"password": base64.StdEncoding.EncodeToString([]byte(secretPassword))},
	}}
	return fake.NewSimpleDynamicClient(runtime.NewScheme(), secret).
		Resource(schema.GroupVersionResource{Version: "v1", Resource: "secrets"}), true, nil
}

func TestASecretFromLookupIsNotInARenderError(t *testing.T) {
	for _, secret := range []string{`(lookup "v1" "Secret" "web" "db")`, `(first (lookup "v1" "Secret" "web" "").items)`} {
		template := `{{ fail (print "weak: " (` + secret + `.data.password | b64dec | upper)) }}`
		_, err := renderChart(t, charttest.NewChart("app", "1.0.0", template), engine.Request{Lookup: passwordLookup{}})
		assertErrorEndsWith(t, err, "weak: [redacted]")
	}
}

func TestARedactedLookupErrorStaysTransient(t *testing.T) {
	request := newSecretRequest()
	request.Lookup = charttest.SecretLookup{Err: retry.MarkTransient(errors.New("connection refused"))}
	_, err := renderChart(t, charttest.NewChart("app", "1.0.0", `{{ lookup "v1" (upper .Values.password) "" "" }}`), request)
	assertErrorEndsWith(t, err, "lookup of a [redacted] failed: connection refused")
	if !retry.IsTransient(err) {
		t.Errorf("the error is %v, expected a transient error", err)
	}
}

func TestASuccessfulRenderWithSecretsRunsOnce(t *testing.T) {
	var renderCount atomic.Int32
	request := newSecretRequest()
	request.Lookup = charttest.CallbackLookup(func() { renderCount.Add(1) })
	_, err := renderChart(t, charttest.NewChart("app", "1.0.0",
		charttest.LookupAction+`{{ tpl "{{ quote .Values.password }}" . }}`), request)
	charttest.RequireNoError(t, err)
	if renderCount.Load() != 1 {
		t.Errorf("the templates ran %d times, expected 1", renderCount.Load())
	}
}
