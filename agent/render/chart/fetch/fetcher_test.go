package fetch

import (
	"testing"
	"time"

	"cairn.dev/cairn/agent/render/internal/charttest"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/e2e/chartserver"
)

func TestAStaleIndexIsRefreshedForANewVersion(t *testing.T) {
	runForEachProtocol(t, chartserver.Start, func(t *testing.T, fixture protocolFixture) {
		server := fixture.server
		fetcher := NewFetcher(Options{})
		charttest.RequireNoError(t, fixture.fetchVersion(t, fetcher, "1.0.0"))
		err := fixture.fetchVersion(t, fetcher, "1.1.0+build.7")
		charttest.AssertErrorContains(t, err, "version")
		if retry.IsTransient(err) {
			t.Errorf("%v is transient, expected a permanent error", err)
		}
		publishChart(t, server, charttest.NewChart("app", "1.1.0+build.7", "x"))
		charttest.RequireNoError(t, fixture.fetchVersion(t, fetcher, "1.1.0+build.7"))
	})
}

func TestServerErrorsAreClassifiedAndNotCached(t *testing.T) {
	runForEachProtocol(t, chartserver.Start, func(t *testing.T, fixture protocolFixture) {
		server := fixture.server
		for _, testCase := range []struct {
			fault       chartserver.Fault
			isTransient bool
			retryAfter  time.Duration
			expected    string
		}{
			{chartserver.Fault{Status: 503}, true, 0, "503"},
			{chartserver.Fault{Status: 429, RetryAfter: "90", Path: fixture.archivePath}, true, 90 * time.Second, "429"},
			{chartserver.Fault{Hang: true}, true, 0, "no response"},
			{chartserver.Fault{Stall: true, Path: fixture.archivePath}, true, 0, "no response"},
			{chartserver.Fault{Truncate: true}, true, 0, "EOF"},
			{chartserver.Fault{Truncate: true, Path: fixture.archivePath}, true, 0, "EOF"},
			{chartserver.Fault{Corrupt: true, Path: fixture.archivePath}, false, 0, "has the digest"},
			{chartserver.Fault{Status: 403}, false, 0, "--registry-config"},
			{chartserver.Fault{Redirect: server.URL}, false, 0, "loop"},
		} {
			fetcher := NewFetcher(Options{CacheDirectory: t.TempDir()})
			if testCase.fault.Hang || testCase.fault.Stall {
				fetcher.clients.idleTimeout = 200 * time.Millisecond
			}
			server.InjectFault(testCase.fault)
			err := fixture.fetchVersion(t, fetcher, "1.0.0")
			charttest.AssertErrorContains(t, err, testCase.expected)
			if retry.IsTransient(err) != testCase.isTransient || retry.GetRetryAfter(err) != testCase.retryAfter {
				t.Errorf("%+v: the error %v has transient %t and retry delay %s, expected %t and %s", testCase.fault, err,
					retry.IsTransient(err), retry.GetRetryAfter(err), testCase.isTransient, testCase.retryAfter)
			}
			server.ClearFaults()
			fetcher.clients.idleTimeout = defaultIdleTimeout
			charttest.RequireNoError(t, fixture.fetchVersion(t, fetcher, "1.0.0"))
		}
		server.Close()
		if err := fixture.fetchVersion(t, NewFetcher(Options{}), "1.0.0"); !retry.IsTransient(err) {
			t.Errorf("a refused connection returned %v, expected a transient error", err)
		}
	})
}

func TestRedirectsToPlainHTTPAreRefused(t *testing.T) {
	runForEachProtocol(t, chartserver.StartTLS, func(t *testing.T, fixture protocolFixture) {
		server := fixture.server
		server.InjectFault(chartserver.Fault{Redirect: startServer(t, chartserver.Start).URL})
		fetcher := NewFetcher(Options{CAFile: charttest.WriteTempFile(t, string(server.CACertPEM))})
		charttest.AssertErrorContains(t, fixture.fetchVersion(t, fetcher, "1.0.0"), "plain HTTP")
	})
}

func TestAStaleIndexIsRefreshedIfTheArchiveHostFails(t *testing.T) {
	server := startServer(t, chartserver.Start, charttest.NewChart("app", "1.0.0", "x"))
	failingServer := startServer(t, chartserver.Start)
	failingServer.InjectFault(chartserver.Fault{Status: 503})
	setArchiveHost := func(host string) {
		server.SetFile("index.yaml", []byte("entries:\n  app:\n  - {version: 1.0.0, urls: ['"+host+"/app-1.0.0.tgz']}\n"))
	}
	fetcher := NewFetcher(Options{})
	setArchiveHost(failingServer.URL)
	for attemptCount := 1; attemptCount <= 2; attemptCount++ {
		if err := fetchChart(t, fetcher, server.URL, "app", "1.0.0"); !retry.IsTransient(err) ||
			len(failingServer.ListRequests("")) != attemptCount {
			t.Fatalf("the error is %v after the requests %v, expected a transient error and one request per attempt",
				err, failingServer.ListRequests(""))
		}
	}
	setArchiveHost(server.URL)
	charttest.RequireNoError(t, fetchChart(t, fetcher, server.URL, "app", "1.0.0"))
}
