package kube

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	kjson "sigs.k8s.io/json"
)

// Query selects objects of one resource. An empty Namespace selects all namespaces.
type Query struct {
	Resource                     Resource
	Namespace                    string
	LabelSelector, FieldSelector string
}

// NewNameQuery returns a query that selects a single object by name.
func NewNameQuery(resource Resource, namespace, name string) Query {
	selector := fields.OneTermEqualSelector("metadata.name", name)
	return Query{Resource: resource, Namespace: namespace, FieldSelector: selector.String()}
}

// List calls visit for each selected object, a page at a time, and returns the list's resource version.
func (c *Client) List(ctx context.Context, query Query, visit func(*unstructured.Unstructured)) (string, error) {
	pageSize := "250"
	if query.Resource == CRDs {
		pageSize = "10" // a single CRD can be 1 MB
	}
	for continueToken := ""; ; {
		request := c.newRequest(http.MethodGet, query.Resource, query.Namespace).
			Param("limit", pageSize).Param("continue", continueToken).
			Param("labelSelector", query.LabelSelector).Param("fieldSelector", query.FieldSelector)
		if c.options.metadataOnly {
			request.SetHeader("Accept", formatMetadataAcceptHeader("PartialObjectMetadataList"))
		}
		page, err := c.execute(ctx, request)
		if err != nil {
			return "", err
		}
		for _, item := range NestedMaps(page.Object, "items") {
			item["apiVersion"] = query.Resource.APIVersion()
			item["kind"] = query.Resource.Kind
			visit(&unstructured.Unstructured{Object: item})
		}
		continueToken = page.GetContinue()
		if continueToken == "" {
			return page.GetResourceVersion(), nil
		}
	}
}

// Watch starts a watch on query. Its errors are not marked as transient, because client-go's reflector expects the
// original errors. A 429 response is returned without a retry, so that the caller knows that no watch is open.
func (c *Client) Watch(ctx context.Context, query Query, options metav1.ListOptions) (watch.Interface, error) {
	request := c.newRequest(http.MethodGet, query.Resource, query.Namespace).Param("watch", "true").
		Param("allowWatchBookmarks", "true").Param("resourceVersion", options.ResourceVersion).
		Param("labelSelector", query.LabelSelector).Param("fieldSelector", query.FieldSelector)
	if options.TimeoutSeconds != nil {
		request.Param("timeoutSeconds", strconv.FormatInt(*options.TimeoutSeconds, 10))
	}
	body, err := request.MaxRetries(0).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcher(&eventDecoder{body, kjson.NewDecoderCaseSensitivePreserveInts(body)}, reporter), nil
}

// eventDecoder implements watch.Decoder. It parses each event once; the dynamic client parses each four times.
type eventDecoder struct {
	body    io.Closer
	decoder kjson.Decoder
}

func (d *eventDecoder) Close() { _ = d.body.Close() }

func (d *eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object map[string]any  `json:"object"`
	}
	if err := d.decoder.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Object == nil {
		return "", nil, fmt.Errorf("a %s event has no object", event.Type)
	}
	return event.Type, &unstructured.Unstructured{Object: event.Object}, nil
}
