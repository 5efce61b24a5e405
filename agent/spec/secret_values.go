package spec

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	helmyaml "sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/secret/sops"
)

// HasSecrets reports whether the release's values or manifests contain a decrypted value, or a variable that is read
// from a Secret in the cluster.
func (r *Release) HasSecrets() bool {
	return len(r.ListEncryptedFiles()) > 0 || len(r.ListEncryptedVars()) > 0 ||
		slices.ContainsFunc(r.LiveVars, LiveVar.isFromSecret)
}

// ListEncryptedFiles returns the sorted paths of the SOPS files among the release's values and manifest files.
func (r *Release) ListEncryptedFiles() []string {
	var paths []string
	for _, file := range slices.Concat(r.valuesFiles, r.manifestFiles) {
		if file.isEncrypted {
			paths = append(paths, file.path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// ListEncryptedVars returns the sorted names of the variables that the release uses and whose values were encrypted.
func (r *Release) ListEncryptedVars() []string {
	names := slices.Sorted(maps.Keys(r.variables))
	return slices.DeleteFunc(names, func(name string) bool { return !r.variables[name].isSecret })
}

// isFromSecret reports whether v is read from a Secret. It accepts each spelling of the kind that the agent resolves,
// such as Secret and secrets.
func (v LiveVar) isFromSecret() bool {
	kind, _, _ := strings.Cut(strings.ToLower(v.Kind), ".")
	return kind == "secret" || kind == "secrets"
}

// GetMaskedValues returns the release's merged values, with a placeholder for each secret: sops.Placeholder for a
// string, and 1 for a number. liveValues is as for BuildInputs.
func (r *Release) GetMaskedValues(liveValues map[string]any) (map[string]any, error) {
	maskedRelease := *r
	maskedRelease.manifestFiles = nil
	maskedRelease.valuesFiles = slices.Clone(r.valuesFiles)
	for i, file := range r.valuesFiles {
		if file.isEncrypted && file.valuesJSON != nil {
			// If the stored file does not convert, storedJSON is empty and every value is masked.
			storedJSON, _ := helmyaml.YAMLToJSON(file.ciphertext)
			maskedRelease.valuesFiles[i].inputContent = &inputContent{valuesJSON: maskJSON(file.valuesJSON, storedJSON)}
		}
	}
	maskedRelease.variables = maps.Clone(r.variables)
	for name, variable := range r.variables {
		if variable.isSecret {
			variable.json = string(maskJSON([]byte(variable.json), nil))
			variable.text = strings.Trim(variable.json, `"`)
			maskedRelease.variables[name] = variable
		}
	}
	maskedLiveValues := maps.Clone(liveValues)
	for _, variable := range r.LiveVars {
		if value, isRead := liveValues[variable.Name]; isRead && variable.isFromSecret() {
			maskedLiveValues[variable.Name] = maskValue(value, nil)
		}
	}
	inputs, err := maskedRelease.BuildInputs(maskedLiveValues)
	return inputs.Values, err
}

// maskJSON applies maskValue to JSON text. Invalid JSON is treated as null.
func maskJSON(decryptedJSON, storedJSON []byte) []byte {
	var decrypted, stored any
	_ = json.Unmarshal(decryptedJSON, &decrypted)
	_ = json.Unmarshal(storedJSON, &stored)
	maskedJSON, _ := json.Marshal(maskValue(decrypted, stored))
	return maskedJSON
}

// maskValue returns a copy of `decrypted`, with a placeholder for each secret string and number. `stored` is the
// encrypted form of `decrypted`, and a value is secret if it differs between the two. Booleans and empty strings are
// not masked: they select branches of a template, and have no content to reveal.
func maskValue(decrypted, stored any) any {
	switch decrypted := decrypted.(type) {
	case map[string]any:
		storedFields, _ := stored.(map[string]any)
		fields := make(map[string]any, len(decrypted))
		for key, value := range decrypted {
			fields[key] = maskValue(value, storedFields[key])
		}
		return fields
	case []any:
		storedItems, _ := stored.([]any)
		if len(storedItems) != len(decrypted) {
			storedItems = make([]any, len(decrypted))
		}
		items := make([]any, len(decrypted))
		for i, item := range decrypted {
			items[i] = maskValue(item, storedItems[i])
		}
		return items
	case string:
		if decrypted != "" && decrypted != stored {
			return sops.Placeholder
		}
	case float64, int64:
		if decrypted != stored {
			const numberPlaceholder = 1
			return numberPlaceholder
		}
	}
	return decrypted
}
