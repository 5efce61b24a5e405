package action

import (
	"cmp"
	"context"
	"fmt"
	"runtime"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/secret/redact"
)

// Engine runs actions on releases. It is safe for concurrent use, but the caller must not run two actions on the same
// release at the same time.
type Engine struct {
	// Store holds the records of the releases.
	Store *storage.Store

	cluster  *informer.Cluster
	writer   *apply.Writer
	renderer Renderer
	redactor *redact.Redactor

	// An operation holds a concurrency slot except while it waits (see operation.waitWithoutSlot). It acquires its
	// first slot from the semaphore initialSlots. After a wait it acquires one from reacquireSlots, so that it does not
	// queue behind the operations that have not started yet.
	initialSlots, reacquireSlots chan struct{}
	renderSemaphore              renderSemaphore
}

// slotCount is the capacity of each pool of concurrency slots.
const slotCount = 16

// Renderer loads and renders charts. It must be safe for concurrent use.
type Renderer interface {
	// Load returns the chart at source, with its dependencies. The Engine retries a transient error.
	Load(ctx context.Context, source *chart.Source) (*chart.Chart, error)
	// Render renders a chart. If the templates fail, it may return a partial result together with the error.
	Render(ctx context.Context, loaded *chart.Chart, request engine.Request) (*engine.Rendered, error)
}

// NewEngine returns an Engine that keeps its records in store.
func NewEngine(
	store *storage.Store, cluster *informer.Cluster, writer *apply.Writer, renderer Renderer, redactor *redact.Redactor,
) *Engine {
	return &Engine{
		Store:           store,
		cluster:         cluster,
		writer:          writer,
		renderer:        renderer,
		redactor:        redactor,
		initialSlots:    make(chan struct{}, slotCount),
		reacquireSlots:  make(chan struct{}, slotCount),
		renderSemaphore: make(renderSemaphore, runtime.GOMAXPROCS(0)),
	}
}

// runOperation calls action with a new operation that holds a concurrency slot. It returns a panic as an error.
func (e *Engine) runOperation(ctx context.Context, request Request, action func(*operation) error) (err error) {
	op := &operation{
		engine:  e,
		request: request,
		store:   e.Store,
		cluster: e.cluster,
		client:  cmp.Or(request.Client, e.cluster.Client),
		writer:  e.writer.WithClient(request.Client),
	}
	defer op.releaseSlot()
	defer func() {
		if panicValue := recover(); panicValue != nil {
			err = fmt.Errorf("internal error, which is a bug in Cairn: %v", panicValue)
		}
	}()
	if err := op.acquireSlot(ctx, e.initialSlots); err != nil {
		return err
	}
	return action(op)
}
