package preview

import (
	"cmp"
	"errors"
	"slices"

	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/spec"
)

// Finding is a validation error, or a note about something that could not be validated.
type Finding struct {
	File string `json:"file"`
	// Line is 0 if the finding applies to an entire file or directory.
	Line    int    `json:"line"`
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
	// Clusters lists the clusters to which the finding applies.
	Clusters []string `json:"clusters"`
}

// String returns "file:line: message; fix".
func (f Finding) String() string {
	return spec.ValidationError{File: f.File, Line: f.Line, Message: f.Message, Fix: f.Fix}.Error()
}

// findingSet maps each finding to the clusters to which it applies.
type findingSet map[spec.ValidationError][]string

func (s findingSet) addFindings(clusterName string, findings ...spec.ValidationError) {
	for _, finding := range findings {
		if !slices.Contains(s[finding], clusterName) {
			s[finding] = append(s[finding], clusterName)
		}
	}
}

// listFindings sorts by file and line. The result is never nil.
func (s findingSet) listFindings() []Finding {
	findings := make([]Finding, 0, len(s))
	for finding, clusterNames := range s {
		findings = append(findings, Finding{finding.File, finding.Line, finding.Message, finding.Fix, clusterNames})
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line, cmp.Compare(a.Message, b.Message), cmp.Compare(a.Fix, b.Fix))
	})
	return findings
}

// joinErrors returns an error with one line for each finding, or nil if there are none.
func (s findingSet) joinErrors() error {
	var errs []error
	for _, finding := range s.listFindings() {
		errs = append(errs, errors.New(finding.String()))
	}
	return errors.Join(errs...)
}

func joinValidationErrors(validationErrors []spec.ValidationError) error {
	set := findingSet{}
	set.addFindings("", validationErrors...)
	return set.joinErrors()
}

// newReleaseFinding returns a finding at the line of release.yaml that specifies the chart.
func newReleaseFinding(release *plan.Release, message, fix string) spec.ValidationError {
	return spec.ValidationError{File: release.File, Line: max(release.Chart.Line, 1), Message: message, Fix: fix}
}
