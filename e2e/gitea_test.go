//go:build gitea

package e2e

import (
	"errors"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/gitea"
)

func TestGiteaWebhookTriggersPollsAndCommitStatusesArePosted(t *testing.T) {
	server, err := gitea.Start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop() })

	t.Run("HTTP", func(t *testing.T) {
		env := newGiteaTestEnv(t, server)
		env.runRolloutScenario("--repo", env.giteaRepo.HTTPURL,
			"--git-token-file", env.writeFile("git-token", server.Token))
	})
	t.Run("SSH", func(t *testing.T) {
		env := newGiteaTestEnv(t, server)
		key, err := env.giteaRepo.AddDeployKey(t.Context())
		env.requireNoError(err)
		env.runRolloutScenario("--repo", env.giteaRepo.SSHURL, "--forge-url", server.URL,
			"--ssh-key-file", env.writeFile("deploy-key", string(key)),
			"--known-hosts", env.writeFile("known_hosts", server.KnownHosts))
	})
}

// giteaTestEnv is a testEnv whose repository is on Gitea.
type giteaTestEnv struct {
	*testEnv
	giteaRepo *gitea.Repo
}

func newGiteaTestEnv(t *testing.T, server *gitea.Server) giteaTestEnv {
	env := newTestEnv(t)
	giteaRepo, err := server.CreateRepo(t.Context(), "fleet-"+env.id)
	env.requireNoError(err)
	env.requireNoError(giteaRepo.AddWebhook(t.Context(), "http://"+env.listenAddress+"/webhook", "webhook-secret-value"))
	// With a poll interval of 1h, only the webhook can trigger a poll.
	env.agentFlags = []string{
		"--cluster", "prod", "--poll", "1h", "--forge", "gitea",
		"--forge-token-file", env.writeFile("forge-token", server.Token), "--webhook-secret-file",
		env.writeFile("webhook-secret", "webhook-secret-value"),
	}
	return giteaTestEnv{env, giteaRepo}
}

func (env giteaTestEnv) runRolloutScenario(flags ...string) {
	unblockPods := env.blockPods("operator")
	firstCommit := env.pushCommit("Add the operator and the shop", files{"cairn.yaml": "version: 1"}, appChart,
		newAppRelease("platform/operator", "", "replicas: 1"), newAppRelease("apps/shop", "", "replicas: 1"))
	env.startAgent(flags...)
	env.waitForCommitStatus(firstCommit, "cairn/prod pending platform 0/1: waiting for operator")
	unblockPods()
	env.waitForCommitStatus(firstCommit, "cairn/prod success 2 releases ready in ")

	env.pushCommit("Upgrade the shop", newAppRelease("apps/shop", "", "image: missing:2"))
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "ImagePullBackOff")
	brokenCommit := env.pushCommit("Lower the shop's timeout",
		newAppRelease("apps/shop", "timeout: "+expiringTimeout, "image: missing:2"))
	env.waitForCommitStatus(brokenCommit, "failure shop rolled back: pod shop-", "ImagePullBackOff")
	interruptedCommit := env.pushCommit("Give the shop more time",
		newAppRelease("apps/shop", "timeout: 1h", "image: missing:2"))
	env.waitForCommitStatus(interruptedCommit, "pending apps 0/1: waiting for shop")
	fixedCommit := env.pushCommit("Fix the shop's image", files{"apps/shop/values.yaml": "image: app:2"})
	env.waitForCommitStatus(fixedCommit, "success 2 releases ready in ")
	env.assertField("deployment/shop", imagePath, "app:2")

	env.waitForCommitStatus(interruptedCommit, "success superseded by "+fixedCommit[:7])
	env.waitForCommitStatus(brokenCommit, "failure shop rolled back")
	env.waitForCommitStatus(firstCommit, "success 2 releases ready")
}

func (env giteaTestEnv) pushCommit(message string, fileSets ...files) string {
	env.Helper()
	hash, err := env.giteaRepo.Commit(env.Context(), message, env.mergeFiles(fileSets))
	env.requireNoError(err)
	return hash
}

// waitForCommitStatus waits until the latest status of commit matches substrings.
func (env giteaTestEnv) waitForCommitStatus(commit string, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		statuses, err := env.giteaRepo.ListStatuses(env.Context(), commit)
		if len(statuses) == 0 {
			return errors.Join(errors.New(commit+" has no status"), err)
		}
		last := statuses[len(statuses)-1]
		return checkContains(last.Context+" "+last.State+" "+last.Description, substrings...)
	})
}
