package spec

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	yamlv2 "go.yaml.in/yaml/v2"
)

const (
	// invisibleCharacters typically come from text copied from a web page, or from concatenated files.
	invisibleCharacters   = "\u00a0\u200b\ufeff"
	invisibleCharacterFix = "replace the no-break space with a space, or delete the zero-width space or byte order mark"
)

// The following patterns match the messages of the YAML library, which has no typed syntax errors.
var (
	syntaxErrorPattern   = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?((?s).*)$`)
	unknownAnchorPattern = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	// zeroBasedLinePattern matches the errors whose line numbers start at 0.
	zeroBasedLinePattern = regexp.MustCompile(`^did not find expected (key|node content|'-'|',' or|<document)`)
)

// The following patterns match a line of the file.
var (
	surrogateEscapePattern = regexp.MustCompile(`(?i)\\ud[89ab]`)
	// reservedIndicatorPattern matches an unquoted value such as */5 * * * *, *.example.com, @daily or >=1.0.
	reservedIndicatorPattern = regexp.MustCompile(`(?:[:,-] +|\[)(?:\*[^\w]|\*$|@|%|>=)`)
)

// addSyntaxError converts err, an error of a YAML parser, to a validation error with the correct line and
// the most likely fix.
func (f *yamlFile) addSyntaxError(err error) {
	if f.isEncrypted {
		// The parser's message may quote a decrypted value.
		f.addError(0, "the decrypted content is not YAML that Helm can read", "correct it with `sops edit`")
		return
	}
	lines := strings.Split(string(f.text), "\n")
	if index := slices.IndexFunc(lines, func(text string) bool { return !utf8.ValidString(text) }); index >= 0 {
		f.addError(index+1, "this line is not UTF-8", "save the file as UTF-8")
		return
	}
	if preciseErr := findYAMLv2SyntaxError(f.text); preciseErr != nil {
		err = preciseErr
	}
	match := syntaxErrorPattern.FindStringSubmatch(err.Error())
	reportedLine, _ := strconv.Atoi(match[1])
	message := match[2]
	line := correctErrorLine(message, lines, reportedLine)
	f.addError(line, "invalid YAML: "+message, suggestSyntaxFix(message, lines, line))
}

// findYAMLv2SyntaxError returns the first syntax error that version 2 of the YAML library finds, or nil.
// Version 2 reports the line of the error, whereas version 3 reports the line where the enclosing block starts.
func findYAMLv2SyntaxError(text []byte) error {
	decoder := yamlv2.NewDecoder(bytes.NewReader(text))
	for {
		err := decoder.Decode(&struct{}{})
		if errors.Is(err, io.EOF) {
			return nil
		}
		if _, isTypeError := errors.AsType[*yamlv2.TypeError](err); err != nil && !isTypeError {
			return err
		}
	}
}

// correctErrorLine returns the 1-based line of a syntax error. For some messages, the parser's reportedLine
// is 0-based or absent.
func correctErrorLine(message string, lines []string, reportedLine int) int {
	line := reportedLine
	anchorMatch := unknownAnchorPattern.FindStringSubmatch(message)
	switch {
	case zeroBasedLinePattern.MatchString(message):
		line++
	case anchorMatch != nil:
		line = 1 + slices.IndexFunc(lines, func(text string) bool { return strings.Contains(text, "*"+anchorMatch[1]) })
	case message == "control characters are not allowed":
		line = 1 + slices.IndexFunc(lines, func(text string) bool { return strings.ContainsFunc(text, isForbiddenControl) })
	}
	return min(max(line, 1), len(lines))
}

func isForbiddenControl(character rune) bool {
	return unicode.IsControl(character) && !unicode.IsSpace(character)
}

func suggestSyntaxFix(message string, lines []string, line int) string {
	text := lines[line-1]
	previousText := lines[max(line-2, 0)]
	switch {
	case slices.ContainsFunc(lines, func(text string) bool { return strings.HasPrefix(text, "<<<<<<< ") }):
		return "resolve the merge conflict"
	case strings.HasPrefix(text, "```"):
		return "remove the Markdown fence"
	case strings.HasPrefix(message, "control characters"):
		return `remove them, or write them as escapes such as "\e" in double quotes`
	case unknownAnchorPattern.MatchString(message):
		return "define the anchor with & earlier in the same document, or put the value in quotes"
	case strings.HasPrefix(message, "found invalid Unicode") && surrogateEscapePattern.MatchString(text):
		return `write the character itself, not as a pair of \u escapes`
	case strings.HasPrefix(text, "%YAML"), strings.HasPrefix(previousText, "%YAML"):
		return "remove the %YAML line"
	case strings.ContainsAny(text+previousText, invisibleCharacters):
		return invisibleCharacterFix + ", here or on the line above"
	case strings.HasPrefix(strings.TrimLeft(text, " "), "\t"):
		return "indent with spaces, not tabs"
	case strings.Contains(text, "{{"), strings.Contains(text, "${"):
		return "put text with {{ or ${ in quotes"
	case reservedIndicatorPattern.MatchString(text):
		return "put a value that starts with *, @, % or > in quotes"
	}
	// The parser's message does not identify the other causes, so they get general advice.
	return "check the indentation, quotes and brackets here and on the line above"
}
