package preview

import (
	"context"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/retry"
)

const (
	// randomMask replaces text that differs between two renders of the same inputs.
	randomMask = "(random)"

	pemHeaderPrefix = "-----BEGIN "
	pemFooterPrefix = "-----END "
)

// diffSide holds the objects of a release before or after the change.
type diffSide struct {
	// cluster and output are nil if the release does not exist or failed to render.
	cluster         *compiledCluster
	output          *renderOutput
	objects         []comparedObject
	hasRandomValues bool
}

// newDiffSide returns an empty diffSide if release is nil or failed to render.
func (c *compiledCluster) newDiffSide(release *plan.Release) *diffSide {
	output := c.outputs[release]
	if output == nil || output.err != nil {
		return &diffSide{}
	}
	return &diffSide{cluster: c, output: output, objects: c.listComparedObjects(output)}
}

func (c *compiledCluster) listComparedObjects(output *renderOutput) []comparedObject {
	var objects []comparedObject
	for _, rendered := range output.listAppliedObjects() {
		rendered.Key = c.workspace.builtInAPIs.normalizeKey(rendered.Key)
		objects = append(objects, newComparedObject(rendered))
	}
	return objects
}

// maskRandomValues renders both sides again, and masks the values that differ from the first render. Two renders can be
// equal by chance, which leaves a random value partly or fully unmasked. So it repeats while hasInconsistentMasks is
// true. The last round starts one second later, for templates that print the time.
func maskRandomValues(ctx context.Context, before, after *diffSide) {
	const maxRoundCount = 4
	for round := range maxRoundCount {
		if round == maxRoundCount-1 && retry.Sleep(ctx, time.Second) != nil {
			return
		}
		before.renderAndMask(ctx)
		after.renderAndMask(ctx)
		if !hasInconsistentMasks(before, after) {
			return
		}
	}
}

// renderAndMask renders the release again, and masks the parts of s.objects that differ. In this file, a sample is an
// object or a value from such a repeated render.
func (s *diffSide) renderAndMask(ctx context.Context) {
	if s.output == nil {
		return
	}
	samples := s.cluster.listComparedObjects(s.cluster.renderRequest(ctx, s.output.chart, s.output.request))
	for i := range s.objects {
		compared := &s.objects[i]
		sampleIndex := i // Matching by index also works for objects with random names.
		if len(samples) != len(s.objects) {
			sampleIndex = slices.IndexFunc(samples, func(sample comparedObject) bool { return sample.Key == compared.Key })
		}
		if sampleIndex < 0 || reflect.DeepEqual(compared.content, samples[sampleIndex].content) {
			continue
		}
		s.hasRandomValues = true
		maskDifferences(compared.content, samples[sampleIndex].content)
		if compared.Name != samples[sampleIndex].Name {
			compared.Name = randomMask
		}
	}
}

// maskDifferences masks, in place, the parts of value that differ from sample. It deletes the keys that sample lacks.
func maskDifferences(value, sample any) any {
	switch value := value.(type) {
	case map[string]any:
		sampleMap, _ := sample.(map[string]any)
		for key, child := range value {
			if sampleChild, ok := sampleMap[key]; ok {
				value[key] = maskDifferences(child, sampleChild)
			} else {
				delete(value, key)
			}
		}
		return value
	case []any:
		sampleList, _ := sample.([]any)
		if len(sampleList) != len(value) {
			return randomMask
		}
		for i := range value {
			value[i] = maskDifferences(value[i], sampleList[i])
		}
		return value
	case string:
		sampleText, _ := sample.(string)
		return maskRandomText(value, sampleText)
	}
	if value != sample {
		return randomMask
	}
	return value
}

