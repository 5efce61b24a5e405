package webhook

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const payload = "non-JSON payload"

func formatSigningToken(key string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(key))
}

// buildAuthHeaders returns the headers that each git hosting service sends when its secret is formatSigningToken(key).
func buildAuthHeaders(key string) map[string]http.Header {
	secret := formatSigningToken(key)
	computeMAC := func(key, message string) []byte {
		hash := hmac.New(sha256.New, []byte(key))
		hash.Write([]byte(message))
		return hash.Sum(nil)
	}
	signature := hex.EncodeToString(computeMAC(secret, payload))
	return map[string]http.Header{
		"signed github":    {"X-Hub-Signature-256": {"sha256=" + signature}, "X-Hub-Signature": {"sha1=00"}},
		"signed gitea":     {"X-Gitea-Signature": {signature}},
		"signed forgejo":   {"X-Forgejo-Signature": {signature}},
		"signed bitbucket": {"X-Hub-Signature": {"sha256=" + signature}},
		"signed gitlab": {
			"Webhook-Id":        {"7"},
			"Webhook-Timestamp": {"9"},
			// The first signature is invalid, as during a key rotation.
			"Webhook-Signature": {"v1,b2xk v1," + base64.StdEncoding.EncodeToString(computeMAC(key, "7.9."+payload))},
		},
		"gitlab": {"X-Gitlab-Token": {secret}},
		"azure":  {"Authorization": {"Basic " + base64.StdEncoding.EncodeToString([]byte("anyone:"+secret))}},
	}
}

func assertResponse(t *testing.T, secretFile, method string, header http.Header, body io.Reader, expectedCode int) {
	t.Helper()
	request := httptest.NewRequest(method, "/webhook", body)
	recorder := httptest.NewRecorder()
	isPollTriggered := false
	request.Header = header
	NewHandler(secretFile, func() { isPollTriggered = true }).ServeHTTP(recorder, request)
	if recorder.Code != expectedCode || isPollTriggered != (expectedCode == http.StatusAccepted) {
		t.Errorf("%s with %v: HTTP %d, isPollTriggered %v; expected HTTP %d",
			method, header, recorder.Code, isPollTriggered, expectedCode)
	}
}

func TestHandlerRequiresAuthenticatedPost(t *testing.T) {
	secretFile := writeFile(t, "\uFEFF"+formatSigningToken("key")+"\r\n")
	for name, header := range buildAuthHeaders("key") {
		otherKeyHeader := buildAuthHeaders("other")[name]
		assertResponse(t, secretFile, "POST", header, strings.NewReader(payload), http.StatusAccepted)
		assertResponse(t, secretFile, "GET", header, strings.NewReader(payload), http.StatusMethodNotAllowed)
		assertResponse(t, secretFile, "POST", otherKeyHeader, strings.NewReader(payload), http.StatusUnauthorized)
		if strings.HasPrefix(name, "signed") {
			assertResponse(t, secretFile, "POST", header, strings.NewReader(payload+"!"), http.StatusUnauthorized)
		}
	}
}

func TestHandlerLimitsBodySize(t *testing.T) {
	secretFile := writeFile(t, formatSigningToken("key"))
	assertResponse(t, secretFile, "POST", buildAuthHeaders("key")["signed github"], rand.Reader, http.StatusRequestEntityTooLarge)
	assertResponse(t, secretFile, "POST", buildAuthHeaders("key")["gitlab"], rand.Reader, http.StatusRequestEntityTooLarge)
	assertResponse(t, secretFile, "POST", http.Header{}, rand.Reader, http.StatusUnauthorized)
}

func TestHandlerRereadsSecretFileAndRejectsRequestsIfItIsInvalid(t *testing.T) {
	secretFile := writeFile(t, "")
	handler := NewHandler(secretFile, func() {})
	for secret, expectedCode := range map[string]int{
		"a":                         202,
		"b":                         401,
		" \n":                       503,
		"# comment\na":              503,
		"\r\n a\r\n\r\n":            202,
		"\xff\xfea\x00\r\x00\n\x00": 202, // "a\r\n" in UTF-16
	} {
		if err := os.WriteFile(secretFile, []byte(secret), 0o600); err != nil {
			t.Fatal(err)
		}
		request := httptest.NewRequest("POST", "/webhook", nil)
		recorder := httptest.NewRecorder()
		request.Header.Set("X-Gitlab-Token", "a")
		handler.ServeHTTP(recorder, request)
		if recorder.Code != expectedCode {
			t.Errorf("the secret %q gives HTTP %d, expected %d", secret, recorder.Code, expectedCode)
		}
	}
	assertResponse(t, secretFile+".missing", "POST", http.Header{}, nil, http.StatusServiceUnavailable)
}

func FuzzHandlerRejectsRequestsWithoutSecret(f *testing.F) {
	for _, header := range buildAuthHeaders("key") {
		for name := range header {
			f.Add(name, header.Get(name), payload)
			f.Add(name, "", "")
		}
	}
	f.Add("Authorization", "Basic Og==", "") // an empty user name and password
	f.Add("X-Hub-Signature", "sha256=", "")
	secretFile := writeFile(f, formatSigningToken(rand.Text()))
	f.Fuzz(func(t *testing.T, name, value, body string) {
		header := http.Header{}
		header.Set(name, value)
		assertResponse(t, secretFile, "POST", header, strings.NewReader(body), http.StatusUnauthorized)
	})
}

func writeFile(t testing.TB, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
