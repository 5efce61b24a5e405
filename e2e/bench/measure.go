package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"cairn.dev/cairn/e2e/cluster"
)

// Names of the metrics that every step has. Metric names are keys in the results file.
const (
	metricDuration        = "Time, s"
	metricToolCPU         = "CPU, s"
	metricControlPlaneCPU = "Control plane CPU, s"
	metricBenchmarkCPU    = "Benchmark's CPU, s"
	metricRequests        = "API requests"
	metricReleaseWrites   = "Writes to releases"
	metricPeakRSS         = "Peak RSS, MiB"
	metricPeakRSSAnon     = "Peak RssAnon, MiB"
)

const bytesPerMiB = 1 << 20

// cpuScope selects the processes whose CPU time sumCPUSeconds adds up.
type cpuScope int

const (
	excludeExitedChildren cpuScope = iota
	includeExitedChildren
)

// clockTicksPerSecond is the unit of CPU times in /proc (USER_HZ).
const clockTicksPerSecond = 100

var commonMetrics = []string{
	metricDuration,
	metricToolCPU,
	metricControlPlaneCPU,
	metricBenchmarkCPU,
	metricRequests,
	metricReleaseWrites,
	metricPeakRSS,
	metricPeakRSSAnon,
}

// measureStep runs action and stores its metrics in result. Duration and CPU time cover action alone. Requests and
// memory are measured until the system is idle again, so that they include work that the tool defers.
func (r *trialRunner) measureStep(ctx context.Context, action timedFunc, result *record) error {
	r.metrics = map[string]float64{}
	r.collectExtraMetrics = func() error { return nil }
	stopSampling := r.startMemorySampling()
	cpuBefore := r.readCPUMetrics()
	start := time.Now()
	err := action(ctx)
	r.metrics[metricDuration] = time.Since(start).Seconds()
	for name, cpuAfter := range r.readCPUMetrics() {
		r.metrics[name] = cpuAfter - cpuBefore[name]
	}
	if err == nil {
		r.waitForIdle(ctx)
		err = cmp.Or(ctx.Err(), r.collectExtraMetrics())
	}
	if peakMiB, anonMiB := stopSampling(); peakMiB > 0 && r.isMeasuringTool() {
		r.metrics[metricPeakRSS] = peakMiB
		r.metrics[metricPeakRSSAnon] = anonMiB
	}
	if r.Tool == "bare" {
		// The baseline runs inside the benchmark process.
		r.metrics[metricToolCPU] = r.metrics[metricBenchmarkCPU]
		delete(r.metrics, metricBenchmarkCPU)
	}
	if err != nil {
		return err
	}
	requests, err := r.cluster.ListAuditRequests(r.auditUser, start)
	result.Metrics = r.metrics
	result.Requests = map[string]int{}
	result.Metrics[metricRequests] = float64(len(requests))
	result.Metrics[metricReleaseWrites] = 0
	for _, request := range requests {
		result.Requests[classifyRequest(request)]++
		if isReleaseWrite(request) {
			result.Metrics[metricReleaseWrites]++
		}
	}
	return err
}

// isMeasuringTool reports whether the current step measures the deployment tool, as opposed to a cairn CLI command.
func (r *trialRunner) isMeasuringTool() bool { return r.auditUser == toolUser }

// classifyRequest returns the key under which request is counted, which consists of its verb and resource.
func classifyRequest(request cluster.Request) string {
	key := request.Verb + " " + cmp.Or(path.Join(request.Resource, request.Subresource), "discovery")
	if request.DryRun {
		key += " (dry run)"
	}
	return key
}

// isReleaseWrite reports whether request writes an object of a release. It excludes the tool's own lease, statuses,
// events and CRDs.
func isReleaseWrite(request cluster.Request) bool {
	return request.IsWrite() && request.Namespace != toolNamespace &&
		request.Resource != "events" && !strings.HasSuffix(request.Name, ".cairn.dev")
}

// readCPUMetrics returns the cumulative CPU seconds of the tool, the control plane and the benchmark process.
func (r *trialRunner) readCPUMetrics() map[string]float64 {
	toolSeconds := r.timedCommandCPUTime.Seconds()
	if r.isMeasuringTool() {
		toolSeconds += sumCPUSeconds(listProcessTree(r.serverPIDs), includeExitedChildren)
	}
	return map[string]float64{
		metricToolCPU:         toolSeconds,
		metricControlPlaneCPU: sumCPUSeconds(r.controlPlanePIDs, excludeExitedChildren),
		metricBenchmarkCPU:    sumCPUSeconds([]int{os.Getpid()}, excludeExitedChildren),
	}
}

// listProcessTree returns the processes and their running children, such as the agent's render workers.
func listProcessTree(pids []int) []int {
	tree := slices.Clone(pids)
	for _, pid := range pids {
		for _, child := range listChildProcesses(pid) {
			tree = append(tree, child.PID)
		}
	}
	return tree
}

// sumCPUSeconds returns the total CPU time of the processes pids.
func sumCPUSeconds(pids []int, scope cpuScope) (total float64) {
	for _, pid := range pids {
		if process, err := procfs.NewProc(pid); err == nil {
			stat, _ := process.Stat()
			total += stat.CPUTime()
			if scope == includeExitedChildren {
				total += float64(stat.CUTime+stat.CSTime) / clockTicksPerSecond
			}
		}
	}
	return total
}

