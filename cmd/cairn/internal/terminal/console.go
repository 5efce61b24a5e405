package terminal

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/secret/redact"
)

// Console prints messages and progress, and prompts for confirmation. It implements bootstrap.Console.
type Console struct {
	// AssumeYes makes Confirm return true without a prompt.
	AssumeYes bool
	// Screen shows the progress, and is created by NewLiveScreen. It must not be used concurrently with
	// the methods of Console.
	Screen *Screen

	input    *bufio.Reader
	screenMu sync.Mutex
}

// NewConsole returns a Console that reads answers from in and writes to out.
func NewConsole(in io.Reader, out io.Writer, redactor *redact.Redactor) *Console {
	return &Console{input: bufio.NewReader(in), Screen: NewLiveScreen(out, redactor)}
}

// PrintLine erases any progress from the terminal, and then escapes and prints line.
func (c *Console) PrintLine(line string) {
	c.screenMu.Lock()
	defer c.screenMu.Unlock()
	c.Screen.erasePreviousLines(c.Screen.out)
	fmt.Fprintln(c.Screen.out, c.Screen.Escape(line))
}

// ShowProgress escapes lines, and shows them in place of the previous progress. It ignores an empty list.
func (c *Console) ShowProgress(lines []string) {
	if len(lines) == 0 {
		return
	}
	c.screenMu.Lock()
	defer c.screenMu.Unlock()
	escapedLines := make([]string, len(lines))
	for i, line := range lines {
		escapedLines[i] = c.Screen.Escape(line)
	}
	c.Screen.Show(escapedLines)
}

// Confirm prints question, and reports whether the answer is "y" or "yes". It returns false if ctx ends first.
func (c *Console) Confirm(ctx context.Context, question string) bool {
	if c.AssumeYes {
		return true
	}
	c.PrintLine(question + " [y/N]")
	answers := make(chan string, 1)
	go func() {
		line, _ := c.input.ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		return answer == "y" || answer == "yes"
	case <-ctx.Done():
		return false
	}
}
