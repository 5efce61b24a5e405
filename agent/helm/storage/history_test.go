package storage

import (
	"testing"

	"helm.sh/helm/v3/pkg/release"
)

// buildHistory numbers revisions from 1.
func buildHistory(revisions ...Revision) History {
	for i := range revisions {
		revisions[i].Version = i + 1
	}
	return revisions
}

func newAuthenticRevision(state State, action Action) Revision {
	metadata := &RevisionMetadata{Action: action}
	return Revision{State: state, AgentNamespace: "cairn-system", Metadata: metadata, storedMetadata: metadata, isSigned: true}
}

// getVersion returns revision.Version, or 0 if revision is nil.
func getVersion(revision *Revision) int {
	if revision == nil {
		return 0
	}
	return revision.Version
}

func TestHistoryQueries(t *testing.T) {
	// queryResults holds the result of each query. A revision is given by its version, and nil by 0.
	type queryResults struct {
		lastSuccessful, currentDeployed, authentic, rollbackTarget int
		agent                                                      string
		hasSignedMetadata                                          bool
		needsVerification, isUninstalling, hasMultipleDeployed     bool
	}
	const agent = "cairn-system"
	deployed := newAuthenticRevision(Deployed, Install)
	superseded := newAuthenticRevision(Superseded, Install)
	unverified := Revision{State: Deployed, AgentNamespace: agent, UnverifiedMetadata: &RevisionMetadata{}}
	replayed := Revision{State: Deployed, AgentNamespace: agent, storedMetadata: &RevisionMetadata{}, isSigned: true}

	for _, test := range []struct {
		name     string
		history  History
		expected queryResults
	}{
		{"empty history", nil, queryResults{}},
		{
			"deployed install", buildHistory(deployed),
			queryResults{
				lastSuccessful: 1, currentDeployed: 1, authentic: 1, rollbackTarget: 1, agent: agent, hasSignedMetadata: true,
			},
		},
		{
			"failed install", buildHistory(newAuthenticRevision(Failed, Install)),
			queryResults{authentic: 1, agent: agent, hasSignedMetadata: true},
		},
		{
			"failed upgrade and pending rollback",
			buildHistory(deployed, newAuthenticRevision(Failed, Upgrade), newAuthenticRevision(Pending, Rollback)),
			queryResults{lastSuccessful: 1, authentic: 3, rollbackTarget: 1, agent: agent, hasSignedMetadata: true},
		},
		{
			"crash before the previous revision is superseded", buildHistory(deployed, deployed),
			queryResults{
				lastSuccessful: 2, currentDeployed: 2, authentic: 2, rollbackTarget: 2, agent: agent, hasSignedMetadata: true,
				hasMultipleDeployed: true,
			},
		},
		{
			"external upgrade that names another agent",
			buildHistory(superseded, Revision{State: Deployed, AgentNamespace: "other"}),
			queryResults{lastSuccessful: 2, authentic: 1, rollbackTarget: 1, agent: agent, hasSignedMetadata: true},
		},
		{"release of the helm CLI", buildHistory(Revision{State: Deployed}), queryResults{lastSuccessful: 1}},
		{
			"release of another agent",
			buildHistory(Revision{State: Superseded, AgentNamespace: "other"}, Revision{State: Deployed}),
			queryResults{lastSuccessful: 2, agent: "other"},
		},
		{
			"uninstall by the agent", buildHistory(superseded, newAuthenticRevision(Uninstalling, Uninstall)),
			queryResults{authentic: 2, agent: agent, hasSignedMetadata: true, isUninstalling: true},
		},
		{
			"uninstall by the helm CLI", buildHistory(superseded, Revision{State: Uninstalling}),
			queryResults{authentic: 1, agent: agent, hasSignedMetadata: true},
		},
		{
			"failed install after an uninstall",
			buildHistory(superseded, Revision{State: Uninstalled}, newAuthenticRevision(Failed, Install)),
			queryResults{authentic: 3, agent: agent, hasSignedMetadata: true},
		},
		{
			"unsigned revision", buildHistory(unverified),
			queryResults{lastSuccessful: 1, agent: agent, needsVerification: true},
		},
		{
			"unsigned revision after an authentic one", buildHistory(superseded, unverified),
			queryResults{lastSuccessful: 2, authentic: 1, rollbackTarget: 1, agent: agent, hasSignedMetadata: true},
		},
		{"replayed revision", buildHistory(replayed), queryResults{lastSuccessful: 1, agent: agent, hasSignedMetadata: true}},
	} {
		t.Run(test.name, func(t *testing.T) {
			history := test.history
			actual := queryResults{
				lastSuccessful:      getVersion(history.FindLastSuccessful()),
				currentDeployed:     getVersion(history.FindCurrentDeployed()),
				authentic:           getVersion(history.FindAuthentic()),
				rollbackTarget:      getVersion(history.FindRollbackTarget()),
				agent:               history.GetAgentNamespace(),
				hasSignedMetadata:   history.FindSignedMetadata() != nil,
				needsVerification:   history.NeedsVerification(),
				isUninstalling:      history.IsUninstalling(),
				hasMultipleDeployed: history.HasMultipleDeployed(),
			}
			if actual != test.expected {
				t.Errorf("the queries return\n%+v, expected\n%+v", actual, test.expected)
			}
			if last, next := getVersion(history.Last()), history.GetNextVersion(); last != len(history) || next != last+1 {
				t.Errorf("the last and next versions are %d and %d, expected %d and %d", last, next, len(history), len(history)+1)
			}
		})
	}
}

func TestParseStateMapsEveryHelmStatus(t *testing.T) {
	for status, expected := range map[release.Status]State{
		"pending-install": Pending, "pending-upgrade": Pending, "pending-rollback": Pending,
		"deployed": Deployed, "superseded": Superseded, "uninstalling": Uninstalling, "uninstalled": Uninstalled,
		"failed": Failed, "unknown": Failed, "": Failed,
	} {
		if actual := parseState(status); actual != expected {
			t.Errorf("status %q is parsed as %d, expected %d", status, actual, expected)
		}
	}
}
