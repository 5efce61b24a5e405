package bootstrap

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/controller/rollout"
	"cairn.dev/cairn/agent/controller/source"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/lease"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/report/forge"
	"cairn.dev/cairn/agent/secret/redact"
	"cairn.dev/cairn/manifests"
)

const (
	agentUninstallTimeout = 5 * time.Minute
	// holderSuffixLength is the number of random characters in the holder identity of a teardown's lease.
	holderSuffixLength = 8
)

// Teardown uninstalls the releases of one agent, and then the agent.
type Teardown struct {
	RESTConfig *rest.Config
	// Namespace is the agent's namespace.
	Namespace string
	// DeleteData also deletes the decryption keys, and the PersistentVolumeClaims, PersistentVolumes and password
	// Secrets that the uninstalls retain. See retainedObjects.deleteDataObject.
	DeleteData bool
	Redactor   *redact.Redactor
	Console    Console
}

// Run prompts for confirmation, performs the teardown, and returns the names of the objects that it did not delete.
// It can be run again after any interruption.
func (t Teardown) Run(ctx context.Context) (retained []string, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, err := kube.NewClient(t.RESTConfig)
	if err != nil {
		return nil, err
	}
	if err := checkClusterAdmin(ctx, client); err != nil {
		return nil, err
	}
	release, err := openAgentRelease(ctx, client, t.Namespace, t.Redactor, t.Console)
	if err != nil {
		return nil, err
	}
	if err := t.promptForConfirmation(ctx, release); err != nil {
		return nil, err
	}
	retained, err = t.uninstallAll(ctx, release)
	if err != nil && ctx.Err() != nil {
		err = errors.New("the teardown is not finished; " +
			"run `cairn teardown` again to continue, or `cairn bootstrap` to reinstall the removed releases")
	}
	return retained, err
}

// uninstallAll stops the agent and holds its leader lease during the uninstalls, so that the agent and the teardown
// never write concurrently. It returns the names of the objects that it did not delete.
func (t Teardown) uninstallAll(ctx context.Context, release *agentRelease) ([]string, error) {
	client := release.cluster.Client
	if err := client.EnsureNamespace(ctx, t.Namespace); err != nil {
		return nil, err
	}
	t.Console.PrintLine("Waiting for the agent to stop. If it runs outside the cluster, stop it manually.")
	scaleToZero := map[string]any{"spec": map[string]any{"replicas": 0}}
	_, err := client.MergePatch(ctx, kube.Deployments, t.Namespace, manifests.Deployment, scaleToZero)
	if kube.IgnoreNotFound(err) != nil {
		return nil, err
	}
	retained := &retainedObjects{
		cluster:      release.cluster,
		releaseStore: release.engine.Store,
		namespace:    t.Namespace,
		deleteData:   t.DeleteData,
		console:      t.Console,
	}
	holderIdentity := "teardown_" + rand.Text()[:holderSuffixLength]
	err = lease.Run(ctx, t.RESTConfig, t.Namespace, holderIdentity, func(ctx context.Context) error {
		t.Console.PrintLine("The agent has stopped.")
		if err := retained.loadFromConfigMap(ctx); err != nil {
			return err
		}
		if err := t.uninstallReleases(ctx, release, retained); err != nil {
			return err
		}
		return t.uninstallAgent(ctx, release)
	})
	if err != nil {
		return nil, err
	}
	if _, err := client.Delete(ctx, kube.Leases, t.Namespace, lease.Name, metav1.DeleteOptions{}); err != nil {
		return nil, err
	}
	return retained.finishCleanup(ctx)
}

// promptForConfirmation lists the releases, and returns an error unless the user confirms their removal.
func (t Teardown) promptForConfirmation(ctx context.Context, release *agentRelease) error {
	// ListLabelled returns each release whose Helm records are labeled with t.Namespace. It checks no signature,
	// because openAgentRelease loads no signing key.
	managedReleases := release.engine.Store.ListLabelled()
	if len(managedReleases) == 0 && !t.hasAgentObjects(ctx, release.cluster.Client) {
		return fmt.Errorf("there is no agent in the namespace %s; check --context and --namespace", t.Namespace)
	}
	var names []string
	for _, id := range managedReleases {
		if id != release.id {
			names = append(names, id.String())
		}
	}
	slices.Sort(names)
	for _, name := range names {
		t.Console.PrintLine("release " + name)
	}
	dataNotice := "Volumes are kept."
	if t.DeleteData {
		dataNotice = "Their volumes and the decryption keys are DELETED too."
	}
	question := fmt.Sprintf("This uninstalls the agent in %s and its releases (%d). %s Continue?",
		t.Namespace, len(names), dataNotice)
	if !t.Console.Confirm(ctx, question) {
		return errors.New("the teardown was not confirmed, so nothing was removed; answer yes, or pass --yes")
	}
	return nil
}

// hasAgentObjects reports whether the namespace has an object that an agent or an earlier teardown creates. It also
// returns true if a request fails.
func (t Teardown) hasAgentObjects(ctx context.Context, client *kube.Client) bool {
	for resource, names := range map[kube.Resource][]string{
		kube.Deployments: {manifests.Deployment},
		kube.Leases:      {lease.Name},
		kube.ConfigMaps:  {source.ConfigMapName, retainedConfigMapName},
		kube.Secrets:     {manifests.KeysSecret, manifests.CredentialsSecret},
	} {
		for _, name := range names {
			if _, err := client.MetadataOnly().Get(ctx, resource, t.Namespace, name); !apierrors.IsNotFound(err) {
				return true
			}
		}
	}
	return false
}

