package object

import (
	"errors"
	"strings"
	"testing"
)

func TestRedactionMasksValuesAndKeepsPathsAndReasons(t *testing.T) {
	const manifest = `
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web-NB2W45DF
  labels: {tier: containers, stage: admission, "KEY:HUNTER2": x, token: "HUNTER2 & CO"}
spec:
  nodeSelectr: {}
  containers: [{image: "r3g1stry.test/app", protocol: tcp, port: 73915}]`
	objects, err := Parse(manifest, "shop")
	if err != nil {
		t.Fatal(err)
	}
	for _, testCase := range []struct{ name, message, expected string }{
		{
			"value",
			`deployment shop/web-NB2W45DF: metadata.labels: Invalid value: "HUNTER2 & CO": must match a regex`,
			`deployment shop/web-NB2W45DF: metadata.labels: Invalid value: "[redacted]": must match a regex`,
		},
		{
			"key",
			`data[KEY:HUNTER2]: Invalid value: "KEY:HUNTER2": not a valid key`,
			`data[[redacted]]: Invalid value: "[redacted]": not a valid key`,
		},
		{
			"number, with a path segment that is also a value",
			`spec.containers[0].port: Invalid value: 73915: must be between 1 and 65535`,
			`spec.containers[0].port: Invalid value: [redacted]: must be between 1 and 65535`,
		},
		{
			"enumeration",
			`spec.containers[0].protocol: Unsupported value: "tcp": supported values: "TCP", "UDP"`,
			`spec.containers[0].protocol: Unsupported value: "[redacted]": supported values: "TCP", "UDP"`,
		},
		{
			"part of a value",
			`admission webhook "images.test" denied the request: registry r3g1stry is not allowed`,
			`admission webhook "images.test" denied the request: registry [redacted] is not allowed`,
		},
		{
			"rejected name",
			`deployment shop/web-NB2W45DF: metadata.name: Invalid value: "web-NB2W45DF": must be lower case`,
			`deployment shop/[redacted]: metadata.name: Invalid value: "[redacted]": must be lower case`,
		},
		{"unknown field", `unknown field "spec.nodeSelectr"`, `unknown field "spec.nodeSelectr"`},
		{"validation rule", `spec: Invalid value: "object": failed rule`, `spec: Invalid value: "object": failed rule`},
	} {
		t.Run(testCase.name, func(t *testing.T) {
			cause := errors.New(testCase.message)
			masked := objects[0].RedactError(cause)
			if masked.Error() != testCase.expected || !errors.Is(masked, cause) {
				t.Errorf("actual   %s\nexpected %s", masked, testCase.expected)
			}
		})
	}
}

func TestAServerErrorShowsOnlyPublicKeys(t *testing.T) {
	const prefix = "{apiVersion: example.test/v1, kind: Widget, metadata: {name: w}, spec: {limits: "
	objects, err := Parse(prefix+"{DERIVEDSECRET: 1}}}", "")
	if err != nil {
		t.Fatal(err)
	}
	err = objects[0].MaskKeys(errors.New("spec.limits.DERIVEDSECRET: Invalid value"), func() KeySet {
		return CollectKeys(prefix + "{PLACEHOLDER: 1}}}")
	})
	if expected := "spec.limits.[redacted]: Invalid value"; err.Error() != expected {
		t.Errorf("error is %q, expected %q", err, expected)
	}
}

func TestRedactionMasksANameThatValidateRejected(t *testing.T) {
	objects, err := Parse("{apiVersion: v1, kind: ConfigMap, metadata: {name: HUNTER2/x}}", "shop")
	if err != nil {
		t.Fatal(err)
	}
	redacted := objects[0].RedactError(Validate(objects))
	if !errors.Is(redacted, errInvalidName) || strings.Contains(redacted.Error(), "HUNTER2") {
		t.Errorf("error is %q, expected errInvalidName without the name", redacted)
	}
}
