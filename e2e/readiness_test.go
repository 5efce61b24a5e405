package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// A stalled pod is an unready pod with an outdated template, which its StatefulSet or DaemonSet does not replace.

// newWorkload returns a workload named web. spec and podSpec are further fields, each followed by a comma.
func newWorkload(kind, image, spec, podSpec string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: %s, metadata: {name: web},
  spec: {%s selector: {matchLabels: {app: web} },
  template: {metadata: {labels: {app: web} }, spec: {%s containers: [{name: app, image: %q}] } } } }`, kind, spec,
		podSpec, image)
}

const (
	podImagePath     = ".spec.containers[0].image"
	podReadyPath     = `.status.conditions[?(@.type=="Ready")].status`
	onDeleteStrategy = "updateStrategy: {type: OnDelete},"
)

func TestRollbackReplacesOnlyTheStalledStatefulSetPod(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(image string, extraObjects ...string) files {
		statefulSet := newWorkload("StatefulSet", image, "replicas: 2,", "")
		return newManifestRelease("apps/web", "", append(extraObjects, statefulSet)...)
	}
	env.deployFiles(newRelease("app:1"))
	healthyUID := env.getUID("pod/web-0")
	env.applyManifest(`{apiVersion: v1, kind: Pod, metadata: {name: unrelated, labels: {app: web} }, ` +
		`spec: {containers: [{name: app, image: missing}] } }`)
	unrelatedUID := env.getUID("pod/unrelated")

	job, failJob := env.newBlockedJob("check")
	env.commitFiles(newRelease("missing:2", job))
	env.waitForReleasePhase("web", v1alpha1.Progressing, "pod web-1: ImagePullBackOff", "missing:2")
	failJob()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertField("pod/web-1", podImagePath, "app:1")
	env.waitForField("pod/web-1", podReadyPath, "True")
	env.assertField("pod/web-0", ".metadata.uid", healthyUID)
	env.assertField("pod/unrelated", ".metadata.uid", unrelatedUID)
}

func TestFixReplacesStalledStatefulSetPodsUnderEveryStrategy(t *testing.T) {
	t.Parallel()
	for name, spec := range map[string]string{
		"default":   "",
		"explicit":  "updateStrategy: {type: RollingUpdate},",
		"on delete": onDeleteStrategy,
		"parallel":  onDeleteStrategy + "podManagementPolicy: Parallel, ordinals: {start: 1},",
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			// The agent waits for the Deployment first, which becomes ready only after the StatefulSet.
			unblockClient := env.blockPods("client")
			newRelease := func(image string) files {
				return newManifestRelease("apps/web", "", newDeployment("client", "image: app"),
					newWorkload("StatefulSet", image, "replicas: 2,"+spec, ""))
			}
			env.commitFiles(newRelease("crash"))
			env.startAgent()
			env.waitUntilNoError(func() error { return checkContains(env.runKubectl("get", "pods"), "CrashLoopBackOff") })
			env.commitFiles(newRelease("app:2"))
			env.waitForField("statefulset/web", ".status.readyReplicas", "2")
			unblockClient()
			env.waitForSyncReady()
			env.assertField("pod/web-1", podImagePath, "app:2")
		})
	}
}

func TestFixReplacesAStalledPodWithoutWaiting(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/web", "wait: false", newWorkload("StatefulSet", "missing", "", "")))
	env.waitForField("pod/web-0", ".status.containerStatuses[0].state.waiting.reason", "ImagePullBackOff")
	env.deployFiles(newManifestRelease("apps/web", "wait: false", newWorkload("StatefulSet", "app:2", "", "")))
	env.waitForField("pod/web-0", podImagePath, "app:2")
}

func TestOnDeleteStatefulSetIsNotReadyWhileItsPodsCrash(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(newManifestRelease("apps/web", "",
		newWorkload("StatefulSet", "crash", onDeleteStrategy, "")))
	env.startAgent()
	env.expireRollout("apps/web", "CrashLoopBackOff")
	env.waitForSyncPhase(v1alpha1.Failed, "pod web-0: CrashLoopBackOff: container app exited with code 1")
}

func TestOnDeleteStatefulSetIsReadyWithAWarningWhileItsPodsRunUnready(t *testing.T) {
	t.Parallel()
	for policy, expected := range map[string]string{"Parallel": "2/2 pods", "OrderedReady": "1/2 pods"} {
		t.Run(policy, func(t *testing.T) {
			env := newTestEnv(t)
			env.blockPods("web")
			env.deployFiles(newManifestRelease("apps/web", "",
				newWorkload("StatefulSet", "app", onDeleteStrategy+"replicas: 2, podManagementPolicy: "+policy+",", "")))
			env.assertWarnings("web", "statefulset $ID/web", expected, "running and not ready")
			env.assertField("pod/web-0", podReadyPath, "False")
		})
	}
}

func TestUnreadyPodIsKeptIfItWouldBeRecreatedWithTheSameTemplate(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(image, rollingUpdate string) files {
		return newManifestRelease("apps/web", "",
			newWorkload("StatefulSet", image, "replicas: 3, updateStrategy: {type: RollingUpdate, "+rollingUpdate+"},",
				""))
	}
	env.deployFiles(newRelease("app:1", ""))
	podUID := env.getUID("pod/web-0")
	env.patchObject("kubelet", "pod/web-0",
		`{"status":{"conditions":[{"type":"Ready","status":"False","lastTransitionTime":"2020-01-01T00:00:00Z"}]}}`,
		"status")
	env.waitForField("statefulset/web", ".status.readyReplicas", "2")
	env.commitFiles(newRelease("app:2", ""))
	env.waitForReleasePhase("web", v1alpha1.Progressing, "pod web-0", "rollingUpdate.partition: 0")
	env.assertField("pod/web-0", ".metadata.uid", podUID)

	env.deployFiles(newRelease("app:2", "rollingUpdate: {partition: 0} "))
	env.assertField("pod/web-0", podImagePath, "app:2")
}

func TestDeploymentPausedOutsideGitBlocksATemplateChange(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(spec, value, image string) files {
		return newManifestRelease("apps/web", spec, newConfigMap("settings", value),
			newWorkload("Deployment", image, "", ""))
	}
	env.deployFiles(newRelease("", "one", "app:1"))
	env.patchObject("pauser", "deployment/web", `{"spec":{"paused":true}}`)
	env.deployFiles(newRelease("", "two", "app:1"))

	job, failJob := env.newBlockedJob("check")
	env.commitFiles(newRelease("", "two", "app:2"), files{"apps/web/manifests/job.yaml": job})
	env.waitForReleasePhase("web", v1alpha1.Progressing, "it is paused")
	failJob()
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back", absent("not ready either"))

	env.commitFiles(files{"apps/web/manifests/job.yaml": deletedPath})
	env.expireRollout("apps/web", "it is paused")
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: deployment $ID/web: it is paused")

	env.commitFiles(newRelease("", "two", "app:3"))
	env.waitForReleasePhase("web", v1alpha1.Progressing, "it is paused", "0/1 pods")
	env.patchObject("pauser", "deployment/web", `{"spec":{"paused":false}}`)
	env.waitForSyncReady()
	env.assertContains(env.runKubectl("get", "pods", "-o=jsonpath={..image}"), "app:3")
}

func TestDeploymentPausedInGitIsReadyWithAWarning(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/web", "", newWorkload("Deployment", "app:1", "", "")))
	for image, spec := range map[string]string{"app:2": "", "app:3": "wait: false"} {
		env.deployFiles(newManifestRelease("apps/web", spec, newWorkload("Deployment", image, "paused: true,", "")))
		env.assertWarnings("web", "deployment $ID/web: it is paused", "0/1 pods")
	}
}

func TestOrphanedPodFailsARecreatedStatefulSetBeforeTheTimeout(t *testing.T) {
	env := newTestEnv(t)
	original := newWorkload("StatefulSet", "app:1", "", "")
	env.deployFiles(newManifestRelease("apps/web", "recreate: true", original))
	podUID := env.getUID("pod/web-0")
	env.commitFiles(newManifestRelease("apps/web", "recreate: true",
		strings.ReplaceAll(original, "app: web", "app: web, role: server")))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: statefulset $ID/web: pod web-0 already exists", "role=server")
	env.assertField("pod/web-0", ".metadata.uid", podUID)

	env.runKubectl("label", "pod/web-0", "role=server")
	env.runCLI("retry", "web")
	env.waitForSyncReady()
	env.assertField("statefulset/web", ".spec.selector.matchLabels.role", "server")
}

// addNodes adds nodes named $ID-name and returns the podSpec that schedules a DaemonSet only on them. Admission taints
// them as not ready, which excludes the DaemonSets of other tests.
func (env *testEnv) addNodes(names ...string) (podSpec string) {
	for _, name := range names {
		env.applyManifest(fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: $ID-%s, labels: {pool: $ID} } }",
			name))
		env.setReadyCondition("node/$ID-"+name, "True")
		env.Cleanup(func() { env.deleteObject("node/$ID-" + name) })
	}
	return "nodeSelector: {pool: $ID}, tolerations: [{operator: Exists}],"
}

func (env *testEnv) setReadyCondition(ref, status string) {
	env.Helper()
	env.patchObject("kubelet", ref, fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q}]}}`, status),
		"status")
}

