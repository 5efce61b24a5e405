package commitstatus

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"
)

const testToken = "t0ken-of-the-test"

// apiSpec is the API that a forge (a git hosting service) documents. It is written independently of the providers.
type apiSpec struct {
	repoPath, postRoute, readRoute string
	authorization                  string
	stateNames                     []string // indexed by State
	maxDescriptionLength           int
}

var apiSpecs = map[string]apiSpec{
	"github": {
		"/ops/fleet.git", "/api/v3/repos/ops/fleet/statuses/{sha}", "/api/v3/repos/ops/fleet/commits/{sha}/status",
		"Bearer " + testToken, []string{"pending", "success", "failure"}, 140,
	},
	"gitlab": {
		"/ops/infra/fleet.git", "/api/v4/projects/ops%2Finfra%2Ffleet/statuses/{sha}",
		"/api/v4/projects/ops%2Finfra%2Ffleet/repository/commits/{sha}/statuses",
		"Bearer " + testToken, []string{"running", "success", "failed"}, 255,
	},
	"gitea": {
		"/ops/fleet.git", "/api/v1/repos/ops/fleet/statuses/{sha}", "/api/v1/repos/ops/fleet/commits/{sha}/status",
		"token " + testToken, []string{"pending", "success", "failure"}, 255,
	},
	"bitbucket": {
		"/ops/fleet.git", "/2.0/repositories/ops/fleet/commit/{sha}/statuses/build",
		"/2.0/repositories/ops/fleet/commit/{sha}/statuses",
		"Bearer " + testToken, []string{"INPROGRESS", "SUCCESSFUL", "FAILED"}, 255,
	},
	"bitbucket-server": {
		"/scm/ops/fleet.git", "/rest/api/latest/projects/ops/repos/fleet/commits/{sha}/builds",
		"/rest/api/latest/projects/ops/repos/fleet/commits/{sha}/builds",
		"Bearer " + testToken, []string{"INPROGRESS", "SUCCESSFUL", "FAILED"}, 255,
	},
	"azure": {
		"/org/ops/_git/fleet", "/org/ops/_apis/git/repositories/fleet/commits/{sha}/statuses",
		"/org/ops/_apis/git/repositories/fleet/commits/{sha}/statuses",
		"Basic " + base64.StdEncoding.EncodeToString([]byte(":"+testToken)), []string{"pending", "succeeded", "failed"}, 255,
	},
}

type postedStatus struct {
	Status
	context  string
	postedAt time.Time
}

// fakeForge is a forge that fails the test if a request violates one of its documented limits.
type fakeForge struct {
	*http.ServeMux
	apiSpec
	t    *testing.T
	kind string

	mu                 sync.Mutex
	posts              []postedStatus
	requestCount       int
	deletedCommit      string           // a commit that the forge no longer has
	overrideHandler    http.HandlerFunc // if set, handles every request
	dropsPostResponses bool             // posts take effect, but their responses are lost
}

func newFakeForge(t *testing.T, kind string) *fakeForge {
	forge := &fakeForge{ServeMux: http.NewServeMux(), apiSpec: apiSpecs[kind], t: t, kind: kind}
	forge.HandleFunc("POST "+forge.postRoute, forge.authorize(forge.handlePost))
	forge.HandleFunc("GET "+forge.readRoute, forge.authorize(forge.handleList))
	return forge
}

func (f *fakeForge) withLock(update func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	update()
}

// RoundTrip serves without a socket, so that a test can run on a simulated clock.
func (f *fakeForge) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	f.ServeHTTP(w, r)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dropsPostResponses && r.Method == http.MethodPost {
		return nil, errors.New("connection reset")
	}
	return w.Result(), nil
}

func (f *fakeForge) authorize(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.requestCount++
		switch actual := r.Header.Get("Authorization"); {
		case f.overrideHandler != nil:
			f.overrideHandler(w, r)
		case actual != f.authorization && f.kind == "azure":
			http.Error(w, "<html>Sign in</html>", http.StatusNonAuthoritativeInfo)
		case actual != f.authorization:
			http.Error(w, "bad credentials: "+actual, http.StatusUnauthorized)
		case r.PathValue("sha") == f.deletedCommit && f.kind == "github":
			w.WriteHeader(http.StatusUnprocessableEntity)
		case r.PathValue("sha") == f.deletedCommit:
			w.WriteHeader(http.StatusNotFound)
		default:
			next(w, r)
		}
	}
}

