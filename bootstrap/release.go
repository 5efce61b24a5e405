package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/selfupgrade"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/apply"
	"cairn.dev/cairn/agent/kube/informer"
	"cairn.dev/cairn/agent/kube/object"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/render/chart/engine"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/manifests"
)

const (
	// unpauseTimeout limits the request that ends the pause of the agent's release after a deployment.
	unpauseTimeout         = 5 * time.Second
	podFailurePollInterval = time.Second
)

// agentRelease installs and upgrades the Helm release of the agent itself.
type agentRelease struct {
	id      kube.Release
	cluster *informer.Cluster
	charts  *chart.Store
	engine  *action.Engine
	console Console
}

// openAgentRelease returns the release of the agent in namespace. Its watches run until ctx ends.
func openAgentRelease(
	ctx context.Context, client *kube.Client, namespace string, redactor *redact.Redactor, console Console,
) (*agentRelease, error) {
	release := &agentRelease{
		id:      selfupgrade.GetReleaseID(namespace),
		cluster: informer.NewCluster(client),
		charts:  chart.NewStore(chart.Options{}),
		console: console,
	}
	// The agent signs the Helm records that it writes, and storage.Trust holds the key that verifies them. With the
	// zero Trust, the store accepts only the records in namespace as the agent's. That suffices for the agent's own
	// release.
	store, err := storage.OpenStore(ctx, client, namespace, storage.Trust{}, func(kube.Release) {})
	if err != nil {
		return nil, err
	}
	release.engine = action.NewEngine(store, release.cluster, apply.NewWriter(release.cluster), release.charts, redactor)
	return release, release.cluster.Start(ctx, informer.Listener{
		OnObjectChange: func(informer.Change[informer.ObjectSummary]) {},
		OnRecheck:      func(kube.Key) {},
		OnKindsChange:  func() {},
	})
}

// newRequest returns a request for the revision desired, based on the current release history.
func (r *agentRelease) newRequest(desired storage.DesiredRevision) action.Request {
	return action.Request{
		ID:      r.id,
		History: r.engine.Store.GetHistory(r.id),
		Desired: desired,
		Peers:   noopCallbacks{},
		Events:  noopCallbacks{},
		Policy:  storage.Policy{Name: selfupgrade.ReleaseName, Drift: spec.Drift{Mode: spec.DriftOff}},
	}
}

// noopCallbacks implements the ownership queries and event callbacks of an action.Request. The agent's release shares
// no object with another release, and its progress is reported from the status of its pods instead.
type noopCallbacks struct{}

func (noopCallbacks) IsDeclaredByOther(kube.Key, kube.Release) bool { return false }
func (noopCallbacks) HasPendingRenders() bool                       { return false }
func (noopCallbacks) HasReleaseIn(string) bool                      { return false }
func (noopCallbacks) OnFirstWrite()                                 {}
func (noopCallbacks) OnWait(string, bool)                           {}
func (noopCallbacks) OnObjectRetained(kube.Key)                     {}
func (noopCallbacks) OnCRDDowngradeSkipped(kube.Key)                {}

// preparedRevision is the result of prepareRevision.
type preparedRevision struct {
	desired storage.DesiredRevision
	// rendered is nil if the release is up to date, so that no new revision is needed.
	rendered *action.RenderedRelease
}

func (p preparedRevision) isUpToDate() bool { return p.rendered == nil }

// prepareRevision renders the release with values. agentSpec is the agent block of clusters/NAME.yaml.
// prepareRevision does not modify the cluster.
func (r *agentRelease) prepareRevision(
	ctx context.Context, values, installedValues map[string]any, agentSpec spec.Agent, timeout time.Duration,
) (preparedRevision, error) {
	source, err := selfupgrade.GetChartSource(r.charts)
	if err != nil {
		return preparedRevision{}, err
	}
	valuesWithSpec := maps.Clone(values)
	selfupgrade.OverrideValues(valuesWithSpec, agentSpec)
	if !reflect.DeepEqual(valuesWithSpec, values) {
		// values has a different image or replica count than agentSpec. Omit agentSpec from the revision's inputs. The
		// running agent then finds that the inputs differ from agentSpec, and upgrades itself.
		agentSpec = spec.Agent{}
	}
	history := r.engine.Store.GetHistory(r.id)
	lastRevision := history.Last()
	// Cairn labels its revisions with the agent's namespace, so a history without that label belongs to another tool.
	if lastRevision != nil && history.GetAgentNamespace() == "" {
		return preparedRevision{}, fmt.Errorf(
			"the Helm release %s already exists, and was not installed by `cairn bootstrap`; use another --namespace", r.id)
	}
	desired := storage.DesiredRevision{
		Inputs:  selfupgrade.ComputeInputs(agentSpec, history, source),
		Options: storage.RolloutOptions{Timeout: timeout, Wait: true, Rollback: true},
	}
	content := action.Content{Source: source, Request: func() (engine.Request, error) {
		return engine.Request{Name: r.id.Name, Namespace: r.id.Namespace, Values: values}, nil
	}}
	const createCRDs = false
	rendered, err := r.engine.Render(ctx, r.newRequest(desired), content, createCRDs)
	if err != nil {
		return preparedRevision{}, err
	}
	if err := rendered.Err(); err != nil {
		return preparedRevision{}, wrapRenderError(err)
	}

	revision := preparedRevision{desired: desired, rendered: rendered}
	if history.FindLastSuccessful() == nil || !reflect.DeepEqual(values, installedValues) {
		return revision, nil
	}
	// A revision has a commit only if the agent created it, to upgrade itself from git.
	isSelfUpgrade := lastRevision.Metadata != nil && lastRevision.Metadata.Commit != ""
	isInstalled, err := r.isFullyInstalled(ctx, rendered.Objects)
	if isInstalled && (lastRevision.State == storage.Deployed || isSelfUpgrade) {
		revision.rendered = nil
	}
	return revision, err
}

