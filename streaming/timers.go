package streaming

import (
	"time"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A TimeDomain is the clock that a timer follows.
type TimeDomain int

const (
	// EventTime timers fire, in order, when the watermark reaches them.
	EventTime = TimeDomain(engine.EventTime)
	// ProcessingTime timers follow the wall clock. Those that fell due while the
	// job was down fire when it resumes.
	ProcessingTime = TimeDomain(engine.ProcessingTime)
)

// Timers are any number of times for each key, as in Flink. They are checkpointed,
// and may outgrow memory.
type Timers struct {
	task *engine.Task
	set  *state.Timers
}

// Timers declares a set of timers. Fire runs with the timer's key as the current one.
func (op *Op[K, Out]) Timers(name string, domain TimeDomain, fire func(at time.Time) error) *Timers {
	return &Timers{op.task, op.task.NewTimers(name, engine.Domain(domain), func(at int64) error { return fire(engine.ToTime(at)) })}
}

// Add sets a timer for the current key. The same time set twice fires once.
func (t *Timers) Add(at time.Time) { t.set.Add(at.UnixMilli(), t.task.CurrentKey()) }

// Remove cancels the current key's timer for that time, if there is one.
func (t *Timers) Remove(at time.Time) { t.set.Remove(at.UnixMilli(), t.task.CurrentKey()) }

// A Timer is at most one deadline for each key, which is cheap to put off.
type Timer struct {
	task      *engine.Task
	deadlines *state.Table[deadline]
	set       *state.Timers
}

// Putting a deadline off leaves its timer, which is set again when it fires too early.
type deadline struct{ Due, Armed int64 }

// Timer declares a [Timer]. Fire runs with the timer's key as the current one.
func (op *Op[K, Out]) Timer(name string, domain TimeDomain, fire func() error) *Timer {
	t := &Timer{task: op.task, deadlines: engine.NewTable[deadline](op.task, name, state.Contents{Kind: "a timer"})}
	t.set = op.task.NewTimers(name+"/timers", engine.Domain(domain), func(at int64) error {
		key := t.task.Key
		if d := t.deadlines.Update(key); d.Due > at {
			d.Armed = d.Due
			t.set.Add(d.Due, key)
			return nil
		}
		t.deadlines.Delete(key)
		return fire()
	})
	return t
}

// Set moves the current key's deadline to at.
func (t *Timer) Set(at time.Time) {
	key, due := t.task.CurrentKey(), at.UnixMilli()
	if d := t.deadlines.Get(key); d != nil && d.Armed <= due {
		t.deadlines.Update(key).Due = due
		return
	}
	t.Clear()
	*t.deadlines.Update(key) = deadline{due, due}
	t.set.Add(due, key)
}

// Extend is Set, except that it never moves a deadline earlier.
func (t *Timer) Extend(at time.Time) {
	if d := t.deadlines.Get(t.task.CurrentKey()); d == nil || d.Due < at.UnixMilli() {
		t.Set(at)
	}
}

// Clear cancels the current key's deadline.
func (t *Timer) Clear() {
	key := t.task.CurrentKey()
	if d := t.deadlines.Get(key); d != nil {
		t.set.Remove(d.Armed, key)
		t.deadlines.Delete(key)
	}
}
