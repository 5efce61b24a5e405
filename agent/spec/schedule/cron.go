// Package schedule computes when to poll the repository, and when windows and freezes allow a change to start.
//
// Cron expressions have five fields, and are evaluated in UTC unless a time zone is given. When daylight
// saving time skips an interval, a start in that interval occurs at the transition. When it repeats an
// interval, a start in that interval occurs only the first time. An expression that matches all 24 hours is
// exempt from both rules, and keeps its period.
package schedule

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // The agent's image has no time zone database.

	"github.com/robfig/cron/v3"
)

const (
	// searchLimitYears exceeds the longest interval between two leap days, which is eight years.
	searchLimitYears = 9
	// wildcardBit is set by robfig/cron in a field that was written as *.
	wildcardBit = 1 << 63
	// allHoursMask has one bit for each hour of the day.
	allHoursMask = 1<<24 - 1
)

// cronSchedule is a cron expression that matches at least one date. It uses robfig/cron only for parsing. At a daylight
// saving transition, that library's Next omits a start in a skipped hour and duplicates one in a repeated hour.
type cronSchedule struct {
	fields *cron.SpecSchedule
	zone   *time.Location
}

var (
	zonePrefixPattern    = regexp.MustCompile(`^(?:CRON_)?TZ=(\S*)\s*`)
	rangeToSundayPattern = regexp.MustCompile(`(?i)^(\w+)-(?:7|sun)$`)
)

func parseCron(expression, timezone string) (*cronSchedule, error) {
	expression = strings.TrimSpace(expression)
	if match := zonePrefixPattern.FindStringSubmatch(expression); match != nil {
		if timezone != "" && timezone != match[1] {
			return nil, errors.New("its TZ= prefix differs from the timezone field; remove one of them")
		}
		expression = expression[len(match[0]):]
		timezone = match[1]
	}
	zone, err := time.LoadLocation(timezone)
	// "Local" is rejected, because it would make the schedule depend on the machine.
	if err != nil || zone == time.Local {
		return nil, fmt.Errorf("unknown time zone %q; use a name such as Europe/London", timezone)
	}
	fields, err := parseFields(expression)
	if err != nil {
		return nil, err
	}
	schedule := &cronSchedule{fields, zone}
	if schedule.findNextWallTime(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return nil, errors.New("it never matches any date; check that the day exists in that month and that no field is empty")
	}
	return schedule, nil
}

func parseFields(expression string) (*cron.SpecSchedule, error) {
	const syntaxHint = "expected five fields: minute, hour, day of month, month and weekday (0-7 or sun-sat)"
	// The parser panics on some zone prefixes (https://github.com/robfig/cron/issues/554), and parses *-5 as *.
	if strings.Contains(expression, "TZ=") || strings.Contains(expression, "*-") || strings.Contains(expression, "?-") {
		return nil, errors.New(syntaxHint)
	}
	fields := strings.Fields(expression)
	const fieldCount, weekdayIndex = 5, 4
	if len(fields) == fieldCount {
		fields[weekdayIndex] = normalizeSunday(fields[weekdayIndex])
	}
	parsed, err := cron.ParseStandard(strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%w; %s", err, syntaxHint)
	}
	specSchedule, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return nil, errors.New("@every has no fixed start; " + syntaxHint)
	}
	return specSchedule, nil
}

// normalizeSunday rewrites weekday 7 as 0. Crontabs allow both, but the parser accepts only 0.
func normalizeSunday(weekdays string) string {
	items := strings.Split(weekdays, ",")
	for i, item := range items {
		switch strings.ToLower(item) {
		case "7", "7-7", "sun-sun":
			items[i] = "0"
		default:
			items[i] = rangeToSundayPattern.ReplaceAllString(item, "${1}-6,0")
		}
	}
	return strings.Join(items, ",")
}

// findNextStart returns the first start that is strictly later than the time `after`. It iterates over the periods in
// which the UTC offset of the zone is constant.
func (s *cronSchedule) findNextStart(after time.Time) time.Time {
	cursor := after.Truncate(time.Minute).Add(time.Minute).In(s.zone)
	for {
		periodStart, periodEnd := cursor.ZoneBounds()
		wallTime := cursor.UTC().Add(getUTCOffset(cursor))
		if !periodStart.IsZero() && s.fields.Hour&allHoursMask != allHoursMask {
			// Resume from the wall time that was reached immediately before the transition.
			wallTimeAtTransition := periodStart.UTC().Add(getUTCOffset(periodStart.Add(-time.Second)))
			if cursor.Equal(periodStart) || wallTime.Before(wallTimeAtTransition) {
				wallTime = wallTimeAtTransition
			}
		}
		start := s.findNextWallTime(wallTime).Add(-getUTCOffset(cursor))
		if start.Before(cursor) {
			return cursor // The start is in the skipped interval.
		}
		if !periodEnd.IsZero() && !periodEnd.After(cursor) {
			periodEnd = cursor.Add(24 * time.Hour) // ZoneBounds can end a leap year one day early.
		}
		if periodEnd.IsZero() || start.Before(periodEnd) {
			return start
		}
		cursor = periodEnd
	}
}

func getUTCOffset(instant time.Time) time.Duration {
	_, seconds := instant.Zone()
	return time.Duration(seconds) * time.Second
}

// findNextWallTime returns the first matching wall time that is not before wallTime, or the zero time. Wall
// times are represented as UTC, so that they have no transitions.
func (s *cronSchedule) findNextWallTime(wallTime time.Time) time.Time {
	searchLimit := wallTime.Add(searchLimitYears * 366 * 24 * time.Hour)
	for wallTime.Before(searchLimit) {
		switch {
		case !s.matchesDate(wallTime):
			wallTime = wallTime.Truncate(24 * time.Hour).Add(24 * time.Hour)
		case !hasBit(s.fields.Hour, wallTime.Hour()) || s.fields.Minute == 0:
			wallTime = wallTime.Truncate(time.Hour).Add(time.Hour)
		case !hasBit(s.fields.Minute, wallTime.Minute()):
			wallTime = wallTime.Add(time.Minute)
		default:
			return wallTime
		}
	}
	return time.Time{}
}

// matchesDate implements cron's rule that, if neither day field is a wildcard, either one may match.
func (s *cronSchedule) matchesDate(wallTime time.Time) bool {
	_, month, day := wallTime.Date()
	if !hasBit(s.fields.Month, int(month)) {
		return false
	}
	matchesDay := hasBit(s.fields.Dom, day)
	matchesWeekday := hasBit(s.fields.Dow, int(wallTime.Weekday()))
	if (s.fields.Dom|s.fields.Dow)&wildcardBit != 0 {
		return matchesDay && matchesWeekday
	}
	return matchesDay || matchesWeekday
}

func hasBit(field uint64, index int) bool { return field>>index&1 == 1 }
