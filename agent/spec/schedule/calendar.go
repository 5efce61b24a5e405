package schedule

import (
	"fmt"
	"time"
)

// maxSearchSteps limits the search through consecutive freezes that may never end. It covers two months of
// one-minute freezes.
const maxSearchSteps = 100_000

// Span is a recurring time interval, which includes its start and excludes its end. The zero Span fails
// closed: as a window it never opens, and as a freeze it never ends.
type Span struct {
	cron     *cronSchedule
	duration time.Duration
}

// NewSpan returns the span that starts whenever the expression cron matches in timezone, or in UTC if
// timezone is empty. duration is elapsed time, so a daylight saving transition does not affect it.
func NewSpan(cron string, duration time.Duration, timezone string) (Span, error) {
	schedule, err := parseCron(cron, timezone)
	if err != nil {
		return Span{}, fmt.Errorf("cron %q: %w", cron, err)
	}
	if duration <= 0 {
		return Span{}, fmt.Errorf("cron %q needs a positive duration, such as `for: 2h`", cron)
	}
	return Span{schedule, duration}, nil
}

// spanCursor iterates forwards over the occurrences of a span. start and end bound the current occurrence.
type spanCursor struct {
	Span
	start, end time.Time
}

// newSpanCursors returns a cursor for each span that is not zero.
func newSpanCursors(spans []Span) []*spanCursor {
	var cursors []*spanCursor
	for _, span := range spans {
		if span.cron != nil {
			cursors = append(cursors, &spanCursor{Span: span})
		}
	}
	return cursors
}

// advanceTo moves the cursor to an occurrence that contains instant, and returns true. If there is none, it
// moves to the next occurrence and returns false. Recent starts are tried first, because they end last.
func (s *spanCursor) advanceTo(instant time.Time) bool {
	if instant.Before(s.end) {
		return !instant.Before(s.start)
	}
	// lookback doubles until it reaches the duration of the span.
	for lookback := min(time.Minute, s.duration); ; lookback += min(lookback, s.duration-lookback) {
		s.start = s.cron.findNextStart(instant.Add(-lookback))
		s.end = s.start.Add(s.duration)
		containsInstant := !instant.Before(s.start)
		if containsInstant || lookback == s.duration {
			return containsInstant
		}
	}
}

// Calendar holds the windows and freezes that apply to one tier, which is a group of releases. A change may start
// only inside a window, if there are any, and never during a freeze.
type Calendar struct{ Windows, Freezes []Span }

// IsOpen reports whether a change may start at the time now.
func (c Calendar) IsOpen(now time.Time) bool {
	openTime, ok := c.FindNextOpen(now)
	return ok && !openTime.After(now)
}

// FindNextOpen returns the first instant, not before now, at which a change may start: inside a window, if there are
// any, and outside every freeze. That is now itself if the calendar is open. ok is false if no such instant exists
// within searchLimitYears, or within maxSearchSteps consecutive freezes.
func (c Calendar) FindNextOpen(now time.Time) (openTime time.Time, ok bool) {
	windows := newSpanCursors(c.Windows)
	freezes := newSpanCursors(c.Freezes)
	if len(freezes) < len(c.Freezes) {
		return time.Time{}, false // A zero freeze never ends.
	}
	searchLimit := now.AddDate(searchLimitYears, 0, 0)
	candidate := now
	for range maxSearchSteps {
		nextCandidate := candidate
		if len(c.Windows) > 0 {
			nextCandidate = findNextInWindow(windows, candidate, searchLimit)
		}
		for _, freeze := range freezes {
			if freeze.advanceTo(nextCandidate) {
				nextCandidate = freeze.end
			}
		}
		if !nextCandidate.Before(searchLimit) {
			break
		}
		if nextCandidate.Equal(candidate) {
			return candidate, true
		}
		candidate = nextCandidate.In(now.Location())
	}
	return time.Time{}, false
}

// findNextInWindow returns the first instant, not before from, that is inside one of windows. It returns
// searchLimit if that is earlier.
func findNextInWindow(windows []*spanCursor, from, searchLimit time.Time) time.Time {
	earliestStart := searchLimit
	for _, window := range windows {
		if window.advanceTo(from) {
			return from
		}
		if window.start.Before(earliestStart) {
			earliestStart = window.start
		}
	}
	return earliestStart
}
