package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
)

// An addition is a field of a live object that git does not declare.

func TestManualEditsAreCorrectedWithoutANewRevision(t *testing.T) {
	editWithKubectl := func(args ...string) func(*testEnv) { return func(env *testEnv) { env.runKubectl(args...) } }
	editWithPatch := func(manager, ref, patch string, subresource ...string) func(*testEnv) {
		return func(env *testEnv) { env.patchObject(manager, ref, patch, subresource...) }
	}
	type manualEdit struct {
		ref   string
		apply func(*testEnv)
	}
	const deploymentRef = "deployment/shop"
	for name, edits := range map[string][]manualEdit{
		"scaling": {
			{deploymentRef, editWithKubectl("scale", deploymentRef, "--replicas=0")},
			{deploymentRef, editWithPatch("some-dashboard", deploymentRef, `{"spec":{"replicas":1}}`, "scale")},
			{deploymentRef, editWithPatch("kube-controller-manager", deploymentRef, `{"spec":{"replicas":5}}`, "scale")},
			{deploymentRef, editWithPatch("cairn", deploymentRef, `{"spec":{"replicas":3}}`, "scale")},
		},
		"additions": {
			{deploymentRef, editWithKubectl("set", "env", deploymentRef, "DEBUG=1")},
			{
				deploymentRef,
				editWithKubectl("patch", deploymentRef,
					"-p", `{"spec":{"template":{"spec":{"containers":[{"name":"extra","image":"extra"}]}}}}`),
			},
			{
				deploymentRef,
				editWithKubectl("patch", deploymentRef,
					"-p", `{"spec":{"revisionHistoryLimit":1,"strategy":{"type":"Recreate","rollingUpdate":null}}}`),
			},
			{deploymentRef, editWithKubectl("set", "resources", deploymentRef, "--requests=cpu=2", "--limits=cpu=3")},
			{"service/shop", editWithKubectl("label", "service/shop", "added=yes")},
			{"service/shop", editWithKubectl("patch", "service/shop", "-p", `{"spec":{"type":"NodePort"}}`)},
			{
				"configmap/shop",
				editWithPatch("k9s", "configmap/shop", `{"data":{"added":"x"},"metadata":{"annotations":{"added":"x"}}}`),
			},
		},
		"changes and removals": {
			{deploymentRef, editWithKubectl("set", "image", deploymentRef, "app=app:9")},
			{deploymentRef, editWithKubectl("set", "env", deploymentRef, "KEPT-")},
			{deploymentRef, editWithKubectl("label", deploymentRef, "app-")},
			{
				"service/shop",
				editWithPatch("kubectl-edit", "service/shop", `{"spec":{"ports":[{"name":"http","port":81}]}}`),
			},
			{
				"service/shop",
				editWithPatch("unknown-script", "service/shop", `{"spec":{"ports":[{"name":"http","port":82}]}}`),
			},
			{"service/shop", editWithPatch("kubectl-edit", "service/shop", `{"spec":{"selector":{"extra":"x"}}}`)},
			{
				"service/shop",
				editWithPatch("unknown-script", "service/shop", `{"spec":{"selector":{"app":"other","extra":"x"}}}`),
			},
			{"configmap/shop", editWithPatch("unknown-script", "configmap/shop", `{"data":null}`)},
			{
				"configmap/shop",
				editWithPatch("unknown-script", "configmap/shop",
					`{"metadata":{"managedFields":[{}]},"data":{"value":"x"}}`),
			},
			{"configmap/shop", func(env *testEnv) {
				env.waitForField("configmap/shop", ".metadata.managedFields[0].manager", "cairn")
				env.patchObject("kubectl-edit", "configmap/shop",
					`{"data":{"added":"after the managed fields were cleared"}}`)
			}},
		},
		"ownership metadata and deletions": {
			{"configmap/shop", editWithKubectl("label", "configmap/shop", "app.kubernetes.io/managed-by-")},
			{"configmap/shop", editWithKubectl("annotate", "configmap/shop", "meta.helm.sh/release-name-")},
			{
				"configmap/shop",
				editWithKubectl("annotate", "configmap/shop", "--overwrite", "meta.helm.sh/release-name=other"),
			},
			{"service/shop", editWithKubectl("delete", "--wait=false", "service/shop")},
			{deploymentRef, editWithKubectl("delete", "--wait=false", "--cascade=foreground", deploymentRef)},
		},
		"other kinds and namespaces": {
			{
				widgetRefPrefix + "w",
				editWithPatch("kubectl-edit", widgetRefPrefix+"w", `{"spec":{"size":7,"colour":"red"}}`),
			},
			{widgetRefPrefix + "w", func(env *testEnv) { env.deleteObject(widgetRefPrefix + "w") }},
			{widgetCRDRef, editWithPatch("kubectl-edit", widgetCRDRef, `{"spec":{"names":{"shortNames":["wg"]}}}`)},
			{
				"clusterrole/$ID",
				editWithPatch("kubectl-edit", "clusterrole/$ID",
					`{"rules":[{"apiGroups":["*"],"resources":["*"],"verbs":["*"]}]}`),
			},
			{"configmap/default/$ID", func(env *testEnv) { env.deleteObject("configmap/default/$ID") }},
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", "replicas: 2\nenv: {KEPT: x}"),
				newManifestRelease("apps/other", "",
					newCRD("Widget", sizeProperty+", colour: {type: string} "),
					newCustomResource("Widget", "w", "size: 1"),
					"{apiVersion: v1, kind: ConfigMap, metadata: {name: $ID, namespace: default}}",
					"{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID}, "+
						"rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}"))
			env.repo.SetDown(true)
			for _, edit := range edits {
				original := env.getObject(edit.ref)
				edit.apply(env)
				env.waitUntilNoError(func() error {
					// Every timestamp ends with "Z", so this check passes unless the object is terminating.
					return checkContains(env.getField(edit.ref, ".metadata.deletionTimestamp"), absent("Z"))
				})
				env.waitForRestoredObject(edit.ref, original)
			}
			env.assertNoWrites(time.Now())
			env.waitForHistory("shop", "1:deployed")
			env.waitForHistory("other", "1:deployed")
		})
	}
}

