// Package window groups a keyed stream into windows, with Flink's semantics.
//
//	hourly := window.Tumbling(byCard, time.Hour)
//	spend := window.Aggregate(hourly, "spend", agg.Sum(Pay.Cents))
//
// A window covers [Start, End). It fires when the watermark reaches End less a
// millisecond, which is also the event time of its result. A record whose windows
// have all closed is late, and becomes a dead letter unless [Windowed.LateTo] is set.
package window

import (
	"fmt"
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/streaming"
)

// A Window is a span of time. Both times are zero for global and count windows.
type Window struct{ Start, End time.Time }

// Windowed is a keyed stream with a way to cut it. Its methods return changed copies.
type Windowed[K, T any] struct {
	keyed engine.Keyed[K, T]
	shape
	trigger       *Trigger[T]
	lateness      int64
	late          *engine.Stream[T]
	domain        engine.Domain
	preAggregated bool
	mistake       error
}

func windowed[K, T any](in streaming.Keyed[K, T], s shape, lengths ...time.Duration) Windowed[K, T] {
	w := Windowed[K, T]{keyed: engine.Keyed[K, T](in), shape: s}
	for _, length := range lengths {
		w = w.require(length > 0 && length%time.Millisecond == 0, "%v is not a positive whole number of milliseconds", length)
	}
	return w
}

func (w Windowed[K, T]) require(ok bool, format string, args ...any) Windowed[K, T] {
	if !ok && w.mistake == nil {
		w.mistake = fmt.Errorf(format, args...)
	}
	return w
}

// Tumbling windows follow one another, from the epoch on.
func Tumbling[K, T any](in streaming.Keyed[K, T], size time.Duration) Windowed[K, T] {
	return Sliding(in, size, size)
}

// Sliding windows start every slide. They share slices, so a record's cost does not
// grow with the number of windows that it is in, unless there is a custom [Trigger].
func Sliding[K, T any](in streaming.Keyed[K, T], size, slide time.Duration) Windowed[K, T] {
	return windowed(in, shape{kind: aligned, size: size.Milliseconds(), slide: slide.Milliseconds()}, size, slide)
}

// Days are windows of so many calendar days, from midnight to midnight in a time
// zone, that start every so many days. They last 23 or 25 hours when clocks change.
func Days[K, T any](in streaming.Keyed[K, T], days, every int, zone *time.Location) Windowed[K, T] {
	return windowed(in, shape{kind: calendar, size: int64(days), slide: int64(every), zone: zone}).
		require(days > 0 && every > 0 && zone != nil, "calendar windows need positive numbers of days, and a time zone")
}

// Sessions end when a key has had no record for gap. A record out of order can merge two.
func Sessions[K, T any](in streaming.Keyed[K, T], gap time.Duration) Windowed[K, T] {
	return windowed(in, shape{kind: session, size: gap.Milliseconds()}, gap)
}

// Global is one window for each key, which ends only when the job drains. Give it a [Trigger].
func Global[K, T any](in streaming.Keyed[K, T]) Windowed[K, T] {
	return windowed(in, shape{kind: global})
}

// Count windows fire on every so many records of a key, in order of arrival, with
// the last size of them. Draining fires the window that was filling, as far as it got.
func Count[K, T any](in streaming.Keyed[K, T], size, every int) Windowed[K, T] {
	trigger := EveryCount[T](every)
	if size == every {
		trigger = trigger.Purging()
	}
	w := windowed(in, shape{kind: global, size: int64(size), slide: int64(every)})
	w.trigger = &trigger
	return w.require(size > 0 && every > 0, "count windows need positive numbers of records")
}

// Offset shifts the boundaries of tumbling and sliding windows, and by whole days
// those of [Days]: weeks start on Monday with an offset of 4 days.
func (w Windowed[K, T]) Offset(offset time.Duration) Windowed[K, T] {
	if w.offset = offset.Milliseconds(); w.kind == calendar {
		w.offset = int64(offset / day)
		return w.require(offset%day == 0, "the offset of calendar windows must be whole days")
	}
	return w.require(w.kind == aligned, "only tumbling, sliding and calendar windows have an offset")
}

// AllowLateness keeps a window for so long after its end. Each record that comes
// meanwhile fires it again, whole.
func (w Windowed[K, T]) AllowLateness(lateness time.Duration) Windowed[K, T] {
	w.lateness = lateness.Milliseconds()
	return w.require(lateness >= 0 && w.kind != global, "allowed lateness must not be negative, and needs windows that end")
}

// LateTo sends late records to a side output.
func (w Windowed[K, T]) LateTo(late streaming.SideOutput[T]) Windowed[K, T] {
	w.late = new(engine.Stream[T](late))
	return w
}

// Trigger changes when windows fire.
func (w Windowed[K, T]) Trigger(trigger Trigger[T]) Windowed[K, T] {
	w.trigger = &trigger
	return w.require(w.kind != global || w.size == 0, "count windows have their own trigger; use Global")
}

// InProcessingTime places records by the wall clock, and fires windows by it.
func (w Windowed[K, T]) InProcessingTime() Windowed[K, T] {
	w.domain = engine.ProcessingTime
	return w
}

// PreAggregated combines a key's records before they are shuffled, so that a hot key
// is not one task's work alone. It suits few keys and many upstream tasks; with many
// rare keys it only adds work. Results are the same. It needs tumbling or sliding
// windows in event time, with no custom trigger.
func (w Windowed[K, T]) PreAggregated() Windowed[K, T] {
	w.preAggregated = true
	return w
}
