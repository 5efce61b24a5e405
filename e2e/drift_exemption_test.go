package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"cairn.dev/cairn/e2e/cluster"
)

func TestServerNormalisationIsNotDriftAndSteadyStateSendsNoRequest(t *testing.T) {
	env := newTestEnv(t)
	defaultedProperty := `parts: {type: array, items: {type: object, properties: {name: {type: string}, ` +
		`weight: {type: integer, default: 5} } } }`
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		newDeployment("shop",
			"image: app, env: [], args: null, securityContext: {}, tty: false, resources: {limits: {cpu: 1000m, "+
				"memory: 3072Mi}, requests: {cpu: 0.5}}"),
		strings.Replace(newCRD("Widget", defaultedProperty), "spec: {group",
			"status: {acceptedNames: {kind: '', plural: ''}}, spec: {group", 1),
		newCustomResource("Widget", "w", "parts: [{name: a}]"),
		"{apiVersion: v1, kind: Service, metadata: {name: shop, creationTimestamp: null, annotations: null}, "+
			"spec: {clusterIP: '', ports: [{port: 80, nodePort: null}]}}",
		"{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {a: b}}"))
	// The agent has one watch for each kind, so each kind that the test changes needs its own drift probe: an object whose
	// drift correction shows that the agent has processed the earlier events of that watch.
	env.deployFiles(newManifestRelease("apps/canary", "", newConfigMap("canary", "ok"),
		newDeployment("canary", "image: app"), newCustomResource("Widget", "canary", "parts: []")))
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("events", "-n", env.agentNamespace()), "Ready")
	})
	env.waitForDriftProbeCorrection()

	since := time.Now()
	for i := range 5 {
		env.patchObject("operator", widgetRefPrefix+"w", fmt.Sprintf(`{"status":{"heartbeat":%d}}`, i), "status")
		env.patchObject("operator", "deployment/shop",
			fmt.Sprintf(`{"metadata":{"annotations":{"operator/heartbeat":"%d"}}}`, i))
	}
	generation := env.getField("deployment/shop", ".metadata.generation")
	env.runKubectl("delete", "pods", "--all")
	env.waitForField("deployment/shop", ".status.observedGeneration", generation)
	env.waitUntil("the pod is replaced", func() bool { return strings.Contains(env.listPods(), "shop-") })
	env.waitForField("deployment/shop", ".status.availableReplicas", "1")
	for _, ref := range []string{widgetRefPrefix + "canary", "deployment/canary"} {
		env.patchObject("kubectl-label", ref, `{"metadata":{"labels":{"added":"x"}}}`)
		env.waitForField(ref, ".metadata.labels.added", "")
	}
	env.waitForDriftProbeCorrection()
	for _, request := range env.listRequests(since) {
		// The audit log does not have the subject of an event, so the events are checked separately.
		if request.Name != "canary" && request.Resource != "events" {
			t.Errorf("expected no request in steady state, actual: %s %s", request.Verb, request.URI)
		}
	}
	env.assertContains(env.runKubectl("get", "events", "-n", env.agentNamespace(),
		"-o", "jsonpath={.items[*].involvedObject.name}"), absent("shop"))

	since = time.Now()
	env.patchObject("kubectl-edit", "secret/shop", `{"stringData":{"a":"x"}}`)
	env.waitForField("secret/shop", ".data.a", encodeBase64("b"))
	env.waitForDriftProbeCorrection()
	secretRequests := slices.DeleteFunc(env.listRequests(since), func(request cluster.Request) bool {
		return request.Resource != "secrets"
	})
	if count := len(secretRequests); count == 0 || count > 3 || !secretRequests[count-1].IsWrite() {
		t.Errorf("expected at most three requests, of which the last is a write, actual: %v", secretRequests)
	}
	env.assertNoWritesAcrossRestart()
}

