package apply

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
)

// buildCRD returns a CRD with one string field for each letter of fieldNames.
func buildCRD(t *testing.T, fieldNames string) object.Rendered {
	t.Helper()
	properties := strings.Join(strings.Split(fieldNames, ""), ": {type: string}, ") + ": {type: string}"
	return buildCRDWithVersions(t, fmt.Sprintf("{name: v1, schema: {openAPIV3Schema: {properties: {%s}}}}", properties))
}

func buildCRDWithVersions(t *testing.T, versions string) object.Rendered {
	t.Helper()
	const header = "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: x}"
	return parseObject(t, "{"+header+", spec: {versions: ["+versions+"]}}")
}

func parseObject(t *testing.T, manifest string) object.Rendered {
	t.Helper()
	objects, err := object.Parse(manifest, "")
	if err != nil {
		t.Fatal(err)
	}
	return objects[0]
}

// buildLiveCRD returns a CRD that has liveFields, with the origin annotation of a write of writtenFields.
func buildLiveCRD(t *testing.T, liveFields, writtenFields string, liveOrigin CRDOrigin) *unstructured.Unstructured {
	t.Helper()
	live := buildCRD(t, liveFields).Decode()
	if writtenFields != "" {
		written := buildCRD(t, writtenFields)
		liveOrigin.Digest = computeDigest(written.Body)
		liveOrigin.SchemaDigest = kube.BuildSchemaIndex(written.Decode()).ComputeDigest()
		setAnnotation(live, informer.CRDOriginAnnotation, liveOrigin.encode())
	}
	return live
}

func buildOrigin(chart, version, appVersion string) CRDOrigin {
	return CRDOrigin{Release: "shop/" + chart, Chart: chart, Version: version, AppVersion: appVersion}
}

func TestOnlyTheChartThatWroteACRDMayDropItsFields(t *testing.T) {
	// Each origin is named after its chart and major version.
	x1 := buildOrigin("x", "1.0.0", "1.0.0")
	x2 := buildOrigin("x", "2.0.0", "2.0.0")
	y1 := buildOrigin("y", "1.0.0", "1.0.0")
	y9 := buildOrigin("y", "9.0.0", "9.0.0")
	otherReleaseX1 := x1
	otherReleaseX1.Release = "other/x"
	for name, testCase := range map[string]struct {
		written, live, desired    string
		liveOrigin, desiredOrigin CRDOrigin
		mode                      CRDMode
		expected                  crdAction
	}{
		"later chart version drops a field":           {"ab", "ab", "a", x1, x2, UpgradeCRD, replaceCRD},
		"same chart version drops a field":            {"ab", "ab", "a", x1, x1, UpgradeCRD, replaceCRD},
		"another release drops no field":              {"ab", "ab", "a", x1, otherReleaseX1, UpgradeCRD, keepCRD},
		"earlier chart version drops no field":        {"ab", "ab", "a", x2, x1, UpgradeCRD, keepCRD},
		"earlier chart version adds its field":        {"ab", "ab", "ac", x2, x1, UpgradeCRD, extendCRD},
		"superset from another chart is applied":      {"a", "a", "ab", y9, x1, UpgradeCRD, replaceCRD},
		"subset from another chart is skipped":        {"ab", "ab", "a", x1, y9, UpgradeCRD, keepCRD},
		"another chart's appVersion drops no field":   {"ab", "ab", "ac", x1, y9, UpgradeCRD, keepCRD},
		"another chart's appVersion is not compared":  {"a", "a", "a", x1, y9, UpgradeCRD, keepCRD},
		"first writer takes precedence on a tie":      {"a", "a", "a", x1, y1, UpgradeCRD, keepCRD},
		"CRD of unknown origin is upgraded":           {"", "a", "ab", CRDOrigin{}, x1, UpgradeCRD, replaceCRD},
		"CRD of unknown origin loses no field":        {"", "ab", "ac", CRDOrigin{}, x1, UpgradeCRD, keepCRD},
		"manually added field is preserved":           {"a", "ab", "a", x1, x2, UpgradeCRD, keepCRD},
		"new field is added next to a manual one":     {"a", "ab", "ac", x1, x2, UpgradeCRD, extendCRD},
		"upgrade restores a manually removed field":   {"ab", "a", "ab", x1, x1, UpgradeCRD, replaceCRD},
		"downgrade restores a manually removed field": {"ab", "a", "ab", x2, x1, UpgradeCRD, replaceCRD},
		"restore adds a manually removed field":       {"ab", "a", "ab", x1, x1, RestoreCRD, replaceCRD},
		"restore drops no field":                      {"ab", "ab", "a", x1, x1, RestoreCRD, keepCRD},
		"restore preserves a different version":       {"ab", "ac", "ab", x1, x1, RestoreCRD, keepCRD},
		"rollback adds a field the upgrade dropped":   {"ac", "ac", "ab", x1, x1, RestoreCRD, extendCRD},
	} {
		request := CRDRequest{Origin: testCase.desiredOrigin, Mode: testCase.mode}
		live := buildLiveCRD(t, testCase.live, testCase.written, testCase.liveOrigin)
		if actual := decideCRDAction(request, buildCRD(t, testCase.desired).Decode(), live); actual != testCase.expected {
			t.Errorf("%s: action is %d, expected %d", name, actual, testCase.expected)
		}
	}
}

