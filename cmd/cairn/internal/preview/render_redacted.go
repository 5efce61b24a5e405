package preview

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/secret/sops"
)

// RenderRedactedManifests renders a release with the real secrets. This verifies that keys can decrypt them and that
// the chart accepts them. The secrets are added to redactor, which the caller must apply to the returned error.
//
// The release is also rendered with dummy values (placeholders) instead of the secrets, which is the public render. A
// template can transform a secret arbitrarily, so a value is shown only if the public render produces it too.
func (w *Workspace) RenderRedactedManifests(
	ctx context.Context, name string, includeCRDs bool, keys *sops.Keys, redactor *redact.Redactor,
) (YAMLOutput, error) {
	publicCluster, publicRelease, err := w.selectRelease(ctx, name)
	if err != nil {
		return YAMLOutput{}, err
	}
	publicCluster.renderReleases(ctx, []*plan.Release{publicRelease})
	publicOutput := publicCluster.outputs[publicRelease]
	decrypted := w.newRevision(w.workTree.tree, func(ctx context.Context, data []byte) ([]byte, error) {
		plaintext, err := keys.Decrypt(ctx, data)
		redactor.Add(plaintext.Secrets...)
		return plaintext.YAML, err
	})
	cluster, err := w.compileCluster(ctx, decrypted, publicCluster.name)
	if err != nil {
		return YAMLOutput{}, err
	}
	if len(cluster.FatalErrors) > 0 {
		return YAMLOutput{}, joinValidationErrors(cluster.FatalErrors)
	}
	release := cluster.findRelease(name)
	output, err := cluster.renderWithSecrets(ctx, release, publicOutput)
	if err != nil {
		return YAMLOutput{}, err
	}
	masker := objectMasker{redactor, publicCluster.catalog, publicOutput.serializeInputs()}
	text, err := masker.formatObjects(output.objects, publicOutput.objects, includeCRDs)
	notes := []string{"values that may derive from a secret are shown as " + redact.Mask}
	if len(release.LiveVars) > 0 || output.UsedLookup {
		notes = append(notes, "rendered without a cluster: live variables are placeholders, and lookup returns no objects")
	}
	return YAMLOutput{text, notes}, err
}

// renderWithSecrets renders the decrypted release with the chart and the APIs of publicOutput.
func (c *compiledCluster) renderWithSecrets(
	ctx context.Context, release *plan.Release, publicOutput *renderOutput,
) (*renderOutput, error) {
	if !isValidRelease(release) {
		return nil, joinValidationErrors(release.ValidationErrors)
	}
	if publicOutput.chart == nil {
		return nil, joinValidationErrors(c.locateRenderError(release, publicOutput))
	}
	request, err := release.BuildRenderRequest(mapLiveVariablesTo(release, placeholder))
	if err != nil {
		return nil, err
	}
	request.Cluster = publicOutput.request.Cluster
	if len(release.LiveVars) > 0 {
		request.PlaceholderPaths = release.ListUnknownValuePaths()
	}
	output := c.renderRequest(ctx, publicOutput.chart, request)
	if output.err == nil {
		return output, nil
	}
	if output.isRendered && release.HasSecrets() {
		output.err = output.maskObjectValues(output.err)
	}
	return nil, errors.Join(ctx.Err(), joinValidationErrors(c.locateRenderError(release, output)))
}

// maskObjectValues masks the values of each object whose name occurs in err. Any of them may derive from a secret.
func (r *renderOutput) maskObjectValues(err error) error {
	message := err.Error()
	for _, rendered := range r.objects {
		if strings.Contains(message, rendered.Name) {
			err = rendered.RedactError(err)
		}
	}
	return err
}

// serializeInputs returns the templates, values, manifests and patches of the render as JSON.
func (r *renderOutput) serializeInputs() string {
	inputs := []any{r.GetTemplates(), r.request.Values, r.request.Manifests, r.request.Patches}
	if r.isFinished() {
		inputs = append(inputs, r.ProcessedChart.Values)
	}
	inputsJSON, _ := json.Marshal(inputs) // Each input is text or was decoded from JSON.
	return string(inputsJSON)
}

// objectMasker compares a render that has the real secrets with the public render, and masks every difference.
type objectMasker struct {
	redactor *redact.Redactor
	catalog  *apiCatalog
	// publicInputs is serializeInputs of the public render.
	publicInputs string
}

// formatObjects returns objects as masked YAML documents.
func (m objectMasker) formatObjects(objects, publicObjects []renderedObject, includeCRDs bool) (string, error) {
	var text strings.Builder
	unmatched := slices.Clone(publicObjects)
	for _, rendered := range objects {
		if rendered.role == roleChartCRD && !includeCRDs {
			continue
		}
		publicContent := map[string]any{
			"apiVersion": m.maskUnlessPublic(rendered.Decode().GetAPIVersion()), "kind": m.maskUnlessPublic(rendered.Kind),
		}
		index := slices.IndexFunc(unmatched, func(public renderedObject) bool {
			return public.sourceFile == rendered.sourceFile && (public.Kind == rendered.Kind || public.hasPlaceholderIdentity())
		})
		if index >= 0 {
			publicContent = m.decodeWithNamespace(unmatched[index])
			unmatched = slices.Delete(unmatched, index, index+1)
		}
		data, err := yaml.Marshal(m.maskValue(m.decodeWithNamespace(rendered), publicContent))
		if err != nil {
			return "", fmt.Errorf("%s contains a value that cannot be encoded as YAML", rendered.sourceFile)
		}
		text.WriteString(documentHeader + rendered.sourceFile + "\n" + string(data))
	}
	return text.String(), nil
}

// decodeWithNamespace keeps the declared namespace if the scope of the object's kind is unknown.
func (m objectMasker) decodeWithNamespace(rendered renderedObject) map[string]any {
	content := rendered.Decode()
	if _, isKnown := m.catalog.kinds[rendered.GroupKind()]; isKnown {
		content.SetNamespace(m.catalog.normalizeKey(rendered.Key).Namespace)
	} else {
		content.SetNamespace(rendered.declaredNamespace)
	}
	return content.Object
}

// maskValue masks the parts of value that differ from publicValue. It may modify value.
func (m objectMasker) maskValue(value, publicValue any) any {
	switch value := value.(type) {
	case map[string]any:
		publicMap, _ := publicValue.(map[string]any)
		masked := map[string]any{}
		for i, key := range slices.Sorted(maps.Keys(value)) {
			maskedKey := key
			if _, isPublic := publicMap[key]; !isPublic && m.maskUnlessPublic(key) != key {
				maskedKey = redact.Mask + strconv.Itoa(i)
			}
			masked[maskedKey] = m.maskValue(value[key], publicMap[key])
		}
		return masked
	case []any:
		publicList, _ := publicValue.([]any)
		publicList = slices.Concat(publicList, make([]any, len(value)))
		for i := range value {
			value[i] = m.maskValue(value[i], publicList[i])
		}
		return value
	case string:
		publicText, _ := publicValue.(string)
		return maskDifferentLines(value, publicText, redact.Mask)
	}
	if value != publicValue {
		return redact.Mask
	}
	return value
}

// maskUnlessPublic returns name if it occurs in m.publicInputs and is not also a secret. Otherwise it returns
// redact.Mask. name is a map key, an apiVersion or a kind.
func (m objectMasker) maskUnlessPublic(name string) string {
	quoted := `"` + name + `"` // The redactor recognizes a very short secret only in quotes.
	if m.redactor.RedactString(quoted) != quoted || !strings.Contains(m.publicInputs, name) {
		return redact.Mask
	}
	return name
}
