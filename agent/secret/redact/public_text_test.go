package redact

import (
	"strings"
	"testing"
)

func TestKeepSharedTextMasksWhatThePublicTextLacks(t *testing.T) {
	for _, testCase := range []struct{ text, publicText, expected string }{
		{"host is required", "host is required", "host is required"},
		{`key "HUNTER2" of ADMIN is weak`, `key "PUBLIC" of OTHER is weak`, `key "[redacted]" of [redacted] is weak`},
		{"bad: two words here", "bad: one here", "bad: [redacted] here"},
		{"bad: [h u n t e r]", "bad: [c a n t o n]", "bad: [redacted]"},
		{"bad: cairn2", "bad: cairnplaceholder", "bad: [redacted]"},
		{"hunter2", "", "[redacted]"},
	} {
		if actual := KeepSharedText(testCase.text, testCase.publicText); actual != testCase.expected {
			t.Errorf("%q with the public text %q: actual %q, expected %q",
				testCase.text, testCase.publicText, actual, testCase.expected)
		}
	}
}

func TestKeepSharedTextMasksTheTailThatItDoesNotCompare(t *testing.T) {
	prefix := strings.Repeat("word ", maxComparedTokens/2)
	if actual := KeepSharedText(prefix+"hunter2", prefix+"public"); actual != prefix+Mask {
		t.Errorf("the result ends in %q, expected %q", actual[len(actual)-20:], Mask)
	}
}
