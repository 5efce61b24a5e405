// Package agentstatus reads and watches the status that an agent publishes in its Sync and Release objects. The Sync
// object has the status of the current commit, and each Release object has the status of one release.
package agentstatus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/lease"
)

const (
	// maxLeaseAge is the time since the last lease renewal after which the agent is considered down.
	maxLeaseAge = time.Minute
	// maxListedReleases is the largest number of release names that an error lists.
	maxListedReleases = 20
)

// Snapshot is the status of an agent at one time. Its JSON encoding is the output of `cairn status -o json`.
type Snapshot struct {
	Sync v1alpha1.SyncStatus `json:"sync"`
	// Releases is sorted by name, and is never nil.
	Releases []Release `json:"releases"`
	// AgentDown is true if no agent holds the leader election lease; see IsAgentDown. The other fields may then be
	// stale.
	AgentDown bool `json:"agentDown,omitempty"`
	// RestoreCount is the number of times that WatchUntil has seen the Sync's resource version decrease, as it does
	// when etcd is restored from a backup.
	RestoreCount int `json:"-"`
}

// Release is the status of one release.
type Release struct {
	Name string `json:"name"`
	v1alpha1.ReleaseStatus
	// PausedUntil is the time at which the latest `cairn pause` expires, or zero.
	PausedUntil time.Time `json:"-"`
}

// IsPausedByAnnotation reports whether a `cairn pause` is in effect.
func (r Release) IsPausedByAnnotation() bool { return r.PausedUntil.After(time.Now()) }

func parseRelease(object *unstructured.Unstructured) Release {
	pausedUntil, _ := time.Parse(time.RFC3339, kube.GetAnnotation(object, v1alpha1.PausedUntilAnnotation))
	return Release{
		Name:          object.GetName(),
		ReleaseStatus: v1alpha1.DecodeStatus[v1alpha1.ReleaseStatus](object),
		PausedUntil:   pausedUntil,
	}
}

func sortReleases(releases []Release) {
	slices.SortFunc(releases, func(a, b Release) int { return cmp.Compare(a.Name, b.Name) })
}

// FindRelease returns the release called name. If there is none, the error lists the existing names.
func (s Snapshot) FindRelease(name string) (Release, error) {
	var names []string
	for _, release := range s.Releases {
		if release.Name == name {
			return release, nil
		}
		names = append(names, release.Name)
	}
	if len(names) == 0 || len(names) > maxListedReleases {
		return Release{}, fmt.Errorf("there is no release named %q; run `cairn status` to list the releases", name)
	}
	return Release{}, fmt.Errorf("there is no release named %q; this cluster has %s", name, strings.Join(names, ", "))
}

// ReadSnapshot returns the current status of the agent in namespace.
func ReadSnapshot(ctx context.Context, client *kube.Client, namespace string) (Snapshot, error) {
	syncStatus, err := ReadSyncStatus(ctx, client, namespace)
	if err != nil {
		return Snapshot{}, err
	}
	snapshot := Snapshot{Sync: syncStatus, Releases: []Release{}, AgentDown: IsAgentDown(ctx, client, namespace)}
	query := kube.Query{Resource: apiclient.Releases, Namespace: namespace}
	_, err = client.List(ctx, query, func(object *unstructured.Unstructured) {
		snapshot.Releases = append(snapshot.Releases, parseRelease(object))
	})
	sortReleases(snapshot.Releases)
	return snapshot, err
}

// ReadSyncStatus returns the status of the Sync object in namespace.
func ReadSyncStatus(ctx context.Context, client *kube.Client, namespace string) (v1alpha1.SyncStatus, error) {
	object, err := client.Get(ctx, apiclient.Syncs, namespace, v1alpha1.SyncName)
	if err != nil {
		return v1alpha1.SyncStatus{}, ExplainAPIError(err, namespace)
	}
	return v1alpha1.DecodeStatus[v1alpha1.SyncStatus](object), nil
}

// IsAgentDown reports whether the agent's lease in namespace is missing, has no holder, or was last renewed more than
// maxLeaseAge ago. It returns false if the lease cannot be read.
func IsAgentDown(ctx context.Context, client *kube.Client, namespace string) bool {
	leaseObject, err := client.Get(ctx, kube.Leases, namespace, lease.Name)
	if err != nil {
		return apierrors.IsNotFound(err)
	}
	renewTime, _ := time.Parse(time.RFC3339, kube.NestedString(leaseObject.Object, "spec", "renewTime"))
	return kube.NestedString(leaseObject.Object, "spec", "holderIdentity") == "" || time.Since(renewTime) > maxLeaseAge
}

// ExplainAPIError adds the likely cause and fix to err, the error of a request for a Sync or Release in namespace.
func ExplainAPIError(err error, namespace string) error {
	switch {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("no agent status found in the namespace %s; "+
			"run `cairn bootstrap`, or check --context and --namespace", namespace)
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w; use another --context, or ask a cluster administrator for this permission", err)
	default:
		return fmt.Errorf("cannot access the cluster: %w; check --context, and that kubectl can connect", err)
	}
}
