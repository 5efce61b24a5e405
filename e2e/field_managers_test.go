package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
)

// An addition is a field of a live object that git does not declare. The agent removes an addition that is a manual edit,
// and lists the ones that it keeps in the status of the Release.

const (
	podSpecPath   = ".spec.template.spec"
	containerPath = podSpecPath + ".containers[0]"
)

// addToContainer patches containerFields, given as JSON, into the container of a Deployment from newDeployment.
func (env *testEnv) addToContainer(manager, name, containerFields string) {
	env.Helper()
	env.runKubectl("patch", "deployment/"+name, "--field-manager="+manager,
		"-p", `{"spec":{"template":{"spec":{"containers":[{"name":"app",`+containerFields+`}]}}}}`)
}

// createPreexistingObjects applies objects with kubectl and flags, and annotates them as owned by the release shop.
func (env *testEnv) createPreexistingObjects(flags []string, objects ...string) {
	env.Helper()
	manifest := "---\n" + strings.Join(objects, "\n---\n")
	env.runKubectl("create", "namespace", "$ID")
	env.applyManifest(manifest, flags...)
	env.runProgram(manifest, "kubectl", "-n", "$ID", "annotate", "-f-", "meta.helm.sh/release-name=shop",
		"meta.helm.sh/release-namespace=$ID")
}

func addPodFields(workload, podFields string) string {
	return strings.Replace(workload, "spec: {containers", "spec: {"+podFields+", containers", 1)
}

func (env *testEnv) waitForAdditions(release string, substrings ...string) {
	env.Helper()
	env.waitUntilNoError(func() error {
		return checkContains(fmt.Sprint(env.getReleaseStatus(release).Additions), substrings...)
	})
}

func TestFieldsRemovedFromGitAreRemovedAfterMigrationFromAnotherTool(t *testing.T) {
	for name, flags := range map[string][]string{
		"client-side apply": {"--field-manager=argocd-controller"},
		"server-side apply": {"--field-manager=kustomize-controller", "--server-side"},
		"kubectl":           nil,
	} {
		t.Run(name, func(t *testing.T) {
			env := newTestEnv(t)
			const secretFormat = "{apiVersion: v1, kind: Secret, metadata: {name: web}, data: {kept: eA==%s}}"
			first := []string{
				addPodFields(newDeployment("web",
					`image: app, args: [a, b],
  env: [{name: KEPT, value: a}, {name: DEBUG, value: b}, {name: EMPTIED, value: c}],
  livenessProbe: {httpGet: {port: 80}}, readinessProbe: {httpGet: {port: 80}}`),
					"nodeSelector: {pool: old}, tolerations: [{key: old, operator: Exists}]"),
				fmt.Sprintf(secretFormat, ", dropped: eA=="),
			}
			env.createPreexistingObjects(flags, first...)
			env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "wait: false", first...))
			env.addToContainer("injector", "web", `"env":[{"name":"INJECTED","value":"1"}]`)

			second := addPodFields(newDeployment("web",
				"image: app, args: [a], env: [{name: KEPT, value: a}, {name: EMPTIED, value: ''}], "+
					"readinessProbe: {httpGet: {port: 80}}"), "tolerations: []")
			env.deployFiles(newManifestRelease("apps/shop", "", second, fmt.Sprintf(secretFormat, "")))
			env.assertField("secret/web", ".data", `{"kept":"eA=="}`)
			env.assertContains(env.getField("deployment/web", envPath), "KEPT", absent("DEBUG"))
			env.assertField("deployment/web", containerPath+".args", `["a"]`)
			for _, path := range []string{
				podSpecPath + ".nodeSelector",
				podSpecPath + ".tolerations",
				containerPath + ".livenessProbe",
				containerPath + `.env[?(@.name=="EMPTIED")].value`,
			} {
				env.assertField("deployment/web", path, "")
			}

			// The earlier tool also owns the defaults that these changes make invalid.
			env.deployFiles(newManifestRelease("apps/shop", "",
				strings.NewReplacer("replicas: 1,", "replicas: 1, strategy: {type: Recreate},", "httpGet",
					"tcpSocket").Replace(second)))
			env.assertField("deployment/web", containerPath+".readinessProbe.httpGet", "")
			env.assertField("deployment/web", ".spec.strategy", `{"type":"Recreate"}`)
			env.assertContains(env.getField("deployment/web", envPath), "INJECTED")
			env.waitForAdditions("shop", "injector", absent("argocd-controller"), absent("kustomize-controller"))
			env.assertNoWritesAcrossRestart()
		})
	}
}

