package engine

import (
	"slices"
	"time"

	"github.com/featurepipe/featurepipe/state"
)

// A Domain is the clock that a timer follows.
type Domain int

const (
	EventTime Domain = iota
	ProcessingTime
)

type timerSet struct {
	*state.Timers
	operator Operator
	fire     func(at int64) error
	drains   bool // fires when event time ends, whatever its domain
}

// NewTimers opens timers of a keyed task. Fire runs with the timer's key as the
// task's. The record's time is the timer's or, for a processing-time timer, the
// newest event time, so that what it emits is not late. A mistake fails the task.
func (t *Task) NewTimers(name string, domain Domain, fire func(at int64) error) *state.Timers {
	timers, err := state.NewTimers(t.Store, t.StateName(name))
	t.Fail(err)
	t.timers[domain] = append(t.timers[domain], timerSet{timers, t.operator, fire, domain == EventTime})
	return timers
}

// NewWindowTimers is [Task.NewTimers] for timers that draining fires in either domain.
func (t *Task) NewWindowTimers(name string, domain Domain, fire func(at int64) error) *state.Timers {
	timers := t.NewTimers(name, domain, fire)
	t.timers[domain][len(t.timers[domain])-1].drains = true
	return timers
}

// nextTimer returns the set with the earliest timer, the first one if they tie.
func nextTimer(sets []timerSet) (set *timerSet, at int64) {
	at = state.Never
	for i := range sets {
		if next := sets[i].Next(); next < at {
			set, at = &sets[i], next
		}
	}
	return set, at
}

func (t *Task) fireTimers(domain Domain, sets []timerSet, upTo int64) {
	for fired := 1; t.err == nil; fired++ {
		set, next := nextTimer(sets)
		if set == nil || next > upTo {
			return
		}
		if at, key, ok := set.Pop(next); ok {
			t.Meta, t.Key, t.operator = Meta{Time: at, Arrival: t.arrival}, key, set.operator
			if domain == ProcessingTime && t.Progress.Newest == MinTime {
				t.Meta.Time = t.arrival
			} else if domain == ProcessingTime {
				t.Meta.Time = max(t.Progress.Newest, min(t.fired, MaxTime-1)+1)
			}
			if err := set.fire(at); err != nil {
				t.Fail(err)
			}
		}
		if fired%1024 == 0 {
			t.Store.Settle()
			if t.Run.ctx.Err() != nil {
				t.interrupted()
			}
		}
	}
}

// advance raises the watermark, and fires timers before it lets the outputs know.
func (t *Task) advance(watermark int64) {
	if watermark = t.lingered(watermark); watermark > t.Progress.Watermark {
		t.fire(watermark)
		t.fired = watermark
		t.Forward()
	}
}

// Linger keeps the task's watermark a millisecond behind that of its inputs, for an
// operator to which a record matters that comes just after a timer's time.
func (t *Task) Linger() { t.lingers = true }

func (t *Task) lingered(watermark int64) int64 {
	if t.lingers && watermark != MinTime && watermark != MaxTime {
		return watermark - 1
	}
	return watermark
}

func (t *Task) fire(watermark int64) {
	t.Progress.Watermark = watermark
	if watermark == MaxTime && len(t.timers[ProcessingTime]) > 0 {
		windows := slices.DeleteFunc(slices.Clone(t.timers[ProcessingTime]), func(set timerSet) bool { return !set.drains })
		t.fireTimers(ProcessingTime, windows, MaxTime)
	}
	if len(t.timers[EventTime]) > 0 {
		t.fireTimers(EventTime, t.timers[EventTime], watermark)
	}
}

// Forward lets the outputs' watermark follow, as far as no operator holds it back.
func (t *Task) Forward() {
	watermark := t.fired
	for _, hold := range t.holds {
		watermark = min(watermark, *hold)
	}
	if watermark > t.sent {
		for _, watch := range slices.Backward(t.watchers) {
			watch(watermark)
		}
		t.sent = watermark
	}
}

// Sent is the watermark that the outputs know.
func (t *Task) Sent() int64 { return t.sent }

// NewHold returns a limit on the outputs' watermark, for an operator that owes
// records. It is MaxTime when there are none. Call [Task.Forward] after raising it.
func (t *Task) NewHold() *int64 {
	t.holds = append(t.holds, new(MaxTime))
	return t.holds[len(t.holds)-1]
}

// Ahead returns the watermark that reaches the operator with a hold: the task's, as
// far as the operators upstream of it, which were built later, let it through.
func (t *Task) Ahead(hold *int64) int64 {
	watermark := t.fired
	for _, upstream := range t.holds[slices.Index(t.holds, hold)+1:] {
		watermark = min(watermark, *upstream)
	}
	return watermark
}

// OnWatermark runs watch before the outputs learn of a watermark. It may still emit records.
func (t *Task) OnWatermark(watch func(watermark int64)) { t.watchers = append(t.watchers, watch) }

func (t *Task) fireClockTimers() {
	if len(t.timers[ProcessingTime]) > 0 && !t.stopped {
		t.fireTimers(ProcessingTime, t.timers[ProcessingTime], t.Run.Now())
	}
}

// setAlarm makes alarm ring for the next processing-time timer.
func (t *Task) setAlarm(alarm *time.Timer) {
	if set, at := nextTimer(t.timers[ProcessingTime]); set != nil && !t.stopped {
		alarm.Reset(time.Duration(min(at-t.Run.Now(), time.Hour.Milliseconds())) * time.Millisecond)
	}
}

func (t *Task) awaitsWatermark() bool {
	return slices.ContainsFunc(slices.Concat(t.timers[:]...), func(set timerSet) bool { return set.drains && !set.Empty() })
}
