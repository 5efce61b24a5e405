package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func newNetworkPolicy(name, rule string) string {
	return fmt.Sprintf("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: %s}, "+
		"spec: {podSelector: {}, ingress: [%s]} }", name, rule)
}

const ruleWithUnknownField = "{form: [{podSelector: {} }]}"

// newConfigMapInNamespace returns a ConfigMap in the given namespace.
func newConfigMapInNamespace(namespace, name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s, namespace: %s} }", name, namespace)
}

func TestUnknownFieldFailsTheRolloutBeforeAnyWrite(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRD("Widget", sizeProperty))
	env.deployFiles(driftProbeRelease)
	since := time.Now()
	env.commitFiles(
		newManifestRelease("apps/policy", "", newConfigMap("policy", "x"), newCRD("Gadget", sizeProperty),
			newNetworkPolicy("db", ruleWithUnknownField)),
		newManifestRelease("apps/custom", "", newConfigMap("custom", "x"), newCustomResource("Widget", "w", "sise: 1")),
		newManifestRelease("apps/metadata", "",
			strings.Replace(newCustomResource("Widget", "m", "size: 1"), "name: m", "name: m, lables: {a: b} ", 1)),
		newChartRelease("apps/hook", "", newConfigMap("hook", "x"),
			newJob("migrate", "app", "helm.sh/hook: post-install", "backofLimit: 1,")),
		newManifestRelease("apps/templated", "", newCRD("Gizmo", "size: {type: integer, minimun: 1} ")),
		newChartRelease("apps/bundled", "", newConfigMap("bundled", "x")),
		files{
			"apps/bundled/chart/crds/crd.yaml": newCRD("Gear",
				"sizes: {type: array, items: {type: integer, maximun: 1} } "),
		})
	env.waitForReleasePhase("policy", v1alpha1.Failed, "networkpolicy $ID/db", `unknown field "spec.ingress[0].form"`)
	env.waitForReleasePhase("custom", v1alpha1.Failed, "widget $ID/w", `unknown field "spec.sise"`)
	env.waitForReleasePhase("metadata", v1alpha1.Failed, "widget $ID/m", `unknown field "metadata.lables"`)
	env.waitForReleasePhase("hook", v1alpha1.Failed, "job $ID/migrate", `unknown field "spec.backofLimit"`)
	env.waitForReleasePhase("templated", v1alpha1.Failed, "gizmos.$ID.example.test", "properties.size.minimun")
	env.waitForReleasePhase("bundled", v1alpha1.Failed, "gears.$ID.example.test", "properties.sizes.items.maximun")
	env.assertNoWrites(since)
}

