package action

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/object"
)

// redactError masks the values of obj in err, if any of them may be a secret that the redactor does not know.
func (r *revisionRunner) redactError(obj object.Rendered, err error) error {
	if err == nil || !r.mayHaveSecrets() {
		return err
	}
	err = obj.RedactError(err, r.findPublicImages(err.Error())...)
	return obj.MaskKeys(err, newLazyKeyCollector(r.op.renderWithoutSecrets))
}

// redactMessage is redactError for a message.
func (r *revisionRunner) redactMessage(obj object.Rendered, message string) string {
	return r.redactError(obj, errors.New(message)).Error()
}

// mayHaveSecrets reports whether a value in the revision's manifest may derive from a secret.
func (r *revisionRunner) mayHaveSecrets() bool {
	metadata := r.record.Metadata
	return r.op.request.SpecUnavailable || r.options.assumeSecrets || metadata == nil || metadata.HasSecrets
}

// newLazyKeyCollector returns a function that lists the map keys in the result of render. render may be nil.
func newLazyKeyCollector(render func() string) func() object.KeySet {
	return sync.OnceValue(func() object.KeySet {
		if render == nil {
			return nil
		}
		return object.CollectKeys(render())
	})
}

// maskPaths returns paths with a mask in place of each map key that may derive from a secret. paths are field paths of
// the object identified by key.
func (v fieldValidator) maskPaths(key kube.Key, paths []string) []string {
	if !v.hasSecrets {
		return paths
	}
	// If the kind cannot be mapped, there is no schema. A map key then stays unmasked only if it occurs in the result
	// of newLazyRenderWithoutSecrets.
	resource, _ := v.op.cluster.Mapper.MapAnyVersion(key.GroupKind(), "")
	masked := slices.Clone(paths)
	for i, path := range paths {
		isPublished := slices.ContainsFunc(v.deployedWarnings, func(warning string) bool {
			return strings.Contains(warning, strconv.Quote(path))
		})
		if !isPublished {
			masked[i] = v.op.writer.MaskPath(resource, path, v.getPublicKeys())
		}
	}
	return masked
}

// findPublicImages returns the images that are known not to derive from a secret, if message names an image. It stores
// them in the metadata for a later attempt at the same revision. It is safe for concurrent use.
func (r *revisionRunner) findPublicImages(message string) []string {
	image := health.FindImageInReason(message)
	if image == "" {
		return nil
	}
	isPublic := r.op.renderWithoutSecrets != nil && strings.Contains(r.op.renderWithoutSecrets(), image)
	r.op.warningsMutex.Lock()
	defer r.op.warningsMutex.Unlock()
	metadata := r.record.Metadata
	if isPublic && !slices.Contains(metadata.PublicImages, image) {
		metadata.PublicImages = append(slices.Clip(metadata.PublicImages), image)
	}
	return metadata.PublicImages
}

// newLazyRenderWithoutSecrets returns a function that returns the YAML of all objects, or "" if the render fails. The
// first call renders the release again without lookups, and with a placeholder (a dummy value) for each secret. Text
// that occurs in the result therefore does not derive from a secret.
func (o *operation) newLazyRenderWithoutSecrets(ctx context.Context, rendered *RenderedRelease) func() string {
	return sync.OnceValue(func() string {
		if rendered.record == nil {
			return ""
		}
		request, err := rendered.content.Request()
		if err == nil && request.GetMaskedValues != nil {
			request.Values, err = request.GetMaskedValues()
		}
		if err != nil {
			return ""
		}
		request.Revision = rendered.record.Version
		request.Upgrade = rendered.isUpgrade
		request.PlaceholderPaths = [][]string{{}} // This disables the values schema, which placeholders may violate.
		request.Cluster.Version, request.Cluster.APIs = o.cluster.Mapper.GetAPIVersions()
		output, _ := o.engine.renderer.Render(ctx, rendered.chart, request)
		if output == nil {
			return ""
		}
		documents := []string{output.Manifest}
		for _, hook := range output.Hooks {
			documents = append(documents, hook.Manifest)
		}
		for _, file := range output.CRDs {
			documents = append(documents, string(file.Data))
		}
		return strings.Join(documents, "\n---\n")
	})
}
