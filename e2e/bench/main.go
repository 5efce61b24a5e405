// Bench compares Cairn with helmfile, Flux and a baseline, "bare", that makes only the minimum API writes. Each tool
// gets a new control plane and the same releases. Results are appended to a JSON file, from which Bench generates
// Markdown tables and an SVG chart. It requires Linux, because it reads /proc.
//
// The package uses these terms:
//
//   - A tool is one of the compared ways of deploying releases. The flag --contenders selects tools.
//   - A scenario is a workload and a list of steps, such as install and upgrade. Each step is measured separately.
//   - A layout assigns namespaces to releases: one for all releases, or one for each release.
//   - A trial runs one scenario with one tool, size and layout.
//   - A record is the result of one step of one trial.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
)

const environmentHelp = `
Environment:
  CAIRN    the cairn binary to measure; it inherits all environment variables, such as GOGC
  FLUX     a directory that contains source-controller, helm-controller and crds/
  CHART    the directory of the chart to deploy (default: a small built-in chart)
  VALUES   the chart's values file; ` + revisionPlaceholder + ` in it is replaced with a new value in each upgrade

Scenarios:
`

// options holds the flags and environment variables. parseOptions documents them.
type options struct {
	scenarios    []string
	tools        []string
	layouts      []string
	steps        []string
	sizes        []int
	runCount     int
	stepTimeout  time.Duration
	editCount    int
	idleDuration time.Duration
	apiLatency   time.Duration
	podDelay     time.Duration
	fluxArgs     []string
	resultsFile  string
	reportOnly   bool
	svgFile      string
	keepLogs     bool

	cairnBinary    string
	fluxDir        string
	customChartDir string
	valuesFile     string
}

func parseOptions() *options {
	opts := &options{
		cairnBinary:    os.Getenv("CAIRN"),
		fluxDir:        os.Getenv("FLUX"),
		customChartDir: os.Getenv("CHART"),
		valuesFile:     os.Getenv("VALUES"),
	}
	pflag.StringSliceVar(&opts.scenarios, "scenarios", []string{"main"}, "the scenarios to run, from the list below")
	pflag.StringSliceVar(&opts.tools, "contenders", nil,
		"the tools to measure: cairn, bare, helmfile, flux (default: all in the main scenario, otherwise cairn)")
	pflag.StringSliceVar(&opts.layouts, "layouts", nil,
		`the namespace layouts: "one" for all releases, or one for "each" release `+
			"(default: both in the main scenario, otherwise each)")
	pflag.StringSliceVar(&opts.steps, "steps", nil, "the steps to run after install (default: all)")
	pflag.IntSliceVar(&opts.sizes, "sizes", nil, "the workload sizes (default: those listed below for the scenario)")
	pflag.IntVar(&opts.runCount, "runs", 3, "the number of runs to add to the results")
	pflag.DurationVar(&opts.stepTimeout, "timeout", 20*time.Minute, "the timeout of each step")
	pflag.IntVar(&opts.editCount, "edits", 300, "drift scenario: the number of manual edits, at most one per release")
	pflag.DurationVar(&opts.idleDuration, "rest", time.Minute,
		"drift scenario: how long to count the idle agent's API requests")
	pflag.DurationVar(&opts.apiLatency, "delay", 20*time.Millisecond,
		"delay scenario: the latency added to each round trip to the API server")
	pflag.DurationVar(&opts.podDelay, "pod-delay", 30*time.Second,
		"slow-pods scenario: how long a pod takes to become ready")
	pflag.StringArrayVar(&opts.fluxArgs, "flux-arg", nil, "an additional flag for helm-controller; repeatable")
	pflag.StringVar(&opts.resultsFile, "results", "bin/bench.json", "the JSON `file` to which results are appended")
	pflag.BoolVar(&opts.reportOnly, "report", false, "report the existing results without running a benchmark")
	pflag.StringVar(&opts.svgFile, "svg", "", "write a bar chart of the main scenario's durations to this `file`")
	pflag.BoolVar(&opts.keepLogs, "keep", false, "keep the logs of all runs, not only of failed runs")
	pflag.Usage = func() {
		fmt.Fprint(os.Stderr, "Flags:\n", pflag.CommandLine.FlagUsages(), environmentHelp)
		for _, name := range slices.Sorted(maps.Keys(scenarios)) {
			definition := scenarios[name]
			fmt.Fprintf(os.Stderr, "  %-11s %v %s; steps: %s\n",
				name, definition.sizes, definition.sizeUnit, strings.Join(definition.steps, ", "))
		}
	}
	pflag.Parse()
	return opts
}

