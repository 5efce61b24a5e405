package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// scenario is a workload, and the steps to measure on it.
type scenario struct {
	// sizeUnit describes what the size counts, such as releases or commits.
	sizeUnit string
	// sizes are the default values of --sizes.
	sizes []int
	// releaseCount is the number of releases. If it is 0, the size is the number of releases.
	releaseCount int
	// supportsAllTools is false if the scenario applies only to Cairn.
	supportsAllTools bool
	// setUp, if set, runs before the tool starts.
	setUp func(*trialRunner, context.Context) error
	// steps are the names of the steps in order. prepareStep defines them.
	steps []string
}

var rolloutSteps = []string{"install", "upgrade", "one", "restart"}

var scenarios = map[string]scenario{
	"main": {
		sizeUnit:         "releases",
		sizes:            []int{100},
		supportsAllTools: true,
		steps:            []string{"install", "upgrade", "one", "chain", "restart", "cold-restart"},
	},
	"drift": {
		sizeUnit: "releases",
		sizes:    []int{1000},
		steps:    []string{"install", "rest", "edits", "deletions", "busy-edits"},
	},
	"encrypted": {
		sizeUnit: "releases, each with an encrypted file",
		sizes:    []int{1000},
		setUp:    (*trialRunner).generateAgeKey,
		steps:    rolloutSteps,
	},
	"charts": {
		sizeUnit: "distinct charts, with 150 kB of repository index per chart",
		sizes:    []int{200},
		setUp:    (*trialRunner).publishChartPerRelease,
		steps:    rolloutSteps,
	},
	"repository": {
		sizeUnit:     "unrelated files in the repository, ten per commit",
		sizes:        []int{50000},
		releaseCount: 10,
		setUp:        (*trialRunner).generateGitHistory,
		steps:        []string{"install", "one", "restart", "cold-restart"},
	},
	"delay": {
		sizeUnit:         "releases, with added API server latency",
		sizes:            []int{100},
		supportsAllTools: true,
		setUp:            (*trialRunner).startLatencyProxy,
		steps:            rolloutSteps,
	},
	"slow-pods": {
		sizeUnit:         "releases, each with a pod that starts slowly",
		sizes:            []int{300},
		supportsAllTools: true,
		setUp:            (*trialRunner).configureSlowPods,
		steps:            []string{"install", "upgrade"},
	},
	"commits": {
		sizeUnit:     "consecutive commits to 10 releases",
		sizes:        []int{500},
		releaseCount: 10,
		steps:        []string{"install", "commits"},
	},
	"cli": {
		sizeUnit: "releases",
		sizes:    []int{10, 1000},
		steps: []string{
			"install", "status", "status-one", "status-json", "sync", "pause",
			"resume", "check", "diff", "render", "graph",
		},
	},
}

// timedFunc is the part of a step whose duration is measured.
type timedFunc func(context.Context) error

// prepareStep does the untimed preparation of step. It returns nil if the tool does not support step. The steps are:
//
//   - install, upgrade: deploy a new revision of every release;
//   - one: upgrade a single release;
//   - chain: install releases that depend on each other;
//   - restart, cold-restart: restart the agent with its cache, or without it;
//   - rest: count the API requests of the idle agent;
//   - edits, busy-edits: modify Deployments to cause drift, while the agent is idle or is upgrading all releases;
//   - deletions: delete all Deployments;
//   - commits: deploy consecutive commits;
//   - the keys of cliCommands: run a cairn command.
func (r *trialRunner) prepareStep(ctx context.Context, step string) (timedFunc, error) {
	switch step {
	case "install", "upgrade":
		return r.prepareNextRevision(ctx, r.releases)
	case "one":
		return r.prepareNextRevision(ctx, r.releases[:1])
	case "chain":
		return r.prepareDependencyChain(ctx)
	case "restart", "cold-restart":
		if r.agent == nil {
			return nil, nil
		}
		return r.agent.prepareRestart(step == "cold-restart")
	case "rest":
		return r.countIdleRequests, nil
	case "edits", "busy-edits":
		return r.prepareManualEdits(ctx, step == "busy-edits")
	case "deletions":
		return r.prepareDeletions(ctx)
	case "commits":
		return r.runCommitSequence, nil
	}
	return r.prepareCLICommand(ctx, step)
}

