package state

import (
	"errors"
	"testing"
	"time"

	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/spec"
)

const agentNamespace = "cairn-system"

var (
	now            = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	rolloutOptions = storage.RolloutOptions{Timeout: time.Minute, Rollback: true}
	version1       = storage.DesiredRevision{Inputs: storage.Inputs{Values: "1"}, Options: rolloutOptions}
	version2       = storage.DesiredRevision{Inputs: storage.Inputs{Values: "2"}, Options: rolloutOptions}
	version3       = storage.DesiredRevision{Inputs: storage.Inputs{Values: "3"}, Options: rolloutOptions}
)

type metadataEdit = func(*storage.RevisionMetadata)

func newRevision(
	state storage.State, helmAction storage.Action, desired storage.DesiredRevision, edits ...metadataEdit,
) storage.Revision {
	metadata := &storage.RevisionMetadata{Action: helmAction, Desired: desired}
	for _, edit := range edits {
		edit(metadata)
	}
	return storage.Revision{
		State: state, Metadata: metadata, AgentNamespace: agentNamespace, InputsDigest: desired.Inputs.ComputeDigest(),
	}
}

// newSnapshot returns the snapshot of a planned release whose desired inputs are rendered.
func newSnapshot(desired storage.DesiredRevision, revisions ...storage.Revision) *Snapshot {
	for i := range revisions {
		revisions[i].Version = i + 1
	}
	return &Snapshot{
		Now:                 now,
		AgentNamespace:      agentNamespace,
		History:             revisions,
		IsManaged:           storage.History(revisions).GetAgentNamespace() == agentNamespace,
		LoadedVersion:       len(revisions),
		HasPlan:             true,
		IsPlanned:           true,
		Desired:             desired,
		RenderedChartDigest: "chart",
		MatchesCapabilities: func(queries map[string]bool) bool { return len(queries) == 0 },
	}
}

func editSnapshot(s *Snapshot, edits ...func(*Snapshot)) *Snapshot {
	for _, edit := range edits {
		edit(s)
	}
	return s
}

func addFailures(actions ...Action) func(*Snapshot) {
	return func(s *Snapshot) {
		for _, failed := range actions {
			s.Failure = NewFailure(&Task{Action: failed}, errors.New("cause"), s.Failure, now)
		}
	}
}

