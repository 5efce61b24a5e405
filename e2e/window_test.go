package e2e

import (
	"fmt"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestChangeOutsideAWindowReportsTheOpeningTimeAndStartsAutomatically(t *testing.T) {
	env := newForgeTestEnv(t)
	newOperator := func(value string) files {
		return newManifestRelease("platform/operator", "", newConfigMap("operator", value))
	}
	newShop := func(value string) files { return newManifestRelease("apps/shop", "", newConfigMap("shop", value)) }
	newDailySchedule := func(key string, start time.Time, duration time.Duration) files {
		tokyoStart := start.In(time.FixedZone("", 9*60*60))
		return files{
			"clusters/default.yaml": fmt.Sprintf("%s: [{tiers: [platform], cron: %d %d * * *, for: %s, timezone: Asia/Tokyo}]",
				key, tokyoStart.Minute(), tokyoStart.Hour(), duration),
		}
	}
	env.deployFiles(newOperator("one"), newShop("one"))

	openTime := time.Now().UTC().Add(3 * time.Hour).Truncate(time.Minute)
	waitingCommit := env.commitFiles(newDailySchedule("windows", openTime, time.Hour), newOperator("two"))
	env.waitForSyncPhase(v1alpha1.Waiting,
		"operator: outside the deployment window; changes can start on "+openTime.Format("Mon 2006-01-02 15:04 UTC"))
	env.waitForCommitStatus(waitingCommit, "pending", openTime.Format("15:04 UTC"))

	env.patchObject("kubectl-edit", "configmap/operator", `{"data":{"value":"manual-edit"}}`)
	env.waitForField("configmap/operator", ".data.value", "one")
	env.commitFiles(newShop("hotfix"))
	env.waitForField("configmap/shop", ".data.value", "hotfix")
	env.waitForSyncPhase(v1alpha1.Waiting, "operator")

	// The end of the freeze is the test input. If the agent reads the commit after that time, the test still passes.
	since := time.Now()
	freezeStart := since.Truncate(time.Minute)
	freezeEnd := since.Truncate(time.Second).Add(5 * time.Second)
	env.deployFiles(newDailySchedule("freezes", freezeStart, freezeEnd.Sub(freezeStart)))
	env.assertField("configmap/operator", ".data.value", "two")
	for _, request := range env.listWrites(since) {
		if request.Name == "operator" && request.ReceivedTime.Before(freezeEnd) {
			t.Errorf("the change began at %s, expected no earlier than the end of the freeze at %s", request.ReceivedTime, freezeEnd)
		}
	}
	env.waitForCommitStatus(waitingCommit, "success superseded by "+env.head[:7])

	env.commitFiles(files{"clusters/default.yaml": `freezes: [{cron: "0 0 30 2 *", for: 1h}]`})
	env.waitForCommitStatus(env.head, "failure refused: clusters/default.yaml:1: ")
}

func TestCRDsAreCreatedFirstWhenAFreezeEnds(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(permanentFreeze,
		newManifestRelease("platform/user", "", newCustomResource("Widget", "w", "size: 1")),
		newManifestRelease("apps/definer", "", newCRD("Widget", sizeProperty)))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Waiting, "window")
	env.assertNotFound(widgetCRDRef)
	env.deployFiles(files{"clusters/default.yaml": ""})
}

func TestSupersededUpgradeIsRolledBackWhenTheNextUpgradeIsFrozen(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""))
	env.commitFiles(files{"apps/shop/values.yaml": "image: missing"})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment")
	env.commitFiles(files{"apps/shop/values.yaml": "image: app:3"}, permanentFreeze)
	env.waitForHistory("shop", "1:superseded 2:failed 3:deployed")
	env.waitForSyncPhase(v1alpha1.Waiting, "window")
	env.assertField("deployment/shop", imagePath, "app:1")
}

func TestSupersededUpgradeIsRolledBackWhenTheNextUpgradeFailsToRender(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/shop", "", newDeployment("shop", "image: app")))
	env.commitFiles(newChartRelease("apps/shop", "", newDeployment("shop", "image: missing")))
	env.waitForField("deployment/shop", imagePath, "missing")
	env.commitFiles(newChartRelease("apps/shop", "", `{{ fail "broken" }}`))
	env.waitForHistory("shop", "1:superseded 2:failed 3:deployed")
	env.waitForSyncPhase(v1alpha1.Failed, "broken")
	env.assertField("deployment/shop", imagePath, "app")
}

func TestFreezeBlocksPruningAndUninstalls(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "x"),
		newConfigMap("dropped", "x")), newManifestRelease("platform/old", "", newConfigMap("old", "x")))
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x")),
		newManifestRelease("apps/typo", "timeuot: 1s", newConfigMap("typo", "x")))
	env.waitForHistory("shop", "1:superseded 2:deployed")

	// This commit fixes the validation error that deferred pruning, and removes a release together with its tier.
	env.commitFiles(permanentFreeze,
		files{"apps/typo": deletedPath, "platform/old": deletedPath, "cairn.yaml": "tiers: [apps]"})
	env.waitForSyncPhase(v1alpha1.Waiting, "old: no change can start")
	env.waitForDriftProbeCorrection()
	env.assertField("configmap/dropped", ".data.value", "x")
	env.assertField("configmap/old", ".data.value", "x")
	env.deployFiles(files{"clusters/default.yaml": ""})
	env.assertNotFound("configmap/dropped")
	env.assertNotFound("configmap/old")
}