func wrapRenderError(err error) error {
	return fmt.Errorf("cannot render the agent's chart: %w; check --image and --values", err)
}

// isFullyInstalled reports whether all of objects exist, and none is scaled to zero replicas. An interrupted teardown
// leaves the agent's Deployment at zero replicas.
func (r *agentRelease) isFullyInstalled(ctx context.Context, objects []object.Rendered) (bool, error) {
	for _, desired := range objects {
		resource, err := r.cluster.Mapper.MapExactVersion(desired.GroupKind(), desired.Version)
		if err != nil {
			return false, err
		}
		live, err := r.cluster.Client.Get(ctx, resource, desired.Namespace, desired.Name)
		if err != nil || kube.NestedField(live.Object, "spec", "replicas") == int64(0) {
			return false, kube.IgnoreNotFound(err)
		}
	}
	return true, nil
}

// deployRevision deploys revision, and waits until the pods are ready. If that fails, it rolls back to the last
// successful revision.
func (r *agentRelease) deployRevision(ctx context.Context, revision preparedRevision) error {
	timeout := revision.desired.Options.Timeout
	if revision.isUpToDate() {
		r.console.PrintLine("The agent is already up to date.")
		return r.waitForDeployment(ctx, timeout)
	}

	// Pause the release. Otherwise, a running agent that manages its own release would treat this pending revision as
	// its own, and resume it.
	pauseDuration := 2 * timeout // The deployment and its rollback may each take timeout.
	if err := r.setPausedUntil(ctx, time.Now().Add(pauseDuration).UTC().Format(time.RFC3339)); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), unpauseTimeout)
		defer cancel()
		_ = r.clearPause(ctx) // If this fails, the pause expires.
	}()

	deployRequest := r.newRequest(revision.desired)
	r.console.PrintLine("Starting the agent.")
	err := r.reportPodFailuresDuring(ctx, func() error {
		_, err := r.engine.Deploy(ctx, deployRequest, revision.rendered)
		return err
	})
	lastSuccessful := deployRequest.History.FindLastSuccessful()
	// ErrHistoryChanged means that another client changed the release concurrently, not that this revision failed.
	if err == nil || lastSuccessful == nil || ctx.Err() != nil || errors.Is(err, storage.ErrHistoryChanged) {
		return err
	}
	rollbackRequest := r.newRequest(revision.desired)
	if rollbackRequest.History.Last().Version == deployRequest.History.Last().Version {
		// Deploy failed before it stored a revision, so there is nothing to roll back.
		return err
	}
	if _, rollbackErr := r.engine.RollBack(ctx, rollbackRequest, lastSuccessful.Version, nil, nil); rollbackErr != nil {
		return errors.Join(err, rollbackErr)
	}
	return fmt.Errorf("%w\nthe agent was rolled back to its last successful revision", err)
}

// waitForDeployment waits at most timeout for the agent's Deployment to be ready.
func (r *agentRelease) waitForDeployment(ctx context.Context, timeout time.Duration) error {
	waitCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return r.reportPodFailuresDuring(ctx, func() error {
		if err := r.cluster.GetObjectCache(kube.Deployments).WaitForSync(waitCtx); err != nil {
			return err
		}
		key := kube.Deployments.NewKey(r.id.Namespace, manifests.Deployment)
		return r.cluster.WaitForReady(waitCtx, kube.Deployments, key, discardProgress)
	})
}

// discardProgress is the progress callback for a wait whose progress is not shown.
func discardProgress(string) {}

// setPausedUntil pauses the agent's Release object, if it exists, until timestamp. An empty timestamp resumes it.
func (r *agentRelease) setPausedUntil(ctx context.Context, timestamp string) error {
	err := r.cluster.Client.SetAnnotation(
		ctx, apiclient.Releases, r.id.Namespace, selfupgrade.ReleaseName, v1alpha1.PausedUntilAnnotation, timestamp)
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

func (r *agentRelease) clearPause(ctx context.Context) error { return r.setPausedUntil(ctx, "") }

// reportPodFailuresDuring runs waitForPods, and prints each new pod failure in the meantime. If waitForPods fails, the
// returned error gives the current pod failure, if there is one.
func (r *agentRelease) reportPodFailuresDuring(ctx context.Context, waitForPods func() error) error {
	result := make(chan error)
	go func() { result <- waitForPods() }()
	var lastPrintedFailure string
	for {
		select {
		case err := <-result:
			if err == nil {
				return nil
			}
			if failure := DescribePodFailure(ctx, r.cluster.Client, r.id.Namespace); failure != "" {
				return fmt.Errorf("the agent did not start: %s", failure)
			}
			return fmt.Errorf("the agent did not start: %w; run `cairn bootstrap` again to resume", err)
		case <-time.After(podFailurePollInterval):
			failure := DescribePodFailure(ctx, r.cluster.Client, r.id.Namespace)
			if failure != "" && failure != lastPrintedFailure {
				r.console.PrintLine(failure)
				lastPrintedFailure = failure
			}
		}
	}
}
