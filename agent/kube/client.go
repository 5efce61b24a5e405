package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

// FieldManager is the field manager name of all of Cairn's write requests.
const FieldManager = "cairn"

// requestTimeout exceeds the API server's own timeout of one minute, so it expires only on a broken connection.
const requestTimeout = 70 * time.Second

const discoveryTimeout = 15 * time.Second

// Client reads and writes objects of any kind over one connection pool. Its transient errors are marked for
// retry.IsTransient.
type Client struct {
	rest      *rest.RESTClient
	core      *corev1client.CoreV1Client
	discovery *discovery.DiscoveryClient
	options   clientOptions

	// namespaceReadTimes maps the name of a namespace to the time.Time at which it was last read.
	namespaceReadTimes *sync.Map
}

type clientOptions struct{ dryRun, metadataOnly bool }

// NewClient returns a Client that connects on first use. It has no client-side rate limit: callers bound their
// concurrency, and client-go honors the Retry-After header of a 429 response.
func NewClient(config *rest.Config) (*Client, error) {
	config = dynamic.ConfigFor(config)
	config.QPS = -1
	config.DisableCompression = true
	config.UserAgent = FieldManager
	config.ContentType = "application/json"
	config.AcceptContentTypes = "application/json"
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fencedTransport{next} })
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{namespaceReadTimes: &sync.Map{}}
	if c.rest, err = rest.UnversionedRESTClientForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	typedConfig := rest.CopyConfig(config)
	typedConfig.ContentConfig = rest.ContentConfig{ContentType: "application/vnd.kubernetes.protobuf"}
	typedHTTPClient := &http.Client{Transport: httpClient.Transport, Timeout: requestTimeout}
	if c.core, err = corev1client.NewForConfigAndClient(typedConfig, typedHTTPClient); err != nil {
		return nil, err
	}
	discoveryHTTPClient := &http.Client{Transport: httpClient.Transport, Timeout: discoveryTimeout}
	c.discovery, err = discovery.NewDiscoveryClientForConfigAndClient(config, discoveryHTTPClient)
	return c, err
}

// DryRun returns a copy of c whose writes pass admission but are not persisted.
func (c Client) DryRun() *Client {
	c.options.dryRun = true
	return &c
}

// MetadataOnly returns a copy of c that requests only the metadata of objects.
func (c Client) MetadataOnly() *Client {
	c.options.metadataOnly = true
	return &c
}

// Get reads one object.
func (c *Client) Get(ctx context.Context, resource Resource, namespace, name string) (*unstructured.Unstructured, error) {
	return c.execute(ctx, c.newRequest(http.MethodGet, resource, namespace).Name(name))
}

// Create creates object. It fails if the object already exists.
func (c *Client) Create(
	ctx context.Context, resource Resource, object *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	return c.sendValidated(ctx, resource.NewKey(object.GetNamespace(), object.GetName()), object.Object, func() *rest.Request {
		return c.newRequest(http.MethodPost, resource, object.GetNamespace())
	})
}

// Apply sends a forced server-side apply, which always rejects unknown fields. Field validation is disabled, because it
// would only make the server parse the body again for duplicate keys, which a map cannot contain.
func (c *Client) Apply(
	ctx context.Context, resource Resource, object *unstructured.Unstructured,
) (*unstructured.Unstructured, error) {
	request := c.newRequest(http.MethodPatch, resource, object.GetNamespace()).Name(object.GetName()).Param("force", "true")
	request.Param("fieldValidation", metav1.FieldValidationIgnore)
	return c.sendJSON(ctx, request.SetHeader("Content-Type", string(types.ApplyYAMLPatchType)), object.Object)
}

// MergePatch sends a JSON merge patch.
func (c *Client) MergePatch(
	ctx context.Context, resource Resource, namespace, name string, patch map[string]any,
) (*unstructured.Unstructured, error) {
	return c.sendValidated(ctx, resource.NewKey(namespace, name), patch, func() *rest.Request {
		return c.newRequest(http.MethodPatch, resource, namespace).Name(name).
			SetHeader("Content-Type", string(types.MergePatchType))
	})
}

// PatchOperation is one operation of a JSON patch.
type PatchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// JSONPatch sends a JSON patch. If a "test" operation fails, the error satisfies apierrors.IsInvalid.
func (c *Client) JSONPatch(
	ctx context.Context, resource Resource, namespace, name string, operations []PatchOperation,
) (*unstructured.Unstructured, error) {
	request := c.newRequest(http.MethodPatch, resource, namespace).Name(name)
	return c.sendJSON(ctx, request.SetHeader("Content-Type", string(types.JSONPatchType)), operations)
}

// Delete deletes an object, and reports whether it is still terminating, as it is while it has finalizers. It ignores
// NotFound.
func (c *Client) Delete(
	ctx context.Context, resource Resource, namespace, name string, options metav1.DeleteOptions,
) (isTerminating bool, err error) {
	if c.options.dryRun {
		// The API server ignores the query parameter of a DELETE request that has a body.
		options.DryRun = []string{metav1.DryRunAll}
	}
	body, err := json.Marshal(options)
	if err != nil {
		return false, err
	}
	request := c.newRequest(http.MethodDelete, resource, namespace).Name(name)
	response, err := c.execute(ctx, request.SetHeader("Content-Type", "application/json").Body(body))
	if err != nil {
		return false, IgnoreNotFound(err)
	}
	return response.GetDeletionTimestamp() != nil, nil
}

func (c *Client) newRequest(verb string, resource Resource, namespace string) *rest.Request {
	prefix := "/apis/"
	if resource.Group == "" {
		prefix = "/api/"
	}
	request := c.rest.Verb(verb).
		AbsPath(prefix+resource.APIVersion()).
		NamespaceIfScoped(namespace, resource.Namespaced && namespace != "").
		Resource(resource.Plural)
	if c.options.metadataOnly {
		request.SetHeader("Accept", formatMetadataAcceptHeader("PartialObjectMetadata"))
	}
	if verb == http.MethodPost {
		request.SetHeader("Content-Type", "application/json")
	}
	return request
}

func formatMetadataAcceptHeader(kind string) string {
	return "application/json;as=" + kind + ";g=meta.k8s.io;v=v1,application/json"
}

func (c *Client) sendJSON(ctx context.Context, request *rest.Request, body any) (*unstructured.Unstructured, error) {
	data, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	if c.options.dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	return c.execute(ctx, request.Param("fieldManager", FieldManager).Body(data))
}

func (c *Client) execute(ctx context.Context, request *rest.Request) (*unstructured.Unstructured, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return nil, ClassifyError(err)
	}
	data, _ := result.Raw()
	live := &unstructured.Unstructured{}
	if err := kjson.Unmarshal(data, &live.Object); err != nil {
		return nil, ClassifyError(fmt.Errorf("the API server's response is not valid JSON: %w", err))
	}
	return live, nil
}

// SetAnnotation sets annotation to value, or removes it if value is empty.
func (c *Client) SetAnnotation(ctx context.Context, resource Resource, namespace, name, annotation, value string) error {
	annotations := map[string]any{annotation: value}
	if value == "" {
		annotations[annotation] = nil
	}
	_, err := c.MergePatch(ctx, resource, namespace, name, map[string]any{"metadata": map[string]any{"annotations": annotations}})
	return err
}
