package spec

import (
	"slices"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
)

// BuildInputs returns a new copy of the release's merged values and its manifests, with variables substituted.
// liveValues must have an entry for each of r.LiveVars, the variables that are read from the cluster. If the release
// has validation errors, the first of them is returned. The method is safe for concurrent use.
func (r *Release) BuildInputs(liveValues map[string]any) (Inputs, error) {
	substituter, err := r.newSubstituter(liveValues)
	if err != nil {
		return Inputs{}, err
	}
	inputs := Inputs{Values: map[string]any{}}
	for _, file := range r.valuesFiles {
		values, err := substituter.decodeValuesFile(file)
		if err != nil {
			return Inputs{}, err
		}
		mergeValues(inputs.Values, values)
	}
	for _, file := range r.manifestFiles {
		for _, object := range file.objects {
			fields, err := substituter.decodeMapping(object.json, kjson.Unmarshal)
			if err != nil {
				return Inputs{}, ValidationError{File: file.path, Line: object.line, Message: err.Error()}
			}
			// Loading has checked this too, but a variable can change the type of a field.
			if message := checkObjectIdentity(func(key string) any { return fields[key] }); message != "" {
				const fix = "set the variable that it references to a quoted string"
				return Inputs{}, ValidationError{file.path, object.line, message, fix}
			}
			inputs.Manifests = append(inputs.Manifests, Manifest{file.path, object.line, fields})
		}
	}
	return inputs, nil
}

// GetValueSources maps the dotted path of each leaf of the merged values to the file that set it. A list and
// an empty mapping are leaves. A dot inside a key is escaped as `\.`, as for helm --set.
func (r *Release) GetValueSources(liveValues map[string]any) (map[string]string, error) {
	substituter, err := r.newSubstituter(liveValues)
	if err != nil {
		return nil, err
	}
	mergedValues := map[string]any{}
	lastFileByPath := map[string]string{}
	for _, file := range r.valuesFiles {
		values, err := substituter.decodeValuesFile(file)
		if err != nil {
			return nil, err
		}
		visitLeaves(values, nil, func(_ map[string]any, path []string) {
			lastFileByPath[formatDottedPath(path)] = file.path
		})
		mergeValues(mergedValues, values)
	}
	sources := map[string]string{}
	visitLeaves(mergedValues, nil, func(_ map[string]any, path []string) {
		dottedPath := formatDottedPath(path)
		sources[dottedPath] = lastFileByPath[dottedPath]
	})
	return sources, nil
}

// mergeValues merges overrides into base, as helm -f does. Mappings are merged recursively, and any other
// value, including null, replaces the one in base.
func mergeValues(base, overrides map[string]any) {
	for key, value := range overrides {
		baseMapping, isBaseMapping := base[key].(map[string]any)
		overrideMapping, isOverrideMapping := value.(map[string]any)
		if isBaseMapping && isOverrideMapping {
			mergeValues(baseMapping, overrideMapping)
		} else {
			base[key] = value
		}
	}
}

// visitLeaves calls visit for each leaf: a scalar, a null, a list or an empty mapping. The paths start with parentPath.
func visitLeaves(values map[string]any, parentPath []string, visit func(parent map[string]any, path []string)) {
	for key, value := range values {
		path := append(slices.Clip(parentPath), key)
		if mapping, _ := value.(map[string]any); len(mapping) > 0 {
			visitLeaves(mapping, path, visit)
		} else {
			visit(values, path)
		}
	}
}

var keyEscaper = strings.NewReplacer(`\`, `\\`, ".", `\.`)

func formatDottedPath(path []string) string {
	keys := make([]string, len(path))
	for i, key := range path {
		keys[i] = keyEscaper.Replace(key)
	}
	return strings.Join(keys, ".")
}
