package agent

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/controller/recreate"
	"cairn.dev/cairn/agent/controller/request"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/controller/selfupgrade"
	"cairn.dev/cairn/agent/controller/source"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/report"
	"cairn.dev/cairn/agent/report/forge"
	"cairn.dev/cairn/agent/report/kubeevents"
	"cairn.dev/cairn/agent/report/logging"
	"cairn.dev/cairn/agent/report/status"
	"cairn.dev/cairn/agent/source/git"
)

const (
	// firstPollGracePeriod is the maximum time to wait for the first poll before the rollout controller starts. The
	// polled commit may pause a release, and the drift of a paused release must not be corrected.
	firstPollGracePeriod = 3 * time.Second

	// flushTimeout bounds the posting of pending commit statuses at shutdown. It is short, because the next leader
	// posts the remaining ones.
	flushTimeout = 500 * time.Millisecond
	// onceFlushTimeout replaces flushTimeout with Config.Once, where there is no next leader.
	onceFlushTimeout = 30 * time.Second
)

// leader holds the components whose state is read from the cluster: the controllers, and the sinks that consume their
// events (see package report). After an etcd restore, lease.Run calls runLeader again, which constructs a new leader.
type leader struct {
	agent *agent

	logSink       *logging.Sink
	resultWaiter  *resultWaiter
	eventRecorder *kubeevents.Recorder
	// forgeSink is nil unless commit statuses are enabled.
	forgeSink          *forge.Sink
	statusWriter       *status.Writer
	reporter           *report.Reporter
	rolloutController  *rollout.Controller
	selfUpgradePlanner *selfupgrade.Planner

	isSourceRecorded bool
}

// runLeader runs the controllers and the sinks until ctx is cancelled or one of them fails.
func (a *agent) runLeader(ctx context.Context) error {
	a.server.MarkLeader()
	a.metrics.MarkLeader()
	a.poller.Reset()
	l := &leader{agent: a, logSink: logging.NewSink(slog.Default().Handler()), resultWaiter: newResultWaiter()}

	// The first poll must have ended before the next call of runLeader uses the poller.
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	// The log sink stops last, so that it also writes the events of the shutdown.
	logCtx, stopLogSink := context.WithCancel(context.WithoutCancel(ctx))
	defer stopLogSink()
	goroutines.Go(func() { l.logSink.Run(logCtx) })
	ctx, stop := context.WithCancel(ctx)
	defer stop()

	// Another agent may have recorded another source while this one was a standby.
	if err := a.retryTransient(ctx, a.checkSourceRecord); err != nil {
		return err
	}
	// The first fetch runs concurrently with the initial reads of the cluster.
	firstPoll := make(chan source.Result, 1)
	goroutines.Go(func() { firstPoll <- a.poller.Poll(ctx) })
	if err := a.loadSigningKey(ctx); err != nil {
		return err
	}
	if err := a.retryTransient(ctx, l.buildComponents); err != nil {
		return err
	}
	return l.runComponents(ctx, stop, firstPoll)
}

// loadSigningKey replaces a.signingKey with the stored key, or stores a.signingKey if there is none. Until ctx is
// cancelled, it recreates the key's Secret after each deletion.
func (a *agent) loadSigningKey(ctx context.Context) error {
	var stored storage.SigningKey
	err := a.retryTransient(ctx, func(ctx context.Context) (err error) {
		stored, err = storage.EnsureSigningKey(ctx, a.client, a.config.Namespace, a.signingKey)
		return err
	})
	if err != nil {
		return err
	}
	a.signingKey = stored
	go a.recreateOnDeletion(ctx, kube.Secrets, storage.SigningKeySecret, func(ctx context.Context) error {
		_, err := storage.EnsureSigningKey(ctx, a.client, a.config.Namespace, stored)
		return err
	})
	return nil
}

// recreateOnDeletion calls create, with retries, whenever the named object in the agent's namespace is missing.
func (a *agent) recreateOnDeletion(
	ctx context.Context, resource kube.Resource, name string, create func(context.Context) error,
) {
	recreate.OnDeletion(ctx, a.client, resource, a.config.Namespace, name, func(ctx context.Context) error {
		return a.retryTransient(ctx, create)
	})
}

// buildComponents installs the CRDs, reads the cluster, and starts the watches, which last as long as ctx.
func (l *leader) buildComponents(ctx context.Context) error {
	a := l.agent
	if err := apiclient.InstallCRDs(ctx, a.client); err != nil {
		return err
	}
	cache, err := apiclient.StartCache(ctx, a.client, a.config.Namespace)
	if err != nil {
		return err
	}
	l.buildSinks(cache)
	l.rolloutController, err = rollout.Start(ctx, rollout.Options{
		Namespace:  a.config.Namespace,
		Self:       selfupgrade.GetReleaseID(a.config.Namespace),
		SigningKey: a.signingKey,
		Client:     a.client,
		Charts:     a.inputs.charts,
		Redactor:   a.redactor,
		Reporter:   l.reporter,
	})
	if err != nil {
		return err
	}
	l.selfUpgradePlanner = selfupgrade.NewPlanner(a.config.Namespace, l.rolloutController.GetRecordStore(), a.inputs.charts)
	request.WatchOverrides(cache, l.rolloutController.SetOverrides)
	request.WatchPolls(cache, a.poller.RequestPoll)
	return nil
}