func TestUnknownFieldThatIsDeployedAlreadyOnlyWarns(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(spec, image, rules string) files {
		return newChartRelease("apps/shop", spec+getShortTimeoutIfImageIsMissing(image), newNetworkPolicy("db", rules),
			newDeployment("web", "image: "+image))
	}
	env.writeFiles(newRelease("", "app:1", ruleWithUnknownField))
	env.runHelm("install", "shop", env.tempDir+"/apps/shop/chart", "--create-namespace")
	env.deployFiles(newRelease("", "app:1", ruleWithUnknownField))
	env.waitForHistory("shop", "1:deployed")
	env.waitForWarnings("shop", "networkpolicy "+env.id+"/db", "spec.ingress[0].form")

	env.deployFiles(newRelease("", "app:2", ruleWithUnknownField))
	env.waitForWarnings("shop", "spec.ingress[0].form")
	env.deleteObject("networkpolicy/db")
	env.waitForObject("networkpolicy/db")

	env.commitFiles(newRelease("", "missing", "{}"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.waitForHistory("shop", "1:superseded 2:superseded 3:failed 4:deployed")

	env.commitFiles(newRelease("", "app:2", ruleWithUnknownField+", "+ruleWithUnknownField))
	env.waitForSyncPhase(v1alpha1.Failed, `unknown field "spec.ingress[1].form"`)
	env.deployFiles(newRelease("unknownFields: drop\n", "app:2", ruleWithUnknownField+", "+ruleWithUnknownField))
	env.assertField("networkpolicy/db", ".spec.ingress", "[{},{}]")

	env.deployFiles(newRelease("", "app:3", ruleWithUnknownField))
	env.runHelm("uninstall", "shop")
	env.waitForObject("networkpolicy/db")
	env.waitForHistory("shop", "1:deployed")

	env.deployFiles(newRelease("", "app:3", "{}"))
	env.waitForWarnings("shop", absent("form"))
}

func TestUnknownFieldThatOnlyAWriteRevealsFailsTheRollout(t *testing.T) {
	env := newTestEnv(t)
	// No schema is known for the second hook until the first has run.
	markAsHook := func(object string, weight int) string {
		return strings.Replace(object, "metadata: {",
			fmt.Sprintf(`metadata: {annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "%d"}, `, weight), 1)
	}
	env.commitFiles(newChartRelease("apps/shop", "", markAsHook(newCRD("Widget", sizeProperty), 1),
		markAsHook(newCustomResource("Widget", "w", "sise: 1"), 2)))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "widget $ID/w", `unknown field "spec.sise"`)
	env.assertNotFound(widgetRefPrefix + "w")
}

func TestValidObjectsCauseNoDryRun(t *testing.T) {
	env := newTestEnv(t)
	since := time.Now()
	env.deployFiles(appChart, newAppRelease("apps/shop", "", ""),
		newChartRelease("apps/operator", "", newJob("migrate", "app", "helm.sh/hook: pre-install", ""),
			newCRD("Widget", sizeProperty+", tags: {type: array, items: {type: string} } "),
			newCustomResource("Widget", "w", "size: 1, tags: [a]")))
	env.assertField(widgetRefPrefix+"w", ".spec.size", "1")
	for _, request := range env.listRequests(since) {
		if request.DryRun && request.Verb == "create" ||
			request.Resource == "namespaces" && request.Verb == "get" && request.Name != env.agentNamespace() {
			t.Errorf("unexpected request: %s %s", request.Verb, request.URI)
		}
	}
}

func TestInvalidValueFailsTheUpgradeBeforeAnyWrite(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(value, container, spec string) files {
		return newManifestRelease("apps/shop", "", newConfigMap("shop", value),
			newDeployment("web", "image: app, "+container), newCRD("Widget", sizeProperty),
			newCustomResource("Widget", "w", spec))
	}
	env.deployFiles(driftProbeRelease, newRelease("one", "", "size: 1"))
	since := time.Now()
	for container, path := range map[string]string{
		"resources: {limits: {memory: 512MB} }": "resources.limits.memory",
		`resources: {requests: {cpu: "0,5"} }`:  "resources.requests.cpu",
		"ports: [{containerPort: 80.5}]":        "ports[0].containerPort",
	} {
		env.commitFiles(newRelease("two", container, "size: 1"))
		env.waitForSyncPhase(v1alpha1.Failed, "deployment $ID/web",
			"invalid value for spec.template.spec.containers[0]."+path)
	}
	env.commitFiles(newRelease("two", "", "size: large"))
	env.waitForSyncPhase(v1alpha1.Failed, "widget $ID/w", "invalid value for spec.size")
	env.assertNoWrites(since)
	env.patchObject("kubectl-edit", "configmap/shop", `{"data":{"value":"edited"}}`)
	env.waitForField("configmap/shop", ".data.value", "one")
}

func TestObjectInAnUndeclaredNamespaceFailsBeforeAnyWrite(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newConfigMap("shop", "one")))
	since := time.Now()
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "two"),
		newConfigMapInNamespace("$ID-absent", "extra")))
	env.waitForSyncPhase(v1alpha1.Failed, "configmap $ID-absent/extra", `namespace "$ID-absent" not found`)
	env.assertNoWrites(since)

	env.runKubectl("create", "namespace", "$ID-absent")
	env.waitForSyncReady()
	env.waitForHistory("shop", "1:superseded 2:deployed")
}

func TestMissingReferenceThatAWriteRevealsRollsBack(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/with-hook", "", newConfigMap("with-hook", "one")),
		newManifestRelease("apps/pod", "", newConfigMap("pod", "one")))
	env.commitFiles(
		newChartRelease("apps/with-hook", "", newJob("migrate", "app", "helm.sh/hook: pre-upgrade", ""),
			newConfigMap("with-hook", "two"), newConfigMapInNamespace("$ID-absent", "extra")),
		newManifestRelease("apps/pod", "timeout: 2s", newConfigMap("pod", "two"),
			"{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {serviceAccountName: absent, "+
				"containers: [{name: app, image: app}]} }"))
	env.waitForReleasePhase("with-hook", v1alpha1.Failed, "rolled back", `namespace "$ID-absent" not found`)
	env.waitForReleasePhase("pod", v1alpha1.Failed, "rolled back", "service account")
	env.assertField("configmap/with-hook", ".data.value", "one")
	env.assertField("configmap/pod", ".data.value", "one")
}

