package spec

import "strings"

// ListIgnoredPaths returns the JSON pointers of the fields that drift detection ignores on the object with the given
// kind and name. The empty pointer denotes the whole object.
func (d Drift) ListIgnoredPaths(kind, name string) []string {
	var pointers []string
	for _, rule := range d.Ignore {
		matchesKind := rule.Kind == "" || strings.EqualFold(rule.Kind, kind)
		matchesName := rule.Name == "" || rule.Name == name
		if !matchesKind || !matchesName {
			continue
		}
		if len(rule.Paths) == 0 {
			return []string{""}
		}
		pointers = append(pointers, rule.Paths...)
	}
	return pointers
}
