package helmfile

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

var (
	// secretFunctionPattern matches a call to a template function that can read a secret or execute another template.
	secretFunctionPattern = regexp.MustCompile(`\{\{-?(?:(?:[^}]|\}[^}])*?[\s(|])?` +
		`(?:env|expandenv|requiredEnv|exec|envExec|fetchSecretValue|expandSecretRefs|decryptAES|tpl|include|template)\b`)
	// valsReferencePattern matches a secret reference for helmfile's vals library, such as ref+vault://.
	valsReferencePattern = regexp.MustCompile(`ref\+\w+://`)
	readFileCallPattern  = regexp.MustCompile(`readFile\s+"([^"]+)"`)
)

// templateSources is the unrendered text of a helmfile and of the files that it reads. The output of helmfile does not
// mark decrypted values, and a template can transform them. So if templates can read secrets, a value is imported only
// if it appears literally in this text.
type templateSources struct {
	// normalizedText is the content of all files, after normalizeYAMLText.
	normalizedText string
	// canReadSecrets is true if a template may have read a secret.
	canReadSecrets bool
	// hasValsReferences is true if the text has a ref+ secret reference, which helmfile resolves in values files.
	hasValsReferences bool
}

func readTemplateSources(states []*stateFile) (templateSources, error) {
	var sources templateSources
	for _, state := range states {
		text, err := readTextFile(state.path)
		if err != nil {
			return templateSources{}, fmt.Errorf("%s: %w; run `helmfile build` on this machine, "+
				"because its output refers to the source files by path", sanitizeLine(state.path), err)
		}
		sources.addFile(state.path, text)
		// Each entry is a file pattern or an inline mapping.
		entries := slices.Clone(state.Values)
		for _, base := range state.Bases {
			entries = append(entries, base)
		}
		for _, environment := range state.Environments {
			entries = append(entries, environment.Values...)
			if len(environment.Secrets) > 0 {
				sources.canReadSecrets = true
			}
		}
		for _, subHelmfile := range state.SubHelmfiles {
			values, _ := getNestedValue(subHelmfile, []string{"values"}).([]any)
			entries = append(entries, values...)
		}
		for _, entry := range entries {
			if pattern, isFile := entry.(string); isFile {
				sources.addMatchingFiles(state, pattern)
			}
		}
	}
	return sources, nil
}

// addMatchingFiles adds the files that match the glob pattern. It sets canReadSecrets if the content is unknown: for a
// URL, a missing .gotmpl file or an unreadable file. It also sets it for an HCL file, whose functions
// secretFunctionPattern does not match.
func (s *templateSources) addMatchingFiles(state *stateFile, pattern string) {
	files, _ := filepath.Glob(state.resolvePath(pattern))
	if strings.Contains(pattern, "://") || (len(files) == 0 && filepath.Ext(pattern) == ".gotmpl") {
		s.canReadSecrets = true
	}
	for _, file := range files {
		text, err := readTextFile(file)
		s.addFile(file, text)
		if err != nil || filepath.Ext(file) == ".hcl" {
			s.canReadSecrets = true
		}
	}
}

// addFile adds text, the content of file, and the files that it passes to readFile as string literals.
func (s *templateSources) addFile(file string, text []byte) {
	if secretFunctionPattern.Match(text) {
		s.canReadSecrets = true
	}
	s.addText(text)
	for _, call := range readFileCallPattern.FindAllSubmatch(text, -1) {
		// The file need not exist, because the call may be in a branch that is not executed.
		includedText, _ := readTextFile(filepath.Join(filepath.Dir(file), string(call[1])))
		s.addText(includedText)
	}
}

func (s *templateSources) addText(text []byte) {
	if valsReferencePattern.Match(text) {
		s.hasValsReferences = true
	}
	s.normalizedText += "\n" + normalizeYAMLText(string(text))
}

// normalizeYAMLText removes the characters that differ between the YAML notations for the same string.
func normalizeYAMLText(text string) string {
	return strings.Map(func(character rune) rune {
		if unicode.IsSpace(character) || strings.ContainsRune(`"'\|>-[],`, character) {
			return -1
		}
		return character
	}, text)
}