func TestSecretKeysRemovedFromGitAreRemovedAndManuallyAddedKeysAreKept(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(data string) files {
		return newManifestRelease("apps/shop", "",
			"{apiVersion: v1, kind: Secret, metadata: {name: shop}, stringData: {"+data+"}}")
	}
	env.deployFiles(driftProbeRelease, newRelease("a: one, b: two"))
	env.patchObject("kubectl-edit", "secret/shop", `{"stringData":{"a":"changed","manual":"manual-value"}}`)
	env.waitForField("secret/shop", ".data.a", encodeBase64("one"))
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "kept secret", "data.manual", absent("manual-value"))
	})
	env.deployFiles(newRelease("a: one"))
	env.assertField("secret/shop", ".data",
		fmt.Sprintf(`{"a":%q,"manual":%q}`, encodeBase64("one"), encodeBase64("manual-value")))
	env.assertNoWritesAcrossRestart()
}

func TestWebhookMutationIsNotDrift(t *testing.T) {
	env := newTestEnv(t)
	webhook := env.startAdmissionWebhook("apps", "deployments", func(object []byte) (string, bool) {
		var deployment appsv1.Deployment
		_ = json.Unmarshal(object, &deployment)
		image := "mirror.test/" + strings.TrimPrefix(deployment.Spec.Template.Spec.Containers[0].Image, "mirror.test/")
		return fmt.Sprintf(`[{"op":"replace","path":"/spec/template/spec/containers/0/image","value":%q}]`, image), true
	})
	env.deployFiles(appChart, driftProbeRelease,
		newManifestRelease("platform/mirror", "", webhook, newDeployment("probe", "image: app")))
	env.waitUntilNoError(func() error {
		return checkContains(env.runKubectl("create", "deployment", "x", "--image=x", "--dry-run=server", "-o=yaml"),
			"mirror.test/")
	})
	env.deployFiles(newAppRelease("apps/shop", "", ""), newManifestRelease("platform/mirror", "", webhook))
	env.assertField("deployment/shop", imagePath, "mirror.test/app:1")
	env.assertNoWritesAcrossRestart()
	env.runKubectl("set", "image", "deployment/shop", "app=app:9")
	env.waitForField("deployment/shop", imagePath, "mirror.test/app:1")
}

