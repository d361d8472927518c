package engine

import (
	"time"

	"github.com/featurepipe/featurepipe/state"
)

// receive is the loop of a task that is fed by exchanges.
func (t *Task) receive() {
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		var b *batch
		select {
		case b = <-t.inbox:
		case <-alarm.C:
		case <-t.wake:
		case <-t.Run.ctx.Done():
			return
		}
		failed := true
		t.step(func() {
			t.fireClockTimers()
			if b != nil {
				t.deliver(b)
			}
			t.settle()
			if !t.busy() || time.Since(t.flushed) > flushEvery {
				t.flush()
			}
			t.setAlarm(alarm)
			failed = t.err != nil
		})
		if failed {
			return
		}
	}
}

// busy reports whether the task will take another step without waiting.
func (t *Task) busy() bool { return len(t.inbox) > 0 || t.reading }

// Wake makes the task take a step soon, and so run its hooks. Any goroutine may call it.
func (t *Task) Wake() {
	select {
	case t.wake <- struct{}{}:
	default:
	}
}

func (t *Task) settle() {
	t.Meta, t.Key = Meta{}, state.Key{}
	if !t.stopped {
		t.call(t.hooks.batch)
	}
	if t.Store != nil && t.err == nil {
		t.Store.Settle()
	}
}

// deliver aligns barriers: a link that has brought one waits for all the others.
func (t *Task) deliver(b *batch) {
	l, barrier := b.link, b.barrier
	if l.aligned {
		l.held = append(l.held, b)
		return
	}
	t.process(b)
	if l.aligned = barrier.id != 0; !l.aligned || t.err != nil {
		return
	}
	for _, in := range t.inputs {
		if !in.aligned {
			return
		}
	}
	if t.spilled != nil {
		t.replay()
	}
	t.pass(barrier)
	for _, in := range t.inputs {
		in.aligned = false
	}
	for _, in := range t.inputs {
		held := in.held
		in.held = nil
		for _, b := range held {
			t.deliver(b)
		}
	}
}

func (t *Task) process(b *batch) {
	if t.err != nil {
		return
	}
	l, start := b.link, time.Now()
	t.Progress.Wakings = max(t.Progress.Wakings, b.progress.Wakings)
	t.Progress.Idle = false // while it may emit
	if !l.passive {
		t.Progress.Oldest = min(t.Progress.Oldest, b.progress.Oldest)
		t.Progress.Newest = max(t.Progress.Newest, b.progress.Newest)
	}
	if len(b.heads) > 0 {
		l.progress.Idle = false
		l.handle(b)
	} else if len(b.shuffled) > 0 {
		t.pulled += pull(b.shuffled)
		t.Fail(l.pile.add(b.shuffled))
	}
	if l.progress = b.progress; t.spilled == nil {
		t.combineInputs()
	}

	l.pace.observe(len(b.heads), time.Since(start))
	b.room = l.pace.size
	l.spare <- b
}

// raise takes a new watermark of one input.
func (t *Task) raise(l *link, watermark int64) {
	heldBack := t.lingered(l.progress.Watermark) <= t.Progress.Watermark
	l.progress.Watermark = watermark
	if len(t.inputs) == 1 {
		t.advance(watermark)
	} else if heldBack {
		t.advance(t.inputWatermark())
	}
}

func (t *Task) idle(in *link) bool {
	return in.progress.Idle && in.progress.Wakings == t.Progress.Wakings
}

// inputWatermark is the least among the active inputs or, with none, the greatest of all.
func (t *Task) inputWatermark() int64 {
	// Bounded input is idle only at its end, where a later run may go on from.
	resumable := t.Run.Bounded() && !t.Run.Drain
	least, greatest, active := MaxTime, MinTime, false
	for _, in := range t.inputs {
		holds := !t.idle(in) || resumable && !in.passive
		if !in.passive {
			greatest, active = max(greatest, in.progress.Watermark), active || holds
		}
		if holds {
			least = min(least, in.progress.Watermark)
		}
	}
	if active {
		return least
	}
	return min(least, greatest)
}

func (t *Task) combineInputs() {
	t.advance(t.inputWatermark())
	t.Progress.Idle, t.Progress.CaughtUp = true, true
	for _, in := range t.inputs {
		t.Progress.Idle = t.Progress.Idle && t.idle(in)
		t.Progress.CaughtUp = t.Progress.CaughtUp && in.progress.CaughtUp
	}
}