// maskRandomText masks the parts of text that differ from sample. It masks entire lines if the line counts differ.
func maskRandomText(text, sample string) string {
	lines, sampleLines := splitLogicalLines(text), splitLogicalLines(sample)
	if len(lines) != len(sampleLines) {
		return maskDifferentLines(text, sample, randomMask)
	}
	for i, line := range lines {
		if line == sampleLines[i] {
			continue
		}
		if strings.Contains(line, pemHeaderPrefix) {
			lines[i] = randomMask
		} else {
			lines[i] = maskDifferentTokens(line, sampleLines[i])
		}
	}
	return strings.Join(lines, "\n")
}

// tokenPattern matches the units that are masked completely or not at all: a mask, a timestamp, a word with any base64
// padding, or any other character.
var tokenPattern = regexp.MustCompile(
	regexp.QuoteMeta(randomMask) + `|(?:\d{4}-\d\d-\d\d[T ])?\d\d:\d\d:\d\d|[\pL\pN]+=*|.`)

// maskDifferentTokens masks the tokens of line between its common prefix and its common suffix with sample.
func maskDifferentTokens(line, sample string) string {
	tokens, sampleTokens := tokenPattern.FindAllString(line, -1), tokenPattern.FindAllString(sample, -1)
	maxLength := min(len(tokens), len(sampleTokens))
	var prefixLength, suffixLength int
	for prefixLength < maxLength && tokens[prefixLength] == sampleTokens[prefixLength] {
		prefixLength++
	}
	for prefixLength+suffixLength < maxLength &&
		tokens[len(tokens)-1-suffixLength] == sampleTokens[len(sampleTokens)-1-suffixLength] {
		suffixLength++
	}
	return strings.Join(tokens[:prefixLength], "") + randomMask + strings.Join(tokens[len(tokens)-suffixLength:], "")
}

// maskDifferentLines replaces each run of lines of text that do not occur in sample with one mask.
func maskDifferentLines(text, sample, mask string) string {
	if text == sample {
		return text
	}
	isInSample := map[string]bool{}
	for _, line := range splitLogicalLines(sample) {
		isInSample[line] = true
	}
	var lines []string
	for _, line := range splitLogicalLines(text) {
		if isInSample[line] && line != mask {
			lines = append(lines, line)
		} else if len(lines) == 0 || lines[len(lines)-1] != mask {
			lines = append(lines, mask)
		}
	}
	return strings.Join(lines, "\n")
}

// splitLogicalLines treats a PEM block as one line, because two generated certificates have some equal lines.
func splitLogicalLines(text string) []string {
	var logicalLines []string
	lines := strings.Split(text, "\n")
	for len(lines) > 0 {
		lineCount := 1
		if strings.Contains(lines[0], pemHeaderPrefix) {
			footerIndex := slices.IndexFunc(lines, func(line string) bool { return strings.Contains(line, pemFooterPrefix) })
			lineCount += max(footerIndex, 0)
		}
		logicalLines = append(logicalLines, strings.Join(lines[:lineCount], "\n"))
		lines = lines[lineCount:]
	}
	return logicalLines
}

// hasInconsistentMasks reports whether a string differs between the sides and contains randomMask on either side.
func hasInconsistentMasks(before, after *diffSide) bool {
	if !before.hasRandomValues && !after.hasRandomValues {
		return false
	}
	return slices.ContainsFunc(matchObjects(before.objects, after.objects), func(pair objectPair) bool {
		return pair.before != nil && pair.after != nil && hasMaskedDifference(pair.before.content, pair.after.content)
	})
}

func hasMaskedDifference(before, after any) bool {
	switch before := before.(type) {
	case map[string]any:
		afterMap, _ := after.(map[string]any)
		for key, beforeChild := range before {
			if afterChild, ok := afterMap[key]; ok && hasMaskedDifference(beforeChild, afterChild) {
				return true
			}
		}
		return false
	case []any:
		afterList, _ := after.([]any)
		for i := range min(len(before), len(afterList)) {
			if hasMaskedDifference(before[i], afterList[i]) {
				return true
			}
		}
		return false
	}
	beforeText, _ := before.(string)
	afterText, _ := after.(string)
	return beforeText != afterText && strings.Contains(beforeText+afterText, randomMask)
}
