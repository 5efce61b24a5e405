package redact

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// The errors of the YAML parser truncate a value of more than yamlErrorMaxLength bytes to yamlErrorPrefixLength bytes.
const (
	yamlErrorMaxLength    = 10
	yamlErrorPrefixLength = 7
)

// listForms returns the forms of value. A form is a plain, escaped or encoded representation that can appear in a
// message. It may return duplicates.
func listForms(value string) []string {
	trimmed := strings.TrimSpace(value)
	if trimmed == "" {
		return nil
	}
	forms := listTextForms(value)
	// value may be base64, as the data of a Secret is, and a message may show it decoded.
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		if decoded, err := encoding.DecodeString(strings.TrimRight(trimmed, "=")); err == nil {
			forms = append(forms, listTextForms(string(decoded))...)
			break
		}
	}
	// Helm parses every number as a float, and prints a large one in exponent notation.
	if number, err := strconv.ParseFloat(trimmed, 64); err == nil {
		forms = append(forms, fmt.Sprint(number))
	}
	if len(value) > yamlErrorMaxLength {
		forms = append(forms, value[:yamlErrorPrefixLength]+"...")
	}
	return forms
}

// listTextForms returns the escaped and encoded forms of text, with and without its surrounding
// white space, and the escaped forms of each of its lines.
func listTextForms(text string) []string {
	trimmed := strings.TrimSpace(text)
	if trimmed == "" {
		return nil
	}
	forms := append(listEscapedForms(text), listEncodedForms(text)...)
	if trimmed != text {
		forms = append(append(forms, listEscapedForms(trimmed)...), listEncodedForms(trimmed)...)
	}
	if strings.Contains(trimmed, "\n") && utf8.ValidString(text) {
		for line := range strings.Lines(trimmed) {
			forms = append(forms, listEscapedForms(strings.TrimSpace(line))...)
		}
	}
	return forms
}

// listEscapedForms returns text, and its escaped forms in Go, JSON and YAML strings and in URLs.
func listEscapedForms(text string) []string {
	if url.QueryEscape(text) == text {
		return []string{text}
	}
	forms := []string{
		text, strings.ReplaceAll(text, "'", "''"), trimQuotes(strconv.QuoteToASCII(text)),
		url.QueryEscape(text), url.PathEscape(text), url.User(text).String(), (&url.URL{Path: text}).EscapedPath(),
	}
	for _, quoted := range []string{strconv.Quote(text), quoteJSON(text, true), quoteJSON(text, false), quoteYAML(text)} {
		// An error is often quoted a second time when it is wrapped.
		forms = append(forms, trimQuotes(quoted), trimQuotes(strconv.Quote(trimQuotes(quoted))))
	}
	return forms
}

func trimQuotes(quoted string) string {
	return strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(quoted), `"`), `"`)
}

func quoteJSON(text string, escapeHTML bool) string {
	var output strings.Builder
	encoder := json.NewEncoder(&output)
	encoder.SetEscapeHTML(escapeHTML)
	_ = encoder.Encode(text) // Any string can be encoded.
	return output.String()
}

func quoteYAML(text string) string {
	needsEscape := func(character rune) bool { return character < ' ' || character > '~' }
	if !utf8.ValidString(text) || !strings.ContainsFunc(text, needsEscape) {
		return strconv.Quote(text) // YAML would use base64, or the same escapes as Go.
	}
	// Marshal cannot fail for valid UTF-8.
	output, _ := yaml.Marshal(&yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: text})
	return string(output)
}

// listEncodedForms returns text in base64, in hexadecimal, and as fmt prints a byte slice.
func listEncodedForms(text string) []string {
	data := []byte(text)
	forms := []string{base64.StdEncoding.EncodeToString(data), base64.URLEncoding.EncodeToString(data)}
	if len(text) < minWordLength {
		return forms // The other forms would be short enough to match unrelated text.
	}
	// Inside a longer input, text starts at one of three offsets in a base64 group. Each offset yields a
	// sequence of characters that depends only on text.
	const bitsPerByte, bitsPerCharacter = 8, 6
	for offset := range 3 {
		shifted := append(make([]byte, offset), data...)
		start := (offset*bitsPerByte + bitsPerCharacter - 1) / bitsPerCharacter
		end := len(shifted) * bitsPerByte / bitsPerCharacter
		for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.URLEncoding} {
			forms = append(forms, encoding.EncodeToString(shifted)[start:end])
		}
	}
	hexDigits := hex.EncodeToString(data)
	return append(forms, hexDigits, strings.ToUpper(hexDigits),
		strings.Trim(fmt.Sprintf("%d", data), "[]"),
		strings.TrimSuffix(strings.TrimPrefix(fmt.Sprintf("%#v", data), "[]byte{"), "}"))
}
