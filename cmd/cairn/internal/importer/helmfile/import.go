// Package helmfile converts a helmfile to releases in a Cairn repository. It runs no external program, does not use
// the network, and decrypts nothing. docs/migrating.md describes how each field is converted.
package helmfile

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation"

	"cairn.dev/cairn/agent/secret/redact"
)

// Options selects the input and the destination of an import.
type Options struct {
	// File is a helmfile without templates, or the output of `helmfile build`.
	File string
	// RenderedFile, if set, is the output of `helmfile build --embed-values`. Only the values of .gotmpl values files
	// are read from it.
	RenderedFile string
	// Dir is the root directory of the repository. It is created if it does not exist.
	Dir string
	// Cluster, if set, restricts the releases to the cluster with this name.
	Cluster string
}

// Result describes a completed import.
type Result struct {
	// Releases lists the directory names of the imported releases, in the order of the helmfile.
	Releases []string
	// CreatedFileCount is the number of new files.
	CreatedFileCount int
	// UpdatedFiles lists the existing release files to which Options.Cluster was added.
	UpdatedFiles []string
	// Diagnostics is sorted by severity.
	Diagnostics []Diagnostic
}

// Severity is the consequence of a Diagnostic for its release.
type Severity int

// The severities, from most to least severe.
const (
	// SeveritySkipped means that the release was not imported.
	SeveritySkipped Severity = iota
	// SeverityPaused means that the release's manifests may differ from the manifests that helmfile renders, so
	// its release.yaml has paused: true.
	SeverityPaused
	// SeverityInfo means that the manifests are not affected.
	SeverityInfo
)

// Diagnostic describes a part of the helmfile that was omitted or changed by the import. It contains no Helm value
// and no control character.
type Diagnostic struct {
	Severity Severity
	// Subject is the name of a release or of a section of the helmfile.
	Subject string
	Message string
}

type diagnosticList []Diagnostic

func (l *diagnosticList) add(severity Severity, subject, format string, args ...any) {
	*l = append(*l, Diagnostic{
		Severity: severity,
		Subject:  sanitizeLine(subject),
		Message:  sanitizeLine(fmt.Sprintf(format, args...)),
	})
}

// sanitizeLine returns text as a single line without control characters.
func sanitizeLine(text string) string {
	const noLengthLimit = 0
	return redact.New().RedactLine(text, noLengthLimit)
}

// Import adds the releases of a helmfile to the repository in options.Dir. It writes nothing unless the resulting
// repository is valid, and it never overwrites existing settings.
func Import(options Options) (*Result, error) {
	if options.Cluster != "" && len(validation.IsDNS1123Label(options.Cluster)) > 0 {
		return nil, fmt.Errorf("%q is not a valid cluster name; use at most 63 lower-case letters, digits and hyphens",
			options.Cluster)
	}
	parsedInput, err := readInput(options.File, options.RenderedFile)
	if err != nil {
		return nil, err
	}
	releases, diagnostics, err := convertReleases(parsedInput)
	if err != nil {
		return nil, err
	}
	if len(releases) == 0 && len(diagnostics) == 0 {
		return nil, fmt.Errorf("%s has no releases; pass a helmfile that defines releases, or the output of `helmfile build`",
			options.File)
	}
	result := &Result{}
	if len(releases) > 0 {
		writer := &repositoryWriter{overlay: newOverlay(options.Dir), cluster: options.Cluster, result: result}
		if err := writer.writeReleases(releases); err != nil {
			return nil, err
		}
	}
	slices.SortStableFunc(diagnostics, func(a, b Diagnostic) int { return cmp.Compare(a.Severity, b.Severity) })
	result.Diagnostics = slices.Compact(diagnostics)
	return result, nil
}
