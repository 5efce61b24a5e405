package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestInstallsAndUpgradesWaitForEarlierTiersAndDependencies(t *testing.T) {
	env := newTestEnv(t)
	for _, version := range []string{"1", "2"} {
		previousImage := map[string]string{"1": notFoundValue, "2": "app:1"}[version]
		unblockOperator, unblockDatabase := env.blockPods("operator"), env.blockPods("database")
		values := "image: app:" + version
		env.commitFiles(appChart, newAppRelease("platform/operator", "", values),
			newAppRelease("apps/database", "", values),
			newAppRelease("apps/shop", "needs: [database]", values), newAppRelease("apps/blog", "", values))
		if env.agentCmd == nil {
			env.startAgent()
		}
		env.waitForSyncPhase(v1alpha1.Progressing, "platform 0/1: waiting for operator")
		env.waitForReleasePhase("blog", v1alpha1.Waiting, "platform")
		env.assertField("deployment/blog", imagePath, previousImage)

		unblockOperator()
		env.waitForReleasePhase("blog", v1alpha1.Ready)
		env.waitForReleasePhase("shop", v1alpha1.Waiting, "waiting for database")
		env.assertField("deployment/shop", imagePath, previousImage)

		unblockDatabase()
		env.waitForSyncReady()
		env.assertField("deployment/shop", imagePath, "app:"+version)
	}
}

func TestFailedChangeBlocksItsDependentsButNotALaterHotfix(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("platform/operator", "", ""), newAppRelease("apps/shop", "", ""),
		newAppRelease("apps/blog", "", ""), newAppRelease("apps/client", "needs: [operator]", ""))
	env.commitFiles(newAppRelease("platform/operator", "timeout: 2s", "image: missing"),
		files{"apps/shop/values.yaml": "message: with the operator"})
	env.waitForSyncPhase(v1alpha1.Failed, "operator rolled back")

	env.commitFiles(files{"apps/blog/values.yaml": "message: hotfix", "apps/client/values.yaml": "message: later"},
		newAppRelease("apps/new", "", ""))
	env.waitForField("configmap/blog", ".data.value", "hotfix")
	for _, round := range []string{"before", "after a restart"} {
		env.waitForSyncPhase(v1alpha1.Failed, "operator rolled back")
		for _, name := range []string{"shop", "client", "new"} {
			env.waitForReleasePhase(name, v1alpha1.Waiting, "operator, which is stalled")
		}
		env.assertField("configmap/shop", ".data.value", "default")
		env.assertField("configmap/client", ".data.value", "default")
		env.assertNotFound("configmap/new")
		if round == "before" {
			env.restartAgentOnNewCommit()
		}
	}
	env.deployFiles(newAppRelease("platform/operator", "", "image: app:2"))
	env.assertField("configmap/shop", ".data.value", "with the operator")
	env.waitForObject("configmap/new")
}

func TestHotfixPushedDuringAnEarlierRolloutStartsWhenThatFailsEvenAfterARestart(t *testing.T) {
	env := newTestEnv(t)
	// A variable that is read from a cluster object has no value when the agent starts. The agent must not treat the
	// pending change of shop as a new change for that reason.
	env.deployFiles(appChart, newAppRelease("platform/operator", "", ""), newAppRelease("apps/blog", "", ""),
		newAppRelease("apps/shop", "vars: {name: {from: configmap/$ID/operator, path: '{.data.value}'}}",
			"message: ${vars.name}"))
	job, failJob := env.newBlockedJob("migration")
	env.commitFiles(files{"platform/operator/manifests/job.yaml": job, "apps/shop/values.yaml": "message: new ${vars.name}"})
	env.waitForObject("job/migration")
	env.commitFiles(files{"apps/blog/values.yaml": "message: hotfix"})
	for _, name := range []string{"shop", "blog"} {
		env.waitForReleasePhase(name, v1alpha1.Waiting, "waiting for the tier platform")
	}
	env.waitForReleasePhase("operator", v1alpha1.Progressing)

	env.stopAgent()
	env.startAgent()
	failJob()
	env.waitForField("configmap/blog", ".data.value", "hotfix")
	env.waitForSyncPhase(v1alpha1.Failed, "operator rolled back")
	env.waitForReleasePhase("shop", v1alpha1.Waiting, "operator, which is stalled")
	env.assertField("configmap/shop", ".data.value", "default")
}

