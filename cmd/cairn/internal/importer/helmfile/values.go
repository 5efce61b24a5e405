package helmfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/secret/sops"
)

const (
	// variablePrefix starts a variable reference for Cairn, but is literal text for helmfile.
	variablePrefix = "${vars."
	// escapedVariablePrefix is the text that Cairn reads as a literal variablePrefix.
	escapedVariablePrefix = "$" + variablePrefix
)

// valuesLayer is one values file to be written. A release's layers are merged in order, and later layers take
// precedence.
type valuesLayer struct {
	// fileName is the preferred name of the file.
	fileName string
	// sourcePath is the file that this layer is a copy of, or "" for a generated layer.
	sourcePath  string
	text        []byte
	isEncrypted bool
	// values is the content as Helm decodes it. sops.Mask replaces each encrypted value with a dummy value.
	values map[string]any
}

// readReferencedFile reads the file at reference, a path as written in the helmfile. If that fails, it records a
// diagnostic and returns false.
func (r *release) readReferencedFile(reference string) (file string, text []byte, ok bool) {
	if isRemoteReference(reference) {
		r.reportPaused("a file from a URL, from git or from a ref+ secret store was not imported: " +
			"commit a copy, encrypted if it is secret")
		return "", nil, false
	}
	file = r.state.resolvePath(r.spec.ValuesPathPrefix + reference)
	// helmfile rejects a pattern that matches more than one file.
	if matches, _ := filepath.Glob(file); len(matches) == 1 {
		file = matches[0]
	}
	text, err := readTextFile(file)
	missingFileHandler := cmp.Or(r.spec.MissingFileHandler, r.state.MissingFileHandler, "Error")
	if errors.Is(err, fs.ErrNotExist) && missingFileHandler != "Error" {
		r.reportInfo("%s does not exist, and was ignored as missingFileHandler specifies", reference)
	} else if err != nil {
		r.reportPaused("%s cannot be read: %v", reference, err)
	}
	return file, text, err == nil
}

// convertValues adds a layer for each entry of the release's values list.
func (r *release) convertValues() {
	// embeddedIndex is the index of the entry in the output of `helmfile build --embed-values`. That output omits
	// missing files.
	embeddedIndex := 0
	for _, entry := range r.spec.Values {
		reference, isFile := entry.(string)
		if !isFile {
			r.addInlineValues(entry)
			embeddedIndex++
			continue
		}
		file, text, ok := r.readReferencedFile(reference)
		switch {
		case !ok:
			continue
		case strings.HasSuffix(file, ".gotmpl"):
			r.addTemplateValues(reference, file, text, embeddedIndex)
		case sops.IsEncrypted(text):
			r.reportPaused("%s is encrypted, but is listed under values, which helmfile does not decrypt; "+
				"list it under secrets", reference)
		default:
			r.addValuesFile(reference, file, text)
		}
		embeddedIndex++
	}
}

func (r *release) addInlineValues(values any) {
	const description = "inline values"
	if r.mayContainSecrets() {
		values = r.removePossibleSecrets(description, values, r.input.sources)
	}
	r.addDecodedValues(r.dirName+"-inline.yaml", description, values)
}

// addTemplateValues adds the values that helmfile rendered from file, a .gotmpl template with the content text.
// embeddedIndex is the index of those values in the result of findEmbeddedValues.
func (r *release) addTemplateValues(reference, file string, text []byte, embeddedIndex int) {
	embeddedValues, err := r.findEmbeddedValues()
	if err != nil {
		r.reportPaused("%s is a template, and %v", reference, err)
		return
	}
	values := embeddedValues[embeddedIndex]
	sources := r.input.sources // sources is a copy, so that addFile does not affect other releases.
	sources.addFile(file, text)
	if sources.canReadSecrets || sources.hasValsReferences {
		values = r.removePossibleSecrets(reference, values, sources)
	}
	r.reportInfo("%s was imported as its rendered output, and is no longer a template", reference)
	r.addDecodedValues(r.dirName+"-"+strings.TrimSuffix(filepath.Base(file), ".gotmpl"), reference, values)
}

