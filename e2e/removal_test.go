package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestRemovalRunsInReverseOrderAndWaitsForFinalizersAcrossARestart(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newUnrelatedReleases(2),
		newManifestRelease("platform/operator", "", newCRD("Widget", sizeProperty),
			newDeployment("operator", "image: app"), newCustomResource("Widget", "own", "size: 1")),
		newAppRelease("apps/cache", "", ""), newManifestRelease("apps/bucket", "needs: [cache]\ntimeout: 2s",
			newCustomResource("Widget", "bucket", "size: 1")))
	crdUID := env.getUID(widgetCRDRef)
	for _, name := range []string{"own", "bucket"} {
		env.patchObject("operator", widgetRefPrefix+name, `{"metadata":{"finalizers":["example.test/cloud"]}}`)
	}
	unblockPods := env.blockPods("new")
	env.commitFiles(files{"platform/operator": deletedPath, "apps/cache": deletedPath, "apps/bucket": deletedPath},
		newAppRelease("apps/new", "", ""))
	env.waitForReleasePhase("bucket", v1alpha1.Waiting, "when all other releases of the commit are ready")
	env.assertField(widgetRefPrefix+"bucket", ".metadata.deletionTimestamp", "")
	unblockPods()
	env.waitUntilNoError(func() error {
		return checkContains(env.getReleaseStatus("bucket").Message, "finalizer example.test/cloud")
	})
	env.killAgent()
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "bucket failed: widget $ID/bucket is blocked by the finalizer")
	env.waitForReleasePhase("cache", v1alpha1.Waiting, "after bucket")
	env.waitForObject("configmap/cache")
	env.assertField(widgetRefPrefix+"own", ".metadata.deletionTimestamp", "")

	env.patchObject("operator", widgetRefPrefix+"bucket", removeFinalizersPatch)
	env.waitForReleasePhase("operator", v1alpha1.Progressing, "widget $ID/own is blocked by the finalizer")
	env.assertNotFound("configmap/cache")
	env.assertField("deployment/operator", ".metadata.deletionTimestamp", "")
	env.patchObject("operator", widgetRefPrefix+"own", removeFinalizersPatch)
	env.waitForSyncReady()
	env.assertContains(env.runKubectl("get", "pods,deployments"), absent("operator"), absent("cache"))
	env.assertField(widgetCRDRef, ".metadata.uid", crdUID)
	env.waitForHistory("operator", "")
	env.assertNotFound("release.cairn.dev/$ID-cairn/operator")
}

func TestUpgradesAndRollbacksDeleteNoProtectedKeptOrForeignObject(t *testing.T) {
	env := newTestEnv(t)
	keptConfigMap := strings.Replace(newConfigMap("marked", "x"), "{name: marked}",
		"{name: marked, annotations: {helm.sh/resource-policy: keep}}", 1)
	env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "x"), newConfigMap("dropped", "x"),
		newConfigMap("manually-annotated", "x"), keptConfigMap, newPVC("data"),
		newCRD("Widget", sizeProperty), "{apiVersion: v1, kind: Namespace, metadata: {name: $ID-extra}}"))
	env.runKubectl("annotate", "configmap/manually-annotated", "helm.sh/resource-policy=keep")
	// Simulate an operator that copies the labels and annotations of an owner to its dependent.
	env.applyManifest(`{apiVersion: v1, kind: ConfigMap,
  metadata: {name: child, labels: {app.kubernetes.io/managed-by: Helm},
  annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: $ID}}}`)
	env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "x")),
		files{"apps/shop/chart/crds/w.yaml": newCRD("Widget", sizeProperty)})
	env.commitFiles(newChartRelease("apps/shop", "timeout: 1s", newPVC("newer"), newDeployment("shop", "image: missing")))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertNotFound("configmap/dropped")
	env.assertNotFound("deployment/shop")
	env.deployFiles(driftProbeRelease, newChartRelease("apps/shop", "", newConfigMap("shop", "x")))
	env.deployFiles(files{"apps/shop": deletedPath})
	env.assertNotFound("configmap/shop")
	for _, ref := range []string{
		"configmap/marked",
		"configmap/manually-annotated",
		"configmap/child",
		"persistentvolumeclaim/data",
		"persistentvolumeclaim/newer",
		widgetCRDRef,
		"namespace/$ID-extra",
	} {
		env.assertField(ref, ".metadata.deletionTimestamp", "")
	}
}