func (f *fakeForge) handlePost(w http.ResponseWriter, r *http.Request) {
	var body struct {
		State, Description, Name, Key, URL, Ref string
		Context                                 any
	}
	assertNoError(f.t, json.NewDecoder(r.Body).Decode(&body))
	state := State(slices.Index(f.stateNames, body.State))
	post := postedStatus{Status: Status{r.PathValue("sha"), body.Ref, state, body.Description}, postedAt: time.Now()}
	switch context := body.Context.(type) {
	case string:
		post.context = context
	case map[string]any:
		post.context = fmt.Sprint(context["genre"], "/", context["name"])
	default:
		post.context = body.Key
		if f.kind == "gitlab" {
			post.context = body.Name
		}
	}
	previousPosts := f.findPosts(post.Commit, post.context)
	exceedsRate := func(limit int, period time.Duration) bool {
		return len(f.posts) >= limit && time.Since(f.posts[len(f.posts)-limit].postedAt) < period
	}
	wasPending := len(previousPosts) > 0 && previousPosts[len(previousPosts)-1].State == Pending
	has4ByteCharacter := strings.ContainsFunc(post.Description, func(char rune) bool { return char > 0xFFFF })
	for rule, isViolated := range map[string]bool{
		"a known state":            post.State < 0,
		"a context":                post.context == "",
		"a short description":      utf8.RuneCountInString(post.Description) > f.maxDescriptionLength,
		"no 4-byte characters":     f.kind == "github" && has4ByteCharacter,
		"at most 1,000 per commit": f.kind == "github" && len(previousPosts) >= 1000,
		"at most 500 per hour":     f.kind == "github" && exceedsRate(500, time.Hour),
		"at most 80 per minute":    f.kind == "github" && exceedsRate(80, time.Minute),
		"a ref's short name":       f.kind == "gitlab" && post.Ref != "main",
		"no running to running":    f.kind == "gitlab" && post.State == Pending && wasPending,
		"a key within 40 bytes":    f.kind == "bitbucket" && len(body.Key) > 40,
		"an absolute url":          strings.HasPrefix(f.kind, "bitbucket") && !strings.HasPrefix(body.URL, "http"),
		"an api-version":           f.kind == "azure" && r.URL.Query().Get("api-version") == "",
	} {
		if isViolated {
			f.t.Errorf("%s requires %s, but received %+v", f.kind, rule, post)
			w.WriteHeader(http.StatusBadRequest)
			return
		}
	}
	f.posts = append(f.posts, post)
	if f.kind == "bitbucket-server" {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "{}")
}

func (f *fakeForge) handleList(w http.ResponseWriter, r *http.Request) {
	type object = map[string]any
	latestByContext := map[string]object{}
	for postIndex, post := range f.posts {
		if post.Commit != r.PathValue("sha") {
			continue
		}
		stateName := f.stateNames[post.State]
		genre, name, _ := strings.Cut(post.context, "/")
		latestByContext[post.context] = map[string]object{
			"github":           {"context": post.context, "state": stateName},
			"gitea":            {"context": post.context, "status": stateName},
			"gitlab":           {"name": post.context, "status": stateName, "id": postIndex},
			"bitbucket":        {"key": post.context, "state": stateName},
			"bitbucket-server": {"key": post.context, "state": stateName},
			"azure":            {"context": object{"genre": genre, "name": name}, "state": stateName},
		}[f.kind]
		latestByContext[post.context]["description"] = post.Description
	}
	statuses := []object{}
	for _, status := range latestByContext {
		statuses = append(statuses, status)
	}
	statusForKey, ok := latestByContext[r.URL.Query().Get("key")]
	if f.kind == "bitbucket-server" && !ok {
		w.WriteHeader(http.StatusNotFound)
		return
	}
	assertNoError(f.t, json.NewEncoder(w).Encode(map[string]any{
		"github":           object{"statuses": statuses},
		"gitea":            object{"statuses": statuses},
		"gitlab":           statuses,
		"bitbucket":        object{"values": statuses},
		"bitbucket-server": statusForKey,
		"azure":            object{"value": statuses},
	}[f.kind]))
}

func (f *fakeForge) findPosts(commit, context string) (posts []postedStatus) {
	for _, post := range f.posts {
		if post.Commit == commit && post.context == context {
			posts = append(posts, post)
		}
	}
	return posts
}

// assertPosts compares all the statuses that were posted on commit for the cluster prod.
func (f *fakeForge) assertPosts(commit string, expected ...string) {
	f.t.Helper()
	f.mu.Lock()
	defer f.mu.Unlock()
	var actual []string
	for _, post := range f.findPosts(commit, "cairn/prod") {
		actual = append(actual, []string{"pending", "success", "failure"}[post.State]+" "+post.Description)
	}
	if !slices.Equal(actual, expected) {
		f.t.Errorf("%s has %q, expected %q", commit, actual, expected)
	}
}

// listLinearAncestors implements ListAncestorsFunc for a linear history, given oldest first.
func listLinearAncestors(history []string, commit, until string, limit int) []string {
	older := slices.Clone(history[:max(0, slices.Index(history, commit))])
	slices.Reverse(older)
	if until == "" {
		return older[:min(limit, len(older))]
	}
	if i := slices.Index(older, until); i >= 0 && i <= limit {
		return older[:i]
	}
	return nil
}

// writeTempFile returns the path of a new file that contains text.
func writeTempFile(t testing.TB, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	assertNoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func assertNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

func mustSucceed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func assertErrorContains(t *testing.T, err error, expected string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), testToken) {
		t.Errorf("the error is %v, expected one with %q and no token", err, expected)
	}
}
