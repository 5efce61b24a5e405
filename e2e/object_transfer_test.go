package e2e

import (
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestTransferredObjectSurvivesValidationErrorRestartAndRollbackOfTheDestination(t *testing.T) {
	env := newTestEnv(t)
	transferred := newConfigMap("transferred", "x")
	env.deployFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x"), transferred,
		newConfigMap("dropped", "x")), newManifestRelease("apps/destination", "", newConfigMap("destination", "x")))
	uid := env.getUID("configmap/transferred")

	env.commitFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x")),
		newManifestRelease("apps/destination", "timeuot: 1s", transferred))
	env.waitForSyncPhase(v1alpha1.Failed, "timeuot")
	env.waitForHistory("source", "1:superseded 2:deployed")
	env.killAgent()
	env.commitFiles(newManifestRelease("apps/destination", "timeout: 1s", transferred,
		newDeployment("destination", "image: missing")))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.waitForDeletion("configmap/dropped")
	env.assertField("configmap/transferred", ".metadata.uid", uid)

	env.deployFiles(newManifestRelease("apps/destination", "", newConfigMap("destination", "x")))
	env.assertNotFound("configmap/transferred")
}

func TestTransferredObjectSurvivesRetriedAndSupersededUpgradesOfTheDestination(t *testing.T) {
	env := newTestEnv(t)
	transferred := newConfigMap("transferred", "x")
	env.deployFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x"), transferred),
		newChartRelease("apps/destination", "", newConfigMap("destination", "x")))
	uid := env.getUID("configmap/transferred")
	env.commitFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x")),
		newChartRelease("apps/destination", "timeout: 1s", transferred, newDeployment("destination", "image: missing")))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.runCLI("retry", "destination")
	env.waitForHistory("destination", "1:superseded 2:failed 3:superseded 4:failed 5:deployed")
	env.assertField("configmap/transferred", ".metadata.uid", uid)

	env.commitFiles(newChartRelease("apps/destination", "timeout: 1h", transferred,
		newDeployment("destination", "image: missing")))
	env.waitForReleasePhase("destination", v1alpha1.Progressing, "ImagePullBackOff")
	env.commitFiles(newChartRelease("apps/destination", "", transferred, `{{ fail "broken" }}`))
	env.waitForHistory("destination", "1:superseded 2:failed 3:superseded 4:failed 5:superseded 6:failed 7:deployed")
	env.assertField("configmap/transferred", ".metadata.uid", uid)

	env.deployFiles(newChartRelease("apps/destination", "", newConfigMap("destination", "x")))
	env.waitForDeletion("configmap/transferred")
}

func TestTransferredObjectSurvivesAnEarlierValidationErrorOfTheDestination(t *testing.T) {
	env := newTestEnv(t)
	transferred := newConfigMap("transferred", "x")
	env.deployFiles(newManifestRelease("apps/source", "", newConfigMap("source", "x"), transferred),
		newManifestRelease("apps/destination", "", newConfigMap("destination", "x")))
	uid := env.getUID("configmap/transferred")
	env.commitFiles(newManifestRelease("apps/destination", "timeuot: 1s", newConfigMap("destination", "x")))
	env.waitForSyncPhase(v1alpha1.Failed, "timeuot")

	env.commitFiles(newManifestRelease("apps/source", "", newConfigMap("source", "x")),
		newManifestRelease("apps/destination", "timeuot: 1s", transferred))
	env.waitForHistory("source", "1:superseded 2:deployed")
	env.deployFiles(newManifestRelease("apps/destination", "", transferred))
	env.assertField("configmap/transferred", ".metadata.uid", uid)
}

func TestTransferredObjectSurvivesAFailedPreUpgradeHookOfTheDestination(t *testing.T) {
	env := newTestEnv(t)
	transferred := newConfigMap("transferred", "x")
	env.deployFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x"), transferred),
		newChartRelease("apps/destination", "", newConfigMap("destination", "x")))
	uid := env.getUID("configmap/transferred")
	unblockPods := env.blockPods("migrate")
	env.commitFiles(newManifestRelease("platform/source", "", newConfigMap("source", "x")),
		newChartRelease("apps/destination", "", transferred, newJob("migrate", "crash", "helm.sh/hook: pre-upgrade", "")))
	env.waitForObject("job/migrate")
	env.killAgent()
	env.startAgent()
	unblockPods()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.restartAgentOnNewCommit()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.deployFiles(newChartRelease("apps/destination", "", transferred))
	env.assertField("configmap/transferred", ".metadata.uid", uid)
}

func TestTransferredObjectSurvivesLaterUpgradesOfTheSource(t *testing.T) {
	env := newTestEnv(t)
	transferred := newConfigMap("transferred", "x")
	env.deployFiles(newManifestRelease("platform/source", "", newConfigMap("source", "one"), transferred),
		newChartRelease("apps/destination", "", newConfigMap("destination", "x")))
	uid := env.getUID("configmap/transferred")
	env.commitFiles(newManifestRelease("platform/source", "", newConfigMap("source", "two")),
		newChartRelease("apps/destination", "", transferred, `{{ fail "broken" }}`))
	env.waitForSyncPhase(v1alpha1.Failed, "broken")
	env.commitFiles(newManifestRelease("platform/source", "", newConfigMap("source", "three")))
	env.waitForHistory("source", "1:superseded 2:superseded 3:deployed")
	env.waitForReleasePhase("source", v1alpha1.Ready, "not pruned yet: configmap $ID/transferred")
	env.deployFiles(newChartRelease("apps/destination", "", transferred))
	env.assertField("configmap/transferred", ".metadata.uid", uid)
	env.waitUntilNoError(func() error { return checkContains(env.getReleaseStatus("source").Message, absent("not pruned")) })
}