// buildSinks constructs l.reporter and the sinks to which it delivers events.
func (l *leader) buildSinks(cache *apiclient.Cache) {
	a := l.agent
	throttle := &report.Throttle{}
	l.eventRecorder = kubeevents.NewRecorder(a.client, cache, throttle, a.config.Namespace)
	// These sinks receive both the reporter's events and the state transitions that the status writer detects.
	transitionSinks := report.Sinks{l.logSink, a.metrics, l.eventRecorder}
	if a.inputs.forge != nil {
		l.forgeSink = a.newForgeSink()
		transitionSinks = append(transitionSinks, l.forgeSink)
	}
	// resultWaiter is last, because it can stop the agent, and the other sinks must have the final event by then.
	transitionSinks = append(transitionSinks, l.resultWaiter)
	l.statusWriter = status.NewWriter(status.Options{
		Client:      a.client,
		Cache:       cache,
		Namespace:   a.config.Namespace,
		Cluster:     a.config.Cluster,
		Repository:  git.RedactURL(a.config.Repo),
		Throttle:    throttle,
		Transitions: transitionSinks,
	})
	allSinks := report.Sinks{transitionSinks, l.statusWriter}
	l.reporter = report.NewReporter(a.redactor, allSinks, l.statusWriter.GetManualEditCutoff())
}

func (a *agent) newForgeSink() *forge.Sink {
	options := forge.Options{
		Client:        a.client,
		Namespace:     a.config.Namespace,
		Forge:         a.inputs.forge,
		ListAncestors: a.poller.ListAncestors,
		GetRef:        func() string { return cmp.Or(a.poller.GetCurrentRef(), a.config.Ref) },
		FlushTimeout:  flushTimeout,
	}
	if a.config.Once {
		options.FlushTimeout = onceFlushTimeout
	}
	return forge.NewSink(options)
}

// runComponents runs the sinks, the poller and the rollout controller, and returns after all have stopped. With
// Config.Once, it calls stop when the rollout of the first commit has finished.
func (l *leader) runComponents(ctx context.Context, stop context.CancelFunc, firstPoll <-chan source.Result) error {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return l.statusWriter.Run(ctx) })
	group.Go(func() error {
		l.eventRecorder.Run(ctx)
		return nil
	})
	if l.forgeSink != nil {
		group.Go(func() error { return l.runForgeSink(ctx) })
	}

	firstPollDelivered := make(chan struct{})
	group.Go(func() error {
		result := <-firstPoll
		if err := l.deliverPollResult(ctx, result); err != nil {
			return err
		}
		close(firstPollDelivered)
		if !l.agent.config.Once {
			return l.agent.poller.Run(ctx, result.Err, l.deliverPollResult)
		}
		if result.Err != nil {
			return result.Err
		}
		defer stop()
		return l.resultWaiter.waitForResult(ctx, l.rolloutController.HasCheckedAllObjects)
	})
	group.Go(func() error {
		select {
		case <-ctx.Done():
			return nil
		case <-firstPollDelivered:
		case <-time.After(firstPollGracePeriod):
		}
		return l.rolloutController.Run(ctx)
	})
	return group.Wait()
}

func (l *leader) runForgeSink(ctx context.Context) error {
	if err := l.agent.retryTransient(ctx, l.forgeSink.LoadCheckpoint); err != nil {
		return err
	}
	l.forgeSink.Run(ctx, l.reporter.ReportCommitStatus)
	return nil
}

// deliverPollResult passes a new commit to the rollout controller, and reports the poll.
func (l *leader) deliverPollResult(ctx context.Context, result source.Result) error {
	if commit := result.Commit; commit != nil {
		// The source (repository, path and cluster name) is recorded when a commit first compiles to a plan, which is
		// before any install. A mistyped source yields no plan, so it is never recorded.
		if commit.Plan != nil && !l.isSourceRecorded {
			if err := l.recordSource(ctx); err != nil {
				return err
			}
		}
		l.selfUpgradePlanner.AddRelease(ctx, commit.Plan)
		l.rolloutController.SetCommit(*commit)
	}
	l.reporter.ReportPoll(result.Response, result.Err)
	return nil
}

// recordSource stores the source.Record. Until ctx is cancelled, it recreates the ConfigMap after each deletion.
func (l *leader) recordSource(ctx context.Context) error {
	a := l.agent
	storeRecord := func(ctx context.Context) error { return a.config.GetSourceRecord().Store(ctx, a.client) }
	if err := a.retryTransient(ctx, storeRecord); err != nil {
		return err
	}
	l.isSourceRecorded = true
	go a.recreateOnDeletion(ctx, kube.ConfigMaps, source.ConfigMapName, storeRecord)
	return nil
}
