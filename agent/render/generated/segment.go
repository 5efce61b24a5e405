package generated

import (
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/pmezard/go-difflib/difflib"
)

var (
	wordPattern            = regexp.MustCompile(`[A-Za-z0-9]+`)
	wordOrCharacterPattern = regexp.MustCompile(`[A-Za-z0-9]+|.`)
)

const (
	// maxCoincidentalBytes is the length of the text that two random strings are assumed to share by chance.
	maxCoincidentalBytes = 2
	// valueDelimiters separate a value from the surrounding text in a URL or a configuration file.
	valueDelimiters = " \t=:\"'@,;"
)

// segment is a part of a value that is either random or the same in every render.
type segment struct {
	text     string
	isRandom bool
}

// splitSegments divides the first render of a value into segments, by comparing it with the second. Both renders have
// the same inputs, so any text that differs is random.
func (v randomValue) splitSegments() (segments []segment) {
	if isEntirelyRandom(v.first, v.second) {
		return []segment{{v.first, true}}
	}
	secondLines := strings.SplitAfter(v.second, "\n")
	for i, line := range strings.SplitAfter(v.first, "\n") {
		content := strings.TrimSuffix(line, "\n")
		segments = append(segments, splitLine(content, strings.TrimSuffix(secondLines[i], "\n"))...)
		segments = append(segments, segment{text: line[len(content):]})
	}
	return segments
}

// isEntirelyRandom reports whether a value is random as a whole, as a private key or a password is.
func isEntirelyRandom(first, second string) bool {
	// A PEM block is generated as a whole. The other two cases cannot be compared line by line as text.
	if strings.HasPrefix(first, "-----BEGIN ") || strings.Count(first, "\n") != strings.Count(second, "\n") ||
		!utf8.ValidString(first) {
		return true
	}
	// A short word can occur in both renders by chance, but not also with the same punctuation around it.
	hasSameSeparators := slices.Equal(wordPattern.Split(first, -1), wordPattern.Split(second, -1))
	isInSecond := collectWords(second)
	return !slices.ContainsFunc(wordPattern.FindAllString(first, -1), func(word string) bool {
		return (len(word) > maxCoincidentalBytes || hasSameSeparators) && isInSecond[word]
	})
}

func collectWords(text string) map[string]bool {
	words := map[string]bool{}
	for _, word := range wordPattern.FindAllString(text, -1) {
		words[word] = true
	}
	return words
}

// splitLine divides one line of the first render into segments, by comparing it with that line of the second render.
func splitLine(first, second string) (segments []segment) {
	if first == second {
		return []segment{{text: first}}
	}
	separators := wordPattern.Split(first, -1)
	// Two base64 strings can have the same punctuation by chance.
	if !slices.Equal(separators, wordPattern.Split(second, -1)) || hasBase64Punctuation(first, second) {
		return splitPunctuatedLine(first, second)
	}
	secondWords := wordPattern.FindAllString(second, -1)
	for i, word := range wordPattern.FindAllString(first, -1) {
		segments = append(segments, segment{text: separators[i]}, segment{word, word != secondWords[i]})
	}
	return append(segments, segment{text: separators[len(separators)-1]})
}

var base64Pattern = regexp.MustCompile(`[A-Za-z0-9+/]+`)

// hasBase64Punctuation reports whether first appears to contain random base64 with a + or a /. A run of base64
// characters counts as random if none of its words occurs in second.
func hasBase64Punctuation(first, second string) bool {
	isInSecond := collectWords(second)
	return slices.ContainsFunc(base64Pattern.FindAllString(first, -1), func(run string) bool {
		words := wordPattern.FindAllString(run, -1)
		return strings.ContainsAny(run, "+/") && len(words) > 0 &&
			!slices.ContainsFunc(words, func(word string) bool { return isInSecond[word] })
	})
}

// splitPunctuatedLine splits a line whose random parts contain punctuation, at the runs (sequences of words and
// characters) that both renders share.
func splitPunctuatedLine(first, second string) (segments []segment) {
	// Two random strings share shorter runs by chance.
	const minInnerRunLength = 5
	words := wordOrCharacterPattern.FindAllString(first, -1)
	secondWords := wordOrCharacterPattern.FindAllString(second, -1)
	offset := 0 // offset is the end of the last fixed segment.
	for _, match := range difflib.NewMatcher(words, secondWords).GetMatchingBlocks() {
		start := len(strings.Join(words[:match.A], ""))
		end := start + len(strings.Join(words[match.A:match.A+match.Size], ""))
		isPrefix := match.A == 0 && match.B == 0
		isSuffix := end == len(first) && match.B+match.Size == len(secondWords)
		if match.Size == 0 || !isPrefix && !isSuffix && end-start < minInnerRunLength {
			continue
		}
		if !isPrefix {
			start += countCoincidentalBytes([]byte(first[start:end]))
		}
		if !isSuffix {
			reversed := []byte(first[start:end])
			slices.Reverse(reversed)
			end -= countCoincidentalBytes(reversed)
		}
		if start > offset && start < end {
			segments = append(segments, segment{first[offset:start], true})
		}
		if start < end {
			segments = append(segments, segment{text: first[start:end]})
			offset = end
		}
	}
	if offset < len(first) {
		segments = append(segments, segment{first[offset:], true})
	}
	return segments
}

// countCoincidentalBytes returns how many bytes at the start of run may belong to the preceding random part, although
// both renders share them. The count stops at maxCoincidentalBytes, at a non-ASCII byte, or at one of valueDelimiters.
func countCoincidentalBytes(run []byte) (count int) {
	for count < min(maxCoincidentalBytes, len(run)) && run[count] < utf8.RuneSelf &&
		!strings.ContainsRune(valueDelimiters, rune(run[count])) {
		count++
	}
	return count
}
