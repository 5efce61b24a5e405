package preview

import (
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"sigs.k8s.io/yaml"

	"cairn.dev/cairn/agent/kube"
)

const (
	contextLineCount = 3
	// equalTag is the tag of a difflib.OpCode for unchanged lines.
	equalTag = 'e'

	secretMask        = "(hidden)"
	changedSecretMask = "(hidden, changed)"
	// lastAppliedAnnotation contains a copy of the entire object in a manifest that was exported from a cluster.
	lastAppliedAnnotation = "kubectl.kubernetes.io/last-applied-configuration"
)

// comparedObject is an object in the form that is compared.
type comparedObject struct {
	renderedObject
	// content is the decoded body. The data of a Secret is decoded from base64.
	content map[string]any
}

func newComparedObject(rendered renderedObject) comparedObject {
	content := rendered.Decode().Object
	if rendered.Is(kube.Secrets) {
		kube.MapLeaves(content["data"], func(leaf any) any {
			text, _ := leaf.(string)
			if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
				return string(decoded)
			}
			return leaf
		})
	}
	return comparedObject{rendered, content}
}

// objectPair is one object before and after the change. One of the two may be nil.
type objectPair struct{ before, after *comparedObject }

func (p objectPair) getAfterOrBefore() *comparedObject {
	if p.after != nil {
		return p.after
	}
	return p.before
}

func (p objectPair) isChanged() bool {
	return p.before == nil || p.after == nil || !reflect.DeepEqual(p.before.content, p.after.content)
}

// matchObjects pairs objects by key. A Helm hook is matched only with a hook, because it may have the name of another
// object. Objects with equal keys are matched in order. Keys can be equal if their names contain randomMask, or a dummy
// value that replaces a secret or cluster data.
func matchObjects(before, after []comparedObject) []objectPair {
	type identity struct {
		kube.Key
		isHook bool
	}
	var pairs []objectPair
	unmatchedIndexes := map[identity][]int{}
	for i, compared := range after {
		id := identity{compared.Key, compared.role == roleHook}
		unmatchedIndexes[id] = append(unmatchedIndexes[id], i)
		pairs = append(pairs, objectPair{after: &after[i]})
	}
	for i, compared := range before {
		id := identity{compared.Key, compared.role == roleHook}
		if indexes := unmatchedIndexes[id]; len(indexes) > 0 {
			pairs[indexes[0]].before = &before[i]
			unmatchedIndexes[id] = indexes[1:]
		} else {
			pairs = append(pairs, objectPair{before: &before[i]})
		}
	}
	return pairs
}

// buildDiff returns the diff of the pair. It omits the lines of a removed object and of an added CRD.
func (p objectPair) buildDiff(title string) ObjectDiff {
	switch {
	case p.after == nil:
		return ObjectDiff{Title: title, Action: ActionRemoved}
	case p.before == nil && p.after.Is(kube.CRDs):
		return ObjectDiff{Title: title, Action: ActionAdded}
	case p.before == nil:
		return ObjectDiff{title, ActionAdded, appendWithPrefix(nil, "+ ", p.after.formatLines(nil))}
	}
	return ObjectDiff{title, ActionChanged, formatUnifiedDiff(p.before.formatLines(nil), p.after.formatLines(p.before))}
}

// formatLines returns the object as YAML. For the values of a Secret, it shows only whether they differ from the values
// in previous, which may be nil.
func (o *comparedObject) formatLines(previous *comparedObject) []string {
	content := o.content
	if o.Is(kube.Secrets) {
		content = maskSecret(content, previous)
	}
	text, _ := yaml.Marshal(content) // The content was decoded from JSON.
	lines := strings.Split(strings.TrimSuffix(string(text), "\n"), "\n")
	for i, line := range lines {
		lines[i] = escapeControlCharacters(line)
	}
	return lines
}

// maskSecret returns a masked copy of secret.
func maskSecret(secret map[string]any, previous *comparedObject) map[string]any {
	masked := maps.Clone(secret)
	for _, field := range []string{"data", "stringData"} {
		if secret[field] == nil {
			continue
		}
		values, _ := secret[field].(map[string]any)
		maskedValues := map[string]any{}
		for key, value := range values {
			maskedValues[key] = secretMask
			if previous == nil {
				continue
			}
			oldValue := kube.NestedField(previous.content, field, key)
			if oldValue != nil && !reflect.DeepEqual(oldValue, value) {
				maskedValues[key] = changedSecretMask
			}
		}
		masked[field] = maskedValues
	}
	annotations, _ := kube.NestedField(secret, "metadata", "annotations").(map[string]any)
	if annotations[lastAppliedAnnotation] != nil {
		annotations = maps.Clone(annotations)
		annotations[lastAppliedAnnotation] = secretMask
		metadata := maps.Clone(secret["metadata"].(map[string]any))
		metadata["annotations"] = annotations
		masked["metadata"] = metadata
	}
	return masked
}

// formatUnifiedDiff compares lines of YAML. A hunk header has the field path of the first change instead of line
// numbers.
func formatUnifiedDiff(before, after []string) []string {
	var lines []string
	for _, hunk := range difflib.NewMatcher(before, after).GetGroupedOpCodes(contextLineCount) {
		firstChange := hunk[slices.IndexFunc(hunk, func(operation difflib.OpCode) bool { return operation.Tag != equalTag })]
		if addsLines := firstChange.J1 < firstChange.J2; addsLines {
			lines = append(lines, "@@ "+getParentPath(after, firstChange.J1)+" @@")
		} else {
			lines = append(lines, "@@ "+getParentPath(before, firstChange.I1)+" @@")
		}
		for _, operation := range hunk {
			if operation.Tag == equalTag {
				lines = appendWithPrefix(lines, "  ", before[operation.I1:operation.I2])
			} else {
				lines = appendWithPrefix(lines, "- ", before[operation.I1:operation.I2])
				lines = appendWithPrefix(lines, "+ ", after[operation.J1:operation.J2])
			}
		}
	}
	return lines
}

func appendWithPrefix(lines []string, prefix string, addedLines []string) []string {
	for _, line := range addedLines {
		lines = append(lines, prefix+line)
	}
	return lines
}

// getParentPath returns the dotted path of the keys that enclose lines[index].
func getParentPath(lines []string, index int) string {
	getIndent := func(line string) int { return len(line) - len(strings.TrimLeft(line, " -")) }
	var keys []string
	childIndent := getIndent(lines[index])
	for ; index >= 0 && childIndent > 0; index-- {
		indent := getIndent(lines[index])
		if key, _, isKey := strings.Cut(lines[index][indent:], ":"); isKey && indent < childIndent {
			keys = append(keys, key)
			childIndent = indent
		}
	}
	slices.Reverse(keys)
	return "." + strings.Join(keys, ".")
}
