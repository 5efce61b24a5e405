package apply

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/object"
)

// FieldErrors describes how an object fails to match its kind's schema. It holds no value of the object.
type FieldErrors struct {
	// UnknownFields holds paths such as spec.ingress[0].form.
	UnknownFields []string
	// InvalidValue is the first value that does not have its field's type, or nil.
	InvalidValue *InvalidValueError
}

// InvalidValueError is a value that cannot be decoded as the type of its field.
type InvalidValueError struct {
	// Path is the path of the field, and Expected describes the values that it accepts.
	Path, Expected string
}

func (e *InvalidValueError) Error() string {
	return fmt.Sprintf("invalid value for %s: expected %s", e.Path, e.Expected)
}

// apiService declares the fields of an APIService, whose Go type is in a module that Cairn does not link.
type apiService struct {
	metav1.PartialObjectMetadata `json:",inline"`
	Spec                         struct {
		Service               apiextensionsv1.ServiceReference `json:"service"`
		Group                 string                           `json:"group"`
		Version               string                           `json:"version"`
		InsecureSkipTLSVerify bool                             `json:"insecureSkipTLSVerify"`
		CABundle              []byte                           `json:"caBundle"`
		GroupPriorityMinimum  int32                            `json:"groupPriorityMinimum"`
		VersionPriority       int32                            `json:"versionPriority"`
	} `json:"spec"`
}

// findGoType returns the compiled-in type of a built-in kind, or nil.
func findGoType(apiResource kube.Resource) reflect.Type {
	switch apiResource {
	case kube.CRDs:
		return reflect.TypeFor[apiextensionsv1.CustomResourceDefinition]()
	case kube.APIServices:
		return reflect.TypeFor[apiService]()
	}
	return scheme.Scheme.AllKnownTypes()[apiResource.GroupKind().WithVersion(apiResource.Version)]
}

// checkAgainstGoType decodes body as the API server does.
func checkAgainstGoType(goType reflect.Type, body []byte) (result FieldErrors) {
	strictErrors, err := strictjson.UnmarshalStrict(body, reflect.New(goType).Interface(), strictjson.DisallowUnknownFields)
	if err != nil {
		result.InvalidValue = locateInvalidValue("", object.Decode(body).Object, err, func(document any) error {
			return strictjson.UnmarshalCaseSensitivePreserveInts(encodeJSON(document), reflect.New(goType).Interface())
		})
	}
	for _, strictError := range strictErrors {
		if fieldError, ok := errors.AsType[strictjson.FieldError](strictError); ok {
			result.UnknownFields = append(result.UnknownFields, fieldError.FieldPath())
		}
	}
	return result
}

// locateInvalidValue finds the part of node that causes err, since the errors of types such as Quantity have no
// path. decodeWith decodes a document that holds only its argument, at path.
func locateInvalidValue(path string, node any, err error, decodeWith func(node any) error) *InvalidValueError {
	switch node := node.(type) {
	case map[string]any:
		if decodeWith(map[string]any{}) != nil {
			break
		}
		for _, name := range slices.Sorted(maps.Keys(node)) {
			decodeChild := func(child any) error { return decodeWith(map[string]any{name: child}) }
			if err := decodeChild(node[name]); err != nil {
				return locateInvalidValue(object.JoinFieldPath(path, name), node[name], err, decodeChild)
			}
		}
	case []any:
		if decodeWith([]any{}) != nil {
			break
		}
		decodeItem := func(item any) error { return decodeWith([]any{item}) }
		for i, item := range node {
			if err := decodeItem(item); err != nil {
				return locateInvalidValue(fmt.Sprintf("%s[%d]", path, i), item, err, decodeItem)
			}
		}
	}
	return &InvalidValueError{Path: path, Expected: describeExpectedType(err)}
}

