package git

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-git/go-git/v5/plumbing"
	"golang.org/x/crypto/ssh/knownhosts"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/e2e/gitserver"
)

// startProxy starts a reverse proxy for repo, and returns the repository's URL at the proxy. handle receives each
// request's body, and a function that forwards the request and returns the response body.
func startProxy(
	t *testing.T, repo *gitserver.Repo,
	handle func(w http.ResponseWriter, request *http.Request, body string, forward func() []byte),
) string {
	target := must(url.Parse(repo.URL))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	proxyServer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body := must(io.ReadAll(request.Body))
		handle(w, request, string(body), func() []byte {
			request.Body = io.NopCloser(bytes.NewReader(body))
			request.URL.Path = strings.TrimPrefix(request.URL.Path, "/org/_git")
			recorder := httptest.NewRecorder()
			proxy.ServeHTTP(recorder, request)
			w.Header().Set("Content-Type", recorder.Header().Get("Content-Type"))
			return recorder.Body.Bytes()
		})
	}))
	t.Cleanup(proxyServer.Close)
	return proxyServer.URL + target.Path
}

func TestIncrementalFetchDownloadsOnlyChanges(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	content := fileMap{}
	for i := range 3000 {
		content[fmt.Sprintf("apps/%d/values.yaml", i)] = fmt.Sprint("replicas: ", i)
	}
	var sentByteCount atomic.Int64
	url := startProxy(t, remote, func(w http.ResponseWriter, _ *http.Request, _ string, forward func() []byte) {
		responseBody := forward()
		sentByteCount.Add(int64(len(responseBody)))
		_, _ = w.Write(responseBody)
	})
	repo := openRepo(t, Config{URL: url})
	assertCommit(t, repo, must(remote.Commit("all", content)), content)
	fullFetchSize := sentByteCount.Swap(0)
	must(remote.Commit("skipped", fileMap{"apps/7/values.yaml": "skipped"}))
	content["apps/7/values.yaml"] = "changed"
	assertCommit(t, repo, must(remote.Commit("one", fileMap{"apps/7/values.yaml": "changed"})), content)
	if incrementalFetchSize := sentByteCount.Load(); incrementalFetchSize > fullFetchSize/50 {
		t.Errorf("the incremental fetch took %d bytes, expected at most 1/50 of the full fetch's %d",
			incrementalFetchSize, fullFetchSize)
	}
}

func TestServerThatRequiresMultiAckGetsFullFetches(t *testing.T) {
	for prefix, expectedRejectionCount := range map[string]int32{"/org/_git": 0, "": 1} {
		_, remote := startServer(t, gitserver.Options{})
		var rejectionCount atomic.Int32
		url := startProxy(t, remote, func(w http.ResponseWriter, request *http.Request, body string, forward func() []byte) {
			if request.Method == http.MethodPost && (!strings.Contains(body, "multi_ack") || strings.Contains(body, "have ")) {
				rejectionCount.Add(1)
				http.Error(w, "clients must support multi-ack", http.StatusBadRequest)
				return
			}
			_, _ = w.Write(forward())
		})
		repo := openRepo(t, Config{URL: strings.Replace(url, "/fleet", prefix+"/fleet", 1)})
		for _, content := range []fileMap{{"f": "1"}, {"f": "2"}} {
			assertCommit(t, repo, must(remote.Commit("change", content)), content)
		}
		if actual := rejectionCount.Load(); actual != expectedRejectionCount {
			t.Errorf("under %q, %d requests were rejected, expected %d", prefix, actual, expectedRejectionCount)
		}
	}
}

func TestMalformedResponsesFailAndKeepLastTreeReadable(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	type responseCorrupter func(w http.ResponseWriter, responseBody []byte)
	var selectCorrupter atomic.Pointer[func(method string) responseCorrupter]
	url := startProxy(t, remote, func(w http.ResponseWriter, request *http.Request, _ string, forward func() []byte) {
		if selector := selectCorrupter.Load(); selector != nil && (*selector)(request.Method) != nil {
			(*selector)(request.Method)(w, forward())
			return
		}
		_, _ = w.Write(forward())
	})
	repo := openRepo(t, Config{URL: url})
	lastCommit := assertCommit(t, repo, must(remote.Commit("one", fileMap{"f": "1"})), fileMap{"f": "1"})
	secondHash := must(remote.Commit("two", fileMap{"f": "2"}))
	const page = "<html>s3cret</html>"
	for name, corrupt := range map[string]responseCorrupter{
		"503": func(w http.ResponseWriter, _ []byte) {
			http.Error(w, page, http.StatusServiceUnavailable)
		},
		"page":                         func(w http.ResponseWriter, _ []byte) { http.Error(w, page, http.StatusOK) },
		"page with git's content type": func(w http.ResponseWriter, _ []byte) { _, _ = io.WriteString(w, page) },
		"empty":                        func(http.ResponseWriter, []byte) {},
		"truncated": func(w http.ResponseWriter, responseBody []byte) {
			_, _ = w.Write(responseBody[:len(responseBody)-60])
		},
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			t.Run(name+" "+method, func(t *testing.T) {
				selectCorrupter.Store(new(func(requestMethod string) responseCorrupter {
					return map[string]responseCorrupter{method: corrupt}[requestMethod]
				}))
				assertFetchError(t, repo, true, "git repository http://")
				if actual := readAllFiles(lastCommit.Tree, "."); actual["f"] != "1" {
					t.Errorf("the last tree contains %v, expected f to be 1", actual)
				}
			})
		}
	}
	selectCorrupter.Store(nil)
	assertCommit(t, repo, secondHash, fileMap{"f": "2"})
}

