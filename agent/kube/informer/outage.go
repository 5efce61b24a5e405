package informer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
)

// outageGracePeriod covers the errors that a restarted API server returns while it fills its caches.
const outageGracePeriod = 10 * time.Second

// outage tracks the failures of the list and watch requests of one SummaryCache.
type outage struct {
	resource    kube.Resource
	gracePeriod time.Duration
	// onPersistent, if set, is called once for each outage that outlasts gracePeriod.
	onPersistent func()

	mutex        sync.Mutex
	hasSynced    bool  // a list has succeeded
	err          error // why the cache receives no changes
	isLogged     bool
	isPersistent bool
	timer        *time.Timer // sets isPersistent
}

type briefOutageError struct{ error }

func (e briefOutageError) Unwrap() error { return e.error }

// IsBriefOutage reports whether err, from SummaryCache.Err, describes an outage of a synced cache that is still within
// outageGracePeriod.
func IsBriefOutage(err error) bool { return errors.As(err, &briefOutageError{}) }

func (o *outage) getError() error {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	switch {
	case !o.hasSynced && o.err == nil:
		return retry.MarkTransient(fmt.Errorf("still listing %s", o.resource.Plural))
	case o.hasSynced && o.err != nil && !o.isPersistent:
		return briefOutageError{o.err}
	}
	return o.err
}

// recordList records the result of a list request.
func (o *outage) recordList(ctx context.Context, err error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if err != nil {
		o.setError(ctx, fmt.Errorf("cannot list %s: %w", o.resource.Plural, err))
		return
	}
	o.hasSynced = true
	o.clearError()
}

// recordWatch records the result of a watch request. The reflector repeats the request after a 429. After any other
// error it lists again, and the cache stays current for as long as those lists succeed.
func (o *outage) recordWatch(ctx context.Context, err error) {
	o.mutex.Lock()
	defer o.mutex.Unlock()
	if err == nil {
		if o.isLogged {
			slog.Info("watch restored", "kind", o.resource.GroupKind().String())
		}
		o.isLogged = false
		o.clearError()
		return
	}
	err = fmt.Errorf("cannot watch %s: %w", o.resource.Plural, err)
	if apierrors.IsTooManyRequests(err) {
		o.setError(ctx, err)
	} else if !apierrors.IsNotFound(err) {
		o.logOnce(ctx, err)
	}
}

// setError records err and, if the cache has synced before, starts the grace period. The caller must hold o.mutex.
func (o *outage) setError(ctx context.Context, err error) {
	o.err = retry.MarkTransient(err)
	if !o.hasSynced {
		return // The caller of WaitForSync reports the error.
	}
	// TooManyRequests and NotFound errors are expected for a moment after a CRD is created, changed or deleted.
	if !apierrors.IsTooManyRequests(err) && !apierrors.IsNotFound(err) {
		o.logOnce(ctx, err)
	}
	switch {
	case utilnet.IsConnectionRefused(err):
		// The whole API server is down. If that lasts, the agent loses its lease and exits.
		o.stopTimer()
	case o.timer == nil && !o.isPersistent:
		o.startTimer(ctx)
	}
}

// startTimer marks the outage as persistent after o.gracePeriod. The caller must hold o.mutex.
func (o *outage) startTimer(ctx context.Context) {
	var timer *time.Timer
	timer = time.AfterFunc(o.gracePeriod, func() {
		o.mutex.Lock()
		hasExpired := o.timer == timer && ctx.Err() == nil
		if hasExpired {
			o.isPersistent = true
			o.logOnce(ctx, o.err)
		}
		o.mutex.Unlock()
		if hasExpired && o.onPersistent != nil {
			o.onPersistent()
		}
	})
	o.timer = timer
}

// stopTimer cancels the grace period's timer, if any. The caller must hold o.mutex.
func (o *outage) stopTimer() {
	if o.timer != nil {
		o.timer.Stop()
		o.timer = nil
	}
}

// clearError ends the outage. The caller must hold o.mutex.
func (o *outage) clearError() {
	o.err = nil
	o.isPersistent = false
	o.stopTimer()
}

// logOnce logs err, unless a failure has been logged since the last successful watch. The caller must hold o.mutex.
func (o *outage) logOnce(ctx context.Context, err error) {
	if !o.isLogged && ctx.Err() == nil {
		o.isLogged = true
		slog.Warn("watch failed", "kind", o.resource.GroupKind().String(), "cause", err)
	}
}
