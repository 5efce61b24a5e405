package main

import (
	"encoding/xml"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"cairn.dev/cairn/e2e/cluster"
)

func newRecord(toolName, build string, duration float64) record {
	return record{
		Scenario: "main", Chart: "a<b 1.0.0", Size: 100, Layout: "one", Tool: toolName,
		Step:     "install",
		Build:    build,
		Hardware: "2 cores",
		Metrics:  map[string]float64{metricDuration: duration},
	}
}

func newFailedRecord(toolName string) record {
	result := newRecord(toolName, "1", 0)
	result.Metrics = nil
	result.Error = "timed out\nafter 1s"
	return result
}

func TestMediansAndPercentiles(t *testing.T) {
	var values []float64
	for i := range 300 {
		values = append(values, float64(300-i))
	}
	actual := []float64{
		computeMedian([]float64{9, 1, 2}),
		computeMedian([]float64{4, 1, 2, 100}),
		computePercentile(values, 99),
		computePercentile([]float64{7, 3}, 99),
		computePercentile([]float64{5}, 50),
	}
	if expected := []float64{2, 3, 297, 7, 5}; !reflect.DeepEqual(actual, expected) {
		t.Errorf("medians and percentiles = %v, expected %v", actual, expected)
	}
}

func TestReportUsesLatestBuildAndExcludesFailuresFromMedians(t *testing.T) {
	results := summarize([]record{
		newRecord("cairn", "old", 50), newRecord("cairn", "new", 1),
		newRecord("cairn", "new", 2), newRecord("cairn", "new", 9),
		newRecord("flux", "1", 8), newFailedRecord("flux"), newRecord("flux", "1", 10),
		newFailedRecord("helmfile"), newRecord("bare", "1", 1),
	})
	report := results.renderMarkdown()
	for _, line := range []string{
		"| Time, s | cairn | bare | helmfile | flux |",
		"| install, 100, one namespace | 2 | 1 (0.50×) | failed | 9 (4.50×) |",
		"| install, 100, one namespace | 3 | 1 | 0, and 1 failed | 2, and 1 failed |",
		"- Failed: helmfile at install, 100, one namespace: `timed out after 1s`",
		"- Hardware: 2 cores",
	} {
		if !strings.Contains(report, "\n"+line+"\n") {
			t.Errorf("expected line %q in:\n%s", line, report)
		}
	}

	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(results.renderSVG()), &chart); err != nil {
		t.Fatal(err)
	}
	// The first rect is the background. The others are the bars of cairn, bare, helmfile and flux.
	const expected = "[{53} {27} {0} {240}]"
	if actual := fmt.Sprint(chart.Bars[1:]); actual != expected {
		t.Errorf("bar widths = %s, expected %s", actual, expected)
	}
}

func TestSaveAndLoadRecordsRoundTrip(t *testing.T) {
	file := filepath.Join(t.TempDir(), "results.json")
	expected := []record{newRecord("cairn", "1", 1.5), newFailedRecord("flux")}
	if err := saveRecords(file, expected); err != nil {
		t.Fatal(err)
	}
	if actual, err := loadRecords(file); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("loadRecords = %v, %v; expected %v", actual, err, expected)
	}
}

func TestCorrectionIsLastSuccessfulWriteBeforeObservation(t *testing.T) {
	const dryRun, persisted = true, false
	newPatchRequest := func(user, name string, startMillis, endMillis int64, code int, isDryRun bool) cluster.Request {
		return cluster.Request{
			User:           user,
			Verb:           "patch",
			Resource:       "deployments",
			Name:           name,
			Code:           code,
			DryRun:         isDryRun,
			ReceivedTime:   time.UnixMilli(startMillis),
			CompletionTime: time.UnixMilli(endMillis),
		}
	}
	requests := []cluster.Request{
		newPatchRequest("admin", "web", 0, 5, http.StatusOK, persisted),
		newPatchRequest(toolUser, "web", 10, 15, http.StatusOK, persisted),
		newPatchRequest(toolUser, "web", 20, 35, http.StatusOK, persisted),
		newPatchRequest(toolUser, "web", 30, 40, http.StatusConflict, persisted),
		newPatchRequest(toolUser, "web", 31, 41, http.StatusOK, dryRun),
		newPatchRequest(toolUser, "other", 32, 42, http.StatusOK, persisted),
		newPatchRequest(toolUser, "web", 90, 95, http.StatusOK, persisted),
	}
	observedTime := time.UnixMilli(34)
	editTime, correctionTime := findEditAndCorrection(requests, "", "web", observedTime)
	if !editTime.Equal(time.UnixMilli(5)) || !correctionTime.Equal(time.UnixMilli(35)) {
		t.Errorf("edit at %d ms and correction at %d ms, expected 5 and 35",
			editTime.UnixMilli(), correctionTime.UnixMilli())
	}
	_, correctionTime = findEditAndCorrection(requests[:1], "", "web", observedTime)
	if !correctionTime.IsZero() {
		t.Errorf("correction time = %v, expected the zero time for a log that contains only an edit", correctionTime)
	}
}

func TestOverlapsRolloutIgnoresOtherReleases(t *testing.T) {
	newSecretWrite := func(releaseName string, startMillis int64) cluster.Request {
		return cluster.Request{
			Verb:           "update",
			Resource:       "secrets",
			Name:           "sh.helm.release.v1." + releaseName + ".v2",
			ReceivedTime:   time.UnixMilli(startMillis),
			CompletionTime: time.UnixMilli(startMillis + 1),
		}
	}
	requests := []cluster.Request{
		newSecretWrite("app10", 0),
		newSecretWrite("app1", 100),
		newSecretWrite("app1", 200),
		newSecretWrite("app10", 300),
	}
	for startMillis, expected := range map[int64]bool{10: false, 95: true, 150: true, 195: true, 250: false} {
		actual := overlapsRollout(requests, "", "app1", time.UnixMilli(startMillis), time.UnixMilli(startMillis+10))
		if actual != expected {
			t.Errorf("overlapsRollout for the interval starting at %d ms = %t, expected %t", startMillis, actual, expected)
		}
	}
}

func TestLoadRecordsReadsStoredKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "results.json")
	const content = `[{"Contender": "flux", "At": "2026-01-02T03:04:05Z", "Figures": {"Time, s": 1.5}}]`
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	expected := []record{{
		Tool:      "flux",
		StartTime: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		Metrics:   map[string]float64{metricDuration: 1.5},
	}}
	if actual, err := loadRecords(path); err != nil || !reflect.DeepEqual(actual, expected) {
		t.Errorf("loadRecords = %v, %v; expected %v", actual, err, expected)
	}
}
