package spec

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	// maxErrorCount limits the errors of one file or one release, whose content could otherwise produce any number of
	// them. Only addUnlessFull enforces it.
	maxErrorCount = 100
	// maxQuotedLength limits the characters of a value that a message quotes.
	maxQuotedLength = 80
	// maxListedCount limits the items that a message lists.
	maxListedCount = 20
)

// ValidationError is an error in the content of the repository. It never quotes a decrypted value.
type ValidationError struct {
	// File is relative to the top directory of the Git repository.
	File string
	// Line is 0 for an error about a whole file or directory.
	Line int
	// Message states the cause, and Fix the remedy. Fix is empty if Message already includes the remedy.
	Message, Fix string
}

// Error returns "file:line: message; fix", as one line with no control characters.
func (e ValidationError) Error() string {
	text := e.File
	if e.Line > 0 {
		text += ":" + strconv.Itoa(e.Line)
	}
	text += ": " + e.Message
	if e.Fix != "" {
		text += "; " + e.Fix
	}
	return strings.Map(func(character rune) rune {
		if unicode.IsControl(character) {
			return ' '
		}
		return character
	}, text)
}

// errorList accumulates validation errors.
type errorList []ValidationError

func (l *errorList) add(file string, line int, message, fix string) {
	*l = append(*l, ValidationError{file, line, message, fix})
}

// addUnlessFull discards the error if the list already has maxErrorCount entries.
func (l *errorList) addUnlessFull(file string, line int, message, fix string) {
	if len(*l) < maxErrorCount {
		l.add(file, line, message, fix)
	}
}

func (l *errorList) addReadError(file string, err error) {
	l.add(file, 0, "cannot be read: "+describeReadError(err), "")
}

// addContentErrors adds contentErrors under the path file. They have no path of their own, because parse
// results are cached by content and shared between identical files.
func (l *errorList) addContentErrors(file string, contentErrors errorList) {
	for _, contentError := range contentErrors {
		l.addUnlessFull(file, contentError.Line, contentError.Message, contentError.Fix)
	}
}

// sortAndCompact sorts the list in place by file and line, and returns it without duplicates.
func (l errorList) sortAndCompact() []ValidationError {
	slices.SortFunc(l, func(a, b ValidationError) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line), cmp.Compare(a.Message, b.Message))
	})
	return slices.Compact(l)
}

// describeReadError returns the cause of a failed read, without the path.
func describeReadError(err error) string {
	if errors.Is(err, fs.ErrNotExist) {
		return "it does not exist"
	}
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		return pathError.Err.Error()
	}
	return err.Error()
}

// quote is strconv.Quote, truncated to maxQuotedLength characters.
func quote(text string) string {
	if len(text) > maxQuotedLength {
		return fmt.Sprintf("%.*q...", maxQuotedLength, text)
	}
	return strconv.Quote(text)
}

// joinTruncated is strings.Join, truncated to maxListedCount items.
func joinTruncated(items []string, separator string) string {
	if len(items) > maxListedCount {
		return strings.Join(items[:maxListedCount], separator) + separator + "..."
	}
	return strings.Join(items, separator)
}
