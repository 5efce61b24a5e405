package terminal

import (
	"slices"
	"strings"
	"testing"

	"cairn.dev/cairn/agent/secret/redact"
)

func TestLiveScreenWritesOnlyChangedLinesToPipe(t *testing.T) {
	var output strings.Builder
	screen := NewLiveScreen(&output, redact.New())
	screen.Show([]string{"db Ready", "shop Waiting"})
	screen.Show([]string{"db    Ready", screen.Colorize(Green, "shop Ready")})
	if expected := "db Ready\nshop Waiting\nshop Ready\n"; output.String() != expected {
		t.Errorf("expected %q, actual %q", expected, output.String())
	}
}

func TestEscapeRemovesControlCharacters(t *testing.T) {
	actual := NewScreen(&strings.Builder{}, redact.New()).Escape("a\x1b[2J\nb")
	if expected := "a [2J b"; actual != expected {
		t.Errorf("expected %q, actual %q", expected, actual)
	}
}

func TestTruncateLinesFitsTerminalSize(t *testing.T) {
	coloredLine := "\x1b[1m" + strings.Repeat("a", 20) + resetStyle
	longLine := strings.Repeat("b", 21)
	actual := truncateLines([]string{coloredLine, longLine, "c", "d", "e"}, 20, 4)
	if expected := []string{coloredLine, longLine + "…", "and 3 more lines"}; !slices.Equal(actual, expected) {
		t.Errorf("expected %q, actual %q", expected, actual)
	}
}
