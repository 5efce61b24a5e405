package engine

import (
	"bytes"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	helmchart "helm.sh/helm/v3/pkg/chart"

	"cairn.dev/cairn/agent/render/internal/cache"
)

const (
	schemaURL = "file:///values.schema.json"
	// acceptAllURL identifies the schema that accepts every value.
	acceptAllURL     = "urn:cairn:anything"
	maxViolations    = 10
	schemaCacheBytes = 16 << 20
)

// compileSchema loads no file or URL. A reference to another document accepts every value.
func compileSchema(text []byte) (*jsonschema.Schema, error) {
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(text))
	if err != nil {
		return nil, err
	}
	base, _ := url.Parse(schemaURL)
	isEmbedded := map[string]bool{schemaURL: true}
	walkSchema(document, base, func(_ map[string]any, base *url.URL) bool {
		isEmbedded[base.String()] = true
		return false
	})
	walkSchema(document, base, func(node map[string]any, base *url.URL) bool {
		// A custom dialect would have to be loaded from its URL, so it is dropped.
		if dialect, ok := node["$schema"].(string); ok && !strings.Contains(dialect, "://json-schema.org/") {
			delete(node, "$schema")
		}
		ref, ok := node["$ref"].(string)
		if !ok || isEmbedded[resolveDocumentURL(base, ref).String()] {
			return false
		}
		node["$ref"] = acceptAllURL
		return true
	})
	compiler := jsonschema.NewCompiler()
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // The default loader reads files.
	if err := errors.Join(compiler.AddResource(acceptAllURL, true), compiler.AddResource(schemaURL, document)); err != nil {
		return nil, err
	}
	return compiler.Compile(schemaURL)
}

// walkSchema calls visit for each object, with the base URL of its references. visit returns true if it relaxed the
// object, which means that the object now accepts more values. Each enclosing oneOf then becomes anyOf, because more
// than one branch may now match.
func walkSchema(value any, base *url.URL, visit func(map[string]any, *url.URL) bool) (isRelaxed bool) {
	switch node := value.(type) {
	case []any:
		for _, item := range node {
			isRelaxed = walkSchema(item, base, visit) || isRelaxed
		}
	case map[string]any:
		if id, ok := node["$id"].(string); ok {
			base = resolveDocumentURL(base, id)
		}
		isRelaxed = visit(node, base)
		for _, child := range node {
			isRelaxed = walkSchema(child, base, visit) || isRelaxed
		}
		if branches, ok := node["oneOf"].([]any); ok && isRelaxed {
			allOf, _ := node["allOf"].([]any)
			node["allOf"] = append(allOf, map[string]any{"anyOf": branches})
			delete(node, "oneOf")
		}
	}
	return isRelaxed
}

// resolveDocumentURL returns the URL of the document that ref refers to, without a fragment.
func resolveDocumentURL(base *url.URL, ref string) *url.URL {
	ref, _, _ = strings.Cut(ref, "#")
	if target, err := base.Parse(ref); err == nil && ref != "" {
		return target
	}
	return base
}

// compiledSchemas is a worker's cache, by the hash of the schema's text.
var compiledSchemas = cache.NewLRU[*jsonschema.Schema](schemaCacheBytes)

func getCompiledSchema(text []byte) (*jsonschema.Schema, error) {
	key := cache.ComputeSHA256(text)
	if schema, ok := compiledSchemas.Get(key); ok {
		return schema, nil
	}
	schema, err := compileSchema(text)
	if err == nil {
		compiledSchemas.Put(key, schema, cache.DecodedJSONFactor*len(text))
	}
	return schema, err
}

