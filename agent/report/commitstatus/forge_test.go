package commitstatus

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

func TestAPIURLIsDerivedFromRepositoryURL(t *testing.T) {
	const (
		gitHubURL          = "https://api.github.com/repos/ops/fleet/statuses/c"
		bitbucketServerURL = "https://git.test/bb/rest/api/latest/projects/ops/repos/fleet/commits/c/builds"
		azureURLSuffix     = "/_apis/git/repositories/fleet/commits/c/statuses?api-version=7.1"
	)
	for _, testCase := range []struct{ kind, forgeURL, repoURL, expected string }{
		{"", "", "https://GitHub.com/ops/fleet", gitHubURL},
		{"", "", "git@github.com:ops/fleet.git", gitHubURL},
		{"", "", "github.com:ops/fleet/", gitHubURL},
		{"gitea", "", " https://git.test/sub/ops/fleet.git/\r\n", "https://git.test/sub/api/v1/repos/ops/fleet/statuses/c"},
		{"", "", "ssh://git@ssh.github.com:443/ops/fleet.git/", gitHubURL},
		{"", "https://api.github.com", "git@alias:ops/fleet.git", gitHubURL},
		{"", "", "acme@acme.ghe.com:ops/fleet.git", "https://api.acme.ghe.com/repos/ops/fleet/statuses/c"},
		{"github", "https://git.test/api/v3/", "git@git.test:ops/fleet", "https://git.test/api/v3/repos/ops/fleet/statuses/c"},
		{"github", "", "https://github.com.git.test/ops/fleet",
			"https://github.com.git.test/api/v3/repos/ops/fleet/statuses/c"},
		{"", "", "git@gitlab.com:a/b/fleet.git", "https://gitlab.com/api/v4/projects/a%2Fb%2Ffleet/statuses/c"},
		{"gitlab", "https://git.test/gl", "https://git.test/gl/a/fleet.git",
			"https://git.test/gl/api/v4/projects/a%2Ffleet/statuses/c"},
		{"gitlab", "https://git.test/gl", "git@git.test:gl/a/fleet.git",
			"https://git.test/gl/api/v4/projects/gl%2Fa%2Ffleet/statuses/c"},
		{"", "", "https://codeberg.org/ops/fleet.git", "https://codeberg.org/api/v1/repos/ops/fleet/statuses/c"},
		{"Forgejo", "", "http://git.test:3000/sub/ops/fleet.git", "http://git.test:3000/sub/api/v1/repos/ops/fleet/statuses/c"},
		{"gitea", "", "ssh://git@[::1]:2222/ops/fleet.git", "https://[::1]/api/v1/repos/ops/fleet/statuses/c"},
		{"", "", "https://ops@bitbucket.org/ops/fleet.git",
			"https://api.bitbucket.org/2.0/repositories/ops/fleet/commit/c/statuses/build"},
		{"bitbucket-server", "", "https://git.test/bb/scm/ops/fleet.git", bitbucketServerURL},
		{"bitbucket-server", "https://git.test/bb", "https://git.test/bb/scm/ops/fleet.git", bitbucketServerURL},
		{"bitbucket-server", "https://git.test/bb", "ssh://git@git.test:7999/ops/fleet.git", bitbucketServerURL},
		{"", "", "https://org@dev.azure.com/org/My%20Ops/_git/fleet", "https://dev.azure.com/org/My%20Ops" + azureURLSuffix},
		{"", "", "git@ssh.dev.azure.com:v3/org/My%20Ops/fleet", "https://dev.azure.com/org/My%20Ops" + azureURLSuffix},
		{"", "https://dev.azure.com/org", "org@vs-ssh.visualstudio.com:v3/org/ops/fleet",
			"https://dev.azure.com/org/ops" + azureURLSuffix},
		{"", "", "https://dev.azure.com/org/_git/fleet", "https://dev.azure.com/org/fleet" + azureURLSuffix},
		{"", "", "https://org.visualstudio.com/ops/_git/fleet", "https://org.visualstudio.com/ops" + azureURLSuffix},
		{"azure", "https://git.test/tfs", "ssh://git.test:22/tfs/all/ops/_git/fleet",
			"https://git.test/tfs/all/ops" + azureURLSuffix},
	} {
		forge, err := New(Config{Kind: testCase.kind, URL: testCase.forgeURL, Repo: testCase.repoURL, TokenFile: "unused"})
		if err != nil {
			t.Errorf("%q: %v", testCase, err)
		} else if actual, _ := forge.provider.buildPostRequest(Status{Commit: "c"}); actual != testCase.expected {
			t.Errorf("%q posts to %s, expected %s", testCase.repoURL, actual, testCase.expected)
		}
	}
}

