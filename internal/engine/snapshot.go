package engine

import (
	"encoding/json"
	"fmt"

	"github.com/featurepipe/featurepipe/checkpoint"
	"github.com/featurepipe/featurepipe/state"
)

// A barrier divides the records that a checkpoint covers from those after it.
type barrier struct {
	id int64
	// stop says that no record follows, and drain that none ever will.
	stop, drain bool
}

// An ack is one task's part of a checkpoint.
type ack struct {
	task         *Task
	snapshot     *state.Snapshot
	state, notes map[string][]byte
	commits      []checkpoint.Commit
	counts       Counts
	newest       int64
	waiting      bool
}

type saver struct {
	operator Operator
	name     string
	save     func() ([]byte, error)
}

// Keep puts what save returns into every checkpoint. It returns the parts that all
// tasks saved under this name last time, whatever their number was.
func (t *Task) Keep(name string, save func() ([]byte, error)) [][]byte {
	for _, s := range t.hooks.state {
		if s.name == name {
			t.Fail(fmt.Errorf("state %q is declared twice", name))
		}
	}
	t.hooks.state = append(t.hooks.state, saver{t.operator, name, save})
	t.Run.claimed[name] = true
	return t.Run.Restored.State[name]
}

// Note is [Task.Keep] for what a later job may do without.
func (t *Task) Note(name string, save func() ([]byte, error)) [][]byte {
	t.hooks.notes = append(t.hooks.notes, saver{t.operator, name, save})
	return t.Run.Restored.Notes[name]
}

// progressPrefix starts a note that every stage has.
const progressPrefix = "progress of "

// keepProgress makes sure that what a watermark has closed stays closed.
func (t *Task) keepProgress() {
	saved := t.Note(progressPrefix+t.stage.id, func() ([]byte, error) {
		progress := t.Progress
		progress.Watermark = min(progress.Watermark, progress.Newest) // Draining is not for ever.
		return json.Marshal(progress)
	})
	for _, part := range saved {
		var progress Progress
		t.Fail(json.Unmarshal(part, &progress))
		t.Progress.Watermark = max(t.Progress.Watermark, progress.Watermark)
		t.Progress.Oldest = min(t.Progress.Oldest, progress.Oldest)
		t.Progress.Newest = max(t.Progress.Newest, progress.Newest)
	}
	t.fired, t.sent = t.Progress.Watermark, t.Progress.Watermark
}

// pass takes the task's part of a checkpoint, and sends the barrier on.
func (t *Task) pass(b barrier) {
	t.fireClockTimers()
	t.settle()
	t.stopped = t.stopped || b.stop
	t.call(t.hooks.barrier)
	for _, out := range t.outputs {
		out.send(b)
	}
	a := ack{
		task: t, state: t.save(t.hooks.state), notes: t.save(t.hooks.notes),
		commits: t.commits, counts: t.counts, newest: t.Progress.Newest, waiting: t.awaitsWatermark(),
	}
	if t.Store != nil {
		a.snapshot = t.Store.Freeze()
	}
	t.checkpoint, t.commits, t.counts = b.id+1, nil, Counts{}
	if t.err == nil {
		t.Run.acks <- a
	}
}

func (t *Task) save(savers []saver) map[string][]byte {
	parts := map[string][]byte{}
	for _, s := range savers {
		t.operator = s.operator
		part, err := s.save()
		t.Fail(err)
		parts[s.name] = part
	}
	return parts
}
