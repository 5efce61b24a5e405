package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"

	"cairn.dev/cairn/agent/kube"
)

var (
	helmRepositoryResource = kube.Resource{
		Group:      "source.toolkit.fluxcd.io",
		Version:    "v1",
		Kind:       "HelmRepository",
		Plural:     "helmrepositories",
		Namespaced: true,
	}
	helmChartResource = kube.Resource{
		Group:      "source.toolkit.fluxcd.io",
		Version:    "v1",
		Kind:       "HelmChart",
		Plural:     "helmcharts",
		Namespaced: true,
	}
	helmReleaseResource = kube.Resource{
		Group:      "helm.toolkit.fluxcd.io",
		Version:    "v2",
		Kind:       "HelmRelease",
		Plural:     "helmreleases",
		Namespaced: true,
	}
)

// fluxTuningArgs set the concurrency that Flux's own benchmark uses, raise the client's rate limit, and reduce the
// dependency requeue interval from 30 s.
var fluxTuningArgs = []string{
	"--concurrent=10", "--kube-api-qps=5000", "--kube-api-burst=10000", "--requeue-dependency=1s",
}

// fluxTool runs source-controller and helm-controller. HelmReleases are applied directly, so the measurements
// exclude git and kustomize-controller. All HelmReleases share one HelmChart, which is fetched beforehand. Their
// interval is one hour, so no periodic drift detection runs during a measurement.
type fluxTool struct{ *trialRunner }

func (f fluxTool) start(ctx context.Context) (build string, err error) {
	kubeconfigFlag := "--kubeconfig=" + f.cluster.Kubeconfig
	crdDir := filepath.Join(f.fluxDir, "crds")
	_, err = f.runUntimedCommand(ctx, "kubectl", kubeconfigFlag, "apply", "--server-side", "-f", crdDir)
	if err != nil {
		return "", err
	}
	_, err = f.runUntimedCommand(ctx, "kubectl", kubeconfigFlag, "wait", "--for=condition=Established", "crd",
		"--all")
	if err != nil {
		return "", err
	}
	storageAddress, err := findFreeAddress()
	if err != nil {
		return "", err
	}
	artifactDir, err := os.MkdirTemp(f.tempDir, "artifacts-")
	if err != nil {
		return "", err
	}
	sourceBuild, sourceErr := f.startController("source-controller",
		"--storage-path="+artifactDir, "--storage-addr="+storageAddress, "--storage-adv-addr="+storageAddress)
	helmBuild, helmErr := f.startController("helm-controller", f.fluxArgs...)
	if err := errors.Join(sourceErr, helmErr, f.adminClient.EnsureNamespace(ctx, toolNamespace)); err != nil {
		return "", err
	}
	repository := helmRepositoryResource.NewObject(toolNamespace, "bench")
	repository.Object["spec"] = map[string]any{"interval": "1h", "url": f.chartServer.URL}
	chart := helmChartResource.NewObject(toolNamespace, "bench")
	chart.Object["spec"] = map[string]any{
		"interval":  "1h",
		"chart":     f.chartMetadata.Name,
		"version":   f.chartMetadata.Version,
		"sourceRef": newSourceReference(helmRepositoryResource),
	}
	for _, item := range []objectWithResource{{helmRepositoryResource, repository}, {helmChartResource, chart}} {
		applyAndWait, err := f.prepareApply(ctx, item.resource, []*unstructured.Unstructured{item.object})
		if err == nil {
			err = applyAndWait(ctx)
		}
		if err != nil {
			return "", err
		}
	}
	build = strings.Join(slices.Concat([]string{sourceBuild, helmBuild}, fluxTuningArgs, f.fluxArgs), " ")
	return build, pollUntilNoError(ctx, f.checkControllerStarted)
}