func TestAdditionsByProvisioningToolsAreManualEdits(t *testing.T) {
	env := newTestEnv(t)
	managers := []string{
		"Terraform",
		"HashiCorp",
		"pulumi-kubernetes-1a2b3c4d",
		"pulumi-resource-kubernetes",
		"ansible",
		"rancher",
		"agent",
		"argocd-server",
	}
	var objects []string
	for index := range managers {
		objects = append(objects, newDeployment(fmt.Sprint("web", index), "image: app"))
	}
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "wait: false", objects...))
	env.patchObject("agent", "deployment/web6", `{"metadata":{"annotations":{"field.cattle.io/publicEndpoints":"[]"}}}`)
	for index, manager := range managers {
		env.addToContainer(manager, fmt.Sprint("web", index), `"command":["sleep"]`)
	}
	for index := range managers {
		env.waitForField(fmt.Sprint("deployment/web", index), containerPath+".command", "")
	}
	env.assertField("deployment/web6", `.metadata.annotations.field\.cattle\.io/publicEndpoints`, "[]")
	env.assertNoWritesAcrossRestart()
}

func TestProvisioningToolAdditionFromBeforeTheAgentUpgradeIsKeptUntilItsNextWrite(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newDeployment("web", "image: app")))
	env.killAgent()
	env.addToContainer("Terraform", "web", `"command":["sleep"]`)
	// An agent that did not treat these tools as manual edits stored no manualEditCutoff, the time before which
	// their additions are kept.
	env.patchObject("cairn", "sync.cairn.dev/"+env.agentNamespace()+"/"+v1alpha1.SyncName,
		`{"status":{"manualEditCutoff":null}}`)
	since := time.Now()
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.waitForAdditions("shop", "containers[app].command", "Terraform")
	env.assertNoWritesAcrossRestart()
	env.assertNoWrites(since)
	env.assertField("deployment/web", containerPath+".command", `["sleep"]`)

	env.killAgent()
	env.addToContainer("Terraform", "web", `"workingDir":"/srv"`)
	env.startAgent()
	env.waitForField("deployment/web", containerPath+".command", "")
	env.assertField("deployment/web", containerPath+".workingDir", "")
	env.waitForAdditions("shop", absent("Terraform"))
}

func TestUnknownManagerAdditionsAreListedWithoutEventsOrSteadyStateWrites(t *testing.T) {
	env := newTestEnv(t)
	objects := []string{newDeployment("web", "image: app"), newPVC("data"), newConfigMap("settings", "x")}
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop",
		"drift: {ignore: [{kind: ConfigMap, paths: [/data/ignored]}]}", objects...))
	env.addToContainer("unknown-manager", "web", `"command":["secret-value"],"env":[{"name":"ADDED","value":"secret-value"}]`)
	env.patchObject("labeler", "configmap/settings", `{"metadata":{"labels":{"team":"a"}}}`)
	env.patchObject("the-app", "configmap/settings", `{"data":{"ignored":"x"}}`)
	env.waitUntilNoError(func() error {
		return checkContains(env.runCLI("status", "shop"), "containers[app].command",
			"containers[app].env[ADDED], by unknown-manager", "metadata.labels.team, by labeler",
			absent("secret-value"), absent("kube-controller-manager"), absent("the-app"))
	})
	env.assertContains(env.runKubectl("events", "-n", env.agentNamespace()), absent("unknown-manager"))

	since := time.Now()
	env.assertNoWritesAcrossRestart()
	for _, request := range env.listRequests(since) {
		if request.IsWrite() && request.Resource == apiclient.Releases.Plural && request.Name == "shop" {
			t.Errorf("expected no write of the status in steady state or after a restart, actual: %s %s", request.Verb,
				request.URI)
		}
	}
	env.patchObject("labeler", "configmap/settings", `{"metadata":{"labels":{"team":null}}}`)
	env.waitForAdditions("shop", "unknown-manager", absent("labeler"))
	env.deployFiles(newManifestRelease("apps/shop", "", newPVC("data")))
	env.waitForAdditions("shop", absent("unknown-manager"))
}

