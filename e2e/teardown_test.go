package e2e

import (
	"strings"
	"testing"
)

func TestTeardownUninstallsInReverseOrderResumesAndIgnoresOtherAgents(t *testing.T) {
	env := newTestEnv(t)
	otherEnv := newTestEnvOnCluster(t, sharedCluster)
	otherEnv.commitFiles(newManifestRelease("apps/db", "", newPVC("data")))
	otherEnv.runBootstrap()
	env.commitFiles(newManifestRelease("platform/base", "", newConfigMap("base", "ok")),
		newManifestRelease("apps/db", "", newConfigMap("db", "ok"), newPVC("files"), newStatefulSet("db", "1Gi", "")))
	key, _ := env.generateAgeKey("age.key")
	env.runBootstrap("--key-file", key)
	env.applyManifest(newPVC("unmanaged"))
	env.stopAgent()

	env.assertContains(env.runCLIExpectError("teardown"), "release $ID/db", "nothing was removed")
	env.assertField(agentDeploymentRef, ".spec.replicas", "1")

	env.patchObject("operator", "configmap/db", `{"metadata":{"finalizers":["example.test/slow"]}}`)
	env.assertCLITimesOut([]string{"teardown", "--yes"}, "example.test/slow", "run `cairn teardown` again")
	env.assertField("configmap/base", ".data.value", "ok")
	env.patchObject("operator", "configmap/db", removeFinalizersPatch)
	env.assertContains(env.runCLI("teardown", "--yes"), "Removed base.", "Removed the agent.", "$ID/files",
		"$ID/data-db-0", "secret $ID-cairn/cairn-keys")
	for _, ref := range []string{
		"configmap/base",
		agentDeploymentRef,
		"clusterrolebinding/cairn:$ID-cairn",
		"lease/$ID-cairn/cairn",
		"sync.cairn.dev/$ID-cairn/cairn",
	} {
		env.assertNotFound(ref)
	}
	env.getUID("persistentvolumeclaim/files")

	env.runProgram("yes\n", cairnBinary, "teardown", "--delete-data", "--namespace", env.agentNamespace())
	for _, ref := range []string{
		"persistentvolumeclaim/files", "persistentvolumeclaim/data-db-0", "secret/$ID-cairn/cairn-keys",
	} {
		env.assertNotFound(ref)
	}
	env.getUID("persistentvolumeclaim/unmanaged")
	otherEnv.getUID("persistentvolumeclaim/data")
	otherEnv.getUID("clusterrolebinding/cairn:$ID-cairn")
	otherEnv.deployFiles(driftProbeRelease)
}

func TestDeleteDataRetainsForeignVolumesAndVolumesBoundToForeignClaims(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(newManifestRelease("apps/db", "", newPV("own"), newPV("shared")))
	env.runBootstrap()
	env.stopAgent()
	env.applyManifest(newPV("unmanaged"))
	env.applyManifest(strings.Replace(newPVC("theirs"), "spec: {",
		"spec: {storageClassName: $ID, volumeName: $ID-shared, ", 1))
	env.waitForField("persistentvolume/$ID-shared", ".spec.claimRef.name", "theirs")

	env.assertContains(env.runCLI("teardown", "--yes", "--delete-data"), "Deleted persistentvolume $ID-own.",
		"persistentvolume $ID-shared")
	env.assertNotFound("persistentvolume/$ID-own")
	for _, ref := range []string{
		"persistentvolume/$ID-shared", "persistentvolume/$ID-unmanaged", "persistentvolumeclaim/theirs",
	} {
		env.assertField(ref, ".metadata.deletionTimestamp", "")
	}
}