func (f fluxTool) startController(name string, args ...string) (build string, err error) {
	executable := filepath.Join(f.fluxDir, name)
	args = slices.Concat(fluxTuningArgs, []string{"--metrics-addr=0", "--health-addr=0"}, args)
	if _, err := f.startServer(f.newCommand(context.Background(), executable, args...)); err != nil {
		return "", err
	}
	return hashFile(executable)
}

// checkControllerStarted returns nil once helm-controller watches HelmReleases. Polling it excludes the
// controller's startup from the measurements.
func (f fluxTool) checkControllerStarted() error {
	requests, err := f.cluster.ListAuditRequests(toolUser, time.Time{})
	if err != nil {
		return err
	}
	for _, request := range requests {
		if request.Verb == "watch" && request.Resource == helmReleaseResource.Plural {
			return nil
		}
	}
	return errors.New("helm-controller has not started")
}

// newSourceReference returns a reference to the only HelmRepository or HelmChart, depending on resource.
func newSourceReference(resource kube.Resource) map[string]any {
	return map[string]any{"kind": resource.Kind, "name": "bench"}
}

func (f fluxTool) prepareDeploy(ctx context.Context, releases []*releaseSpec) (timedFunc, error) {
	var objects []*unstructured.Unstructured
	for _, release := range releases {
		values, err := f.renderValuesMap(release.revision)
		if err != nil {
			return nil, err
		}
		spec := map[string]any{
			"interval":         "1h",
			"chartRef":         newSourceReference(helmChartResource),
			"values":           values,
			"driftDetection":   map[string]any{"mode": "enabled"},
			"releaseName":      release.name,
			"targetNamespace":  release.namespace,
			"storageNamespace": release.namespace,
		}
		if release.dependency != nil {
			spec["dependsOn"] = []any{map[string]any{"name": release.dependency.name}}
		}
		object := helmReleaseResource.NewObject(toolNamespace, release.name)
		object.Object["spec"] = spec
		objects = append(objects, object)
	}
	return f.prepareApply(ctx, helmReleaseResource, objects)
}

// prepareApply returns a function that applies objects and waits until each is Ready at a new generation. The spec of
// every object must differ from its live spec.
func (f fluxTool) prepareApply(
	ctx context.Context, resource kube.Resource, objects []*unstructured.Unstructured,
) (timedFunc, error) {
	// pendingGenerations maps each object that is not Ready yet to its generation before the apply.
	pendingGenerations := map[string]int64{}
	for _, object := range objects {
		pendingGenerations[object.GetName()] = 0
	}
	query := kube.Query{Resource: resource}
	_, err := f.adminClient.MetadataOnly().List(ctx, query, func(object *unstructured.Unstructured) {
		if _, ok := pendingGenerations[object.GetName()]; ok {
			pendingGenerations[object.GetName()] = object.GetGeneration()
		}
	})
	if err != nil {
		return nil, err
	}
	watcher, err := f.startWatch(ctx, query)
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			return forEachParallel(objects, func(object *unstructured.Unstructured) error {
				_, err := f.adminClient.Apply(ctx, resource, object)
				return err
			})
		})
		group.Go(func() error {
			return watchUntil(ctx, watcher, func(_ watch.EventType, object *unstructured.Unstructured) (bool, error) {
				oldGeneration, pending := pendingGenerations[object.GetName()]
				if !pending || object.GetGeneration() == oldGeneration {
					return false, nil
				}
				for _, condition := range kube.NestedMaps(object.Object, "status", "conditions") {
					isCurrentlyTrue := condition["status"] == "True" &&
						condition["observedGeneration"] == object.GetGeneration()
					switch {
					case isCurrentlyTrue && condition["type"] == "Stalled":
						return false, fmt.Errorf("%s: %s", object.GetName(), condition["message"])
					case isCurrentlyTrue && condition["type"] == "Ready":
						delete(pendingGenerations, object.GetName())
					}
				}
				return len(pendingGenerations) == 0, nil
			})
		})
		return group.Wait()
	}, err
}