// encodeFetchResponse returns a server's complete response to a shallow fetch, with pack in its side band.
// The response is a flush packet, a NAK packet, one packet on band 1, and another flush packet.
func encodeFetchResponse(pack io.Reader) string {
	data := must(io.ReadAll(pack))
	const packetHeaderSize = 5 // four hexadecimal digits for the length, and the band number
	return fmt.Sprintf("00000008NAK\n%04x\x01%s0000", len(data)+packetHeaderSize, data)
}

func TestOversizedCommitIsRejectedUnlessFullFetchFits(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	var responseOverride atomic.Pointer[string] // the response to an incremental fetch
	url := startProxy(t, remote, func(w http.ResponseWriter, _ *http.Request, body string, forward func() []byte) {
		if responseBody := responseOverride.Load(); responseBody != nil && strings.Contains(body, "have ") {
			_, _ = io.WriteString(w, *responseBody)
			return
		}
		_, _ = w.Write(forward())
	})
	repo := openRepo(t, Config{URL: url})
	lastCommit := assertCommit(t, repo, must(remote.Commit("one", fileMap{"f": "1"})), fileMap{"f": "1"})
	secondHash := must(remote.Commit("two", fileMap{"f": "2"}))
	responseOverride.Store(new(encodeFetchResponse(encodePack(1,
		encodePackObject(plumbing.BlobObject, maxUnpackedSize+1, nil, nil)))))
	assertFetchError(t, repo, false, "2 GiB of files")
	if actual := readAllFiles(lastCommit.Tree, "."); actual["f"] != "1" {
		t.Errorf("the last tree contains %v, expected f to be 1", actual)
	}
	oversizedDelta := binary.AppendUvarint([]byte{1}, maxDeltaSize+1)
	responseOverride.Store(new(encodeFetchResponse(encodePack(1,
		encodePackObject(plumbing.REFDeltaObject, uint64(len(oversizedDelta)), []byte("1"), oversizedDelta)))))
	assertCommit(t, repo, secondHash, fileMap{"f": "2"})
}

func TestRetryAfterSetsBackoffDelay(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{})
	url := startProxy(t, remote, func(w http.ResponseWriter, _ *http.Request, _ string, _ func() []byte) {
		w.Header().Set("Retry-After", "90")
		w.WriteHeader(http.StatusTooManyRequests)
	})
	_, err := fetchHead(t, openRepo(t, Config{URL: url}))
	if actual := retry.ComputeBackoff(err, 1, time.Second, time.Minute); actual != 90*time.Second {
		t.Errorf("backoff = %v after %v, expected 90s", actual, err)
	}
}

func TestTokenAndCAFilesAreReadOnEachUse(t *testing.T) {
	server, remote := startServer(t, gitserver.Options{Token: "s3cret", TLS: true})
	hash := must(remote.Commit("one", fileMap{"f": "1"}))
	assertFetchError(t, openRepo(t, Config{URL: remote.URL}), false, "--ca-file")
	assertFetchError(t, openRepo(t, Config{URL: remote.URL, CAFile: server.CAFile}), false, "set --git-token-file")

	token := writeTempFile(t, "old-s3cret")
	caFile := writeTempFile(t, "")
	repo := openRepo(t, Config{URL: remote.URL, TokenFile: token, CAFile: caFile})
	assertFetchError(t, repo, false, "no PEM certificate")
	writeFile(caFile, addBOMAndCRLF(string(must(os.ReadFile(server.CAFile)))))
	assertFetchError(t, repo, false, "HTTP 401")
	for _, content := range []string{"\n", "s3cret\nsecond line", "deploy:"} {
		writeFile(token, content)
		assertFetchError(t, repo, false, "one line")
	}
	for _, content := range []string{"s3cret", addBOMAndCRLF(" s3cret"), "deploy:s3cret\n"} {
		writeFile(token, content)
		assertCommit(t, repo, hash, fileMap{"f": "1"})
	}
	getAppToken := func(context.Context) (string, error) { return "s3cret", nil }
	assertCommit(t, openRepo(t, Config{URL: remote.URL, CAFile: caFile, Token: getAppToken}), hash, fileMap{"f": "1"})
}

