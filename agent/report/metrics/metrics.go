// Package metrics is the report.Sink that maintains the agent's Prometheus metrics.
package metrics

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/report"
)

var allPhases = []v1alpha1.Phase{v1alpha1.Ready, v1alpha1.Progressing, v1alpha1.Waiting, v1alpha1.Failed}

// Sink updates the cairn_* metrics.
type Sink struct {
	// lastSuccessfulPollTime is nil on a standby.
	lastSuccessfulPollTime atomic.Pointer[time.Time]

	isLeader             prometheus.Gauge
	pollFailures         prometheus.Counter
	releaseFailures      prometheus.Counter
	commitToReadySeconds prometheus.Histogram
	releasesByPhase      *prometheus.GaugeVec
	syncPhase            *prometheus.GaugeVec
	driftCorrections     *prometheus.CounterVec
	driftBackoffs        *prometheus.CounterVec
	uncorrectedDrift     *prometheus.CounterVec
}

// NewSink registers the metrics with registerer. It panics if they are already registered.
func NewSink(registerer prometheus.Registerer) *Sink {
	factory := promauto.With(registerer)
	newPhaseGauge := func(name, help string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"phase"})
	}
	newDriftCounter := func(name, help string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{"release", "object", "writer"})
	}
	sink := &Sink{
		isLeader: factory.NewGauge(prometheus.GaugeOpts{
			Name: "cairn_leader",
			Help: "1 on the leader, 0 on a standby.",
		}),
		pollFailures: factory.NewCounter(prometheus.CounterOpts{
			Name: "cairn_poll_failures_total",
			Help: "Number of failed polls of the repository.",
		}),
		releaseFailures: factory.NewCounter(prometheus.CounterOpts{
			Name: "cairn_release_failures_total",
			Help: "Number of times that a release became Failed, or failed with a new cause.",
		}),
		commitToReadySeconds: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "cairn_commit_to_ready_seconds",
			Help:    "Time from the first observation of a commit until it was Ready.",
			Buckets: prometheus.ExponentialBuckets(0.25, 2, 14), // 0.25 s to about 34 minutes
		}),
		releasesByPhase:  newPhaseGauge("cairn_releases", "Number of releases in each phase."),
		syncPhase:        newPhaseGauge("cairn_sync_phase", "1 for the phase of the current commit, 0 for the others."),
		driftCorrections: newDriftCounter("cairn_heals_total", "Number of drift corrections."),
		driftBackoffs: newDriftCounter("cairn_fights_total",
			"Number of times that drift correction backed off, because another field manager keeps changing the object."),
		uncorrectedDrift: newDriftCounter("cairn_unhealed_total",
			"Number of times that drift was only reported, or could not be corrected."),
	}
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "cairn_poll_age_seconds",
		Help: "Time since the last successful poll, or since the agent became the leader. 0 on a standby.",
	}, sink.getPollAgeSeconds)
	return sink
}

func (s *Sink) getPollAgeSeconds() float64 {
	if pollTime := s.lastSuccessfulPollTime.Load(); pollTime != nil {
		return time.Since(*pollTime).Seconds()
	}
	return 0
}

// MarkLeader records that this agent has become the leader.
func (s *Sink) MarkLeader() {
	s.isLeader.Set(1)
	s.lastSuccessfulPollTime.Store(new(time.Now()))
}

// Handle implements report.Sink.
func (s *Sink) Handle(event report.Event) {
	switch event := event.(type) {
	case report.RolloutUpdated:
		s.updatePhases(event)
	case report.PollFinished:
		if event.Error != "" {
			s.pollFailures.Inc()
		} else {
			s.lastSuccessfulPollTime.Store(new(time.Now()))
		}
	case report.CommitReady:
		s.commitToReadySeconds.Observe(event.Duration.Seconds())
	case report.ReleaseFailed:
		s.releaseFailures.Inc()
	case report.DriftDetected:
		finding := event.Finding
		s.getDriftCounter(finding.Action).WithLabelValues(event.Release, finding.Object, finding.FieldManager).Inc()
	case report.ReleaseUninstalled:
		for _, counter := range []*prometheus.CounterVec{s.driftCorrections, s.driftBackoffs, s.uncorrectedDrift} {
			counter.DeletePartialMatch(prometheus.Labels{"release": event.Release})
		}
	}
}

func (s *Sink) updatePhases(event report.RolloutUpdated) {
	if event.Releases != nil {
		releaseCounts := map[v1alpha1.Phase]int{}
		for _, status := range event.Releases {
			releaseCounts[status.Phase]++
		}
		setPhaseGauge(s.releasesByPhase, releaseCounts)
	}
	if event.Sync.Phase != "" {
		setPhaseGauge(s.syncPhase, map[v1alpha1.Phase]int{event.Sync.Phase: 1})
	}
}

func setPhaseGauge(gauge *prometheus.GaugeVec, values map[v1alpha1.Phase]int) {
	for _, phase := range allPhases {
		gauge.WithLabelValues(string(phase)).Set(float64(values[phase]))
	}
}

func (s *Sink) getDriftCounter(action v1alpha1.DriftAction) *prometheus.CounterVec {
	switch action {
	case v1alpha1.DriftActionCorrected:
		return s.driftCorrections
	case v1alpha1.DriftActionBackoff:
		return s.driftBackoffs
	default:
		return s.uncorrectedDrift
	}
}
