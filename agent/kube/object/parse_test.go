package object

import (
	"fmt"
	"strings"
	"testing"
)

func TestInvalidObjectsAreRejectedWithoutQuotingValues(t *testing.T) {
	const prefix = "{apiVersion: v1, kind: Secret, metadata: "
	for manifest, expected := range map[string]string{
		prefix + "{name: 'team:shop'}, stringData: {a: hunter2}}":           "<nil>",
		prefix + "{name: a}}\n---\n" + prefix + "{name: a}}":                "<nil>",
		prefix + "{name: a}}\n---\n" + prefix + "{name: a}, type: hunter2}": "declared twice",
		prefix + "{name: team/shop}}":                                       "may not contain '/'",
		prefix + "{name: a, namespace: '50%'}}":                             "may not contain '%'",
		prefix + "{name: a}, data: {a: hunter2}}":                           `"a" in data is not base64`,
		prefix + "{name: a}, stringData: {a: 1, b: hunter2}}":               "quote it",
		prefix + "{generateName: a}}":                                       "needs apiVersion, kind and metadata.name",
		"# Source: shop/secret.yaml\na: hunter2: b":                         "shop/secret.yaml: it is not a YAML map",
	} {
		objects, err := Parse(manifest, "shop")
		if err == nil {
			err = Validate(objects)
		}
		if actual := fmt.Sprint(err); !strings.Contains(actual, expected) || strings.Contains(actual, "hunter2") {
			t.Errorf("%s: error is %q, expected %q", manifest, actual, expected)
		}
	}
}

func TestAHookMayHaveGenerateNameInsteadOfAName(t *testing.T) {
	objects, err := ParseHook("{apiVersion: batch/v1, kind: Job, metadata: {generateName: migrate-}}", "shop")
	if err != nil || objects[0].Name != "" || objects[0].Decode().GetGenerateName() != "migrate-" {
		t.Errorf("ParseHook returned %v, %v; expected one object with only generateName", objects, err)
	}
	if _, err := ParseHook("{apiVersion: batch/v1, kind: Job, metadata: {}}", "shop"); err == nil {
		t.Error("ParseHook returned nil, expected an error for a hook without name and generateName")
	}
}

func TestTheItemsOfAnUntypedListNeedAKind(t *testing.T) {
	if _, err := Parse("{apiVersion: v1, kind: List, items: [{metadata: {name: a}}]}", "shop"); err == nil {
		t.Error("Parse returned nil, expected an error for an item without a kind")
	}
}
