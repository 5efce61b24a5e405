//go:build upgrade

package e2e

import (
	"flag"
	"os"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

var recordsFile = flag.String("records", "", "write the Helm records of the released agent to this file")

// startReleasedAgent runs the binary in CAIRN_RELEASED in place of the one under test.
func (env *testEnv) startReleasedAgent() {
	env.Helper()
	binary := os.Getenv("CAIRN_RELEASED")
	if binary == "" {
		env.Fatal("run this test with `make test-upgrade`, which sets CAIRN_RELEASED")
	}
	env.startAgentBinary(binary)
}

func (env *testEnv) listRecordStatuses() string {
	env.Helper()
	return env.runKubectl("get", "secrets", "-l", "owner=helm",
		"-o", `jsonpath={range .items[*]}{.metadata.name}={.metadata.labels.status} {end}`)
}

func TestUpgradeFromTheReleasedAgentChangesNothing(t *testing.T) {
	for name, isGitDown := range map[string]bool{"git is up": false, "git is down": true} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.installWithReleasedAgent()
			if *recordsFile != "" && !isGitDown {
				env.requireNoError(os.WriteFile(*recordsFile,
					[]byte(env.runKubectl("get", "secrets", "-l", "owner=helm", "-o", "json")), 0o600))
			}
			pods := env.listPods()
			records := env.listRecordStatuses()
			password := env.getPassword("db", "db")
			objects := env.runKubectl("get",
				"configmaps,secrets,services,deployments,statefulsets,persistentvolumeclaims",
				"-o", "jsonpath={.items[*].metadata.uid}")

			env.stopAgent()
			since := time.Now()
			env.repo.SetDown(isGitDown)
			env.startAgent()
			env.waitUntil("the record of the canary is signed", func() bool {
				return env.getRecord("canary", 1).Annotations["cairn.dev/signature"] != ""
			})
			env.waitForDriftCorrection("canary", "ok")
			env.repo.SetDown(false)
			env.commitFiles(files{"README.md": "a commit for the new agent"})
			env.waitForSyncPhase(v1alpha1.Failed, "shop rolled back")
			env.waitForReleasePhase("db", v1alpha1.Ready)
			env.waitForReleasePhase("guarded", v1alpha1.Ready)
			env.waitForReleasePhase("retired", v1alpha1.Waiting, "removal needs approval")
			env.waitForReleasePhase("paused", v1alpha1.Ready, "paused in release.yaml")
			env.waitForReleasePhase("incident", v1alpha1.Ready, "paused until")
			env.assertContains(env.runCLI("status"), absent("warning"))
			for _, request := range env.listWrites(since) {
				isAgentState := strings.HasPrefix(request.Name, "sh.helm.release.v1.") && request.Verb != "delete" &&
					request.Verb != "create" || request.Namespace == env.agentNamespace()
				if !isAgentState && !strings.Contains(request.URI, "dryRun=All") &&
					!strings.HasSuffix(request.Name, ".cairn.dev") {
					t.Errorf("unexpected write by the new agent: %s %s", request.Verb, request.URI)
				}
			}
			env.assertNoWritesAcrossRestart()
			env.assertContains(env.listPods(), pods)
			env.assertContains(env.listRecordStatuses(), records)
			env.assertContains(env.runKubectl("get",
				"configmaps,secrets,services,deployments,statefulsets,persistentvolumeclaims",
				"-o", "jsonpath={.items[*].metadata.uid}"), objects)
			env.assertField("configmap/paused", ".data.value", "manual")
			env.assertField("configmap/incident", ".data.value", "manual")

			// From here on, each release behaves as if the new agent had installed it.
			env.deleteObject("secret/db")
			env.waitForObject("secret/db")
			env.waitForDriftCorrection("shop", "default")
			env.waitForDriftCorrection("retired", "x")
			env.runCLI("resume", "incident")
			env.deployFiles(newAppRelease("apps/shop", "", ""), newAppRelease("apps/paused", "", ""),
				files{"apps/db/values.yaml": "host: replica", "cairn.yaml": "remove: [retired]"})
			env.assertContains(env.getPassword("db", "replica"), password)
			env.waitForHistory("shop", "1:superseded 2:failed 3:deployed")
			env.assertNotFound("configmap/retired")
			env.waitForField("configmap/paused", ".data.value", "default")
			env.waitForField("configmap/incident", ".data.value", "default")
		})
	}
}

