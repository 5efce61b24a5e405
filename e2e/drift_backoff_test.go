package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"
)

func TestRepeatedConflictBacksOffReportsTheFieldManagerAndExpires(t *testing.T) {
	env := newTestEnv(t)
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("contested", "ours"),
		newConfigMap("uncontested", "ours")))
	since := time.Now()
	// The log is used because the status shows each backoff delay only until the next correction.
	env.waitUntil("the agent has backed off twice", func() bool {
		env.patchObject("other-operator", "configmap/contested", `{"data":{"value":"theirs"}}`)
		return strings.Count(env.readAgentLog(), "action=Fighting") >= 2
	})
	env.waitUntilNoError(func() error {
		return env.checkExpandedContains(env.runCLI("status"), "drift (fighting): configmap $ID/contested",
			"by other-operator")
	})
	if writeCount := len(env.listWrites(since)); writeCount > 7 {
		t.Errorf("the agent wrote %d times until its second backoff, expected at most 7", writeCount)
	}
	env.patchObject("kubectl-edit", "configmap/uncontested", `{"data":{"value":"x"}}`)
	env.waitForField("configmap/uncontested", ".data.value", "ours")
	env.waitForField("configmap/contested", ".data.value", "ours")
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status"), absent("fighting")) })
	env.assertContains(env.getMetrics(), "cairn_fights_total{")
}

func TestUpgradeResetsTheConflictBackoff(t *testing.T) {
	env := newTestEnv(t)
	triggerCorrection := func(value string) {
		t.Helper()
		env.patchObject("other-operator", "configmap/contested", `{"data":{"value":"theirs"}}`)
		env.waitForField("configmap/contested", ".data.value", value)
	}
	getConflictMetric := func() string {
		return regexp.MustCompile(`cairn_fights_total\{.*`).FindString(env.getMetrics())
	}
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("contested", "one")))
	env.waitUntil("the conflict metric is reported", func() bool {
		triggerCorrection("one")
		return getConflictMetric() != ""
	})
	env.deployFiles(newManifestRelease("apps/shop", "", newConfigMap("contested", "two")))
	metricBefore := getConflictMetric()
	triggerCorrection("two")
	triggerCorrection("two")
	env.assertContains(getConflictMetric(), metricBefore)
	env.waitUntilNoError(func() error { return checkContains(env.runCLI("status"), absent("fighting")) })
}
