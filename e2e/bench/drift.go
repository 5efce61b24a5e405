package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"

	"cairn.dev/cairn/e2e/cluster"
)

// editInterval is the pause between manual edits. It lets the Kubernetes controllers finish processing each edit.
const editInterval = 100 * time.Millisecond

// manualEdit is a change that a user makes directly to a Deployment, as with kubectl. It causes drift, which the agent
// must correct.
type manualEdit struct {
	name string
	// patch is a JSON patch. If it is empty, the edit deletes the Deployment.
	patch string
	// subresource is the path of the patched subresource. It is empty for the Deployment itself.
	subresource []string
	// isPresent reports whether an existing Deployment has the edit.
	isPresent func(*appsv1.Deployment) bool
}

var manualEdits = []manualEdit{
	{
		name:        "scale",
		patch:       `[{"op": "add", "path": "/spec/replicas", "value": 2}]`,
		subresource: []string{"scale"},
		isPresent:   func(deployment *appsv1.Deployment) bool { return *deployment.Spec.Replicas == 2 },
	},
	{
		name:  "image",
		patch: `[{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "manual"}]`,
		isPresent: func(deployment *appsv1.Deployment) bool {
			return deployment.Spec.Template.Spec.Containers[0].Image == "manual"
		},
	},
	{
		name: "env",
		patch: `[{"op": "add", "path": "/spec/template/spec/containers/0/env/-", ` +
			`"value": {"name": "MANUAL", "value": "1"}}]`,
		isPresent: func(deployment *appsv1.Deployment) bool {
			env := deployment.Spec.Template.Spec.Containers[0].Env
			return slices.Contains(env, corev1.EnvVar{Name: "MANUAL", Value: "1"})
		},
	},
	{
		name:      "delete",
		isPresent: func(*appsv1.Deployment) bool { return false },
	},
}

// listDeployments returns a client, and all Deployments shuffled with a fixed seed.
func (r *trialRunner) listDeployments(ctx context.Context) (appsclient.AppsV1Interface, *appsv1.DeploymentList, error) {
	client, err := newTypedClient(r.cluster.Config)
	if err != nil {
		return nil, nil, err
	}
	deploymentList, err := client.AppsV1().Deployments(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, nil, err
	}
	if len(deploymentList.Items) == 0 {
		return nil, nil, errors.New("the drift scenario requires a chart with a Deployment")
	}
	rand.New(rand.NewPCG(1, 1)).Shuffle(len(deploymentList.Items), reflect.Swapper(deploymentList.Items))
	return client.AppsV1(), deploymentList, nil
}

// countIdleRequests waits for r.idleDuration, and records the tool's API requests in that time by verb and resource.
func (r *trialRunner) countIdleRequests(ctx context.Context) error {
	start := time.Now()
	if !sleepWithContext(ctx, r.idleDuration) {
		return ctx.Err()
	}
	requests, err := r.cluster.ListAuditRequests(toolUser, start)
	// An idle agent is expected only to renew its Lease and to reopen watches. This metric counts all other requests.
	const otherRequestsMetric = "Not lease or watch"
	r.metrics[otherRequestsMetric] = 0
	for _, request := range requests {
		r.metrics[classifyRequest(request)]++
		if request.Resource != "leases" && request.Verb != "watch" {
			r.metrics[otherRequestsMetric]++
		}
	}
	return err
}

// prepareManualEdits prepares a step that edits each target Deployment once, and measures the latency of drift
// correction. If duringUpgrade is false, each edit waits until the previous one is corrected. If it is true, five
// edits are made per second until a concurrent upgrade of all releases finishes.
func (r *trialRunner) prepareManualEdits(ctx context.Context, duringUpgrade bool) (timedFunc, error) {
	appsClient, deploymentList, err := r.listDeployments(ctx)
	if err != nil {
		return nil, err
	}
	targets := deploymentList.Items[:min(max(r.editCount, 1), len(deploymentList.Items))]
	var upgrade timedFunc
	if duringUpgrade {
		upgrade, err = r.prepareNextRevision(ctx, r.releases)
	}
	return func(ctx context.Context) error {
		start := time.Now()
		group, ctx := errgroup.WithContext(ctx)
		editCtx, stopEditing := context.WithCancel(ctx)
		defer stopEditing()
		if duringUpgrade {
			group.Go(func() error {
				defer stopEditing()
				return upgrade(ctx)
			})
		}
		observedTimes := make([]time.Time, len(targets))
		for i, deployment := range targets {
			editFinished := make(chan struct{})
			group.Go(func() (err error) {
				defer close(editFinished)
				edit := manualEdits[i%len(manualEdits)]
				observedTimes[i], err = edit.applyAndWait(ctx, appsClient, deployment.Namespace, deployment.Name)
				return err
			})
			if duringUpgrade {
				// With the sleep below, edits are two editIntervals apart.
				sleepWithContext(editCtx, editInterval)
			} else {
				<-editFinished
			}
			if !sleepWithContext(editCtx, editInterval) {
				targets = targets[:i+1]
				break
			}
		}
		r.collectExtraMetrics = func() error { return r.recordCorrectionLatencies(start, targets, observedTimes) }
		return group.Wait()
	}, err
}