func TestUnreachableNodeFailsOnlyADaemonSetRolloutThatItStalls(t *testing.T) {
	env := newTestEnv(t)
	podSpec := env.addNodes("a", "b", "c")
	newRelease := func(spec, value, image string, maxUnavailable int) files {
		strategy := fmt.Sprintf("updateStrategy: {rollingUpdate: {maxUnavailable: %d} },", maxUnavailable)
		return newManifestRelease("apps/web", spec, newConfigMap("settings", value),
			newWorkload("DaemonSet", image, strategy, podSpec))
	}
	env.deployFiles(newRelease("", "one", "app:1", 1))
	env.setReadyCondition("node/$ID-c", "Unknown")
	env.setReadyCondition(strings.TrimSpace(env.runKubectl("get", "pods", "--field-selector=spec.nodeName=$ID-c",
		"-o=name")), "False")
	env.waitForField("daemonset/web", ".status.numberAvailable", "2")

	env.deployFiles(newRelease("", "two", "app:1", 1))
	env.assertWarnings("web", "daemonset $ID/web", "node $ID-c")

	env.commitFiles(newRelease("", "two", "app:2", 1))
	env.waitForReleasePhase("web", v1alpha1.Progressing, "node $ID-c", "maxUnavailable")

	env.deployFiles(newRelease("", "two", "app:2", 2))
	env.assertContains(env.runKubectl("get", "pods", "--field-selector=spec.nodeName!=$ID-c", "-o=jsonpath={..image}"),
		"app:2", absent("app:1"))

	env.commitFiles(newRelease("", "two", "missing", 2))
	env.expireRollout("apps/web", "ImagePullBackOff")
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back", "ImagePullBackOff")
}

