package state

// Gate specifies whether an action may start, and if not, why.
type Gate string

// Gates that the caller of Decide computes from the plan and the other releases. They apply only to ordered actions,
// which are the actions that must wait for tiers, needs and deployment windows.
const (
	// GateUnevaluated means that the order of releases has not been evaluated for this snapshot.
	GateUnevaluated Gate = "Unevaluated"
	// GateOpen means that the action may start.
	GateOpen Gate = "Open"
	// GateRendering means that another changed release is being rendered, so its CRDs and objects are not known.
	GateRendering Gate = "Rendering"
	// GateWaiting means that a release which must finish first is making progress.
	GateWaiting Gate = "Waiting"
	// GateStalled means that a release which must finish first will not do so without intervention.
	GateStalled Gate = "Stalled"
	// GateWindowClosed means that the tier is outside its deployment windows, or inside a change freeze.
	GateWindowClosed Gate = "WindowClosed"
	// GateNeedsApproval means that `remove` in cairn.yaml must list the release.
	GateNeedsApproval Gate = "NeedsApproval"
)

// Gates that Decide derives from the snapshot. They also apply to actions that are not ordered.
const (
	// GatePaused means that the release is paused.
	GatePaused Gate = "Paused"
	// GateBackoff means that the action has failed, and its retry time has not come.
	GateBackoff Gate = "Backoff"
)

// IsStalled reports whether the gate is likely to stay closed for a long time.
func (g Gate) IsStalled() bool {
	return g == GateStalled || g == GateWindowClosed || g == GateNeedsApproval
}