func main() {
	log.SetFlags(0)
	klog.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := runBenchmark(ctx, parseOptions()); err != nil {
		log.Fatal("bench: ", err)
	}
}

// runBenchmark runs the selected trials, unless opts.reportOnly is set, and then reports all stored results. It
// returns an error if a step of these trials failed.
func runBenchmark(ctx context.Context, opts *options) error {
	records, err := loadRecords(opts.resultsFile)
	if err != nil {
		return err
	}
	previousRecordCount := len(records)
	if !opts.reportOnly {
		trials, err := opts.planTrials()
		if err != nil {
			return err
		}
		for _, params := range trials {
			err := runTrial(ctx, opts, params, func(result record) error {
				log.Print(result)
				records = append(records, result)
				return saveRecords(opts.resultsFile, records)
			})
			if err != nil {
				return err
			}
		}
	}
	report := summarize(records)
	fmt.Print(report.renderMarkdown())
	if opts.svgFile != "" {
		if err := os.WriteFile(opts.svgFile, []byte(report.renderSVG()), 0o644); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(records[previousRecordCount:], func(result record) bool { return result.Error != "" }) {
		return errors.New("some steps failed")
	}
	return nil
}

// planTrials validates the options and returns the trials to run. The trials of different tools are interleaved, so
// that they are exposed to the same background load.
func (o *options) planTrials() ([]trial, error) {
	errs := []error{
		validateChoices("scenario", o.scenarios, slices.Sorted(maps.Keys(scenarios))),
		validateChoices("layout", o.layouts, layoutNames),
	}
	var trials []trial
	var validSteps []string
	for _, name := range o.scenarios {
		definition := scenarios[name]
		validSteps = append(validSteps, definition.steps...)
		validTools := []string{"cairn"}
		if definition.supportsAllTools {
			validTools = slices.DeleteFunc(slices.Clone(toolNames), func(toolName string) bool {
				return toolName == "flux" && o.fluxDir == ""
			})
		}
		defaultTools := []string{"cairn"}
		defaultLayouts := []string{layoutNamespacePerRelease}
		if name == "main" {
			defaultTools = validTools
			defaultLayouts = layoutNames
		}
		errs = append(errs, validateChoices("tool for scenario "+name+" (flux requires $FLUX)", o.tools, validTools))
		for _, size := range selectOrDefault(o.sizes, definition.sizes) {
			if size < 1 {
				return nil, fmt.Errorf("invalid size %d in --sizes: it must be at least 1", size)
			}
			for _, layout := range selectOrDefault(o.layouts, defaultLayouts) {
				for range o.runCount {
					for _, toolName := range selectOrDefault(o.tools, defaultTools) {
						trials = append(trials, trial{Scenario: name, Size: size, Layout: layout, Tool: toolName})
					}
				}
			}
		}
	}
	if o.cairnBinary == "" {
		errs = append(errs, errors.New("$CAIRN is not set: run `make bench`, or set it to the binary to measure"))
	}
	errs = append(errs, validateChoices("step", o.steps, validSteps))
	return trials, errors.Join(errs...)
}

// validateChoices returns an error if a name in selected is not in choices. description is the kind of name, such
// as "layout", for the error message.
func validateChoices(description string, selected, choices []string) error {
	for _, name := range selected {
		if !slices.Contains(choices, name) {
			return fmt.Errorf("%q is not a valid %s: choose from %s", name, description, strings.Join(choices, ", "))
		}
	}
	return nil
}

// selectOrDefault returns selected, or defaults if selected is empty.
func selectOrDefault[T any](selected, defaults []T) []T {
	if len(selected) > 0 {
		return selected
	}
	return defaults
}
