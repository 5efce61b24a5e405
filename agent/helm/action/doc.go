// Package action installs, upgrades, rolls back, uninstalls and adopts Helm releases. It replaces Helm's own action
// package, whose operations cannot be cancelled or resumed.
//
// Each action is a method of Engine, in a file of its own:
//
//	Render        render.go     renders a release and creates its missing CRDs
//	Deploy        deploy.go     installs or upgrades it, or adopts it (adopt.go)
//	Resume        resume.go     continues an interrupted or failed revision
//	RollBack      rollback.go   creates a revision with the content of an earlier one
//	Uninstall     uninstall.go  deletes its objects and then its records
//	PruneObjects  prune.go      deletes the objects whose pruning was deferred
//	Verify        verify.go     checks and signs records that have no valid signature
//
// load_objects.go, update_metadata.go and wait_deployed.go hold the actions that change no object.
//
// An operation (operation.go) holds the state of one call. Deploy, Resume and RollBack then use a revisionRunner
// (runner.go), which runs the list of phases in phases.go and stores the outcome in the revision's record.
package action
