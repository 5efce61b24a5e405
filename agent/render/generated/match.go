package generated

import (
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

var (
	lastWordPattern = regexp.MustCompile(`[A-Za-z0-9]+[^A-Za-z0-9]+$`)
	bcryptPattern   = regexp.MustCompile(`\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}`)
	// noMetacharactersPattern matches text that cannot change the syntax of a command, a URL or a configuration file.
	noMetacharactersPattern = regexp.MustCompile(`^[A-Za-z0-9_.+/=-]+$`)
)

// minTokenLength prevents a short token from matching unrelated text. A token is a part of a Secret's value that
// differs between two renders of the same inputs, as the first render has it. See randomValue.
const minTokenLength = 6

// canReplace reports whether every occurrence of token may be replaced with previous, the text that the Secret had in
// its position before. Others may be able to write that Secret, and previous is copied into other objects. It may
// therefore contain metacharacters only if token does.
func canReplace(token, previous string) bool {
	return len(token) >= minTokenLength &&
		(noMetacharactersPattern.MatchString(previous) || !noMetacharactersPattern.MatchString(token))
}

// maskHashes returns a copy of v in which a constant replaces each bcrypt hash. A hash has a random salt, so it differs
// between renders even if its password comes from git.
func (v randomValue) maskHashes() randomValue {
	for _, text := range []*string{&v.first, &v.second, &v.previous} {
		*text = bcryptPattern.ReplaceAllLiteralString(*text, "$$hash$$")
	}
	return v
}

// hasRandomPartAndPrevious reports whether v has both a random part and a previous value.
func (v randomValue) hasRandomPartAndPrevious() bool { return v.hasPrevious && v.first != v.second }

// matchPrevious reports whether the previous value differs from the rendered value only in its random parts. If so, it
// maps each random part to its previous text in previousByToken. A change from git to any other part is not a match.
func (v randomValue) matchPrevious(previousByToken map[string]string) bool {
	if !v.hasRandomPartAndPrevious() {
		return false
	}
	segments := v.splitSegments()
	tokens := []string{v.first}
	groups := []string{"", v.previous}
	if len(segments) > 1 {
		tokens = nil
		var pattern strings.Builder
		for _, part := range segments {
			if part.isRandom {
				pattern.WriteString(buildGroupPattern(part.text))
				tokens = append(tokens, part.text)
			} else {
				pattern.WriteString(regexp.QuoteMeta(part.text))
			}
		}
		groups = regexp.MustCompile("^" + pattern.String() + "$").FindStringSubmatch(v.previous)
	}
	for i, token := range tokens {
		if groups != nil && canReplace(token, groups[i+1]) {
			previousByToken[token] = groups[i+1]
		}
	}
	return groups != nil
}

// buildGroupPattern returns a capture group that matches any result of the template function that generated token. A
// result with punctuation must have the same length, so that the group cannot cover fixed text that git has removed.
func buildGroupPattern(token string) string {
	if wordPattern.FindString(token) == token {
		return fmt.Sprintf("([A-Za-z0-9]+|%s)", strings.Repeat(".", len(token)))
	}
	return "(" + strings.Repeat(".", utf8.RuneCountInString(token)) + ")"
}

// recoverTokensByContext handles a value whose fixed (not random) text has changed. It locates each token in v.previous
// by its context, which is the word and punctuation before it, and adds the result to previousByToken. The context must
// occur equally often in v.first and v.previous.
func (v randomValue) recoverTokensByContext(previousByToken map[string]string) {
	if !v.hasRandomPartAndPrevious() {
		return
	}
	offset := 0
	for _, part := range v.splitSegments() {
		before := v.first[:offset]
		offset += len(part.text)
		if !part.isRandom || previousByToken[part.text] != "" {
			continue
		}
		pattern := "^" + buildGroupPattern(part.text)
		previous := v.previous
		if next, size := utf8.DecodeRuneInString(v.first[offset:]); size > 0 {
			pattern += regexp.QuoteMeta(string(next))
		} else {
			pattern += "$"
		}
		if before != "" {
			context := lastWordPattern.FindString(before)
			pieces := strings.SplitN(v.previous, context, strings.Count(before, context)+1)
			if context == "" || strings.Count(v.first, context) != strings.Count(v.previous, context) {
				continue
			}
			previous = pieces[len(pieces)-1]
		}
		if groups := regexp.MustCompile(pattern).FindStringSubmatch(previous); groups != nil && canReplace(part.text, groups[1]) {
			previousByToken[part.text] = groups[1]
		}
	}
}
