package informer

import (
	"context"
	"strings"
	"sync"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
)

// scaledObjects is KEDA's autoscaler resource. KEDA creates a HorizontalPodAutoscaler for each ScaledObject and
// deletes it during a pause, so only the ScaledObject shows that a paused workload is still autoscaled.
var scaledObjects = kube.Resource{
	Group:      "keda.sh",
	Version:    "v1alpha1",
	Kind:       "ScaledObject",
	Plural:     "scaledobjects",
	Namespaced: true,
}

// kedaAutoscalerPrefix starts the default name of the HorizontalPodAutoscalers that KEDA creates.
const kedaAutoscalerPrefix = "keda-hpa-"

// kedaWatch watches ScaledObjects while the cluster serves them. The zero value watches nothing until start.
type kedaWatch struct {
	watchMutex sync.Mutex
	cluster    *Cluster
	resource   kube.Resource
	cache      *SummaryCache[kube.Key]
	stopCache  context.CancelFunc

	eventsMutex sync.Mutex
	lastEvents  map[kube.Key]managedfields.KEDAEvent // by workload
}

// start returns after the first attempt to list ScaledObjects, if they are served. A failed list is retried in
// the background.
func (k *kedaWatch) start(ctx context.Context, cluster *Cluster) {
	k.watchMutex.Lock()
	k.cluster = cluster
	k.watchMutex.Unlock()
	if objectCache := k.syncWatch(); objectCache != nil {
		_ = objectCache.WaitForSync(ctx)
	}
}

// syncWatch starts, replaces or stops the watch to match the served kinds. It returns the cache, or nil.
func (k *kedaWatch) syncWatch() *SummaryCache[kube.Key] {
	k.watchMutex.Lock()
	defer k.watchMutex.Unlock()
	if k.cluster == nil {
		return nil
	}
	served, err := k.cluster.Mapper.MapAnyVersion(scaledObjects.GroupKind(), scaledObjects.Version)
	if served == k.resource {
		return k.cache
	}
	k.resource = served
	if k.cache != nil {
		k.stopCache()
	}
	if err != nil {
		for key, target := range k.cache.GetAll() {
			k.cluster.handleAutoscalerChange(Change[kube.Key]{Key: key, Summary: target})
		}
		k.cache = nil
		return nil
	}
	ctx, stop := context.WithCancel(k.cluster.ctx)
	k.stopCache = stop
	k.cache = StartCache(ctx, k.cluster.Client, kube.Query{Resource: served}, GetScaleTarget, k.cluster.handleAutoscalerChange)
	return k.cache
}

// recordAttachment records that an autoscaler has begun to target workload.
func (k *kedaWatch) recordAttachment(workload kube.Key) {
	k.eventsMutex.Lock()
	defer k.eventsMutex.Unlock()
	delete(k.lastEvents, workload)
}

// recordDetachment records that autoscaler no longer targets workload.
func (k *kedaWatch) recordDetachment(autoscaler, workload kube.Key) {
	k.eventsMutex.Lock()
	defer k.eventsMutex.Unlock()
	if k.lastEvents == nil {
		k.lastEvents = map[kube.Key]managedfields.KEDAEvent{}
	}
	switch {
	case autoscaler.Is(scaledObjects):
		k.lastEvents[workload] = managedfields.KEDAScaledObjectDeleted
	case strings.HasPrefix(autoscaler.Name, kedaAutoscalerPrefix) &&
		k.lastEvents[workload] != managedfields.KEDAScaledObjectDeleted:
		k.lastEvents[workload] = managedfields.KEDAAutoscalerDeleted
	}
}

// GetKEDAEvent returns the last deletion of a KEDA autoscaler of workload, for managedfields.Rules.KEDAEvent.
func (c *Cluster) GetKEDAEvent(workload kube.Key) managedfields.KEDAEvent {
	c.keda.eventsMutex.Lock()
	defer c.keda.eventsMutex.Unlock()
	return c.keda.lastEvents[workload]
}