func TestFieldsAddedOrPopulatedByControllersAreKept(t *testing.T) {
	env := newTestEnv(t)
	const rolePrefix = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, "
	newRelease := func(label string) files {
		return newManifestRelease("apps/shop", "",
			rolePrefix+"metadata: {name: $ID-all, labels: {v: "+label+
				"}}, aggregationRule: {clusterRoleSelectors: [{matchLabels: {part: $ID}}]}, rules: []}",
			rolePrefix+
				"metadata: {name: $ID-part, labels: {part: $ID}}, rules: [{apiGroups: [''], resources: [pods], "+
				"verbs: [get]}]}",
			"{apiVersion: v1, kind: Secret, metadata: {name: tls, labels: {v: "+label+
				"}}, type: kubernetes.io/tls, data: {tls.crt: '', tls.key: ''}}",
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, `+
				`metadata: {name: $ID, labels: {v: `+label+`}},
  webhooks: [{name: a.example.test, admissionReviewVersions: [v1], sideEffects: None,
    clientConfig: {caBundle: Cg==, url: "https://127.0.0.1:1"}}]}`,
			newDeployment("shop", "image: app:"+label))
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	since := time.Now()
	env.patchObject("cert-controller", "secret/tls", `{"stringData":{"tls.crt":"cert","tls.key":"key"}}`)
	env.runKubectl("patch", "validatingwebhookconfiguration/$ID", "--field-manager=ca-injector",
		"-p", `{"webhooks":[{"name":"a.example.test","clientConfig":{"caBundle":"Y2E="}}]}`)
	env.runKubectl("patch", "deployment/shop", "--field-manager=reloader",
		"-p", `{"spec":{"template":{"spec":{"containers":[{"name":"app","env":[{"name":"HASH","value":"1"}]}]}}}}`)
	env.runKubectl("rollout", "restart", "deployment/shop")
	env.runKubectl("annotate", "deployment/shop", "helm.sh/resource-policy=keep")
	env.assertNoWrites(since)
	assertPreserved := func() {
		t.Helper()
		env.waitForField("clusterrole/$ID-all", ".rules[0].resources[0]", "pods")
		env.assertField("secret/tls", `.data.tls\.key`, encodeBase64("key"))
		env.assertField("validatingwebhookconfiguration/$ID", ".webhooks[0].clientConfig.caBundle", "Y2E=")
		env.assertField("deployment/shop", envPath, "HASH")
		env.assertContains(env.getField("deployment/shop", ".spec.template.metadata.annotations"), "restartedAt")
		env.assertField("deployment/shop", `.metadata.annotations.helm\.sh/resource-policy`, "keep")
	}
	for _, ref := range []string{
		"secret/tls", "validatingwebhookconfiguration/$ID", "clusterrole/$ID-all", "deployment/shop",
	} {
		env.patchObject("kubectl-label", ref, `{"metadata":{"labels":{"added":"x"}}}`)
		env.waitForField(ref, ".metadata.labels.added", "")
	}
	env.patchObject("kubectl-edit", "deployment/shop", `{"spec":{"template":{"metadata":{"annotations":{"added":"x"}}}}}`)
	env.waitForField("deployment/shop", ".spec.template.metadata.annotations.added", "")
	assertPreserved()
	env.deployFiles(newRelease("two"))
	assertPreserved()
	env.assertNoWritesAcrossRestart()
}

func TestFieldsWrittenByTheReleasesHooksAreKept(t *testing.T) {
	env := newTestEnv(t)
	env.registerPodHandler("patcher", func(*corev1.Pod) error {
		return errors.Join(env.tryPatchObject("kubectl-patch", "configmap/main",
			`{"data":{"value":"from the hook","added":"by the hook"}}`),
			env.tryPatchObject("k9s", "configmap/main", `{"data":{"concurrent":"manual-edit"}}`))
	})
	env.deployFiles(driftProbeRelease, newChartRelease("apps/shop", "", newConfigMap("main", "declared"),
		newJob("patcher", "job", "helm.sh/hook: post-install", "")))
	env.waitForField("configmap/main", ".data.concurrent", "")
	env.assertNoWritesAcrossRestart()
	env.patchObject("kubectl-patch", "configmap/main", `{"data":{"manual":"x"}}`)
	env.waitForField("configmap/main", ".data", `{"added":"by the hook","value":"from the hook"}`)
}

func TestFinishedJobIsNotRunAgain(t *testing.T) {
	env := newTestEnv(t)
	runCount := env.countPodStarts("once")
	newRelease := func(value string) files {
		return newManifestRelease("apps/shop", "", newConfigMap("main", value),
			newJob("once", "job", "", "ttlSecondsAfterFinished: 0,"))
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	env.waitForDeletion("job/once")
	env.assertNoWritesAcrossRestart()
	env.deployFiles(newRelease("two"))
	if runCount.Load() != 1 {
		t.Errorf("the Job ran %d times, expected once", runCount.Load())
	}
}

func TestObjectsThatServerSideApplyRejectsAreInstalledUpgradedAndCorrected(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(lastValue, label string) files {
		duplicatedItems := newDeployment("shop",
			"image: app, ports: [{containerPort: 80}, {containerPort: 80}], env: [{name: B, value: b}, {name: A, "+
				"value: a}, {name: B, value: "+lastValue+"}]")
		return newManifestRelease("apps/shop", "unknownFields: drop",
			strings.Replace(duplicatedItems, "{name: shop}", "{name: shop, labels: {"+label+": x}}", 1),
			newCRD("Widget", sizeProperty+", colour: {type: string} "),
			newCustomResource("Widget", "w", "size: 1, colour: null"),
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: unknown-field}, unknownField: x, data: {value: "+lastValue+"}}")
	}
	env.deployFiles(driftProbeRelease, newRelease("one", "old"))
	env.deployFiles(newRelease("two", "new"))
	const valuesPath = ".spec.template.spec.containers[0].env[*].value"
	env.assertField("deployment/shop", valuesPath, "b a two")
	env.assertField("deployment/shop", ".metadata.labels.old", "")
	env.assertNoWritesAcrossRestart()

	env.runKubectl("patch", "deployment/shop", "--type=json",
		"-p",
		`[{"op":"add","path":"/spec/template/spec/containers/0/env/-","value":{"name":"C","value":"c"}},{"op":"add",`+
			`"path":"/metadata/labels/added","value":"x"}]`)
	env.patchObject("kubectl-edit", widgetRefPrefix+"w", `{"spec":{"size":2}}`)
	env.patchObject("a-script", "configmap/unknown-field", `{"data":{"value":"x"}}`)
	env.waitForField("deployment/shop", valuesPath, "b a two")
	env.waitForField("deployment/shop", ".metadata.labels.added", "")
	env.waitForField(widgetRefPrefix+"w", ".spec.size", "1")
	env.waitForField("configmap/unknown-field", ".data.value", "two")
	env.deleteObject("deployment/shop")
	env.waitForField("deployment/shop", valuesPath, "b a two")
	env.assertNoWritesAcrossRestart()
}

func TestUpgradeKeepsTCPAndUDPPortsWithOneNumberAndChangesTheStrategy(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(ports, strategy string) files {
		return newManifestRelease("apps/dns", "",
			"{apiVersion: v1, kind: Service, metadata: {name: dns}, spec: {ports: ["+ports+"]}}",
			strings.Replace(newDeployment("dns", "image: app"), "replicas: 1,", "replicas: 1,"+strategy, 1))
	}
	const tcp, udp = "{name: tcp, port: 53}", "{name: udp, port: 53, protocol: UDP}"
	env.deployFiles(newRelease(tcp, ""))
	env.deployFiles(newRelease(udp+","+tcp, " strategy: {type: Recreate},"))
	env.assertField("service/dns", ".spec.ports[*].protocol", "UDP TCP")
	env.assertField("deployment/dns", ".spec.strategy.type", "Recreate")
	env.deployFiles(newRelease(udp, ""))
	env.assertField("service/dns", ".spec.ports[*].protocol", "UDP")
	env.assertField("deployment/dns", ".spec.strategy.type", "RollingUpdate")
}

func TestIgnoreRuleAppliesToAFieldOfAListItem(t *testing.T) {
	env := newTestEnv(t)
	const webhookRef = "validatingwebhookconfiguration/$ID"
	newRelease := func(label string) files {
		return newManifestRelease("apps/mesh",
			"drift: {ignore: [{kind: ValidatingWebhookConfiguration, name: $ID, paths: [/webhooks/0/failurePolicy]}]}",
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, `+
				`metadata: {name: $ID, labels: {v: `+label+`}},
  webhooks: [{name: a.example.test, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore,
    timeoutSeconds: 5, clientConfig: {service: {namespace: $ID, name: mesh}}}]}`)
	}
	env.deployFiles(driftProbeRelease, newRelease("one"))
	env.runKubectl("patch", webhookRef, "--field-manager=mesh",
		"-p", `{"webhooks":[{"name":"a.example.test","failurePolicy":"Fail","timeoutSeconds":9}]}`)
	env.waitForField(webhookRef, ".webhooks[0].timeoutSeconds", "5")
	env.deployFiles(newRelease("two"))
	env.assertNoWritesAcrossRestart()
	env.assertField(webhookRef, ".webhooks[0].failurePolicy", "Fail")
}
