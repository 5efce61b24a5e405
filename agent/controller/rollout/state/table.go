package state

// step is one cell of the transition table.
type step struct {
	action Action
	// isOrdered is true if the action starts only when tiers, needs and deployment windows allow it.
	isOrdered bool
}

var (
	none           = step{action: ActionNone}
	untrack        = step{action: ActionUntrack}
	awaitCommit    = step{action: ActionWaitForCommit}
	awaitVariables = step{action: ActionWaitForVariables, isOrdered: true}
	awaitReady     = step{action: ActionWaitForReady}
	load           = step{action: ActionLoad}
	verify         = step{action: ActionVerify}
	updateMetadata = step{action: ActionUpdateMetadata}
	recreateCRDs   = step{action: ActionRecreateCRDs}
	prune          = step{action: ActionPrune}
	deploy         = step{action: ActionDeploy, isOrdered: true}
	resume         = step{action: ActionResume}
	retryInOrder   = step{action: ActionResume, isOrdered: true}
	rollBack       = step{action: ActionRollBack}
	restore        = step{action: ActionRestore}
	uninstall      = step{action: ActionUninstall, isOrdered: true}
)

// columnByGoal gives the order of the cells in a row of transitionTable.
var columnByGoal = map[Goal]int{GoalUnknown: 0, GoalUnresolved: 1, GoalSame: 2, GoalChanged: 3, GoalRemoved: 4}

// transitionTable gives the step for each observed state and goal. Its columns are:
// GoalUnknown, GoalUnresolved, GoalSame, GoalChanged, GoalRemoved.
var transitionTable = map[Observed][5]step{
	OutOfScope:        {untrack, untrack, untrack, untrack, untrack},
	OwnedByOtherAgent: {none, none, none, none, none},
	NewerFormat:       {none, none, none, none, none},

	Unverified:    {verify, verify, verify, verify, verify},
	NotLoaded:     {load, load, load, load, load},
	MetadataStale: {updateMetadata, updateMetadata, updateMetadata, updateMetadata, updateMetadata},

	Absent:              {awaitCommit, awaitVariables, deploy, deploy, awaitCommit},
	LockedExternally:    {none, none, none, none, none},
	Unmanaged:           {awaitCommit, awaitVariables, deploy, deploy, uninstall},
	ModifiedExternally:  {restore, restore, restore, deploy, uninstall},
	ModificationAllowed: {none, none, none, none, uninstall},

	Deployed:    {none, awaitVariables, none, deploy, uninstall},
	PruneDue:    {prune, prune, prune, deploy, uninstall},
	CRDsDrifted: {none, awaitVariables, recreateCRDs, deploy, uninstall},
	NotReady:    {awaitReady, awaitVariables, awaitReady, deploy, uninstall},
	RolledBack:  {none, none, none, deploy, uninstall},

	Interrupted:     {resume, resume, resume, deploy, uninstall},
	HooksUnverified: {awaitCommit, awaitVariables, deploy, deploy, uninstall},
	UpgradeFailed:   {rollBack, rollBack, rollBack, deploy, uninstall},
	RolloutFailed:   {awaitCommit, awaitVariables, retryInOrder, deploy, uninstall},
	RollingBack:     {resume, resume, resume, deploy, uninstall},
	Uninstalling:    {awaitCommit, awaitVariables, deploy, deploy, uninstall},
}

func selectStep(observed Observed, goal Goal) step {
	return transitionTable[observed][columnByGoal[goal]]
}
