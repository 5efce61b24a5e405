package helmfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// stateFile is one decoded helmfile, which helmfile's documentation calls a state file. In this type and its
// nested types, OtherKeys holds the YAML keys that have no struct field.
type stateFile struct {
	Releases           []releaseSpec    `yaml:"releases"`
	Repositories       []repositorySpec `yaml:"repositories"`
	HelmDefaults       helmDefaults     `yaml:"helmDefaults"`
	Namespace          string           `yaml:"namespace"`
	KubeContext        string           `yaml:"kubeContext"`
	MissingFileHandler string           `yaml:"missingFileHandler"`
	LockFilePath       string           `yaml:"lockFilePath"`
	Bases              []string         `yaml:"bases"`
	Values             []any            `yaml:"values"`
	Environments       map[string]struct {
		Values, Secrets []any
	} `yaml:"environments"`
	// SubHelmfiles lists the included helmfiles. Each entry is a path or a mapping.
	SubHelmfiles []any `yaml:"helmfiles"`
	// RenderedValues holds the environment's values, including decrypted secrets.
	RenderedValues map[string]any `yaml:"renderedvalues"`
	OtherKeys      map[string]any `yaml:",inline"`

	// path is the path of the original helmfile, even if isBuildOutput is true.
	path string
	// isBuildOutput is true if the state was read from the output of `helmfile build`.
	isBuildOutput bool
}

type helmDefaults struct {
	KubeContext  string `yaml:"kubeContext"`
	Timeout      int
	Wait, Atomic bool
	OtherKeys    map[string]any `yaml:",inline"`
}

// releaseSpec is one entry of a helmfile's releases list.
type releaseSpec struct {
	Name, Namespace, Chart, Version, Condition string

	Installed             *bool
	Needs                 []string
	Values                []any
	Secrets               []any
	Set                   []setEntry
	SetString             []setEntry `yaml:"setString"`
	ValuesPathPrefix      string     `yaml:"valuesPathPrefix"`
	MissingFileHandler    string     `yaml:"missingFileHandler"`
	JSONPatches           []any      `yaml:"jsonPatches"`
	StrategicMergePatches []any      `yaml:"strategicMergePatches"`
	KubeContext           string     `yaml:"kubeContext"`
	Timeout               *int
	Wait, Atomic          *bool
	OtherKeys             map[string]any `yaml:",inline"`
}

// repositorySpec is one chart repository in a helmfile's repositories list.
type repositorySpec struct {
	Name, URL string
	OCI       bool
	OtherKeys map[string]any `yaml:",inline"`
}

// resolvePath interprets a relative path as relative to the helmfile's directory.
func (s *stateFile) resolvePath(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(s.path), path)
}

// importInput holds the decoded input files of an import.
type importInput struct {
	// states comes from Options.File.
	states []*stateFile
	// renderedStates comes from Options.RenderedFile, and is nil if that option is not set.
	renderedStates []*stateFile
	sources        templateSources
}

func readInput(file, renderedFile string) (*importInput, error) {
	states, err := readStateFiles(file)
	if err != nil {
		return nil, err
	}
	sources, err := readTemplateSources(states)
	if err != nil {
		return nil, err
	}
	input := &importInput{states: states, sources: sources}
	if renderedFile == "" {
		if slices.ContainsFunc(states, sources.hasEmbeddedValues) {
			return nil, errors.New(file + " was built with --embed-values, which corrupts SOPS files and can expose secrets; " +
				"run `helmfile build > built.yaml` and `helmfile build --embed-values > rendered.yaml`, " +
				"import built.yaml with --rendered rendered.yaml, and do not commit either file")
		}
		return input, nil
	}
	input.renderedStates, err = readStateFiles(renderedFile)
	if err != nil {
		return nil, err
	}
	if !input.renderedStates[0].isBuildOutput {
		return nil, errors.New(renderedFile + " is not the output of `helmfile build --embed-values`")
	}
	return input, nil
}