func TestDriftCorrectionSendsOneRequestForAChangeAndTwoForAnAddition(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "ok")))
	original := env.getObject("configmap/shop")
	for patch, expected := range map[string]string{
		`{"data":{"value":"x"}}`: "patch",
		`{"data":{"added":"x"}}`: "patch patch",
	} {
		since := time.Now()
		env.assertNoWrites(since)
		env.patchObject("kubectl-edit", "configmap/shop", patch)
		env.waitForRestoredObject("configmap/shop", original)
		env.assertNoWrites(time.Now())
		var verbs []string
		for _, request := range env.listRequests(since) {
			if request.Resource == "configmaps" && request.Name == "shop" {
				verbs = append(verbs, request.Verb)
			}
		}
		if actual := strings.Join(verbs, " "); actual != expected {
			t.Errorf("correcting %s took the requests %q, expected %q", patch, actual, expected)
		}
		managers := env.getField("configmap/shop", ".metadata.managedFields[*].manager")
		if strings.Contains(managers, "kubectl") {
			t.Errorf("after correcting %s, the field managers are %s, expected no kubectl manager", patch, managers)
		}
	}
}

func TestWritesConcurrentWithDriftCorrectionAreNeitherLostNorReportedAsCorrected(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "",
		`{apiVersion: v1, kind: Secret, metadata: {name: shop}, data: {value: `+encodeBase64("ok")+`, certificate: ""}}`))
	// The webhook sends the next of these writes during each correction, so that the correction conflicts.
	concurrentWrites := make(chan func() error, 2)
	concurrentWrites <- func() error {
		return env.tryPatchObject("kubectl-edit", "secret/shop", `{"stringData":{"added":"x"}}`)
	}
	concurrentWrites <- func() error {
		return env.tryPatchObject("issuer", "secret/shop", `{"stringData":{"certificate":"issued"}}`)
	}
	var wasCalled atomic.Bool
	env.applyManifest(env.startAdmissionWebhook("", "secrets", func(object []byte) (string, bool) {
		wasCalled.Store(true)
		if len(concurrentWrites) > 0 && strings.Contains(string(object), `"value":"`+encodeBase64("ok")) {
			return "", (<-concurrentWrites)() == nil
		}
		return "", true
	}))
	env.waitUntil("the webhook is active", func() bool {
		env.runKubectl("create", "secret", "generic", "probe", "--dry-run=server")
		return wasCalled.Load()
	})

	env.patchObject("kubectl-edit", "secret/shop", `{"stringData":{"value":"edited"}}`)
	env.waitForField("secret/shop", ".data.value", encodeBase64("ok"))
	env.assertField("secret/shop", ".data.certificate", encodeBase64("issued"))
	env.waitUntilNoError(func() error {
		return checkContains(env.readAgentLog(), "action=Kept", "what=data.added ", "action=Healed", "what=data.value ")
	})
}