func TestDecideSelectsTheActionAndGate(t *testing.T) {
	setFailure := func(m *storage.RevisionMetadata) { m.Failure = "cause" }
	setLookup := func(m *storage.RevisionMetadata) { m.UsesLookup = true }
	setGitPending := func(m *storage.RevisionMetadata) { m.Verification.GitPending = true }
	setHold := func(m *storage.RevisionMetadata) { m.Policy.HoldMessage = "it has claims" }
	setRolledBack := func(m *storage.RevisionMetadata) { m.RolledBackUpgrade = &storage.FailedUpgrade{Desired: version2} }

	installed := newRevision(storage.Deployed, storage.Install, version1)
	superseded := newRevision(storage.Superseded, storage.Install, version1)
	interrupted := newRevision(storage.Pending, storage.Upgrade, version2)
	failedUpgrade := newRevision(storage.Failed, storage.Upgrade, version2, setFailure)
	failedInstall := newRevision(storage.Failed, storage.Install, version1, setFailure)
	failedRollback := newRevision(storage.Failed, storage.Rollback, version1, setFailure)
	rolledBack := newRevision(storage.Deployed, storage.Rollback, version1, setRolledBack)
	unverifiedInstall := newRevision(storage.Pending, storage.Install, version1, setGitPending)
	failedInstallWithLookup := newRevision(storage.Failed, storage.Install, version1, setFailure, setLookup)
	heldUpgrade := newRevision(storage.Failed, storage.Upgrade, version2, setHold)
	heldRollback := newRevision(storage.Pending, storage.Rollback, version1, setHold)
	unsupported := storage.Revision{AgentNamespace: agentNamespace, Metadata: &storage.RevisionMetadata{}, IsUnsupported: true}
	external := storage.Revision{
		State: storage.Deployed, AgentNamespace: agentNamespace, InputsDigest: version1.Inputs.ComputeDigest(),
	}

	clearRender := func(s *Snapshot) { s.RenderedChartDigest = "" }
	requestRetry := func(s *Snapshot) { s.Desired.RetryToken = "token" }
	removeFromGit := func(s *Snapshot) { s.IsPlanned = false }
	clearPlan := func(s *Snapshot) { s.HasPlan, s.IsPlanned = false, false }
	holdRemoval := func(s *Snapshot) { s.IsPlanned, s.Policy.HoldMessage = false, "it has claims" }
	approveRemoval := func(s *Snapshot) { s.IsRemovalApproved = true }
	pauseRelease := func(s *Snapshot) { s.PausedUntil = now.Add(time.Second) }
	setLastDeployed := func(s *Snapshot) { s.LastDeployed = &DeployedRevision{1, installed.Metadata} }
	allowPruning := func(s *Snapshot) { s.Prune.CanPrune = true }

	for name, test := range map[string]struct {
		snapshot *Snapshot
		gate     Gate
		expected Transition
	}{
		"a new release is rendered before its gate opens": {
			editSnapshot(newSnapshot(version1), clearRender), GateWaiting,
			Transition{Absent, GoalChanged, GateOpen, ActionRender}},
		"a rendered release waits for its gate": {
			newSnapshot(version1), GateWaiting,
			Transition{Absent, GoalChanged, GateWaiting, ActionDeploy}},
		"an unchanged release needs no action": {
			newSnapshot(version1, installed), GateWaiting,
			Transition{Deployed, GoalSame, GateOpen, ActionNone}},
		"a changed capability query causes an upgrade": {
			newSnapshot(version1, newRevision(storage.Deployed, storage.Install, version1,
				func(m *storage.RevisionMetadata) { m.CapabilityQueries = map[string]bool{"example.com/v1": false} })), GateOpen,
			Transition{Deployed, GoalChanged, GateOpen, ActionDeploy}},
		"a deployed manifest is loaded first": {
			editSnapshot(newSnapshot(version2, installed), func(s *Snapshot) { s.LoadedVersion = 0 }), GateWaiting,
			Transition{NotLoaded, GoalChanged, GateOpen, ActionLoad}},
		"a record that awaits git is verified": {
			newSnapshot(version1, newRevision(storage.Deployed, storage.Install, version1, setGitPending)), GateWaiting,
			Transition{Unverified, GoalSame, GateOpen, ActionVerify}},
		"deferred pruning is not ordered": {
			editSnapshot(newSnapshot(version1, installed), allowPruning), GateWaiting,
			Transition{PruneDue, GoalSame, GateOpen, ActionPrune}},
		"a pause postpones pruning": {
			editSnapshot(newSnapshot(version1, installed), allowPruning, pauseRelease), GateOpen,
			Transition{Deployed, GoalSame, GateOpen, ActionNone}},
		"a deleted CRD is created again": {
			editSnapshot(newSnapshot(version1, installed), func(s *Snapshot) { s.NeedsCRDRepair = true }), GateWaiting,
			Transition{CRDsDrifted, GoalSame, GateOpen, ActionRecreateCRDs}},
		"a rollback that was not ready is awaited": {
			newSnapshot(version1, newRevision(storage.Deployed, storage.Rollback, version1,
				func(m *storage.RevisionMetadata) { m.Unready = true })), GateWaiting,
			Transition{NotReady, GoalSame, GateOpen, ActionWaitForReady}},
		"a variable without a value is awaited in order": {
			editSnapshot(newSnapshot(version1, installed), func(s *Snapshot) { s.VariableError = "no value" }), GateWaiting,
			Transition{Deployed, GoalUnresolved, GateWaiting, ActionWaitForVariables}},
		"a validation error changes nothing": {
			editSnapshot(newSnapshot(version2, installed), func(s *Snapshot) { s.ValidationError = "invalid" }), GateOpen,
			Transition{Deployed, GoalUnknown, GateOpen, ActionNone}},
		"a pause delays an upgrade": {
			editSnapshot(newSnapshot(version2, installed), pauseRelease), GateOpen,
			Transition{Deployed, GoalChanged, GatePaused, ActionDeploy}},
		"an expired pause delays nothing": {
			editSnapshot(newSnapshot(version2, installed), func(s *Snapshot) { s.PausedUntil = now }), GateOpen,
			Transition{Deployed, GoalChanged, GateOpen, ActionDeploy}},

		"an interrupted upgrade is resumed regardless of its gate": {
			newSnapshot(version2, installed, interrupted), GateStalled,
			Transition{Interrupted, GoalSame, GateOpen, ActionResume}},
		"an interrupted upgrade is resumed without git": {
			editSnapshot(newSnapshot(version2, installed, interrupted), clearPlan), GateUnevaluated,
			Transition{Interrupted, GoalUnknown, GateOpen, ActionResume}},
		"hooks that git has not confirmed are not resumed": {
			editSnapshot(newSnapshot(version1, unverifiedInstall), clearPlan), GateOpen,
			Transition{HooksUnverified, GoalUnknown, GateOpen, ActionWaitForCommit}},
		"a failed upgrade is rolled back without backoff": {
			editSnapshot(newSnapshot(version2, installed, failedUpgrade), addFailures(ActionDeploy)), GateWaiting,
			Transition{UpgradeFailed, GoalSame, GateOpen, ActionRollBack}},
		"a failed install is resumed in order": {
			newSnapshot(version1, failedInstall), GateWaiting,
			Transition{RolloutFailed, GoalSame, GateWaiting, ActionResume}},
		"a failed install is resumed only after its backoff": {
			editSnapshot(newSnapshot(version1, failedInstall), addFailures(ActionDeploy)), GateOpen,
			Transition{RolloutFailed, GoalSame, GateBackoff, ActionResume}},
		"a retried install keeps its manifest": {
			editSnapshot(newSnapshot(version1, failedInstall), requestRetry), GateOpen,
			Transition{RolloutFailed, GoalSame, GateOpen, ActionResume}},
		"a retried install that uses lookup is rendered again": {
			editSnapshot(newSnapshot(version1, failedInstallWithLookup), requestRetry), GateOpen,
			Transition{RolloutFailed, GoalChanged, GateOpen, ActionDeploy}},
		"a rolled-back upgrade is not repeated": {
			newSnapshot(version2, rolledBack), GateOpen,
			Transition{RolledBack, GoalSame, GateOpen, ActionNone}},
		"a retry request clears the rolled-back upgrade": {
			editSnapshot(newSnapshot(version2, rolledBack), requestRetry), GateOpen,
			Transition{MetadataStale, GoalChanged, GateOpen, ActionUpdateMetadata}},

		"an incomplete upgrade stays while its successor is queued": {
			newSnapshot(version3, installed, interrupted), GateWaiting,
			Transition{Interrupted, GoalChanged, GateWaiting, ActionDeploy}},
		"an incomplete upgrade is rolled back if its successor is stalled": {
			newSnapshot(version3, installed, interrupted), GateStalled,
			Transition{Interrupted, GoalChanged, GateOpen, ActionRollBack}},
		"an incomplete rollback is resumed if its successor is outside the window": {
			newSnapshot(version3, installed, failedRollback), GateWindowClosed,
			Transition{RollingBack, GoalChanged, GateOpen, ActionResume}},
		"an incomplete upgrade is rolled back if its successor cannot be rendered": {
			editSnapshot(newSnapshot(version3, installed, interrupted), clearRender, addFailures(ActionRender)), GateOpen,
			Transition{Interrupted, GoalChanged, GateOpen, ActionRollBack}},
		"a failed rollback is not repeated for a successor that cannot be rendered": {
			editSnapshot(newSnapshot(version3, installed, failedRollback), clearRender, addFailures(ActionRender)), GateOpen,
			Transition{RollingBack, GoalChanged, GateBackoff, ActionRender}},
		"a deploy stays in backoff after its rollback has failed too": {
			editSnapshot(newSnapshot(version3, installed, interrupted), addFailures(ActionDeploy, ActionRollBack)), GateOpen,
			Transition{Interrupted, GoalChanged, GateBackoff, ActionDeploy}},

		"a removed release is uninstalled in order": {
			editSnapshot(newSnapshot(version1, installed), removeFromGit), GateWaiting,
			Transition{Deployed, GoalRemoved, GateWaiting, ActionUninstall}},
		"no release is uninstalled without a plan": {
			editSnapshot(newSnapshot(version1, installed), clearPlan), GateOpen,
			Transition{Deployed, GoalUnknown, GateOpen, ActionNone}},
		"an unmanaged release is never uninstalled": {
			editSnapshot(newSnapshot(version1, storage.Revision{State: storage.Deployed}), removeFromGit), GateOpen,
			Transition{OutOfScope, GoalRemoved, GateOpen, ActionUntrack}},
		"the agent's release is never uninstalled": {
			editSnapshot(newSnapshot(version1, installed), removeFromGit, func(s *Snapshot) { s.IsAgentRelease = true }), GateOpen,
			Transition{OutOfScope, GoalRemoved, GateOpen, ActionUntrack}},
		"a held removal rolls back an incomplete upgrade": {
			editSnapshot(newSnapshot(version2, installed, heldUpgrade), holdRemoval), GateUnevaluated,
			Transition{Interrupted, GoalRemoved, GateOpen, ActionRollBack}},
		"a held removal resumes an incomplete rollback": {
			editSnapshot(newSnapshot(version1, installed, heldRollback), holdRemoval), GateUnevaluated,
			Transition{RollingBack, GoalRemoved, GateOpen, ActionResume}},
		"an approved removal does not roll back first": {
			editSnapshot(newSnapshot(version2, installed, heldUpgrade), holdRemoval, approveRemoval), GateOpen,
			Transition{Interrupted, GoalRemoved, GateOpen, ActionUninstall}},

		"a helm CLI upgrade is reverted": {
			editSnapshot(newSnapshot(version1, superseded, external), setLastDeployed), GateStalled,
			Transition{ModifiedExternally, GoalSame, GateOpen, ActionRestore}},
		"a helm CLI upgrade is reverted from git after a restart": {
			newSnapshot(version1, external), GateStalled,
			Transition{Unmanaged, GoalChanged, GateOpen, ActionDeploy}},
		"a helm CLI upgrade stays if drift is only reported": {
			editSnapshot(newSnapshot(version1, external), func(s *Snapshot) { s.Policy.Drift.Mode = spec.DriftWarn }), GateOpen,
			Transition{ModificationAllowed, GoalChanged, GateOpen, ActionNone}},
		"another client's recent pending revision is respected": {
			newSnapshot(version1, storage.Revision{State: storage.Pending, Modified: now.Add(-time.Second)}), GateOpen,
			Transition{LockedExternally, GoalChanged, GateOpen, ActionNone}},
		"another client's expired pending revision is superseded": {
			newSnapshot(version1, storage.Revision{State: storage.Pending, Modified: now.Add(-time.Hour)}), GateOpen,
			Transition{Unmanaged, GoalChanged, GateOpen, ActionDeploy}},
		"another agent's release is not modified": {
			newSnapshot(version1, storage.Revision{State: storage.Deployed, AgentNamespace: "other"}), GateOpen,
			Transition{OwnedByOtherAgent, GoalChanged, GateOpen, ActionNone}},
		"a record in a later format is not modified": {
			newSnapshot(version1, unsupported), GateOpen,
			Transition{NewerFormat, GoalChanged, GateOpen, ActionNone}},
	} {
		if actual := Decide(test.snapshot, test.gate).Transition; actual != test.expected {
			t.Errorf("%s: the transition is %+v, expected %+v", name, actual, test.expected)
		}
	}
}

