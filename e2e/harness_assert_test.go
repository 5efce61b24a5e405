package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// waitTimeout bounds each wait. Only a failing test reaches it.
const waitTimeout = 45 * time.Second

func (env *testEnv) requireNoError(err error) {
	env.Helper()
	if err != nil {
		env.Fatal(err)
	}
}

// waitUntilNoError polls check until it returns nil. After waitTimeout, it fails the test with the last error.
func (env *testEnv) waitUntilNoError(check func() error) {
	env.Helper()
	env.waitUntilNoErrorWithin(waitTimeout, check)
}

// waitUntilNoErrorWithin is waitUntilNoError for a condition that can take longer than waitTimeout.
func (env *testEnv) waitUntilNoErrorWithin(timeout time.Duration, check func() error) {
	env.Helper()
	deadline := time.Now().Add(timeout)
	for interval := 20 * time.Millisecond; ; interval = min(interval*3/2, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			env.Fatal(err)
		}
		time.Sleep(interval)
	}
}

// waitUntil polls condition until it returns true. description names the condition in the failure message.
func (env *testEnv) waitUntil(description string, condition func() bool) {
	env.Helper()
	env.waitUntilNoError(func() error {
		if !condition() {
			return errors.New("timed out waiting until " + description)
		}
		return nil
	})
}

// checkContains returns an error unless text contains every substring. A substring that is wrapped in absent
// must not occur instead.
func checkContains(text string, substrings ...string) error {
	for _, substring := range substrings {
		needle, isNegated := strings.CutPrefix(substring, absentPrefix)
		if strings.Contains(text, needle) == isNegated {
			return fmt.Errorf("expected %q in: %s", substring, cmp.Or(text, "(nothing)"))
		}
	}
	return nil
}

// checkExpandedContains is checkContains with $ID expanded in substrings.
func (env *testEnv) checkExpandedContains(text string, substrings ...string) error {
	for _, substring := range substrings {
		if err := checkContains(text, env.expandID(substring)); err != nil {
			return err
		}
	}
	return nil
}

func (env *testEnv) assertContains(text string, substrings ...string) {
	env.Helper()
	env.requireNoError(env.checkExpandedContains(text, substrings...))
}

const absentPrefix = "!"

// absent marks an expected substring as one that the text must not contain.
func absent(substring string) string { return absentPrefix + substring }
