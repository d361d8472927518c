package features

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/featurepipe/featurepipe/internal/engine"
	"github.com/featurepipe/featurepipe/state"
)

// A clock says for which times a view's rows can answer.
type clock struct {
	// Horizon is the earliest: tiles that no window covers then may be gone. It is the
	// watermark, but never ahead of the wall clock, where lookups are by default.
	Horizon int64 `json:"horizon"`
	// Oldest and Newest bound the job's events.
	Oldest int64 `json:"oldest"`
	Newest int64 `json:"newest"`
	// Bounded says that the events came from finished files, so that now is after Newest.
	Bounded bool `json:"bounded"`
}

var noClock = clock{Horizon: engine.MinTime, Oldest: engine.MaxTime, Newest: engine.MinTime}

func (c clock) merge(other clock) clock {
	return clock{max(c.Horizon, other.Horizon), min(c.Oldest, other.Oldest), max(c.Newest, other.Newest), other.Bounded}
}

// A savedView is what each task of a view puts in a checkpoint.
type savedView struct {
	Layout *layout `json:"layout"`
	Clock  clock   `json:"clock"`
	Swept  int64   `json:"swept"`
}

func stageID(view string) string { return "view " + view }

func readSavedView(parts [][]byte) (savedView, error) {
	all := savedView{Layout: &layout{}, Clock: noClock, Swept: engine.MinTime}
	for i, part := range parts {
		var saved savedView
		if err := json.Unmarshal(part, &saved); err != nil {
			return all, err
		}
		if saved.Clock = all.Clock.merge(saved.Clock); i > 0 {
			saved.Swept = min(saved.Swept, all.Swept)
		}
		all = saved
	}
	return all, nil
}

// A viewTask keeps the rows of some of a view's keys. Other goroutines use it only
// within task.Inspect.
type viewTask struct {
	task      *engine.Task
	layout    *layout
	codec     *rowCodec
	rows      *state.Table[row]
	compactor *compactor
	outbox    *outbox // nil without Redis

	horizon, wallClock int64

	swept    int64 // the horizon when the last sweep ended
	sweep    *state.Cursor
	maySweep bool

	tileBuf, logBuf []byte
}

const rowsTable = "rows"

func (v *view) newTask(t *engine.Task) (*viewTask, error) {
	live := v.live
	task := &viewTask{
		task: t, layout: live.layout, codec: newRowCodec(live.layout), compactor: newCompactor(live.layout),
		horizon: live.saved.Clock.Horizon, wallClock: t.Run.Now(), swept: live.saved.Swept, maySweep: true,
	}
	if task.rows = engine.NewTableWith[row](t, rowsTable, task.codec); task.rows == nil {
		return nil, errors.New("no state") // The task has failed with the cause.
	}
	task.rows.Prefetches(task.codec.needs)
	t.Keep(stageID(v.name), func() ([]byte, error) {
		return json.Marshal(savedView{task.layout, task.clock(), task.swept})
	})
	t.OnBatch(func() error {
		task.wallClock = t.Run.Now()
		if task.sweepSome() {
			t.Wake()
		}
		return nil
	})
	t.OnBarrier(func() error {
		// Runs on files may all be too short to finish a sweep on the side.
		for t.Stopped() && t.Run.InputEnded && !t.Failed() && task.sweepSome() {
			t.Store.Settle()
		}
		task.maySweep = true
		return nil
	})
	live.tasks = append(live.tasks, task)
	if live.publisher != nil {
		return task, live.publisher.attach(task)
	}
	return task, nil
}

func (v *viewTask) advance() {
	progress := &v.task.Progress
	v.horizon = max(v.horizon, min(progress.Watermark, progress.Newest, v.wallClock))
}

func (v *viewTask) clock() clock {
	v.advance()
	return clock{v.horizon, v.task.Progress.Oldest, v.task.Progress.Newest, v.task.Run.Job.Bounded()}
}

// counter returns the function that adds an event to its key's row.
func counter[T any](v *viewTask, inputs []*input[T]) func(T) error {
	type filter struct {
		accepts  func(T) bool
		updaters []updater[T]
	}
	var filters []filter
	for _, in := range inputs {
		f := filter{accepts: in.accepts}
		for _, feature := range in.features {
			f.updaters = append(f.updaters, feature(v)...)
		}
		if f.updaters != nil {
			filters = append(filters, f)
		}
	}
	t := v.task
	return func(event T) error {
		at := t.Meta.Time
		if v.advance(); at < v.horizon && !v.layout.covers(at, v.horizon) {
			t.SetAside(engine.Late, fmt.Errorf("its time, %s, is before every window of the view at the watermark, %s",
				engine.FormatTime(at), engine.FormatTime(v.horizon)), event)
			return nil
		}
		r := v.rows.Update(t.Key)
		if r.open == nil {
			if r.open = reflect.New(v.codec.openType).UnsafePointer(); r.log == nil {
				r.newest = at
			}
		}
		r.newest = max(r.newest, at)
		for _, f := range filters {
			if f.accepts == nil || f.accepts(event) {
				for _, update := range f.updaters {
					update(r, event, at)
				}
			}
		}
		if v.outbox != nil && r.queued <= v.outbox.taken {
			r.queued = v.outbox.add(t.Key)
		}
		return nil
	}
}

// sweepSome deletes some of the keys whose events have all left every window, and
// reports whether it has more to look at. A pass over all keys each time that the
// horizon has moved by an eighth of the longest window costs far less than timers.
func (v *viewTask) sweepSome() (more bool) {
	v.advance()
	if retention := v.layout.retention(); v.sweep == nil {
		// Only a checkpoint brings the disk, which a sweep reads, up to date.
		if retention == 0 || !v.maySweep || v.horizon == engine.MinTime || v.horizon-retention/8 <= v.swept {
			return false
		}
		v.sweep, v.maySweep = new(state.Cursor), false
	}
	done := v.rows.Scan(v.sweep, 256, func(key state.Key, r *row) {
		if r.newest < v.horizon && !v.layout.covers(r.newest, v.horizon) {
			if v.rows.Delete(key); v.outbox != nil {
				v.outbox.add(key)
			}
		}
	})
	if done {
		v.sweep, v.swept = nil, v.horizon
	}
	return !done
}