// sourceCommentPattern matches the comment that precedes each helmfile in the output of `helmfile build`.
var sourceCommentPattern = regexp.MustCompile(`(?m)^#  Source: (.+?)\r?$`)

// readStateFiles decodes file, which is one helmfile without templates or the output of `helmfile build`.
func readStateFiles(file string) ([]*stateFile, error) {
	if info, err := os.Stat(file); err == nil && info.IsDir() {
		return nil, newBuildRequiredError(file, "is a directory of helmfiles")
	}
	text, err := readTextFile(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	isBuildOutput := sourceCommentPattern.Match(text) && bytes.Contains(text, []byte("\nrenderedvalues:"))
	if !isBuildOutput && hasTemplateAction(text) {
		return nil, newBuildRequiredError(file, "has templates")
	}
	documents, err := parseDocuments(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if isBuildOutput {
		return decodeBuildOutput(file, text, documents)
	}

	merged := &yaml.Node{Kind: yaml.MappingNode}
	for _, document := range documents {
		for i := 0; i < len(document.Content); i += 2 {
			if key := document.Content[i].Value; getField(merged, key) != nil {
				return nil, newBuildRequiredError(file, "has "+sanitizeLine(key)+" in several YAML documents")
			}
		}
		merged.Content = append(merged.Content, document.Content...)
	}
	state := &stateFile{path: file}
	if err := merged.Decode(state); err != nil {
		return nil, fmt.Errorf("%s: %w", file, redactYAMLError(err))
	}
	if key := state.findKeyRequiringBuild(); key != "" {
		return nil, newBuildRequiredError(file, "uses "+key)
	}
	return []*stateFile{state}, nil
}

// newBuildRequiredError returns the error for a helmfile that must be built first. reason follows file in the message.
func newBuildRequiredError(file, reason string) error {
	return fmt.Errorf("%s %s, which only helmfile can evaluate; run `helmfile --file %[1]s build > built.yaml`, "+
		"with your --environment, and import built.yaml", file, reason)
}

func decodeBuildOutput(file string, text []byte, documents []*yaml.Node) ([]*stateFile, error) {
	sourceComments := sourceCommentPattern.FindAllSubmatch(text, -1)
	if len(sourceComments) != len(documents) {
		return nil, errors.New(file + " has a document without a `#  Source:` comment; " +
			"use the unmodified output of `helmfile build`")
	}
	var states []*stateFile
	for i, document := range documents {
		state := &stateFile{path: string(sourceComments[i][1]), isBuildOutput: true}
		if err := document.Decode(state); err != nil {
			return nil, fmt.Errorf("%s: %w", file, redactYAMLError(err))
		}
		states = append(states, state)
	}
	return states, nil
}

// hasTemplateAction reports whether text contains "{{" outside comment lines.
func hasTemplateAction(text []byte) bool {
	for line := range strings.Lines(string(text)) {
		if strings.Contains(line, "{{") && !strings.HasPrefix(strings.TrimSpace(line), "#") {
			return true
		}
	}
	return false
}

// findKeyRequiringBuild returns the alphabetically first key in s that only helmfile can evaluate, or "".
func (s *stateFile) findKeyRequiringBuild() string {
	var keys []string
	if len(s.Bases) > 0 {
		keys = append(keys, "bases")
	}
	if len(s.SubHelmfiles) > 0 {
		keys = append(keys, "helmfiles")
	}
	if s.OtherKeys["defaultInherit"] != nil {
		keys = append(keys, "defaultInherit")
	}
	for _, spec := range s.Releases {
		if spec.Condition != "" {
			keys = append(keys, "condition")
		}
		for key := range spec.OtherKeys {
			if slices.Contains(buildTimeReleaseKeys, key) {
				keys = append(keys, key)
			}
		}
	}
	if len(keys) == 0 {
		return ""
	}
	return slices.Min(keys)
}