func TestDeleteHooksRunAndARestoredSpecCancelsTheUninstall(t *testing.T) {
	env := newTestEnv(t)
	getTrace := env.traceJobs("cleanup", "shop")
	shop := newChartRelease("apps/shop", "", newConfigMap("shop", "x"),
		newJob("cleanup-pre", "job", "helm.sh/hook: pre-delete", ""),
		newJob("cleanup-post", "job", "helm.sh/hook: post-delete", ""))
	env.deployFiles(driftProbeRelease, shop)
	env.patchObject("operator", "configmap/shop", `{"metadata":{"finalizers":["example.test/hold"]}}`)
	env.commitFiles(files{"apps/shop": deletedPath})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "finalizer")
	env.killAgent()
	env.waitForHistory("shop", "1:uninstalling")
	env.commitFiles(shop)
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "being deleted")
	env.patchObject("operator", "configmap/shop", removeFinalizersPatch)
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:uninstalled 2:deployed")

	env.deployFiles(files{"apps/shop": deletedPath})
	const expected = "cleanup-pre=x cleanup-pre=x cleanup-post=(absent)"
	if actual := getTrace(); actual != expected {
		t.Errorf("the hooks ran as %s, expected %s", actual, expected)
	}
}

func TestInvalidCommitBlocksAPendingRemoval(t *testing.T) {
	env := newTestEnv(t)
	oldRelease := newManifestRelease("apps/old", "", newConfigMap("old", "x"))
	env.deployFiles(appChart, driftProbeRelease, oldRelease)
	unblockPods := env.blockPods("shop")
	env.commitFiles(files{"apps/old": deletedPath}, newAppRelease("apps/shop", "", ""))
	env.waitForReleasePhase("old", v1alpha1.Waiting)
	env.commitFiles(oldRelease, files{"cairn.yaml": "tiers: 3"})
	env.waitForSyncPhase(v1alpha1.Failed, "refused")
	unblockPods()
	env.waitForReleasePhase("shop", v1alpha1.Ready)
	env.assertNoWrites(time.Now())
	env.waitForHistory("old", "1:deployed")
}

func TestNamespaceOwnedByACustomResourceIsRetainedWithItsPVCs(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/team", "",
		strings.Replace(newCRD("Widget", sizeProperty), "Namespaced", "Cluster", 1),
		newCustomResource("Widget", "team", "size: 1")))
	env.applyManifest(fmt.Sprintf("{apiVersion: v1, kind: Namespace, metadata: {name: $ID-team, "+
		"ownerReferences: [{apiVersion: $ID.example.test/v1, kind: Widget, name: team, uid: %s}]}}",
		env.getUID(widgetRefPrefix+"team")))
	env.applyManifest(newPVC("data"), "-n", "$ID-team")
	env.commitFiles(files{"apps/team": deletedPath})
	env.waitForSyncPhase(v1alpha1.Waiting, "removal needs approval", "$ID-team/data")
	env.deployFiles(files{"cairn.yaml": "remove: [team]"})
	env.assertField("namespace/$ID-team", ".metadata.ownerReferences", "")
	env.assertField("namespace/$ID-team", ".status.phase", "Active")
}

func TestObjectAdoptedByAnotherReleaseIsNotDeletedByItsPreviousOwner(t *testing.T) {
	env := newTestEnv(t)
	transferred := []string{newConfigMap("dropped", "x"), newConfigMap("uninstalled", "x")}
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "x"), transferred[0]),
		newManifestRelease("apps/blog", "", newConfigMap("blog", "x"), transferred[1]))
	env.killAgent()
	env.writeFiles(newChartRelease("theirs", "", transferred...))
	env.runHelm("install", "theirs", env.tempDir+"/theirs/chart", "--take-ownership")
	droppedUID, uninstalledUID := env.getUID("configmap/dropped"), env.getUID("configmap/uninstalled")

	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x")), files{"apps/blog": deletedPath})
	env.waitForHistory("shop", "1:superseded 2:deployed")
	env.assertNotFound("configmap/blog")
	env.assertField("configmap/dropped", ".metadata.uid", droppedUID)
	env.assertField("configmap/uninstalled", ".metadata.uid", uninstalledUID)
}

func TestPersistentVolumeSurvivesUpgradeAndUninstall(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease,
		newManifestRelease("apps/db", "", newConfigMap("db", "x"), newPV("dropped"), newPV("kept")))
	env.deployFiles(newManifestRelease("apps/db", "", newConfigMap("db", "x"), newPV("kept")))
	env.deployFiles(files{"apps/db": deletedPath, "cairn.yaml": "remove: [db]"})
	env.assertNotFound("configmap/db")
	for _, name := range []string{"dropped", "kept"} {
		env.assertField("persistentvolume/$ID-"+name, ".metadata.deletionTimestamp", "")
		env.assertContains(env.runCLI("status"), "persistentvolume $ID-"+name)
	}
}

