package apply

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/kube"
)

func describeFieldErrors(fieldErrors FieldErrors) string {
	if fieldErrors.InvalidValue != nil {
		return fieldErrors.InvalidValue.Error()
	}
	return strings.Join(fieldErrors.UnknownFields, " ")
}

func TestABuiltInObjectIsCheckedAgainstItsGoType(t *testing.T) {
	const prefix = "invalid value for spec.containers[1]."
	const quantity = ": expected a quantity such as 512Mi, 250m or 0.5"
	for container, expected := range map[string]string{
		"resources: {limits: {cpu: 0.5, memory: 512Mi}}": "",
		"imagePullPolcy: Always, Image: a":               "spec.containers[1].Image spec.containers[1].imagePullPolcy",
		"resources: {limits: {cpu: 1, memory: 512MB}}":   prefix + "resources.limits.memory" + quantity,
		`resources: {requests: {cpu: "0,5"}}`:            prefix + "resources.requests.cpu" + quantity,
		"ports: [{containerPort: 80.5}]":                 prefix + "ports[0].containerPort: expected type int32",
		"ports: [{containerPort: 4294967296}]":           prefix + "ports[0].containerPort: expected type int32",
		"livenessProbe: {tcpSocket: {port: 80.5}}":       prefix + "livenessProbe.tcpSocket.port: expected type int32",
		"env: [{name: a, value: 1234}]":                  prefix + "env[0].value: expected type string",
		"env: {a: b}":                                    prefix + "env: expected type array",
	} {
		const format = "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a}, {name: b, %s}]}}"
		pod := parseObject(t, fmt.Sprintf(format, container))
		if actual := describeFieldErrors(checkAgainstGoType(findGoType(kube.Pods), pod.Body)); actual != expected {
			t.Errorf("%s: result is %q, expected %q", container, actual, expected)
		}
	}
}

func TestACustomResourceIsCheckedAgainstItsSchemaIndex(t *testing.T) {
	index := kube.BuildSchemaIndex(buildCRDWithVersions(t, `{name: v1, schema: {openAPIV3Schema: {type: object, properties: {
  size: {type: integer}, port: {x-kubernetes-int-or-string: true},
  rules: {type: array, items: {type: object, properties: {from: {type: string}}}},
  pools: {type: object, additionalProperties: {type: object, properties: {size: {type: number}}}},
  values: {type: object, x-kubernetes-preserve-unknown-fields: true, properties: {typed: {type: object}}},
  template: {type: object, x-kubernetes-embedded-resource: true}}}}}`).Decode())
	for fields, expected := range map[string]string{
		"size: 1, port: http, rules: [{from: a}], pools: {a: {size: 1}}, values: {a: {b: c}}": "",
		"size: null, template: {apiVersion: v1, kind: Pod, metadata: {name: a}}":              "",
		"sise: 1, rules: [{from: a}, {form: a}]":                                              "rules[1].form sise",
		"pools: {a: {sise: 1}}, values: {typed: {a: b}}":                                      "pools.a.sise values.typed.a",
		"template: {metadata: {lables: {}}}":                                                  "template.metadata.lables",

		"size: 1.5": "invalid value for size: expected type integer",
	} {
		rendered := parseObject(t, "{apiVersion: example.test/v1, kind: Widget, metadata: {name: a}, "+fields+"}")
		if actual := describeFieldErrors(checkAgainstSchemaIndex(index, "v1", rendered.Decode())); actual != expected {
			t.Errorf("%s: result is %q, expected %q", fields, actual, expected)
		}
	}
}

func TestAnUnknownFieldIsNewUnlessAPreviousBodyHasItAsOften(t *testing.T) {
	previous := [][]byte{[]byte(`{"rules":[{"form":1},{"from":1}]}`)}
	for paths, expected := range map[string][]string{
		"rules[0].form":               nil,
		"rules[3].form":               nil,
		"rules[0].form rules[1].form": {"rules[1].form"},
		"rules[0].form form":          {"form"},
	} {
		if actual := FindNewPaths(strings.Fields(paths), previous); !slices.Equal(actual, expected) {
			t.Errorf("%s: new paths are %v, expected %v", paths, actual, expected)
		}
	}
}