func TestACRDOfUnknownOriginKeepsItsVersionsEnumValuesAndUnknownFields(t *testing.T) {
	const version = "{name: v1, served: %t, schema: {openAPIV3Schema: {%s}}}"
	for name, testCase := range map[string]struct{ live, desired string }{
		"version":        {fmt.Sprintf(version, true, "") + ", {name: v2, served: true}", fmt.Sprintf(version, true, "")},
		"served version": {fmt.Sprintf(version, true, ""), fmt.Sprintf(version, false, "")},
		"enum value":     {fmt.Sprintf(version, true, "enum: [a, b]"), fmt.Sprintf(version, true, "enum: [a]")},
		"unknown fields": {
			fmt.Sprintf(version, true, "x-kubernetes-preserve-unknown-fields: true"), fmt.Sprintf(version, true, ""),
		},
	} {
		request := CRDRequest{Origin: buildOrigin("x", "1.0.0", ""), Mode: UpgradeCRD}
		desired := buildCRDWithVersions(t, testCase.desired).Decode()
		live := buildCRDWithVersions(t, testCase.live).Decode()
		if actual := decideCRDAction(request, desired, live); actual != keepCRD {
			t.Errorf("%s: action is %d, expected keepCRD", name, actual)
		}
	}
}

func TestAFieldThatACRDLacksIsDriftUnlessARolloutDroppedIt(t *testing.T) {
	for name, testCase := range map[string]struct {
		written, live string
		expected      bool
	}{
		"removed manually":                     {"ab", "a", false},
		"removed manually after another write": {"abc", "a", false},
		"dropped by a rollout":                 {"a", "a", true},
		"replaced by another version":          {"ab", "ac", true},
	} {
		live := buildLiveCRD(t, testCase.live, testCase.written, buildOrigin("x", "1.0.0", ""))
		if actual := isCRDDriftExempt(DesiredObject{Rendered: buildCRD(t, "ab")}, live); actual != testCase.expected {
			t.Errorf("%s: isCRDDriftExempt is %t, expected %t", name, actual, testCase.expected)
		}
	}
}

func TestExtendingACRDAddsFieldsAndVersionsAndRemovesNone(t *testing.T) {
	live := buildCRDWithVersions(t, `
  {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {properties: {
    existing: {type: string},
    empty: {type: object},
    list: {type: array, items: {properties: {existing: {type: string}}}}}}}}`).Decode()
	desired := buildCRDWithVersions(t, `
  {name: v2, served: true, storage: true},
  {name: v1, served: true, schema: {openAPIV3Schema: {properties: {
    empty: {type: object, additionalProperties: {type: string}},
    list: {type: array, items: {properties: {added: {type: string}}}}}}}}`).Decode()
	addMissingVersions(live, desired)
	diff := diffCRDSchemas(desired, live)
	if len(diff.desiredOnly) > 0 || !slices.Equal(diff.liveOnly, []string{"v1.existing", "v1.list[].existing"}) {
		t.Errorf("diff is %+v, expected only the two fields named existing, in liveOnly", diff)
	}
	versions := kube.NestedMaps(live.Object, "spec", "versions")
	if versions[0]["storage"] != true || versions[1]["storage"] != false {
		t.Errorf("versions are %v, expected v1 to remain the only storage version", versions)
	}
}

