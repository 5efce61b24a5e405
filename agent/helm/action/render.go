package action

import (
	"context"
)

// Render fetches and renders a release before its rollout, so that the caller knows its CRDs and objects. A failure
// of the templates is reported by RenderedRelease.Err. If createCRDs is true, Render also creates the release's CRDs
// that the cluster lacks.
func (e *Engine) Render(
	ctx context.Context, request Request, content Content, createCRDs bool,
) (rendered *RenderedRelease, err error) {
	err = e.runOperation(ctx, request, func(op *operation) error {
		rendered, err = op.renderNextRevision(ctx, content)
		if err != nil || !createCRDs {
			return err
		}
		deployed := request.History.FindCurrentDeployed()
		// If these inputs are already deployed, no rollout will update the CRDs, so their fields are restored here.
		if deployed != nil && deployed.Metadata.Desired.Inputs == request.Desired.Inputs {
			return op.repairCRDs(ctx, rendered)
		}
		return op.createCRDs(ctx, rendered)
	})
	return rendered, err
}
