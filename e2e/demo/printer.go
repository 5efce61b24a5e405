package main

import (
	"fmt"
	"io"
)

// printer writes the demo's headings, explanations and results.
type printer struct {
	out      io.Writer
	useColor bool
}

// ANSI SGR parameters for applyStyle.
const (
	styleBold  = "1"
	styleFaint = "2"
	styleGreen = "32"
	styleCyan  = "36"
)

// applyStyle wraps text in the escape sequences for style, if color is enabled.
func (p *printer) applyStyle(style, text string) string {
	if !p.useColor {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (p *printer) printBlankLine() {
	fmt.Fprintln(p.out)
}

func (p *printer) printTitle(text string) {
	fmt.Fprintf(p.out, "\n%s\n", p.applyStyle(styleBold, text))
}

func (p *printer) printInfo(text string) {
	fmt.Fprintf(p.out, "   %s\n", p.applyStyle(styleFaint, text))
}

// printVerified prints a fact that the demo has verified.
func (p *printer) printVerified(format string, args ...any) {
	fmt.Fprintf(p.out, "   %s %s\n", p.applyStyle(styleGreen, "✓"), fmt.Sprintf(format, args...))
}

// printCommand prints a command line that the demo runs.
func (p *printer) printCommand(commandLine string) {
	fmt.Fprintf(p.out, "   %s\n", p.applyStyle(styleCyan, "$ "+commandLine))
}

// printSuggestion prints description, followed by command lines for the user to copy.
func (p *printer) printSuggestion(description string, commandLines ...string) {
	p.printInfo(description)
	for _, commandLine := range commandLines {
		fmt.Fprintf(p.out, "     %s\n", p.applyStyle(styleCyan, commandLine))
	}
}