// prepareNextRevision increments the revision of each of releases, and prepares their deployment.
func (r *trialRunner) prepareNextRevision(ctx context.Context, releases []*releaseSpec) (timedFunc, error) {
	for _, release := range releases {
		release.revision++
	}
	return r.tool.prepareDeploy(ctx, releases)
}

// prepareDependencyChain adds chainLength releases, each of which depends on the previous one, and prepares their
// deployment.
func (r *trialRunner) prepareDependencyChain(ctx context.Context) (timedFunc, error) {
	const chainLength = 5
	chainReleases, err := r.addReleases(ctx, "link", chainLength)
	if err != nil {
		return nil, err
	}
	for i, release := range chainReleases[1:] {
		release.dependency = chainReleases[i]
	}
	return r.prepareNextRevision(ctx, chainReleases)
}

// runCommitSequence deploys r.Size commits, each of which changes one release. It records the latency percentiles,
// and the agent's memory usage at memorySampleCount evenly spaced points in the sequence.
func (r *trialRunner) runCommitSequence(ctx context.Context) error {
	const memorySampleCount = 5
	var latencies []float64
	for i := range r.Size {
		deploy, err := r.prepareNextRevision(ctx, []*releaseSpec{r.releases[i%len(r.releases)]})
		if err != nil {
			return err
		}
		start := time.Now()
		if err := deploy(ctx); err != nil {
			return err
		}
		latencies = append(latencies, toMilliseconds(time.Since(start)))
		previousSampleNumber := i * memorySampleCount / r.Size
		if sampleNumber := (i + 1) * memorySampleCount / r.Size; sampleNumber > previousSampleNumber {
			percentDone := sampleNumber * 100 / memorySampleCount
			_, r.metrics[fmt.Sprintf("RssAnon MiB at %3d%%", percentDone)] = r.readMemoryUsage()
		}
	}
	r.recordLatencies(latencies)
	return nil
}

// cliCommands maps each step of the cli scenario to the arguments of cairn.
var cliCommands = map[string]string{
	"status":      "status",
	"status-one":  "status app0",
	"status-json": "status -o json",
	"sync":        "sync --wait",
	"pause":       "pause app0 --for 1h",
	"resume":      "resume app0",
	"check":       "check",
	"diff":        "diff --base HEAD",
	"render":      "render app0",
	"graph":       "graph",
}

// prepareCLICommand prepares to run the command of step in a git clone in which one release is modified. The step
// measures the command instead of the agent.
func (r *trialRunner) prepareCLICommand(ctx context.Context, step string) (timedFunc, error) {
	cloneDir := filepath.Join(r.tempDir, "clone")
	if _, err := os.Stat(cloneDir); err != nil {
		if _, err := r.repo.RunGit("clone", "--quiet", r.repo.Dir, cloneDir); err != nil {
			return nil, err
		}
		// No release is deployed at revision 0, so these values differ from the committed ones.
		valuesPath := filepath.Join(cloneDir, "apps/app0/values.yaml")
		if err := os.WriteFile(valuesPath, []byte(r.renderValues(0)), 0o600); err != nil {
			return nil, err
		}
	}
	r.auditUser = "cli-user"
	kubeconfig, err := r.cluster.WriteKubeconfig(r.auditUser)
	return func(context.Context) error {
		cmd := r.newCommand(ctx, r.cairnBinary, strings.Fields(cliCommands[step])...)
		cmd.Dir = cloneDir
		cmd.Env = slices.Concat(os.Environ(), cmd.Env, []string{"KUBECONFIG=" + kubeconfig})
		return r.runTimedCommand(cmd)
	}, err
}