// uninstallReleases runs the rollout controller with an empty plan until no release remains. The controller derives
// the uninstall order from the stored revisions.
func (t Teardown) uninstallReleases(ctx context.Context, release *agentRelease, retained *retainedObjects) error {
	controllerCtx, stopController := context.WithCancel(ctx)
	defer stopController()
	// The controller signs and verifies Helm records with the agent's key. A new key is stored only if there is none.
	signingKey, err := storage.EnsureSigningKey(ctx, release.cluster.Client, t.Namespace, storage.NewSigningKey())
	if err != nil {
		return err
	}
	controller, err := rollout.Start(controllerCtx, rollout.Options{
		SigningKey: signingKey,
		Namespace:  t.Namespace,
		Self:       release.id,
		Client:     release.cluster.Client,
		Charts:     release.charts,
		Redactor:   t.Redactor,
		Reporter: &teardownReporter{
			console:          t.Console,
			onComplete:       stopController,
			onObjectRetained: func(key kube.Key) { retained.addObject(controllerCtx, key) },
		},
	})
	if err != nil {
		return err
	}
	// Teardown approves every removal, including those that would otherwise wait for an entry in cairn.yaml.
	controller.SetCommit(rollout.Commit{Plan: &plan.Plan{Teardown: true}})
	if err := controller.Run(controllerCtx); err != nil {
		return err
	}
	return context.Cause(ctx)
}

// teardownReporter is the rollout.Reporter of a teardown.
type teardownReporter struct {
	console Console
	// onComplete is called when no release remains.
	onComplete       func()
	onObjectRetained func(kube.Key)
	// previousReleases holds the release statuses of the previous outcome, by name.
	previousReleases map[string]*v1alpha1.ReleaseStatus
}

// PublishOutcome prints the releases that were removed since the last outcome, and the progress of the others.
// ReportUninstall cannot print the removals, because its last call may come after the outcome that completes the
// teardown.
func (r *teardownReporter) PublishOutcome(outcome rollout.Outcome) {
	for _, name := range slices.Sorted(maps.Keys(r.previousReleases)) {
		if outcome.Releases[name] == nil {
			r.console.PrintLine("Removed " + name + ".")
		}
	}
	r.previousReleases = outcome.Releases
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(outcome.Releases)) {
		if status := outcome.Releases[name]; status.Phase != v1alpha1.Waiting {
			lines = append(lines, name+": "+status.Message)
		}
	}
	r.console.ShowProgress(lines)
	// Releases is nil until the controller has a plan.
	if outcome.Releases != nil && len(outcome.Releases) == 0 {
		r.onComplete()
	}
}

// ReportRetainedObject returns only after onObjectRetained has handled key, which may include deleting the object. This
// delays the uninstall of earlier tiers, which may contain the CSI driver that deletes the volume. A tier is a group of
// releases, and tiers are uninstalled in reverse rollout order.
func (r *teardownReporter) ReportRetainedObject(_ string, key kube.Key) { r.onObjectRetained(key) }

func (*teardownReporter) ReportUninstall(string)                     {}
func (*teardownReporter) ReportSkippedCRDDowngrade(string, kube.Key) {}
func (*teardownReporter) ReportDrift(string, v1alpha1.Drift)         {}
func (*teardownReporter) ResolveDrift(string, string)                {}

// uninstallAgent uninstalls the agent's Helm release, and deletes the agent's objects that are not part of it.
func (t Teardown) uninstallAgent(ctx context.Context, release *agentRelease) error {
	request := release.newRequest(storage.DesiredRevision{Options: storage.RolloutOptions{Timeout: agentUninstallTimeout}})
	// The condition is false if the Helm release does not exist, or if another tool installed it.
	if request.History.GetAgentNamespace() == t.Namespace {
		const isApproved = true // The user has confirmed the teardown.
		if err := release.engine.Uninstall(ctx, request, isApproved); err != nil {
			return err
		}
		t.Console.PrintLine("Removed the agent.")
	}

	client := release.cluster.Client
	secretsQuery := kube.Query{
		Resource:      kube.Secrets,
		Namespace:     t.Namespace,
		LabelSelector: kube.ManagedByLabel + "=" + kube.FieldManager,
	}
	if !t.DeleteData {
		secretsQuery.FieldSelector = "metadata.name=" + manifests.CredentialsSecret
	}
	isAgentSecret := func(name string) bool { return name == manifests.KeysSecret || name == manifests.CredentialsSecret }
	if err := deleteMatchingObjects(ctx, client, secretsQuery, isAgentSecret); err != nil {
		return err
	}
	for _, query := range []kube.Query{
		{Resource: apiclient.Releases, Namespace: t.Namespace},
		kube.NewNameQuery(apiclient.Syncs, t.Namespace, v1alpha1.SyncName),
		kube.NewNameQuery(kube.ConfigMaps, t.Namespace, forge.ConfigMapName),
		kube.NewNameQuery(kube.ConfigMaps, t.Namespace, source.ConfigMapName),
		kube.NewNameQuery(kube.Secrets, t.Namespace, storage.SigningKeySecret),
	} {
		if err := deleteMatchingObjects(ctx, client, query, func(string) bool { return true }); err != nil {
			return err
		}
	}
	return nil
}

// deleteMatchingObjects deletes each object that query lists and whose name satisfies matchesName.
func deleteMatchingObjects(ctx context.Context, client *kube.Client, query kube.Query, matchesName func(string) bool) error {
	var errs []error
	_, listErr := client.MetadataOnly().List(ctx, query, func(object *unstructured.Unstructured) {
		if matchesName(object.GetName()) {
			_, err := client.Delete(ctx, query.Resource, query.Namespace, object.GetName(), metav1.DeleteOptions{})
			errs = append(errs, err)
		}
	})
	return errors.Join(append(errs, kube.IgnoreNotFound(listErr))...)
}