func TestDriftCorrectionIsReportedInStatusEventsLogsAndMetrics(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", "replicas: 2"))
	env.runKubectl("scale", "deployment/shop", "--replicas=1")
	env.runKubectl("set", "env", "deployment/shop", "DEBUG=a-value")
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "spec.replicas", "containers[app].env[DEBUG]", "kubectl-set",
			absent("a-value"))
	})
	env.assertContains(env.runCLI("status", "shop"),
		env.getReleaseStatus("shop").Drift[0].Time.Local().Format(time.DateTime))
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("events", "-n", env.agentNamespace(), "--for", "release.cairn.dev/shop"),
			"DriftHealed", "spec.replicas")
	})
	env.assertContains(env.readAgentLog(), "action=Healed release=shop", "spec.replicas", absent("a-value"))
	env.assertContains(env.getMetrics(), `cairn_heals_total{object="deployment $ID/shop",release="shop",writer="kubectl`)
}

func TestDriftDuringAgentDowntimeIsCorrectedWithoutGit(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", "replicas: 2"),
		newAppRelease("apps/drift-off", "drift: {mode: off}", ""))
	env.killAgent()
	env.repo.SetDown(true)
	original := env.getObject("deployment/shop")
	env.runKubectl("set", "env", "deployment/shop", "DEBUG=1")
	env.runKubectl("label", "configmap/shop", "app.kubernetes.io/managed-by-")
	env.deleteObject("service/shop")
	env.deleteObject("service/drift-off")
	env.startAgent()
	env.waitForRestoredObject("deployment/shop", original)
	env.waitForObject("service/shop")
	env.waitForField("configmap/shop", `.metadata.labels.app\.kubernetes\.io/managed-by`, "Helm")
	env.assertNotFound("service/drift-off")
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status"), "git: ", "503") })
}

func TestManualHelmCommandsAndNamespaceDeletionAreReverted(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, newAppRelease("apps/shop", "", "message: one"))
	env.deployFiles(files{"apps/shop/values.yaml": "message: two"})
	env.repo.SetDown(true)
	env.writeFiles(appChart)
	waitForRevertAtRevision := func(revision string) {
		t.Helper()
		env.waitUntilNoError(func() error { return checkContains(env.getHistory("shop")+".", revision+":deployed.") })
		env.waitForField("configmap/shop", ".data.value", "two")
		env.assertField("deployment/shop", envPath, "")
		env.assertNotFound("configmap/added")
	}
	manualValues := env.writeFile("manual.yaml",
		"message: manual-edit\nenv: {ADDED: x}\nextra: ["+newConfigMap("added", "x")+"]")
	env.runHelm("upgrade", "shop", env.tempDir+"/charts/app", "-f", manualValues)
	waitForRevertAtRevision("4")
	env.runHelm("rollback", "shop", "1")
	waitForRevertAtRevision("6")
	env.runProgram("", "helm4", "-n", "$ID", "upgrade", "shop", env.tempDir+"/charts/app", "-f", manualValues)
	waitForRevertAtRevision("8")
	env.runHelm("uninstall", "shop")
	waitForRevertAtRevision("1")
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "healed helm release", "revision 7 created outside Cairn",
			"uninstalled")
	})
	env.assertContains(env.getMetrics(), `cairn_heals_total{object="helm release $ID/shop"`)

	env.repo.SetDown(false)
	env.killAgent()
	env.runHelm("upgrade", "shop", env.tempDir+"/charts/app", "-f", manualValues)
	env.startAgent()
	waitForRevertAtRevision("3")
	namespaceUID := env.getUID("namespace/$ID")
	env.deleteObject("namespace/$ID")
	env.waitUntilNoError(func() error {
		return checkContains(env.getField("namespace/$ID", ".metadata.uid"), absent(namespaceUID), absent(notFoundValue))
	})
	waitForRevertAtRevision("1")
	env.runHelm("uninstall", "shop", "--keep-history")
	waitForRevertAtRevision("2")
	env.waitForSyncReady()
}

