package spec

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"cairn.dev/cairn/agent/safeyaml"
)

// substituter replaces the variable references in the files of one release. Its errors include no key and
// no variable name, because either may come from a decrypted value.
type substituter struct {
	variables map[string]Var
	// size is the size of the release's inputs, including the variables substituted so far.
	size safeyaml.Size
}

// unmarshalFunc decodes JSON. The choice of function determines the Go type of numbers.
type unmarshalFunc func(data []byte, target any) error

// newSubstituter combines the variables that are defined in git with liveValues, the values of r.LiveVars that the
// caller read from the cluster.
func (r *Release) newSubstituter(liveValues map[string]any) (*substituter, error) {
	if len(r.ValidationErrors) > 0 {
		return nil, r.ValidationErrors[0]
	}
	variables := maps.Clone(r.variables)
	for _, liveVariable := range r.LiveVars {
		value, ok := liveValues[liveVariable.Name]
		if !ok {
			return nil, fmt.Errorf("the live variable %q has not been read from the cluster", liveVariable.Name)
		}
		data, err := json.Marshal(value)
		if err != nil {
			return nil, fmt.Errorf("the live variable %q has a value that cannot be converted to JSON", liveVariable.Name)
		}
		// JSON starts with { for an object, [ for an array, and n for null.
		isScalar := !strings.ContainsRune("{[n", rune(data[0]))
		variable := Var{json: string(data), text: string(data), isScalar: isScalar}
		if text, isString := value.(string); isString {
			variable.text = text
		}
		variables[liveVariable.Name] = variable
	}
	return &substituter{variables, r.inputSize}, nil
}

// decodeValuesFile returns the values of file, with variables substituted.
func (s *substituter) decodeValuesFile(file inputFile) (map[string]any, error) {
	if file.valuesJSON == nil {
		return map[string]any{}, nil
	}
	values, err := s.decodeMapping(file.valuesJSON, json.Unmarshal)
	if err != nil {
		return nil, ValidationError{File: file.path, Message: err.Error()}
	}
	return values, nil
}

// decodeMapping decodes the JSON object in data, and substitutes its variables.
func (s *substituter) decodeMapping(data []byte, unmarshal unmarshalFunc) (map[string]any, error) {
	var mapping map[string]any
	if unmarshal(data, &mapping) != nil {
		return nil, errors.New("a number is too large; put it in quotes")
	}
	return mapping, s.substituteMapping(mapping, unmarshal)
}

// substituteMapping substitutes the variables in the keys and values of mapping, in place.
func (s *substituter) substituteMapping(mapping map[string]any, unmarshal unmarshalFunc) (err error) {
	entriesToRename := map[string]any{}
	for key, value := range mapping {
		if mapping[key], err = s.substituteValue(value, unmarshal); err != nil {
			return err
		}
		if strings.Contains(key, referencePrefix) {
			entriesToRename[key] = mapping[key]
			delete(mapping, key)
		}
	}
	for key, value := range entriesToRename {
		tokens, err := tokenizeReferences(key)
		if err != nil {
			return err
		}
		substitutedKey, err := s.joinTokens(tokens)
		if err != nil {
			return err
		}
		if _, isDuplicate := mapping[substitutedKey]; isDuplicate {
			return errors.New("two keys of a mapping are equal after variable substitution; change one of them")
		}
		mapping[substitutedKey] = value
	}
	return nil
}

func (s *substituter) substituteValue(value any, unmarshal unmarshalFunc) (result any, err error) {
	switch value := value.(type) {
	case map[string]any:
		err = s.substituteMapping(value, unmarshal)
	case []any:
		for i := 0; i < len(value) && err == nil; i++ {
			value[i], err = s.substituteValue(value[i], unmarshal)
		}
	case string:
		if strings.Contains(value, referencePrefix) {
			return s.substituteString(value, unmarshal)
		}
	}
	return value, err
}

// substituteString returns the variable's value, with its type, if text is exactly one reference. For any other text,
// it returns a string.
func (s *substituter) substituteString(text string, unmarshal unmarshalFunc) (value any, err error) {
	tokens, err := tokenizeReferences(text)
	if err != nil {
		return nil, err
	}
	if len(tokens) > 1 || !tokens[0].isVariable {
		return s.joinTokens(tokens)
	}
	variable, err := s.resolveVariable(tokens[0].text)
	if err == nil && unmarshal([]byte(variable.json), &value) != nil {
		err = errors.New("a variable's number is too large; put it in quotes")
	}
	return value, err
}

// joinTokens concatenates tokens, with each variable replaced by its text.
func (s *substituter) joinTokens(tokens []stringToken) (string, error) {
	var text strings.Builder
	for _, token := range tokens {
		if !token.isVariable {
			text.WriteString(token.text)
			continue
		}
		variable, err := s.resolveVariable(token.text)
		if err != nil {
			return "", err
		}
		if !variable.isScalar {
			return "", errors.New(
				"a variable in a key or in part of a string is a list, a mapping or null; use a string, number or boolean")
		}
		text.WriteString(variable.text)
	}
	return text.String(), nil
}

// resolveVariable returns the named variable, and counts its size against the release's limit, which safeyaml.Size.Add
// enforces.
func (s *substituter) resolveVariable(name string) (Var, error) {
	variable, isDefined := s.variables[name]
	if !isDefined {
		// Loading has validated every reference, except a reference that a !!binary value encodes.
		return variable, errors.New("a variable is not defined; write its reference as plain text, not as !!binary")
	}
	size := safeyaml.Size{Bytes: len(variable.json)}
	if !variable.isScalar {
		size = safeyaml.EstimateSize([]byte(variable.json))
	}
	if !s.size.Add(size) {
		return variable, errors.New("after variable substitution, the release exceeds the limit of " + safeyaml.LimitDescription +
			"; reference large variables fewer times")
	}
	return variable, nil
}