func TestCredentialsFollowRedirectsOnlyOnSameHost(t *testing.T) {
	_, remote := startServer(t, gitserver.Options{Token: "s3cret"})
	hash := must(remote.Commit("one", fileMap{"f": "1"}))
	token := writeTempFile(t, "s3cret")
	url := startProxy(t, remote, func(w http.ResponseWriter, request *http.Request, _ string, forward func() []byte) {
		switch name, remainingPath, _ := strings.Cut(request.URL.RequestURI()[1:], "/"); name {
		case "renamed":
			http.Redirect(w, request, "/fleet.git/"+remainingPath, http.StatusMovedPermanently)
		case "other-host":
			http.Redirect(w, request, remote.URL+"/"+remainingPath, http.StatusMovedPermanently)
		case "loop":
			http.Redirect(w, request, request.URL.RequestURI(), http.StatusFound)
		default:
			_, _ = w.Write(forward())
		}
	})
	openAtPath := func(name string) *Repo {
		return openRepo(t, Config{URL: strings.Replace(url, "fleet.git", name, 1), TokenFile: token})
	}
	assertCommit(t, openAtPath("renamed"), hash, fileMap{"f": "1"})
	assertFetchError(t, openAtPath("other-host"), false, "HTTP 401 Unauthorized after a redirect")
	assertFetchError(t, openAtPath("loop"), false, "in a loop")
}

func TestRedirectFromHTTPSToHTTPIsRejected(t *testing.T) {
	server, _ := startServer(t, gitserver.Options{TLS: true}) // for the certificate, which httptest's servers share
	_, plainRemote := startServer(t, gitserver.Options{})
	proxyServer := httptest.NewTLSServer(http.RedirectHandler(plainRemote.URL+"/info/refs?service=git-upload-pack",
		http.StatusFound))
	defer proxyServer.Close()
	assertFetchError(t, openRepo(t, Config{URL: proxyServer.URL + "/fleet.git", CAFile: server.CAFile}), false,
		"from HTTPS to plain HTTP")
}

func TestUnresponsiveServerCannotBlockFetch(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0")) // the kernel accepts connections, and nothing responds
	defer listener.Close()
	unresponsiveAddress := listener.Addr().String()
	server, remote := startServer(t, gitserver.Options{})
	must(remote.Commit("one", fileMap{"f": "1"}))
	sshServer := must(server.StartSSH())
	stallingURL := startProxy(t, remote, func(w http.ResponseWriter, request *http.Request, _ string, forward func() []byte) {
		responseBody := forward()
		if request.Method == http.MethodGet {
			_, _ = w.Write(responseBody)
			return
		}
		_, _ = w.Write(responseBody[:len(responseBody)/2])
		w.(http.Flusher).Flush()
		<-request.Context().Done()
	})
	knownHostsFile := writeTempFile(t, knownhosts.Line([]string{unresponsiveAddress}, sshServer.HostKeys[0]))
	for _, url := range []string{
		"http://" + unresponsiveAddress + "/r",
		"https://" + unresponsiveAddress + "/r",
		"ssh://" + unresponsiveAddress + "/r",
		stallingURL,
	} {
		config := Config{URL: url, SSHKeyFile: sshServer.KeyFile, KnownHostsFile: knownHostsFile}
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, cancel) // the result is the same at whichever stage this interrupts Fetch
		if _, err := openRepo(t, config).Fetch(ctx, Head{}); !errors.Is(err, context.Canceled) {
			t.Errorf("%s: the error is %v, expected context.Canceled", url, err)
		}
		assertFetchError(t, shortenIdleTimeout(openRepo(t, config)), true, "the connection timed out")
	}
}

func shortenIdleTimeout(repo *Repo) *Repo {
	switch transport := repo.origin.(*remoteOrigin).transport.(type) {
	case *httpTransport:
		transport.dialer = idleTimeoutDialer(200 * time.Millisecond)
	case *sshTransport:
		transport.dialer = idleTimeoutDialer(200 * time.Millisecond)
	}
	return repo
}