func TestWarnModeOffModeIgnoreRulesAndPausesDisableDriftCorrection(t *testing.T) {
	env := newTestEnv(t)
	ignore := "drift: {ignore: [{kind: Deployment, paths: [/spec/replicas, /metadata/labels/added]}, {kind: Service}]}"
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/warned", "drift: {mode: warn}", ""),
		newAppRelease("apps/unwatched", "drift: {mode: off}", ""),
		newAppRelease("apps/ignoring", ignore, ""), newAppRelease("apps/paused", "", ""),
		newAppRelease("apps/incident", "", ""))
	env.deployFiles(newAppRelease("apps/paused", "paused: true", ""))
	env.runCLI("pause", "incident", "--for", "1h")
	env.waitForReleasePhase("incident", v1alpha1.Ready, "paused until")

	since := time.Now()
	for _, name := range []string{"warned", "unwatched", "ignoring", "paused", "incident"} {
		env.patchObject("kubectl-edit", "deployment/"+name, `{"spec":{"replicas":3},"metadata":{"labels":{"added":"x"}}}`)
		env.deleteObject("service/" + name)
	}
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "warned"), "found deployment",
			"metadata.labels.added, spec.replicas, by kubectl-edit", "found service")
	})
	env.assertNoWrites(since)

	env.patchObject("kubectl-edit", "deployment/ignoring", `{"metadata":{"labels":{"app":null}}}`)
	env.waitForField("deployment/ignoring", ".metadata.labels.app", "ignoring")
	env.deployFiles(files{"apps/ignoring/values.yaml": "image: app:2"})
	env.assertField("deployment/ignoring", ".spec.replicas", "3")
	env.assertField("deployment/ignoring", ".metadata.labels.added", "x")

	env.commitFiles(files{"apps/incident/values.yaml": "message: new"}, newAppRelease("apps/warned", "", ""))
	env.waitForSyncPhase(v1alpha1.Waiting, "incident: paused until")
	env.waitForField("deployment/warned", ".spec.replicas", "1")
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status", "warned"), absent("found")) })
	env.runCLI("resume", "incident")
	env.waitForSyncReady()
	env.assertField("configmap/incident", ".data.value", "new")
	env.waitForField("deployment/incident", ".metadata.labels.added", "")

	env.runCLI("pause", "incident", "--for", "2s")
	env.deleteObject("service/incident")
	env.waitForObject("service/incident")
}