// waitForIdle waits until the control plane and the tool together use less than maxIdleCores of CPU, or until
// idleTimeout elapses.
func (r *trialRunner) waitForIdle(ctx context.Context) {
	const (
		idleTimeout    = 30 * time.Second
		sampleInterval = 400 * time.Millisecond
		maxIdleCores   = 0.25
	)
	pids := slices.Concat(r.controlPlanePIDs, listProcessTree(r.serverPIDs))
	for range idleTimeout / sampleInterval {
		cpuBefore := sumCPUSeconds(pids, excludeExitedChildren)
		if !sleepWithContext(ctx, sampleInterval) {
			return
		}
		if sumCPUSeconds(pids, excludeExitedChildren)-cpuBefore < maxIdleCores*sampleInterval.Seconds() {
			return
		}
	}
}

// readMemoryUsage returns the sums of VmHWM and of the current RssAnon, in MiB, over the tool's processes and their
// children. A child that runs its parent's executable shares the parent's file-backed pages, so its RssAnon is used
// instead of its VmHWM.
func (r *trialRunner) readMemoryUsage() (peakMiB, anonMiB float64) {
	r.mu.Lock()
	pids := r.serverPIDs
	r.mu.Unlock()
	if timedCommandPID := int(r.timedCommandPID.Load()); timedCommandPID != 0 && r.isMeasuringTool() {
		pids = []int{timedCommandPID}
	}
	for _, pid := range listProcessTree(pids) {
		process, err := procfs.NewProc(pid)
		if err != nil {
			continue
		}
		status, _ := process.NewStatus()
		peakBytes := status.VmHWM
		if runsParentExecutable(process) {
			peakBytes = status.RssAnon
		}
		peakMiB += float64(peakBytes) / bytesPerMiB
		anonMiB += float64(status.RssAnon) / bytesPerMiB
	}
	return peakMiB, anonMiB
}

// runsParentExecutable reports whether process and its parent run the same executable file. It returns false if
// either has exited.
func runsParentExecutable(process procfs.Proc) bool {
	stat, statErr := process.Stat()
	executable, executableErr := os.Stat(fmt.Sprintf("/proc/%d/exe", process.PID))
	parentExecutable, parentErr := os.Stat(fmt.Sprintf("/proc/%d/exe", stat.PPID))
	return errors.Join(statErr, executableErr, parentErr) == nil && os.SameFile(executable, parentExecutable)
}

// startMemorySampling samples memory usage every 250 ms. stop takes a final sample and returns the maximums.
func (r *trialRunner) startMemorySampling() (stop func() (peakMiB, anonMiB float64)) {
	var peakMiB, anonMiB float64
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for running := true; running; {
			running = sleepWithContext(ctx, 250*time.Millisecond)
			samplePeak, sampleAnon := r.readMemoryUsage()
			peakMiB = max(peakMiB, samplePeak)
			anonMiB = max(anonMiB, sampleAnon)
		}
	}()
	return func() (float64, float64) {
		cancel()
		<-done
		return peakMiB, anonMiB
	}
}

func listChildProcesses(parentPID int) procfs.Procs {
	processes, _ := procfs.AllProcs()
	return slices.DeleteFunc(processes, func(process procfs.Proc) bool {
		stat, err := process.Stat()
		return err != nil || stat.PPID != parentPID
	})
}

// inspectHost records the control plane's process IDs, and a description of the hardware and of the control plane's
// versions. It must run while the control plane's processes are the only children of this process.
func (r *trialRunner) inspectHost(ctx context.Context) error {
	procFS, err := procfs.NewDefaultFS()
	if err != nil {
		return fmt.Errorf("the benchmark requires Linux: %w", err)
	}
	for _, child := range listChildProcesses(os.Getpid()) {
		r.controlPlanePIDs = append(r.controlPlanePIDs, child.PID)
	}
	cpus, cpuErr := procFS.CPUInfo()
	memoryInfo, memoryErr := procFS.Meminfo()
	kubernetesVersion, kubernetesErr := r.runUntimedCommand(ctx, "kube-apiserver", "--version")
	etcdVersion, etcdErr := r.runUntimedCommand(ctx, "etcd", "--version")
	if err := errors.Join(cpuErr, memoryErr, kubernetesErr, etcdErr); err != nil {
		return err
	}
	etcdVersion, _, _ = strings.Cut(strings.Replace(etcdVersion, " Version:", "", 1), "\n")
	memoryGiB := *memoryInfo.MemTotal >> 20 // MemTotal is in KiB.
	r.hostDescription = fmt.Sprintf("%d cores of %s, %d GiB, %s, %s", runtime.NumCPU(),
		cmp.Or(cpus[0].ModelName, runtime.GOARCH), memoryGiB, kubernetesVersion, etcdVersion)
	return nil
}

// recordLatencies stores the count, median, 99th percentile and maximum of latencies, which are in milliseconds.
func (r *trialRunner) recordLatencies(latencies []float64) {
	r.metrics["Samples"] = float64(len(latencies))
	r.metrics["p50, ms"] = computeMedian(latencies)
	r.metrics["p99, ms"] = computePercentile(latencies, 99)
	r.metrics["Slowest, ms"] = slices.Max(latencies)
}

func toMilliseconds(duration time.Duration) float64 { return duration.Seconds() * 1000 }
