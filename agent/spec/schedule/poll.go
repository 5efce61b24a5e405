package schedule

import (
	"fmt"
	"strings"
	"time"
)

const defaultInterval = 15 * time.Second

// Poll is the schedule on which the repository is polled. The zero Poll is an interval of 15 seconds.
type Poll struct {
	interval time.Duration
	cron     *cronSchedule
}

// ParsePoll parses a duration such as 500ms, or a cron expression, which may start with CRON_TZ=zone.
func ParsePoll(text string) (Poll, error) {
	intervalText := strings.TrimSpace(strings.TrimPrefix(text, "@every "))
	if interval, err := time.ParseDuration(intervalText); err == nil {
		if interval <= 0 {
			return Poll{}, fmt.Errorf("poll interval %q must be positive, such as 15s", text)
		}
		return Poll{interval: interval}, nil
	}
	schedule, err := parseCron(text, "")
	if err != nil {
		return Poll{}, fmt.Errorf("%q is neither a duration such as 15s nor a valid cron expression: %w", text, err)
	}
	return Poll{cron: schedule}, nil
}

// Next returns the time of the first poll that is strictly later than the time `after`.
func (p Poll) Next(after time.Time) time.Time {
	switch {
	case p.cron != nil:
		return p.cron.findNextStart(after).In(after.Location())
	case p.interval > 0:
		return after.Add(p.interval)
	default:
		return after.Add(defaultInterval)
	}
}
