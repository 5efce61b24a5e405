package engine

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"syscall"
	"time"
	_ "time/tzdata" // Templates can name a time zone, and a worker starts before packages that import this one.

	kjson "k8s.io/apimachinery/pkg/util/json"
)

const (
	workerEnvVariable = "CAIRN_RENDER_WORKER"
	// maxStackBytes is enough for the 1,000 nested includes that Helm allows.
	maxStackBytes       = 16 << 20
	usageReportInterval = 10 * time.Millisecond
	// Above smallWorkerBytes, a worker collects garbage often regardless of the job's GCPercent, and returns
	// memory to the system after the render.
	smallWorkerBytes     = 48 << 20
	largeWorkerGCPercent = 50
)

// The exit codes of a worker, which newWorkerExitError interprets. The Go runtime exits with 2 after a fatal error,
// such as a stack overflow.
const (
	exitCodeDisconnected = 0
	exitCodeMemoryLimit  = 3
	exitCodeCPULimit     = 4
)

// init turns the process into a worker if workerEnvVariable is set. Doing so here lets every program
// that imports the package, test binaries included, execute itself as a worker.
func init() {
	if os.Getenv(workerEnvVariable) == "" {
		return
	}
	go serveRenderJobs() // The initializing goroutine is locked to its thread, which slows scheduling.
	select {}
}

// parentConnection is the worker's end of the protocol.
type parentConnection struct {
	decoder   *gob.Decoder
	sendMutex sync.Mutex
	encoder   *gob.Encoder
}

// sendMessage exits the process if the parent process has disconnected.
func (c *parentConnection) sendMessage(message workerMessage) {
	c.sendMutex.Lock()
	defer c.sendMutex.Unlock()
	if c.encoder.Encode(message) != nil {
		os.Exit(exitCodeDisconnected)
	}
}

func (c *parentConnection) requestLookup(query lookupQuery) (map[string]any, error) {
	c.sendMessage(workerMessage{Lookup: &query})
	var response lookupResponse
	if c.decoder.Decode(&response) != nil {
		os.Exit(exitCodeDisconnected)
	}
	if response.ObjectJSON == nil {
		return nil, errors.New("the lookup failed")
	}
	var object map[string]any
	err := kjson.Unmarshal(response.ObjectJSON, &object) // Integers become int64, as in a Kubernetes client.
	return object, err
}

// serveRenderJobs renders one job at a time, and exits the process when the parent disconnects.
func serveRenderJobs() {
	signal.Ignore(os.Interrupt, syscall.SIGTERM) // The parent process handles signals to the process group.
	debug.SetMaxStack(maxStackBytes)
	preserveCapabilitiesInDeepCopy()
	parent := &parentConnection{decoder: gob.NewDecoder(os.Stdin), encoder: gob.NewEncoder(os.Stdout)}
	parent.sendMessage(workerMessage{}) // The empty message signals that the worker has started.
	for {
		var job renderJob
		if parent.decoder.Decode(&job) != nil {
			os.Exit(exitCodeDisconnected)
		}
		debug.SetGCPercent(job.GCPercent)
		initialCPUTime := getCPUTime()
		stopMonitor := startUsageMonitor(job.Limits, parent)
		result := job.runRender(parent.requestLookup)
		stopMonitor()
		result.CPUTime = getCPUTime() - initialCPUTime
		parent.sendMessage(workerMessage{Result: result})
		if getMemoryBytes() > smallWorkerBytes {
			debug.FreeOSMemory()
		}
	}
}

// startUsageMonitor exits the process when it exceeds limits, and until then reports its usage to parent.
// It sends no report after stop has returned.
func startUsageMonitor(limits renderLimits, parent *parentConnection) (stop func()) {
	debug.SetMemoryLimit(limits.MemoryBytes * 3 / 4) // Garbage is collected before it can exceed the limit.
	initialCPUTime := getCPUTime()
	stopSignal := make(chan struct{})
	go func() {
		ticker := time.NewTicker(usageReportInterval)
		defer ticker.Stop()
		for {
			select {
			case <-stopSignal:
				return
			case <-ticker.C:
			}
			usage := resourceUsage{MemoryBytes: getMemoryBytes(), CPUTime: getCPUTime() - initialCPUTime}
			switch {
			case usage.MemoryBytes > limits.MemoryBytes:
				os.Exit(exitCodeMemoryLimit)
			case usage.CPUTime > limits.CPUTime:
				os.Exit(exitCodeCPULimit)
			case usage.MemoryBytes > smallWorkerBytes:
				debug.SetGCPercent(largeWorkerGCPercent)
			}
			parent.sendMessage(workerMessage{Usage: &usage})
		}
	}()
	return func() { stopSignal <- struct{}{} }
}

// getMemoryBytes returns the memory that the runtime has mapped and not released. The result includes a large
// allocation whose pages are not written yet, so the monitor detects the allocation before it occupies physical memory.
func getMemoryBytes() int64 {
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() - samples[1].Value.Uint64())
}
