package e2e

import (
	"fmt"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/api/v1alpha1"
)

// A foreign CRD is one that was created by another tool or by another release.

const (
	colourProperty = ", colour: {type: string} "
	shapeProperty  = ", shape: {type: string} "
	shapePath      = ".spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.shape.type"
	gadgetCRDRef   = "customresourcedefinition/gadgets.$ID.example.test"
)

// newOperatorRelease returns a release whose chart has the Widget CRD in crds/ and the Gadget CRD in a template.
func newOperatorRelease(spec, version, properties string, objects ...string) files {
	fileSet := newChartRelease("platform/operator", spec, append(objects, newCRD("Gadget", properties))...)
	fileSet["platform/operator/chart/Chart.yaml"] = newChartYAML("operator", version)
	fileSet["platform/operator/chart/crds/widget.yaml"] = newCRD("Widget", properties)
	return fileSet
}

// removeColourProperty removes the property colour from both CRDs of newOperatorRelease with kubectl.
func (env *testEnv) removeColourProperty() {
	env.Helper()
	const patch = `[{"op":"remove","path":"/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/colour"}]`
	env.runKubectl("patch", widgetCRDRef, gadgetCRDRef, "--type=json", "-p", patch)
}

// waitForBothCRDs waits until both CRDs of newOperatorRelease have the expected value at path.
func (env *testEnv) waitForBothCRDs(path, expected string) {
	env.Helper()
	env.waitForField(widgetCRDRef, path, expected)
	env.waitForField(gadgetCRDRef, path, expected)
}

func TestChartRemovesNoFieldFromAForeignCRD(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRD("Widget", sizeProperty+colourProperty))
	env.deployFiles(newManifestRelease("crds/gadgets", "", newCRD("Gadget", sizeProperty+colourProperty)))
	fileSet := newOperatorRelease("", "9.0.0", sizeProperty+shapeProperty)
	fileSet["platform/operator/chart/templates/all.yaml"] = newConfigMap("operator", "x")
	fileSet["platform/operator/chart/crds/gadget.yaml"] = newCRD("Gadget", sizeProperty+shapeProperty)
	env.deployFiles(fileSet, driftProbeRelease)
	env.assertField(widgetCRDRef, colourPath, "string")
	env.assertField(gadgetCRDRef, colourPath, "string")
	env.waitForWarnings("operator", "widgets."+env.id, "gadgets."+env.id, `would drop "v1.spec.colour"`,
		`lacks "v1.spec.shape"`)
	env.assertNoWritesAcrossRestart()
}

func TestChartUpgradeKeepsACRDFieldAddedByAnotherManager(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newOperatorRelease("", "1.0.0", sizeProperty))
	env.applyManifest(newCRD("Widget", sizeProperty+colourProperty) + "\n---\n" + newCRD("Gadget",
		sizeProperty+colourProperty))
	env.waitForWarnings("operator", "widgets."+env.id, "gadgets."+env.id, "different schema in the cluster")
	for _, version := range []string{"2.0.0", "3.0.0"} {
		env.deployFiles(newOperatorRelease("", version, sizeProperty+shapeProperty))
		env.waitForBothCRDs(shapePath, "string")
		env.waitForBothCRDs(colourPath, "string")
		env.waitForWarnings("operator", `would drop "v1.spec.colour"`)
	}
}

func TestManuallyRemovedCRDFieldIsRestored(t *testing.T) {
	env := newTestEnv(t)
	objects := []string{newCustomResource("Widget", "w", "colour: red"), newCustomResource("Gadget", "g", "colour: red")}
	env.deployFiles(driftProbeRelease, newOperatorRelease("", "1.0.0", sizeProperty+colourProperty, objects...))
	env.removeColourProperty()
	env.waitForBothCRDs(colourPath, "string")

	env.killAgent()
	env.removeColourProperty()
	env.waitForField(widgetRefPrefix+"w", ".spec.colour", "")
	// This write stores the object without the removed field.
	env.patchObject("controller", widgetRefPrefix+"w", `{"status":{"seen":true}}`, "status")
	env.restartAgentOnNewCommit()
	env.waitForBothCRDs(colourPath, "string")
	env.waitForField(widgetRefPrefix+"w", ".spec.colour", "red")
	// The agent checks the objects of each CRD again on a separate timer. A correction of the Gadget that is still
	// pending would count as a write below.
	env.waitForField("gadget.$ID.example.test/g", ".spec.colour", "red")
	env.waitForSyncReady()
	env.waitForHistory("operator", "1:deployed")
	env.assertNoWritesAcrossRestart()
}