// validateValues checks values against the schemas of chart and its enabled subcharts. valuesPath is the
// path of values in the values of the root chart.
func validateValues(chart *helmchart.Chart, values map[string]any, valuesPath []string, placeholderPaths [][]string) error {
	if len(chart.Schema) > 0 {
		schema, err := getCompiledSchema(chart.Schema)
		if err != nil {
			return fmt.Errorf("the values.schema.json of chart %s is invalid: %w", chart.Name(), err)
		}
		if validationErr, ok := errors.AsType[*jsonschema.ValidationError](schema.Validate(values)); ok {
			if violations := listViolations(validationErr, valuesPath, placeholderPaths); len(violations) > 0 {
				return newSchemaError(chart.Name(), violations)
			}
		}
	}
	for _, subchart := range chart.Dependencies() {
		if subchartValues, ok := values[subchart.Name()].(map[string]any); ok {
			subchartPath := slices.Concat(valuesPath, []string{subchart.Name()})
			if err := validateValues(subchart, subchartValues, subchartPath, placeholderPaths); err != nil {
				return err
			}
		}
	}
	return nil
}

func newSchemaError(chartName string, violations []Violation) *RenderError {
	slices.SortFunc(violations, func(a, b Violation) int { return strings.Compare(a.String(), b.String()) })
	violations = slices.Compact(violations)
	reportedViolations := violations[:min(len(violations), maxViolations)]
	failure := &RenderError{Reason: ReasonSchema, ChartName: chartName, Violations: reportedViolations}
	var descriptions []string
	for _, violation := range failure.Violations {
		descriptions = append(descriptions, violation.String())
	}
	failure.OmittedCount = len(violations) - len(failure.Violations)
	if failure.OmittedCount > 0 {
		descriptions = append(descriptions, fmt.Sprintf("and %d more", failure.OmittedCount))
	}
	failure.Message = fmt.Sprintf("the values do not match the schema of chart %s: %s",
		chartName, strings.Join(descriptions, "; "))
	return failure
}

// listViolations returns the leaves of the error tree. It omits the leaves at or below placeholderPaths, where dummy
// values replace unavailable data (see Request.PlaceholderPaths).
func listViolations(
	validationErr *jsonschema.ValidationError, valuesPath []string, placeholderPaths [][]string,
) (violations []Violation) {
	instancePath := slices.Concat(valuesPath, validationErr.InstanceLocation)
	isPlaceholder := slices.ContainsFunc(placeholderPaths, func(prefix []string) bool {
		return len(prefix) <= len(instancePath) && slices.Equal(prefix, instancePath[:len(prefix)])
	})
	if isPlaceholder {
		return nil
	}
	if len(validationErr.Causes) == 0 {
		violation := Violation{Path: strings.Join(instancePath, "."), Rule: describeRule(validationErr.ErrorKind)}
		if extra, ok := validationErr.ErrorKind.(*kind.AdditionalProperties); ok {
			violation.ExtraKey = slices.Min(extra.Properties)
		}
		return []Violation{violation}
	}
	for _, cause := range validationErr.Causes {
		causeViolations := listViolations(cause, valuesPath, placeholderPaths)
		switch validationErr.ErrorKind.(type) {
		case *kind.AnyOf, *kind.OneOf:
			if len(causeViolations) == 0 { // The real values may satisfy this branch.
				return nil
			}
		}
		violations = append(violations, causeViolations...)
	}
	return violations
}

// describeRule states what the schema requires. The library's messages quote the value, which may be a secret.
func describeRule(errorKind jsonschema.ErrorKind) string {
	switch rule := errorKind.(type) {
	case *kind.Type:
		return fmt.Sprintf("must be of type %s, not %s", strings.Join(rule.Want, " or "), rule.Got)
	case *kind.Required:
		return fmt.Sprintf("must have %q", rule.Missing)
	case *kind.AdditionalProperties:
		return fmt.Sprintf("must not have %q", slices.Sorted(slices.Values(rule.Properties)))
	case *kind.Enum:
		return fmt.Sprintf("must be one of %v", rule.Want)
	case *kind.Pattern:
		return "must match " + rule.Want
	case *kind.Minimum:
		return "must be at least " + rule.Want.RatString()
	case *kind.Maximum:
		return "must be at most " + rule.Want.RatString()
	}
	if keyword := errorKind.KeywordPath(); len(keyword) > 0 {
		return "violates the schema keyword " + strings.Join(keyword, "/")
	}
	return "is not allowed"
}