func TestControllerAdditionToAnAtomicValueSurvivesDriftCorrectionAndUpgrades(t *testing.T) {
	env := newTestEnv(t)
	const webhookRef = "validatingwebhookconfiguration/$ID"
	const expressionKeys = ".webhooks[0].namespaceSelector.matchExpressions[*].key"
	newRelease := func(selector, expressionKey, image string) files {
		return newManifestRelease("apps/shop", getShortTimeoutIfImageIsMissing(image), newDeployment("web", "image: "+image),
			"{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {"+selector+
				"}, ports: [{port: 80}]}}",
			`{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: $ID},
  webhooks: [{name: a.example.test,
  admissionReviewVersions: [v1], sideEffects: None, clientConfig: {service: {namespace: $ID, name: web}},
  namespaceSelector: {matchExpressions: [{key: `+expressionKey+`, operator: Exists}]}}]}`)
	}
	env.deployFiles(driftProbeRelease, newRelease("app: web, tier: old", "first", "app"))
	since := time.Now()
	env.patchObject("rollouts-controller", "service/web", `{"spec":{"selector":{"hash":"abc"}}}`)
	env.runKubectl("patch", webhookRef, "--field-manager=admissionsenforcer", "--type=json", "-p",
		`[{"op":"add","path":"/webhooks/0/namespaceSelector/matchExpressions/-","value":{"key":"added",`+
			`"operator":"DoesNotExist"}}]`)
	env.assertNoWrites(since)
	env.waitForAdditions("shop", "spec.selector.hash", "rollouts-controller", "admissionsenforcer")
	env.patchObject("kubectl-label", "service/web", `{"metadata":{"labels":{"added":"x"}}}`)
	env.waitForField("service/web", ".metadata.labels.added", "")
	env.assertField("service/web", ".spec.selector", `{"app":"web","hash":"abc","tier":"old"}`)

	assertSecondRevision := func() {
		t.Helper()
		env.assertField("service/web", ".spec.selector", `{"app":"next","hash":"abc"}`)
		env.assertField(webhookRef, expressionKeys, "second added")
	}
	env.deployFiles(newRelease("app: next", "second", "app"))
	assertSecondRevision()
	env.commitFiles(newRelease("app: next, tier: bad", "third", "missing"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertNoWritesAcrossRestart()
	assertSecondRevision()
}

func TestUnknownManagerAdditionToAccessRulesOrCommandsIsRemoved(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: web}, rules: [{apiGroups: [''], "+
			"resources: [pods], verbs: [get]}]}",
		"{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: web}, roleRef: {kind: Role, "+
			"name: web}, subjects: [{kind: User, name: reader}]}",
		"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {podSelector: {}, "+
			"ingress: [{ports: [{port: 80}]}]}}",
		addPodFields(newDeployment("web", "image: app, command: [app]"),
			"tolerations: [{key: declared, operator: Exists}]"),
		newCRD("Widget", "items: {type: array, items: {type: string}}"),
		newCustomResource("Widget", "web", "items: [declared]")))
	addItem := func(ref, pointer, item string) {
		env.runKubectl("patch", ref, "--field-manager=Go-http-client", "--type=json",
			"-p", fmt.Sprintf(`[{"op":"add","path":%q,"value":%s}]`, pointer, item))
	}
	addItem(widgetRefPrefix+"web", "/spec/items/-", `"added"`)
	addItem("deployment/web", "/spec/template/spec/tolerations/-", `{"key":"added","operator":"Exists"}`)
	for _, test := range []struct{ ref, path, pointer, item string }{
		{"role/web", ".rules", "/rules/-", `{"apiGroups":["*"],"resources":["*"],"verbs":["*"]}`},
		{"rolebinding/web", ".subjects", "/subjects/-", `{"kind":"User","name":"other"}`},
		{"networkpolicy/web", ".spec.ingress", "/spec/ingress/-", "{}"},
		{"deployment/web", containerPath + ".command", "/spec/template/spec/containers/0/command/0", `"wrapper"`},
	} {
		expected := env.getField(test.ref, test.path)
		addItem(test.ref, test.pointer, test.item)
		env.waitForField(test.ref, test.path, expected)
	}
	env.waitForAdditions("shop", "tolerations", "spec.items", absent("rules"), absent("subjects"), absent("ingress"), absent("command"))
	env.assertNoWritesAcrossRestart()
	env.assertField("deployment/web", podSpecPath+".tolerations[*].key", "declared added")
	env.assertField(widgetRefPrefix+"web", ".spec.items", `["declared","added"]`)
}

func TestValueFromTheFirstOfTwoFailedRevisionsIsNotKeptAsAnAddition(t *testing.T) {
	env := newTestEnv(t)
	newService := func(selector string) string {
		return "{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {" + selector +
			"}, ports: [{port: 80}] } }"
	}
	const spec = "onFailure: retry"
	env.deployFiles(newChartRelease("apps/shop", spec, newService("app: web")))
	env.patchObject("rollouts-controller", "service/web", `{"spec":{"selector":{"hash":"abc"}}}`)
	env.commitFiles(newChartRelease("apps/shop", spec, newService("app: web, first: x"),
		newJob("after", "crash", "helm.sh/hook: post-upgrade", "")))
	env.waitForSyncPhase(v1alpha1.Failed, "job $ID/after")
	env.commitFiles(newChartRelease("apps/shop", spec, newService("app: web, second: x"),
		newJob("before", "crash", "helm.sh/hook: pre-upgrade", "")))
	env.waitForSyncPhase(v1alpha1.Failed, "job $ID/before")
	env.assertField("service/web", ".spec.selector", `{"app":"web","first":"x","hash":"abc"}`)

	env.deployFiles(newChartRelease("apps/shop", spec, newService("app: web")))
	env.assertField("service/web", ".spec.selector", `{"app":"web","hash":"abc"}`)
}

func TestIgnoreRuleKeepsOneKeyInsideAnAtomicMap(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(appLabel string) files {
		return newManifestRelease("apps/shop", "drift: {ignore: [{kind: Service, paths: [/spec/selector/slot]}]}",
			"{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: "+appLabel+
				"}, ports: [{port: 80}]}}")
	}
	env.deployFiles(driftProbeRelease, newRelease("web"))
	env.patchObject("kubectl-edit", "service/web", `{"spec":{"selector":{"slot":"blue","other":"x"}}}`)
	env.waitForField("service/web", ".spec.selector", `{"app":"web","slot":"blue"}`)
	env.deployFiles(newRelease("next"))
	env.assertNoWritesAcrossRestart()
	env.assertField("service/web", ".spec.selector", `{"app":"next","slot":"blue"}`)
}

func TestAdditionsSurviveAChangeOfStrategyAndTheMergeFallback(t *testing.T) {
	env := newTestEnv(t)
	webDeployment := newDeployment("web", "image: app")
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		strings.Replace(webDeployment, "template: {metadata: {", "template: {metadata: {annotations: {declared: x}, ",
			1)))
	env.addToContainer("injector", "web", `"env":[{"name":"INJECTED","value":"1"}]`)
	env.runKubectl("rollout", "restart", "deployment/web")
	repeatedPort := strings.Replace(webDeployment, "image: app",
		"image: app, ports: [{containerPort: 80}, {containerPort: 80}]", 1)
	for _, manifest := range []string{
		repeatedPort,
		webDeployment,
		strings.Replace(webDeployment, "replicas: 1,", "replicas: 1, strategy: {type: Recreate},", 1),
	} {
		env.deployFiles(newManifestRelease("apps/shop", "", manifest))
		env.assertField("deployment/web", envPath, "INJECTED")
		env.assertContains(env.getField("deployment/web", ".spec.template.metadata.annotations"), "restartedAt",
			absent("declared"))
	}
	env.assertNoWritesAcrossRestart()
}

