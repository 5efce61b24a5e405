package e2e

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/util/jsonpath"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// resolveRef parses ref, which is "kind/namespace/name", or "kind/name" in the test's namespace.
func (env *testEnv) resolveRef(ref string) (resource kube.Resource, namespace, name string, err error) {
	segments := strings.Split(env.expandID(ref), "/")
	namespace = env.id
	name = segments[len(segments)-1]
	if len(segments) == 3 {
		namespace = segments[1]
	}
	if resource, err = env.mapper.MapByName(segments[0]); err != nil && env.mapper.Discover() == nil {
		resource, err = env.mapper.MapByName(segments[0])
	}
	return resource, namespace, name, err
}

// getObject returns an object, or nil if the API server responds with NotFound. Any other error, including an unknown
// kind, is retried and fails the test after waitTimeout.
func (env *testEnv) getObject(ref string) *unstructured.Unstructured {
	env.Helper()
	return env.readOrNil(ref, func() (*unstructured.Unstructured, error) {
		resource, namespace, name, err := env.resolveRef(ref)
		if err != nil {
			return nil, err
		}
		return env.client.Get(context.Background(), resource, namespace, name)
	})
}

// readOrNil calls read until it returns an object or NotFound. ref names the object in the failure message.
func (env *testEnv) readOrNil(ref string, read func() (*unstructured.Unstructured, error)) *unstructured.Unstructured {
	env.Helper()
	var live *unstructured.Unstructured
	env.waitUntilNoError(func() (err error) {
		live, err = read()
		if err = kube.IgnoreNotFound(err); err != nil {
			return fmt.Errorf("cannot read %s: %w", env.expandID(ref), err)
		}
		return nil
	})
	return live
}

// notFoundValue is the result of getField for an object that does not exist.
const notFoundValue = "(absent)"

// getField returns the value at the JSONPath path as kubectl prints it, or notFoundValue.
func (env *testEnv) getField(ref, path string) string {
	live := env.getObject(ref)
	if live == nil {
		return notFoundValue
	}
	var output strings.Builder
	template := jsonpath.New("").AllowMissingKeys(true)
	if err := template.Parse("{" + path + "}"); err != nil {
		panic(err)
	}
	// Execute fails for an index that is out of range, and the result is then empty.
	_ = template.Execute(&output, live.Object)
	return output.String()
}

func (env *testEnv) checkField(ref, path, expected string) error {
	if actual := env.getField(ref, path); actual != env.expandID(expected) {
		return fmt.Errorf("%s %s is %q, expected %q", ref, path, actual, env.expandID(expected))
	}
	return nil
}

func (env *testEnv) assertField(ref, path, expected string) {
	env.Helper()
	env.requireNoError(env.checkField(ref, path, expected))
}

func (env *testEnv) waitForField(ref, path, expected string) {
	env.Helper()
	env.waitUntilNoError(func() error { return env.checkField(ref, path, expected) })
}

func (env *testEnv) getUID(ref string) string {
	env.Helper()
	uid := env.getField(ref, ".metadata.uid")
	if uid == notFoundValue {
		env.Fatalf("%s does not exist", ref)
	}
	return uid
}

func (env *testEnv) assertNotFound(ref string) {
	env.Helper()
	env.assertField(ref, ".kind", notFoundValue)
}
func (env *testEnv) waitForDeletion(ref string) {
	env.Helper()
	env.waitForField(ref, ".kind", notFoundValue)
}

func (env *testEnv) waitForObject(ref string) {
	env.Helper()
	env.waitForField(ref, ".metadata.name", ref[strings.LastIndex(ref, "/")+1:])
}

// patchObject sends a JSON merge patch with manager as the field manager, to subresource if one is given.
func (env *testEnv) patchObject(manager, ref, patch string, subresource ...string) {
	env.Helper()
	env.requireNoError(env.tryPatchObject(manager, ref, patch, subresource...))
}

func (env *testEnv) tryPatchObject(manager, ref, patch string, subresource ...string) error {
	resource, namespace, name, err := env.resolveRef(ref)
	if err != nil {
		return err
	}
	client := env.newDynamicClient().Resource(schema.GroupVersionResource{
		Group:    resource.Group,
		Version:  resource.Version,
		Resource: resource.Plural,
	})
	_, err = client.Namespace(resource.NewKey(namespace, name).Namespace).Patch(context.Background(), name,
		types.MergePatchType,
		[]byte(env.expandID(patch)), metav1.PatchOptions{FieldManager: manager}, subresource...)
	return err
}

func (env *testEnv) newDynamicClient() dynamic.Interface {
	return dynamic.NewForConfigOrDie(env.cluster.Config)
}

func (env *testEnv) deleteObject(ref string) {
	env.Helper()
	resource, namespace, name, err := env.resolveRef(ref)
	env.requireNoError(err)
	_, err = env.client.Delete(context.Background(), resource, namespace, name,
		metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	env.requireNoError(err)
}

// waitForRestoredObject waits until the object equals original, ignoring its status and server-assigned fields.
func (env *testEnv) waitForRestoredObject(ref string, original *unstructured.Unstructured) {
	env.Helper()
	env.waitUntilNoError(func() error {
		live := env.getObject(ref)
		if live == nil {
			return fmt.Errorf("%s is missing", ref)
		}
		for _, path := range managedfields.ListDifferences(original, live) {
			if !strings.Contains(path, "deployment.kubernetes.io/revision") && !strings.Contains(path, "clusterIP") &&
				!strings.Contains(path, "last-applied") {
				return fmt.Errorf("%s still differs at %s", ref, path)
			}
		}
		return nil
	})
}
