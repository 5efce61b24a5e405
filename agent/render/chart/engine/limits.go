package engine

import (
	"fmt"
	"runtime/debug"
	"time"

	"cairn.dev/cairn/agent/retry"
)

const (
	// maxMemoryBudgetBytes limits the total memory of the workers that are rendering. workerPool.recordUsage enforces
	// the budget.
	maxMemoryBudgetBytes = 512 << 20
	// maxOutputBytes protects the parent process, which parses the output. checkOutputSize enforces it. It is far above
	// what fits in a Helm release Secret, which holds 1 MiB after compression.
	maxOutputBytes = 32 << 20
	// maxErrorBytes is the length to which encodeRenderError truncates a message.
	maxErrorBytes = 16 << 10
	// slowLookupLatency is the mean latency that distinguishes a slow API server from a template that calls lookup in
	// an endless loop.
	slowLookupLatency = 100 * time.Millisecond
)

// renderLimits apply to one render. startUsageMonitor, in worker_main.go, enforces MemoryBytes and CPUTime.
type renderLimits struct {
	MemoryBytes int64
	// CPUTime stops an endless loop regardless of the machine's load. Timeout limits the wall-clock time, and
	// workerPool.runAttempt enforces it.
	CPUTime, Timeout time.Duration
}

// getDefaultLimits limits one render to three quarters of the memory budget that all workers share.
func getDefaultLimits() renderLimits {
	return renderLimits{MemoryBytes: getMemoryBudgetBytes() * 3 / 4, CPUTime: 10 * time.Second, Timeout: time.Minute}
}

// getMemoryBudgetBytes leaves at least half of GOMEMLIMIT to the parent. The agent's chart derives
// GOMEMLIMIT from the container's memory limit, which the workers share.
func getMemoryBudgetBytes() int64 {
	return min(maxMemoryBudgetBytes, debug.SetMemoryLimit(-1)/2)
}

// limitError names the limit that a render exceeded. Its text continues a sentence that starts with "chart NAME".
type limitError string

func (e limitError) Error() string {
	return string(e) + "; look for a loop over a huge range, " +
		"a value that grows without bound, or a tpl or template that calls itself"
}

// newTimeoutError returns a transient error if the render spent most of timeout on slow lookups, and a limitError in
// every other case.
func newTimeoutError(timeout time.Duration, lookups *lookupSession) error {
	if lookups.totalLatency > timeout/2 && lookups.totalLatency > time.Duration(lookups.count)*slowLookupLatency {
		return retry.MarkTransient(fmt.Errorf("the API server did not respond to the chart's lookups within %s", timeout))
	}
	return limitError(fmt.Sprintf("did not render within %s", timeout))
}