// findEmbeddedValues returns the release's values list from Options.RenderedFile. It has one mapping for each inline
// entry and each existing file.
func (r *release) findEmbeddedValues() ([]any, error) {
	if r.input.renderedStates == nil {
		return nil, errors.New("only helmfile can render it: " +
			"run `helmfile build --embed-values > rendered.yaml`, and add --rendered rendered.yaml")
	}
	// The files are read through a temporary release, so that their diagnostics are not recorded twice.
	temporaryRelease := release{state: r.state, spec: r.spec}
	entryCount := 0
	for _, entry := range r.spec.Values {
		if reference, isFile := entry.(string); isFile {
			if _, _, ok := temporaryRelease.readReferencedFile(reference); !ok {
				continue
			}
		}
		entryCount++
	}
	for _, state := range r.input.renderedStates {
		for _, spec := range state.Releases {
			isSameRelease := spec.Name == r.spec.Name && cmp.Or(spec.Namespace, "default") == r.namespace &&
				isSameFile(state.path, r.state.path)
			if isSameRelease && len(spec.Values) == entryCount && !slices.ContainsFunc(spec.Values, isFileReference) {
				return spec.Values, nil
			}
		}
	}
	return nil, errors.New("the --rendered file does not contain its values; " +
		"generate that file from this helmfile with `helmfile build --embed-values`")
}

// isFileReference reports whether entry, from a values or secrets list, is a path and not an inline mapping.
func isFileReference(entry any) bool {
	_, isString := entry.(string)
	return isString
}

// addValuesFile adds a copy of file, with its comments. If Cairn would decode text differently than Helm, it adds the
// values that Helm decodes instead.
func (r *release) addValuesFile(reference, file string, text []byte) {
	layer := valuesLayer{fileName: filepath.Base(file), sourcePath: file}
	documents, err := parseDocuments(text)
	if err == nil && helmyaml.Unmarshal(text, &layer.values) != nil {
		// The decoder's error is replaced, because it can quote a value.
		err = errors.New("a key or a value cannot be converted to JSON")
	}
	if err != nil {
		r.reportPaused("%s cannot be read as values: %v", reference, err)
		return
	}
	layer.text = bytes.ReplaceAll(text, []byte(variablePrefix), []byte(escapedVariablePrefix))
	switch {
	// parseDocuments omits empty documents. So one document with nil values means that an empty document precedes it.
	case len(documents) > 1 || (len(documents) == 1 && layer.values == nil):
		r.reportPaused("%s has a second YAML document, which Helm 3 ignores and Helm 4 merges; "+
			"only the first was imported, so add the others if you use Helm 4", reference)
	case slices.ContainsFunc(documents, hasDuplicateKey):
		r.reportInfo("%s was rewritten with the same values and no comments, because it has a duplicate key", reference)
	case !layer.textMatchesValues():
		r.reportInfo("%s was rewritten with the same values and no comments, because it encodes %s with escape sequences",
			reference, variablePrefix)
	default:
		r.addLayer(reference, layer)
		return
	}
	r.addDecodedValues(layer.fileName, reference, layer.values)
}

// textMatchesValues reports whether l.text decodes to l.values with every variablePrefix escaped.
func (l *valuesLayer) textMatchesValues() bool {
	var decoded map[string]any
	if helmyaml.Unmarshal(l.text, &decoded) != nil {
		return false
	}
	// transformStrings changes the types of maps, so it is applied to both sides.
	normalized := transformStrings(decoded, func(text string) any { return text })
	return reflect.DeepEqual(normalized, escapeVariables(l.values))
}

func escapeVariables(values any) any {
	return transformStrings(values, func(text string) any {
		return strings.ReplaceAll(text, variablePrefix, escapedVariablePrefix)
	})
}

