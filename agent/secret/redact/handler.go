package redact

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
)

// WrapHandler returns a handler that masks the message and every attribute of a record, then passes the record to next.
// It masks the values that were added to r, and serialized objects such as JSON (see objectStartPattern). Errors and
// other composite values are converted to strings. A map or struct with no String method is treated as a serialized
// object.
func (r *Redactor) WrapHandler(next slog.Handler) slog.Handler {
	return handler{redactor: r, next: next, groups: []attrGroup{{}}}
}

// handler stores the arguments of WithAttrs and WithGroup and masks them only when a record is written. An attribute
// may contain a secret that is added to the Redactor later.
type handler struct {
	redactor *Redactor
	next     slog.Handler
	groups   []attrGroup // The first group is the outermost, and has no name.
}

type attrGroup struct {
	name  string
	attrs []slog.Attr
}

func (h handler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.groups = slices.Clone(h.groups)
	innermost := &h.groups[len(h.groups)-1]
	innermost.attrs = slices.Concat(innermost.attrs, attrs)
	return h
}

func (h handler) WithGroup(name string) slog.Handler {
	h.groups = append(slices.Clip(h.groups), attrGroup{name: name})
	return h
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	attrs := slices.Collect(record.Attrs)
	for _, group := range slices.Backward(h.groups) {
		attrs = slices.Concat(group.attrs, attrs)
		if group.name != "" {
			attrs = []slog.Attr{slog.GroupAttrs(group.name, attrs...)}
		}
	}
	redacted := slog.NewRecord(record.Time, record.Level, h.redactor.maskValuesAndObjects(record.Message), record.PC)
	redacted.AddAttrs(h.redactAttrs(attrs)...)
	return h.next.Handle(ctx, redacted)
}

func (h handler) redactAttrs(attrs []slog.Attr) []slog.Attr {
	redactedAttrs := make([]slog.Attr, len(attrs))
	for i, attr := range attrs {
		redactedAttrs[i] = slog.Attr{Key: h.redactor.RedactString(attr.Key), Value: h.redactValue(attr.Value.Resolve())}
	}
	return redactedAttrs
}

func (h handler) redactValue(value slog.Value) slog.Value {
	switch value.Kind() {
	case slog.KindGroup:
		return slog.GroupValue(h.redactAttrs(value.Group())...)
	case slog.KindAny:
		switch content := value.Any().(type) {
		case nil:
			return value
		case []byte:
			return slog.StringValue(h.redactor.maskValuesAndObjects(string(content)))
		case error:
			return slog.StringValue(h.redactor.maskValuesAndObjects(fmt.Sprint(content))) // %+v may add a stack trace.
		default:
			return slog.StringValue(h.redactor.maskValuesAndObjects(fmt.Sprintf("%+v", content)))
		}
	default:
		text := value.String()
		if redacted := h.redactor.maskValuesAndObjects(text); redacted != text {
			return slog.StringValue(redacted)
		}
		return value
	}
}