func TestOnlyAnUpgradeRestoresACRDFieldWhenDriftCorrectionIsOff(t *testing.T) {
	env := newTestEnv(t)
	const spec = "drift: {mode: off}\n"
	env.deployFiles(newOperatorRelease(spec, "1.0.0", sizeProperty+colourProperty))
	env.removeColourProperty()
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.waitForBothCRDs(colourPath, "")

	env.deployFiles(newOperatorRelease(spec, "1.0.1", sizeProperty+colourProperty,
		newCustomResource("Widget", "w", "colour: red")))
	env.waitForBothCRDs(colourPath, "string")
	env.assertField(widgetRefPrefix+"w", ".spec.colour", "red")
}

func TestReleaseRemovesAFieldFromItsOwnCRDAtTheSameChartVersion(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newOperatorRelease("", "1.0.0", sizeProperty+colourProperty),
		newManifestRelease("crds/gizmos", "", newCRD("Gizmo", sizeProperty+colourProperty)))
	env.deployFiles(newOperatorRelease("", "1.0.0", sizeProperty),
		newManifestRelease("crds/gizmos", "", newCRD("Gizmo", sizeProperty)))
	env.waitForBothCRDs(colourPath, "")
	env.assertField("customresourcedefinition/gizmos.$ID.example.test", colourPath, "")
	env.waitForWarnings("operator", absent("customresourcedefinition"))
}

func TestRollbackRestoresCRDFieldsThatTheUpgradeRemoved(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(image, properties, spec string) files {
		return newOperatorRelease(getShortTimeoutIfImageIsMissing(image), "1.0.0", properties,
			newDeployment("operator", "image: "+image), newCustomResource("Widget", "w", spec))
	}
	env.deployFiles(newRelease("app", sizeProperty+colourProperty, "colour: red"))
	env.commitFiles(newRelease("missing", sizeProperty+shapeProperty, "shape: round"))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.waitForBothCRDs(colourPath, "string")
	env.assertField(widgetRefPrefix+"w", ".spec.colour", "red")

	env.deployFiles(newRelease("app", sizeProperty+shapeProperty, "shape: round"))
	env.waitForBothCRDs(colourPath, "")
}

func TestObjectsInTheCRDDirectoryThatAreNotCRDsAreCreated(t *testing.T) {
	env := newTestEnv(t)
	const clusterRole = "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ID-%s}, " +
		"rules: [{apiGroups: [a], resources: [b], verbs: [%s]}]}"
	newRelease := func(verb string) files {
		fileSet := newOperatorRelease("", "1.0.0", sizeProperty)
		fileSet["platform/operator/chart/crds/other.yaml"] = fmt.Sprintf(clusterRole, "viewer",
			verb) + "\n---\n" + fmt.Sprintf(clusterRole, "foreign", verb) +
			"\n---\n" + newConfigMap("defaults", verb) + "\n---\n" + newCustomResource("Widget", "default", "size: 1")
		return fileSet
	}
	env.applyManifest(fmt.Sprintf(clusterRole, "foreign", "watch"))
	for _, verb := range []string{"get", "list"} {
		env.deployFiles(newRelease(verb))
		env.assertField("clusterrole/$ID-viewer", ".rules[0].verbs[0]", verb)
		env.assertField("configmap/defaults", ".data.value", verb)
		env.assertField(widgetRefPrefix+"default", ".spec.size", "1")
		env.assertField("clusterrole/$ID-foreign", ".rules[0].verbs[0]", "watch")
		env.waitForWarnings("operator", "clusterrole "+env.id+"-foreign", absent("viewer"))
	}
}

