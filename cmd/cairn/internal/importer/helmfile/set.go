package helmfile

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

const (
	// maxListIndex and maxPathSegments are Helm's limits for --set.
	maxListIndex    = 65536
	maxPathSegments = 30
	// minScientificNotationNumber is the smallest number that a template prints with an exponent, as in 1e+06, if the
	// number comes from a values file.
	minScientificNotationNumber = 1_000_000
)

// setEntry is an entry of a release's set or setString list.
type setEntry struct {
	Name, Value, File string
	Values            []string
	OtherKeys         map[string]any `yaml:",inline"`
}

// isFromFile reports whether the entry corresponds to Helm's --set-file.
func (e setEntry) isFromFile() bool { return e.Value == "" && e.File != "" }

// pathSegment is one segment of a setEntry's name: a map key or, if key is empty, a list index.
type pathSegment struct {
	key   string
	index int
}

func (s pathSegment) isIndex() bool { return s.key == "" }

// convertSetEntries adds set and setString as the last of r.layers, the release's values files. It applies them in
// Helm's order: --set, --set-string, --set-file.
func (r *release) convertSetEntries() {
	values := map[string]any{}
	for _, entry := range r.spec.Set {
		if !entry.isFromFile() {
			r.applySetEntry(values, entry, func(text string) any { return r.parseTypedValue(entry.Name, text) })
		}
	}
	for _, entry := range r.spec.SetString {
		r.applySetEntry(values, entry, func(text string) any { return text })
	}
	for _, entry := range r.spec.Set {
		if entry.isFromFile() {
			r.applySetFileEntry(values, entry)
		}
	}
	r.addDecodedValues(r.dirName+"-set.yaml", "set", values)
}

func (r *release) applySetEntry(values map[string]any, entry setEntry, parseValue func(string) any) {
	reportUnsupportedKeys(entry.OtherKeys, r.reportInfo, r.reportPaused)
	var rawItems, parsedItems []any
	for _, item := range entry.Values {
		rawItems = append(rawItems, item)
		parsedItems = append(parsedItems, parseValue(unescapeSetText(item)))
	}
	sources := r.input.sources
	isLiteral := sources.containsLiteral("values", rawItems) &&
		(entry.Value == "" || sources.containsLiteral("value", entry.Value))
	switch {
	// A template may have put a secret into a value that does not appear literally in the helmfile's source text.
	case r.mayContainSecrets() && !isLiteral:
		r.reportPossibleSecret("the set entry " + entry.Name)
	case entry.Value != "":
		r.assignValue(values, entry.Name, parseValue(unescapeSetText(entry.Value)))
	case len(parsedItems) > 0:
		r.assignValue(values, entry.Name, parsedItems)
	default:
		r.reportInfo("the set entry %s has no value, so helmfile ignored it", entry.Name)
	}
}

func (r *release) applySetFileEntry(values map[string]any, entry setEntry) {
	data, err := readRegularFile(r.state.resolvePath(entry.File))
	if err != nil {
		r.reportPaused("the file of the set entry %s cannot be read: %v", entry.Name, err)
		return
	}
	if !utf8.Valid(data) {
		r.reportPaused("the file of the set entry %s was not imported: a values file can contain only UTF-8 text", entry.Name)
		return
	}
	r.reportInfo("the value %s now contains the unencrypted content of %s; "+
		"if it is secret, move it to a secrets file before you commit", entry.Name, entry.File)
	r.assignValue(values, entry.Name, string(data))
}

var (
	helmfileSetEscaper     = strings.NewReplacer(",", `\,`, "{", `\{`, "}", `\}`)
	backslashEscapePattern = regexp.MustCompile(`(?s)\\(.|$)`)
)

// unescapeSetText returns the string that Helm parses from text after helmfile has escaped its commas and braces.
func unescapeSetText(text string) string {
	return backslashEscapePattern.ReplaceAllString(helmfileSetEscaper.Replace(text), "$1")
}

