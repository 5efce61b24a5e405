package agentstatus

import (
	"context"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/retry"
)

const (
	// leasePollInterval is how often WatchUntil reads the agent's leader election lease, to detect that the agent is
	// down. The lease is polled because a crashed agent causes no watch event.
	leasePollInterval = 2 * time.Second
	// debounceInterval gives the independent Sync and Release watches time to deliver related events, and limits the
	// rate of redraws.
	debounceInterval = 50 * time.Millisecond
)

// WatchUntil calls onChange with each new status of the agent in namespace, starting when its Sync object exists.
// It returns when onChange returns true or an error, or when ctx ends.
func WatchUntil(
	ctx context.Context, client *kube.Client, namespace string, onChange func(Snapshot) (done bool, err error),
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	changes := make(chan struct{}, 1)
	signalChange := func() {
		select {
		case changes <- struct{}{}:
		default: // A signal is already pending.
		}
	}
	syncCache := informer.StartCache(ctx, client, kube.NewNameQuery(apiclient.Syncs, namespace, v1alpha1.SyncName),
		newSyncParser(), func(informer.Change[Snapshot]) { signalChange() })
	releaseCache := informer.StartCache(ctx, client, kube.Query{Resource: apiclient.Releases, Namespace: namespace},
		parseRelease, func(informer.Change[Release]) { signalChange() })
	// The Release CRD does not exist until an agent has started. The watch retries, so the error is ignored.
	_ = releaseCache.WaitForSync(ctx)

	agentDown := IsAgentDown(ctx, client, namespace)
	leaseTicks := time.Tick(leasePollInterval)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-leaseTicks:
			wasDown := agentDown
			agentDown = IsAgentDown(ctx, client, namespace)
			if agentDown == wasDown {
				continue
			}
		case <-changes: // A Sync or Release changed.
		}
		if err := retry.Sleep(ctx, debounceInterval); err != nil {
			return err
		}
		snapshot, exists := syncCache.Get(apiclient.Syncs.NewKey(namespace, v1alpha1.SyncName))
		if !exists {
			continue
		}
		snapshot.AgentDown = agentDown
		snapshot.Releases = []Release{}
		for _, release := range releaseCache.GetAll() {
			snapshot.Releases = append(snapshot.Releases, release)
		}
		sortReleases(snapshot.Releases)
		if done, err := onChange(snapshot); done || err != nil {
			return err
		}
	}
}

// newSyncParser returns a function that converts successive versions of the Sync object to snapshots. It sets only Sync
// and RestoreCount. A decrease of the resource version counts as a restore of etcd from a backup.
func newSyncParser() func(*unstructured.Unstructured) Snapshot {
	var lastVersion uint64
	var restoreCount int
	return func(object *unstructured.Unstructured) Snapshot {
		// A resource version that is not a number is parsed as 0.
		version, _ := strconv.ParseUint(object.GetResourceVersion(), 10, 64)
		if version < lastVersion {
			restoreCount++
		}
		lastVersion = version
		return Snapshot{Sync: v1alpha1.DecodeStatus[v1alpha1.SyncStatus](object), RestoreCount: restoreCount}
	}
}
