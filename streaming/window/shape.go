package window

import (
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
)

type kind int

const (
	aligned kind = iota
	calendar
	session
	global
)

// A shape says which windows there are. Its numbers are milliseconds, except that
// they are days for calendar windows, and records for count windows.
type shape struct {
	kind                kind
	size, slide, offset int64
	zone                *time.Location
}

// A span is a window in milliseconds.
type span struct{ start, end int64 }

const day = 24 * time.Hour

// globalSpan ends so that only draining reaches it.
var globalSpan = span{engine.MinTime, engine.MaxTime}

func (s span) window() Window {
	if s == globalSpan {
		return Window{}
	}
	return Window{engine.ToTime(s.start), engine.ToTime(s.end)}
}

// name tells shapes apart whose state the others could not use.
func (s *shape) name() string {
	var name string
	unit := func(n int64) string { return (time.Duration(n) * time.Millisecond).String() }
	switch s.kind {
	case session:
		return "sessions"
	case calendar:
		name, unit = fmt.Sprintf(" in %v", s.zone), func(n int64) string { return fmt.Sprintf("%d days", n) }
	case global:
		if s.size == 0 {
			return "a global window"
		}
		unit = func(n int64) string { return fmt.Sprintf("%d records", n) }
	}
	if s.offset != 0 {
		name = " offset by " + unit(s.offset) + name
	}
	if s.slide != s.size {
		name = " every " + unit(s.slide) + name
	}
	return "windows of " + unit(s.size) + name
}

// floor rounds down to offset plus a multiple of step.
func floor(at, step, offset int64) int64 {
	rest := (at - offset) % step
	if rest < 0 {
		rest += step
	}
	return at - rest
}

// lastEnd returns the end of the last aligned window that starts at or before a time.
func (s *shape) lastEnd(at int64) int64 { return floor(at, s.slide, s.offset) + s.size }

// assign appends the windows that hold a time, the last first.
func (s *shape) assign(spans []span, at int64) []span {
	switch s.kind {
	case session:
		return append(spans, span{at, at + s.size})
	case global:
		return append(spans, globalSpan)
	case calendar:
		at = s.dayOf(at)
	}
	for start := floor(at, s.slide, s.offset); start > at-s.size; start -= s.slide {
		if s.kind == calendar {
			spans = append(spans, span{s.midnight(start), s.midnight(start + s.size)})
		} else {
			spans = append(spans, span{start, start + s.size})
		}
	}
	return spans
}

// dayOf numbers a time's date in the zone, from 1970-01-01.
func (s *shape) dayOf(at int64) int64 {
	_, offset := time.UnixMilli(at).In(s.zone).Zone()
	return floor(at+int64(offset)*1000, day.Milliseconds(), 0) / day.Milliseconds()
}

// midnight returns the first moment of a date, also where clocks skip or repeat 00:00.
func (s *shape) midnight(date int64) int64 {
	guess := time.Date(1970, 1, 1+int(date), 0, 0, 0, 0, s.zone)
	start, end := guess.ZoneBounds()
	if s.dayOf(guess.UnixMilli()) < date {
		return end.UnixMilli()
	} else if s.dayOf(guess.UnixMilli()-1) >= date || !start.IsZero() && s.dayOf(start.UnixMilli()-1) >= date {
		_, before := start.Add(-1).Zone()
		return date*day.Milliseconds() - int64(before)*1000
	}
	return guess.UnixMilli()
}

func gcd(a, b int64) int64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
