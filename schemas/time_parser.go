package schemas

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // zones must not depend on the machine

	"github.com/ncruces/go-strftime"
)

// A TimeParser reads times under the zone and format of a [ReadOptions]. The zero value
// has neither. It is not safe for concurrent use.
type TimeParser struct {
	zone *time.Location
	// offset is the zone's, in seconds, for clock readings from from to until.
	offset, from, until int64

	layout   string
	zoned    bool // whether the layout has an offset
	dayFirst bool // whether it reads 2026-01-02 as the first of February
	mismatch error
}

var (
	// Seconds are read with any fraction or none.
	anyFraction = strings.NewReplacer("%%", "%%", "%S.%f", "%S", "%S,%f", "%S", "%T.%f", "%T")
	// Numbers may lack their leading zero, unless nothing else parts them.
	anyWidth      = strings.NewReplacer("%%", "%%", "%d", "%-d", "%m", "%-m", "%I", "%-I")
	joinedNumbers = regexp.MustCompile(`(%[YymdHIM]){2}`)
)

// NewTimeParser returns a parser, or the reason why the format cannot be used.
func NewTimeParser(options ReadOptions) (TimeParser, error) {
	p, format := TimeParser{zone: options.TimeZone}, options.TimeFormat
	if format == "" {
		return p, nil
	}
	lenient := anyFraction.Replace(format)
	if !joinedNumbers.MatchString(format) {
		lenient = anyWidth.Replace(lenient)
	}
	layout, err := strftime.Layout(lenient)
	if err == nil {
		err = checkTimeLayout(layout)
	}
	if err != nil {
		return p, fmt.Errorf("--time-format (Options.TimeFormat) %q: %w; write a strftime pattern such as %s", format, err, exampleTimeFormat)
	}
	p.layout, p.zoned = strings.ReplaceAll(layout, "-07", "Z07"), strings.Contains(layout, "-07")
	p.dayFirst = strings.HasPrefix(format, "%Y-%d") || strings.HasPrefix(format, "%Y/%d")
	p.mismatch = fmt.Errorf("not a time in the format %q: correct it, or --time-format (Options.TimeFormat)", format)
	return p, nil
}

// checkTimeLayout refuses a layout that would leave a part of the time to a guess.
func checkTimeLayout(layout string) error {
	if strings.Contains(layout, "MST") {
		return errors.New("a zone's name may mean several zones, so use %z or --time-zone")
	}
	sample := time.Date(2026, 11, 23, 22, 0, 0, 0, time.UTC)
	switch back, err := time.Parse(layout, sample.Format(layout)); {
	case err != nil || back.Format(time.DateOnly) != sample.Format(time.DateOnly):
		return errors.New("it must have a year, a month and a day")
	case back.Hour() == 10:
		return errors.New("%I needs %p")
	}
	return nil
}

// Parse reads a time as a record's field does. The result is in UTC.
func (p *TimeParser) Parse(text string) (time.Time, error) {
	t, err := p.parse(strings.TrimSpace(text))
	if err != nil {
		return time.Time{}, fmt.Errorf("%s: %w", quoteText(text), err)
	}
	return t, nil
}

// parse tries the format, and then the forms that need none.
func (p *TimeParser) parse(text string) (time.Time, error) {
	if p.layout != "" {
		if t, err := time.ParseInLocation(p.layout, text, time.UTC); err == nil && p.zoned {
			return t.UTC(), nil
		} else if err == nil {
			return p.InZone(t), nil
		}
	}
	t, zoned, err := parseTimeText(text)
	switch {
	case p.layout != "" && (err != nil || p.dayFirst && isCalendarTime(text)):
		return time.Time{}, p.mismatch
	case err != nil || zoned:
		return t, err
	}
	return p.InZone(t), nil
}

// InZone returns the instant at which the zone's clocks read as clock does in UTC. A
// reading that a change of the clocks skips or repeats has the offset from before the change.
func (p *TimeParser) InZone(clock time.Time) time.Time {
	if p.zone == nil {
		return clock
	}
	reading := clock.Unix()
	if reading < p.from || reading >= p.until {
		p.findOffset(reading)
	}
	return time.Unix(reading-p.offset, int64(clock.Nanosecond())).UTC()
}

func (p *TimeParser) findOffset(reading int64) {
	const day = 24 * 60 * 60 // more than any offset
	offsetAt := func(second int64) int64 {
		_, offset := time.Unix(second, 0).In(p.zone).Zone()
		return int64(offset)
	}
	start := reading - reading%day
	before, after := offsetAt(start-2*day), offsetAt(start+2*day)
	p.offset, p.from, p.until = before, start, start+day
	if before != after {
		if p.until = p.from; offsetAt(reading-before) != before && offsetAt(reading-after) == after {
			p.offset = after
		}
	}
}
