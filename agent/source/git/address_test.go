package git

import (
	"strings"
	"testing"

	"cairn.dev/cairn/e2e/gitserver"
)

func TestAddressesOfOneRepositoryHaveOneCanonicalForm(t *testing.T) {
	for expected, urls := range map[string][]string{
		"github.com/org/fleet": {
			"https://github.com/org/fleet", "HTTPS://GitHub.com/org/fleet.git/", "git@github.com:org/fleet.git",
			"github.com:/org/fleet",
			"ssh://git@ssh.github.com:443/org/fleet", "https://me:s3cret@github.com/org/fleet\n",
		},
		"dev.azure.com/org/project/fleet": {
			"https://org@dev.azure.com/org/project/_git/fleet", "git@ssh.dev.azure.com:v3/org/project/fleet",
			"https://org.visualstudio.com/project/_git/fleet",
		},
		"dev.azure.com/org/My Ops/fleet": {
			"https://dev.azure.com/org/My%20Ops/_git/fleet", "git@ssh.dev.azure.com:v3/org/My%20Ops/fleet",
		},
		"git.example.test/ops/fleet": {
			"https://git.example.test/scm/ops/fleet.git", "ssh://git@git.example.test:7999/ops/fleet.git",
		},
		"::1/fleet":          {"http://[::1]:3000/fleet", "git@[::1]:fleet"},
		"/srv/me@work/fleet": {"/srv/me@work/fleet/", "file:///srv/me@work/fleet.git", "/srv/me@work/fleet/.git"},
	} {
		for _, url := range urls {
			if actual := CanonicalizeURL(url); actual != expected {
				t.Errorf("CanonicalizeURL(%q) = %q, expected %q", url, actual, expected)
			}
		}
	}
}

func TestCredentialsInURLAreRejectedAndRedacted(t *testing.T) {
	for url, expected := range map[string]string{
		"https://s3cret@host/r":         "https://host/r",
		"https://me:s3cret@host/r":      "https://host/r",
		"https://me:s3cret/x@y%@host/r": "https://host/r",
		"https://me:s3cret/@host/r":     "https://host/r",
		"https://me:s3cret#?@host/r":    "https://host/r",
		"https://host/r?token=s3cret":   "https://host/r",
		"ssh://git:s3cret@host/r":       "ssh://host/r",
		"me:s3cret@host/r":              "host/r",
	} {
		if actual := RedactURL(url); actual != expected {
			t.Errorf("RedactURL(%q) = %q, expected %q", url, actual, expected)
		}
		_, err := New(Config{URL: url})
		assertError(t, err, false, "--git-token-file")
	}
}

func TestNewRejectsInvalidConfig(t *testing.T) {
	for _, testCase := range []struct{ url, ref, expected string }{
		{"", "", "--repo"},
		{"git://host/r", "", "not a valid repository address"},
		{"https://host", "", "not a valid repository address"},
		{"git@host:r", "", "--ssh-key-file"},
		{"https://host/r", "two words", "--ref"},
	} {
		_, err := New(Config{URL: testCase.url, Ref: testCase.ref})
		assertError(t, err, false, testCase.expected)
	}
	must(New(Config{URL: "https://org@dev.azure.com/org/project/_git/fleet"}))
	must(New(Config{URL: "https://host:8443/@org/fleet"}))
}

func TestFetchToleratesWhitespaceTrailingSlashAndMissingSuffix(t *testing.T) {
	forEachTransport(t, func(t *testing.T, remote *gitserver.Repo, config Config) {
		hash := must(remote.Commit("one", fileMap{"f": "1"}))
		url := config.URL
		variants := []string{url + "/", " " + url + "\r\n"}
		if !strings.HasPrefix(url, "file:") { // the .git suffix is not optional in a local path
			variants = append(variants, strings.TrimSuffix(url, ".git"), strings.TrimSuffix(url, ".git")+"/")
		}
		for _, config.URL = range variants {
			assertCommit(t, openRepo(t, config), hash, fileMap{"f": "1"})
		}
	})
}

func FuzzParseAddressNeverExposesPassword(f *testing.F) {
	for _, seed := range []string{
		"", "git@[::1]:a%20b.git/", "ssh://git@host:22/~/r", "HTTPS://org@host/org/_git/r", "file:///a@b", "1/", "a/@b?#",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if address, err := ParseAddress(text); err == nil && CanonicalizeURL(text) != CanonicalizeURL(RedactURL(text)) {
			t.Errorf("%+v has a different canonical form after redaction", address)
		}
		url := "https://me:" + text + "s3cret@host/r"
		if _, err := ParseAddress(url); err == nil || strings.Contains(err.Error()+RedactURL(url)+CanonicalizeURL(url), "s3cret@") {
			t.Errorf("ParseAddress(%q) returned %v, expected an error, and no password in any output", url, err)
		}
	})
}
