package object

import (
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cairn.dev/cairn/agent/secret/redact"
)

const quotedStringPattern = `"(?:[^"\\]|\\.)*"`

var (
	// rejectedValuePattern captures the value in a field error, which the server may have derived or normalized.
	rejectedValuePattern = regexp.MustCompile(`(?:(?:Invalid|Unsupported|Duplicate) value|Not found): (` +
		quotedStringPattern + `|-?\d+)`)
	// rejectedNamePattern matches the errors of the API server and of client-go about an object's name.
	rejectedNamePattern = regexp.MustCompile(`metadata\.(?:name|generateName): Invalid value|invalid resource name`)
	// messageFragmentPattern matches the parts of a message that could be part of a value.
	messageFragmentPattern = regexp.MustCompile(quotedStringPattern + `|[\w+/=-]{6,}`)
	englishWordPattern     = regexp.MustCompile(`^[A-Za-z][a-z]*$`)
	fieldPathPattern       = regexp.MustCompile(`\w+(?:\[\d+\]|\.[\w-]+)+`)
	pathSegmentPattern     = regexp.MustCompile(`[\w-]+`)
	// fixedPhrasePattern matches constant phrases in the API server's messages. They are never masked, even if the
	// object has a value such as "admission".
	fixedPhrasePattern = regexp.MustCompile(`(?:Invalid|Unsupported|Duplicate|Required) value|` +
		`is (?:invalid|forbidden|immutable)|admission webhook|denied (?:the )?request|` +
		`unknown field|field not declared in schema|supported values: "[\w", ./-]*"`)
	// schemaTypes appear in place of the value in the errors of validation rules.
	schemaTypes = []string{"array", "boolean", "integer", "number", "object", "string"}
)

// RedactError masks the object's values in the text of an error about it. The API server may quote any value, and any
// value may be a secret. Masking only the known secrets would miss one that a template transformed, or that this
// process has never decrypted.
//
// Field paths and the reason for the rejection stay readable, as do publicValues. The object's name is masked only if
// the name itself was rejected.
func (r Rendered) RedactError(err error, publicValues ...string) error {
	if err == nil {
		return nil
	}
	message := err.Error()
	content := objectContent{fieldNames: map[string]bool{}}
	content.collectValues(r.Decode().Object, false)
	content.values = append(content.values, r.Namespace)

	publicText := r.getPublicText(err) + "\n" + strings.Join(publicValues, "\n")
	redactor := redact.New()
	candidates := slices.Concat(content.values, content.findQuotedParts(message), findRejectedValues(message))
	for _, value := range candidates {
		if !strings.Contains(publicText, value) {
			redactor.Add(value)
		}
	}
	publicRanges := slices.Concat(fixedPhrasePattern.FindAllStringIndex(message, -1), content.findFieldPaths(message))
	return redact.WrapError(err, redactor.MaskExcept(message, publicRanges))
}

// getPublicText returns the parts of the object's identity that the text of err may show.
func (r Rendered) getPublicText(err error) string {
	parts := []string{r.Kind, strings.ToLower(r.Kind), r.Group + "/" + r.Version}
	if len(validation.IsDNS1123Label(r.Namespace)) == 0 {
		parts = append(parts, r.Namespace)
	}
	if !errors.Is(err, errInvalidName) && !rejectedNamePattern.MatchString(err.Error()) {
		parts = append(parts, r.Name)
	}
	return strings.Join(parts, "\n")
}

// objectContent is the text in an object's body.
type objectContent struct {
	// values holds the strings and the numbers.
	values []string
	// freeFormKeys holds the keys of maps such as labels, which a template can compute too.
	freeFormKeys []string
	fieldNames   map[string]bool
}

func (c *objectContent) collectValues(node any, hasFreeFormKeys bool) {
	switch node := node.(type) {
	case map[string]any:
		for key, value := range node {
			c.fieldNames[key] = true
			if hasFreeFormKeys {
				c.freeFormKeys = append(c.freeFormKeys, key)
			}
			c.collectValues(value, slices.Contains(stringMapFields, key))
		}
	case []any:
		for _, item := range node {
			c.collectValues(item, false)
		}
	case string:
		c.values = append(c.values, node)
	case int64:
		c.values = append(c.values, strconv.FormatInt(node, 10))
	case float64:
		c.values = append(c.values, strconv.FormatFloat(node, 'f', -1, 64))
	}
}

// findQuotedParts returns the fragments of message that occur inside a value or a free-form key. An
// unquoted English word does not count, because it may occur in both by chance.
func (c *objectContent) findQuotedParts(message string) (parts []string) {
	text := strings.Join(slices.Concat(c.values, c.freeFormKeys), "\x00")
	for _, fragment := range messageFragmentPattern.FindAllString(message, -1) {
		part := unquoteIfQuoted(fragment)
		if !englishWordPattern.MatchString(fragment) && strings.Contains(text, part) {
			parts = append(parts, part)
		}
	}
	return parts
}

func findRejectedValues(message string) (values []string) {
	for _, match := range rejectedValuePattern.FindAllStringSubmatch(message, -1) {
		if value := unquoteIfQuoted(match[1]); !slices.Contains(schemaTypes, value) {
			values = append(values, value)
		}
	}
	return values
}

func unquoteIfQuoted(text string) string {
	if unquoted, err := strconv.Unquote(text); err == nil {
		return unquoted
	}
	return text
}

// findFieldPaths returns the index ranges of the field paths in message. Each range ends before the first segment that
// is neither a list index nor a key of the object.
func (c *objectContent) findFieldPaths(message string) (ranges [][]int) {
	for _, path := range fieldPathPattern.FindAllStringIndex(message, -1) {
		start, end := path[0], path[0]
		for _, segment := range pathSegmentPattern.FindAllStringIndex(message[start:path[1]], -1) {
			isIndex := segment[0] > 0 && message[start+segment[0]-1] == '['
			if !isIndex && !c.fieldNames[message[start+segment[0]:start+segment[1]]] {
				break
			}
			end = start + segment[1]
		}
		ranges = append(ranges, []int{start, end})
	}
	return ranges
}

// MaskKeys masks the object's map keys in the field paths in the text of err, because a template can compute a key from
// a secret. It keeps the keys from getPublicKeys, which the chart also renders without secret values. getPublicKeys is
// called only if a key occurs. If its result is empty, err is returned unchanged.
func (r Rendered) MaskKeys(err error, getPublicKeys func() KeySet) error {
	content := objectContent{fieldNames: map[string]bool{}}
	content.collectValues(r.Decode().Object, false)
	message := err.Error()
	redactor := redact.New()
	for key := range content.fieldNames {
		if !strings.Contains(message, "."+key) && !strings.Contains(message, "["+key) {
			continue
		}
		publicKeys := getPublicKeys()
		isPrivate := func(segment string) bool { return !publicKeys[segment] }
		if len(publicKeys) > 0 && slices.ContainsFunc(strings.Split(key, "."), isPrivate) {
			redactor.Add(key)
		}
	}
	return redact.WrapError(err, redactor.MaskExcept(message, nil))
}
