package engine

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"time"
)

const (
	maxParallelism       = 4
	maxConcurrentRenders = 10
	// admissionPeriod is how long a render counts against the pool's parallelism.
	admissionPeriod = 250 * time.Millisecond
	// expensiveCPUTime is the CPU time after which a render is treated as a possible endless loop.
	expensiveCPUTime = time.Second
)

var (
	errEvicted       = errors.New("the render was evicted")
	errRenderTimeout = errors.New("the render timed out")
)

// getSharedPool returns the pool of this process, whose memory budget all engines share.
var getSharedPool = sync.OnceValue(func() *workerPool {
	return newWorkerPool(getParallelism(), maxConcurrentRenders, getMemoryBudgetBytes())
})

func getParallelism() int { return min(runtime.GOMAXPROCS(0), maxParallelism) }

// workerPool runs renders in reusable child processes. Go can neither stop a goroutine, nor bound its
// memory, nor recover from its stack overflow, and Helm's engine has no hook to interrupt a template.
//
// The first attempt of a render acquires a slot in each of three semaphores:
//
//   - Chart.renderSlots keeps the releases of one large chart from filling the pool on an overloaded machine. The
//     slot is released early if a lookup outlasts admissionPeriod, or once the render is expensive, which means
//     that it has used expensiveCPUTime.
//   - admissionSlots limits the parallelism. The slot is released at most admissionPeriod after the render gets a
//     worker, so that a slow render does not delay other charts.
//   - workerPool.renderSlots limits all first attempts. This "render slot" is held until the attempt ends.
//
// If the pool runs out of render slots, an expensive render is evicted, which kills its worker. If the pool runs out of
// memory, the largest render is evicted. Evicted renders start again one at a time, and are not evicted twice.
type workerPool struct {
	memoryBudgetBytes int64

	// These semaphores limit the recently started renders, all first attempts, and the retries of evicted renders.
	admissionSlots, renderSlots, retrySlot chan struct{}
	// preemptions transfers a render slot. A waiting render sends on it. An expensive render receives, gives up its
	// slot to the sender, and is evicted.
	preemptions chan struct{}
	idleWorkers chan *workerProcess

	mutex  sync.Mutex
	policy workerPolicy
	load   poolLoad
	// workerCount includes starting workers. peakTargetSize is the maximum since the last shrink.
	workerCount, peakTargetSize int
	isShrinkScheduled           bool
	memoryBytesByAttempt        map[*renderAttempt]int64
}

// renderAttempt is one execution of a job.
type renderAttempt struct {
	isRetry bool
	cancel  context.CancelCauseFunc
	// onStart is called when the attempt has a worker.
	onStart func()
	// releaseChartSlot releases the attempt's slot in Chart.renderSlots. It is idempotent.
	releaseChartSlot func()
	// wasPreempted is set once another attempt has taken over the render slot.
	wasPreempted bool
}

func newWorkerPool(parallelism, renderSlotCount int, memoryBudgetBytes int64) *workerPool {
	return &workerPool{
		policy:               throughputPolicy,
		memoryBudgetBytes:    memoryBudgetBytes,
		admissionSlots:       make(chan struct{}, parallelism),
		renderSlots:          make(chan struct{}, renderSlotCount),
		retrySlot:            make(chan struct{}, 1),
		preemptions:          make(chan struct{}),
		idleWorkers:          make(chan *workerProcess, 2*(renderSlotCount+1)), // A preempted render briefly shares its slot.
		memoryBytesByAttempt: map[*renderAttempt]int64{},
	}
}

// runJob returns an error only if there is no result. A template's own error is in the result.
// chartSlots is a semaphore that the renders of one chart share.
func (p *workerPool) runJob(
	ctx context.Context, job *renderJob, lookups *lookupSession, chartSlots chan struct{},
) (*renderResult, error) {
	p.mutex.Lock()
	job.GCPercent = p.policy.gcPercent
	p.mutex.Unlock()
	p.updateLoad(func(load *poolLoad) { load.jobCount++ })
	defer p.updateLoad(func(load *poolLoad) { load.jobCount-- })
	result, err := p.runFirstAttempt(ctx, job, lookups, chartSlots)
	if !errors.Is(err, errEvicted) {
		return result, err
	}
	if err := acquireSlot(ctx, p.retrySlot); err != nil {
		return nil, err
	}
	defer func() { <-p.retrySlot }()
	lookups.resetSession()
	return p.runAttempt(ctx, &renderAttempt{isRetry: true, onStart: func() {}, releaseChartSlot: func() {}}, job, lookups)
}