func TestRolloutSuspendsDriftCorrectionOnlyForItsOwnRelease(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(appChart, driftProbeRelease, newAppRelease("apps/shop", "", "message: one"))
	unblockPods := env.blockPods("shop")
	env.commitFiles(files{"apps/shop/values.yaml": "message: two\nimage: app:2"})
	env.waitForReleasePhase("shop", v1alpha1.Progressing, "deployment")
	since := time.Now()
	env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"value":"manual-edit"}}`)
	env.assertNoWrites(since)
	unblockPods()
	env.waitForField("configmap/shop", ".data.value", "two")
}

func TestRandomManualEditsConvergeToTheDesiredStateWithoutFurtherWrites(t *testing.T) {
	env := newTestEnv(t)
	const releaseCount = 12
	fileSets := []files{appChart, driftProbeRelease}
	originals := map[string]*unstructured.Unstructured{}
	for i := range releaseCount {
		fileSets = append(fileSets, newAppRelease(fmt.Sprintf("apps/r%d", i), "", "env: {A: a}"))
	}
	env.deployFiles(fileSets...)
	edits := map[string][]string{
		"configmap": {`{"data":{"value":"v%d"}}`, `{"data":{"k%d":"x"}}`, `{"data":{"value":null,"k%d":"x"}}`},
		"service": {
			`{"spec":{"ports":[{"name":"http","port":1%d}]}}`,
			`{"spec":{"selector":{"k%d":"x"}}}`,
			`{"spec":{"ports":[{"name":"a","port":80},{"name":"b","port":2%d}]}}`,
		},
		"deployment": {`{"spec":{"minReadySeconds":1%d}}`, `{"spec":{"template":{"spec":{"nodeSelector":{"k%d":"x"}}}}}`,
			`{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"app:%d","env":[{"name":"B",` +
				`"value":"b"}]}]}}}}`},
	}
	commonEdits := []string{
		`{"metadata":{"labels":{"k%d":"x"}}}`,
		`{"metadata":{"annotations":{"k%d":"x"}}}`,
		`{"metadata":{"labels":{"app.kubernetes.io/managed-by":"m%d"}}}`,
	}
	kinds := []string{"configmap", "service", "deployment"}
	for i := range releaseCount * len(kinds) {
		ref := fmt.Sprintf("%s/r%d", kinds[i%len(kinds)], i/len(kinds))
		originals[ref] = env.getObject(ref)
	}
	random := rand.New(rand.NewPCG(7, 7))
	const stepCount = 90
	for step := range stepCount {
		kind := kinds[random.IntN(len(kinds))]
		ref := fmt.Sprintf("%s/r%d", kind, random.IntN(releaseCount))
		choices := append(edits[kind], commonEdits...)
		if random.IntN(6) == 0 {
			env.deleteObject(ref)
		} else {
			manager := []string{"kubectl-edit", "k9s", "dashboard"}[random.IntN(3)]
			env.requireNoError(kube.IgnoreNotFound(env.tryPatchObject(manager, ref,
				fmt.Sprintf(choices[random.IntN(len(choices))], step))))
		}
		if step == stepCount/2 {
			env.killAgent()
			env.startAgent()
		}
	}
	for ref, original := range originals {
		env.waitForRestoredObject(ref, original)
	}
	env.waitForDriftProbeCorrection()
	env.assertNoWrites(time.Now())
}

func TestRejectedDriftCorrectionDeletesNothing(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease,
		newManifestRelease("apps/shop", "recreate: true", newConfigMap("immutable", "declared"), newPVC("data")))
	env.waitForField("persistentvolumeclaim/data", ".status.phase", "Bound")
	immutableUID, claimUID := env.getUID("configmap/immutable"), env.getUID("persistentvolumeclaim/data")
	env.patchObject("kubectl-edit", "configmap/immutable", `{"immutable":true,"data":{"value":"manual-edit"}}`)
	env.patchObject("kubectl-edit", "persistentvolumeclaim/data", `{"spec":{"resources":{"requests":{"storage":"2Gi"}}}}`)
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "stuck configmap "+env.id+"/immutable", absent("manual-edit"))
	})
	env.waitUntil("the status reports drift of the PVC", func() bool {
		return strings.Contains(fmt.Sprint(env.getReleaseStatus("shop").Drift), "persistentvolumeclaim")
	})
	env.assertField("configmap/immutable", ".metadata.uid", immutableUID)
	env.assertField("persistentvolumeclaim/data", ".metadata.uid", claimUID)
	env.assertField("persistentvolumeclaim/data", ".metadata.deletionTimestamp", "")

	env.deleteObject("configmap/immutable")
	env.waitForField("configmap/immutable", ".data.value", "declared")
}
