package schemas

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

var (
	errTimeForm      = errors.New("not a time: write it like 2026-01-02T03:04:05Z or 2026-01-02 03:04:05, or as an epoch number")
	errTimeAmbiguous = errors.New("the order of day, month and year is ambiguous: write the date like 2026-01-02")
	errTimeEpoch     = errors.New("not a time from 1974 to 2200 in epoch seconds, ms, µs or ns: write it like 2026-01-02T03:04:05Z")
)

// ParseTime reads a time as records do: RFC 3339, "2026-01-02 03:04:05" or a date, in
// UTC unless it has a zone; or an epoch number in seconds, ms, µs or ns, which are told
// apart by magnitude for the years 1974 to 2200. The result is in UTC.
func ParseTime(text string) (time.Time, error) {
	t, err := parseTimeText(strings.TrimSpace(text))
	if err != nil {
		return time.Time{}, fmt.Errorf("%s: %w", quoteText(text), err)
	}
	return t, nil
}

func parseTimeText(text string) (time.Time, error) {
	if n, ok := parseTextDigits(text); ok {
		return epochTime(n, 0)
	}
	lead := skipTextDigits(text, 0)
	if lead == 4 && len(text) >= len(time.DateOnly) && (text[4] == '-' || text[4] == '/') {
		return parseCalendarTime(text)
	}
	d, err := parseTextDecimal(text)
	switch {
	case err == nil && !d.negative:
		return epochTime(d.whole, uint64(d.billionths))
	case err == nil || errors.Is(err, errTextRange):
		return time.Time{}, errTimeEpoch
	case (lead == 1 || lead == 2) && strings.Contains("/-.", text[lead:lead+1]) && skipTextDigits(text, lead+1) > lead+1:
		return time.Time{}, errTimeAmbiguous
	}
	return time.Time{}, errTimeForm
}

// epochTime finds the one unit in which a number falls in the years 1974 to 2200.
func epochTime(whole, billionths uint64) (time.Time, error) {
	const first, end = 126_230_400, 7_289_654_400
	for perSecond, nanos := uint64(1), uint64(1e9); nanos > 0; perSecond, nanos = perSecond*1000, nanos/1000 {
		if first*perSecond <= whole && whole < end*perSecond {
			return time.Unix(0, int64(whole*nanos+billionths*nanos/1e9)).UTC(), nil
		}
	}
	return time.Time{}, errTimeEpoch
}

// parseCalendarTime reads a date that begins with its year, then any time of day and zone.
// It chooses one layout by the text's shape, because each failed attempt would allocate.
func parseCalendarTime(text string) (time.Time, error) {
	dateLayout := time.DateOnly
	if text[4] == '/' {
		dateLayout = "2006/01/02"
	}
	date, err := time.Parse(dateLayout, text[:len(dateLayout)])
	rest := text[len(dateLayout):]
	if err != nil || rest != "" && (len(rest) == 1 || !strings.Contains("Tt ", rest[:1])) {
		return time.Time{}, errTimeForm
	}
	if rest == "" {
		return date, nil
	}
	clock, zone := rest[1:], ""
	if i := strings.IndexAny(clock, "Zz+- "); i >= 0 {
		clock, zone = clock[:i], clock[i:]
	}
	clockLayout := time.TimeOnly
	if len(clock) <= len("15:04") {
		clockLayout = "15:04"
	}
	t, err := time.Parse(clockLayout, clock)
	offset, ok := parseTimeZone(zone)
	if err != nil || !ok {
		return time.Time{}, errTimeForm
	}
	return date.Add(t.Sub(timeClockZero) - offset), nil
}

// timeClockZero is the midnight from which [time.Parse] counts a time without a date.
var timeClockZero = time.Date(0, 1, 1, 0, 0, 0, 0, time.UTC)

// parseTimeZone reads UTC or an offset. Other names, such as CST, mean several zones.
func parseTimeZone(zone string) (time.Duration, bool) {
	zone = strings.TrimPrefix(zone, " ")
	switch zone {
	case "", "Z", "z", "UTC", "GMT":
		return 0, true
	}
	if len(zone) < len("+01") {
		return 0, false
	}
	hours, ok := parseTextDigits(zone[1:3])
	var minutes uint64
	if rest := strings.TrimPrefix(zone[3:], ":"); ok && len(zone) > 3 {
		minutes, ok = parseTextDigits(rest)
		ok = ok && len(rest) == 2
	}
	offset := time.Duration(hours*60+minutes) * time.Minute
	if zone[0] == '-' {
		offset = -offset
	}
	return offset, ok && hours < 24 && minutes < 60 && (zone[0] == '+' || zone[0] == '-')
}
