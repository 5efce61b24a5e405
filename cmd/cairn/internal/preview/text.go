package preview

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// formatList joins items with commas. It replaces the end of a long list with a count.
func formatList(items []string) string {
	const maxItemCount = 8
	if len(items) > maxItemCount {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxItemCount], ", "), len(items)-maxItemCount)
	}
	return strings.Join(items, ", ")
}

// escapeControlCharacters escapes the characters that move a terminal's cursor or reorder its text.
func escapeControlCharacters(text string) string {
	var escaped strings.Builder
	for _, character := range text {
		if character != '\t' && unicode.In(character, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			escaped.WriteString(strings.Trim(strconv.QuoteRuneToASCII(character), "'"))
		} else {
			escaped.WriteRune(character)
		}
	}
	return escaped.String()
}

// subtractStrings returns the items that are not in excluded, in their original order.
func subtractStrings(items, excluded []string) []string {
	isExcluded := make(map[string]bool, len(excluded))
	for _, item := range excluded {
		isExcluded[item] = true
	}
	return slices.DeleteFunc(slices.Clone(items), func(item string) bool { return isExcluded[item] })
}
