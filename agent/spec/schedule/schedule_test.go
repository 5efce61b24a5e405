package schedule

import (
	"strings"
	"testing"
	"time"
)

func parseUTC(t *testing.T, text string) time.Time {
	t.Helper()
	instant, err := time.Parse("2006-01-02 15:04", text)
	if err != nil {
		t.Fatal(err)
	}
	return instant
}

func newTestSpan(t *testing.T, cron string, duration time.Duration, zone string) Span {
	t.Helper()
	span, err := NewSpan(cron, duration, zone)
	if err != nil {
		t.Fatal(err)
	}
	return span
}

func TestNextPoll(t *testing.T) {
	const newYork = "CRON_TZ=America/New_York "
	for _, testCase := range []struct{ name, poll, after, expected string }{
		{"duration", "2m", "2027-01-01 00:00", "2027-01-01 00:02"},
		{"every", "@every 1h", "2027-01-01 00:10", "2027-01-01 01:10"},
		{"strictly later, in UTC", "@daily", "2027-01-01 00:00", "2027-01-02 00:00"},
		{"7 is Sunday", "0 0 * * 7", "2027-01-01 00:00", "2027-01-03 00:00"},
		{"range to 7", "0 0 * * 5-7", "2027-01-02 00:00", "2027-01-03 00:00"},
		{"range to Sunday", "0 0 * * SAT-SUN", "2027-01-03 00:00", "2027-01-09 00:00"},
		{"either day field", "0 0 15 * mon", "2027-01-01 00:00", "2027-01-04 00:00"},
		{"eight years to a leap day", "0 0 29 2 *", "2096-03-01 00:00", "2104-02-29 00:00"},
		{"end of a leap year", newYork + "0 0 2 1 *", "2040-12-30 12:00", "2041-01-02 05:00"},
		{"skipped hour", newYork + "30 2 * * *", "2027-03-14 00:00", "2027-03-14 07:00"},
		{"repeated hour, first", newYork + "30 1 * * *", "2027-11-07 00:00", "2027-11-07 05:30"},
		{"repeated hour, not again", newYork + "30 1 * * *", "2027-11-07 05:30", "2027-11-08 06:30"},
		{"frequent polls do not pause", newYork + "*/5 * * * *", "2027-11-07 05:55", "2027-11-07 06:00"},
	} {
		poll, err := ParsePoll(testCase.poll)
		if err != nil {
			t.Fatalf("%s: %v", testCase.name, err)
		}
		after := parseUTC(t, testCase.after).In(time.FixedZone("UTC+9", 9*3600))
		if actual := poll.Next(after); !actual.Equal(parseUTC(t, testCase.expected)) {
			t.Errorf("%s: actual %v, expected %s", testCase.name, actual.UTC(), testCase.expected)
		}
	}
}

func TestPollSupportsSubsecondIntervals(t *testing.T) {
	now := time.Now()
	if poll, err := ParsePoll("250ms"); err != nil || poll.Next(now).Sub(now) != 250*time.Millisecond {
		t.Errorf("actual %v, error %v; expected an interval of 250ms", poll, err)
	}
}

func TestInvalidSchedulesAreRejectedWithTheCause(t *testing.T) {
	for text, expected := range map[string]string{
		"": "five fields", "15": "five fields", "* * * * * *": "five fields", "*-5 * * * *": "five fields",
		"CRON_TZ=UTC": "five fields", "TZ=UTC TZ=UTC": "five fields", "0 0 * * 8": "weekday", "0 0 * * 1-7/2": "weekday",
		"0 0 30 2 *": "never matches", ", * * * *": "never matches",
		"TZ=Local @daily": "time zone", "TZ=Mars/Base @daily": "time zone",
	} {
		_, pollErr := ParsePoll(text)
		_, spanErr := NewSpan(text, time.Hour, "")
		for _, err := range []error{pollErr, spanErr} {
			if err == nil || !strings.Contains(err.Error(), expected) {
				t.Errorf("%q: actual %v, expected %q", text, err, expected)
			}
		}
	}
	getError := func(_ any, err error) error { return err }
	for expected, err := range map[string]error{
		"must be positive":          getError(ParsePoll("-1s")),
		"needs a positive duration": getError(NewSpan("@daily", 0, "")),
		"no fixed start":            getError(NewSpan("@every 1h", time.Hour, "")),
		"remove one":                getError(NewSpan("TZ=UTC @daily", time.Hour, "Asia/Tokyo")),
	} {
		if err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("actual %v, expected %q", err, expected)
		}
	}
}