func TestInvalidConfigErrorsStateTheFix(t *testing.T) {
	for _, testCase := range []struct{ kind, forgeURL, repoURL, expected string }{
		{"", "", "https://git.test/ops/fleet", "set --forge to github"},
		{"svn", "", "https://git.test/ops/fleet", `"svn" is unknown`},
		{"gitea", "", "/srv/fleet.git", "local repository"},
		{"gitea", "git.test", "git@git.test:ops/fleet", "--forge-url must be"},
		{"gitea", "https://" + testToken + "@git.test", "git@git.test:ops/fleet", "no credential"},
		{"", "", "https://github.com/ops", "clone URL"},
		{"", "", "https://dev.azure.com/org/ops/_git", "clone URL"},
		{"", "", "https://x:" + testToken + "%@github.com/ops/fleet", "use --repo https://github.com/ops/fleet,"},
	} {
		_, err := New(Config{Kind: testCase.kind, URL: testCase.forgeURL, Repo: testCase.repoURL, TokenFile: "unused"})
		assertErrorContains(t, err, testCase.expected)
	}
}

const byteOrderMark = "\uFEFF"

func startServer(t *testing.T, handler http.Handler) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

func newTestForge(t *testing.T, kind, url, cluster, credential string) *Forge {
	return mustSucceed(New(Config{
		Kind:      kind,
		Repo:      url + apiSpecs[kind].repoPath,
		Cluster:   cluster,
		TokenFile: writeTempFile(t, credential),
	}))
}

func TestClustersHaveSeparateStatusesWithSanitizedDescriptions(t *testing.T) {
	expectedStates := []State{Success, Failure} // one for each cluster
	for kind := range apiSpecs {
		url := startServer(t, newFakeForge(t, kind))
		longPrefix := strings.Repeat("production-", 5)
		forges := []*Forge{
			newTestForge(t, kind, url, longPrefix+"a", testToken),
			newTestForge(t, kind, url, longPrefix+"b", testToken),
		}
		for i, forge := range forges {
			description := forge.sanitizeDescription("🚀 a\r\n\x1b b " + strings.Repeat("é", 300))
			assertNoError(t, forge.postStatus(t.Context(), Status{"c", "main", expectedStates[i], description}))
		}
		for i, forge := range forges {
			actual := mustSucceed(forge.readStatus(t.Context(), "c"))
			if actual.state != expectedStates[i] || !strings.HasPrefix(actual.description, "\uFFFD a b é") ||
				!strings.HasSuffix(actual.description, "é…") {
				t.Errorf("%s returns %+v for cluster %d, expected state %d and a sanitized, truncated description",
					kind, actual, i, expectedStates[i])
			}
		}
	}
}

func TestGitLabPendingToPendingErrorIsIgnored(t *testing.T) {
	url := startServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, `{"message":"Cannot transition status via :run from :running"}`, http.StatusBadRequest)
	}))
	forge := newTestForge(t, "gitlab", url, "prod", testToken)
	assertNoError(t, forge.postStatus(t.Context(), Status{Commit: "c"}))
	assertErrorContains(t, forge.postStatus(t.Context(), Status{Commit: "c", State: Success}), "HTTP 400")
}

func TestTokenFileDeterminesTheAuthorizationHeaderOrIsRejected(t *testing.T) {
	for _, testCase := range []struct{ kind, credential, expected string }{
		{"bitbucket", "a@b:c", "Basic YUBiOmM="},
		{"bitbucket", "x-token-auth:c", "Bearer c"},
		{"gitlab", "oauth2:c\n", "Bearer c"},
	} {
		forge := newTestForge(t, testCase.kind, "https://git.test", "prod", testCase.credential)
		if actual := mustSucceed(forge.getAuthorization(t.Context())); actual != testCase.expected {
			t.Errorf("the header for %s with %q is %q, expected %q",
				testCase.kind, testCase.credential, actual, testCase.expected)
		}
	}
	for text, expected := range map[string]string{
		"\n":                         "one line",
		"user:":                      "one line",
		testToken + "\n" + testToken: "one line",
		"t\x00o\x00":                 "one line",
		"-----BEGIN RSA PRIVATE KEY-----\n" + testToken:    "ID on its first line",
		"7\n-----BEGIN RSA PRIVATE KEY-----\n" + testToken: "not an RSA private key",
	} {
		_, err := newTestForge(t, "github", "https://git.test", "prod", text).getAuthorization(t.Context())
		assertErrorContains(t, err, expected)
	}
}