func TestChangeToAnInvalidReleaseBlocksTheRestOfItsCommit(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("platform/operator", "", ""), newAppRelease("apps/shop", "", ""))
	env.commitFiles(newAppRelease("platform/operator", "timeuot: 1s", ""))
	env.waitForSyncPhase(v1alpha1.Failed, "timeuot")

	// The validation error of operator stays the same.
	env.commitFiles(files{"platform/operator/values.yaml": "message: new", "apps/shop/values.yaml": "message: new"})
	env.waitForSyncPhase(v1alpha1.Failed, "timeuot")
	env.waitForReleasePhase("shop", v1alpha1.Waiting, "operator, which is stalled")
	env.assertField("configmap/shop", ".data.value", "default")

	env.commitFiles(files{"apps/shop/values.yaml": "message: hotfix"})
	env.waitForField("configmap/shop", ".data.value", "hotfix")
}

func TestRepeatedlySupersededUpgradesKeepTheHistoryLimit(t *testing.T) {
	const maxHistory = 10
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
	for i := range maxHistory + 3 {
		image := fmt.Sprint("missing:", i)
		env.commitFiles(newAppRelease("apps/shop", "", "image: "+image))
		env.waitForField("deployment/shop", imagePath, image)
	}
	history := env.getHistory("shop")
	if len(strings.Fields(history)) != maxHistory {
		t.Errorf("the history is %q, expected %d revisions", history, maxHistory)
	}
	env.assertContains(history, "1:deployed")
}

func TestPausedOrFrozenChangeBlocksItsDependentsAndItsOwnCRDs(t *testing.T) {
	for name, blockingChange := range map[string]files{
		"paused": {"platform/operator/release.yaml": "namespace: $ID\npaused: true"},
		"frozen": {"clusters/default.yaml": "freezes: [{tiers: [platform], cron: '* * * * *', for: 1h}]"},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			newRelease := func(name, value string) files {
				return newManifestRelease("apps/"+name, "", newConfigMap(name, value))
			}
			upgradedOperator := newManifestRelease("platform/operator", "",
				newCRD("Widget", sizeProperty+", colour: {type: string} "))
			env.deployFiles(newManifestRelease("platform/operator", "", newCRD("Widget", sizeProperty)),
				newRelease("shop", "one"), newRelease("blog", "one"))
			env.commitFiles(upgradedOperator, blockingChange, newRelease("shop", "two"))
			env.waitForSyncPhase(v1alpha1.Waiting, "operator")
			env.commitFiles(newRelease("blog", "hotfix"), newRelease("new", "one"))
			env.waitForSyncPhase(v1alpha1.Waiting, "operator")
			env.assertField("configmap/blog", ".data.value", "hotfix")
			env.assertField("configmap/shop", ".data.value", "one")
			env.assertNotFound("configmap/new")
			env.assertField(widgetCRDRef, colourPath, "")

			env.deployFiles(upgradedOperator, files{"clusters/default.yaml": ""})
			env.assertField(widgetCRDRef, colourPath, "string")
			env.assertField("configmap/shop", ".data.value", "two")
		})
	}
}

func TestReadinessWaitsDoNotCountAgainstTheConcurrencyLimit(t *testing.T) {
	env := newTestEnv(t)
	// This count exceeds the agent's concurrency limit.
	const releaseCount = 40
	fileSets := []files{newManifestRelease("crds/widgets", "", readyConditionCRD)}
	for i := range releaseCount {
		name := fmt.Sprint("r", i)
		fileSets = append(fileSets, newManifestRelease("apps/"+name, "", newCustomResource("Widget", name, "size: 1")))
	}
	env.commitFiles(fileSets...)
	env.startAgent()
	for i := range releaseCount {
		env.waitForReleasePhase(fmt.Sprint("r", i), v1alpha1.Progressing, "no Ready condition yet")
	}
}
