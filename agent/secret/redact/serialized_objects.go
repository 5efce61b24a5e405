package redact

import (
	"regexp"
	"strconv"
	"strings"
)

// objectStartPattern matches the start of a serialized object, such as JSON or a formatted Go value, in an error
// message. It does not match the braces that a message needs to show, as in {{ .Values.x }}, ${vars.x}, {.data.key}
// and {mode: heal}.
var objectStartPattern = regexp.MustCompile(strings.Join([]string{
	`"(?:\[?\{\s*\\"|map\[[^\]:]*:)`,       // an object within a quoted string
	`\{\s*\\*"`,                            // JSON
	`&[\w.]*\{`,                            // a pointer under %v, or an API type's String
	`(?:interface \{\}|[\w\]])\{[^{}]`,     // %#v
	`\{[A-Z]\w*:`,                          // %+v
	`\bmap\[[^\]:]*:`,                      // a map under %v, but not its type
	`\[\d{1,3}(?: \d{1,3}){7,}(?:\]|\s*$)`, // bytes under %v
}, "|"))

func findSerializedObjects(text string) []span {
	var spans []span
	for offset := 0; ; {
		match := objectStartPattern.FindStringIndex(text[offset:])
		if match == nil {
			return spans
		}
		object := findObjectSpan(text, offset+match[0], offset+match[1])
		spans = append(spans, object)
		offset = object.end
	}
}

// findObjectSpan returns the span of the object that opens with text[start:end]. A truncated object extends to
// the end of text.
func findObjectSpan(text string, start, end int) span {
	opening := text[start:end]
	switch opening[0] {
	case '[':
		return span{start, end}
	case '"':
		if quoted, err := strconv.QuotedPrefix(text[start:]); err == nil && endsWithClosingBracket(quoted) {
			return span{start, start + len(quoted)}
		}
		return span{start, len(text)}
	}
	if strings.HasPrefix(opening, "map[") {
		return span{start, findUnquotedObjectEnd(text, start, "[", "]")}
	}
	braceIndex := start + strings.LastIndexByte(opening, '{')
	// %v and %+v do not quote strings, and escaped JSON has no plain quotes, so their braces cannot be counted.
	if opening[0] == '&' || strings.HasSuffix(opening, ":") || strings.Contains(opening, `\`) {
		return span{braceIndex, findUnquotedObjectEnd(text, braceIndex, "{", "}")}
	}
	return span{braceIndex, findQuotedObjectEnd(text, braceIndex)}
}

func endsWithClosingBracket(quoted string) bool {
	return strings.HasSuffix(quoted, `}"`) || strings.HasSuffix(quoted, `]"`)
}

// findQuotedObjectEnd returns the end of an object whose strings are quoted, which allows its braces to be counted.
func findQuotedObjectEnd(text string, start int) int {
	depth := 0
	isInString := false
	for i := start; i < len(text); i++ {
		character := text[i]
		switch {
		case character == '\\':
			i++
		case character == '"':
			isInString = !isInString
		case character == '{' && !isInString:
			depth++
		case character == '}' && !isInString:
			depth--
			if depth == 0 {
				return i + 1
			}
		}
	}
	return len(text)
}

// findUnquotedObjectEnd returns the end of an object whose strings are not quoted. Any bracket may be part of a
// value, so the object extends to the last closingBracket.
func findUnquotedObjectEnd(text string, start int, openingBracket, closingBracket string) int {
	if strings.Count(text[start:], openingBracket) > strings.Count(text[start:], closingBracket) {
		return len(text)
	}
	return strings.LastIndex(text, closingBracket) + 1
}
