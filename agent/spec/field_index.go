package spec

import (
	"strconv"
	"strings"
	"time"
)

// fieldIndex records the location of each field of a decoded file, and the file's validation errors.
type fieldIndex struct {
	// fields is keyed by field path, such as "patches/0/target".
	fields map[string]fieldInfo
	errs   errorList
	// isPartial is set if part of the file could not be decoded, so a field may only appear to be missing.
	isPartial bool
	// hasYAMLErrors is set if the YAML itself is invalid, so no field is reliable.
	hasYAMLErrors bool
}

// fieldInfo describes one field of a decoded file.
type fieldInfo struct {
	line             int
	isSecret, isNull bool
	// hasDecodeError is set on a top-level field if it, or a field below it, could not be decoded.
	hasDecodeError bool
}

func joinFieldPath(parentPath, key string) string { return strings.TrimPrefix(parentPath+"/"+key, "/") }

func joinItemPath(listPath string, index int) string {
	return joinFieldPath(listPath, strconv.Itoa(index))
}

// describeField returns the name of a field for use in a message.
func describeField(fieldPath string) string {
	segments := strings.Split(fieldPath, "/")
	lastIndex := len(segments) - 1
	if _, err := strconv.Atoi(segments[lastIndex]); err == nil && lastIndex > 0 {
		return "an item of " + segments[lastIndex-1]
	}
	return segments[lastIndex]
}

func (f *fieldIndex) hasField(fieldPath string) bool { return f.fields[fieldPath].line > 0 }

func (f *fieldIndex) hasValue(fieldPath string) bool {
	return f.hasField(fieldPath) && !f.fields[fieldPath].isNull
}

// getLine returns the line of a field. For an absent field, it returns the line of the nearest ancestor, or 1.
func (f *fieldIndex) getLine(fieldPath string) int {
	for !f.hasField(fieldPath) {
		parentPath, _, hasParent := strings.CutLast(fieldPath, "/")
		if !hasParent {
			return 1
		}
		fieldPath = parentPath
	}
	return f.fields[fieldPath].line
}

func (f *fieldIndex) addError(fieldPath, message, fix string) {
	f.errs.addUnlessFull("", f.getLine(fieldPath), message, fix)
}

// addErrorUnlessPartial is addError for an error about an absent field. It adds nothing if isPartial is set, because a
// decode error has already been reported and may explain the absence.
func (f *fieldIndex) addErrorUnlessPartial(fieldPath, message, fix string) {
	if !f.isPartial {
		f.addError(fieldPath, message, fix)
	}
}

// quoteValue formats the value of a field for a message. It omits a value that was encrypted.
func (f *fieldIndex) quoteValue(fieldPath, value string) string {
	if f.fields[fieldPath].isSecret {
		return "(an encrypted value)"
	}
	return quote(value)
}

// parseDuration parses text as a positive duration. If that fails, it adds an error and returns 0.
func (f *fieldIndex) parseDuration(fieldPath, text string) time.Duration {
	duration, err := time.ParseDuration(text)
	if err != nil || duration <= 0 {
		f.addError(fieldPath,
			describeField(fieldPath)+" is "+f.quoteValue(fieldPath, text)+", which is not a positive duration",
			"use the units h, m and s, such as 90s, 10m or 48h")
		return 0
	}
	return duration
}
