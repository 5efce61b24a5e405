package redact

import (
	"regexp"
	"slices"

	"github.com/pmezard/go-difflib/difflib"
)

// maxComparedTokens bounds a comparison, whose cost is quadratic. Subsequent tokens are masked.
const maxComparedTokens = 1000

var (
	// tokenPattern splits a text into words, runs of white space, and quotes.
	tokenPattern      = regexp.MustCompile("[^\\s\"'`]+|\\s+|.")
	twoLettersPattern = regexp.MustCompile(`\pL{2}`)
)

// KeepSharedText returns text with a Mask for each sequence of words that is not also in publicText. publicText must be
// produced without secrets. Apart from masks, the result is a subsequence of publicText, so it contains no secret
// either.
func KeepSharedText(text, publicText string) string {
	if text == publicText {
		return text
	}
	tokens := tokenPattern.FindAllString(text, maxComparedTokens)
	publicTokens := tokenPattern.FindAllString(publicText, maxComparedTokens)
	offsets := make([]int, len(tokens)+1)
	for i, token := range tokens {
		offsets[i+1] = offsets[i] + len(token)
	}
	var spans []span
	unmaskedEnd := 0
	for _, match := range difflib.NewMatcherWithJunk(tokens, publicTokens, false, nil).GetMatchingBlocks() {
		start, end := offsets[match.A], offsets[match.A+match.Size]
		// Between two masks, spaces or single characters would reveal the structure of a secret.
		isInterior := start > 0 && end < len(text)
		if match.Size == 0 || isInterior && !twoLettersPattern.MatchString(text[start:end]) {
			continue
		}
		if start > unmaskedEnd {
			spans = append(spans, span{unmaskedEnd, start})
		}
		unmaskedEnd = end
	}
	if unmaskedEnd < len(text) {
		spans = append(spans, span{unmaskedEnd, len(text)})
	}
	return maskSpans(text, spans)
}

// MaskExcept is like RedactString, but leaves a value unmasked where it lies entirely within one of publicRanges.
// Each range is a start and an end index in text, as package regexp returns them.
func (r *Redactor) MaskExcept(text string, publicRanges [][]int) string {
	return maskSpans(text, slices.DeleteFunc(r.findValues(text), func(match span) bool {
		return slices.ContainsFunc(publicRanges, func(public []int) bool {
			return public[0] <= match.start && match.end <= public[1]
		})
	}))
}

// WrapError returns an error whose text is redactedText, and which errors.Is and errors.As treat as cause.
func WrapError(cause error, redactedText string) error {
	return redactedError{cause, redactedText}
}

type redactedError struct {
	cause error
	text  string
}

func (e redactedError) Error() string { return e.text }
func (e redactedError) Unwrap() error { return e.cause }
