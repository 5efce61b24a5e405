package e2e

import (
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// newUnrelatedReleases returns count releases, so that the removal of other releases does not affect the majority and
// needs no approval.
func newUnrelatedReleases(count int) files {
	releases := files{}
	for i := range count {
		name := fmt.Sprintf("unrelated-%d", i)
		maps.Copy(releases, newManifestRelease("apps/"+name, "", newConfigMap(name, "x")))
	}
	return releases
}

func TestRemovalOfMostReleasesRequiresApproval(t *testing.T) {
	env := newTestEnv(t)
	releases := []files{driftProbeRelease}
	removal := files{}
	for i := range 4 {
		name := fmt.Sprintf("r%d", i)
		releases = append(releases, newManifestRelease("apps/"+name, "", newConfigMap(name, "x")))
		if i < 3 {
			removal["apps/"+name] = deletedPath
		}
	}
	env.deployFiles(releases...)
	env.commitFiles(removal)
	env.waitForSyncPhase(v1alpha1.Waiting, "more than half")
	env.commitFiles(files{"cairn.yaml": "remove: [r0]"})
	env.waitForHistory("r0", "")
	env.restartAgentOnNewCommit()
	env.waitForSyncPhase(v1alpha1.Waiting, "r1: removal needs approval")
	env.waitForDriftCorrection("r2", "x")
}

func TestStaleRemoveEntryDoesNotApproveALaterRemoval(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/db", "", newPVC("data"), newConfigMap("db", "x")),
		files{"cairn.yaml": "remove: [db]"})
	env.killAgent()
	env.commitFiles(files{"apps/db": deletedPath})
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Waiting, "removal needs approval", "delete that entry")
	env.commitFiles(files{"cairn.yaml": ""})
	env.waitForSyncPhase(v1alpha1.Waiting, "add `remove: [db]`")
	env.assertField("configmap/db", ".data.value", "x")
	env.deployFiles(files{"cairn.yaml": "remove: [db]"})
	env.assertNotFound("configmap/db")
}

func TestSourceChangeIsRejectedAfterTheSourceConfigMapIsDeleted(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease)
	const sourceConfigMapRef = "configmap/$ID-cairn/cairn-source"
	env.deleteObject(sourceConfigMapRef)
	env.waitForField(sourceConfigMapRef, ".data.cluster", "default")
	env.stopAgent()
	env.deleteObject(sourceConfigMapRef)
	output, err := env.runAgentOnce("--cluster", "other")
	if err == nil {
		t.Error("the agent started with another cluster name, expected an error")
	}
	env.assertContains(output, "--switch-source")
}

