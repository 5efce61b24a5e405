package rollout

import (
	"context"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/helm/action"
	"cairn.dev/cairn/agent/helm/storage"
	"cairn.dev/cairn/agent/render/chart/engine"
)

// actionResult is what an action returns to the worker. Most actions set neither field.
type actionResult struct {
	deployed action.Result
	rendered *action.RenderedRelease
}

// bindAction returns a function that runs the action of release.task. The function holds copies of all that it
// needs, so it can run on another goroutine while the worker modifies release.
func (c *Controller) bindAction(release *trackedRelease) func(context.Context) (actionResult, error) {
	selectedAction, snapshot, rendered := release.task.Action, release.snapshot, release.rendered
	request := action.Request{
		ID:                  release.id,
		History:             snapshot.History,
		Desired:             snapshot.Desired,
		Policy:              snapshot.Policy,
		Commit:              c.planCommitHash,
		SpecUnavailable:     !snapshot.HasDesiredState(),
		IsRepair:            release.decision.IsRepair,
		Deployed:            release.deployedResult,
		LastDeployedObjects: release.lastDeployedObjects,
		IsValueLossApproved: snapshot.Now.Before(c.overridesByName[release.name].ApprovedUntil),
		Peers:               c.transfers.getViewFor(release.id),
		Events:              release.task,
	}
	var content *action.Content
	if planned, values := release.planned, release.variableValues; snapshot.HasDesiredState() {
		content = &action.Content{
			Source:  planned.Source,
			Request: func() (engine.Request, error) { return planned.BuildRenderRequest(values) },
		}
	}
	createCRDs := true
	if selectedAction == state.ActionRender {
		createCRDs = c.plan.Calendars[release.planned.Tier].IsOpen(snapshot.Now) && !snapshot.IsPaused()
		release.isCRDCreationDeferred = !createCRDs
	}

	return func(ctx context.Context) (result actionResult, err error) {
		switch selectedAction {
		case state.ActionLoad:
			result.deployed, err = c.engine.LoadObjects(ctx, request, snapshot.History.Last().Version)
		case state.ActionVerify:
			err = c.engine.Verify(ctx, request, content)
		case state.ActionUpdateMetadata:
			metadata, _ := state.ComputeMetadata(&snapshot)
			err = c.engine.UpdateMetadata(ctx, request, metadata)
		case state.ActionRender, state.ActionRecreateCRDs:
			result.rendered, err = c.engine.Render(ctx, request, *content, createCRDs)
		case state.ActionWaitForReady:
			err = c.engine.WaitForDeployed(ctx, request)
		case state.ActionPrune:
			err = c.engine.PruneObjects(ctx, request)
		case state.ActionDeploy:
			result.deployed, err = c.engine.Deploy(ctx, request, rendered)
		case state.ActionResume:
			result.deployed, err = c.engine.Resume(ctx, request)
		case state.ActionRollBack:
			target := snapshot.History.FindRollbackTarget()
			result.deployed, err = c.engine.RollBack(ctx, request, target.Version, nil, getFailedUpgrade(snapshot.History))
		case state.ActionRestore:
			target := snapshot.LastDeployed
			failedUpgrade := target.Metadata.RolledBackUpgrade
			result.deployed, err = c.engine.RollBack(ctx, request, target.Version, target.Metadata, failedUpgrade)
		case state.ActionUninstall:
			err = c.engine.Uninstall(ctx, request, snapshot.IsRemovalApproved)
		}
		return result, err
	}
}

// getFailedUpgrade describes the newest revision if it failed. It returns nil for an upgrade that was only
// interrupted, so that the upgrade may be attempted again.
func getFailedUpgrade(history storage.History) *storage.FailedUpgrade {
	metadata := history.Last().Metadata
	if metadata.Failure == "" {
		return nil
	}
	return &storage.FailedUpgrade{Desired: metadata.Desired, CapabilityQueries: metadata.CapabilityQueries, Cause: metadata.Failure}
}
