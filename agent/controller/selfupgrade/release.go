// Package selfupgrade adds the agent's own Helm release to a plan whose cluster file has an agent block: the `agent:`
// key, which specifies the agent's image and replica count.
//
// The rollout controller then treats that release like any other: a failed upgrade is rolled back, and if the old pod
// terminates during an upgrade, the new pod resumes it.
package selfupgrade

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/plan"
	"cairn.dev/cairn/agent/render/chart"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/manifests"
)

// ReleaseName is the name of the agent's Helm release, in the agent's namespace.
const ReleaseName = plan.AgentName

// GetReleaseID returns the ID of the Helm release of the agent in namespace.
func GetReleaseID(namespace string) kube.Release {
	return kube.Release{Namespace: namespace, Name: ReleaseName}
}

// GetChartSource returns the agent's chart, which is embedded in this binary.
func GetChartSource(charts *chart.Store) (*chart.Source, error) {
	return charts.LoadLocalSource(manifests.NewChartTree(), manifests.ChartDir)
}

// OverrideValues sets the chart values that agentBlock specifies.
func OverrideValues(values map[string]any, agentBlock spec.Agent) {
	if agentBlock.Image != "" {
		values["image"] = agentBlock.Image
	}
	if agentBlock.Replicas != 0 {
		values["replicas"] = float64(agentBlock.Replicas)
	}
}

// ComputeInputs returns the input digests of a revision of the agent's release that satisfies agentBlock.
//
// Old pods, new pods and bootstrap all write that release, and must not revert each other's revisions. So the values
// digest covers only agentBlock, and the chart digest is the one in history, whichever chart the caller embeds. The
// digest of embeddedChart is used only if history has none.
func ComputeInputs(agentBlock spec.Agent, history storage.History, embeddedChart *chart.Source) storage.Inputs {
	inputs := storage.Inputs{
		Values: fmt.Sprintf("image=%s replicas=%d", agentBlock.Image, agentBlock.Replicas),
		Chart:  embeddedChart.Key,
	}
	lastRevision := history.Last()
	if lastRevision == nil || lastRevision.Metadata == nil {
		return inputs
	}
	inputs.Chart = lastRevision.Metadata.Desired.Inputs.Chart
	if failedUpgrade := lastRevision.Metadata.RolledBackUpgrade; failedUpgrade != nil {
		inputs.Chart = failedUpgrade.Desired.Inputs.Chart
	}
	return inputs
}

// ReleaseStore is the part of the Helm storage that a Planner reads.
type ReleaseStore interface {
	GetHistory(id kube.Release) storage.History
	LoadValues(ctx context.Context, id kube.Release) (map[string]any, error)
}

// Planner computes the agent's own release.
type Planner struct {
	releaseID kube.Release
	store     ReleaseStore
	charts    *chart.Store
	// runningImage is empty unless this process runs in a pod of the agent's chart.
	runningImage   string
	upgradeTimeout time.Duration
}

// NewPlanner returns the Planner of the agent in namespace. It reads the environment variables that the chart sets.
func NewPlanner(namespace string, store ReleaseStore, charts *chart.Store) *Planner {
	// The chart's values schema validates the duration.
	upgradeTimeout, _ := time.ParseDuration(os.Getenv(manifests.UpgradeTimeoutVariable))
	return &Planner{
		releaseID:      GetReleaseID(namespace),
		store:          store,
		charts:         charts,
		runningImage:   os.Getenv(manifests.ImageVariable),
		upgradeTimeout: cmp.Or(upgradeTimeout, spec.DefaultTimeout),
	}
}

// AddRelease inserts the agent's release as the first release of commitPlan, if commitPlan needs it. commitPlan may be
// nil. The release reads its installed values with ctx each time it is rendered.
func (p *Planner) AddRelease(ctx context.Context, commitPlan *plan.Plan) {
	if commitPlan == nil || len(commitPlan.Tiers) == 0 {
		return
	}
	history := p.store.GetHistory(p.releaseID)
	if p.runningImage == "" || len(history) == 0 {
		if commitPlan.Agent != nil {
			slog.Warn("the agent block has no effect, because this agent does not run in a pod that `cairn bootstrap` installed",
				"file", commitPlan.Agent.File)
		}
		return
	}
	if !needsAgentRelease(commitPlan, history.Last()) {
		return
	}
	release, err := p.buildRelease(ctx, *cmp.Or(commitPlan.Agent, &spec.Agent{}), history)
	if err != nil {
		slog.Error("cannot load the agent's embedded chart, skipping the self-upgrade", "cause", err)
		return
	}
	commitPlan.Releases = slices.Insert(commitPlan.Releases, 0, release)
}

// needsAgentRelease returns true if commitPlan has an agent block. Without one, it returns true only if an upgrade from
// an earlier commit is incomplete and no release of commitPlan has the agent's name.
func needsAgentRelease(commitPlan *plan.Plan, lastRevision *storage.Revision) bool {
	if commitPlan.Agent != nil {
		return true
	}
	isUpgradeIncomplete := lastRevision.State != storage.Deployed &&
		lastRevision.Metadata != nil && lastRevision.Metadata.Commit != ""
	hasAgentName := func(release *plan.Release) bool { return release.Name == ReleaseName }
	return isUpgradeIncomplete && !slices.ContainsFunc(commitPlan.Releases, hasAgentName)
}

func (p *Planner) buildRelease(ctx context.Context, agentBlock spec.Agent, history storage.History) (*plan.Release, error) {
	chartSource, err := GetChartSource(p.charts)
	if err != nil {
		return nil, err
	}
	inputs := ComputeInputs(agentBlock, history, chartSource)
	// A pod that does not run the desired image keeps the recorded chart digest. A pod that runs the desired image uses
	// the digest of its embedded chart, which causes one further revision if that chart differs.
	if cmp.Or(agentBlock.Image, p.runningImage) != p.runningImage {
		chartSource = new(*chartSource)
		chartSource.Key = inputs.Chart
	}
	release := spec.Release{
		Name:        ReleaseName,
		File:        agentBlock.File,
		Namespace:   p.releaseID.Namespace,
		ReleaseName: p.releaseID.Name,
		Timeout:     p.upgradeTimeout,
		Wait:        true,
		Rollback:    true,
		// Users stop the agent by scaling its Deployment to zero, which must not be corrected.
		Drift: spec.Drift{Mode: spec.DriftOff},
	}
	loadValues := func() (map[string]any, error) {
		values, err := p.store.LoadValues(ctx, p.releaseID)
		if err != nil {
			return nil, err
		}
		OverrideValues(values, agentBlock)
		return values, nil
	}
	return plan.NewSyntheticRelease(release, chartSource, inputs.Values, loadValues), nil
}
