package engine

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// The errors of Helm, text/template and the YAML parsers have no types. This file contains all code that parses their
// text. A pattern that stops matching after a dependency upgrade can expose a value, so review every pattern at each
// upgrade.

var (
	// yamlCausePattern matches the parser messages that quote nothing from the document.
	yamlCausePattern = regexp.MustCompile(`yaml: ((line \d+): .*)|json: (cannot unmarshal \w+ into .*)`)
	// yamlLinePattern matches the line number of a syntax error. Its second group matches if the line is zero-based.
	yamlLinePattern = regexp.MustCompile(`^yaml: line (\d+): (did not find expected (?:key|node|'-'|',' or))?`)
	// quotedValuePattern matches the messages of Helm and text/template that quote a value.
	quotedValuePattern = regexp.MustCompile(`(error during tpl function execution)(?: for)? "(?:[^"\\]|\\.)*"` +
		`|(?s:(cannot parse template|range can't iterate over|can't use|type mismatch on [^:]*:) .*)`)
	// executionLocationPattern matches the start of an execution error. The match contains only template names and
	// template source, and therefore no chart value.
	executionLocationPattern = regexp.MustCompile(`^(?:execution error at \([^)]*\)` +
		`|template: \S+ executing "[^"]*" at <.*?>(?:: error calling \w+)?)`)
	templatePositionPattern = regexp.MustCompile(`([^\s("]+/templates/[^:"]+):(\d+)`)
)

// Position is a line of a template. Template is a key of Rendered.GetTemplates.
type Position struct {
	Template string
	Line     int
}

// GetErrorPositions returns the positions in an error of the template engine, the outermost first. It returns nil for
// any other error. The positions come from the redacted text of err, so they cannot expose a secret.
func GetErrorPositions(err error) []Position {
	if reason := GetRenderError(err).Reason; reason != ReasonTemplateSyntax && reason != ReasonTemplateExecution {
		return nil
	}
	var positions []Position
	for _, match := range templatePositionPattern.FindAllStringSubmatch(err.Error(), -1) {
		line, _ := strconv.Atoi(match[2])
		positions = append(positions, Position{match[1], line})
	}
	return positions
}

// GetYAMLErrorLine returns the one-based line in a syntax error of go.yaml.in/yaml/v2, and whether err has one.
func GetYAMLErrorLine(err error) (line int, ok bool) {
	match := yamlLinePattern.FindStringSubmatch(err.Error())
	if match == nil {
		return 0, false
	}
	line, _ = strconv.Atoi(match[1])
	if match[2] != "" {
		line++
	}
	return line, true
}

// convertTemplateError classifies an error of Helm's template engine.
func convertTemplateError(err error) *RenderError {
	message := removeQuotedValues(err).Error()
	if strings.HasPrefix(message, "parse error ") {
		// Parsing precedes execution, so the message contains no value.
		return &RenderError{Reason: ReasonTemplateSyntax, Message: message, PublicPrefix: message}
	}
	// Every other error is treated as an execution error, of which only the location is known to contain no value.
	location := executionLocationPattern.FindString(message)
	return &RenderError{Reason: ReasonTemplateExecution, Message: message, PublicPrefix: location}
}

// convertSortError converts an error of releaseutil.SortManifests.
func convertSortError(err error) *RenderError {
	template, cause, _ := strings.Cut(strings.TrimPrefix(err.Error(), "YAML parse error on "), ": error ")
	return newInvalidOutputError(template, cause)
}

// newInvalidOutputError includes parserMessage only if it quotes nothing from the output of template.
func newInvalidOutputError(template, parserMessage string) *RenderError {
	failure := &RenderError{Reason: ReasonInvalidOutput, Template: template}
	match := yamlCausePattern.FindStringSubmatch(parserMessage)
	if match == nil {
		failure.Message = template + " renders to invalid YAML; a value may need quoting"
		failure.PublicPrefix = failure.Message
		return failure
	}
	syntaxCause, lineText, typeCause := match[1], match[2], match[3]
	failure.PublicPrefix = template + " renders to an invalid object"
	failure.Message = fmt.Sprintf("%s: %s%s", failure.PublicPrefix, syntaxCause, typeCause)
	if lineText != "" {
		failure.PublicPrefix += ": " + lineText
	}
	return failure
}

// removeQuotedValues removes the chart values that the message of err quotes. It also removes the middle of a long
// chain of includes.
func removeQuotedValues(err error) error {
	const (
		framePrefix   = "template: "
		maxFrameCount = 6
	)
	frames := strings.Split(quotedValuePattern.ReplaceAllString(err.Error(), "$1$2 (value hidden)"), framePrefix)
	if len(frames) > maxFrameCount {
		frames = []string{frames[0], frames[1] + "... ", frames[len(frames)-2], frames[len(frames)-1]}
	}
	return errors.New(strings.Join(frames, framePrefix))
}
