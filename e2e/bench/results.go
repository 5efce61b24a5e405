package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"
)

// record is the result of one step of one trial, as stored in the results file. It has either Metrics or an Error.
type record struct {
	trial
	Step string
	// Build identifies the tool's executables and settings.
	Build string
	// Hardware describes the machine and the control plane's versions.
	Hardware  string
	StartTime time.Time          `json:"At"`
	Error     string             `json:",omitempty"`
	Metrics   map[string]float64 `json:"Figures,omitempty"`
	// Requests counts the requests by verb and resource.
	Requests map[string]int `json:",omitempty"`
}

func (r record) String() string {
	line := fmt.Sprintf("%s %d %s, %s, %s:", r.Scenario, r.Size, r.Layout, r.Tool, r.Step)
	if r.Error != "" {
		return line + " FAILED: " + r.Error
	}
	for _, name := range sortMetricNames(slices.Collect(maps.Keys(r.Metrics))) {
		line += fmt.Sprintf(" %s=%s;", name, formatNumber(r.Metrics[name]))
	}
	return line
}

// loadRecords reads the results file at path. If the file does not exist, it creates the file's directory and returns
// no records.
func loadRecords(path string) (records []record, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, os.MkdirAll(filepath.Dir(path), 0o750)
	}
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(data, &records); err != nil {
		return nil, fmt.Errorf("parse results file %s: %w: choose another file with --results", path, err)
	}
	return records, nil
}

// saveRecords replaces the file at path atomically, so that an interruption cannot lose earlier results.
func saveRecords(path string, records []record) error {
	data, err := json.MarshalIndent(records, "", " ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// benchmarkCase identifies one step of one workload. Tools are compared within a benchmark case.
type benchmarkCase struct {
	scenario string
	chart    string
	size     int
	layout   string
	step     string
}

// summary holds the records of each benchmark case, by tool name.
type summary map[benchmarkCase]map[string]recordList

// recordList holds the repeated measurements of one tool in one benchmark case.
type recordList []record

// summarize groups records by benchmark case and tool. In each group, it keeps only the records that have the same
// build and hardware as the latest one.
func summarize(records []record) summary {
	groups := summary{}
	for _, result := range records {
		key := benchmarkCase{result.Scenario, result.Chart, result.Size, result.Layout, result.Step}
		if groups[key] == nil {
			groups[key] = map[string]recordList{}
		}
		comparableRecords := slices.DeleteFunc(groups[key][result.Tool], func(old record) bool {
			return old.Build != result.Build || old.Hardware != result.Hardware
		})
		groups[key][result.Tool] = append(comparableRecords, result)
	}
	return groups
}

// computeMedian returns the median of metric over the records that have it. Failed records have no metrics.
func (records recordList) computeMedian(metric string) (_ float64, ok bool) {
	var values []float64
	for _, result := range records {
		if value, ok := result.Metrics[metric]; ok {
			values = append(values, value)
		}
	}
	if values == nil {
		return 0, false
	}
	return computeMedian(values), true
}

func (records recordList) countFailures() (count int) {
	for _, result := range records {
		if result.Error != "" {
			count++
		}
	}
	return count
}

func computeMedian(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// computePercentile returns the nearest-rank percentile of values. percent is between 1 and 100.
func computePercentile(values []float64, percent int) float64 {
	rank := (len(values)*percent + 99) / 100 // rounded up; the smallest value has rank 1
	return slices.Sorted(slices.Values(values))[rank-1]
}

// sortMetricNames returns names without duplicates: first the names in commonMetrics, then the others in sorted
// order.
func sortMetricNames(names []string) []string {
	stepSpecificNames := slices.DeleteFunc(slices.Sorted(slices.Values(names)), func(name string) bool {
		return slices.Contains(commonMetrics, name)
	})
	commonNames := slices.DeleteFunc(slices.Clone(commonMetrics), func(name string) bool {
		return !slices.Contains(names, name)
	})
	return append(commonNames, slices.Compact(stepSpecificNames)...)
}

// formatNumber formats value with two decimal places if it is below 10, and one if it is below 100. Larger values
// and integers have no decimal places.
func formatNumber(value float64) string {
	decimals := 2
	if value >= 100 || value == math.Trunc(value) {
		decimals = 0
	} else if value >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
