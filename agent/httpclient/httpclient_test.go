package httpclient

import (
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func writeTempFile(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestCAFileWithByteOrderMarksAndCRLFIsTrusted(t *testing.T) {
	server := httptest.NewTLSServer(http.NotFoundHandler())
	defer server.Close()
	serverPEM := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	pool := &Pool{CAFile: writeTempFile(t, strings.ReplaceAll("\ufeff# another\n\n\ufeff"+serverPEM, "\n", "\r\n"))}
	defer pool.Close()
	transport, err := pool.GetTransport()
	if err != nil {
		t.Fatal(err)
	}
	response, err := (&http.Client{Transport: transport}).Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
	if secondTransport, _ := pool.GetTransport(); secondTransport != transport {
		t.Error("the transport was replaced although the CA file is unchanged")
	}
}

func TestRetryAfterParsesSecondsOrDateUpToOneHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		formatDateAfter := func(delay time.Duration) string { return time.Now().Add(delay).UTC().Format(http.TimeFormat) }
		for header, expected := range map[string]time.Duration{
			"": 0, "soon": 0, "-5": 0, "90": 90 * time.Second, "99999999999": time.Hour,
			formatDateAfter(time.Minute): time.Minute, formatDateAfter(-time.Minute): 0,
		} {
			if actual := ParseRetryAfter(http.Header{"Retry-After": {header}}); actual != expected {
				t.Errorf("%q: expected %v, actual %v", header, expected, actual)
			}
		}
	})
}