func TestRemovedTierAndFreezeUninstallNothingAndClusterExclusionUninstalls(t *testing.T) {
	env := newTestEnv(t)
	newBaseRelease := func(spec string) files {
		return newManifestRelease("platform/base", spec, newConfigMap("base", "x"))
	}
	env.deployFiles(driftProbeRelease, newBaseRelease(""), files{"clusters/default.yaml": "", "clusters/dev.yaml": ""})
	since := time.Now()
	env.commitFiles(files{"cairn.yaml": "tiers: [crds, renamed, apps]"})
	env.waitForSyncPhase(v1alpha1.Failed, "platform/base/release.yaml", "outside every tier")
	env.commitFiles(files{"cairn.yaml": ""}, newBaseRelease("only: [dev]"), permanentFreeze)
	env.waitForSyncPhase(v1alpha1.Waiting, "base", "window")
	env.assertNoWrites(since)

	env.deployFiles(files{"clusters/default.yaml": ""})
	env.assertNotFound("configmap/base")
	env.waitForHistory("base", "")
}

func TestPVCsSurvivePruningOrRecreationOfTheirOwner(t *testing.T) {
	env := newTestEnv(t)
	newImmutableConfigMap := func(value string) string { return "{immutable: true, " + newConfigMap("fixed", value)[1:] }
	env.deployFiles(newManifestRelease("apps/db", "", newImmutableConfigMap("one"),
		newStatefulSet("set", "1Gi", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},")))
	owner := fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: fixed, uid: %s}], ",
		env.getUID("configmap/fixed"))
	env.applyManifest(strings.Replace(newPVC("owned"), "metadata: {", owner, 1))
	env.deployFiles(newManifestRelease("apps/db", "recreate: true", newImmutableConfigMap("two")))
	env.waitForDeletion("pod/set-0")
	env.assertField("configmap/fixed", ".data.value", "two")
	for _, ref := range []string{"persistentvolumeclaim/data-set-0", "persistentvolumeclaim/owned"} {
		env.assertField(ref, ".metadata.ownerReferences[*].name", "")
		env.assertField(ref, ".metadata.deletionTimestamp", "")
	}
}

func TestIncompleteUpgradeIsRolledBackWhileItsRemovalIsBlocked(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("platform/db", "", newDeployment("db", "image: db")),
		newManifestRelease("apps/shop", "", newPVC("data")))
	env.commitFiles(newManifestRelease("platform/db", "timeout: 1h", newDeployment("db", "image: missing")))
	env.waitForReleasePhase("db", v1alpha1.Progressing, "ImagePullBackOff")
	env.commitFiles(files{"platform/db": deletedPath, "apps/shop": deletedPath})
	env.waitForHistory("db", "1:superseded 2:failed 3:deployed")
	env.waitForReleasePhase("db", v1alpha1.Waiting, "will be uninstalled after shop")
	env.assertField("deployment/db", imagePath, "db")
	env.deployFiles(files{"cairn.yaml": "remove: [shop]"})
	env.assertNotFound("deployment/db")
}

func TestUnblockedRemovalDoesNotWaitForARollback(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("platform/db", "timeout: 1h", newConfigMap("db", "old"),
		newDeployment("db", "image: db")), newManifestRelease("apps/shop", "", newPVC("data")))
	var wasRejected atomic.Bool
	env.applyManifest(env.startAdmissionWebhook("apps", "deployments", func(object []byte) (string, bool) {
		isRollback := strings.Contains(string(object), `"image":"db"`)
		if isRollback {
			wasRejected.Store(true)
		}
		return "", !isRollback
	}))
	env.waitForRejection("failed calling webhook", "label", "deployment/db", "a=b")
	env.commitFiles(newManifestRelease("platform/db", "timeout: 1h", newConfigMap("db", "new"),
		newDeployment("db", "image: missing")))
	env.waitForReleasePhase("db", v1alpha1.Progressing, "ImagePullBackOff")
	wasRejected.Store(false)
	env.commitFiles(files{"platform/db": deletedPath, "apps/shop": deletedPath})
	env.waitUntil("the webhook has rejected the rollback", wasRejected.Load)
	env.deployFiles(files{"cairn.yaml": "remove: [shop]"})
	env.assertNotFound("deployment/db")
}

func TestPausedReleaseIsUnchangedWhileItsReleaseFileIsMisnamed(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/db", "", newDeployment("db", "image: db")))
	env.commitFiles(newManifestRelease("apps/db", "timeout: 1h", newDeployment("db", "image: missing")))
	env.waitForReleasePhase("db", v1alpha1.Progressing, "ImagePullBackOff")
	env.commitFiles(files{"apps/db/release.yaml": "namespace: $ID\npaused: true"})
	env.waitForSyncPhase(v1alpha1.Waiting, "paused")
	env.commitFiles(files{"apps/db/release.yaml": deletedPath, "apps/db/Release.yaml": "namespace: $ID\npaused: true"})
	env.waitForSyncPhase(v1alpha1.Failed, "apps/db/")
	env.assertNoWrites(time.Now())
	env.waitForHistory("db", "1:deployed 2:failed")
}
