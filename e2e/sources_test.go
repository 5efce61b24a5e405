package e2e

import (
	"cmp"
	"crypto/ed25519"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/hiddeco/sshsig"
	"golang.org/x/crypto/ssh"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/chartserver"
	"cairn.dev/cairn/e2e/gitserver"
)

func TestRemoteChartsAreFetchedOnceWithCredentialsAndRetriedAfterAnOutage(t *testing.T) {
	env := newTestEnv(t)
	server := chartserver.Start()
	defer server.Close()
	_, err := server.Add(chartserver.PackageChart(appChartFiles))
	env.requireNoError(err)
	server.RequireBasic("ops", "new-password")
	config := env.writeFile("config.json", string(server.DockerConfig("ops", "old-password")))
	newRemoteRelease := func(name, chart string) files {
		return files{"apps/" + name + "/release.yaml": "namespace: $ID\nversion: 1.0.0\n" + chart}
	}
	fromHTTP := "chart: app\nrepo: " + server.URL
	fromOCI := "chart: " + server.OCIPrefix + "/app"
	env.commitFiles(newRemoteRelease("a", fromHTTP), newRemoteRelease("b", fromHTTP), newRemoteRelease("c", fromOCI))
	env.startAgent("--registry-config", config)
	env.waitForSyncPhase(v1alpha1.Failed, "401")
	env.assertContains(env.readAgentLog(), absent("old-password"))

	server.InjectFault(chartserver.Fault{Status: 503})
	env.writeFile("config.json", string(server.DockerConfig("ops", "new-password")))
	rejectedCount := len(server.ListRequests(""))
	env.waitUntil("the agent has retried the chart downloads", func() bool {
		return len(server.ListRequests("")) > rejectedCount+3
	})
	server.ClearFaults()
	env.waitForSyncReady()

	previousCount := len(server.ListRequests(""))
	env.deployFiles(newRemoteRelease("d", fromHTTP), newRemoteRelease("e", fromOCI), newRemoteRelease("a", fromOCI),
		files{"apps/b/values.yaml": "message: two"})
	env.waitForHistory("a", "1:deployed")
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	if requests := server.ListRequests("")[previousCount:]; len(requests) > 0 {
		t.Errorf("expected no requests for cached charts, actual: %v", requests)
	}
}

func TestAgentFollowsForcePushesAndTagsOverHTTPSAndSSH(t *testing.T) {
	for _, transport := range []string{"https", "ssh"} {
		t.Run(transport, func(t *testing.T) {
			env := newTestEnv(t)
			server, err := gitserver.Start(t.TempDir(), gitserver.Options{Token: "a-token", TLS: true})
			env.requireNoError(err)
			defer server.Close()
			env.repo, err = server.NewRepo("platform")
			env.requireNoError(err)
			env.agentFlags = []string{
				"--git-token-file", env.writeFile("token", "a-token\r\n"), "--ca-file", server.CAFile,
			}
			if transport == "ssh" {
				sshServer, err := server.StartSSH()
				env.requireNoError(err)
				env.agentFlags = []string{
					"--repo", sshServer.URL(env.repo),
					"--ssh-key-file", sshServer.KeyFile,
					"--known-hosts", sshServer.KnownHostsFile,
				}
			}
			env.deployFiles(files{"cairn.yaml": ""}, newManifestRelease("apps/a", "", newConfigMap("a", "one")))
			firstCommit := env.head
			env.deployFiles(newManifestRelease("apps/a", "", newConfigMap("a", "two")))
			secondCommit := env.head
			env.requireNoError(env.repo.Reset(firstCommit))
			env.head = firstCommit
			env.waitForSyncReady()
			env.assertField("configmap/a", ".data.value", "one")

			previousCount := len(env.repo.ListRequests())
			env.waitForPolls(3)
			env.assertContains(strings.Join(env.repo.ListRequests()[previousCount:], " "), absent("POST"))

			env.stopAgent()
			_, err = env.repo.RunGit("tag", "live", secondCommit)
			env.requireNoError(err)
			env.head = secondCommit
			env.startAgent("--ref", "live")
			env.waitForSyncReady()
			env.assertField("configmap/a", ".data.value", "two")
			env.stopAgent()
		})
	}
}

func TestUnresponsiveGitServerBlocksNeitherDriftCorrectionNorShutdown(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease)
	env.stopAgent()
	unresponsiveListener, err := net.Listen("tcp", "127.0.0.1:0")
	env.requireNoError(err)
	defer unresponsiveListener.Close()
	since := time.Now()
	env.startAgent("--repo", "http://"+unresponsiveListener.Addr().String()+"/"+env.id+".git")
	env.assertNoWrites(since)
	env.waitUntil("the poll age metric is at least 1s", func() bool {
		return regexp.MustCompile(`(?m)^cairn_poll_age_seconds [1-9][\d.]*$`).MatchString(env.getMetrics())
	})
	env.stopAgent()
}

