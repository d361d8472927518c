package schemas

import (
	"errors"
	"fmt"
	"strings"
	"time"
)

const (
	exampleTimeFormat = "'%d/%m/%Y %H:%M'"
	passTimeFormat    = "pass --time-format (Options.TimeFormat) with a pattern such as " + exampleTimeFormat
)

var (
	errTimeForm      = errors.New("not a time: write it like 2026-01-02 03:04:05 or as an epoch number, or " + passTimeFormat)
	errTimeAmbiguous = errors.New("the order of day, month and year is ambiguous: " + passTimeFormat)
	errTimeEpoch     = errors.New("not a time from 1974 to 2200 in epoch seconds, ms, µs or ns: write it like 2026-01-02T03:04:05Z, or " + passTimeFormat)
)

// ParseTime reads a time as records do: RFC 3339, "2026-01-02 03:04:05" or a date, in
// UTC unless it has a zone; or an epoch number in seconds, ms, µs or ns, which are told
// apart by magnitude for the years 1974 to 2200. The result is in UTC.
func ParseTime(text string) (time.Time, error) { return new(TimeParser).Parse(text) }

// parseTimeText reads the forms that need no format. A time that is not zoned is a clock's reading.
func parseTimeText(text string) (t time.Time, zoned bool, err error) {
	if t, zoned, ok := parseFullTime(text); ok {
		return t, zoned, nil
	} else if isCalendarTime(text) {
		return parseCalendarTime(text)
	}
	t, err = parseEpochTime(text)
	return t, true, err
}

func isCalendarTime(text string) bool {
	return len(text) >= len(time.DateOnly) && (text[4] == '-' || text[4] == '/') && skipTextDigits(text, 0) == 4
}

func parseEpochTime(text string) (time.Time, error) {
	if n, ok := parseTextDigits(text); ok {
		return epochTime(n, 0)
	}
	lead := skipTextDigits(text, 0)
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

// EpochTime reads an integer as [ParseTime] does its digits.
func EpochTime(n int64) (time.Time, error) {
	t, err := epochTime(uint64(max(n, 0)), 0)
	if err != nil {
		return t, fmt.Errorf("%d: %w", n, err)
	}
	return t, nil
}

func epochTime(whole, billionths uint64) (time.Time, error) {
	seconds, nanos := splitEpoch(whole, billionths)
	if seconds == 0 {
		return time.Time{}, errTimeEpoch
	}
	return time.Unix(int64(seconds), int64(nanos)).UTC(), nil
}

// splitEpoch finds the one unit in which a number falls in the years 1974 to 2200, or returns zero.
func splitEpoch(whole, billionths uint64) (seconds, nanos uint64) {
	const first, end = 126_230_400, 7_289_654_400
	switch {
	case whole < end:
		seconds, nanos = whole, billionths
	case whole < end*1e3:
		seconds, nanos = whole/1e3, whole%1e3*1e6+billionths/1e3
	case whole < end*1e6:
		seconds, nanos = whole/1e6, whole%1e6*1e3+billionths/1e6
	case whole < end*1e9:
		seconds, nanos = whole/1e9, whole%1e9
	}
	if seconds < first {
		return 0, 0
	}
	return seconds, nanos
}

// parseFullTime is a shortcut through parseCalendarTime for times that begin like 2026-01-02 03:04:05.
func parseFullTime(text string) (_ time.Time, zoned, ok bool) {
	if len(text) < len(time.DateTime) || text[10] != ' ' && text[10] != 'T' {
		return time.Time{}, false, false
	}
	// Without its marks, each half is eight digits.
	const dateMarks, clockMarks = '-'<<56 | '-'<<32, ':'<<40 | ':'<<16
	head, tail := eightBytes(text, 0), eightBytes(text, 11)
	date := head&0xffffffff | head>>8&0xffff00000000 | eightBytes(text, 2)&0xffff000000000000
	clock := '0' | '0'<<8 | tail<<16&0xffff0000 | tail<<8&0xffff00000000 | tail&0xffff000000000000
	if head&0xff0000ff00000000 != dateMarks || tail&0xff0000ff0000 != clockMarks || nonDigits(date)|nonDigits(clock) != 0 {
		return time.Time{}, false, false
	}
	ymd, hms := int(eightDigits(date)), int(eightDigits(clock))
	month, day, hour, minute, second := ymd/100%100, ymd%100, hms/10000, hms/100%100, hms%100
	zone, nanos := text[len(time.DateTime):], uint64(0)
	if end := skipTextDigits(zone, 1); end > 1 && end <= 10 && zone[0] == '.' {
		nanos, _ = parseTextDigits(zone[1:end])
		zone, nanos = zone[end:], nanos*powersOfTen[10-end]
	}
	t := time.Date(ymd/10000, time.Month(month), day, hour, minute, second, int(nanos), time.UTC)
	ok = 1 <= month && month <= 12 && 1 <= day && hour < 24 && minute < 60 && second < 60 && (day <= 28 || t.Day() == day)
	if zone == "" || zone == "Z" {
		return t, zone != "", ok
	}
	offset, known := parseTimeZone(zone)
	return t.Add(-offset), true, ok && known && strings.IndexByte("z+- ", zone[0]) >= 0
}

// parseCalendarTime reads a date that begins with its year, then any time of day and zone.
// It chooses one layout by the text's shape, because each failed attempt would allocate.
func parseCalendarTime(text string) (_ time.Time, zoned bool, _ error) {
	dateLayout := time.DateOnly
	if text[4] == '/' {
		dateLayout = "2006/01/02"
	}
	date, err := time.Parse(dateLayout, text[:len(dateLayout)])
	rest := text[len(dateLayout):]
	if err != nil || rest != "" && (len(rest) == 1 || !strings.Contains("Tt ", rest[:1])) {
		return time.Time{}, false, errTimeForm
	}
	if rest == "" {
		return date, false, nil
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
		return time.Time{}, false, errTimeForm
	}
	return date.Add(t.Sub(timeClockZero) - offset), zone != "", nil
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
