// Package safeyaml parses YAML into nodes, with limits that prevent one file from exhausting the memory
// that all releases share. docs/repository.md lists the limits.
package safeyaml

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxNestingDepth = 200
	maxNodeCount    = 500_000
	maxByteCount    = 32 << 20
	// maxIndicatorCount is higher than maxNodeCount, because indicators inside strings are counted too.
	maxIndicatorCount = 1_000_000
	// indicators are the characters that can introduce a key, a value or an item.
	indicators = ",:-?[{"
)

// LimitDescription describes the largest allowed Size, for use in an error message.
var LimitDescription = fmt.Sprintf("%d keys and values or %d MiB of text", maxNodeCount, maxByteCount>>20)

// Size is the size of YAML content with its aliases expanded.
type Size struct{ Nodes, Bytes int }

// Add adds other to s, and reports whether the sum is within the limits.
func (s *Size) Add(other Size) bool {
	s.Nodes += other.Nodes
	s.Bytes += other.Bytes
	return s.Nodes <= maxNodeCount && s.Bytes <= maxByteCount
}

// EstimateSize returns the approximate size of YAML or JSON text that has no aliases, without parsing it. The
// actual number of nodes is at most three times the estimate.
func EstimateSize(text []byte) Size {
	size := Size{Nodes: 1, Bytes: len(text)}
	for i := range len(indicators) {
		size.Nodes += bytes.Count(text, []byte{indicators[i]})
	}
	return size
}

// LimitError states which limit a file exceeds. It quotes nothing from the file.
type LimitError struct {
	// Line is 0 for an error about the whole file.
	Line         int
	Message, Fix string
}

func (e *LimitError) Error() string { return e.Message + "; " + e.Fix }

// ConvertToUTF8 converts data to UTF-8 according to its byte order mark. Data without one is returned unchanged.
func ConvertToUTF8(data []byte) []byte {
	// The decoder replaces invalid sequences instead of failing.
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return text
}

// Parse returns the root node of each document in text. Their aliases are safe to follow, because the limits reject a
// cycle or an excessive expansion. An error is either a *LimitError, or an error of the YAML library, which may quote
// text.
func Parse(text []byte) ([]*yaml.Node, Size, error) {
	// The YAML parser cannot be interrupted, and allocates about 100 times the size of a file of short nodes.
	if EstimateSize(text).Nodes > maxIndicatorCount {
		return nil, Size{}, &LimitError{
			Message: fmt.Sprintf("the file is too large to parse, because it has more than %d of the characters %s",
				maxIndicatorCount, indicators),
			Fix: "split it into smaller files",
		}
	}
	var roots []*yaml.Node
	var size Size
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, size, nil
		}
		if err == nil {
			err = size.addNode(document.Content[0], 0)
		}
		if err != nil {
			return nil, Size{}, err
		}
		roots = append(roots, document.Content[0])
	}
}

// addNode adds the size of node, with its aliases expanded. It stops at the first limit that is exceeded.
func (s *Size) addNode(node *yaml.Node, depth int) error {
	line := node.Line
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if depth > maxNestingDepth {
		return &LimitError{
			Line:    line,
			Message: fmt.Sprintf("the YAML is nested more than %d levels deep", maxNestingDepth),
			Fix:     "reduce the nesting, or check for an alias inside its own anchor",
		}
	}
	if !s.Add(Size{Nodes: 1, Bytes: len(node.Value)}) {
		return &LimitError{
			Message: "with its aliases expanded, the file exceeds the limit of " + LimitDescription,
			Fix:     "split it, or use fewer aliases",
		}
	}
	for _, child := range node.Content {
		if err := s.addNode(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
