// Package terminal writes the CLI's output. It colors text, redraws progress, escapes untrusted text and prompts for
// confirmation.
package terminal

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"cairn.dev/cairn/agent/secret/redact"
)

// Style is an ANSI Select Graphic Rendition parameter.
type Style string

// The styles that Screen.Colorize applies.
const (
	Bold   Style = "1"
	Faint  Style = "2"
	Red    Style = "31"
	Green  Style = "32"
	Yellow Style = "33"
	Cyan   Style = "36"
)

// ANSI escape sequences.
const (
	resetStyle      = "\x1b[0m"
	disableLineWrap = "\x1b[?7l"
	enableLineWrap  = "\x1b[?7h"
	// eraseLinesFormat moves the cursor up by a number of lines, and erases from there to the end of the screen.
	eraseLinesFormat = "\x1b[%dA\x1b[J"
)

// reservedRowCount is the number of terminal rows that truncateLines reserves: one for the count of omitted lines, and
// one for the cursor.
const reservedRowCount = 2

var styleSequencePattern = regexp.MustCompile(`\x1b\[\d+m`)

// Screen prints lines of text. It uses escape sequences only if its output is a terminal.
type Screen struct {
	out      io.Writer
	redactor *redact.Redactor

	isTerminal bool
	useColor   bool
	// isLive is true if each call to Show replaces the output of the previous call.
	isLive bool
	// previousLines is the output of the last call to Show.
	previousLines []string
}

// NewScreen returns a Screen that appends to out. Escape uses redactor.
func NewScreen(out io.Writer, redactor *redact.Redactor) *Screen {
	file, isFile := out.(*os.File)
	isTerminal := isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
	return &Screen{
		out:        out,
		redactor:   redactor,
		isTerminal: isTerminal,
		useColor:   isTerminal && os.Getenv("NO_COLOR") == "",
	}
}

// NewLiveScreen returns a Screen on which each call to Show replaces the previous one. A terminal is redrawn. Any
// other output receives only the lines that the previous call did not have.
func NewLiveScreen(out io.Writer, redactor *redact.Redactor) *Screen {
	screen := NewScreen(out, redactor)
	screen.isLive = true
	return screen
}

// IsTerminal reports whether the output is a terminal that supports escape sequences.
func (s *Screen) IsTerminal() bool { return s.isTerminal }

// IsRedrawn reports whether Show redraws its lines in place.
func (s *Screen) IsRedrawn() bool { return s.isLive && s.isTerminal }

// Colorize returns text in style, or unchanged if color is disabled.
func (s *Screen) Colorize(style Style, text string) string {
	if !s.useColor || text == "" {
		return text
	}
	return "\x1b[" + string(style) + "m" + text + resetStyle
}

// Escape returns text as a single line without control characters or secret values. Use it for all text that comes
// from a cluster or a repository.
func (s *Screen) Escape(text string) string {
	const noLengthLimit = 0
	return s.redactor.RedactLine(text, noLengthLimit)
}

// Show prints lines, which must be escaped already.
func (s *Screen) Show(lines []string) {
	var output strings.Builder
	if s.IsRedrawn() {
		if width, height, err := term.GetSize(int(s.out.(*os.File).Fd())); err == nil && height > reservedRowCount {
			lines = truncateLines(lines, width, height)
		}
		s.erasePreviousLines(&output)
		// With line wrap disabled, each line takes one row, so the next call erases the right number of rows.
		output.WriteString(disableLineWrap + strings.Join(lines, "\n") + "\n" + enableLineWrap)
	} else {
		s.writeNewLines(&output, lines)
	}
	s.previousLines = lines
	_, _ = io.WriteString(s.out, output.String())
}

// erasePreviousLines writes the sequence that erases the output of the last Show to out, if the screen is redrawn.
func (s *Screen) erasePreviousLines(out io.Writer) {
	if s.IsRedrawn() && len(s.previousLines) > 0 {
		fmt.Fprintf(out, eraseLinesFormat, len(s.previousLines))
		s.previousLines = nil
	}
}

// writeNewLines writes lines to output. If isLive is true, it omits each line that is in previousLines.
// The comparison ignores spacing, because column widths change with the content of other rows.
func (s *Screen) writeNewLines(output *strings.Builder, lines []string) {
	alreadyShown := map[string]bool{}
	for _, line := range s.previousLines {
		alreadyShown[collapseSpaces(line)] = true
	}
	for _, line := range lines {
		if !s.isLive || !alreadyShown[collapseSpaces(line)] {
			output.WriteString(line + "\n")
		}
	}
}

func collapseSpaces(line string) string { return strings.Join(strings.Fields(line), " ") }

// truncateLines replaces the lines that exceed height with their count, and appends an ellipsis to each line that
// exceeds width. With line wrap disabled, a terminal shows the last character of such a line in its last column.
func truncateLines(lines []string, width, height int) []string {
	lines = slices.Clone(lines)
	if len(lines) >= height {
		visibleCount := height - reservedRowCount
		lines = append(lines[:visibleCount], fmt.Sprintf("and %d more lines", len(lines)-visibleCount))
	}
	for i, line := range lines {
		if utf8.RuneCountInString(styleSequencePattern.ReplaceAllString(line, "")) > width {
			lines[i] += "…"
		}
	}
	return lines
}
