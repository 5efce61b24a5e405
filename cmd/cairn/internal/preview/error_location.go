package preview

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	yamlv2 "go.yaml.in/yaml/v2"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/spec"
)

// locateRenderError converts output.err to validation errors, each at the file and line that most likely needs the fix.
func (c *compiledCluster) locateRenderError(release *plan.Release, output *renderOutput) []spec.ValidationError {
	if validationError, ok := errors.AsType[spec.ValidationError](output.err); ok {
		return []spec.ValidationError{validationError}
	}
	finding := newReleaseFinding(release, output.err.Error(), "")
	failure := engine.GetRenderError(output.err)
	positions := engine.GetErrorPositions(output.err)
	switch {
	// The chart failed to load.
	case output.chart == nil:
		if retry.IsTransient(output.err) {
			finding.Fix = "check the address and the network, and try again"
		}
	case failure.Reason == engine.ReasonPatch:
		finding.Line = release.Patches[failure.PatchIndex].Line
	case failure.Reason == engine.ReasonSchema:
		return c.locateSchemaViolations(release, failure)
	case failure.Reason == engine.ReasonKubeVersion:
		finding.Fix = "set --kube-version to the cluster's version, or use another version of the chart"
	case failure.Reason == engine.ReasonInvalidOutput:
		line := estimateTemplateLine(output.GetTemplates()[failure.Template], output.InvalidOutput.Data)
		finding.Fix = fmt.Sprintf("check the indentation and quotes near line %d of the template", line)
		c.setTemplateLocation(&finding, release, engine.Position{Template: failure.Template, Line: line})
	case len(positions) > 0:
		finding.Fix = "correct the template, or the values of release " + release.Name
		for _, position := range positions { // The innermost position in the repository takes precedence.
			c.setTemplateLocation(&finding, release, position)
		}
	case output.invalidObject != nil:
		finding = c.newObjectFinding(release, output, *output.invalidObject, finding.Message, "")
	case output.failedTemplate != "":
		c.setTemplateLocation(&finding, release, engine.Position{Template: output.failedTemplate, Line: 1})
	}
	return []spec.ValidationError{finding}
}

// setTemplateLocation sets the file and line of finding to position, if that template is a file in the repository.
func (c *compiledCluster) setTemplateLocation(finding *spec.ValidationError, release *plan.Release, position engine.Position) {
	_, pathInChart, ok := strings.Cut(position.Template, "/")
	if !ok || release.Chart.Path == "" {
		return
	}
	if _, file, err := c.revision.tree.Stat(path.Join(release.Chart.Path, pathInChart)); err == nil {
		finding.File = file
		finding.Line = position.Line
	}
}

// newObjectFinding returns a finding at the manifest or template that declares rendered. If that file is not in the
// repository, the finding is in release.yaml.
func (c *compiledCluster) newObjectFinding(
	release *plan.Release, output *renderOutput, rendered renderedObject, message, fix string,
) spec.ValidationError {
	inputs, _ := release.BuildInputs(mapLiveVariablesTo(release, placeholder)) // The same call succeeded for the render.
	for _, manifest := range inputs.Manifests {
		key := kube.GetKey(&unstructured.Unstructured{Object: manifest.Object})
		if key.GroupKind() == rendered.GroupKind() && key.Name == rendered.Name {
			return spec.ValidationError{File: manifest.File, Line: manifest.Line, Message: message, Fix: fix}
		}
	}
	lines := strings.Split(output.GetTemplates()[rendered.sourceFile], "\n")
	kindIndex := slices.IndexFunc(lines, func(line string) bool { return strings.TrimSpace(line) == "kind: "+rendered.Kind })
	finding := newReleaseFinding(release, message, fix)
	c.setTemplateLocation(&finding, release, engine.Position{Template: rendered.sourceFile, Line: max(kindIndex+1, 1)})
	if finding.File == release.File {
		finding.Message += " (in " + rendered.sourceFile + ")"
	}
	return finding
}

