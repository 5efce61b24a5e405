package e2e

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

func TestChartsWithMutualCRDDependenciesInstallInOneTier(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(
		newChartRelease("platform/a", "", newCustomResource("Gadget", "from-a", "size: 1")),
		files{"platform/a/chart/crds/widget.yaml": newCRD("Widget", sizeProperty)},
		newChartRelease("platform/b", "", newCRD("Gadget", sizeProperty),
			newCustomResource("Widget", "from-b", "size: 1"), newCustomResource("Gadget", "own", "size: 1"),
			`{{ if .Capabilities.APIVersions.Has "$ID.example.test/v1/Widget" }}`+"\n"+newConfigMap("widgets-detected",
				"x")+"\n{{ end }}"),
		files{
			"platform/a/chart/Chart.yaml": newChartYAML("a",
				"1.0.0") + "dependencies: [{name: sub, version: 1.0.0, condition: extra}]\n",
			"platform/a/chart/charts/sub/Chart.yaml":  newChartYAML("sub", "1.0.0"),
			"platform/a/chart/charts/sub/crds/x.yaml": newCRD("Disabled", sizeProperty),
			"platform/a/chart/values.yaml":            "extra: false",
		})
	env.waitForObject(widgetRefPrefix + "from-b")
	env.waitForObject("configmap/widgets-detected")
	env.assertNotFound("customresourcedefinition/disableds.$ID.example.test")
	env.waitForHistory("a", "1:deployed")
	env.waitForHistory("b", "1:deployed")
	env.assertContains(env.readAgentLog(), absent("failed"))

	env.deleteObject(widgetCRDRef)
	env.waitUntilNoError(func() error { return checkContains(env.readAgentLog(), "widget "+env.id+"/from-b") })
	env.waitForObject(widgetRefPrefix + "from-b")
}

