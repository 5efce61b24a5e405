package main

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"

	"cairn.dev/cairn/agent/kube"
)

// The chart is rendered once per revision with these placeholders, which are then replaced for each release.
const (
	placeholderName      = "bench-name"
	placeholderNamespace = "bench-namespace"
)

// bareTool is the baseline, named "bare" in flags and results. It makes the minimum API writes that any deployment tool
// must make: for each release, it creates a Helm release Secret, applies each changed object and updates the Secret.
// The measured duration includes neither rendering nor waiting for readiness.
type bareTool struct {
	*trialRunner
	client      *kube.Client
	typedClient *kubernetes.Clientset
	restMapper  meta.RESTMapper
	manifests   map[int]string // the rendered chart with placeholders, by revision
}

// objectWithResource is an object and the API resource that it belongs to.
type objectWithResource struct {
	resource kube.Resource
	object   *unstructured.Unstructured
}

func (b *bareTool) start(context.Context) (build string, err error) {
	config, err := clientcmd.BuildConfigFromFlags("", b.kubeconfig)
	if err != nil {
		return "", err
	}
	if b.client, err = kube.NewClient(config); err != nil {
		return "", err
	}
	if b.typedClient, err = newTypedClient(config); err != nil {
		return "", err
	}
	groups, err := restmapper.GetAPIGroupResources(b.typedClient)
	b.restMapper = restmapper.NewDiscoveryRESTMapper(groups)
	b.manifests = map[int]string{0: ""}
	return fmt.Sprintf("%d at a time", maxParallelCalls), err
}

func (b *bareTool) prepareDeploy(ctx context.Context, releases []*releaseSpec) (timedFunc, error) {
	changedObjects := map[*releaseSpec][]objectWithResource{}
	for _, release := range releases {
		previousObjects, previousErr := b.renderObjects(ctx, release, release.revision-1)
		currentObjects, err := b.renderObjects(ctx, release, release.revision)
		if err := errors.Join(previousErr, err); err != nil {
			return nil, err
		}
		changedObjects[release] = slices.DeleteFunc(currentObjects, func(item objectWithResource) bool {
			return slices.ContainsFunc(previousObjects, func(previous objectWithResource) bool {
				return reflect.DeepEqual(previous, item)
			})
		})
	}
	// The chart archive in base64 approximates the size of a Helm release Secret, which mostly contains the chart.
	secretData := base64.StdEncoding.AppendEncode(nil, b.archive)
	deployRelease := func(release *releaseSpec) error {
		return b.writeRelease(ctx, release, secretData, changedObjects[release])
	}
	return func(context.Context) error {
		// Dependencies form a single chain in slice order, so such releases are written sequentially.
		hasDependencies := releases[len(releases)-1].dependency != nil
		if !hasDependencies {
			return forEachParallel(releases, deployRelease)
		}
		for _, release := range releases {
			if err := deployRelease(release); err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// writeRelease creates the Helm release Secret as pending, applies objects, and marks the Secret as deployed.
func (b *bareTool) writeRelease(
	ctx context.Context, release *releaseSpec, secretData []byte, objects []objectWithResource,
) error {
	secrets := b.typedClient.CoreV1().Secrets(release.namespace)
	secret, err := secrets.Create(ctx, &corev1.Secret{
		Name: fmt.Sprintf("sh.helm.release.v1.%s.v%d", release.name, release.revision),
		Labels: map[string]string{
			"owner":   "helm",
			"name":    release.name,
			"version": strconv.Itoa(release.revision),
			"status":  "pending",
		},
		Data: map[string][]byte{"release": secretData},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for _, item := range objects {
		if _, err := b.client.MetadataOnly().Apply(ctx, item.resource, item.object); err != nil {
			return err
		}
	}
	secret.Labels["status"] = "deployed"
	_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
	return err
}

// renderObjects returns the objects of release at revision. Revision 0 has none.
func (b *bareTool) renderObjects(
	ctx context.Context, release *releaseSpec, revision int,
) (objects []objectWithResource, err error) {
	if _, cached := b.manifests[revision]; !cached {
		b.manifests[revision], err = b.runUntimedCommandWithInput(ctx, b.renderValues(revision), "helm", "template",
			placeholderName, b.archivePath, "--namespace", placeholderNamespace, "--no-hooks", "--values", "-")
		if err != nil {
			return nil, err
		}
	}
	manifest := strings.NewReplacer(placeholderNamespace, release.namespace, placeholderName, release.name).
		Replace(b.manifests[revision])
	decoder := yaml.NewYAMLToJSONDecoder(strings.NewReader(manifest))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err != nil {
			return nil, err
		}
		if object.Object == nil {
			continue
		}
		gvk := object.GroupVersionKind()
		mapping, err := b.restMapper.RESTMapping(gvk.GroupKind(), gvk.Version)
		if err != nil {
			return nil, fmt.Errorf("the bare baseline supports only built-in kinds: %w", err)
		}
		resource := kube.Resource{
			Group:      gvk.Group,
			Version:    gvk.Version,
			Kind:       gvk.Kind,
			Plural:     mapping.Resource.Resource,
			Namespaced: mapping.Scope == meta.RESTScopeNamespace,
		}
		if resource.Namespaced && object.GetNamespace() == "" {
			object.SetNamespace(release.namespace)
		}
		objects = append(objects, objectWithResource{resource, object})
	}
}

// newTypedClient returns a client without a rate limit that uses protobuf, which minimizes CPU usage in both client
// and server.
func newTypedClient(config *rest.Config) (*kubernetes.Clientset, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // A negative value disables the rate limiter.
	config.ContentType = "application/vnd.kubernetes.protobuf"
	return kubernetes.NewForConfig(config)
}
