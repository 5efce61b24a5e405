package redact

import (
	"strings"
	"unicode"
)

// RedactLine formats text for a status, an event or a commit status: one line of at most maxRunes runes, with the known
// values (those passed to Add) masked. A serialized object, such as JSON, is masked entirely, because it can contain
// secrets that a chart generated and that were never added to r. A maxRunes of 0 or less sets no limit. A nil Redactor
// masks no known values, but does everything else.
func (r *Redactor) RedactLine(text string, maxRunes int) string {
	words := strings.FieldsFunc(r.maskValuesAndObjects(text), func(character rune) bool {
		return unicode.IsSpace(character) || unicode.IsControl(character) || unicode.Is(unicode.Bidi_Control, character)
	})
	// Joining can reassemble a value that was wrapped over several lines, so mask again.
	runes := []rune(r.RedactString(strings.Join(words, " ")))
	if maxRunes > 0 && len(runes) > maxRunes {
		runes = append(runes[:maxRunes-1], '…')
	}
	return string(runes)
}

// maskValuesAndObjects masks known values and serialized objects. It finds both in the original text,
// because masking either first could prevent the other from matching.
func (r *Redactor) maskValuesAndObjects(text string) string {
	return maskSpans(text, append(r.findValues(text), findSerializedObjects(text)...))
}
