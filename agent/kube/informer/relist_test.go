package informer

import (
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/retry"
)

// relistTimeout exceeds the reflector's longest backoff delay, including its jitter.
const relistTimeout = 5 * time.Second

func TestRelistAppliesChangesMissedByWatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cluster := newFakeCluster(t)
		for _, name := range []string{"kept", "deleted"} {
			server.storeObject(kube.ConfigMaps.NewObject(testNamespace, name))
		}
		var deletedNames []string
		recordDeletion := func(change Change[string]) {
			if change.Live == nil {
				deletedNames = append(deletedNames, change.Summary)
			}
		}
		query := kube.Query{Resource: kube.ConfigMaps}
		nameCache := StartCache(t.Context(), cluster.Client, query, (*unstructured.Unstructured).GetName, recordDeletion)
		assertCachedNames := func(expected ...string) {
			t.Helper()
			if actual := slices.Sorted(maps.Values(nameCache.GetAll())); !slices.Equal(actual, expected) {
				t.Errorf("the cache contains %v, expected %v", actual, expected)
			}
		}
		advanceClock(relistTimeout)

		server.setFailure(http.StatusServiceUnavailable, nil)
		server.deleteObject("deleted")
		server.storeObject(kube.ConfigMaps.NewObject(testNamespace, "created"))
		advanceClock(time.Minute)
		assertCachedNames("deleted", "kept") // a failed list removes no entry

		server.clearFailure()
		advanceClock(relistTimeout)
		assertCachedNames("created", "kept")
		if !slices.Equal(deletedNames, []string{"deleted"}) {
			t.Errorf("onChange received the deletions %v, expected [deleted]", deletedNames)
		}
	})
}

func TestRelistAfterRefusedConnectionAcceptsLowerResourceVersions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cluster := newFakeCluster(t)
		server.storeObject(kube.ConfigMaps.NewObject(testNamespace, "web"))
		versionCache := StartCache(t.Context(), cluster.Client, kube.Query{Resource: kube.ConfigMaps}, parseResourceVersion, nil)
		advanceClock(relistTimeout)

		// etcd is restored from a backup while the API server is down.
		server.setFailure(0, syscall.ECONNREFUSED)
		advanceClock(time.Minute)
		server.resourceVersion = 10
		server.storeObject(kube.ConfigMaps.NewObject(testNamespace, "web"))
		server.clearFailure()
		advanceClock(relistTimeout)
		if actual, _ := versionCache.Get(kube.ConfigMaps.NewKey(testNamespace, "web")); actual != 11 {
			t.Errorf("the cached resource version is %d, expected 11", actual)
		}
	})
}

func TestOutageIsBriefUntilGracePeriodEndsAndThenTriggersOneRecheck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cluster := newFakeCluster(t)
		var recheckCount atomic.Int32
		cluster.listener.OnRecheck = func(kube.Key) { recheckCount.Add(1) }
		server.storeObject(kube.ConfigMaps.NewObject(testNamespace, "web"))
		objectCache := cluster.GetObjectCache(kube.ConfigMaps)
		advanceClock(relistTimeout)

		server.setFailure(http.StatusForbidden, nil)
		advanceClock(relistTimeout)
		if err := objectCache.Err(); !IsBriefOutage(err) || recheckCount.Load() != 0 {
			t.Errorf("within the grace period: error %v and %d rechecks, expected a brief outage and 0", err, recheckCount.Load())
		}
		advanceClock(3 * outageGracePeriod)
		if err := objectCache.WaitForSync(t.Context()); !retry.IsTransient(err) || recheckCount.Load() != 1 {
			t.Errorf("after the grace period: error %v and %d rechecks, expected a transient error and 1",
				err, recheckCount.Load())
		}
		server.clearFailure()
		advanceClock(relistTimeout)
		if err := objectCache.Err(); err != nil {
			t.Errorf("after the outage: error %v, expected nil", err)
		}
	})
}

func TestWaitForSyncReturnsErrorOfFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, cluster := newFakeCluster(t)
		server.setFailure(http.StatusForbidden, nil)
		if err := cluster.GetObjectCache(kube.ConfigMaps).WaitForSync(t.Context()); !retry.IsTransient(err) {
			t.Errorf("the error is %v, expected a transient error", err)
		}
	})
}
