package rollout

import (
	"slices"
	"time"

	"cairn.dev/cairn/agent/controller/rollout/state"
	"cairn.dev/cairn/agent/spec/schedule"
)

// maxWindowTimer splits a long wait for a window, because timers do not advance while the machine is suspended.
const maxWindowTimer = time.Minute

// computeWindowGates returns, for each tier, whether a change may start at the time now. That requires an open
// deployment window and no freeze, which is a period in which changes are forbidden.
func (c *Controller) computeWindowGates(now time.Time) []gate {
	gates := slices.Repeat([]gate{{value: state.GateOpen}}, len(c.plan.Tiers))
	for tier, calendar := range c.plan.Calendars {
		opensAt, willOpen := calendar.FindNextOpen(now)
		switch {
		case !willOpen:
			gates[tier] = gate{
				state.GateWindowClosed,
				"no change can start, because freezes cover every window; shorten or delete a freeze",
			}
		case opensAt.After(now):
			gates[tier] = gate{state.GateWindowClosed, describeClosedWindow(calendar, now, opensAt)}
			c.loop.AddAfter(planKey, min(opensAt.Sub(now), maxWindowTimer))
		}
	}
	return gates
}

func describeClosedWindow(calendar schedule.Calendar, now, opensAt time.Time) string {
	formattedTime := opensAt.UTC().Format("Mon 2006-01-02 15:04 MST")
	if withoutFreezes := (schedule.Calendar{Windows: calendar.Windows}); withoutFreezes.IsOpen(now) {
		return "a freeze is in effect; changes can start on " + formattedTime
	}
	return "outside the deployment window; changes can start on " + formattedTime
}

// getRemovalWindowGate returns the window gate for uninstalling a release of the named tier. If that tier was
// deleted from cairn.yaml, the uninstall may start while any tier's window is open.
func (c *Controller) getRemovalWindowGate(tierName string, windowGates []gate) gate {
	if tier := slices.Index(c.plan.Tiers, tierName); tier >= 0 {
		return windowGates[tier]
	}
	if open := (gate{value: state.GateOpen}); len(windowGates) == 0 || slices.Contains(windowGates, open) {
		return open
	}
	return windowGates[0]
}
