package helmfile

import (
	"fmt"
	"strings"

	"cairn.dev/cairn/agent/secret/sops"
)

// convertPatches sets r.patches in the order in which helmfile applies them: JSON patches first.
func (r *release) convertPatches() {
	for i, entry := range r.spec.JSONPatches {
		entryName := fmt.Sprintf("jsonPatches[%d]", i)
		for _, patch := range r.loadPatches(entryName, entry) {
			if len(patch) != 2 || patch["target"] == nil || patch["patch"] == nil {
				r.reportPaused("%s was not imported: it must have exactly the keys target and patch", entryName)
				continue
			}
			r.patches = append(r.patches, patch)
		}
	}
	for i, entry := range r.spec.StrategicMergePatches {
		for _, patch := range r.loadPatches(fmt.Sprintf("strategicMergePatches[%d]", i), entry) {
			r.patches = append(r.patches, map[string]any{"patch": patch})
		}
	}
}

// loadPatches returns the patches of entry, which is an inline patch or a file path. If release.yaml cannot contain
// them, it records a diagnostic and returns nil.
func (r *release) loadPatches(entryName string, entry any) []map[string]any {
	inlinePatch, isInline := toStringMap(entry)
	reference, isFile := entry.(string)
	var patches []map[string]any
	switch {
	// A template may have put a secret into a patch that does not appear literally in the helmfile's source text.
	case isInline && r.mayContainSecrets() && !r.input.sources.containsLiteral("", inlinePatch):
		r.reportPossibleSecret(entryName)
	case isInline:
		patches = append(patches, inlinePatch)
	case !isFile || strings.HasSuffix(reference, ".gotmpl"):
		r.reportPaused("%s was not imported: it is neither an inline patch nor a non-template file; "+
			"add it to patches in release.yaml", entryName)
	default:
		patches = r.readPatchFile(reference)
	}
	hasReference := func(text string) bool {
		return strings.Contains(text, variablePrefix) || valsReferencePattern.MatchString(text)
	}
	for _, patch := range patches {
		if containsStringFunc(patch, hasReference) {
			r.reportPaused("%s was not imported: a patch cannot contain %s or a ref+ secret reference", entryName, variablePrefix)
			return nil
		}
	}
	return patches
}

func (r *release) readPatchFile(reference string) []map[string]any {
	_, text, ok := r.readReferencedFile(reference)
	if !ok {
		return nil
	}
	documents, err := parseDocuments(text)
	var patches []map[string]any
	for i := 0; err == nil && i < len(documents); i++ {
		var patch map[string]any
		err = documents[i].Decode(&patch)
		patches = append(patches, patch)
	}
	if err != nil || sops.IsEncrypted(text) {
		r.reportPaused("%s was not imported: it is not an unencrypted YAML patch", reference)
		return nil
	}
	return patches
}