func acquireSlot(ctx context.Context, semaphore chan<- struct{}) error {
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *workerPool) runFirstAttempt(
	ctx context.Context, job *renderJob, lookups *lookupSession, chartSlots chan struct{},
) (*renderResult, error) {
	if err := acquireSlot(ctx, chartSlots); err != nil {
		return nil, err
	}
	releaseChartSlot := sync.OnceFunc(func() { <-chartSlots })
	defer releaseChartSlot()
	if err := acquireSlot(ctx, p.admissionSlots); err != nil {
		return nil, err
	}
	releaseAdmission := sync.OnceFunc(func() { <-p.admissionSlots })
	defer releaseAdmission()
	select {
	case p.renderSlots <- struct{}{}:
	case p.preemptions <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	attempt := &renderAttempt{
		onStart:          func() { time.AfterFunc(admissionPeriod, releaseAdmission) },
		releaseChartSlot: releaseChartSlot,
	}
	result, err := p.runAttempt(ctx, attempt, job, lookups)
	if !attempt.wasPreempted {
		<-p.renderSlots
	}
	return result, err
}

func (p *workerPool) runAttempt(
	ctx context.Context, attempt *renderAttempt, job *renderJob, lookups *lookupSession,
) (*renderResult, error) {
	p.addWorkerDemand(1)
	var worker *workerProcess
	select {
	case worker = <-p.idleWorkers:
	case <-ctx.Done():
		p.addWorkerDemand(-1)
		return nil, ctx.Err()
	}
	attempt.onStart()
	stopSlowJobTimer := p.startSlowJobTimer()
	attemptCtx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	attempt.cancel = cancel
	timer := time.AfterFunc(job.Limits.Timeout, func() { cancel(errRenderTimeout) })
	defer timer.Stop()
	stopKillOnCancel := context.AfterFunc(attemptCtx, worker.killProcess)

	lookup := lookups.newLookupFunc(attemptCtx)
	serveLookup := func(query lookupQuery) (map[string]any, error) {
		defer time.AfterFunc(admissionPeriod, attempt.releaseChartSlot).Stop()
		return lookup(query)
	}
	result, err := worker.runJob(job, serveLookup, func(usage resourceUsage) {
		if attemptCtx.Err() == nil {
			p.recordUsage(attempt, usage)
		}
	})
	wasKilled := !stopKillOnCancel()
	stopSlowJobTimer()
	if err == nil {
		p.updateLoad(func(load *poolLoad) { load.recordCPUTime(result.CPUTime) })
	}
	p.releaseWorker(attempt, worker, err == nil && !wasKilled)
	switch cause := context.Cause(attemptCtx); {
	case !wasKilled:
		return result, err
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(cause, errRenderTimeout):
		return nil, newTimeoutError(job.Limits.Timeout, lookups)
	default:
		return nil, cause
	}
}

// recordUsage evicts attempt if it is expensive and another render waits for a slot. If it does not evict attempt and
// the pool is over its memory budget, it evicts the largest attempt that is not a retry.
func (p *workerPool) recordUsage(attempt *renderAttempt, usage resourceUsage) {
	if !attempt.isRetry && usage.CPUTime > expensiveCPUTime {
		attempt.releaseChartSlot()
		select {
		case <-p.preemptions:
			attempt.wasPreempted = true
			attempt.cancel(errEvicted)
			return
		default:
		}
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.memoryBytesByAttempt[attempt] = usage.MemoryBytes
	var totalBytes int64
	var largest *renderAttempt
	for candidate, candidateBytes := range p.memoryBytesByAttempt {
		totalBytes += candidateBytes
		if !candidate.isRetry && candidateBytes > p.memoryBytesByAttempt[largest] {
			largest = candidate
		}
	}
	if totalBytes > p.memoryBudgetBytes && largest != nil {
		largest.cancel(errEvicted)
		delete(p.memoryBytesByAttempt, largest)
	}
}

func (p *workerPool) releaseWorker(attempt *renderAttempt, worker *workerProcess, isReusable bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.memoryBytesByAttempt, attempt)
	p.load.workerDemand--
	// Idle workers are outside the memory budget, so their number is limited to the parallelism.
	if isReusable && p.workerCount <= max(p.load.workerDemand+1, cap(p.admissionSlots)) {
		p.idleWorkers <- worker
	} else {
		p.workerCount--
		go worker.terminateProcess()
	}
	p.resizeLocked()
}