func TestTokenFollowsOnlySameOriginRedirects(t *testing.T) {
	otherServerURL := startServer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the server on another port received the headers %v, expected no request", r.Header)
	}))
	server := newFakeForge(t, "github")
	forge := newTestForge(t, "github", startServer(t, server), "prod", testToken)
	const sameOriginPath = "/api/v3/repos/ops/fleet/statuses/c"
	for i, testCase := range []struct {
		target     string
		code       int
		isFollowed bool
	}{
		{otherServerURL + "/" + testToken, http.StatusTemporaryRedirect, false},
		{sameOriginPath, http.StatusMovedPermanently, false}, // A 301 would turn the POST into a GET.
		{sameOriginPath, http.StatusTemporaryRedirect, true},
	} {
		server.Handle(fmt.Sprint("POST /api/v3/repos/ops/fleet/statuses/", i),
			http.RedirectHandler(testCase.target, testCase.code))
		if err := forge.postStatus(t.Context(), Status{Commit: fmt.Sprint(i), Description: "moved"}); testCase.isFollowed {
			assertNoError(t, err)
		} else {
			assertErrorContains(t, err, "final address")
		}
	}
	server.assertPosts("c", "pending moved")
}

func TestCAFileIsReadOnEachUse(t *testing.T) {
	server := httptest.NewTLSServer(newFakeForge(t, "gitea"))
	defer server.Close()
	forge := newTestForge(t, "gitea", server.URL, "prod", testToken)
	assertErrorContains(t, forge.postStatus(t.Context(), Status{Commit: "c"}), "set --ca-file")
	forge.client.pool.CAFile = writeTempFile(t, "")
	assertNoError(t, os.WriteFile(forge.client.pool.CAFile, []byte("text"), 0o600))
	assertErrorContains(t, forge.postStatus(t.Context(), Status{Commit: "c"}), "no PEM certificate")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	assertNoError(t, os.WriteFile(forge.client.pool.CAFile, certificate, 0o600))
	assertNoError(t, forge.postStatus(t.Context(), Status{Commit: "c"}))
}

func TestGitHubAppAuthenticatesStatusesAndGit(t *testing.T) {
	key := mustSucceed(rsa.GenerateKey(rand.Reader, 2048))
	keyText := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	runSimulation(t, "github", func(sim *simulation) {
		t := sim.t
		issuedCount := 0
		isUninstalled := new(atomic.Bool)
		handleAsApp := func(pattern string, respond func(body string) string) {
			sim.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
				var claims jwt.RegisteredClaims
				_, err := jwt.ParseWithClaims(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), &claims,
					func(*jwt.Token) (any, error) { return &key.PublicKey, nil }, jwt.WithIssuer("7"), jwt.WithIssuedAt())
				switch {
				case err != nil || time.Until(claims.ExpiresAt.Time) > 10*time.Minute:
					w.WriteHeader(http.StatusUnauthorized)
				case isUninstalled.Load():
					w.WriteHeader(http.StatusNotFound)
				default:
					fmt.Fprint(w, respond(string(mustSucceed(io.ReadAll(r.Body)))))
				}
			})
		}
		handleAsApp("GET /api/v3/repos/ops/fleet/installation", func(string) string { return `{"id":42}` })
		handleAsApp("POST /api/v3/app/installations/42/access_tokens", func(body string) string {
			if body != `{"repositories":["fleet"]}` {
				t.Errorf("the token request is %s, expected it to list only the repository fleet", body)
			}
			issuedCount++
			sim.authorization = fmt.Sprint("Bearer ghs_", issuedCount)
			return fmt.Sprintf(`{"token":"ghs_%d"}`, issuedCount)
		})
		assertGitToken := func(expected string) {
			t.Helper()
			if actual, err := sim.reporter.forge.GetGitToken(t.Context()); actual != expected {
				t.Errorf("GetGitToken returned %q and %v, expected %s", actual, err, expected)
			}
		}
		isAccessTokenDetectedAsApp := IsGitHubApp(sim.tokenFile)
		assertNoError(t, os.WriteFile(sim.tokenFile,
			[]byte(strings.ReplaceAll(byteOrderMark+"7\n"+keyText, "\n", "\r\n")), 0o600))
		if isAccessTokenDetectedAsApp || !IsGitHubApp(sim.tokenFile) {
			t.Error("expected IsGitHubApp to return false for an access token and true for GitHub App credentials")
		}

		sim.setStatus("c0", Success, "up")
		assertGitToken("ghs_1")
		sim.advanceClock(55 * time.Minute)
		assertGitToken("ghs_2")
		sim.authorization = "revoked"
		isUninstalled.Store(true)
		sim.setStatus("c1", Success, "up")
		sim.advanceClock(time.Minute)
		assertErrorContains(t, sim.err, "install it there")
		isUninstalled.Store(false)
		sim.advanceClock(time.Minute)
		sim.assertPosts("c1", "success up")

		assertNoError(t, os.WriteFile(sim.tokenFile, []byte("8\n"+keyText), 0o600))
		_, err := sim.reporter.forge.GetGitToken(t.Context())
		assertErrorContains(t, err, "ID or key")
	})
}