func TestChartUpgradeUpdatesLargeCRDsAndRevertDoesNotDowngradeThem(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(chartVersion, properties, spec, image string) files {
		fileSet := newChartRelease("platform/operator", getShortTimeoutIfImageIsMissing(image),
			newCustomResource("Widget", "w", spec), newDeployment("operator", "image: "+image),
			newCRD("Gadget", properties))
		fileSet["platform/operator/chart/Chart.yaml"] = newChartYAML("operator", chartVersion)
		fileSet["platform/operator/chart/crds/widget.yaml"] = newCRD("Widget", properties)
		return fileSet
	}
	colourProperties := sizeProperty + fmt.Sprintf(", colour: {type: string, description: %s} ",
		strings.Repeat("x", 300<<10))

	env.deployFiles(newRelease("1.0.0", sizeProperty, "size: 1", "app"))

	env.commitFiles(newRelease("2.0.0", colourProperties, "size: 1", "missing"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.deployFiles(newRelease("1.0.0", sizeProperty, "size: 2", "app"))
	env.assertField(widgetCRDRef, colourPath, "string")
	env.assertField(gadgetCRDRef, colourPath, "string")

	env.deployFiles(newRelease("3.0.0", colourProperties+", shape: {type: string} ", "size: 1, shape: round", "app"))
	env.assertField(widgetRefPrefix+"w", ".spec.shape", "round")
}

func TestReleaseIsRenderedAgainWhenAQueriedAPIBecomesAvailable(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/unrelated", "", newConfigMap("unrelated", "x")),
		newChartRelease("apps/shop", "", newConfigMap("shop", "x"),
			`{{ if .Capabilities.APIVersions.Has (print "$ID.example" ".test/v1") }}`+"\n"+newCustomResource("Widget",
				"monitor", "size: 1")+"\n{{ end }}"))
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.applyManifest(newCRD("Widget", sizeProperty))
	env.waitForObject(widgetRefPrefix + "monitor")
	env.waitForHistory("shop", "1:superseded 2:deployed")
	env.waitForHistory("unrelated", "1:deployed")
}

func TestCRDInATemplateTakesPrecedenceOverOneInAnotherReleasesCRDDirectory(t *testing.T) {
	env := newTestEnv(t)
	newDescribedCRD := func(version string) string {
		return newCRD("Widget", "size: {type: integer, description: v"+version+"} ")
	}
	newTemplatedRelease := func(version string) files {
		fileSet := newChartRelease("crds/definitions", "", newDescribedCRD(version))
		fileSet["crds/definitions/chart/Chart.yaml"] = newChartYAML("definitions", version)
		return fileSet
	}
	newBundledRelease := func(version, value string) files {
		fileSet := newChartRelease("platform/operator", "", newConfigMap("operator", value))
		fileSet["platform/operator/chart/Chart.yaml"] = newChartYAML("operator", version)
		fileSet["platform/operator/chart/crds/w.yaml"] = newDescribedCRD(version)
		return fileSet
	}
	const descriptionPath = ".spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.size.description"
	env.deployFiles(driftProbeRelease, newBundledRelease("1.0.0", "one"))
	env.deployFiles(newTemplatedRelease("1.0.0"))
	env.assertContains(env.readAgentLog(), absent("CRD downgrade skipped"))
	env.deployFiles(newTemplatedRelease("1.1.0"))
	env.assertField(widgetCRDRef, descriptionPath, "v1.1.0")
	env.deployFiles(newBundledRelease("1.0.0", "two"))
	env.assertField(widgetCRDRef, descriptionPath, "v1.1.0")
	env.deployFiles(newBundledRelease("1.2.0", "two"))
	env.assertField(widgetCRDRef, descriptionPath, "v1.1.0") // the versions of two charts are not comparable
	env.assertField(widgetCRDRef, `.metadata.annotations.meta\.helm\.sh/release-name`, "definitions")
	env.assertNoWritesAcrossRestart()
}

func TestUnavailableWebhookIsRetriedWithoutANewRevision(t *testing.T) {
	env := newTestEnv(t)
	var isAvailable atomic.Bool
	webhook := env.startAdmissionWebhook("$ID.example.test", "widgets", func([]byte) (string, bool) {
		return "", isAvailable.Load()
	})
	env.deployFiles(newManifestRelease("platform/manager", "", newCRD("Widget", sizeProperty), webhook))
	env.waitForRejection("failed calling webhook", "create",
		"-f", env.writeFile("w.yaml", newCustomResource("Widget", "probe", "size: 1")))
	env.commitFiles(newManifestRelease("platform/issuers", "needs: [manager]\ntimeout: 2s",
		newCustomResource("Widget", "issuer", "size: 1")),
		newManifestRelease("platform/webhook-client", "needs: [manager]",
			newCustomResource("Widget", "webhook-client", "size: 1")))
	env.waitForReleasePhase("webhook-client", v1alpha1.Progressing, "failed calling webhook")
	env.waitForReleasePhase("issuers", v1alpha1.Failed, "failed calling webhook", "still retrying")
	isAvailable.Store(true)
	env.waitForSyncReady()
	env.waitForHistory("issuers", "1:deployed")
}

func TestReleaseWaitsForAKindThatIsNotServedYet(t *testing.T) {
	env := newTestEnv(t)
	env.commitFiles(newManifestRelease("apps/shop", "", newConfigMap("shop", "x"),
		newCustomResource("Widget", "w", "size: 1")))
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Progressing,
		"kind Widget of $ID.example.test/v1: the cluster does not serve it")
	env.assertNotFound("configmap/shop")
	env.applyManifest(newCRD("Widget", sizeProperty))
	env.waitForSyncReady()
}

func TestUpgradeAndUninstallTolerateARemovedAPIInTheStoredManifest(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1", true, true, sizeProperty),
		newCRDVersion("v2", true, false, sizeProperty)) + "\n---\n" + newCRD("Gadget", sizeProperty))
	env.deployFiles(driftProbeRelease, newManifestRelease("apps/shop", "", newCustomResource("Widget", "kept", "size: 1"),
		newCustomResource("Widget", "dropped", "size: 1"), newCustomResource("Gadget", "g", "size: 1")),
		newManifestRelease("apps/old", "", newCustomResource("Gadget", "old", "size: 1"), newConfigMap("old", "x")))
	keptUID := env.getUID(widgetRefPrefix + "kept")
	env.applyManifest(newCRDWithVersions("Widget", newCRDVersion("v1", false, false, sizeProperty),
		newCRDVersion("v2", true, true, sizeProperty)))
	env.runKubectl("delete", "crd", "gadgets.$ID.example.test", "--wait=false")
	env.waitForDeletion("customresourcedefinition/gadgets.$ID.example.test")

	env.deployFiles(newManifestRelease("apps/shop", "",
		strings.Replace(newCustomResource("Widget", "kept", "size: 2"), "/v1", "/v2", 1)), files{"apps/old": deletedPath})
	env.assertContains(env.runKubectl("get", "widgets.v2.$ID.example.test", "-o=yaml"), keptUID, "size: 2", absent("dropped"))
	env.assertNotFound("configmap/old")
}

