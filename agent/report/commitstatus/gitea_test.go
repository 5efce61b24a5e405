//go:build gitea

package commitstatus

import (
	"context"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-git/go-git/v5"
	gitssh "github.com/go-git/go-git/v5/plumbing/transport/ssh"
	"github.com/go-git/go-git/v5/storage/memory"

	"cairn.dev/cairn/agent/server/webhook"
	"cairn.dev/cairn/e2e/gitea"
)

func TestRealGitea(t *testing.T) {
	ctx := t.Context()
	server := mustSucceed(gitea.Start(ctx))
	t.Cleanup(func() { assertNoError(t, server.Stop()) })
	repo := mustSucceed(server.CreateRepo(ctx, "fleet"))

	polls := make(chan struct{}, 100)
	webhookServer := httptest.NewServer(webhook.NewHandler(writeTempFile(t, "s3cret\n"), func() { polls <- struct{}{} }))
	defer webhookServer.Close()
	assertNoError(t, repo.AddWebhook(ctx, webhookServer.URL, "s3cret"))

	var commits []string
	for _, text := range []string{"a", "b", "c", "d"} {
		commits = append(commits, mustSucceed(repo.Commit(ctx, "Write "+text, map[string]string{"apps/shop/values.yaml": text})))
	}
	listAncestors := func(_ context.Context, commit, until string, limit int) ([]string, error) {
		return listLinearAncestors(commits, commit, until, limit), nil
	}
	newTestReporter := func(url, token string) *Reporter {
		config := Config{Kind: "gitea", URL: server.URL, Repo: url, Cluster: "prod", TokenFile: writeTempFile(t, token)}
		forge := mustSucceed(New(config))
		return NewReporter(forge, listAncestors, func(Checkpoint, error) {})
	}
	assertStatuses := func(t *testing.T, commit string, expected ...string) {
		t.Helper()
		var actual []string
		for _, status := range mustSucceed(repo.ListStatuses(ctx, commit)) {
			actual = append(actual, status.Context+" "+status.State+" "+status.Description)
		}
		if !slices.Equal(actual, expected) {
			t.Errorf("statuses are %q, expected %q", actual, expected)
		}
	}

	t.Run("Gitea's webhook is accepted", func(t *testing.T) {
		select {
		case <-polls:
		case <-time.After(time.Minute):
			t.Fatal("no poll within a minute, expected the webhook to trigger one")
		}
	})

	t.Run("a deploy key reads over SSH", func(t *testing.T) {
		auth := mustSucceed(gitssh.NewPublicKeys("git", mustSucceed(repo.AddDeployKey(ctx)), ""))
		auth.HostKeyCallback = mustSucceed(gitssh.NewKnownHostsCallback(writeTempFile(t, server.KnownHosts)))
		clone := mustSucceed(git.CloneContext(ctx, memory.NewStorage(), nil, &git.CloneOptions{URL: repo.SSHURL, Auth: auth}))
		if head := mustSucceed(clone.Head()).Hash().String(); head != commits[3] {
			t.Errorf("HEAD is %s, expected %s", head, commits[3])
		}
	})

	t.Run("each status is posted once, on the correct commit", func(t *testing.T) {
		reporter := newTestReporter(repo.HTTPURL, server.Token)
		for _, status := range []Status{
			{Commit: commits[0], State: Failure, Description: "refused 🚫"},
			{Commit: commits[1], State: Pending, Description: "apps 0/1"},
			{Commit: commits[3], State: Failure, Description: "shop failed"},
			{Commit: commits[3], State: Success, Description: "ready"},
		} {
			reporter.Set(status)
			assertNoError(t, reporter.Flush(ctx))
		}
		reporter = newTestReporter(repo.SSHURL, gitea.User+":"+server.Token)
		reporter.Set(Status{Commit: commits[3], State: Success, Description: "ready again"})
		assertNoError(t, reporter.Flush(ctx))

		prefix := "superseded by " + commits[3][:7]
		failed := "cairn/prod failure " + prefix + ": shop failed"
		ready := "cairn/prod success " + prefix + ": ready"
		assertStatuses(t, commits[0], "cairn/prod failure refused \uFFFD")
		assertStatuses(t, commits[1], "cairn/prod pending apps 0/1", failed, ready)
		assertStatuses(t, commits[2], failed, ready)
		assertStatuses(t, commits[3], "cairn/prod failure shop failed", "cairn/prod success ready")
	})

	t.Run("a commit that the forge no longer has is dropped", func(t *testing.T) {
		reporter := newTestReporter(repo.HTTPURL, server.Token)
		reporter.Set(Status{Commit: strings.Repeat("5", 40)})
		reporter.Set(Status{Commit: commits[3], State: Success})
		assertNoError(t, reporter.Flush(ctx))
		if len(reporter.checkpoint.SupersededCommits) > 0 {
			t.Errorf("the superseded commits are %v, expected none", reporter.checkpoint.SupersededCommits)
		}
	})

	t.Run("the error for an invalid token states the fix", func(t *testing.T) {
		for token, expected := range map[string]string{
			"wrong": "put a new one in --forge-token-file",
			mustSucceed(server.NewToken(ctx, "read:repository")): "write:repository",
		} {
			reporter := newTestReporter(repo.HTTPURL, token)
			reporter.Set(Status{Commit: commits[3], State: Failure})
			assertErrorContains(t, reporter.Flush(ctx), expected)
		}
	})
}