func TestRollbackDeletesAddedObjectsWhileAnotherReleaseHasAValidationError(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x")))
	env.commitFiles(newManifestRelease("apps/other", "timeuot: 1s", newConfigMap("other", "x")),
		newManifestRelease("apps/shop", "timeout: 1s", newDeployment("added", "image: missing")))
	env.waitForReleasePhase("shop", v1alpha1.Failed, "rolled back")
	env.assertNotFound("deployment/added")
	env.assertField("configmap/shop", ".data.value", "x")
}

func TestObjectIsPrunedWhenItsTransferIsReverted(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/source", "", newConfigMap("source", "x"), newConfigMap("transferred", "x")),
		newManifestRelease("apps/destination", "", newConfigMap("destination", "x")))
	env.commitFiles(newManifestRelease("apps/source", "", newConfigMap("source", "x")),
		newManifestRelease("apps/destination", "paused: true", newConfigMap("transferred", "x")))
	env.waitForSyncPhase(v1alpha1.Waiting, "paused")
	env.waitForObject("configmap/transferred")
	env.deployFiles(newManifestRelease("apps/destination", "", newConfigMap("destination", "x")))
	env.assertNotFound("configmap/transferred")
	env.waitForHistory("source", "1:superseded 2:deployed")
}

func TestRevertedRenameTransfersObjectsBackToTheOriginalRelease(t *testing.T) {
	env := newTestEnv(t)
	shop := newManifestRelease("apps/shop", "", newDeployment("web", "image: app"))
	env.deployFiles(driftProbeRelease, shop)
	uid := env.getUID("deployment/web")
	env.commitFiles(newManifestRelease("apps/shop", "releaseName: store", newDeployment("web", "image: missing")))
	env.waitForField("deployment/web", imagePath, "missing")
	env.deployFiles(shop)
	env.waitForField("deployment/web", imagePath, "app")
	env.assertField("deployment/web", ".metadata.uid", uid)
}

func TestObjectKeepsItsUIDWhenItMovesBetweenReleasesInEitherOrder(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(directory string, names ...string) files {
		objects := []string{newConfigMap(strings.ReplaceAll(directory, "/", "-"), "x")}
		for _, name := range names {
			objects = append(objects, newConfigMap(name, directory))
		}
		return newManifestRelease(directory, "", objects...)
	}
	env.deployFiles(driftProbeRelease, newRelease("platform/early", "to-late"), newRelease("apps/late", "to-early"),
		newRelease("apps/removed", "inherited"))
	uids := map[string]string{}
	for _, name := range []string{"to-late", "to-early", "inherited"} {
		uids[name] = env.getUID("configmap/" + name)
	}
	env.deployFiles(newRelease("platform/early", "to-early"), newRelease("apps/late", "to-late", "inherited"),
		files{"apps/removed": deletedPath})
	for name, owner := range map[string]string{
		"to-late": "apps/late", "to-early": "platform/early", "inherited": "apps/late",
	} {
		env.assertField("configmap/"+name, ".metadata.uid", uids[name])
		env.assertField("configmap/"+name, ".data.value", owner)
	}
	env.assertNoWritesAcrossRestart()

	env.commitFiles(newRelease("apps/late", "to-late", "inherited", "to-early"))
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/to-early", "belongs to the release $ID/early")
	env.runKubectl("create", "configmap", "unmanaged", "--from-literal=value=manual-value")
	env.commitFiles(newRelease("apps/late", "to-late", "inherited", "unmanaged"))
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID/unmanaged", "is not owned by this release")
	env.deployFiles(newRelease("apps/late", "to-late", "inherited"))
	env.assertField("configmap/unmanaged", ".data.value", "manual-value")
}

func TestRenameInstallsTheNewReleaseBeforeUninstallingTheOldRelease(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", "extra: ["+newPVC("data")+"]"))
	claimUID := env.getUID("persistentvolumeclaim/data")
	unblockPods := env.blockPods("store")
	env.commitFiles(files{"apps/shop/release.yaml": "namespace: $ID\nchart: /charts/app\nreleaseName: store"})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment $ID/store")
	env.waitForObject("deployment/shop")
	unblockPods()
	env.waitForSyncReady()
	env.assertNotFound("deployment/shop")
	env.assertField("persistentvolumeclaim/data", ".metadata.uid", claimUID)
	env.assertField("persistentvolumeclaim/data", `.metadata.annotations.meta\.helm\.sh/release-name`, "store")
}

func TestNamespaceChangeInstallsANewReleaseAndRemovalOfTheOldPVCOwnerNeedsApproval(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/db", "", newConfigMap("db", "x"), newPVC("data")))
	claimUID := env.getUID("persistentvolumeclaim/data")
	env.commitFiles(files{"apps/db/release.yaml": "namespace: $ID-new"})
	env.waitForSyncPhase(v1alpha1.Waiting, "removal needs approval", "persistentvolumeclaim $ID/data", "remove: [db]")
	env.assertField("configmap/$ID-new/db", ".data.value", "x")
	env.assertField("configmap/db", ".data.value", "x")

	env.deployFiles(files{"cairn.yaml": "remove: [db]"})
	env.assertNotFound("configmap/db")
	env.assertField("configmap/$ID-new/db", ".data.value", "x")
	env.assertField("persistentvolumeclaim/data", ".metadata.uid", claimUID)
}
