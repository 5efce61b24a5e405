package source

import (
	"context"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/apiclient"
	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/source/git"
)

// ConfigMapName is the name of the ConfigMap, in the agent's namespace, that stores the Record.
const ConfigMapName = "cairn-source"

// The keys of that ConfigMap.
const (
	repositoryKey = "repository"
	pathKey       = "path"
	clusterKey    = "cluster"
)

// Record identifies the source that the agent in a namespace follows. An agent that is started with another source by
// accident would find none of the installed releases in it, and would uninstall them.
type Record struct {
	Namespace                    string
	RepositoryURL, Path, Cluster string
	// AllowSwitch permits a source that differs from the stored one.
	AllowSwitch bool
}

// Check returns an error if another repository, path or cluster name is stored, unless AllowSwitch is set.
func (r Record) Check(ctx context.Context, client *kube.Client) error {
	stored, err := loadRecordData(ctx, client, r.Namespace)
	if err != nil {
		return err
	}
	return r.checkStoredData(stored)
}

// Store makes the same comparison as Check, and then writes the ConfigMap unless it is up to date.
func (r Record) Store(ctx context.Context, client *kube.Client) error {
	stored, err := loadRecordData(ctx, client, r.Namespace)
	if err != nil || maps.Equal(stored, r.buildData()) {
		return err
	}
	if err := r.checkStoredData(stored); err != nil {
		return err
	}
	configMap := kube.ConfigMaps.NewObject(r.Namespace, ConfigMapName)
	configMap.Object["data"] = r.buildData()
	_, err = client.Apply(ctx, kube.ConfigMaps, configMap)
	return err
}

func (r Record) buildData() map[string]string {
	return map[string]string{repositoryKey: git.CanonicalizeURL(r.RepositoryURL), pathKey: r.Path, clusterKey: r.Cluster}
}

// checkStoredData returns an error if a value in stored differs from the value in r, unless AllowSwitch is set. It
// skips only the keys that stored lacks. An empty value is compared like any other.
func (r Record) checkStoredData(stored map[string]string) error {
	if r.AllowSwitch {
		return nil
	}
	desired := r.buildData()
	for _, key := range []string{repositoryKey, pathKey, clusterKey} {
		if storedValue, isStored := stored[key]; isStored && storedValue != desired[key] {
			return fmt.Errorf("the agent in namespace %s follows the %s %q, but the flags specify %q; "+
				"correct the flags, or add --switch-source to switch and uninstall the releases that the new source lacks",
				r.Namespace, key, storedValue, desired[key])
		}
	}
	return nil
}

// loadRecordData returns the ConfigMap's data. If the ConfigMap was deleted while no agent was running, it returns the
// repository and the cluster name from the Sync's status, provided that a commit was compiled into a plan. It returns
// nil if neither object records a source.
func loadRecordData(ctx context.Context, client *kube.Client, namespace string) (map[string]string, error) {
	configMap, err := client.Get(ctx, kube.ConfigMaps, namespace, ConfigMapName)
	if err == nil {
		data, _, err := unstructured.NestedStringMap(configMap.Object, "data")
		return data, err
	}
	if !apierrors.IsNotFound(err) {
		return nil, err
	}
	sync, err := client.Get(ctx, apiclient.Syncs, namespace, v1alpha1.SyncName)
	if err != nil {
		return nil, kube.IgnoreNotFound(err)
	}
	status := v1alpha1.DecodeStatus[v1alpha1.SyncStatus](sync)
	if len(status.Tiers) == 0 { // Only an accepted commit has tiers.
		return nil, nil
	}
	return map[string]string{repositoryKey: git.CanonicalizeURL(status.Repository), clusterKey: status.Cluster}, nil
}
