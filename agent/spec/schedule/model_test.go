package schedule

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// modelMinuteCount is the number of minutes that the model simulates.
const modelMinuteCount = 8 * 24 * 60

// formatCronField formats a negative value as the wildcard.
func formatCronField(value int) string {
	if value < 0 {
		return "*"
	}
	return fmt.Sprint(value)
}

// newRandomSpan returns a random span, and sets isCovered for each minute after origin that the span covers.
// It simulates a wall clock, and starts an occurrence when the clock first reaches or passes a matching time.
func newRandomSpan(t *testing.T, random *rand.Rand, zone *time.Location, origin time.Time, isCovered []bool) Span {
	minute := random.IntN(4) * 15
	hour := []int{-1, 0, 1, 2, 3, 23}[random.IntN(6)]
	weekday := max(-1, random.IntN(20)-12)
	durationMinutes := 1 + random.IntN([]int{50, 200, 2000}[random.IntN(3)])
	matchesWallTime := func(wallTime time.Time) bool {
		return wallTime.Minute() == minute && (hour < 0 || wallTime.Hour() == hour) &&
			(weekday < 0 || int(wallTime.Weekday()) == weekday%7)
	}
	getWallTime := func(minuteIndex int) time.Time {
		local := origin.Add(time.Duration(minuteIndex) * time.Minute).In(zone)
		return time.Date(local.Year(), local.Month(), local.Day(), local.Hour(), local.Minute(), 0, 0, time.UTC)
	}
	latestWallTime := getWallTime(-durationMinutes - 200)
	endIndex := -durationMinutes
	for i := -durationMinutes - 199; i < modelMinuteCount; i++ {
		wallTime := getWallTime(i)
		isStart := hour < 0 && matchesWallTime(wallTime)
		for latestWallTime.Before(wallTime) {
			latestWallTime = latestWallTime.Add(time.Minute)
			isStart = isStart || hour >= 0 && matchesWallTime(latestWallTime)
		}
		if isStart {
			endIndex = i + durationMinutes
		}
		if i >= 0 && i < endIndex {
			isCovered[i] = true
		}
	}
	expression := fmt.Sprintf("%d %s * * %s", minute, formatCronField(hour), formatCronField(weekday))
	return newTestSpan(t, expression, time.Duration(durationMinutes)*time.Minute, zone.String())
}

func TestNextOpenMatchesMinuteByMinuteModel(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for _, testCase := range []struct{ timezone, startDate string }{
		{"UTC", "2028-02-26"}, {"Asia/Kathmandu", "2027-12-29"}, {"Europe/Berlin", "2040-12-28"},
		{"Europe/London", "2027-03-26"}, {"Europe/London", "2027-10-29"},
		{"America/New_York", "2027-03-12"}, {"America/New_York", "2027-11-05"},
		// The transitions are at midnight.
		{"America/Santiago", "2027-04-02"}, {"America/Santiago", "2027-09-03"},
		// The offset changes by half an hour.
		{"Australia/Lord_Howe", "2027-04-02"}, {"Australia/Lord_Howe", "2027-10-01"},
		// The transition skipped a whole day.
		{"Pacific/Apia", "2011-12-28"},
	} {
		zone, err := time.LoadLocation(testCase.timezone)
		if err != nil {
			t.Fatal(err)
		}
		origin := parseUTC(t, testCase.startDate+" 00:00")
		for round := range 12 {
			var calendar Calendar
			isOpen := make([]bool, modelMinuteCount)
			isFrozen := make([]bool, modelMinuteCount)
			for range random.IntN(3) {
				calendar.Windows = append(calendar.Windows, newRandomSpan(t, random, zone, origin, isOpen))
			}
			for range random.IntN(3) {
				calendar.Freezes = append(calendar.Freezes, newRandomSpan(t, random, zone, origin, isFrozen))
			}
			for i := range isOpen {
				isOpen[i] = (isOpen[i] || len(calendar.Windows) == 0) && !isFrozen[i]
			}
			for i := 0; i < modelMinuteCount; i += 1 + random.IntN(40) {
				now := origin.Add(time.Duration(i)*time.Minute + time.Duration(random.IntN(2))*17*time.Second)
				actual, ok := calendar.FindNextOpen(now)
				minutesUntilOpen := slices.Index(isOpen[i:], true)
				if minutesUntilOpen < 0 {
					if ok && actual.Before(origin.Add(modelMinuteCount*time.Minute)) {
						t.Fatalf("%s, round %d, from %v: expected closed, but opens at %v", testCase, round, now, actual)
					}
					break
				}
				expected := now
				if minutesUntilOpen > 0 {
					expected = origin.Add(time.Duration(i+minutesUntilOpen) * time.Minute)
				}
				if !ok || !actual.Equal(expected) {
					t.Fatalf("%s, round %d, from %v: expected %v, actual %v, %v", testCase, round, now, expected, actual, ok)
				}
			}
		}
	}
}