func TestObjectMayBeInANamespaceThatAnotherReleaseCreates(t *testing.T) {
	env := newTestEnv(t)
	unblockPods := env.blockPods("slow")
	env.commitFiles(
		newManifestRelease("platform/user", "", newConfigMapInNamespace("$ID-declared", "a"),
			newConfigMapInNamespace("$ID-later", "b")),
		newManifestRelease("platform/slow", "", newDeployment("slow", "image: app")),
		newManifestRelease("platform/namespaces", "needs: [slow]",
			"{apiVersion: v1, kind: Namespace, metadata: {name: $ID-declared} }"),
		files{
			"apps/later/release.yaml":       "namespace: $ID-later",
			"apps/later/manifests/all.yaml": newConfigMap("later", "x"),
		})
	env.startAgent()
	env.waitForReleasePhase("user", v1alpha1.Progressing, "$ID-declared")
	unblockPods()
	env.waitForSyncReady()
	env.waitForHistory("user", "1:deployed")
	env.waitForObject("configmap/$ID-declared/a")
	env.waitForObject("configmap/$ID-later/b")
}

func TestTypedListAndNewNamespaceAreCreatedAsHelmDoes(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newChartRelease("apps/shop", "",
		"{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: item}, data: {value: x} }]}"))
	env.assertField("configmap/item", ".data.value", "x")
	env.assertField("namespace/$ID", ".metadata.labels.name", "$ID")
}

func TestDeployedUnknownFieldOfARenamedJobOrASubchartsCRDOnlyWarns(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(spec, jobSpec string) files {
		return newChartRelease("apps/shop", spec, newJob("migrate-{{ .Release.Revision }} ", "app", "", jobSpec))
	}
	newCRDs := func(properties string) files {
		return newSubchartCRDs(strings.Replace(newCRD("Widget", properties), "scope:", "version: v1, scope:", 1),
			"{apiVersion: v1, kind: ConfigMap, metadata: {name: defaults}, dta: {} }")
	}
	env.deployFiles(newRelease("unknownFields: drop\n", "paralelism: 1,"), newCRDs(sizeProperty))
	env.deployFiles(newRelease("", "paralelism: 2,"), newCRDs(sizeProperty+colourProperty))
	env.assertField(widgetCRDRef, colourPath, "string")
	env.waitForWarnings("shop", "spec.paralelism", "spec.version", `"dta"`)

	env.commitFiles(newRelease("", "paralelism: 2, completons: 1,"), newCRDs(sizeProperty+colourProperty))
	env.waitForSyncPhase(v1alpha1.Failed, `unknown field "spec.completons"`)
}

func TestValidationMasksKeysThatDeriveFromASecret(t *testing.T) {
	env := newTestEnv(t)
	key, encrypt := env.generateAgeKey("age.key")
	env.agentFlags = []string{"--key-file", key}
	secrets := files{"apps/shop/secrets.yaml": encrypt("password: correct.horse-battery")}
	newRelease := func(spec, container string) []files {
		return []files{newChartRelease("apps/shop", spec, newDeployment("web", "image: app, "+container)), secrets}
	}
	const secretKey = "{{ upper .Values.password }}: x, "
	env.commitFiles(newRelease("", secretKey+"comand: [a]")...)
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, `"spec.template.spec.containers[0].[redacted]"`,
		`"spec.template.spec.containers[0].comand"`)
	env.commitFiles(newRelease("", "resources: {limits: { "+secretKey+"} }")...)
	env.waitForSyncPhase(v1alpha1.Failed,
		"invalid value for spec.template.spec.containers[0].resources.limits.[redacted]")

	env.deployFiles(newRelease("unknownFields: drop\n", secretKey)...)
	env.waitForWarnings("shop", absent("CORRECT"), absent("HORSE"))
	env.deployFiles(newRelease("", secretKey+"args: [a]")...)
	env.waitForWarnings("shop", "containers[0].[redacted]", absent("CORRECT"), absent("HORSE"))
	env.assertContains(env.readAgentLog(), "[redacted]", absent("CORRECT"), absent("HORSE"))
}