// containsLiteral reports whether every scalar in value appears in the sources. If key is not empty, a scalar or a list
// of scalars must appear as the value of key. Booleans and null are always accepted.
func (s *templateSources) containsLiteral(key string, value any) bool {
	if fields, isMapping := toStringMap(value); isMapping {
		for fieldKey, fieldValue := range fields {
			if !s.containsLiteral(fieldKey, fieldValue) {
				return false
			}
		}
		return true
	}
	switch value := value.(type) {
	case nil, bool:
		return true
	case []any:
		return s.containsListLiteral(key, value)
	}
	if key != "" {
		key += ":"
	}
	return strings.Contains(s.normalizedText, normalizeYAMLText(key+fmt.Sprint(value)))
}

func (s *templateSources) containsListLiteral(key string, list []any) bool {
	// normalizeYAMLText removes list punctuation, so a list of scalars appears as the concatenation of its items.
	var concatenated strings.Builder
	for _, item := range list {
		switch item.(type) {
		case map[string]any, map[any]any, []any:
			return !slices.ContainsFunc(list, func(item any) bool { return !s.containsLiteral("", item) })
		}
		fmt.Fprint(&concatenated, item)
	}
	return concatenated.Len() == 0 || s.containsLiteral(key, concatenated.String())
}

// hasEmbeddedValues reports whether state is the output of `helmfile build --embed-values`. Such output references no
// values file, and has keys that do not appear in the sources.
func (s *templateSources) hasEmbeddedValues(state *stateFile) bool {
	var entries []any
	for _, spec := range state.Releases {
		entries = slices.Concat(entries, spec.Values, spec.Secrets)
	}
	return state.isBuildOutput && !slices.ContainsFunc(entries, isFileReference) &&
		slices.ContainsFunc(entries, s.hasKeyMissingFromSources)
}

// hasKeyMissingFromSources reports whether a key of value, at any depth, does not appear in the sources.
func (s *templateSources) hasKeyMissingFromSources(value any) bool {
	fields, _ := toStringMap(value)
	for key, fieldValue := range fields {
		if !strings.Contains(s.normalizedText, normalizeYAMLText(key)+":") || s.hasKeyMissingFromSources(fieldValue) {
			return true
		}
	}
	return false
}

// mayContainSecrets reports whether the release's fields were rendered by templates that can read secrets.
func (r *release) mayContainSecrets() bool {
	return r.state.isBuildOutput && r.input.sources.canReadSecrets
}

// removePossibleSecrets returns a copy of values with only the fields that appear literally in sources, and reports
// the paths of the removed fields. description names the origin of values in the diagnostic.
func (r *release) removePossibleSecrets(description string, values any, sources templateSources) any {
	fields, isMapping := toStringMap(values)
	if !isMapping {
		return values
	}
	literalFields, removedPaths := sources.filterLiteralFields(fields, "")
	if len(removedPaths) > 0 {
		slices.Sort(removedPaths)
		r.reportPossibleSecret(strings.Join(removedPaths, ", ") + " in " + description)
	}
	return literalFields
}

// filterLiteralFields returns the fields that containsLiteral accepts, and the dotted paths of the others.
func (s *templateSources) filterLiteralFields(fields map[string]any, pathPrefix string) (map[string]any, []string) {
	literalFields := map[string]any{}
	var removedPaths []string
	for key, value := range fields {
		if nestedFields, isMapping := toStringMap(value); isMapping {
			nestedLiterals, nestedRemovedPaths := s.filterLiteralFields(nestedFields, pathPrefix+key+".")
			literalFields[key] = nestedLiterals
			removedPaths = append(removedPaths, nestedRemovedPaths...)
		} else if s.containsLiteral(key, value) {
			literalFields[key] = value
		} else {
			removedPaths = append(removedPaths, pathPrefix+key)
		}
	}
	return literalFields, removedPaths
}

func (r *release) reportPossibleSecret(description string) {
	r.reportPaused("possible secret omitted: %s. The helmfile's templates can read secrets, "+
		"so computed values are not copied into git. "+
		"Add each value to secrets.yaml (SOPS) or, if it is not secret, values.yaml", description)
}
