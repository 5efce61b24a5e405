// Package server serves the agent's probes, metrics and webhook on one address.
package server

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"cairn.dev/cairn/agent/retry"
	"cairn.dev/cairn/agent/server/webhook"
)

// forwardInterval is the minimum interval between two poll requests from a standby to the leader. The leader is the
// replica that holds the Lease, and every other replica is a standby.
const forwardInterval = 250 * time.Millisecond

// Options configure a Server.
type Options struct {
	// Metrics is served at /metrics.
	Metrics prometheus.Gatherer
	// WebhookSecretFile is the path of the webhook secret. If it is empty, /webhook is not served.
	WebhookSecretFile string
	// TriggerPoll handles a webhook on the leader. It must not block.
	TriggerPoll func()
	// ForwardPoll handles a webhook on a standby, by sending a poll request to the leader.
	ForwardPoll func(context.Context) error
}

// Server is the agent's HTTP server.
type Server struct {
	options           Options
	httpServer        *http.Server
	isReady, isLeader atomic.Bool
	// pendingForward coalesces the webhooks that a standby has not forwarded yet.
	pendingForward chan struct{}
}

// Start serves on listener until Close is called. The Server starts as a standby that is not ready, and forwards
// webhooks until ctx is cancelled.
func Start(ctx context.Context, listener net.Listener, options Options) *Server {
	server := &Server{options: options, pendingForward: make(chan struct{}, 1)}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("GET /readyz", server.serveReadiness)
	mux.Handle("GET /metrics", promhttp.HandlerFor(options.Metrics, promhttp.HandlerOpts{}))
	if options.WebhookSecretFile != "" {
		mux.Handle("/webhook", webhook.NewHandler(options.WebhookSecretFile, server.handleWebhook))
		go server.forwardWebhooks(ctx)
	}
	server.httpServer = &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       2 * time.Minute,
	}
	go func() { _ = server.httpServer.Serve(listener) }() // Serve returns after Close.
	return server
}

// Close closes the listener and all connections.
func (s *Server) Close() error { return s.httpServer.Close() }

// MarkReady makes /readyz succeed.
func (s *Server) MarkReady() { s.isReady.Store(true) }

// MarkLeader makes webhooks trigger a poll in this process.
func (s *Server) MarkLeader() { s.isLeader.Store(true) }

func (s *Server) serveReadiness(response http.ResponseWriter, _ *http.Request) {
	if !s.isReady.Load() {
		http.Error(response, "not ready: waiting for the first response from the API server", http.StatusServiceUnavailable)
	}
}

// handleWebhook is called for each authenticated webhook.
func (s *Server) handleWebhook() {
	if s.isLeader.Load() {
		s.options.TriggerPoll()
		return
	}
	select {
	case s.pendingForward <- struct{}{}:
	default:
	}
}

// forwardWebhooks sends the leader one poll request for the webhooks that a standby has received, at most once per
// forwardInterval. If this process has become the leader meanwhile, it triggers the poll itself.
func (s *Server) forwardWebhooks(ctx context.Context) {
	for retry.Sleep(ctx, forwardInterval) == nil {
		select {
		case <-ctx.Done():
			return
		case <-s.pendingForward:
		}
		if s.isLeader.Load() {
			s.options.TriggerPoll()
		} else if err := s.options.ForwardPoll(ctx); err != nil {
			slog.Warn("cannot forward a webhook to the leader", "cause", err)
		}
	}
}