// parseTypedValue converts text to a boolean, null, an integer or a string, as Helm's --set does.
func (r *release) parseTypedValue(entryName, text string) any {
	switch strings.ToLower(text) {
	case "true":
		return true
	case "false":
		return false
	case "null":
		return nil
	}
	number, err := strconv.ParseInt(text, 10, 64)
	// Helm keeps a number with a leading zero, such as 0755, as a string.
	if err != nil || (text != "0" && text[0] == '0') {
		return text
	}
	if number >= minScientificNotationNumber || number <= -minScientificNotationNumber {
		r.reportPaused("the set entry %s is a large number, which a chart may render as 1e+06 from a values file; "+
			"quote it if `cairn render` shows an exponent", entryName)
	}
	return number
}

// keyWithIndexesPattern matches the first key of a value path, and the list indexes that follow it.
var keyWithIndexesPattern = regexp.MustCompile(`^((?:[^\\.\[=]|\\.)+)((?:\[\d+\])*)(?:\.|$)`)

// parseValuePath parses a path such as a.b[0].c\.d. It returns nil if valuePath is invalid or exceeds Helm's limits.
func parseValuePath(valuePath string) []pathSegment {
	var segments []pathSegment
	isBracket := func(character rune) bool { return character == '[' || character == ']' }
	for valuePath != "" {
		match := keyWithIndexesPattern.FindStringSubmatch(valuePath)
		if match == nil {
			return nil
		}
		valuePath = valuePath[len(match[0]):]
		segments = append(segments, pathSegment{key: unescapeSetText(match[1])})
		for digits := range strings.FieldsFuncSeq(match[2], isBracket) {
			index, err := strconv.Atoi(digits)
			if err != nil || index > maxListIndex {
				return nil
			}
			segments = append(segments, pathSegment{index: index})
		}
	}
	if len(segments) > maxPathSegments {
		return nil
	}
	return segments
}

// assignValue sets valuePath to value in values. --set changes one item of a list, whereas a values file replaces the
// whole list, so a list from an earlier layer is first copied into values.
func (r *release) assignValue(values map[string]any, valuePath string, value any) {
	segments := parseValuePath(valuePath)
	if segments == nil {
		r.reportPaused("the set entry %q was not imported: its name is not a path such as a.b[0].c", valuePath)
		return
	}
	if firstIndex := slices.IndexFunc(segments, pathSegment.isIndex); firstIndex > 0 {
		listSegments := segments[:firstIndex]
		var listKeys []string
		for _, segment := range listSegments {
			listKeys = append(listKeys, segment.key)
		}
		if getNestedValue(values, listKeys) == nil {
			list, isEncrypted := r.getEffectiveList(listKeys)
			if isEncrypted {
				r.reportPaused("the set entry %s was not imported: it changes a list in an encrypted file; "+
					"make the change in that file", valuePath)
				return
			}
			maps.Copy(values, copyWithValue(values, listSegments, list).(map[string]any))
		}
	}
	maps.Copy(values, copyWithValue(values, segments, value).(map[string]any))
}

// getEffectiveList returns the list at keys after merging r.layers, and whether it comes from an encrypted layer.
func (r *release) getEffectiveList(keys []string) (list []any, isEncrypted bool) {
	for _, layer := range r.layers {
		fields := layer.values
		for _, key := range keys {
			value, exists := fields[key]
			fields, _ = value.(map[string]any)
			// A value that is not a mapping replaces everything that earlier layers set at or below its key.
			if exists && fields == nil {
				list, _ = getNestedValue(layer.values, keys).([]any)
				isEncrypted = layer.isEncrypted && list != nil
			}
		}
	}
	return list, isEncrypted
}

// copyWithValue returns a copy of container that has value at the path of segments.
func copyWithValue(container any, segments []pathSegment, value any) any {
	if len(segments) == 0 {
		return value
	}
	segment := segments[0]
	if segment.isIndex() {
		originalList, _ := container.([]any)
		list := make([]any, max(len(originalList), segment.index+1))
		copy(list, originalList)
		list[segment.index] = copyWithValue(list[segment.index], segments[1:], value)
		return list
	}
	originalFields, _ := container.(map[string]any)
	fields := map[string]any{}
	maps.Copy(fields, originalFields)
	fields[segment.key] = copyWithValue(originalFields[segment.key], segments[1:], value)
	return fields
}
