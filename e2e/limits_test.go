package e2e

import (
	"crypto/rand"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/e2e/chartserver"
)

func TestUnboundedTemplateFailsOnlyItsOwnRelease(t *testing.T) {
	env := newTestEnv(t)
	const recursiveTemplate = "{{ tpl (b64dec .Values.loop) . }}"
	env.commitFiles(appChart, newAppRelease("apps/shop", "", ""),
		newChartRelease("apps/recursive", "", recursiveTemplate),
		files{"apps/recursive/values.yaml": "loop: " + encodeBase64(recursiveTemplate)},
		newChartRelease("apps/allocating", "", "# {{ until (int .Values.count) | len }}"),
		files{"apps/allocating/values.yaml": "count: 70000000"},
		newChartRelease("apps/looping", "", "{{ range 9000000000000000000 }}{{ end }}"))
	env.startAgent()
	// On a loaded machine, the loop can take longer than waitTimeout to reach its CPU limit.
	env.waitUntilNoErrorWithin(5*time.Minute, func() error {
		if env.hasAgentExited() {
			t.Fatal("the agent exited, expected it to keep running")
		}
		return checkContains(env.readAgentLog(), `msg="release failed" release=looping`)
	})
	env.waitForReleasePhase("shop", v1alpha1.Ready)
	env.waitForReleasePhase("allocating", v1alpha1.Failed, "memory limit")
	env.waitForReleasePhase("recursive", v1alpha1.Failed, "calls itself")
	env.waitForReleasePhase("looping", v1alpha1.Failed, "loop over a huge range")

	env.commitFiles(newChartRelease("apps/looping", "", newConfigMap("looping", "fixed")))
	env.waitForReleasePhase("looping", v1alpha1.Ready)
	if env.hasAgentExited() {
		t.Error("the agent exited, expected it to keep running")
	}
}

func TestCheckReportsAnUnboundedTemplateAndOtherErrors(t *testing.T) {
	env := newTestEnv(t)
	env.writeFiles(env.mergeFiles([]files{{"cairn.yaml": ""},
		newChartRelease("apps/allocating", "", "# {{ until 70000000 | len }}"),
		newChartRelease("apps/failing", "", `{{ fail "another error" }}`)}))
	env.assertContains(env.runFailingOfflineCommand("check"), "chart allocating exceeds the render memory limit",
		"another error")
}

func TestOversizedRecordIsRejectedBeforeAnyWriteAndHistoryIsBounded(t *testing.T) {
	env := newTestEnv(t)
	randomBytes := make([]byte, 1500<<10)
	_, _ = rand.Read(randomBytes)
	env.commitFiles(newChartRelease("apps/shop", "", newConfigMap("shop", "0")),
		files{"apps/shop/chart/dump.bin": string(randomBytes),
			"apps/shop/chart/crds/w.yaml":         newCRD("Widget", sizeProperty),
			"apps/shop/chart/templates/NOTES.txt": `{{ len (.Files.Glob "*") }}`})
	env.startAgent()
	env.waitForSyncPhase(v1alpha1.Failed, "dump.bin (1500 KiB)", ".helmignore")
	env.assertNotFound("namespace/$ID")
	env.assertNotFound(widgetCRDRef)

	env.deployFiles(files{"apps/shop/chart/.helmignore": "*.bin\n"},
		newChartRelease("apps/blog", "", newConfigMap("blog", "x")),
		files{"apps/blog/chart/read-by-no-template.bin": string(randomBytes)})
	for i := 2; i <= 12; i++ {
		env.deployFiles(newChartRelease("apps/shop", "", newConfigMap("shop", fmt.Sprint(i))))
	}
	if history := env.getHistory("shop"); !strings.HasPrefix(history, "3:superseded") ||
		!strings.HasSuffix(history, "12:deployed") {
		t.Errorf("expected revisions 3 to 12, actual: %s", history)
	}
}

func TestInputOverALimitFailsOnlyItsReleaseAndDriftCorrectionContinues(t *testing.T) {
	env := newTestEnv(t)
	zeros := strings.Repeat("\x00", 4<<20)
	oversizedChart := files{"Chart.yaml": newChartYAML("oversized-archive", "1.0.0")}
	// 26 files of 4 MiB exceed the limit of 100 MiB for a decompressed chart.
	for i := range 26 {
		oversizedChart[fmt.Sprint("zeros", i)] = zeros
	}
	aliases := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	nested := "a: " + strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000)
	tests := map[string]struct{ file, content, cause string }{
		"oversized-values":  {"values.yaml", "a: " + strings.Repeat("x", 16<<20), "16 MiB"},
		"deep":              {"values.yaml", "a: " + strings.Repeat("[", 201) + strings.Repeat("]", 201), "200 levels"},
		"deeper":            {"manifests/deep.yaml", nested, "apps/deeper/manifests/deep.yaml"},
		"defaults":          {"chart/values.yaml", nested, "values.yaml"},
		"rendered":          {"chart/templates/deep.yaml", nested, "deep.yaml"},
		"aliased":           {"values.yaml", aliases, "aliases expanded"},
		"many-nodes":        {"values.yaml", "a: [" + strings.Repeat("1,", 7<<20) + "1]", "too large to parse"},
		"oversized-file":    {"chart/dump.bin", zeros + zeros, "dump.bin"},
		"oversized-archive": {"chart/charts/oversized-archive.tgz", string(chartserver.PackageChart(oversizedChart)), "100 MiB"},
	}
	validReleases := []files{appChart, newAppRelease("apps/shop", "", "")}
	oversizedFiles, revertedFiles := files{}, files{}
	for name, test := range tests {
		validReleases = append(validReleases, newChartRelease("apps/"+name, "", newConfigMap(name, "running")))
		oversizedFiles["apps/"+name+"/"+test.file] = test.content
		revertedFiles["apps/"+name+"/"+test.file] = deletedPath
	}
	env.deployFiles(validReleases...)

	env.commitFiles(oversizedFiles, files{"apps/shop/values.yaml": "message: valid change"})
	env.waitForSyncPhase(v1alpha1.Failed, fmt.Sprint(len(tests), " releases failed"))
	env.assertField("configmap/shop", ".data.value", "valid change")
	for name, test := range tests {
		env.waitForReleasePhase(name, v1alpha1.Failed, test.cause)
		env.deleteObject("configmap/" + name)
		env.waitForField("configmap/"+name, ".data.value", "running")
	}
	// go_memstats_sys_bytes never decreases, so it is the peak memory usage.
	match := regexp.MustCompile(`(?m)^go_memstats_sys_bytes (.*)$`).FindStringSubmatch(env.getMetrics())
	peakBytes, err := strconv.ParseFloat(match[1], 64)
	env.requireNoError(err)
	if peakBytes > 512<<20 {
		t.Errorf("the agent used %.0f MiB, expected at most 512 MiB, half of its pod's memory limit", peakBytes/(1<<20))
	}

	env.deployFiles(revertedFiles)
	for name := range tests {
		env.waitForHistory(name, "1:deployed")
	}
}
