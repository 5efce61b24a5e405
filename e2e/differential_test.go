package e2e

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cairn.dev/cairn/agent/api/v1alpha1"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/kube/managedfields"
)

var (
	differentialSeed = flag.Uint64("differential.seed", 1,
		"seed of the manifests that are deployed with Cairn and with Helm")
	differentialCount = flag.Int("differential.count", 8,
		"number of pairs of manifests that are deployed with Cairn and with Helm")
)

// intentionalErrors are substrings of the errors that Cairn may return where Helm succeeds.
var intentionalErrors = []string{
	// Helm reports success, and the Service stays headless.
	"a headless Service cannot get a cluster IP",
}

var comparedResources = []kube.Resource{
	kube.Deployments, kube.StatefulSets, kube.Services, kube.ConfigMaps, kube.Jobs,
	{Group: "apps", Version: "v1", Kind: "DaemonSet", Plural: "daemonsets", Namespaced: true},
}

// failingHookName is the hook that fails the last upgrade after all its objects are applied.
const failingHookName = "failing-hook"

// manifestPair is one release, which Cairn and Helm deploy in separate namespaces.
type manifestPair struct {
	name          string
	first, second []string
	// helmOutput and helmErr are the result of the last Helm command.
	helmOutput string
	helmErr    error
}

func (pair *manifestPair) getNamespace(env *testEnv, tool string) string {
	return env.id + "-" + pair.name + "-" + tool
}

func (pair *manifestPair) runHelm(env *testEnv, args ...string) {
	output, err := env.newCommand("helm", append(args, "--namespace", pair.getNamespace(env, "helm"))...).CombinedOutput()
	pair.helmOutput = strings.TrimSpace(string(output))
	pair.helmErr = err
}

func TestInstallUpgradeAndRollbackGiveTheSameObjectsAsHelm(t *testing.T) {
	env := newTestEnv(t)
	var pairs []*manifestPair
	for index := range *differentialCount {
		generator := manifestGenerator{rand.New(rand.NewPCG(*differentialSeed, uint64(index)))}
		pairs = append(pairs, &manifestPair{
			name:   fmt.Sprintf("pair%d", index),
			first:  generator.generateManifest(),
			second: generator.generateManifest(),
		})
	}
	env.startAgent()

	env.deployWithBothTools(pairs, func(pair *manifestPair) []string { return pair.first })
	for _, pair := range pairs {
		if pair.helmErr != nil {
			t.Fatalf("%s: the generated manifest is invalid: %s", pair.name, pair.helmOutput)
		}
	}
	pairs = env.compareOutcomes("install", pairs)

	env.deployWithBothTools(pairs, func(pair *manifestPair) []string { return pair.second })
	pairs = env.compareOutcomes("upgrade", pairs)

	failingHook := newJob(failingHookName, "crash", "helm.sh/hook: post-upgrade, helm.sh/hook-weight: '9'", "")
	env.deployWithBothTools(pairs, func(pair *manifestPair) []string {
		return append(slices.Clone(pair.first), failingHook)
	})
	pairs = slices.DeleteFunc(pairs, func(pair *manifestPair) bool { return !env.hasReachedFailingHook(pair) })
	forEachPair(pairs, func(pair *manifestPair) { pair.runHelm(env, "rollback", pair.name, "2") })
	pairs = slices.DeleteFunc(pairs, func(pair *manifestPair) bool { return pair.helmErr != nil })
	for _, pair := range pairs {
		env.compareObjects("rollback", pair)
	}

	t.Logf("seed %d: %d of %d pairs were compared at every step", *differentialSeed, len(pairs), *differentialCount)
	if len(pairs) < *differentialCount/3 {
		t.Error("expected at least a third of the pairs to be compared at every step")
	}
}

func forEachPair(pairs []*manifestPair, action func(*manifestPair)) {
	var group errgroup.Group
	const maxConcurrency = 4
	group.SetLimit(maxConcurrency)
	for _, pair := range pairs {
		group.Go(func() error {
			action(pair)
			return nil
		})
	}
	_ = group.Wait() // no action returns an error
}

// deployWithBothTools installs or upgrades each pair's release, and returns when both tools have an outcome.
func (env *testEnv) deployWithBothTools(pairs []*manifestPair, getManifest func(*manifestPair) []string) {
	env.Helper()
	changes := files{}
	for _, pair := range pairs {
		maps.Copy(changes, newChartRelease("apps/"+pair.name, "", getManifest(pair)...))
		changes["apps/"+pair.name+"/release.yaml"] = "chart: ./chart\nwait: false\nnamespace: " + pair.getNamespace(env,
			"cairn")
	}
	env.writeFiles(changes)
	env.commitFiles(changes)
	forEachPair(pairs, func(pair *manifestPair) {
		pair.runHelm(env, "upgrade", "--install", "--create-namespace", pair.name,
			filepath.Join(env.tempDir, "apps", pair.name, "chart"))
	})
	env.waitUntil("no release of the commit is progressing", func() bool {
		status := env.getSyncStatus()
		return status.Commit == env.head && status.Quiescent
	})
}

