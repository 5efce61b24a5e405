package informer

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/health"
	"cairn.dev/cairn/agent/kube/managedfields"
	"cairn.dev/cairn/agent/retry"
)

// ObjectSummary is the summary of an object that belongs to a Helm release.
type ObjectSummary struct {
	Owner       kube.Release
	Fingerprint uint64
	Health      health.Status
	// HasOtherManagers reports whether a field manager other than Cairn may have written to the object, apart from its
	// status.
	HasOtherManagers bool
	IsTerminating    bool
	// GenerationNotObserved reports whether the object is a workload whose status.observedGeneration is behind
	// metadata.generation.
	GenerationNotObserved bool
	// isMissing is set only in the summary that WaitForReadyWithOptions constructs for an object that does not exist.
	isMissing bool
	// Workload is set for an object that runs pods.
	Workload *health.Workload
}

// Listener holds the callbacks for changes in the cluster. They must not block.
type Listener struct {
	// OnObjectChange is called for each change of a Helm-managed object.
	OnObjectChange func(Change[ObjectSummary])
	// OnRecheck requests another comparison of an object with its desired state, although no watch event reported a
	// change. It is called if the object lost its autoscaler or its watch, or if the schema of its CRD changed. It is
	// also called for a CRD that was deleted or whose schema changed.
	OnRecheck func(kube.Key)
	// OnKindsChange is called when the set of served kinds may have changed.
	OnKindsChange func()
}

// Cluster is the agent's shared cache of cluster state: the served kinds, the autoscalers, and one watch for each
// resource that a release uses. A failing watch does not block the other watches.
type Cluster struct {
	Client *kube.Client
	Mapper *kube.ResourceMapper
	// CRDs is set by Start.
	CRDs *SummaryCache[CRDSummary]

	ctx               context.Context // bounds the lifetime of every watch
	listener          Listener
	discoveryRequests chan struct{} // holds at most one pending request
	inspectionLimiter *rate.Limiter
	keda              kedaWatch

	mu               sync.Mutex
	watches          map[kube.Resource]resourceWatch
	scaleTargets     map[kube.Key]kube.Key // by autoscaler
	autoscalerCounts map[kube.Key]int
	lastJobStatuses  map[kube.Key]health.Status // retained after a Job is deleted
}

// resourceWatch is the running watch on the Helm-managed objects of one resource.
type resourceWatch struct {
	cache *SummaryCache[ObjectSummary]
	stop  context.CancelFunc
}

// NewCluster returns a Cluster that starts no watch until Start is called.
func NewCluster(client *kube.Client) *Cluster {
	return &Cluster{
		Client:            client,
		Mapper:            kube.NewResourceMapper(client),
		discoveryRequests: make(chan struct{}, 1),
		watches:           map[kube.Resource]resourceWatch{},
		scaleTargets:      map[kube.Key]kube.Key{},
		autoscalerCounts:  map[kube.Key]int{},
		lastJobStatuses:   map[kube.Key]health.Status{},
		inspectionLimiter: rate.NewLimiter(inspectionsPerSecond, inspectionBurst),
	}
}

// Start blocks until the served kinds and the autoscalers are cached. The watches run until ctx is cancelled.
func (c *Cluster) Start(ctx context.Context, listener Listener) error {
	c.ctx = ctx
	c.listener = listener
	c.CRDs = StartCache(ctx, c.Client, kube.Query{Resource: kube.CRDs}, summarizeCRD, c.newCRDHandler())
	autoscalers := StartCache(ctx, c.Client, kube.Query{Resource: kube.HorizontalPodAutoscalers}, GetScaleTarget,
		c.handleAutoscalerChange)
	// An automanaged APIService represents a built-in group or the group of a CRD. Only a change of another APIService
	// triggers discovery, because custom resources are mapped from their CRDs.
	isAggregated := func(apiService *unstructured.Unstructured) bool {
		return apiService.GetLabels()["kube-aggregator.kubernetes.io/automanaged"] != "true"
	}
	apiServices := StartCache(ctx, c.Client, kube.Query{Resource: kube.APIServices}, isAggregated, func(change Change[bool]) {
		if change.Summary {
			c.RequestDiscovery()
		}
	})
	syncWaits := []func(context.Context) error{c.CRDs.WaitForSync, autoscalers.WaitForSync, apiServices.WaitForSync}
	for _, waitForSync := range syncWaits {
		if err := waitForSync(ctx); err != nil {
			return err
		}
	}
	// The discovery below also satisfies the requests that the initial list of APIServices made.
	select {
	case <-c.discoveryRequests:
	default:
	}
	if err := c.Mapper.Discover(); err != nil {
		return err
	}
	c.keda.start(ctx, c)
	go c.runDiscoveryLoop()
	return nil
}

