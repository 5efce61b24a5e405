package action

import (
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// indexBodies maps the key of each object to its JSON.
func indexBodies(objects []object.Rendered) map[kube.Key][]byte {
	bodies := make(map[kube.Key][]byte, len(objects))
	for _, obj := range objects {
		bodies[obj.Key] = obj.Body
	}
	return bodies
}

// decodeBody decodes the JSON of an object.
func decodeBody(body []byte) *unstructured.Unstructured { return object.Rendered{Body: body}.Decode() }

func containsKey(objects []object.Rendered, key kube.Key) bool {
	return slices.ContainsFunc(objects, func(obj object.Rendered) bool { return obj.Key == key })
}

// filterSlice returns a new slice with the items that match.
func filterSlice[Slice ~[]T, T any](items Slice, matches func(T) bool) Slice {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !matches(item) })
}

func isJobOrPod(key kube.Key) bool { return key.Is(kube.Jobs) || key.Is(kube.Pods) }

func isSecret(key kube.Key) bool { return key.Is(kube.Secrets) }

// listSecretKeys returns the keys of the Secrets among objects.
func listSecretKeys(objects []object.Rendered) (keys storage.KeyList) {
	for _, obj := range objects {
		if isSecret(obj.Key) {
			keys = append(keys, obj.Key)
		}
	}
	return keys
}
