package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

const claimSizePath = ".spec.resources.requests.storage"

func TestHeadlessServiceThatGetsAClusterIPIsRecreatedOrRejected(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(spec, serviceFields string) files {
		return newManifestRelease("apps/shop", "wait: false\n"+spec,
			"{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {"+serviceFields+" ports: [{port: 80}]}}")
	}
	env.deployFiles(newRelease("", "clusterIP: None,"))
	for _, serviceFields := range []string{"", "type: LoadBalancer,"} {
		env.commitFiles(newRelease("", serviceFields))
		env.waitForSyncPhase(v1alpha1.Failed, "rolled back", "service $ID/web", "spec.clusterIP", "recreate: true")
		env.deployFiles(newRelease("recreate: true", serviceFields))
		env.assertContains(env.getField("service/web", ".spec.clusterIP"), "10.")
		env.deployFiles(newRelease("recreate: true", "clusterIP: None,"))
		env.assertField("service/web", ".spec.clusterIP", "None")
	}
}

func TestStatefulSetPVCsAreExpandedWithTheirTemplateOrAWarningGivesTheCause(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(size, setting string) files {
		return newManifestRelease("apps/shop", "recreate: true", newStatefulSet("db", size, ""),
			newConfigMap("settings", setting))
	}
	env.deployFiles(newRelease("1Gi", "one"))
	env.waitForField("persistentvolumeclaim/data-db-0", ".status.phase", "Bound")
	env.deployFiles(newRelease("3Gi", "one"))
	env.assertField("persistentvolumeclaim/data-db-0", claimSizePath, "3Gi")
	env.assertContains(env.getWarnings("shop"), absent("not applied"))

	for _, setting := range []string{"one", "two"} {
		env.deployFiles(newRelease("2Gi", setting))
		env.assertContains(env.getWarnings("shop"), "statefulset $ID/db", "data-db-0 keeps its size")
	}
	env.deployFiles(newManifestRelease("apps/shop", "recreate: true",
		strings.Replace(newStatefulSet("db", "3Gi", ""), "ReadWriteOnce", "ReadWriteMany", 1)))
	env.assertContains(env.getWarnings("shop"), "data-db-0 keeps its spec.accessModes", absent("size"))
}

func TestValueThatTheServerDiscardsIsAWarningUntilItIsStored(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(affinity, policy, setting string) files {
		return newManifestRelease("apps/shop", "", newConfigMap("settings", setting),
			fmt.Sprintf(`{apiVersion: v1, kind: Service, metadata: {name: web},
  spec: {ports: [{port: 80}], sessionAffinity: %s, sessionAffinityConfig: {clientIP: {timeoutSeconds: 60}}, %s}}`,
				affinity, policy))
	}
	env.deployFiles(newRelease("ClientIP", "ipFamilyPolicy: PreferDualStack", "one"))
	for _, setting := range []string{"one", "two"} {
		env.deployFiles(newRelease("None", "", setting))
		env.assertContains(env.getWarnings("shop"), "not applied: spec.sessionAffinityConfig",
			"not applied: spec.ipFamilyPolicy")
	}
	env.deployFiles(newRelease("ClientIP", "ipFamilyPolicy: SingleStack", "two"))
	env.assertContains(env.getWarnings("shop"), absent("not applied"))
}

func TestExpandedPVCDoesNotBlockAChangeToOtherFields(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value string) files {
		newLabelledPVC := func(name string) string {
			return strings.Replace(newPVC(name), "{name: "+name, "{labels: {v: "+value+"}, name: "+name, 1)
		}
		return newManifestRelease("apps/shop", "", newLabelledPVC("automatic"), newLabelledPVC("manual"),
			newConfigMap("settings", value))
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	env.killAgent()
	for name, manager := range map[string]string{"automatic": "pvc-autoresizer", "manual": "kubectl-edit"} {
		env.waitForField("persistentvolumeclaim/"+name, ".status.phase", "Bound") // an unbound claim cannot be resized
		env.patchObject(manager, "persistentvolumeclaim/"+name, `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
		env.patchObject("csi-resizer", "persistentvolumeclaim/"+name, `{"status":{"capacity":{"storage":"2Gi"}}}`,
			"status")
	}
	env.deployFiles(newRelease("two"))
	for _, name := range []string{"automatic", "manual"} {
		env.assertField("persistentvolumeclaim/"+name, ".metadata.labels.v", "two")
		env.assertField("persistentvolumeclaim/"+name, claimSizePath, "2Gi")
	}
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "stuck persistentvolumeclaim "+env.id+"/manual", absent("automatic"))
	})
}

func TestDefaultedRollingUpdateDoesNotBlockAStatefulSetsChangeOfStrategy(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newStatefulSet("db", "1Gi", "")))
	env.deployFiles(newManifestRelease("apps/shop", "", newStatefulSet("db", "1Gi", "updateStrategy: {type: OnDelete},")))
	env.assertField("statefulset/db", ".spec.updateStrategy", `{"type":"OnDelete"}`)
	env.assertNoWritesAcrossRestart()
}
