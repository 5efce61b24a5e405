package kube

import (
	"context"
	"errors"
	"net/http"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/retry"
)

// UnknownFieldHandler receives the paths, such as spec.ingress[0].form, that the API server's schema lacks.
// If it returns nil, the object is written without them. It may be called concurrently.
type UnknownFieldHandler func(key Key, paths []string) error

type unknownFieldHandlerKey struct{}

// WithUnknownFieldHandler returns a context under which Create and MergePatch use strict field validation.
// Without such a context, the API server drops unknown fields from those requests. Apply always rejects them.
func WithUnknownFieldHandler(ctx context.Context, handler UnknownFieldHandler) context.Context {
	return context.WithValue(ctx, unknownFieldHandlerKey{}, handler)
}

// sendValidated sends body, with strict field validation if ctx has an UnknownFieldHandler.
func (c *Client) sendValidated(
	ctx context.Context, key Key, body map[string]any, newRequest func() *rest.Request,
) (*unstructured.Unstructured, error) {
	if handler, isStrict := ctx.Value(unknownFieldHandlerKey{}).(UnknownFieldHandler); isStrict {
		live, err := c.sendJSON(ctx, newRequest().Param("fieldValidation", metav1.FieldValidationStrict), body)
		paths := parseUnknownFields(err)
		if len(paths) == 0 {
			return live, err
		}
		if err := handler(key, paths); err != nil {
			return nil, err
		}
	}
	return c.sendJSON(ctx, newRequest(), body)
}

// SchemaResult describes an object's violations of the API server's schema. It contains no field values.
type SchemaResult struct {
	UnknownFields []string
	// HasInvalidValue is set if a value cannot be decoded as the type of its field.
	HasInvalidValue bool
}

// CheckSchema validates an object with a strict dry run of its creation. The API server decodes a request
// before admission and storage, so UnknownFields does not depend on whether the object or its namespace exists.
// The error is transient, and means that the server did not process the request.
func (c *Client) CheckSchema(
	ctx context.Context, resource Resource, namespace string, object *unstructured.Unstructured,
) (SchemaResult, error) {
	request := c.newRequest(http.MethodPost, resource, namespace).Param("fieldValidation", metav1.FieldValidationStrict)
	_, err := c.DryRun().sendJSON(ctx, request, object.Object)
	if paths := parseUnknownFields(err); len(paths) > 0 {
		return SchemaResult{UnknownFields: paths}, nil
	}
	// These errors occur after decoding: an admission webhook is unavailable, or the namespace does not exist yet.
	isAfterDecoding := apierrors.IsInternalError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) ||
		apierrors.IsAlreadyExists(err)
	if retry.IsTransient(err) && !isAfterDecoding {
		return SchemaResult{}, err
	}
	isUndecodable := apierrors.IsBadRequest(err) && strings.Contains(getServerMessage(err), "cannot be handled as a")
	return SchemaResult{HasInvalidValue: isUndecodable || apierrors.HasStatusCause(err, metav1.CauseTypeTypeInvalid)}, nil
}

var unknownFieldPattern = regexp.MustCompile(`unknown field "((?:[^"\\]|\\.)*)"`)

// parseUnknownFields returns the paths in a strict decoding error, which the API server reports only as text.
func parseUnknownFields(err error) (paths []string) {
	// The error of a patch quotes the whole object before this marker.
	_, details, isStrictError := strings.CutLast(getServerMessage(err), "strict decoding error: ")
	if !isStrictError {
		return nil
	}
	for _, match := range unknownFieldPattern.FindAllStringSubmatch(details, -1) {
		paths = append(paths, match[1])
	}
	return paths
}

// getServerMessage returns the message of an error that the API server itself wrote, and otherwise "".
func getServerMessage(err error) string {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || strings.Contains(status.Status().Message, webhookDenialMessage) {
		return ""
	}
	return status.Status().Message
}
