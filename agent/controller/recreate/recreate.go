// Package recreate restores an object that holds the agent's own state, such as its signing key, after a deletion.
package recreate

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
)

// retryInterval is how long OnDeletion waits for the watch to deliver the object before it calls create again.
const retryInterval = 10 * time.Second

// OnDeletion watches one object, and calls create whenever the object is missing. It blocks until ctx is cancelled.
// create must succeed if the object already exists.
func OnDeletion(
	ctx context.Context, client *kube.Client, resource kube.Resource, namespace, name string,
	create func(context.Context) error,
) {
	discardBody := func(*unstructured.Unstructured) struct{} { return struct{}{} }
	isMissing := func(_ struct{}, exists bool) bool { return !exists }
	isPresent := func(_ struct{}, exists bool) bool { return exists }

	key := resource.NewKey(namespace, name)
	cache := informer.StartCache(ctx, client.MetadataOnly(), kube.NewNameQuery(resource, namespace, name), discardBody, nil)
	_ = cache.WaitForSync(ctx) // If the list fails, the object appears to be missing, and create checks whether it is.
	for cache.WaitUntil(ctx, key, isMissing) == nil {
		if err := create(ctx); err != nil && ctx.Err() == nil {
			slog.Warn("cannot recreate a deleted object", "object", key.String(), "cause", err)
		}
		waitCtx, cancel := context.WithTimeout(ctx, retryInterval)
		_ = cache.WaitUntil(waitCtx, key, isPresent)
		cancel()
		if ctx.Err() != nil {
			return
		}
	}
}
