package engine

import "time"

// workerPolicy trades the memory of the workers against the latency of renders.
type workerPolicy struct {
	// backlogThreshold is compared with the backlog, which is the estimated CPU time of all unfinished jobs. At or
	// above the threshold, each job in poolLoad.workerDemand gets its own worker. Below it, each slow job (see
	// poolLoad.slowJobCount) gets its own worker, and the other jobs share one.
	backlogThreshold time.Duration
	// A surplus worker exits after one to two shrinkIntervals.
	shrinkInterval time.Duration
	// gcPercent is a worker's GOGC. startUsageMonitor overrides it once the worker's memory exceeds smallWorkerBytes.
	gcPercent int
}

var (
	// throughputPolicy collects garbage rarely, which offsets the cost of the protocol.
	throughputPolicy = workerPolicy{shrinkInterval: 30 * time.Second, gcPercent: 300}
	lowMemoryPolicy  = workerPolicy{backlogThreshold: 500 * time.Millisecond, shrinkInterval: 2 * time.Second, gcPercent: 50}
)

// MinimizeWorkerMemory makes this process use as few and as small render workers as its load allows.
// It suits a long-running process whose renders overlap with requests to the API server.
func MinimizeWorkerMemory() {
	pool := getSharedPool()
	pool.mutex.Lock()
	defer pool.mutex.Unlock()
	pool.policy = lowMemoryPolicy
}

// PrestartWorker starts a render worker in the background, so that the first render does not wait for one.
func PrestartWorker() {
	pool := getSharedPool()
	// A momentary demand starts a worker, which then stays idle for at least one shrinkInterval.
	pool.addWorkerDemand(1)
	pool.addWorkerDemand(-1)
}

// poolLoad determines how many workers a pool needs.
type poolLoad struct {
	// jobCount is the number of unfinished jobs.
	jobCount int
	// workerDemand is the number of jobs that have a worker, or that hold their semaphore slots (see workerPool) and
	// wait for a worker.
	workerDemand int
	// slowJobCount is the number of jobs that have had a worker for longer than admissionPeriod.
	slowJobCount int
	// meanCPUTime is a moving average over finished renders. Unlike the time spent in the queue, it does
	// not grow on an overloaded machine, where another worker would not help.
	meanCPUTime time.Duration
}

// recordCPUTime gives cpuTime a weight of 1/8, so that a new worker's slower first render has little effect.
func (load *poolLoad) recordCPUTime(cpuTime time.Duration) {
	load.meanCPUTime += (cpuTime - load.meanCPUTime) / 8
}

// getTargetSize returns the number of workers that the pool should have under load.
func (policy workerPolicy) getTargetSize(load poolLoad) int {
	if time.Duration(load.jobCount)*load.meanCPUTime >= policy.backlogThreshold {
		return load.workerDemand
	}
	return min(load.workerDemand, load.slowJobCount+1)
}

func (p *workerPool) updateLoad(update func(*poolLoad)) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	update(&p.load)
	p.resizeLocked()
}

func (p *workerPool) addWorkerDemand(delta int) {
	p.updateLoad(func(load *poolLoad) { load.workerDemand += delta })
}

// startSlowJobTimer counts a render as slow from admissionPeriod until stop is called.
func (p *workerPool) startSlowJobTimer() (stop func()) {
	counted := make(chan struct{})
	timer := time.AfterFunc(admissionPeriod, func() {
		p.updateLoad(func(load *poolLoad) { load.slowJobCount++ })
		close(counted)
	})
	return func() {
		if !timer.Stop() {
			<-counted
			p.updateLoad(func(load *poolLoad) { load.slowJobCount-- })
		}
	}
}

// resizeLocked starts missing workers now, and schedules the removal of surplus workers. A waiting render
// takes whichever worker is idle first, which is usually one that finishes a job.
func (p *workerPool) resizeLocked() {
	targetSize := p.policy.getTargetSize(p.load)
	p.peakTargetSize = max(p.peakTargetSize, targetSize)
	for p.workerCount < targetSize {
		p.workerCount++
		go p.startWorker()
	}
	if p.workerCount > targetSize && !p.isShrinkScheduled {
		p.isShrinkScheduled = true
		time.AfterFunc(p.policy.shrinkInterval, p.stopSurplusWorkers)
	}
}

func (p *workerPool) startWorker() {
	worker, err := startWorkerProcess()
	if err != nil {
		worker = &workerProcess{startErr: err}
	}
	p.idleWorkers <- worker
}

// stopSurplusWorkers stops the workers that were not needed at any time since its last call.
func (p *workerPool) stopSurplusWorkers() {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for range p.workerCount - p.peakTargetSize {
		select {
		case worker := <-p.idleWorkers:
			p.workerCount--
			go worker.terminateProcess()
		default: // The surplus worker is starting or has a job.
		}
	}
	p.peakTargetSize = 0
	p.isShrinkScheduled = false
	p.resizeLocked()
}
