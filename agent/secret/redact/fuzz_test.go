package redact

import (
	"encoding/base64"
	"strconv"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzSecretIsMaskedInAnyContext(f *testing.F) {
	for _, secret := range []string{
		"hunter2", "a b\nc d e", `{"a":1}`, "aHVudGVyMg==", "12345678", "p\xe4ssw\xf6rd", "p%41ss'é\\",
	} {
		for _, prefix := range []string{"", "map[a:", `"{\"`, "&v1.Secret{", "[1 2 3 4 5 6 7 8 ", "\x1b[2J\u202e"} {
			f.Add(secret, prefix, "}]")
		}
	}
	f.Fuzz(func(t *testing.T, secret, before, after string) {
		// A shorter secret is masked only as a word, and one with a bracket could match part of Mask.
		if len(strings.TrimSpace(secret)) < indexedPrefixLength || strings.ContainsAny(secret, "[]") ||
			strings.Contains(Mask, secret) {
			return
		}
		redactor := newRedactorWith(secret)
		encoded := base64.StdEncoding.EncodeToString([]byte(secret))
		for _, form := range []string{secret, trimQuotes(strconv.Quote(secret)), encoded} {
			text := before + form + after
			line := redactor.RedactLine(text, 0)
			if actual := redactor.RedactString(text); strings.Contains(actual, form) || strings.Contains(line, form) {
				t.Errorf("%q remains in %q or %q, expected it to be masked", form, actual, line)
			}
			if !utf8.ValidString(line) || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("%q has invalid UTF-8 or a control character", line)
			}
		}
	})
}
