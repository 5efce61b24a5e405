package apply

import (
	"testing"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
)

func TestAPathShowsOnlySchemaFieldsAndPublicKeys(t *testing.T) {
	writer := newWidgetWriter(t, "a", func(*informer.Cluster) {})
	publicKeys := object.CollectKeys("{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {containers: [{imge: x}]}}")
	for _, testCase := range []struct {
		resource       kube.Resource
		keys           object.KeySet
		path, expected string
	}{
		{kube.Pods, publicKeys, "spec.containers[0].imge", "spec.containers[0].imge"},
		{kube.Pods, publicKeys, "spec.containers[0].SECRETKEY", "spec.containers[0].[redacted]"},
		{kube.Pods, nil, "spec.containers[0].secret.nested[12]", "spec.containers[0].[redacted]"},
		{kube.Pods, nil, "metadata.labels.SECRETKEY", "metadata.labels.[redacted]"},
		{widgetResource, publicKeys, "a.SECRETKEY.imge", "a.[redacted].imge"},
	} {
		if actual := writer.MaskPath(testCase.resource, testCase.path, testCase.keys); actual != testCase.expected {
			t.Errorf("%s: masked path is %s, expected %s", testCase.path, actual, testCase.expected)
		}
	}
}