func TestOnDeleteDaemonSetIsUpdatedAndOnlyStalledPodsAreReplaced(t *testing.T) {
	env := newTestEnv(t)
	podSpec := env.addNodes("a", "b")
	newRelease := func(image string) files {
		return newManifestRelease("apps/web", "", newWorkload("DaemonSet", image, onDeleteStrategy, podSpec))
	}
	env.commitFiles(newRelease("missing"))
	env.startAgent()
	env.waitForReleasePhase("web", v1alpha1.Progressing, "ImagePullBackOff")
	env.deployFiles(newRelease("app:1"))
	pods := env.listPods()

	env.deployFiles(newRelease("app:2"))
	env.assertField("daemonset/web", imagePath, "app:2")
	env.assertContains(env.listPods(), pods)
	env.assertWarnings("web", "OnDelete", "2/2 pods")
}

func TestLastOfSeveralReadyConditionsDeterminesReadiness(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(newManifestRelease("apps/web", "", readyConditionCRD, newCustomResource("Widget", "web", "size: 1")))
	env.startAgent()
	env.waitForObject(widgetRefPrefix + "web")
	env.patchObject("operator", widgetRefPrefix+"web",
		`{"status":{"conditions":[{"type":"Ready","status":"Unknown"},{"type":"Ready","status":"False"}]}}`, "status")
	env.waitForReleasePhase("web", v1alpha1.Progressing, "its Ready condition is False")
	env.patchObject("operator", widgetRefPrefix+"web",
		`{"status":{"conditions":[{"type":"Ready","status":"Unknown"},{"type":"Ready","status":"True"}]}}`, "status")
	env.waitForSyncReady()
}

func TestCapabilitiesListTheSameBuiltInAPIsAsHelm(t *testing.T) {
	env := newTestEnv(t)
	// The template lists only built-in groups, because other tests add and remove CRDs concurrently.
	release := newChartRelease("apps/web", "", `{{ $apis := list }}
{{ range .Capabilities.APIVersions }}{{ if regexMatch "^([^./]+|[^/]+[.]k8s[.]io)(/|$)" . -}}
{{ $apis = append $apis . }}{{ end }}{{ end }}
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} },
  data: {value: {{ sortAlpha $apis | join " " | quote }} } }`)
	env.deployFiles(release)
	env.writeFiles(release)
	env.runHelm("install", "reference", env.tempDir+"/apps/web/chart")
	expected := env.getField("configmap/reference", ".data.value")
	env.assertContains(expected, "apps/v1/Scale")
	env.assertField("configmap/web", ".data.value", expected)
}

