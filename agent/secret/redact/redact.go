// Package redact removes decrypted values from logs, statuses and every other output.
//
// Where a value is masked depends on its length, so that a secret such as "1" or "db" does not make
// the rest of a message unreadable:
//
//   - six bytes or more: wherever it occurs;
//   - four or five bytes: where it is a whole word;
//   - shorter, or true, false or null: where it is the whole content of a quoted string.
package redact

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strings"
	"sync"
)

// Mask replaces each redacted part of a text.
const Mask = "[redacted]"

const (
	// minWordLength is the minimum length at which a form (see Redactor) is masked as a whole word.
	minWordLength = 4
	// indexedPrefixLength is the minimum length of a form that is masked anywhere. Such a form is indexed by its
	// prefix of this length.
	indexedPrefixLength = 6
)

// Redactor masks the values that were added to it, in all their forms. A form is a plain, escaped or encoded
// representation of a value (see listForms). A Redactor stores only hashes, and never removes one, because an old
// secret may still be valid. It is safe for concurrent use.
type Redactor struct {
	seed maphash.Seed

	mutex       sync.RWMutex
	valueHashes map[uint64]struct{} // valueHashes has the hash of each argument of Add.
	formHashes  map[uint64]struct{} // formHashes has the hash of each string to mask.
	// lengthsByPrefix holds the lengths of the forms that have a given prefix. They are stored at consecutive
	// keys, starting at the hash of the prefix, which takes far less memory than a slice for each prefix.
	lengthsByPrefix map[uint32]uint32
}

// New returns a Redactor with no values.
func New() *Redactor {
	return &Redactor{
		seed:            maphash.MakeSeed(),
		valueHashes:     map[uint64]struct{}{},
		formHashes:      map[uint64]struct{}{},
		lengthsByPrefix: map[uint32]uint32{},
	}
}

// Add registers values to be masked. Adding a value again costs one map lookup. On a nil Redactor, it does
// nothing.
func (r *Redactor) Add(values ...string) {
	if r == nil {
		return
	}
	for _, value := range values {
		r.mutex.RLock()
		_, isKnown := r.valueHashes[r.computeHash(value)]
		r.mutex.RUnlock()
		if isKnown {
			continue
		}
		forms := listForms(value)
		r.mutex.Lock()
		r.valueHashes[r.computeHash(value)] = struct{}{}
		for _, form := range forms {
			r.addForm(form)
		}
		r.mutex.Unlock()
	}
}

// RedactString returns text with every known value masked. A nil Redactor returns text unchanged.
func (r *Redactor) RedactString(text string) string { return maskSpans(text, r.findValues(text)) }

func (r *Redactor) computeHash(text string) uint64 { return maphash.String(r.seed, text) }

func (r *Redactor) addForm(form string) {
	r.formHashes[r.computeHash(form)] = struct{}{}
	if len(form) < indexedPrefixLength {
		return
	}
	key := uint32(r.computeHash(form[:indexedPrefixLength]))
	length := uint32(len(form))
	for r.lengthsByPrefix[key] != 0 && r.lengthsByPrefix[key] != length {
		key++
	}
	r.lengthsByPrefix[key] = length
}

func (r *Redactor) isKnownForm(text string) bool {
	_, ok := r.formHashes[r.computeHash(text)]
	return ok
}

// span is the byte range text[start:end].
type span struct{ start, end int }

// findValues returns the spans of the known values in text. It tries every index, even inside an earlier
// match, so that overlapping values are masked completely.
func (r *Redactor) findValues(text string) []span {
	if r == nil {
		return nil
	}
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	var spans []span
	for i := range len(text) {
		if length := max(r.matchLongForm(text, i), r.matchShortForm(text, i)); length > 0 {
			spans = append(spans, span{i, i + length})
		}
	}
	return spans
}

// matchLongForm returns the length of the longest known form of at least indexedPrefixLength bytes that starts at
// text[i], or 0.
func (r *Redactor) matchLongForm(text string, i int) int {
	if i+indexedPrefixLength > len(text) {
		return 0
	}
	longest := 0
	for key := uint32(r.computeHash(text[i : i+indexedPrefixLength])); ; key++ {
		length := int(r.lengthsByPrefix[key])
		if length == 0 {
			return longest
		}
		if length > longest && i+length <= len(text) && r.isKnownForm(text[i:i+length]) {
			longest = length
		}
	}
}

// matchShortForm is matchLongForm for the shorter forms, which match only as a word or between quotes.
func (r *Redactor) matchShortForm(text string, i int) int {
	if isWordByte(text, i-1) {
		return 0
	}
	for length := min(indexedPrefixLength-1, len(text)-i); length > 0; length-- {
		token := text[i : i+length]
		isKeyword := token == "true" || token == "false" || token == "null"
		isWord := length >= minWordLength && !isWordByte(text, i+length) && !isKeyword
		if (isWord || isQuoted(text, i, i+length)) && r.isKnownForm(token) {
			return length
		}
	}
	return 0
}

func isWordByte(text string, i int) bool {
	if i < 0 || i >= len(text) {
		return false
	}
	character := text[i]
	return 'a' <= character && character <= 'z' ||
		'A' <= character && character <= 'Z' ||
		'0' <= character && character <= '9'
}

// isQuoted reports whether text[start:end] has the same quote, escaped or not, on both sides.
func isQuoted(text string, start, end int) bool {
	if start == 0 || strings.IndexByte("\"'`", text[start-1]) < 0 {
		return false
	}
	return strings.HasPrefix(strings.TrimLeft(text[end:], `\`), text[start-1:start])
}

// maskSpans replaces each group of overlapping or adjacent spans with one Mask.
func maskSpans(text string, spans []span) string {
	if len(spans) == 0 {
		return text
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var output strings.Builder
	copiedEnd := 0
	for i, current := range spans {
		if i == 0 || current.start > copiedEnd {
			output.WriteString(text[copiedEnd:current.start])
			output.WriteString(Mask)
		}
		copiedEnd = max(copiedEnd, current.end)
	}
	output.WriteString(text[copiedEnd:])
	return output.String()
}
