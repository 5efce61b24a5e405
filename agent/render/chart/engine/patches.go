package engine

import (
	"errors"
	"maps"
	"slices"
	"sort"

	"helm.sh/helm/v3/pkg/releaseutil"

	"cairn.dev/cairn/agent/render/patch"
)

// applyPatches patches files in place. It runs before hooks are separated from the manifest, so a patch can add or
// remove a hook annotation.
func applyPatches(files map[string]string, patches []patch.Patch, namespace string) error {
	if len(patches) == 0 {
		return nil
	}
	documents, err := patch.Apply(splitDocuments(files), patches, namespace)
	if err != nil {
		return convertPatchError(err)
	}
	clear(files)
	for _, document := range documents {
		if document.IsPatched {
			files[document.File] += "---\n" + protectTrailingNewlines(document.Text)
		} else {
			files[document.File] += "---\n" + document.Text + "\n"
		}
	}
	return nil
}

// splitDocuments splits files as Helm does, and orders the documents by file name and position.
func splitDocuments(files map[string]string) []patch.Document {
	var documents []patch.Document
	for _, file := range slices.Sorted(maps.Keys(files)) {
		texts := releaseutil.SplitManifests(files[file])
		keys := slices.Collect(maps.Keys(texts))
		sort.Sort(releaseutil.BySplitManifestsOrder(keys))
		for _, key := range keys {
			documents = append(documents, patch.Document{File: file, Text: texts[key]})
		}
	}
	return documents
}

func convertPatchError(err error) error {
	if syntaxErr, ok := errors.AsType[*patch.SyntaxError](err); ok {
		return newInvalidOutputError(syntaxErr.File, syntaxErr.Cause.Error())
	}
	if patchErr, ok := errors.AsType[*patch.Error](err); ok {
		return &RenderError{
			Reason: ReasonPatch, Message: patchErr.Error(), PublicPrefix: patchErr.GetPatchName(),
			PatchIndex: patchErr.Index, IsTargetMissing: errors.Is(err, patch.ErrTargetNotFound),
		}
	}
	return err
}