func FuzzValidScheduleHasNextStart(f *testing.F) {
	for _, seed := range []string{
		"15s", "@daily", "@every 1h", "*/2 ? 31 1-7 sun", "0 9 * * 5-7", "0 0 29 2 *", "*/0 , - / @", "TZ=", "CRON_TZ=UTC",
		"TZ=Australia/Lord_Howe 15 2 * * *", "CRON_TZ=Pacific/Apia 0 0 30 12 *", "TZ=Africa/Casablanca 0 2 * * 0",
	} {
		f.Add(seed, uint32(1_325_000_000), uint16(90))
	}
	f.Fuzz(func(t *testing.T, text string, seconds uint32, minutes uint16) {
		now := time.Unix(int64(seconds), 0)
		duration := time.Duration(minutes) * time.Minute
		poll, err := ParsePoll(text)
		if err != nil {
			return
		}
		next := poll.Next(now)
		if !next.After(now) {
			t.Fatalf("the poll after %v is at %v, expected a later time", now, next)
		}
		window, err := NewSpan(text, duration, "")
		if err != nil {
			return
		}
		instant, ok := Calendar{Windows: []Span{window}}.FindNextOpen(now)
		if !ok || !instant.Equal(now) && !instant.Equal(next) {
			t.Errorf("the calendar opens at %v (ok: %v), expected %v or %v", instant, ok, now, next)
		}
	})
}

func TestNextOpen(t *testing.T) {
	officeHours := []Span{newTestSpan(t, "0 9 * * 1-5", 8*time.Hour, "Europe/London")}
	weekend := []Span{newTestSpan(t, "0 16 * * 5", 64*time.Hour, "")}
	for _, testCase := range []struct {
		name          string
		calendar      Calendar
		now, expected string
	}{
		{"no rules", Calendar{}, "2027-07-01 03:00", "2027-07-01 03:00"},
		{"start included", Calendar{Windows: officeHours}, "2027-07-01 08:00", "2027-07-01 08:00"},
		{"end excluded", Calendar{Windows: officeHours}, "2027-07-01 16:00", "2027-07-02 08:00"},
		{"freeze overrides window", Calendar{officeHours, weekend}, "2027-01-01 16:30", "2027-01-04 09:00"},
		{
			"freeze in the skipped hour",
			Calendar{Freezes: []Span{newTestSpan(t, "30 1 * * *", time.Hour, "Europe/London")}},
			"2027-03-28 01:10",
			"2027-03-28 02:00",
		},
		{
			"month of short freezes",
			Calendar{Freezes: []Span{newTestSpan(t, "* * * 12 *", time.Minute, "")}},
			"2027-12-01 00:00",
			"2028-01-01 00:00",
		},
		{"endless freeze", Calendar{Freezes: []Span{newTestSpan(t, "* * * * *", time.Minute, "")}}, "2027-01-01 00:00", ""},
		{"every window frozen", Calendar{officeHours, officeHours}, "2027-01-01 00:00", ""},
		{"zero freeze", Calendar{Freezes: []Span{{}}}, "2027-01-01 00:00", ""},
		{"zero window", Calendar{Windows: []Span{{}}}, "2027-01-01 00:00", ""},
	} {
		actual, ok := testCase.calendar.FindNextOpen(parseUTC(t, testCase.now))
		if ok != (testCase.expected != "") || ok && !actual.Equal(parseUTC(t, testCase.expected)) {
			t.Errorf("%s: actual %v, %v, expected %q", testCase.name, actual, ok, testCase.expected)
		}
	}
}
