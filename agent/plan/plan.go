// Package plan compiles a commit into an immutable plan: each release with its chart source and a digest of
// its inputs. It also defines the order in which releases may roll out.
package plan

import (
	"slices"

	"cairn.dev/cairn/agent/kube"
	"cairn.dev/cairn/agent/spec"
	"cairn.dev/cairn/agent/spec/schedule"
)

// AgentName is the name of the agent's own Helm release.
const AgentName = "cairn"

// Plan is the desired state that one commit specifies for one cluster.
type Plan struct {
	// FatalErrors holds the validation errors that make the whole plan unusable.
	FatalErrors []spec.ValidationError
	// ValidationErrors holds all other validation errors, including the errors of individual releases.
	ValidationErrors []spec.ValidationError
	// Tiers holds the names of the tiers, which are groups of releases, in rollout order. Calendars holds the
	// deployment windows and freezes of the tier with the same index.
	Tiers     []string
	Calendars []schedule.Calendar
	// Releases is sorted by tier, and each release follows its dependencies.
	Releases []*Release
	// ApprovedRemovals holds the names of the releases whose removal is approved.
	ApprovedRemovals []string
	// Teardown is true if every removal is approved.
	Teardown bool
	// Agent is the agent block of the cluster file, or nil. That block, the `agent:` key, specifies the agent's image
	// and replica count.
	Agent *spec.Agent
}

// CheckAgentConflicts adds a fatal error for each release that conflicts with the agent's own Helm release.
// agentNamespace is empty if it is not known.
func (p *Plan) CheckAgentConflicts(agentNamespace string) {
	for _, release := range p.Releases {
		conflict := spec.ValidationError{File: release.File}
		switch {
		case agentNamespace != "" && release.ID() == kube.Release{Namespace: agentNamespace, Name: AgentName}:
			conflict.Message = "the Helm release " + release.ID().String() + " is the agent's own release"
			conflict.Fix = "set a different namespace or releaseName"
		case release.Name == AgentName && p.Agent != nil:
			conflict.Message = "the release name " + AgentName + " is reserved when the cluster file has an agent block"
			conflict.Fix = "rename the directory, and set namespace and releaseName to keep the existing Helm release"
		default:
			continue
		}
		p.FatalErrors = append(slices.Clone(p.FatalErrors), conflict)
	}
}
