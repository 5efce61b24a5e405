// Package credentials reads the credential files whose paths are given in flags.
package credentials

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ReadText reads file as UTF-8, without byte order marks or trailing white space. Errors start with flag, the
// name of the flag that specified the file.
func ReadText(flag, file string) ([]byte, error) {
	data, err := os.ReadFile(file)
	if err == nil {
		data, _, err = transform.Bytes(textunicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", flag, err)
	}
	// Key and certificate files are often concatenated, and each part may have a byte order mark.
	return bytes.TrimRightFunc(bytes.ReplaceAll(data, []byte("\ufeff"), nil), unicode.IsSpace), nil
}

// ParseLine returns text without leading and trailing white space, and reports whether that is exactly one line.
func ParseLine(text []byte) (line string, ok bool) {
	line = strings.TrimSpace(string(text))
	return line, line != "" && !strings.ContainsFunc(line, unicode.IsControl)
}

// Token is the content of a token file.
type Token struct {
	// User is empty if the file contains only a token.
	User, Secret string
}

// ParseToken parses text as "token" or "user:token". Its error names flag and file, and quotes none of text.
func ParseToken(flag, file string, text []byte) (Token, error) {
	line, ok := ParseLine(text)
	token := Token{Secret: line}
	if user, secret, hasUser := strings.Cut(line, ":"); hasUser {
		token = Token{User: user, Secret: secret}
	}
	if !ok || token.Secret == "" {
		return Token{}, fmt.Errorf("%s: %s must contain exactly one line, either token or user:token, and no comments", flag, file)
	}
	return token, nil
}