// describeExpectedType returns the InvalidValueError.Expected text for a decoding error. It does not use the message of
// err, which can quote a secret.
func describeExpectedType(err error) string {
	if errors.Is(err, resource.ErrFormatWrong) || errors.Is(err, resource.ErrNumeric) ||
		errors.Is(err, resource.ErrSuffix) {
		return "a quantity such as 512Mi, 250m or 0.5"
	}
	typeError, isTypeError := errors.AsType[*json.UnmarshalTypeError](err)
	if !isTypeError {
		return "the field's format, such as base64 or an RFC 3339 time"
	}
	switch kind := typeError.Type.Kind(); kind {
	case reflect.Struct, reflect.Map:
		return "type object"
	case reflect.Slice:
		return "type array"
	default:
		return "type " + kind.String()
	}
}

// customResourceChecker validates a custom resource against the index of its CRD.
type customResourceChecker struct {
	index  kube.SchemaIndex
	result FieldErrors
}

func checkAgainstSchemaIndex(index kube.SchemaIndex, version string, content *unstructured.Unstructured) FieldErrors {
	checker := customResourceChecker{index: index}
	checker.checkResource("", version, content.Object)
	slices.Sort(checker.result.UnknownFields)
	return checker.result
}

// checkResource checks an object whose apiVersion, kind and metadata are implied by the schema.
func (c *customResourceChecker) checkResource(path, schemaPath string, content map[string]any) {
	metadata := encodeJSON(map[string]any{"metadata": content["metadata"]})
	result := checkAgainstGoType(reflect.TypeFor[metav1.PartialObjectMetadata](), metadata)
	for _, field := range result.UnknownFields {
		c.result.UnknownFields = append(c.result.UnknownFields, object.JoinFieldPath(path, field))
	}
	if invalid := result.InvalidValue; invalid != nil {
		c.addInvalidValue(object.JoinFieldPath(path, invalid.Path), invalid.Expected)
	}
	for name, value := range content {
		if name != "apiVersion" && name != "kind" && name != "metadata" {
			c.checkProperty(path, schemaPath, name, value)
		}
	}
}

func (c *customResourceChecker) checkProperty(parentPath, parentSchemaPath, name string, value any) {
	path := object.JoinFieldPath(parentPath, name)
	if c.checkValue(path, parentSchemaPath+"."+name, value) ||
		c.checkValue(path, parentSchemaPath+kube.AdditionalPropertiesPathSuffix, value) {
		return
	}
	if _, isPreserved := c.index.LookupType(parentSchemaPath + kube.PreserveUnknownPathSuffix); !isPreserved {
		c.result.UnknownFields = append(c.result.UnknownFields, path)
	}
}

// checkValue reports whether the schema has schemaPath and, if it does, checks value against it.
func (c *customResourceChecker) checkValue(path, schemaPath string, value any) bool {
	typeName, exists := c.index.LookupType(schemaPath)
	if !exists {
		return false
	}
	if !matchesType(value, typeName) {
		c.addInvalidValue(path, "type "+typeName)
		return true
	}
	switch value := value.(type) {
	case map[string]any:
		if typeName == kube.EmbeddedResourceType {
			c.checkResource(path, schemaPath, value)
			break
		}
		for name, property := range value {
			c.checkProperty(path, schemaPath, name, property)
		}
	case []any:
		for i, item := range value {
			c.checkValue(fmt.Sprintf("%s[%d]", path, i), schemaPath+kube.ItemsPathSuffix, item)
		}
	}
	return true
}

// addInvalidValue records an invalid value. Only the first path in lexical order is kept, so that the result does not
// depend on the order of map iteration.
func (c *customResourceChecker) addInvalidValue(path, expected string) {
	if c.result.InvalidValue == nil || path < c.result.InvalidValue.Path {
		c.result.InvalidValue = &InvalidValueError{Path: path, Expected: expected}
	}
}

func matchesType(value any, typeName string) bool {
	if typeName == "" {
		return true
	}
	switch value := value.(type) {
	case map[string]any:
		return typeName == "object" || typeName == kube.EmbeddedResourceType
	case []any:
		return typeName == "array"
	case string:
		return typeName == "string"
	case bool:
		return typeName == "boolean"
	case int64:
		return typeName == "integer" || typeName == "number"
	case float64:
		return typeName == "number" || typeName == "integer" && value == math.Trunc(value)
	}
	return true // the API server drops or defaults a null
}