func TestPauseSurvivesDeletionOfTheReleaseObject(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "git")))
	const releaseRef = "release.cairn.dev/$ID-cairn/shop"
	const annotationPath = `.metadata.annotations.cairn\.dev/paused-until`
	env.runCLI("pause", "shop")
	env.waitForReleasePhase("shop", v1alpha1.Ready, "paused until")
	pausedUntil := env.getField(releaseRef, annotationPath)
	env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"value":"incident"}}`)

	env.deleteObject(releaseRef)
	env.waitForField(releaseRef, annotationPath, pausedUntil)
	env.killAgent()
	env.deleteObject(releaseRef)
	env.startAgent()
	env.waitForField(releaseRef, annotationPath, pausedUntil)
	env.waitForReleasePhase("shop", v1alpha1.Ready, "paused until")
	env.assertNoWrites(time.Now())
	env.assertField("configmap/shop", ".data.value", "incident")
	env.runCLI("resume", "shop")
	env.waitForField("configmap/shop", ".data.value", "git")
}

func TestRemovalOfManyOrAllReleasesRequiresApprovalForEach(t *testing.T) {
	env := newTestEnv(t)
	fileSets := []files{newManifestRelease("apps/last", "", newConfigMap("last", "x"))}
	removals := files{}
	for i := range 6 {
		name := fmt.Sprintf("r%d", i)
		fileSets = append(fileSets, newManifestRelease("apps/"+name, "", newConfigMap(name, "x")))
		removals["apps/"+name] = deletedPath
	}
	env.deployFiles(fileSets...)
	env.commitFiles(removals)
	env.waitForSyncPhase(v1alpha1.Waiting, "more than five")
	env.commitFiles(files{"cairn.yaml": "remove: [r0, r1]"})
	env.waitForDeletion("configmap/r1")
	env.waitForHistory("r0", "")
	env.restartAgentOnNewCommit()
	env.waitForSyncPhase(v1alpha1.Waiting, "r2: removal needs approval")
	env.waitForObject("configmap/r5")
	env.deployFiles(files{"cairn.yaml": "remove: [r2, r3, r4, r5]"})

	env.commitFiles(files{"apps": deletedPath})
	env.waitForSyncPhase(v1alpha1.Waiting, "all releases")
	env.waitForObject("configmap/last")
}

func TestRemovalOfFiveOfTenReleasesRequiresNoApproval(t *testing.T) {
	env := newTestEnv(t)
	fileSets := []files{driftProbeRelease, newUnrelatedReleases(4)}
	removals := files{}
	for i := range 5 {
		name := fmt.Sprintf("r%d", i)
		fileSets = append(fileSets, newManifestRelease("apps/"+name, "", newConfigMap(name, "x")))
		removals["apps/"+name] = deletedPath
	}
	env.deployFiles(fileSets...)
	env.deployFiles(removals)
	env.assertContains(env.runKubectl("get", "configmaps"), "canary", absent("r0"), absent("r4"))
}

func TestRemovalWithPVCsRequiresApprovalRetainsThemAndReinstallAdoptsThem(t *testing.T) {
	env := newTestEnv(t)
	directRelease := newManifestRelease("apps/direct", "", newPVC("direct"), newConfigMap("direct", "x"),
		"{apiVersion: v1, kind: Namespace, metadata: {name: $ID}}")
	env.deployFiles(driftProbeRelease, newUnrelatedReleases(2), directRelease,
		newManifestRelease("apps/set", "", newConfigMap("set", "x"),
			newStatefulSet("set", "1Gi", "persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete},")),
		newManifestRelease("apps/operated", "", newCRD("Widget", sizeProperty),
			newCustomResource("Widget", "db", "size: 1")))
	addOwnerReference := func(object, kind, name, uid string) string {
		return strings.Replace(object, "metadata: {",
			fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: %s, name: %s, uid: %s}], ", kind, name, uid), 1)
	}
	env.applyManifest(addOwnerReference(newConfigMap("middle", "x"), "$ID.example.test/v1, kind: Widget", "db",
		env.getUID(widgetRefPrefix+"db")))
	env.applyManifest(addOwnerReference(newPVC("operated"), "v1, kind: ConfigMap", "middle",
		env.getUID("configmap/middle")))
	protectedUIDs := map[string]string{}
	for _, ref := range []string{
		"persistentvolumeclaim/direct",
		"persistentvolumeclaim/data-set-0",
		"persistentvolumeclaim/operated",
		"namespace/$ID",
		widgetCRDRef,
	} {
		protectedUIDs[ref] = env.getUID(ref)
	}

	env.commitFiles(files{"apps/direct": deletedPath, "apps/set": deletedPath, "apps/operated": deletedPath})
	env.waitForSyncPhase(v1alpha1.Waiting, "removal needs approval")
	for _, name := range []string{"direct", "set", "operated"} {
		env.waitForReleasePhase(name, v1alpha1.Waiting, "persistentvolumeclaim $ID/", "remove: ["+name+"]")
	}
	env.deleteObject("configmap/direct")
	env.waitForObject("configmap/direct")

	// The restarted agent must report the PVC although it has never observed the StatefulSet.
	env.patchObject("operator", "configmap/set", `{"metadata":{"finalizers":["example.test/hold"]}}`)
	env.commitFiles(files{"cairn.yaml": "remove: [set]"})
	env.waitForReleasePhase("set", v1alpha1.Progressing, "example.test/hold")
	env.killAgent()
	env.patchObject("operator", "configmap/set", removeFinalizersPatch)
	env.deployFiles(files{"cairn.yaml": "remove: [direct, set, operated]"})
	env.assertNotFound("statefulset/set")
	env.assertNotFound(widgetRefPrefix + "db")
	env.assertContains(env.runCLI("status"), "retained objects", "persistentvolumeclaim $ID/data-set-0, of set",
		"namespace $ID, of direct")
	env.deployFiles(directRelease, files{"cairn.yaml": ""})
	// The garbage collector has processed the StatefulSet, and cannot delete a PVC that has no owner later.
	env.waitForDeletion("pod/set-0")
	for ref, uid := range protectedUIDs {
		env.assertField(ref, ".metadata.uid", uid)
		env.assertField(ref, ".metadata.ownerReferences[*].name", "")
		env.assertField(ref, ".metadata.deletionTimestamp", "")
	}
	env.patchObject("kubectl-edit", "persistentvolumeclaim/direct", `{"metadata":{"labels":{"added":"x"}}}`)
	env.waitForField("persistentvolumeclaim/direct", ".metadata.labels.added", "")
}

func TestHookPVCRequiresRemovalApprovalAndTheIncompleteUpgradeIsRolledBack(t *testing.T) {
	env := newTestEnv(t)
	hook := strings.Replace(newPVC("data"), "{name: data}", "{name: data, annotations: {helm.sh/hook: pre-install} }", 1)
	env.deployFiles(driftProbeRelease, newChartRelease("apps/db", "", hook, newDeployment("db", "image: db")))
	env.commitFiles(newChartRelease("apps/db", "timeout: 1h", hook, newDeployment("db", "image: missing")))
	env.waitForReleasePhase("db", v1alpha1.Progressing, "ImagePullBackOff")
	env.commitFiles(files{"apps/db": deletedPath})
	env.waitForHistory("db", "1:superseded 2:failed 3:deployed")
	env.waitForSyncPhase(v1alpha1.Waiting, "removal needs approval", "persistentvolumeclaim $ID/data")
	env.deleteObject("deployment/db")
	env.waitForField("deployment/db", imagePath, "db")

	env.deployFiles(files{"cairn.yaml": "remove: [db]"})
	env.assertNotFound("deployment/db")
	env.assertContains(env.runCLI("status"), "persistentvolumeclaim $ID/data, of db")
}