// installWithReleasedAgent uses the released agent to create generated passwords, a rolled-back upgrade, a removal that
// awaits approval, and both kinds of pause.
func (env *testEnv) installWithReleasedAgent() {
	env.commitFiles(appChart, driftProbeRelease, newDatabaseRelease(""), newAppRelease("apps/shop", "", ""),
		newAppRelease("apps/paused", "", ""), newAppRelease("apps/incident", "", ""),
		newManifestRelease("apps/retired", "", newPVC("retired"), newConfigMap("retired", "x"),
			newDeployment("retired", "image: app")),
		newChartRelease("apps/guarded", "", newJob("guarded-migrate", "job", "helm.sh/hook: pre-upgrade", ""),
			`{{ $live := lookup "v1" "Secret" .Release.Namespace "guarded" }}
{apiVersion: v1, kind: Secret,
  metadata: {name: guarded, annotations: {renderedAt: {{ now | quote }}, found: "{{ empty $live }}"} },
  data: {password: {{ dig "data" "password" (randAlphaNum 20 | b64enc) $live | quote }} } }`))
	env.startReleasedAgent()
	env.waitForSyncReady()
	env.commitFiles(newAppRelease("apps/paused", "paused: true", ""), files{"apps/retired": deletedPath})
	env.waitForSyncPhase(v1alpha1.Waiting, "removal held")
	env.runCLI("pause", "incident")
	env.waitForReleasePhase("incident", v1alpha1.Ready, "paused until")
	for _, name := range []string{"paused", "incident"} {
		env.patchObject("kubectl-edit", "configmap/"+name, `{"data":{"value":"manual"}}`)
	}
	env.runKubectl("patch", "deployment/db", "--field-manager=Terraform",
		"-p", `{"spec":{"template":{"spec":{"containers":[{"name":"app","command":["serve"]}]}}}}`)
	env.runKubectl("rollout", "status", "deployment/db")
	env.commitFiles(newAppRelease("apps/shop", "timeout: 2s", "image: missing"))
	env.waitForSyncPhase(v1alpha1.Failed, "shop rolled back")
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("get", "pods", "-o", "jsonpath={.items[*].spec.containers[0].image}"),
			absent("missing"))
	})
}

func TestUpgradeFromTheReleasedAgentResumesItsRolloutAndVerifiesItsRecords(t *testing.T) {
	env := newTestEnv(t)
	runCount := env.countPodStarts("migrate")
	newRelease := func(value string) files {
		return newChartRelease("apps/shop", "", newConfigMap("shop", value),
			newJob("migrate", "job", "helm.sh/hook: pre-upgrade", ""))
	}
	env.commitFiles(newRelease("one"), newManifestRelease("apps/blog", "", newConfigMap("blog", "x")),
		newManifestRelease("apps/old", "", newConfigMap("old", "x")))
	env.startReleasedAgent()
	env.waitForSyncReady()
	unblockPods := env.blockPods("migrate")
	env.commitFiles(newRelease("two"))
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "job $ID/migrate")
	env.killAgent()
	for _, name := range []string{"blog", "old"} {
		env.putRecord(env.editRecord(env.getRecord(name, 1), env.addUndeclaredObject))
	}
	env.commitFiles(files{"apps/old": deletedPath})
	env.startAgent()
	unblockPods()
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:superseded 2:deployed")
	env.assertNotFound("configmap/old")
	env.assertUndeclaredObjectWasNeverWritten()
	if runCount.Load() != 1 {
		t.Errorf("the migration ran %d times, expected once", runCount.Load())
	}
}