func TestCommitWithAMissingBlobIsNotAppliedUntilItIsComplete(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "old")))
	previousCommit := env.getSyncStatus().Commit
	env.repo.SetDown(true)
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "new")),
		newManifestRelease("apps/blog", "", newConfigMap("blog", "new")))
	getLooseObjectPath := func(release string) string {
		hash, err := env.repo.RunGit("rev-parse", "main:apps/"+release+"/manifests/all.yaml")
		env.requireNoError(err)
		return filepath.Join(env.repo.Dir, "objects", hash[:2], hash[2:])
	}
	// Git does not verify the objects that it sends, so the corrupt repository sends one blob twice and omits the
	// other.
	shopPath, blogPath := getLooseObjectPath("shop"), getLooseObjectPath("blog")
	env.requireNoError(os.Rename(shopPath, shopPath+".backup"))
	env.requireNoError(os.Link(blogPath, shopPath))
	since := time.Now()
	env.repo.SetDown(false)
	env.waitUntilNoError(func() error { return checkContains(env.getSyncStatus().SourceError, "did not send") })
	env.assertNoWrites(since)
	env.assertContains(env.getSyncStatus().Commit, previousCommit)

	env.requireNoError(os.Rename(shopPath+".backup", shopPath))
	env.waitForSyncReady()
	env.assertField("configmap/shop", ".data.value", "new")
}

func TestUnsignedCommitIsRejectedAndDriftCorrectionContinues(t *testing.T) {
	env := newForgeTestEnv(t)
	allowedSigner, unlistedSigner := env.newCommitSigner(), env.newCommitSigner()
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "signed")))
	allowedSigner.signHead()
	env.startAgent("--allowed-signers", env.writeFile("signers", allowedSigner.formatPublicKey()))
	env.waitForSyncReady()
	assertDriftIsCorrected := func() {
		env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"value":"manual-edit"}}`)
		env.waitForField("configmap/shop", ".data.value", "signed")
	}

	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "next")))
	env.waitForCommitStatus(env.head, "failure refused: it is not signed; ", "--allowed-signers")
	assertDriftIsCorrected()
	unlistedSigner.signHead()
	env.killAgent()
	env.startAgent()
	env.waitForCommitStatus(env.head, "failure refused: it is signed by the SSH key", "not listed")
	assertDriftIsCorrected()
	env.waitForHistory("shop", "1:deployed")

	env.writeFile("signers", allowedSigner.formatPublicKey()+unlistedSigner.formatPublicKey())
	env.waitForCommitStatus(env.head, "success")
	env.assertField("configmap/shop", ".data.value", "next")
}

func TestSyncWaitForAnAncestorOfAnUnsignedCommitFailsWithTheCause(t *testing.T) {
	env := newForgeTestEnv(t)
	signer := env.newCommitSigner()
	env.commitFiles(driftProbeRelease)
	signer.signHead()
	env.startAgent("--poll", "1h", "--allowed-signers", env.writeFile("signers", signer.formatPublicKey()))
	env.waitForSyncReady()
	env.commitFiles(files{"README.md": "signed"})
	signer.signHead()
	signedCommit := env.head
	env.commitFiles(files{"README.md": "not signed"})
	env.assertContains(env.runCLIExpectError("sync", "--wait", "--timeout", waitTimeout.String(),
		"--commit", signedCommit), "not signed", absent("waiting for the sync result"))
}

// commitSigner signs the commits of a testEnv with its own SSH key.
type commitSigner struct {
	env *testEnv
	key ssh.Signer
}

func (env *testEnv) newCommitSigner() commitSigner {
	_, privateKey, generateErr := ed25519.GenerateKey(nil)
	key, err := ssh.NewSignerFromKey(privateKey)
	env.requireNoError(cmp.Or(generateErr, err))
	return commitSigner{env, key}
}

func (s commitSigner) formatPublicKey() string {
	return string(ssh.MarshalAuthorizedKey(s.key.PublicKey()))
}

// signHead replaces the latest commit with a signed one, as `git commit --amend -S` does.
func (s commitSigner) signHead() {
	env := s.env
	commit, err := env.repo.RunGit("cat-file", "commit", env.head)
	env.requireNoError(err)
	signature, err := sshsig.Sign(strings.NewReader(commit), s.key, sshsig.HashSHA512, "git")
	env.requireNoError(err)
	header := "\ngpgsig " + strings.ReplaceAll(strings.TrimSpace(string(sshsig.Armor(signature))), "\n", "\n ")
	env.head, err = env.repo.RunGit("hash-object", "-wt", "commit",
		env.writeFile("commit", strings.Replace(commit, "\n\n", header+"\n\n", 1)))
	env.requireNoError(err)
	env.requireNoError(env.repo.Reset(env.head))
}

func TestAgentWithAnEmptyCacheCorrectsDriftAndIsReadyDuringARegistryOutage(t *testing.T) {
	env := newTestEnv(t)
	server := chartserver.Start()
	defer server.Close()
	_, err := server.Add(chartserver.PackageChart(appChartFiles))
	env.requireNoError(err)
	env.deployFiles(files{"apps/shop/release.yaml": "namespace: $ID\nversion: 1.0.0\nchart: " + server.OCIPrefix + "/app"})
	env.stopAgent()
	server.InjectFault(chartserver.Fault{Status: 503})
	env.agentEnvVars = []string{"HOME=" + t.TempDir(), "XDG_CACHE_HOME=" + t.TempDir()}
	env.deleteObject("configmap/shop")
	env.restartAgentOnNewCommit()
	env.waitForField("configmap/shop", ".data.value", "default")
	env.waitForSyncReady()

	env.commitFiles(files{"apps/shop/values.yaml": "message: two"})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "503")
	env.deleteObject("configmap/shop")
	env.waitForField("configmap/shop", ".data.value", "default")
	server.ClearFaults()
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:superseded 2:deployed")
}