func TestUnavailableAPIBlocksOnlyTheReleasesThatUseIt(t *testing.T) {
	env := newIsolatedTestEnv(t)
	env.applyManifest(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.unavailable.example.test},
  spec: {group: unavailable.example.test, version: v1, groupPriorityMinimum: 100, versionPriority: 100,
    service: {namespace: default, name: nothing}}}`)
	twoVersionCRD := newCRDWithVersions("Widget", newCRDVersion("v1", true, false, sizeProperty),
		newCRDVersion("v2", true, true, sizeProperty))
	env.deployFiles(appChart, driftProbeRelease,
		newManifestRelease("apps/widgets", "", twoVersionCRD, newCustomResource("Widget", "w", "size: 1")))
	env.killAgent()
	env.patchObject("operator", widgetCRDRef,
		`{"spec":{"conversion":{"strategy":"Webhook","webhook":{"conversionReviewVersions":["v1"],`+
			`"clientConfig":{"service":{"namespace":"default","name":"nothing"}}}}}}`)

	env.commitFiles(newAppRelease("apps/shop", "", ""),
		newManifestRelease("apps/metrics", "", "{apiVersion: unavailable.example.test/v1, kind: Thing, metadata: {name: t}}"))
	env.startAgent()
	env.waitForReleasePhase("shop", v1alpha1.Ready)
	env.waitForReleasePhase("metrics", v1alpha1.Progressing, "unavailable.example.test/v1 is unavailable")
	env.deleteObject("configmap/canary")
	env.waitForObject("configmap/canary")
}

func TestMissingCRDIsCreatedImmediatelyAndExistingCRDIsUpdatedWithItsRelease(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/operator", "", newCRD("Widget", sizeProperty)))
	unblockPods := env.blockPods("first")
	env.commitFiles(newManifestRelease("platform/first", "", newDeployment("first", "image: app")),
		newManifestRelease("apps/operator", "", newCRD("Widget", sizeProperty+", colour: {type: string} "),
			newCRD("Gadget", sizeProperty), newCustomResource("Widget", "w", "colour: red")))
	env.waitForReleasePhase("first", v1alpha1.Progressing, "deployment")
	env.getUID("customresourcedefinition/gadgets.$ID.example.test")
	env.assertField(widgetCRDRef, colourPath, "")
	unblockPods()
	env.waitForSyncReady()
	env.assertField(widgetRefPrefix+"w", ".spec.colour", "red")
}

func TestDriftCorrectionRemovesNoFieldFromACRDUpgradedByAnotherManager(t *testing.T) {
	env := newTestEnv(t)
	const colourProperties = sizeProperty + ", colour: {type: string} "
	env.applyManifest(newCRD("Widget", colourProperties))
	env.deployFiles(driftProbeRelease,
		newManifestRelease("apps/shop", "", newCRD("Widget", sizeProperty), newCRD("Gadget", sizeProperty)))
	since := time.Now()
	env.applyManifest(newCRD("Gadget", "colour: {type: string} "))
	env.assertNoWrites(since)
	env.assertNoWritesAcrossRestart()
	env.assertField(widgetCRDRef, colourPath, "string")
	env.assertField("customresourcedefinition/gadgets.$ID.example.test", colourPath, "string")

	originalUID := env.getUID(widgetCRDRef)
	env.deleteObject(widgetCRDRef)
	env.waitUntilNoError(func() error {
		return checkContains(env.getField(widgetCRDRef, ".metadata.uid"), absent(originalUID), absent(notFoundValue))
	})
}

func TestRetriedInstallRecreatesDeletedCRDsAndHookObjects(t *testing.T) {
	env := newTestEnv(t)
	hook := strings.Replace(newConfigMap("hook", "x"), "{name: hook}",
		"{name: hook, annotations: {helm.sh/hook: pre-install} }", 1)
	unblockPods := env.blockPods("db")
	env.commitFiles(newChartRelease("apps/db", "timeout: 2s", hook, newCRD("Widget", sizeProperty),
		newCustomResource("Widget", "w", "size: 1"), newDeployment("db", "image: db")))
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "not ready")
	env.killAgent()
	env.deleteObject("configmap/hook")
	env.deleteObject(widgetCRDRef)
	env.waitForDeletion(widgetCRDRef)
	env.runCLI("retry", "db")
	unblockPods()
	env.startAgent()
	env.waitForSyncReady()
	env.assertField(widgetRefPrefix+"w", ".spec.size", "1")
	env.assertField("configmap/hook", ".data.value", "x")
}
