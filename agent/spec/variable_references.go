package spec

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// referencePrefix starts a variable reference, ${vars.name}. A second $ before it escapes it.
const referencePrefix = "${vars."

var errMalformedReference = errors.New("a variable reference is malformed")

// stringToken is part of a string: either literal text, or the name of a referenced variable.
type stringToken struct {
	text       string
	isVariable bool
}

// tokenizeReferences splits text into literals and variable references, and unescapes the literals. It
// returns no empty tokens.
func tokenizeReferences(text string) ([]stringToken, error) {
	var tokens []stringToken
	for {
		literal, afterPrefix, hasPrefix := strings.Cut(text, referencePrefix)
		if hasPrefix && strings.HasSuffix(literal, "$") {
			tokens = append(tokens, stringToken{text: literal + referencePrefix[1:]})
			text = afterPrefix
			continue
		}
		if literal != "" {
			tokens = append(tokens, stringToken{text: literal})
		}
		if !hasPrefix {
			return tokens, nil
		}
		name, afterReference, isClosed := strings.Cut(afterPrefix, "}")
		if !isClosed || !variableNamePattern.MatchString(name) {
			return nil, errMalformedReference
		}
		tokens = append(tokens, stringToken{text: name, isVariable: true})
		text = afterReference
	}
}

// variableReference is one use of a variable in a file.
type variableReference struct {
	name string
	line int
	// requiresScalar is set for a reference in a key, or in a string that has other content.
	requiresScalar bool
	// isSecret is set for a reference in an encrypted value. An error must not quote its name.
	isSecret bool
}

// findReferences returns the variable references in the file, and adds an error for each malformed one.
func (f *yamlFile) findReferences() []variableReference {
	var references []variableReference
	isKey := map[*yaml.Node]bool{}
	visit := func(node *yaml.Node) {
		for i := 0; node.Kind == yaml.MappingNode && i < len(node.Content); i += 2 {
			if strings.Contains(node.Content[i].Value, referencePrefix) {
				isKey[node.Content[i]] = true
			}
		}
		if !strings.Contains(node.Value, referencePrefix) {
			return
		}
		tokens, err := tokenizeReferences(node.Value)
		if err != nil {
			f.addError(node.Line, err.Error(),
				"write ${vars.name}, with only letters, digits, - and _ in the name, or escape literal text as $${vars.")
		}
		for _, token := range tokens {
			if token.isVariable {
				references = append(references, variableReference{
					name:           token.text,
					line:           node.Line,
					requiresScalar: len(tokens) > 1 || isKey[node],
					isSecret:       f.isSecret(node),
				})
			}
		}
	}
	for _, document := range f.documents {
		walkNodes(document, visit)
	}
	return slices.Compact(references)
}

// bindVariables validates each reference in the input files of a release, and stores the referenced
// variables in the release.
func (s *loadState) bindVariables(directory *releaseDirectory) {
	release := directory.release
	for _, file := range slices.Concat(release.valuesFiles, release.manifestFiles) {
		for _, reference := range file.references {
			variable, isDefined := s.resolveReference(directory, file.path, reference)
			if !isDefined {
				continue
			}
			if release.variables == nil {
				release.variables = map[string]Var{}
			}
			release.variables[reference.name] = variable
		}
	}
	for _, name := range slices.Sorted(maps.Keys(release.variables)) {
		if variable := release.variables[name]; variable.isLive() {
			variable.live.Name = name
			release.LiveVars = append(release.LiveVars, variable.live)
		}
	}
}

// resolveReference returns the variable that reference names, and whether it is defined. A variable of the
// release takes precedence over the variables of the cluster and the repository. If the reference is invalid, it
// adds an error for filePath to directory.
func (s *loadState) resolveReference(directory *releaseDirectory, filePath string, reference variableReference) (Var, bool) {
	variable, isDefined := directory.parsed.Vars[reference.name]
	if !isDefined {
		variable, isDefined = s.variables[reference.name]
	}
	isValid := isDefined && (variable.isScalar || !reference.requiresScalar)
	// If release.yaml was only partially decoded, the variable may be defined in the part that failed.
	if isValid || directory.parsed.isPartial {
		return variable, isDefined
	}
	subject := "the variable " + quote(reference.name)
	if reference.isSecret {
		subject = "a variable in this encrypted value"
	}
	if isDefined {
		directory.errs.addUnlessFull(filePath, reference.line,
			subject+" is a list, a mapping or null, so it cannot be used in a key or in part of a string",
			"use the reference as the entire value")
		return variable, true
	}
	fix := "define it under vars in cairn.yaml, the cluster file or release.yaml"
	if !reference.isSecret && s.suggestionCount < maxSuggestionCount {
		candidates := append(slices.Sorted(maps.Keys(directory.parsed.Vars)), slices.Sorted(maps.Keys(s.variables))...)
		fix = s.suggestNameWithinLimit(reference.name, candidates, fix)
	}
	directory.errs.addUnlessFull(filePath, reference.line,
		subject+" is not defined for the cluster "+quote(s.cluster), fix)
	return variable, false
}
