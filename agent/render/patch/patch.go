// Package patch applies strategic merge patches and JSON patches to rendered YAML, with Kustomize's semantics.
package patch

import (
	"errors"
	"fmt"

	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/yaml"
)

// ErrTargetNotFound is the cause of an Error whose patch selects no object.
var ErrTargetNotFound = errors.New("matches no object")

// Patch is a strategic merge patch or a JSON patch.
type Patch struct {
	// Target may be nil for a strategic merge patch, which then selects the object that it names.
	Target *Target
	Patch  string
}

// Target selects the objects to patch. As in Kustomize, an empty field matches every object, and the fields other than
// the selectors are anchored regular expressions.
type Target struct {
	Group, Version, Kind, Name, Namespace, LabelSelector, AnnotationSelector string
}

// Document is one YAML document of a rendered file.
type Document struct {
	File, Text string
	// IsPatched reports that Apply serialized Text from a patched object.
	IsPatched bool
}

// Error reports a patch that is invalid or cannot be applied.
type Error struct {
	// Index is the index of the patch in the argument of Apply.
	Index int
	Cause error
}

func (e *Error) Error() string { return fmt.Sprintf("%s: %v", e.GetPatchName(), e.Cause) }

func (e *Error) Unwrap() error { return e.Cause }

// GetPatchName returns the start of the message, which identifies the patch and contains no rendered value.
func (e *Error) GetPatchName() string { return fmt.Sprintf("patch %d", e.Index+1) }

// SyntaxError reports a document that is not valid YAML. Cause may quote the document, so Error omits it.
type SyntaxError struct {
	File  string
	Cause error
}

func (e *SyntaxError) Error() string { return e.File + " is not valid YAML" }

// parsedDocument is a Document with its objects. A document of kind List has several.
type parsedDocument struct {
	Document
	objects []*resource.Resource
}

// Apply applies patches in order. A document that no patch selects keeps its text. A patched document becomes one
// document for each remaining object. namespace is the namespace of the objects that specify none.
func Apply(documents []Document, patches []Patch, namespace string) ([]Document, error) {
	parsed, err := parseDocuments(documents)
	if err != nil {
		return nil, err
	}
	for index, patch := range patches {
		transformers, err := patch.buildTransformers()
		for _, transformer := range transformers {
			err = errors.Join(err, transformer.transformDocuments(parsed, namespace))
		}
		if err != nil {
			return nil, &Error{Index: index, Cause: err}
		}
	}
	return serializeDocuments(parsed)
}

func parseDocuments(documents []Document) ([]*parsedDocument, error) {
	var parsed []*parsedDocument
	for _, document := range documents {
		// The conversion to JSON keeps the meaning that Kubernetes gives to yes, on and 0644.
		data, err := yaml.YAMLToJSON([]byte(document.Text + "\n"))
		if err != nil {
			return nil, &SyntaxError{File: document.File, Cause: err}
		}
		// A document that Kustomize rejects, such as an object without a name, matches no patch.
		objects, _ := resource.NewFactory(nil).SliceFromBytes(data)
		parsed = append(parsed, &parsedDocument{document, objects})
	}
	return parsed, nil
}

func serializeDocuments(parsed []*parsedDocument) ([]Document, error) {
	var documents []Document
	for _, document := range parsed {
		if !document.IsPatched {
			documents = append(documents, document.Document)
			continue
		}
		for _, object := range document.objects {
			if object.IsNilOrEmpty() {
				continue
			}
			text, err := object.AsYAML()
			if err != nil {
				return nil, fmt.Errorf("%s contains an invalid object after patching", document.File)
			}
			documents = append(documents, Document{File: document.File, Text: string(text), IsPatched: true})
		}
	}
	return documents, nil
}