func TestChangedInputsAreDeployedFromEveryHelmStatus(t *testing.T) {
	for state := storage.Failed; state <= storage.Uninstalled; state++ {
		for _, last := range []storage.Revision{
			{State: state},
			{State: state, AgentNamespace: agentNamespace},
			newRevision(state, storage.Install, version1),
			newRevision(state, storage.Upgrade, version1),
			newRevision(state, storage.Rollback, version1),
		} {
			for _, history := range []storage.History{{last}, {newRevision(storage.Superseded, storage.Install, version1), last}} {
				decision := Decide(newSnapshot(version2, history...), GateOpen)
				if decision.Action != ActionDeploy || !decision.StartsTask() {
					t.Errorf("after %+v the decision is %+v, expected a deploy", last, decision)
				}
			}
		}
	}
}

func TestFailedHookIsRetriedLessOftenThanOtherFailures(t *testing.T) {
	for _, test := range []struct {
		err error
		// minSeconds holds the delays without their jitter of up to 20%.
		minSeconds []int
	}{
		{action.HookError{}, []int{5, 20, 80, 320, 750, 750}},
		{errors.New("not ready"), []int{1, 2, 4, 8, 16, 32, 50, 50}},
	} {
		var failure *Failure
		for _, seconds := range test.minSeconds {
			failure = NewFailure(&Task{Action: ActionDeploy}, test.err, failure, now)
			minDelay := time.Duration(seconds) * time.Second
			if delay := failure.RetryAt.Sub(now); delay < minDelay || delay > minDelay*6/5 {
				t.Errorf("%T, failure %d: the delay is %s, expected %s plus jitter", test.err, failure.Count, delay, minDelay)
			}
		}
	}
}
