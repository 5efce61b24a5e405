package credentials

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func writeTempFile(t *testing.T, text string) string {
	file := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func TestTokenFileIsNormalizedOrRejectedWithoutQuotingIt(t *testing.T) {
	for text, expected := range map[string]Token{
		"s3":                              {Secret: "s3"},
		"\ufeff\r\n s3\t\r\n\r\n":         {Secret: "s3"},
		"\xff\xfes\x003\x00\r\x00\n\x00":  {Secret: "s3"}, // Windows PowerShell writes UTF-16.
		"me@example.test:s3:more\n":       {"me@example.test", "s3:more"},
		":s3":                             {Secret: "s3"},
		"":                                {},
		"\ufeff\r\n":                      {},
		"s3:":                             {},
		"# for the staging cluster\ns3\n": {},
		"s3\rs3":                          {},
	} {
		data, err := ReadText("--flag", writeTempFile(t, text))
		if err != nil {
			t.Fatal(err)
		}
		actual, err := ParseToken("--flag", "file", data)
		if actual != expected || (err == nil) != (expected != Token{}) || err != nil && strings.Contains(err.Error(), "s3") {
			t.Errorf("%q: expected %+v, actual %+v, error %v", text, expected, actual, err)
		}
	}
}