// addDecodedValues encodes values as a new layer, unless they are empty. description names their origin in diagnostics.
func (r *release) addDecodedValues(fileName, description string, values any) {
	fields, isMapping := toStringMap(values)
	if !isMapping && values != nil {
		r.reportPaused("%s: expected a YAML mapping", description)
	}
	if len(fields) == 0 {
		return
	}
	layer := valuesLayer{fileName: fileName}
	unescapedText, err := encodeYAML(quoteAmbiguousStrings(fields))
	if err == nil {
		layer.text, err = encodeYAML(quoteAmbiguousStrings(escapeVariables(fields)))
	}
	if err != nil || helmyaml.Unmarshal(unescapedText, &layer.values) != nil {
		r.reportPaused("%s cannot be encoded as Helm values", description)
		return
	}
	r.addLayer(description, layer)
}

func (r *release) addLayer(description string, layer valuesLayer) {
	if containsStringFunc(layer.values, valsReferencePattern.MatchString) {
		r.reportPaused("ref+ secrets in %s are not resolved by Cairn: "+
			"replace them with values in a SOPS file, or with live variables", description)
	}
	r.layers = append(r.layers, layer)
}

// convertSecrets adds a layer for each SOPS file. The files are copied unchanged, because any change would invalidate
// their MAC.
func (r *release) convertSecrets() {
	for i, entry := range r.spec.Secrets {
		reference, isFile := entry.(string)
		if !isFile {
			r.reportPaused("secrets[%d] is inline, which loses the key order that SOPS requires; move it to a file", i)
			continue
		}
		file, text, ok := r.readReferencedFile(reference)
		if !ok {
			continue
		}
		maskedValues, err := decodeMaskedValues(text)
		if err != nil {
			r.reportPaused("%s was not imported: %v", reference, err)
			continue
		}
		if !hasSupportedRecipient(text) {
			r.reportPaused("%s has no age or OpenPGP recipient, so the agent cannot decrypt it; "+
				"add one with `sops rotate --add-age`", reference)
		}
		r.addLayer(reference, valuesLayer{
			fileName:    filepath.Base(file),
			sourcePath:  file,
			text:        text,
			isEncrypted: true,
			values:      maskedValues,
		})
	}
}

// decodeMaskedValues decodes the SOPS file in text without a key. Dummy values replace its encrypted values.
func decodeMaskedValues(text []byte) (map[string]any, error) {
	if !sops.IsEncrypted(text) {
		return nil, errors.New("it is not encrypted with SOPS; encrypt it")
	}
	maskedText, err := sops.Mask(text)
	if err != nil {
		return nil, err
	}
	var values map[string]any
	if helmyaml.Unmarshal(maskedText, &values) != nil {
		return nil, errors.New("it is not a valid Helm values file")
	}
	if containsStringFunc(values, func(text string) bool { return strings.Contains(text, variablePrefix) }) {
		return nil, fmt.Errorf("it contains %s, which Cairn reads as a variable; "+
			"use sops to escape it as $%[1]s in a copy of the file", variablePrefix)
	}
	return values, nil
}

// hasSupportedRecipient reports whether the SOPS file in text is encrypted for an age or OpenPGP key. The agent can
// decrypt with no other type of key.
func hasSupportedRecipient(text []byte) bool {
	type keyGroup struct{ Age, PGP []any }
	var file struct {
		Sops struct {
			DefaultGroup keyGroup   `yaml:",inline"`
			KeyGroups    []keyGroup `yaml:"key_groups"`
		}
	}
	if yaml.Unmarshal(text, &file) != nil {
		return false
	}
	return slices.ContainsFunc(append(file.Sops.KeyGroups, file.Sops.DefaultGroup), func(group keyGroup) bool {
		return len(group.Age)+len(group.PGP) > 0
	})
}