func TestReleaseRemovesACRDFieldOnlyAfterItsOwnerStopsDeclaringTheCRD(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("crds/first", "", newConfigMap("first", "x"),
		newCRD("Widget", sizeProperty+colourProperty)))
	env.deployFiles(newManifestRelease("crds/second", "", newCRD("Widget", sizeProperty)))
	env.assertField(widgetCRDRef, colourPath, "string")
	env.waitForWarnings("second", `would drop "v1.spec.colour"`)

	env.deployFiles(newManifestRelease("crds/first", "", newConfigMap("first", "x")))
	env.deployFiles(newManifestRelease("crds/second", "", newCRD("Widget", sizeProperty+shapeProperty)))
	env.assertField(widgetCRDRef, colourPath, "")
	env.waitForWarnings("second", absent("customresourcedefinition"))
}

func TestHookRemovesNoFieldFromAForeignCRD(t *testing.T) {
	env := newTestEnv(t)
	env.applyManifest(newCRD("Widget", sizeProperty+colourProperty))
	hook := strings.Replace(newCRD("Widget", sizeProperty), "metadata: {",
		"metadata: {annotations: {helm.sh/hook: pre-install}, ", 1)
	env.deployFiles(newChartRelease("apps/shop", "", hook, newCustomResource("Widget", "w", "size: 1")))
	env.assertField(widgetCRDRef, colourPath, "string")
	env.waitForWarnings("shop", `would drop "v1.spec.colour"`)
}

// newSubchartCRDs returns the files of a subchart of apps/shop that has the objects in its crds/.
func newSubchartCRDs(objects ...string) files {
	return files{
		"apps/shop/chart/charts/definitions/Chart.yaml":    newChartYAML("definitions", "1.0.0"),
		"apps/shop/chart/charts/definitions/crds/all.yaml": strings.Join(objects, "\n---\n"),
	}
}

func TestSubchartCRDFieldIsRemovedOnlyAfterTheUpgradeSucceeds(t *testing.T) {
	env := newTestEnv(t)
	newRelease := func(image, spec string) files {
		return newChartRelease("apps/shop", getShortTimeoutIfImageIsMissing(image), newDeployment("operator", "image: "+image),
			newCustomResource("Widget", "w", spec))
	}
	env.deployFiles(newRelease("app", "colour: red"), newSubchartCRDs(newCRD("Widget", sizeProperty+colourProperty)))
	env.commitFiles(newRelease("missing", "shape: round"), newSubchartCRDs(newCRD("Widget", sizeProperty+shapeProperty)))
	env.waitForSyncPhase(v1alpha1.Failed, "rolled back")
	env.assertField(widgetCRDRef, colourPath, "string")
	env.assertField(widgetRefPrefix+"w", ".spec.colour", "red")

	env.deployFiles(newRelease("app", "shape: round"), newSubchartCRDs(newCRD("Widget", sizeProperty+shapeProperty)))
	env.assertField(widgetCRDRef, colourPath, "")
	env.assertField(widgetRefPrefix+"w", ".spec.shape", "round")

	unblockPods := env.blockPods("operator")
	env.commitFiles(newChartRelease("apps/shop", "", newDeployment("operator", "image: next"),
		newCustomResource("Widget", "w", "size: 1")), newSubchartCRDs(newCRD("Widget", sizeProperty)))
	env.waitForField("deployment/operator", ".spec.template.spec.containers[0].image", "next")
	env.killAgent()
	unblockPods()
	env.restartAgentOnNewCommit()
	env.waitForSyncReady()
	env.waitForWarnings("shop", "keeps the fields that the chart dropped")
}

func TestChartNarrowsNoFieldOfAForeignCRD(t *testing.T) {
	env := newTestEnv(t)
	const sizePath = ".spec.versions[0].schema.openAPIV3Schema.properties.spec.properties.size.type"
	env.applyManifest(newCRD("Widget", "size: {type: string} ") + "\n---\n" + newCRD("Gadget", "size: {type: string} "))
	env.deployFiles(driftProbeRelease, newOperatorRelease("", "1.0.0", sizeProperty))
	env.waitForWarnings("operator", "widgets."+env.id, "gadgets."+env.id,
		`another type or a tighter constraint at "v1.spec.size"`)
	env.assertNoWritesAcrossRestart()
	env.waitForBothCRDs(sizePath, "string")
}
