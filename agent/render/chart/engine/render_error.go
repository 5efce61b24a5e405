package engine

import (
	"errors"
	"strings"
)

// FailureReason classifies a RenderError.
type FailureReason int

const (
	// ReasonOther is every failure that has no reason below.
	ReasonOther FailureReason = iota
	// ReasonTemplateSyntax means that a template cannot be parsed. See GetErrorPositions.
	ReasonTemplateSyntax
	// ReasonTemplateExecution means that a template failed during execution. See GetErrorPositions.
	ReasonTemplateExecution
	// ReasonOutputLimit means that the output of all templates together exceeds maxOutputBytes.
	ReasonOutputLimit
	// ReasonKubeVersion means that the chart's kubeVersion excludes the cluster's version.
	ReasonKubeVersion
	// ReasonSchema means that the values violate a values.schema.json.
	ReasonSchema
	// ReasonInvalidOutput means that a template's output is not valid YAML, or not an object.
	ReasonInvalidOutput
	// ReasonPatch means that a patch cannot be applied.
	ReasonPatch
)

// RenderError is a failure of a render. Its fields are exported because a worker process sends it with gob. Message may
// contain a secret, so callers must print the error that Engine.Render returned, which is redacted.
type RenderError struct {
	Reason  FailureReason
	Message string
	// PublicPrefix is the start of Message, such as the location of the error. It depends on no chart value, so it
	// contains no secret. It may be empty.
	PublicPrefix string
	// Template is set for ReasonInvalidOutput. For ReasonOutputLimit, it is the template with the largest output.
	Template string
	// PatchIndex and IsTargetMissing are set for ReasonPatch. PatchIndex is an index into Request.Patches.
	PatchIndex      int
	IsTargetMissing bool
	// ChartName and Violations are set for ReasonSchema. OmittedCount is the number of violations beyond maxViolations.
	ChartName    string
	Violations   []Violation
	OmittedCount int
}

func (e *RenderError) Error() string { return e.Message }

// Violation is one rule of a schema that the values violate. It contains no value.
type Violation struct {
	// Path is the dotted path of the value, or "" for the root.
	Path string
	Rule string
	// ExtraKey is the first key below Path that the schema does not allow, or "".
	ExtraKey string
}

func (v Violation) String() string { return "." + v.Path + " " + v.Rule }

// GetRenderError returns the RenderError that err wraps, or a new RenderError with ReasonOther.
func GetRenderError(err error) RenderError {
	if renderError, ok := errors.AsType[*RenderError](err); ok {
		return *renderError
	}
	return RenderError{Message: err.Error()}
}

// encodeRenderError returns err in the form that a worker sends, with a message of at most maxErrorBytes.
func encodeRenderError(err error) *RenderError {
	encoded := GetRenderError(err)
	encoded.Message = truncateMessage(err.Error())
	encoded.PublicPrefix = truncateMessage(encoded.PublicPrefix)
	if !strings.HasPrefix(encoded.Message, encoded.PublicPrefix) {
		encoded.PublicPrefix = ""
	}
	return &encoded
}

func truncateMessage(message string) string {
	return strings.ToValidUTF8(message[:min(len(message), maxErrorBytes)], "\uFFFD")
}
