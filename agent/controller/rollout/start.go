package rollout

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"cairn.dev/cairn/agent/controller/drift"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/secret/redact"
)

// Options configures a Controller.
type Options struct {
	// Namespace is the agent's namespace, which labels the releases that it manages.
	Namespace string
	// Self is the agent's own Helm release, which is never uninstalled.
	Self       kube.Release
	SigningKey storage.SigningKey
	Client     *kube.Client
	Charts     *chart.Store
	Redactor   *redact.Redactor
	Reporter   Reporter
}

const (
	preloadTimeout     = time.Minute
	preloadConcurrency = 16
)

// Start returns a Controller whose watches run until ctx is cancelled. Nothing is written before Run.
func Start(ctx context.Context, options Options) (*Controller, error) {
	c := newController(ctx, options)
	cluster := informer.NewCluster(options.Client)
	writer := apply.NewWriter(cluster)
	driftController := drift.NewController(cluster, writer, options.Reporter)

	var store *storage.Store
	var group errgroup.Group
	group.Go(func() error {
		trust, err := storage.LoadTrust(ctx, options.Client, options.Namespace, options.SigningKey)
		if err != nil {
			return err
		}
		store, err = storage.OpenStore(ctx, options.Client, options.Namespace, trust, c.enqueueRelease)
		return err
	})
	group.Go(func() error {
		return cluster.Start(ctx, informer.Listener{
			OnObjectChange: driftController.HandleChange,
			OnRecheck:      driftController.RecheckObject,
			OnKindsChange:  func() { c.loop.Add(discoveryKey) },
		})
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}

	c.dependencies = dependencies{
		records:   store,
		engine:    action.NewEngine(store, cluster, writer, options.Charts, options.Redactor),
		drift:     driftController,
		cluster:   informerView{cluster},
		variables: newVariableResolver(ctx, cluster, options.Redactor, c.enqueueRelease),
	}
	c.transfers = newTransferTracker(store, driftController.RecheckObject)
	writer.IsRelinquished = c.transfers.isRelinquished
	c.preloadManifests(ctx)
	c.restorePauses()
	return c, nil
}

// preloadManifests reads the deployed manifests before the watches on their objects start, so that each object
// can be checked for drift as it is listed. After an error, state.ActionLoad reads the manifest instead.
func (c *Controller) preloadManifests(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, preloadTimeout)
	defer cancel()
	var group errgroup.Group
	group.SetLimit(preloadConcurrency)
	for _, id := range c.records.ListManaged() {
		if current := c.records.GetHistory(id).FindCurrentDeployed(); current != nil {
			release := c.trackRelease(id)
			group.Go(func() error {
				release.deployedResult, _ = c.engine.LoadObjects(ctx, action.Request{ID: id, Events: discardEvents{}}, current.Version)
				return nil
			})
		}
	}
	_ = group.Wait()
}

// restorePauses restores each `cairn pause` whose Release object was deleted while no agent was running. It reads the
// end of the pause from the release's Helm record.
func (c *Controller) restorePauses() {
	for _, id := range c.records.ListManaged() {
		metadata := c.records.GetHistory(id).FindSignedMetadata()
		if metadata != nil && metadata.Policy.PausedUntil != 0 && c.records.GetReleaseObjectName(id) == "" {
			c.overridesByName[metadata.Policy.Name] = Overrides{PausedUntil: time.Unix(metadata.Policy.PausedUntil, 0)}
		}
	}
}

// discardEvents implements action.Events for an operation that has no task.
type discardEvents struct{}

func (discardEvents) OnFirstWrite()                  {}
func (discardEvents) OnWait(string, bool)            {}
func (discardEvents) OnObjectRetained(kube.Key)      {}
func (discardEvents) OnCRDDowngradeSkipped(kube.Key) {}