// RequestDiscovery schedules a discovery of the built-in and aggregated kinds. It does not block.
func (c *Cluster) RequestDiscovery() {
	select {
	case c.discoveryRequests <- struct{}{}:
	default:
	}
}

// These constants bound the exponential backoff before a discovery.
const (
	initialDiscoveryDelay = 500 * time.Millisecond
	maxDiscoveryDelay     = 15 * time.Second
)

func (c *Cluster) runDiscoveryLoop() {
	for failureCount := 0; ; {
		select {
		case <-c.discoveryRequests:
		case <-c.ctx.Done():
			return
		}
		// The server's discovery data lags briefly behind its APIServices.
		if retry.Sleep(c.ctx, retry.ComputeBackoff(nil, failureCount+1, initialDiscoveryDelay, maxDiscoveryDelay)) != nil {
			return
		}
		if err := c.Mapper.Discover(); err != nil {
			slog.Debug("discovery failed", "error", err)
			failureCount++
			c.RequestDiscovery()
			continue
		}
		failureCount = 0
		c.handleKindsChange()
	}
}

// handleKindsChange stops the watches of resources that are no longer served, which would otherwise retry indefinitely,
// and notifies the listener.
func (c *Cluster) handleKindsChange() {
	var unwatchedKeys []kube.Key
	c.mu.Lock()
	for resource, watched := range c.watches {
		if served, _ := c.Mapper.MapExactVersion(resource.GroupKind(), resource.Version); served != resource {
			watched.stop()
			delete(c.watches, resource)
			unwatchedKeys = slices.AppendSeq(unwatchedKeys, maps.Keys(watched.cache.GetAll()))
		}
	}
	c.mu.Unlock()
	for _, key := range unwatchedKeys {
		c.listener.OnRecheck(key)
	}
	c.keda.syncWatch()
	c.listener.OnKindsChange()
}

// GetObjectCache returns the cache of the Helm-managed objects of resource, and starts its watch on first use.
func (c *Cluster) GetObjectCache(resource kube.Resource) *SummaryCache[ObjectSummary] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if watched, ok := c.watches[resource]; ok {
		return watched.cache
	}
	ctx, stop := context.WithCancel(c.ctx)
	query := kube.Query{Resource: resource, LabelSelector: kube.ManagedByLabel + "=" + kube.ManagedByHelm}
	objectCache := newSummaryCache(c.Client, query, c.summarizeObject, c.handleObjectChange)
	objectCache.outage.onPersistent = func() {
		for key := range objectCache.GetAll() {
			c.listener.OnRecheck(key)
		}
	}
	objectCache.startReflector(ctx)
	c.watches[resource] = resourceWatch{objectCache, stop}
	return objectCache
}

func (c *Cluster) summarizeObject(live *unstructured.Unstructured) ObjectSummary {
	crd, _ := c.Mapper.GetCRD(live.GroupVersionKind().GroupKind())
	observedGeneration, _ := kube.NestedField(live.Object, "status", "observedGeneration").(int64)
	isAppsGroup := live.GroupVersionKind().Group == kube.Deployments.Group
	return ObjectSummary{
		GenerationNotObserved: isAppsGroup && observedGeneration < live.GetGeneration(),
		Owner:                 kube.GetOwnerRelease(live),
		Fingerprint:           managedfields.ComputeFingerprint(live),
		Health:                health.ComputeStatus(live, crd.HasReadyColumn),
		HasOtherManagers:      managedfields.HasOtherManagers(live),
		IsTerminating:         live.GetDeletionTimestamp() != nil,
		Workload:              health.SummarizeWorkload(live),
	}
}

func (c *Cluster) handleObjectChange(change Change[ObjectSummary]) {
	if change.Key.Is(kube.Jobs) && change.Summary.Owner.Name != "" && !change.Summary.IsTerminating {
		c.mu.Lock()
		c.lastJobStatuses[change.Key] = change.Summary.Health
		c.mu.Unlock()
	}
	c.listener.OnObjectChange(change)
}

// GetLastJobStatus returns the last status that a Job had before its deletion began. A Job with a TTL can be deleted as
// soon as it finishes.
func (c *Cluster) GetLastJobStatus(key kube.Key) (health.Status, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	status, ok := c.lastJobStatuses[key]
	return status, ok
}

// ForgetJobStatus discards the retained Job status for key, once no release declares the object.
func (c *Cluster) ForgetJobStatus(key kube.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.lastJobStatuses, key)
}
