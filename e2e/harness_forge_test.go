package e2e

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"
)

const (
	fakeForgeToken = "the-forge-token"
	// maxDescriptionLength is GitHub's limit for the description of a commit status, in characters.
	maxDescriptionLength = 140
)

// forgeTestEnv is a testEnv whose repository is on a fake forge (git hosting service) that implements GitHub's commit
// status API.
type forgeTestEnv struct {
	*testEnv
	// While outageLock is locked, the API accepts requests and does not respond.
	outageLock sync.RWMutex
	// gitResponseBlocks queues one channel for each call of blockNextGitResponse.
	gitResponseBlocks chan chan func()

	mu       sync.Mutex
	statuses map[string][]commitStatus
}

type commitStatus struct {
	Context     string `json:"context"`
	State       string `json:"state"`
	Description string `json:"description"`
}

func newForgeTestEnv(t *testing.T) *forgeTestEnv {
	env := &forgeTestEnv{
		testEnv:           newTestEnv(t),
		gitResponseBlocks: make(chan chan func(), 2),
		statuses:          map[string][]commitStatus{},
	}
	origin, err := url.Parse(gitServer.URL)
	env.requireNoError(err)
	proxy := httputil.NewSingleHostReverseProxy(origin)
	proxy.ModifyResponse = env.delayGitResponse
	proxy.ErrorHandler = func(writer http.ResponseWriter, _ *http.Request, _ error) {
		writer.WriteHeader(http.StatusBadGateway)
	}

	mux := http.NewServeMux()
	repoPath := "/api/v3/repos/ops/" + env.id
	mux.Handle("/ops/", http.StripPrefix("/ops", proxy))
	mux.Handle("POST "+repoPath+"/statuses/{commit}", env.wrapAPIHandler(env.handlePostStatus))
	mux.Handle("GET "+repoPath+"/commits/{commit}/status", env.wrapAPIHandler(env.handleGetStatus))
	server := httptest.NewServer(mux)
	// After a test failure, server.Close would wait indefinitely for a request that is still blocked.
	t.Cleanup(func() { _ = server.Config.Close() })
	env.agentFlags = []string{
		"--repo", server.URL + "/ops/" + env.id + ".git",
		"--forge", "github",
		"--forge-token-file", env.writeFile("forge-token", fakeForgeToken+"\n"),
	}
	return env
}

// wrapAPIHandler returns a handler that waits for outageLock, checks the token, and calls handle with mu locked.
func (env *forgeTestEnv) wrapAPIHandler(handle http.HandlerFunc) http.HandlerFunc {
	return func(writer http.ResponseWriter, request *http.Request) {
		env.outageLock.RLock()
		defer env.outageLock.RUnlock()
		if !strings.HasSuffix(request.Header.Get("Authorization"), " "+fakeForgeToken) {
			http.Error(writer, `{"message": "Bad credentials"}`, http.StatusUnauthorized)
			return
		}
		env.mu.Lock()
		defer env.mu.Unlock()
		handle(writer, request)
	}
}

func (env *forgeTestEnv) handlePostStatus(writer http.ResponseWriter, request *http.Request) {
	var status commitStatus
	if err := json.NewDecoder(request.Body).Decode(&status); err != nil ||
		utf8.RuneCountInString(status.Description) > maxDescriptionLength {
		http.Error(writer, `{"message": "Validation Failed"}`, http.StatusUnprocessableEntity)
		return
	}
	env.statuses[request.PathValue("commit")] = append(env.statuses[request.PathValue("commit")], status)
	writer.WriteHeader(http.StatusCreated)
}

func (env *forgeTestEnv) handleGetStatus(writer http.ResponseWriter, request *http.Request) {
	statuses := env.statuses[request.PathValue("commit")]
	_ = json.NewEncoder(writer).Encode(map[string][]commitStatus{"statuses": statuses[max(0, len(statuses)-1):]})
}

// listCommitStatuses returns the statuses posted for commit, oldest first, as "context state description".
func (env *forgeTestEnv) listCommitStatuses(commit string) (statuses []string) {
	env.mu.Lock()
	defer env.mu.Unlock()
	for _, status := range env.statuses[commit] {
		statuses = append(statuses, status.Context+" "+status.State+" "+status.Description)
	}
	return statuses
}

// waitForCommitStatus waits until the latest status of commit matches substrings.
func (env *forgeTestEnv) waitForCommitStatus(commit string, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		statuses := env.listCommitStatuses(commit)
		return checkContains(strings.Join(statuses[max(0, len(statuses)-1):], ""), substrings...)
	})
}

// blockNextGitResponse blocks the git server's next response. When that response is ready, the returned channel
// receives the function that delivers it.
func (env *forgeTestEnv) blockNextGitResponse() <-chan func() {
	blocked := make(chan func(), 1)
	env.gitResponseBlocks <- blocked
	return blocked
}

func (env *forgeTestEnv) delayGitResponse(*http.Response) error {
	select {
	case blocked := <-env.gitResponseBlocks:
		delivered := make(chan struct{})
		blocked <- func() { close(delivered) }
		<-delivered
	default:
	}
	return nil
}