// compareOutcomes checks the pairs that Helm has deployed, and returns the pairs that Cairn has deployed too.
func (env *testEnv) compareOutcomes(step string, pairs []*manifestPair) (deployed []*manifestPair) {
	env.Helper()
	for _, pair := range pairs {
		status := env.getReleaseStatus(pair.name)
		switch {
		case pair.helmErr != nil:
			env.Logf("%s of %s: Cairn is %s, and Helm failed: %s", step, pair.name, status.Phase, pair.helmOutput)
		case status.Phase != v1alpha1.Ready:
			env.assertIntentionalError(step, pair, status.Message)
		default:
			if len(status.Warnings) > 0 {
				env.Errorf("%s of %s: expected no warnings, actual: %q", step, pair.name, status.Warnings)
			}
			env.compareObjects(step, pair)
			deployed = append(deployed, pair)
		}
	}
	return deployed
}

func (env *testEnv) assertIntentionalError(step string, pair *manifestPair, message string) {
	env.Helper()
	if !slices.ContainsFunc(intentionalErrors, func(substring string) bool {
		return strings.Contains(message, substring)
	}) {
		env.Errorf("%s of %s: Helm applied it, and Cairn failed: %s\n%s", step, pair.name, message,
			pair.formatManifests())
	}
}

// hasReachedFailingHook reports whether both tools applied all objects before the hook failed.
func (env *testEnv) hasReachedFailingHook(pair *manifestPair) bool {
	env.Helper()
	message := env.getReleaseStatus(pair.name).Message
	env.assertContains(message, "rolled back")
	if !strings.Contains(pair.helmOutput, "post-upgrade hooks failed") {
		return false
	}
	if !strings.Contains(message, failingHookName) {
		env.assertIntentionalError("second upgrade", pair, message)
		return false
	}
	return true
}

func (pair *manifestPair) formatManifests() string {
	return fmt.Sprintf("first manifest:\n%s\nsecond manifest:\n%s", strings.Join(pair.first, "\n"),
		strings.Join(pair.second, "\n"))
}

func (env *testEnv) compareObjects(step string, pair *manifestPair) {
	env.Helper()
	helmObjects := env.listComparableObjects(pair.getNamespace(env, "helm"))
	cairnObjects := env.listComparableObjects(pair.getNamespace(env, "cairn"))
	helmNames := slices.Sorted(maps.Keys(helmObjects))
	if cairnNames := slices.Sorted(maps.Keys(cairnObjects)); !slices.Equal(helmNames, cairnNames) {
		env.Errorf("%s of %s: Cairn created %q, expected Helm's objects %q\n%s", step, pair.name, cairnNames, helmNames,
			pair.formatManifests())
		return
	}
	for _, name := range helmNames {
		if paths := managedfields.ListDifferences(helmObjects[name], cairnObjects[name]); len(paths) > 0 {
			env.Errorf("%s of %s: %s differs at %q\nHelm:  %v\nCairn: %v", step, pair.name, name, paths,
				helmObjects[name].Object["spec"], cairnObjects[name].Object["spec"])
		}
	}
}

// listComparableObjects returns a namespace's objects by kind and name, without the values that removeUniqueValues
// removes.
func (env *testEnv) listComparableObjects(namespace string) map[string]*unstructured.Unstructured {
	env.Helper()
	objects := map[string]*unstructured.Unstructured{}
	for _, resource := range comparedResources {
		_, err := env.client.List(context.Background(), kube.Query{Resource: resource, Namespace: namespace},
			func(live *unstructured.Unstructured) {
				if live.GetDeletionTimestamp() == nil && live.GetName() != "kube-root-ca.crt" {
					removeUniqueValues(live)
					objects[resource.Kind+"/"+live.GetName()] = live
				}
			})
		env.requireNoError(err)
	}
	return objects
}

// removeUniqueValues removes identifiers and tool-specific metadata, and replaces allocated values with a constant.
func removeUniqueValues(live *unstructured.Unstructured) {
	for _, path := range [][]string{
		{"metadata", "labels"},
		{"metadata", "annotations"},
		{"spec", "selector", "matchLabels"},
		{"spec", "template", "metadata", "labels"},
	} {
		section, _ := kube.NestedField(live.Object, path...).(map[string]any)
		maps.DeleteFunc(section, func(key string, _ any) bool {
			return strings.HasPrefix(key, "cairn.dev/") || strings.HasSuffix(key, "controller-uid") ||
				key == kube.ReleaseNamespaceAnnotation || key == "deployment.kubernetes.io/revision" ||
				key == "deprecated.daemonset.template.generation"
		})
	}
	unstructured.RemoveNestedField(live.Object, "spec", "clusterIPs")
	spec, _ := live.Object["spec"].(map[string]any)
	for _, parent := range append(kube.NestedMaps(spec, "ports"), spec) {
		for _, field := range []string{"clusterIP", "healthCheckNodePort", "nodePort"} {
			if allocated, exists := parent[field]; exists && allocated != "None" {
				parent[field] = "allocated"
			}
		}
	}
}