// applyAndWait applies the edit to a Deployment, and returns the time at which a watch observed its correction.
func (e manualEdit) applyAndWait(
	ctx context.Context, appsClient appsclient.AppsV1Interface, namespace, name string,
) (time.Time, error) {
	listOptions := metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"}
	watcher, err := appsClient.Deployments(namespace).Watch(ctx, listOptions)
	if err != nil {
		return time.Time{}, err
	}
	var editApplied, driftObserved bool
	err = watchUntil(ctx, watcher, func(event watch.EventType, deployment *appsv1.Deployment) (bool, error) {
		// The first event has the initial state, and shows that the watch is established.
		if !editApplied {
			editApplied = true
			return false, e.apply(ctx, appsClient, namespace, name)
		}
		drifted := event == watch.Deleted || e.isPresent(deployment)
		driftObserved = driftObserved || drifted
		return driftObserved && !drifted, nil
	})
	return time.Now(), err
}

func (e manualEdit) apply(ctx context.Context, appsClient appsclient.AppsV1Interface, namespace, name string) error {
	if e.patch == "" {
		return appsClient.Deployments(namespace).Delete(ctx, name, metav1.DeleteOptions{})
	}
	return appsClient.RESTClient().Patch(types.JSONPatchType).
		Namespace(namespace).Resource("deployments").Name(name).SubResource(e.subresource...).
		Param("fieldManager", "kubectl-patch").Body([]byte(e.patch)).Do(ctx).Error()
}

// recordCorrectionLatencies computes the latency of each drift correction from the audit log. observedTimes[i] is
// when the correction of targets[i] was observed.
func (r *trialRunner) recordCorrectionLatencies(
	start time.Time, targets []appsv1.Deployment, observedTimes []time.Time,
) error {
	requests, err := r.cluster.ListAuditRequests(cluster.AllUsers, start)
	if err != nil {
		return err
	}
	var latencies []float64
	latenciesByMetric := map[string][]float64{}
	for i, deployment := range targets {
		editTime, correctionTime := findEditAndCorrection(requests, deployment.Namespace, deployment.Name,
			observedTimes[i])
		if editTime.IsZero() || correctionTime.IsZero() {
			return fmt.Errorf("the audit log lacks the edit or the correction of deployment %s", deployment.Name)
		}
		latency := max(0, correctionTime.Sub(editTime))
		latencies = append(latencies, toMilliseconds(latency))
		releaseName := deployment.Annotations["meta.helm.sh/release-name"]
		if overlapsRollout(requests, deployment.Namespace, releaseName, editTime, correctionTime) {
			r.metrics["Edits that met their release's rollout"]++
		} else {
			const slowestMetric = "Slowest outside its release's rollout, ms"
			r.metrics[slowestMetric] = max(r.metrics[slowestMetric], toMilliseconds(latency))
		}
		metric := "p50 of " + manualEdits[i%len(manualEdits)].name + ", ms"
		latenciesByMetric[metric] = append(latenciesByMetric[metric], toMilliseconds(latency))
		r.metrics[metric] = computeMedian(latenciesByMetric[metric])
	}
	r.recordLatencies(latencies)
	return nil
}

// findEditAndCorrection returns the completion times of the manual edit of a Deployment and of its correction. The
// correction is the last successful write by toolUser that started before observedTime. Either time is zero
// if requests has no such write.
func findEditAndCorrection(
	requests []cluster.Request, namespace, name string, observedTime time.Time,
) (editTime, correctionTime time.Time) {
	for _, request := range requests {
		isTarget := request.Resource == "deployments" && request.Namespace == namespace && request.Name == name
		if !isTarget || !request.IsWrite() || request.Code >= http.StatusMultipleChoices {
			continue
		}
		if request.User != toolUser {
			editTime = request.CompletionTime
		} else if request.ReceivedTime.Before(observedTime) {
			correctionTime = request.CompletionTime
		}
	}
	return editTime, correctionTime
}

// overlapsRollout reports whether a rollout of releaseName overlaps the interval from start to end. A rollout starts
// and ends with a write to a Helm release Secret, and it delays drift correction for that release.
func overlapsRollout(requests []cluster.Request, namespace, releaseName string, start, end time.Time) bool {
	secretPrefix := "sh.helm.release.v1." + releaseName + "."
	var startedBeforeEnd, endedAfterStart bool
	for _, request := range requests {
		if request.Resource == "secrets" && request.IsWrite() &&
			request.Namespace == namespace && strings.HasPrefix(request.Name, secretPrefix) {
			startedBeforeEnd = startedBeforeEnd || request.ReceivedTime.Before(end)
			endedAfterStart = endedAfterStart || request.CompletionTime.After(start)
		}
	}
	return startedBeforeEnd && endedAfterStart
}

// prepareDeletions prepares a step that deletes all Deployments, and ends when all of them have been recreated.
func (r *trialRunner) prepareDeletions(ctx context.Context) (timedFunc, error) {
	appsClient, deploymentList, err := r.listDeployments(ctx)
	if err != nil {
		return nil, err
	}
	watchOptions := metav1.ListOptions{ResourceVersion: deploymentList.ResourceVersion}
	watcher, err := appsClient.Deployments(metav1.NamespaceAll).Watch(ctx, watchOptions)
	return func(ctx context.Context) error {
		start := time.Now()
		missingCount := len(deploymentList.Items)
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error {
			defer func() { r.metrics["Deleting, s"] = time.Since(start).Seconds() }()
			return forEachParallel(deploymentList.Items, func(deployment appsv1.Deployment) error {
				return appsClient.Deployments(deployment.Namespace).Delete(ctx, deployment.Name, metav1.DeleteOptions{})
			})
		})
		group.Go(func() error {
			return watchUntil(ctx, watcher, func(event watch.EventType, _ *appsv1.Deployment) (bool, error) {
				if event == watch.Added {
					missingCount--
				}
				return missingCount == 0, nil
			})
		})
		return group.Wait()
	}, err
}
