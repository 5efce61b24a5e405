// Package request delivers the requests that the CLI makes through annotations: pause, retry and approval on a
// Release, and poll on the Sync.
package request

import (
	"context"
	"crypto/rand"
	"time"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/kube"
)

// SendPoll requests an immediate poll from the leading agent in namespace. The agent responds by setting the Sync's
// status.poll.request to the returned token.
func SendPoll(ctx context.Context, client *kube.Client, namespace string) (token string, err error) {
	token = rand.Text()
	return token, client.SetAnnotation(ctx, apiclient.Syncs, namespace, v1alpha1.SyncName, v1alpha1.PollAnnotation, token)
}

// WatchPolls calls onRequest with the Sync's poll token, if it has one, and then whenever the token changes.
// onRequest must not block.
func WatchPolls(cache *apiclient.Cache, onRequest func(token string)) {
	var lastToken string
	cache.Syncs.AddHandler(func(_ string, sync apiclient.Summary[v1alpha1.SyncStatus], exists bool) {
		if token := sync.Annotations[v1alpha1.PollAnnotation]; exists && token != lastToken {
			lastToken = token
			onRequest(token)
		}
	})
}

// WatchOverrides calls onChange for each Release that has overrides (a pause, retry or approval annotation), and then
// whenever a Release's overrides change. onChange must not block.
func WatchOverrides(cache *apiclient.Cache, onChange func(release string, overrides rollout.Overrides)) {
	deliveredOverrides := map[string]rollout.Overrides{}
	cache.Releases.AddHandler(func(name string, release apiclient.Summary[v1alpha1.ReleaseStatus], exists bool) {
		// A pause stays in effect after its Release is deleted. The status writer restores the annotation.
		overrides := rollout.Overrides{PausedUntil: deliveredOverrides[name].PausedUntil}
		if exists {
			overrides = parseOverrides(release.Annotations)
		}
		if overrides != deliveredOverrides[name] {
			deliveredOverrides[name] = overrides
			onChange(name, overrides)
		}
		if !exists && overrides.PausedUntil.IsZero() {
			delete(deliveredOverrides, name)
		}
	})
}

// parseOverrides treats a malformed time like an absent one.
func parseOverrides(annotations map[string]string) rollout.Overrides {
	overrides := rollout.Overrides{Retry: annotations[v1alpha1.RetryAnnotation]}
	overrides.PausedUntil, _ = time.Parse(time.RFC3339, annotations[v1alpha1.PausedUntilAnnotation])
	overrides.ApprovedUntil, _ = time.Parse(time.RFC3339, annotations[v1alpha1.ApprovedUntilAnnotation])
	return overrides
}
