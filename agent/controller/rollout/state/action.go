package state

// Action is the next operation on a release.
type Action string

// Actions that run no task. A task is a goroutine that the controller starts for one action.
const (
	// ActionNone leaves the release as it is. The release's Observed state is the reason.
	ActionNone Action = "None"
	// ActionUntrack deletes the controller's in-memory state for the release.
	ActionUntrack Action = "Untrack"
	// ActionWaitForCommit waits for a commit that gives the release a valid spec.
	ActionWaitForCommit Action = "WaitForCommit"
	// ActionWaitForVariables waits until every live variable, which is read from a cluster object, has a value.
	ActionWaitForVariables Action = "WaitForVariables"
)

// Actions that run as tasks, and modify none of the release's objects.
const (
	// ActionLoad reads the deployed manifest, which drift correction needs.
	ActionLoad Action = "Load"
	// ActionVerify compares a Helm record with git and the cluster, and signs it. See Unverified for the condition.
	ActionVerify Action = "Verify"
	// ActionUpdateMetadata stores the result of ComputeMetadata without creating a revision.
	ActionUpdateMetadata Action = "UpdateMetadata"
	// ActionRender fetches and renders the chart, and creates its missing CRDs.
	ActionRender Action = "Render"
	// ActionRecreateCRDs is ActionRender for a release that needs no new revision.
	ActionRecreateCRDs Action = "RecreateCRDs"
	// ActionWaitForReady waits for the objects of a rollback that ended before they were ready.
	ActionWaitForReady Action = "WaitForReady"
)

// Actions that run as tasks, and modify the release's objects.
const (
	// ActionPrune deletes the objects whose deletion was deferred.
	ActionPrune Action = "Prune"
	// ActionDeploy installs, upgrades or adopts the release.
	ActionDeploy Action = "Deploy"
	// ActionResume continues the newest revision from where it stopped.
	ActionResume Action = "Resume"
	// ActionRollBack reverts an incomplete upgrade.
	ActionRollBack Action = "RollBack"
	// ActionRestore reverts a helm CLI command.
	ActionRestore Action = "Restore"
	// ActionUninstall uninstalls the release.
	ActionUninstall Action = "Uninstall"
)

// actionProperties specifies how the controller schedules an action.
type actionProperties struct {
	runsTask bool
	// modifiesObjects is true if the action counts as a started change in the ordering of releases.
	modifiesObjects bool
	// stopsOnPause is true if the action does not start while the release is paused, and a pause cancels it.
	stopsOnPause bool
	// ignoresGoal is true if the action depends only on the Helm records, so that no commit cancels it. See
	// GetCancellationCause.
	ignoresGoal bool
}

var propertiesByAction = map[Action]actionProperties{
	ActionLoad:           {runsTask: true, ignoresGoal: true},
	ActionUpdateMetadata: {runsTask: true, ignoresGoal: true},
	ActionVerify:         {runsTask: true},
	ActionRender:         {runsTask: true},
	ActionRecreateCRDs:   {runsTask: true, stopsOnPause: true},
	ActionWaitForReady:   {runsTask: true, stopsOnPause: true},
	ActionPrune:          {runsTask: true, stopsOnPause: true, modifiesObjects: true},
	ActionDeploy:         {runsTask: true, stopsOnPause: true, modifiesObjects: true},
	ActionResume:         {runsTask: true, stopsOnPause: true, modifiesObjects: true},
	ActionRollBack:       {runsTask: true, stopsOnPause: true, modifiesObjects: true},
	ActionRestore:        {runsTask: true, stopsOnPause: true, modifiesObjects: true},
	ActionUninstall:      {runsTask: true, stopsOnPause: true, modifiesObjects: true},
}

// ModifiesObjects reports whether the action applies or deletes objects of the release.
func (a Action) ModifiesObjects() bool { return propertiesByAction[a].modifiesObjects }
