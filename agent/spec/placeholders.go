package spec

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"cairn.dev/cairn/agent/secret/sops"
)

// isMasked reports whether text contains sops.Placeholder. That dummy value replaces each encrypted string when a
// repository is loaded without keys (see sops.Mask). The real value is unknown, so it is not validated.
func isMasked(text string) bool { return strings.Contains(text, sops.Placeholder) }

func newMaskedVariable() Var {
	return Var{json: strconv.Quote(sops.Placeholder), text: sops.Placeholder, isScalar: true, isSecret: true}
}

// mayContainPlaceholder reports whether value, or a value below it, equals a placeholder of any type. The result can be
// a false positive, because the placeholders of other types are ordinary values such as 1 and false.
func mayContainPlaceholder(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), mayContainPlaceholder)
	case []any:
		return slices.ContainsFunc(value, mayContainPlaceholder)
	}
	return sops.IsPlaceholder(fmt.Sprint(value))
}

// ListUnknownValuePaths returns the sorted paths of the merged values that cannot be determined without a decryption
// key or a cluster. Such a value is encrypted, or is set by a variable that is encrypted or read from the cluster. A
// list counts as one value.
func (r *Release) ListUnknownValuePaths() (paths [][]string) {
	substituter := &substituter{variables: maps.Clone(r.variables)}
	for name, variable := range substituter.variables {
		if variable.isSecret || variable.isLive() {
			substituter.variables[name] = newMaskedVariable()
		}
	}
	mergedValues := map[string]any{}
	for _, file := range r.valuesFiles {
		values, _ := substituter.decodeValuesFile(file) // Callers get this error when they compute the inputs.
		if file.isEncrypted {
			visitLeaves(values, nil, func(parent map[string]any, path []string) {
				if key := path[len(path)-1]; mayContainPlaceholder(parent[key]) {
					parent[key] = sops.Placeholder
				}
			})
		}
		mergeValues(mergedValues, values)
	}
	visitLeaves(mergedValues, nil, func(parent map[string]any, path []string) {
		if data, _ := json.Marshal(parent[path[len(path)-1]]); isMasked(string(data)) {
			paths = append(paths, path)
		}
	})
	slices.SortFunc(paths, slices.Compare)
	return paths
}
