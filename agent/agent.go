// Package agent constructs and runs the agent. agent.go has the start-up of every replica, up to the leader election.
// leader.go connects the leader's controllers to the sinks, which turn events into statuses, logs and metrics.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	ctrlmetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"cairn.dev/cairn/agent/controller/request"
	"cairn.dev/cairn/agent/controller/source"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/lease"
	"cairn.dev/cairn/agent/report/metrics"
	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/server"
	"cairn.dev/cairn/agent/source/git"
)

// These constants configure the retries of a start-up step that fails with a transient error.
const (
	initialRetryDelay = 200 * time.Millisecond
	maxRetryDelay     = 3 * time.Second
	// maxOnceAttemptCount limits the attempts if Config.Once is set. Without that option, they are unlimited.
	maxOnceAttemptCount = 6
	// failuresPerLogLine limits logging to the first of each group of this many consecutive failures.
	failuresPerLogLine = 10
)

// agent holds the components that live as long as the process.
type agent struct {
	config   Config
	inputs   *Inputs
	client   *kube.Client
	redactor *redact.Redactor
	metrics  *metrics.Sink
	poller   *source.Poller
	server   *server.Server
	// signingKey signs Helm revisions. It is generated at start-up. loadSigningKey replaces it with the stored key if
	// the cluster has one.
	signingKey storage.SigningKey
}

// Run runs the agent until ctx is cancelled or, with Config.Once, until the rollout of one commit has finished. A
// process can call it only once, and must exit when it returns: if the Lease was lost, another agent is about to write.
func Run(ctx context.Context, config Config, restConfig *rest.Config, redactor *redact.Redactor) error {
	inputs, err := config.Open(redactor)
	if err != nil {
		return err
	}
	client, err := kube.NewClient(restConfig)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", config.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	a := &agent{
		config:   config,
		inputs:   inputs,
		client:   client,
		redactor: redactor,
		// controller-runtime's registry already has the reconcile, work queue, process and Go runtime metrics.
		metrics:    metrics.NewSink(ctrlmetrics.Registry),
		poller:     source.NewPoller(inputs.Repo, inputs.Compiler, inputs.pollSchedule),
		signingKey: storage.NewSigningKey(),
	}
	a.server = server.Start(ctx, listener, server.Options{
		Metrics:           ctrlmetrics.Registry,
		WebhookSecretFile: config.WebhookSecretFile,
		TriggerPoll:       a.poller.TriggerPoll,
		ForwardPoll:       a.sendPollRequest,
	})
	defer a.server.Close()
	listenAddress := listener.Addr().String()
	slog.Info("starting", "repository", git.RedactURL(config.Repo), "cluster", config.Cluster, "listen", listenAddress)

	err = a.runElection(ctx, restConfig, listenAddress)
	switch {
	case ctx.Err() == nil:
		return err
	case config.Once:
		return errors.New("the agent was stopped before the sync finished")
	default:
		return nil // A termination signal is the normal way to stop.
	}
}

// runElection makes the agent a ready standby, and calls runLeader once it holds the Lease.
func (a *agent) runElection(ctx context.Context, restConfig *rest.Config, listenAddress string) error {
	// The source record (source.Record) stores the repository, path and cluster name that the agent follows. A pod
	// whose flags differ from it must never become ready, or the Deployment would terminate the working pod.
	if err := a.retryTransient(ctx, a.checkSourceRecord); err != nil {
		return err
	}
	a.server.MarkReady()
	if err := a.retryTransient(ctx, a.ensureNamespace); err != nil {
		return err
	}
	identity, err := lease.LoadIdentity(a.inputs.cacheDirectory, listenAddress)
	if err != nil {
		return err
	}
	return lease.Run(ctx, restConfig, a.config.Namespace, identity, a.runLeader)
}

func (a *agent) checkSourceRecord(ctx context.Context) error {
	return a.config.GetSourceRecord().Check(ctx, a.client)
}

func (a *agent) ensureNamespace(ctx context.Context) error {
	_, err := a.client.Get(ctx, kube.Namespaces, "", a.config.Namespace)
	if apierrors.IsNotFound(err) {
		return a.client.EnsureNamespace(ctx, a.config.Namespace)
	}
	return err
}

func (a *agent) sendPollRequest(ctx context.Context) error {
	_, err := request.SendPoll(ctx, a.client, a.config.Namespace)
	return err
}

// retryTransient calls step until it succeeds or returns a permanent error. The context of a failed attempt is
// cancelled, which stops the watches that the attempt started. The successful attempt's context lasts as long as ctx.
func (a *agent) retryTransient(ctx context.Context, step func(context.Context) error) error {
	for failureCount := 1; ; failureCount++ {
		attemptCtx, cancel := context.WithCancel(ctx)
		err := step(attemptCtx)
		if err == nil {
			context.AfterFunc(ctx, cancel)
			return nil
		}
		cancel()
		if !retry.IsTransient(err) || a.config.Once && failureCount == maxOnceAttemptCount {
			return err
		}
		if failureCount%failuresPerLogLine == 1 && ctx.Err() == nil {
			slog.Warn("API server request failed during start-up, retrying", "cause", err)
		}
		if err := retry.Sleep(ctx, retry.ComputeBackoff(err, failureCount, initialRetryDelay, maxRetryDelay)); err != nil {
			return err
		}
	}
}