func TestOnlyTheChartThatWroteACRDMayNarrowAField(t *testing.T) {
	buildWithField := func(schema string) object.Rendered {
		return buildCRDWithVersions(t, "{name: v1, schema: {openAPIV3Schema: {properties: {a: {"+schema+"}}}}}")
	}
	for _, testCase := range []struct {
		live, desired string
		expected      crdAction
	}{
		{"type: string", "type: integer", keepCRD},
		{"maxLength: 64", "maxLength: 8", keepCRD},
		{"maxLength: 8", "maxLength: 64", replaceCRD},
		{"", "maximum: 0.5", keepCRD},
		{"minimum: 1", "minimum: 2", keepCRD},
		{"", "minItems: 0", replaceCRD},
		{"", "enum: [a]", keepCRD},
		{"enum: [a]", "enum: [a, b]", replaceCRD},
		{"required: [b]", "required: [b, c]", keepCRD},
		{"required: [b, c]", "required: [c]", replaceCRD},
		{"pattern: a", "pattern: b", keepCRD},
		{"pattern: a", "description: b", replaceCRD},
		{"nullable: true", "", keepCRD},
		{"", "x-kubernetes-list-type: set", keepCRD},
		{"", "x-kubernetes-validations: [{rule: a}]", keepCRD},
		{"x-kubernetes-validations: [{rule: a}]", "x-kubernetes-validations: [{rule: a, message: b}]", replaceCRD},
	} {
		request := CRDRequest{Origin: buildOrigin("x", "1.0.0", ""), Mode: UpgradeCRD}
		desired := buildWithField(testCase.desired)
		live := buildWithField(testCase.live).Decode()
		if actual := decideCRDAction(request, desired.Decode(), live); actual != testCase.expected {
			t.Errorf("%+v: action is %d, expected %d", testCase, actual, testCase.expected)
		}
		if actual := isCRDDriftExempt(DesiredObject{Rendered: desired}, live); actual != (testCase.expected == keepCRD) {
			t.Errorf("%+v: isCRDDriftExempt is %t, expected %t", testCase, actual, testCase.expected == keepCRD)
		}
		liveOrigin := request.Origin
		liveOrigin.Digest = "previous"
		liveOrigin.SchemaDigest = kube.BuildSchemaIndex(live).ComputeDigest()
		setAnnotation(live, informer.CRDOriginAnnotation, liveOrigin.encode())
		if actual := decideCRDAction(request, desired.Decode(), live); actual != replaceCRD {
			t.Errorf("%+v: action is %d for the chart that wrote the CRD, expected replaceCRD", testCase, actual)
		}
	}
}

func TestACRDWithoutASchemaDigestIsUnmodifiedIfCairnOwnsItsVersions(t *testing.T) {
	for _, testCase := range []struct {
		manager, schemaDigest string
		expected              crdAction
	}{
		{kube.FieldManager, "", replaceCRD},
		{"kubectl-edit", "", keepCRD},
		{kube.FieldManager, mixedSchemaDigest, keepCRD},
	} {
		liveOrigin := buildOrigin("x", "1.0.0", "")
		liveOrigin.Digest = "previous"
		liveOrigin.SchemaDigest = testCase.schemaDigest
		live := buildCRD(t, "ab").Decode()
		setAnnotation(live, informer.CRDOriginAnnotation, liveOrigin.encode())
		live.Object["metadata"].(map[string]any)["managedFields"] = []any{map[string]any{
			"manager": testCase.manager, "operation": "Update",
			"fieldsV1": map[string]any{"f:spec": map[string]any{"f:versions": map[string]any{}}},
		}}
		request := CRDRequest{Origin: buildOrigin("x", "2.0.0", ""), Mode: UpgradeCRD}
		if actual := decideCRDAction(request, buildCRD(t, "a").Decode(), live); actual != testCase.expected {
			t.Errorf("%+v: action is %d, expected %d", testCase, actual, testCase.expected)
		}
	}
}
