package engine

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"cairn.dev/cairn/agent/secret/redact"
)

// templateError is a failure during or after the execution of templates, so its text can contain any transformation of
// the chart values.
type templateError struct {
	error
	// publicPrefix is the start of the message that depends on no value. It may be empty.
	publicPrefix string
}

func (e templateError) Unwrap() error { return e.error }

// getDetail returns the message without publicPrefix.
func (e templateError) getDetail() string { return strings.TrimPrefix(e.Error(), e.publicPrefix) }

// redactTemplateError returns cause with only the text that does not depend on a secret. A template can transform a
// secret arbitrarily, so no list of encodings could find it. Instead, the release is rendered again with placeholders
// (fixed dummy values) for its secrets, and the text that both errors share is kept.
func (e *Helm3) redactTemplateError(
	ctx context.Context, chart *Chart, request Request, rendered *Rendered, cause templateError,
) error {
	detail := strings.TrimPrefix(cause.getDetail(), ": ")
	// A string literal, such as the message of a call to fail, comes from the chart and not from a secret.
	if detail == "" || containsStringLiteral(rendered, detail) {
		return cause
	}
	prefix := cause.publicPrefix
	if masked, ok := e.renderWithPlaceholders(ctx, chart, request); ok && masked.publicPrefix == prefix {
		return redact.WrapError(cause, prefix+redact.KeepSharedText(cause.getDetail(), masked.getDetail()))
	}
	if prefix == "" {
		prefix = "rendering chart " + chart.content.Name() + " failed"
	}
	return redact.WrapError(cause, prefix+": "+redact.Mask+" (the message may contain a secret)")
}

// containsStringLiteral reports whether text is a complete string literal in one of the templates.
func containsStringLiteral(rendered *Rendered, text string) bool {
	const minLength = 8 // A short part of a secret could equal a literal by chance.
	literal := strconv.Quote(text)
	for _, source := range rendered.GetTemplates() {
		if len(text) >= minLength && strings.Contains(source, literal) {
			return true
		}
	}
	return false
}

// renderWithPlaceholders renders request with placeholders for all secrets, and reports whether the templates failed.
func (e *Helm3) renderWithPlaceholders(ctx context.Context, chart *Chart, request Request) (templateError, bool) {
	if request.GetMaskedValues != nil {
		var err error
		if request.Values, err = request.GetMaskedValues(); err != nil {
			return templateError{}, false
		}
	}
	request.PlaceholderPaths = [][]string{{}} // The real values satisfy the schema, and the placeholders need not.
	_, err := e.renderRequest(ctx, chart, request, &lookupSession{cluster: request.Lookup, maskSecrets: true})
	return errors.AsType[templateError](err)
}
