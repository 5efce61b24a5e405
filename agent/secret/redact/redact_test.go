package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/url"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"go.yaml.in/yaml/v3"
)

func newRedactorWith(values ...string) *Redactor {
	redactor := New()
	redactor.Add(values...)
	return redactor
}

func generateText(random *rand.Rand, alphabet string, length int) string {
	runes := []rune(alphabet)
	output := make([]rune, length)
	for i := range output {
		output[i] = runes[random.IntN(len(runes))]
	}
	return string(output)
}

func TestEveryEncodingOfASecretIsMasked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for range 300 {
		secret := "s" + generateText(random, "abXY09 \"'\\<&/?+=%:#@\t\n\x1b\u0085é😀~", 6+random.IntN(120)) + "z"
		asJSON, _ := json.Marshal(secret)
		asYAML, _ := yaml.Marshal(&yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: secret})
		redactor := newRedactorWith(secret)
		data := []byte(secret)
		for _, testCase := range []struct{ input, expected string }{
			{"x" + secret + "y", "x_y"},
			{string(asJSON), `"_"`},
			{string(asYAML), "\"_\"\n"},
			{strconv.Quote(string(asJSON)), `"\"_\""`},
			{fmt.Sprintf("%q %+q", secret, secret), `"_" "_"`},
			{fmt.Sprintf("%x %X", data, data), "_ _"},
			{fmt.Sprintf("%v %#v", data, data), "[_] []byte{_}"},
			{strings.ReplaceAll(secret, "'", "''"), "_"},
			{url.QueryEscape(secret) + " " + url.PathEscape(secret), "_ _"},
			{url.UserPassword("me", secret).String(), "me:_"},
			{base64.StdEncoding.EncodeToString(data), "_"},
			{base64.URLEncoding.EncodeToString(data), "_"},
		} {
			actual := redactor.RedactString(testCase.input)
			if expected := strings.ReplaceAll(testCase.expected, "_", Mask); actual != expected {
				t.Fatalf("secret %q in %q: actual %q, expected %q", secret, testCase.input, actual, expected)
			}
		}
	}
}

func TestSecretInsideLongerBase64IsMaskedAtEveryAlignment(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for range 300 {
		secret := generateText(random, "ab?>~9", 6+random.IntN(30))
		prefixSize := random.IntN(9)
		suffixSize := random.IntN(9)
		text := []byte(strings.Repeat("-", prefixSize) + secret + strings.Repeat("-", suffixSize))
		for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
			actual := newRedactorWith(secret).RedactString(encoding.EncodeToString(text))
			head, tail, found := strings.Cut(actual, Mask)
			if !found || len(head) > encoding.EncodedLen(prefixSize) || len(tail) > encoding.EncodedLen(suffixSize)+1 {
				t.Fatalf("%q became %q, expected a mask over the whole encoded secret", text, actual)
			}
		}
	}
}

func TestMaskingDependsOnValueLengthAndEncoding(t *testing.T) {
	for _, testCase := range []struct {
		name            string
		secrets         []string
		input, expected string
	}{
		{"lines", []string{"first-line\r\n  second-line\n}\n"}, "bad second-line, {first-line}", "bad _, {_}"},
		{"trailing newline", []string{"token-123\n"}, "token-123 dG9rZW4tMTIz", "_ _"},
		{"decoded", []string{"aHVudGVyMiE="}, "no hunter2! here", "no _ here"},
		{"decoded binary", []string{"/wABAgME"}, `[255 0 1 2 3 4] "\xff\x00\x01\x02\x03\x04"`, `[_] "_"`},
		{"number as Helm prints it", []string{"12345678"}, "pin 1.2345678e+07", "pin _"},
		{"truncated by the YAML parser", []string{"correct-horse"}, "!!str `correct...` into", "!!str `_` into"},
		{"overlap", []string{"abcdefgh", "efghijkl", "cdefgh"}, "<abcdefghijkl>", "<_>"},
		{
			"short, unquoted",
			[]string{"3", "5", "1", "a", "db", "true", "", " "},
			"3/5 releases, a db.yaml:1 is true",
			"3/5 releases, a db.yaml:1 is true",
		},
		{"short, quoted", []string{"db", "1", "true"}, `"db" '1' \"true\" "dbs" ZGI=`, `"_" '_' \"_\" "dbs" _`},
		{"words", []string{"4711", "admin"}, "admin:4711 administer 147110", "_:_ administer 147110"},
	} {
		actual := newRedactorWith(testCase.secrets...).RedactString(testCase.input)
		if expected := strings.ReplaceAll(testCase.expected, "_", Mask); actual != expected {
			t.Errorf("%s: actual %q, expected %q", testCase.name, actual, expected)
		}
	}
}

func TestOverlappingSecretsAreMaskedAsByNaiveSearch(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 3))
	for range 300 {
		text := generateText(random, "*!", 80)
		redactor := New()
		expected := []byte(text)
		for range 8 {
			secret := generateText(random, "*!", 6+random.IntN(4))
			redactor.Add(secret)
			for i := range text {
				if strings.HasPrefix(text[i:], secret) {
					copy(expected[i:], strings.Repeat(" ", len(secret)))
				}
			}
		}
		actual := strings.ReplaceAll(redactor.RedactString(text), Mask, "")
		if actual != strings.ReplaceAll(string(expected), " ", "") {
			t.Fatalf("%s: the unmasked text is %s, expected %s", text, actual, expected)
		}
	}
}

func TestNilRedactorMasksNoValues(t *testing.T) {
	var redactor *Redactor
	redactor.Add("hunter2")
	if actual := redactor.RedactString("hunter2\n") + redactor.RedactLine("a\nb", 9); actual != "hunter2\na b" {
		t.Errorf("actual %q, expected %q", actual, "hunter2\na b")
	}
}

func measureHeapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryIsBoundedUnderConcurrentAdds(t *testing.T) {
	const alphabet = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789!"
	initialBytes := measureHeapBytes()
	redactor := New()
	addSecrets := func() {
		var waitGroup sync.WaitGroup
		for worker := range uint64(4) {
			waitGroup.Go(func() {
				random := rand.New(rand.NewPCG(4, worker))
				for range 5000 {
					secret := generateText(random, alphabet, 16+random.IntN(32))
					redactor.Add(secret)
					if actual := redactor.RedactString("login with " + secret + " failed"); actual != "login with "+Mask+" failed" {
						t.Errorf("actual %q, expected %q", actual, "login with "+Mask+" failed")
						return
					}
				}
			})
		}
		waitGroup.Wait()
	}
	addSecrets()
	size := len(redactor.formHashes) + len(redactor.lengthsByPrefix)
	addSecrets()
	if newSize := len(redactor.formHashes) + len(redactor.lengthsByPrefix); newSize != size {
		t.Errorf("adding the same values grew the index from %d to %d", size, newSize)
	}
	usedBytes := measureHeapBytes() - initialBytes
	t.Logf("%d secrets take %d KiB", len(redactor.valueHashes), usedBytes>>10)
	if usedBytes > 24<<20 {
		t.Errorf("the redactor uses %d bytes, expected at most 24 MiB", usedBytes)
	}
}
