package managedfields

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/structured-merge-diff/v7/fieldpath"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube"
)

// These are fragments of a FieldsV1 document, for formatEntry.
const (
	fieldA = `"f:a": {}`
	fieldB = `"f:b": {}`
	itemX  = `"f:env": {'k:{"name":"X"}': {".": {}, "f:name": {}}}`
)

// entryTime is the time of every entry that formatEntry returns.
var entryTime = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// buildObject returns an object of the given kind. body is the content of a YAML flow mapping, and entries are
// results of formatEntry.
func buildObject(t *testing.T, kind, body string, entries ...string) *unstructured.Unstructured {
	t.Helper()
	const format = "{apiVersion: v1, kind: %s, metadata: {name: shop, managedFields: [%s]}, %s}"
	data, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, kind, strings.Join(entries, ", "), body))
	if err != nil {
		t.Fatal(err)
	}
	object := &unstructured.Unstructured{}
	if err := kjson.Unmarshal(data, &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

// buildPod returns a Pod whose spec is the content of a YAML flow mapping.
func buildPod(t *testing.T, spec string, entries ...string) *unstructured.Unstructured {
	t.Helper()
	return buildObject(t, "Pod", "spec: {"+spec+"}", entries...)
}

// buildHistory returns a value for Rules.Earlier that has one Pod for each of specs.
func buildHistory(t *testing.T, specs ...string) (history []*unstructured.Unstructured) {
	t.Helper()
	for _, spec := range specs {
		history = append(history, buildPod(t, spec))
	}
	return history
}

// formatEntry returns a managedFields entry in which manager owns fields under the top-level field section.
func formatEntry(manager, section, fields string) string {
	operation := "Update"
	if manager == kube.FieldManager {
		operation = "Apply"
	}
	const format = `{manager: %q, operation: %s, time: %q, fieldsV1: {"f:%s": {%s}}}`
	return fmt.Sprintf(format, manager, operation, entryTime.Format(time.RFC3339), section, fields)
}

// formatSpecEntry returns a managedFields entry in which manager owns fields under spec.
func formatSpecEntry(manager string, fields ...string) string {
	return formatEntry(manager, "spec", strings.Join(fields, ","))
}

// formatFields returns the paths in fields, separated by spaces.
func formatFields(fields *fieldpath.Set) string {
	return strings.Join(strings.Fields(fields.String()), " ")
}

// assertSpec checks that actual equals a Pod with expectedSpec.
func assertSpec(t *testing.T, actual *unstructured.Unstructured, expectedSpec string) {
	t.Helper()
	if expected := buildPod(t, expectedSpec); !isEqual(actual, expected) {
		t.Errorf("spec is %v, expected %v", actual.Object["spec"], expected.Object["spec"])
	}
}
