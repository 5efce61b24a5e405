package spec

import (
	"errors"
	"io/fs"
	"path"
	"strings"
)

const (
	// maxSuggestionCount limits the spelling searches of one load, each of which may cover every release.
	maxSuggestionCount = 200
	// maxSuggestedNameLength limits the cost of one search, which is quadratic in the length of the name.
	maxSuggestedNameLength = 100
)

func formatSuggestion(name string) string { return "did you mean " + quote(name) + "?" }

// suggestName returns a ValidationError.Fix that proposes the candidate closest to name. If no candidate is close
// enough (see findClosestName), it returns fallbackFix.
func suggestName(name string, candidates []string, fallbackFix string) string {
	if closest := findClosestName(name, candidates); closest != "" {
		return formatSuggestion(closest)
	}
	return fallbackFix
}

// suggestNameWithinLimit calls suggestName for the first maxSuggestionCount calls of a load. Later calls
// return fallbackFix.
func (s *loadState) suggestNameWithinLimit(name string, candidates []string, fallbackFix string) string {
	s.suggestionCount++
	if s.suggestionCount > maxSuggestionCount {
		return fallbackFix
	}
	return suggestName(name, candidates, fallbackFix)
}

// suggestPath returns the fix for writtenPath, whose resolution from directory failed with err. It returns
// "" unless err is fs.ErrNotExist.
func (s *loadState) suggestPath(directory, writtenPath string, err error) string {
	if !errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	if !path.IsAbs(writtenPath) {
		absolutePath := path.Join("/", writtenPath)
		if _, _, err := s.resolvePath(directory, absolutePath); err == nil {
			return formatSuggestion(absolutePath)
		}
	}
	parent, _ := path.Split(strings.TrimSuffix(writtenPath, "/"))
	var siblings []string
	if _, resolvedParent, err := s.resolvePath(directory, parent); err == nil {
		entries, _ := s.tree.ReadDir(resolvedParent) // An error here only means that there is no suggestion.
		for _, entry := range entries {
			if parent+entry.Name != writtenPath {
				siblings = append(siblings, parent+entry.Name)
			}
		}
	}
	return s.suggestNameWithinLimit(writtenPath, siblings,
		"a path is relative to the release's directory, or to the directory of cairn.yaml if it starts with /")
}

// findClosestName returns the candidate with the smallest edit distance from name, or "". It allows one edit for every
// three characters of name, but at least one and at most three.
func findClosestName(name string, candidates []string) string {
	if len(name) > maxSuggestedNameLength {
		return ""
	}
	closest := ""
	maxDistance := min(max(len(name)/3, 1), 3)
	for _, candidate := range candidates {
		if max(len(name)-len(candidate), len(candidate)-len(name)) > maxDistance {
			continue
		}
		if distance := computeEditDistance(strings.ToLower(name), strings.ToLower(candidate)); distance <= maxDistance {
			closest = candidate
			maxDistance = distance - 1
		}
	}
	return closest
}

// computeEditDistance returns the optimal string alignment distance: the number of insertions, deletions,
// substitutions and transpositions of adjacent bytes that turn source into target.
func computeEditDistance(source, target string) int {
	secondPreviousRow := make([]int, len(target)+1)
	previousRow := make([]int, len(target)+1)
	row := make([]int, len(target)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(source) {
		secondPreviousRow, previousRow, row = previousRow, row, secondPreviousRow
		row[0] = i + 1
		for j := range len(target) {
			substitutionCost := previousRow[j]
			if source[i] != target[j] {
				substitutionCost++
			}
			row[j+1] = min(substitutionCost, previousRow[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && source[i] == target[j-1] && source[i-1] == target[j] {
				row[j+1] = min(row[j+1], secondPreviousRow[j-1]+1)
			}
		}
	}
	return row[len(target)]
}
