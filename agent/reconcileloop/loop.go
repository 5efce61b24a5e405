// Package reconcileloop runs a controller-runtime controller over a work queue that its owner fills directly.
package reconcileloop

import (
	"context"
	"log/slog"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// The bounds of the backoff for a key whose reconcile returns an error.
const (
	initialRetryDelay = 100 * time.Millisecond
	maxRetryDelay     = 5 * time.Second
)

// Loop is a work queue with a controller. Keys can be added before Start is called. A key is never reconciled
// concurrently with itself, and is requeued with exponential backoff if its reconcile returns an error.
type Loop[K comparable] struct {
	workqueue.TypedRateLimitingInterface[K]
	name string
}

// New returns a Loop with an empty queue. name labels its workqueue_* and controller_runtime_* metrics.
func New[K comparable](name string) *Loop[K] {
	rateLimiter := workqueue.NewTypedItemExponentialFailureRateLimiter[K](initialRetryDelay, maxRetryDelay)
	queue := workqueue.NewTypedRateLimitingQueueWithConfig(rateLimiter, workqueue.TypedRateLimitingQueueConfig[K]{Name: name})
	return &Loop[K]{TypedRateLimitingInterface: queue, name: name}
}

// Start reconciles keys on workerCount goroutines. It blocks until ctx is cancelled and all workers have returned.
func (l *Loop[K]) Start(ctx context.Context, workerCount int, reconciler reconcile.TypedFunc[K]) error {
	logger := logr.FromSlogHandler(errorLevelHandler{slog.Default().Handler()})
	unmanagedController, err := controller.NewTypedUnmanaged(l.name, controller.TypedOptions[K]{
		Reconciler:              reconciler,
		MaxConcurrentReconciles: workerCount,
		// A reconciler that panics leaves its in-memory state inconsistent. A restart rebuilds that from the cluster.
		RecoverPanic: new(false),
		// The loops are created again, with the same names, after an etcd restore.
		SkipNameValidation: new(true),
		NewQueue:           func(string, workqueue.TypedRateLimiter[K]) workqueue.TypedRateLimitingInterface[K] { return l },
		LogConstructor:     func(*K) logr.Logger { return logger },
	})
	if err != nil {
		return err
	}
	return unmanagedController.Start(ctx)
}

// errorLevelHandler discards log records below the error level, such as the controller's start-up messages. It also
// discards the attributes that WithAttrs would add.
type errorLevelHandler struct{ slog.Handler }

func (errorLevelHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelError
}

func (h errorLevelHandler) WithAttrs([]slog.Attr) slog.Handler { return h }