func TestStatusReportsWhyAdmissionRejectsPods(t *testing.T) {
	t.Parallel()
	const quota = "{apiVersion: v1, kind: ResourceQuota, metadata: {name: budget}, spec: {hard: {requests.cpu: 2} } }"
	newWebJob := func(annotations, podSpec string) string {
		return strings.Replace(newJob("web", "app", annotations, ""), "restartPolicy", podSpec+" restartPolicy", 1)
	}
	for name, test := range map[string]struct{ object, expected string }{
		"Deployment": {newWorkload("Deployment", "app", "", ""), "failed quota: budget"},
		"StatefulSet": {
			newWorkload("StatefulSet", "app", "", "serviceAccountName: nobody,"),
			`serviceaccount "nobody" not found`,
		},
		"DaemonSet": {newWorkload("DaemonSet", "app", "", "hostNetwork: true,"), "violates PodSecurity"},
		"Job":       {newWebJob("", "priorityClassName: urgent,"), "no PriorityClass with name urgent"},
		"hook":      {newWebJob("helm.sh/hook: pre-install", ""), "failed quota: budget"},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.applyManifest("{apiVersion: v1, kind: Namespace, metadata: {name: $ID, " +
				"labels: {pod-security.kubernetes.io/enforce: baseline} } }")
			env.applyManifest(quota)
			env.waitForField("resourcequota/budget", `.status.hard.requests\.cpu`, "2")
			env.commitFiles(newChartRelease("apps/web", "", test.object))
			env.startAgent()
			env.waitForReleasePhase("web", v1alpha1.Progressing, "$ID/web", test.expected)
			if name == "hook" {
				return // A hook's watch must start within the timeout for the failure to have a cause.
			}
			env.commitReleaseTimeout("apps/web", expiringTimeout)
			env.waitForSyncPhase(v1alpha1.Failed, "$ID/web", test.expected)
		})
	}
}

func TestFailedJobFailsTheRolloutWhileADeploymentIsUnready(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/web", "", newDeployment("web", "image: app:1")))
	env.commitFiles(newManifestRelease("apps/web", "", newDeployment("web", "image: missing"),
		newJob("migrate", "crash", "", "")))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back: pod migrate-", "exited with code 1", "job $ID/migrate",
		absent("ImagePullBackOff"))
}

func TestRevertIsNotReadyWhilePodsCannotRun(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(image string) files {
		return newManifestRelease("apps/web", "", newWorkload("StatefulSet", image, "", ""))
	}
	env.deployFiles(newRelease("app:1"))
	unblockPods := env.blockPods("web")
	env.commitFiles(newRelease("missing"))
	env.expireRollout("apps/web", "ImagePullBackOff")
	env.waitForSyncPhase(v1alpha1.Failed, "the earlier revision is not ready either")
	// The rollback may have timed out before it replaced the stalled pod.
	env.deleteObject("pod/web-0")

	env.commitFiles(newRelease("app:1"))
	env.waitForSyncPhase(v1alpha1.Progressing)
	env.waitForReleasePhase("web", v1alpha1.Progressing, "statefulset $ID/web")
	unblockPods()
	env.waitForSyncReady()
	env.assertField("pod/web-0", podReadyPath, "True")
}

func TestWebhookErrorNamesTheObject(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct{ group, resource, probe, object, expected string }{
		"object": {
			"apps",
			"deployments",
			newDeployment("probe", "image: app"),
			newDeployment("web", "image: app"),
			"deployment $ID/web",
		},
		"hook": {
			"batch",
			"jobs",
			newJob("probe", "app", "", ""),
			newJob("web", "app", "helm.sh/hook: pre-install", ""),
			"job $ID/web",
		},
		"record": {
			"",
			"secrets",
			"{apiVersion: v1, kind: Secret, metadata: {name: probe} }",
			newConfigMap("web", "x"),
			"secret $ID/sh.helm.release.v1.web.v1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			env.runKubectl("create", "namespace", "$ID")
			env.applyManifest(env.startAdmissionWebhook(test.group, test.resource, func([]byte) (string, bool) {
				return "", false
			}))
			probe := env.writeFile("probe.yaml", test.probe)
			env.waitForRejection("failed calling webhook", "create", "-f", probe)
			env.commitFiles(newChartRelease("apps/web", "timeout: 1s", test.object))
			env.startAgent()
			env.waitForSyncPhase(v1alpha1.Failed, "hook.example.test", test.expected)
		})
	}
}