func TestChangedProbeHandlerIsRestoredBesideAnotherManagersAddition(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		newDeployment("web", "image: app, livenessProbe: {httpGet: {port: 80}}")))
	env.addToContainer("injector", "web", `"env":[{"name":"INJECTED","value":"1"}]`)
	env.addToContainer("a-script", "web", `"livenessProbe":{"httpGet":null,"exec":{"command":["true"]}}`)
	env.waitForField("deployment/web", containerPath+".livenessProbe.httpGet.port", "80")
	env.assertField("deployment/web", envPath, "INJECTED")
	env.assertNoWritesAcrossRestart()
}

func TestCustomResourceMovesToAVersionWithMoreFields(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRDWithVersions("Widget",
		newCRDVersion("v1beta1", true, false, sizeProperty+", note: {type: string} "),
		newCRDVersion("v1", true, true, sizeProperty+", note: {type: string}, policy: {type: string, default: deny} ")))
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "",
		strings.Replace(newCustomResource("Widget", "w", "size: 1, note: dropped"), "/v1", "/v1beta1", 1)))
	writeOldVersion := func(args ...string) {
		env.runKubectl(append([]string{
			"patch", "widgets.v1beta1.$ID.example.test/w", "--type=merge", "--field-manager=operator",
		}, args...)...)
	}
	writeOldVersion("--subresource=status", "-p", `{"status":{"seen":1}}`)
	env.deployFiles(newManifestRelease("apps/shop", "", newCustomResource("Widget", "w", "size: 2")))
	getSpec := func() string {
		var live struct{ Spec json.RawMessage }
		env.requireNoError(json.Unmarshal([]byte(env.runKubectl("get", "widgets.v1.$ID.example.test/w", "-o=json")),
			&live))
		return string(live.Spec)
	}
	env.assertContains(getSpec(), `"size": 2`, `"policy": "deny"`, absent("note"))

	writeOldVersion("-p", `{"spec":{"size":7}}`)
	env.waitUntilNoError(func() error { return checkContains(getSpec(), `"size": 2`) })
	env.assertNoWritesAcrossRestart()
}

func TestFieldIsRemovedFromACustomResourceWhoseEarlierVersionNoLongerExists(t *testing.T) {
	env := newTestEnv(t)
	const properties = sizeProperty + ", note: {type: string} "
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1beta1", true, false, properties),
		newCRDVersion("v1", true, true, properties)))
	env.deployFiles(newManifestRelease("apps/shop", "",
		strings.Replace(newCustomResource("Widget", "w", "size: 1, note: dropped"), "/v1", "/v1beta1", 1)))
	env.killAgent()
	env.applyManifest(newCRD("Widget", properties))
	env.deployFiles(newManifestRelease("apps/shop", "", newCustomResource("Widget", "w", "size: 2")))
	env.assertField(widgetRefPrefix+"w", ".spec", `{"size":2}`)
}
