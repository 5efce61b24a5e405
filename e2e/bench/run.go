package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"filippo.io/age"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/e2e/chartserver"
	"cairn.dev/cairn/e2e/cluster"
	"cairn.dev/cairn/e2e/gitserver"
)

// toolUser is the user name of the measured tool in the audit log.
const toolUser = "tool"

// maxParallelCalls limits the concurrency of forEachParallel.
const maxParallelCalls = 16

// A layout assigns namespaces to releases. These values appear in --layouts and in the results file.
const (
	layoutSingleNamespace     = "one"
	layoutNamespacePerRelease = "each"
)

var (
	toolNames   = []string{"cairn", "bare", "helmfile", "flux"}
	layoutNames = []string{layoutSingleNamespace, layoutNamespacePerRelease}
)

// tool is a way of deploying releases that the benchmark measures.
type tool interface {
	// start starts the tool and returns when it is idle. build identifies its executables and settings.
	start(context.Context) (build string, err error)
	// prepareDeploy does the untimed preparation for deploying the releases at their current revision. The returned
	// function deploys them, and returns when they are ready.
	prepareDeploy(context.Context, []*releaseSpec) (timedFunc, error)
}

// trial holds the parameters of one run of a scenario with one tool. Its fields are stored in the results file.
type trial struct {
	Scenario string
	Chart    string
	Size     int
	Layout   string
	Tool     string `json:"Contender"`
}

// trialRunner runs one trial on a new control plane.
type trialRunner struct {
	*options
	trial
	workload
	processSet
	tool  tool
	agent *cairnTool // the same as tool if the tool is Cairn, otherwise nil
	build string     // the result of tool.start

	cluster     *cluster.Cluster
	adminClient *kube.Client
	kubeconfig  string // the path of the kubeconfig of toolUser
	chartServer *chartserver.Server
	gitServer   *gitserver.Server
	repo        *gitserver.Repo
	ageKey      *age.X25519Identity

	// auditUser is the user whose API requests the current step counts.
	auditUser string
	// metrics holds the measurements of the current step, by name.
	metrics map[string]float64
	// collectExtraMetrics can be set by a step to add metrics after its timedFunc has returned.
	collectExtraMetrics func() error
}

// runTrial runs the steps of a trial, and calls save with the record of each. A failed step ends the trial, unless
// the step is a CLI command.
func runTrial(parentCtx context.Context, opts *options, params trial, save func(record) error) (err error) {
	ctx, cancel := context.WithCancelCause(parentCtx)
	r := &trialRunner{options: opts, trial: params, auditUser: toolUser}
	r.abort = cancel
	if r.tempDir, err = os.MkdirTemp("", "cairn-bench-"); err != nil {
		return err
	}
	keepLogs := opts.keepLogs
	defer func() {
		cancel(nil)
		for _, cleanup := range slices.Backward(r.cleanups) {
			cleanup()
		}
		if keepLogs || (err != nil && parentCtx.Err() == nil) {
			log.Print("logs are in ", r.tempDir)
		} else {
			_ = os.RemoveAll(r.tempDir)
		}
	}()
	if err := r.setUp(ctx); err != nil {
		return fmt.Errorf("set up %s for %s: %w", params.Scenario, params.Tool, cmp.Or(context.Cause(ctx), err))
	}
	for _, step := range scenarios[params.Scenario].steps {
		if step != "install" && len(opts.steps) > 0 && !slices.Contains(opts.steps, step) {
			continue
		}
		result := record{
			trial:     r.trial,
			Step:      step,
			Build:     r.build,
			Hardware:  r.hostDescription,
			StartTime: time.Now().UTC(),
		}
		stepErr := r.runStep(ctx, &result)
		switch {
		case parentCtx.Err() != nil:
			return parentCtx.Err()
		case stepErr != nil:
			keepLogs = true
			result.Error = stepErr.Error()
			result.Metrics = nil
			result.Requests = nil
		case result.Metrics == nil:
			// The tool does not support this step.
			continue
		}
		if err := save(result); err != nil {
			return err
		}
		if _, isCLIStep := cliCommands[step]; stepErr != nil && !isCLIStep {
			return nil
		}
	}
	return nil
}

