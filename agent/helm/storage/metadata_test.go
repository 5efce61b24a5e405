package storage

import (
	"testing"
)

func TestSatisfiesIgnoresOnlyAnEmptyRetryToken(t *testing.T) {
	stored := DesiredRevision{Inputs: Inputs{Values: "v"}, Options: RolloutOptions{Wait: true}, RetryToken: "1"}
	for _, test := range []struct {
		name     string
		modify   func(*DesiredRevision)
		expected bool
	}{
		{"identical", func(*DesiredRevision) {}, true},
		{"empty retry token", func(desired *DesiredRevision) { desired.RetryToken = "" }, true},
		{"different retry token", func(desired *DesiredRevision) { desired.RetryToken = "2" }, false},
		{"different inputs", func(desired *DesiredRevision) { desired.Inputs.Chart = "c" }, false},
		{"different options", func(desired *DesiredRevision) { desired.Options.Wait = false }, false},
	} {
		desired := stored
		test.modify(&desired)
		if actual := stored.Satisfies(desired); actual != test.expected {
			t.Errorf("%s: Satisfies returned %t, expected %t", test.name, actual, test.expected)
		}
	}
}

func TestRollbackErrorReplacesThatOfAnEarlierAttempt(t *testing.T) {
	actual := FailedUpgrade{Cause: "upgrade"}.WithRollbackError("first").WithRollbackError("second").Cause
	if expected := "upgrade; the earlier revision is not ready either: second"; actual != expected {
		t.Errorf("the cause is %q, expected %q", actual, expected)
	}
}