// locateSchemaViolations returns one finding for each violation of the chart's values schema. The finding is in the
// values file that set the value.
func (c *compiledCluster) locateSchemaViolations(release *plan.Release, failure engine.RenderError) []spec.ValidationError {
	filesByValuePath, _ := release.GetValueSources(mapLiveVariablesTo(release, placeholder))
	var findings []spec.ValidationError
	for index, violation := range failure.Violations {
		message := fmt.Sprintf("the values do not match the schema of chart %s: %s %s",
			failure.ChartName, cmp.Or(violation.Path, "the top level"), violation.Rule)
		if index == len(failure.Violations)-1 && failure.OmittedCount > 0 {
			message += fmt.Sprintf("; and %d more", failure.OmittedCount)
		}
		finding := newReleaseFinding(release, message, "correct the values of release "+release.Name)
		valuePath := violation.Path
		if violation.ExtraKey != "" {
			valuePath = strings.TrimPrefix(valuePath+"."+violation.ExtraKey, ".")
		}
		if file, ok := findValuesFile(filesByValuePath, valuePath); ok {
			finding.File = file
			finding.Line = c.findValueLine(file, valuePath)
		}
		findings = append(findings, finding)
	}
	return findings
}

// findValuesFile returns the file that sets the value at valuePath, one of its ancestors or one of its descendants.
func findValuesFile(filesByValuePath map[string]string, valuePath string) (string, bool) {
	for _, escapedPath := range slices.Sorted(maps.Keys(filesByValuePath)) {
		leafPath := strings.ReplaceAll(escapedPath, `\.`, ".")
		if strings.HasPrefix(leafPath+".", valuePath+".") || strings.HasPrefix(valuePath, leafPath+".") {
			return filesByValuePath[escapedPath], true
		}
	}
	return "", false
}

// findValueLine returns the line of valuePath in file, or of its deepest ancestor that exists.
func (c *compiledCluster) findValueLine(file, valuePath string) int {
	data, _ := c.revision.tree.ReadFile(file)
	var document yaml.Node
	if yaml.Unmarshal(data, &document) != nil || len(document.Content) == 0 {
		return 1
	}
	return findNodeLine(document.Content[0], valuePath+".", 1)
}

// findNodeLine returns the line of the deepest key of valuePath that exists in node. Every key in valuePath ends with a
// dot. It returns defaultLine if node lacks the first key.
func findNodeLine(node *yaml.Node, valuePath string, defaultLine int) int {
	for i, child := range node.Content {
		key, value := strconv.Itoa(i), child
		if node.Kind == yaml.MappingNode {
			if i%2 == 1 { // Keys and values alternate.
				continue
			}
			key, value = child.Value, node.Content[i+1]
		}
		if remainingPath, ok := strings.CutPrefix(valuePath, key+"."); ok {
			return findNodeLine(value, remainingPath, child.Line)
		}
	}
	return defaultLine
}

// estimateTemplateLine returns the line of template that probably produced the first YAML syntax error in output. It
// matches the lines of the two texts by their YAML keys, which rendering rarely changes.
func estimateTemplateLine(template string, output []byte) int {
	decoder := yamlv2.NewDecoder(bytes.NewReader(output))
	var err error
	for err == nil {
		err = decoder.Decode(new(any))
	}
	errorLine, ok := engine.GetYAMLErrorLine(err)
	if !ok {
		return 1
	}
	errorIndex := errorLine - 1
	templateKeys := listLineKeys(template)
	matcher := difflib.NewMatcherWithJunk(listLineKeys(string(output)), templateKeys, false, nil)
	for _, operation := range matcher.GetOpCodes() {
		if operation.I1 <= errorIndex && errorIndex < operation.I2 {
			return max(min(operation.J1+errorIndex-operation.I1+1, operation.J2), 1)
		}
	}
	return max(len(templateKeys), 1)
}

// listLineKeys returns each line of text up to its first colon.
func listLineKeys(text string) []string {
	var keys []string
	for line := range strings.Lines(text) {
		key, _, _ := strings.Cut(strings.TrimRight(line, "\r\n"), ":")
		keys = append(keys, key)
	}
	return keys
}