// setUp starts the chart server, the git server and the cluster, creates the workload, and starts the tool.
func (r *trialRunner) setUp(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, max(r.stepTimeout, time.Minute))
	defer cancel()
	r.chartServer = chartserver.Start()
	r.cleanups = append(r.cleanups, r.chartServer.Close)
	if err := r.publishChart(ctx); err != nil {
		return err
	}
	if r.gitServer, err = gitserver.Start(filepath.Join(r.tempDir, "git"), gitserver.Options{}); err != nil {
		return err
	}
	r.cleanups = append(r.cleanups, r.gitServer.Close)
	if r.repo, err = r.gitServer.NewRepo("fleet"); err != nil {
		return err
	}
	if err := r.startCluster(ctx); err != nil {
		return err
	}
	definition := scenarios[r.Scenario]
	if _, err := r.addReleases(ctx, "app", cmp.Or(definition.releaseCount, r.Size)); err != nil {
		return err
	}
	if definition.setUp != nil {
		if err := definition.setUp(r, ctx); err != nil {
			return err
		}
	}
	r.tool = map[string]tool{
		"cairn":    &cairnTool{trialRunner: r},
		"bare":     &bareTool{trialRunner: r},
		"helmfile": helmfileTool{r},
		"flux":     fluxTool{r},
	}[r.Tool]
	r.agent, _ = r.tool.(*cairnTool)
	r.build, err = r.tool.start(ctx)
	r.waitForIdle(ctx)
	return err
}

func (r *trialRunner) startCluster(ctx context.Context) (err error) {
	if r.cluster, err = cluster.Start(ctx, cluster.Options{Dir: filepath.Join(r.tempDir, "cluster")}); err != nil {
		return err
	}
	r.cleanups = append(r.cleanups, r.cluster.Stop)
	if r.kubeconfig, err = r.cluster.WriteKubeconfig(toolUser); err != nil {
		return err
	}
	if r.adminClient, err = kube.NewClient(r.cluster.Config); err != nil {
		return err
	}
	return r.inspectHost(ctx)
}

// runStep runs the step result.Step and stores its measurements in result. result.Metrics stays nil if the tool does not
// support the step.
func (r *trialRunner) runStep(ctx context.Context, result *record) (err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, r.stepTimeout, fmt.Errorf("timed out after %s", r.stepTimeout))
	defer cancel()
	action, err := r.prepareStep(ctx, result.Step)
	if err == nil && action != nil {
		if err = r.measureStep(ctx, action, result); err == nil {
			err = r.verifyReleases(ctx)
		}
	}
	if err != nil {
		return cmp.Or(context.Cause(ctx), err)
	}
	return nil
}

// verifyReleases checks, independently of the tool's own status, that Helm storage has every release as deployed at
// the expected revision. For Cairn, it also waits for the commit status.
func (r *trialRunner) verifyReleases(ctx context.Context) error {
	deployedRevisions := map[string]int{}
	query := kube.Query{Resource: kube.Secrets, LabelSelector: "owner=helm,status=deployed"}
	_, err := r.adminClient.MetadataOnly().List(ctx, query, func(secret *unstructured.Unstructured) {
		labels := secret.GetLabels()
		revision, _ := strconv.Atoi(labels["version"])
		deployedRevisions[labels["name"]] = max(deployedRevisions[labels["name"]], revision)
	})
	if err != nil {
		return err
	}
	for _, release := range r.releases {
		if actual := deployedRevisions[release.name]; actual != release.revision {
			return fmt.Errorf("release %s is deployed at revision %d, expected %d", release.name, actual, release.revision)
		}
	}
	if r.agent != nil {
		return r.agent.waitForCommitStatus(ctx)
	}
	return nil
}

// startWatch watches the objects that match query, starting at the current resource version.
func (r *trialRunner) startWatch(ctx context.Context, query kube.Query) (watch.Interface, error) {
	resourceVersion, err := r.adminClient.MetadataOnly().List(ctx, query, func(*unstructured.Unstructured) {})
	if err != nil {
		return nil, err
	}
	return watchtools.NewRetryWatcherWithContext(ctx, resourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, listOptions metav1.ListOptions) (watch.Interface, error) {
			return r.adminClient.Watch(ctx, query, listOptions)
		},
	})
}

// watchUntil calls condition for each event until it returns true or an error, and then stops watcher.
func watchUntil[T any](
	ctx context.Context,
	watcher watch.Interface,
	condition func(watch.EventType, T) (bool, error),
) error {
	_, err := watchtools.UntilWithoutRetry(ctx, watcher, func(event watch.Event) (bool, error) {
		object, ok := event.Object.(T)
		if !ok {
			return false, fmt.Errorf("watch failed: %v", event.Object)
		}
		return condition(event.Type, object)
	})
	return err
}

// pollUntilNoError calls check until it returns nil or ctx is canceled.
func pollUntilNoError(ctx context.Context, check func() error) error {
	for {
		err := check()
		if err == nil {
			return nil
		}
		if !sleepWithContext(ctx, 50*time.Millisecond) {
			return errors.Join(context.Cause(ctx), err)
		}
	}
}

// sleepWithContext waits for duration, and returns false if ctx is canceled first.
func sleepWithContext(ctx context.Context, duration time.Duration) (completed bool) {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

// forEachParallel calls action for each item, with at most maxParallelCalls at once, and returns the first error.
func forEachParallel[T any](items []T, action func(T) error) error {
	var group errgroup.Group
	group.SetLimit(maxParallelCalls)
	for _, item := range items {
		group.Go(func() error { return action(item) })
	}
	return group.Wait()
}
